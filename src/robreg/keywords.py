"""Keywords as users of the Python API give them."""

from collections.abc import Mapping, Sequence
from typing import Any

from robreg.errors import UsageError
from robreg.wording import suggestion


def keywords(given: Mapping[str, Any], known: Sequence[str]) -> dict[str, Any]:
    """Those that have a value, with no_header=True read as header=False. An unknown one is an error."""
    found = {}
    for name, value in given.items():
        if name.removeprefix("no_") not in known:
            raise UsageError(f"There is no option '{name}'. {suggestion(name, known)}")
        if value is not None:
            found[name.removeprefix("no_")] = not value if name.startswith("no_") else value
    return found
