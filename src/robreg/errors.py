"""The failures that a user can act on, each with the command line's exit code, and the wording of messages."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class RobregError(Exception):
    """A failure whose message says what is wrong and what to do about it."""

    exit_code = 1


class UsageError(RobregError, ValueError):
    """An option is invalid, or does not apply."""

    exit_code = 2


class DataError(RobregError, ValueError):
    """The data or a model file cannot be used, or an output cannot be written."""

    exit_code = 3


class FitError(RobregError):
    """The fit failed or did not converge."""

    exit_code = 4


def printable(text: str) -> str:
    """With control characters spelt out, so that a terminal shows them and does not obey them."""
    return CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, comma-separated, and how many more there are."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e12 else f"{value + 0.0:.{digits}g}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown `word`: its near miss among `choices`, or else the choices."""
    from difflib import get_close_matches

    known = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(word.casefold()[:200], known, n=1)
    return f"Did you mean '{known[near[0]]}'?" if near else f"Choose from: {listing(known.values(), 12)}."


def keywords(given: Mapping[str, Any], known: Sequence[str]) -> dict[str, Any]:
    """Those that have a value, with no_header=True read as header=False. An unknown one is an error."""
    found = {}
    for name, value in given.items():
        if name.removeprefix("no_") not in known:
            raise UsageError(f"There is no option '{name}'. {suggestion(name, known)}")
        if value is not None:
            found[name.removeprefix("no_")] = not value if name.startswith("no_") else value
    return found
