"""Numbers that probably stand for a missing value, as −200 or 9999 may."""

import re
from collections.abc import Iterator

import numpy as np

from robreg.arrays import Array
from robreg.features.variable import Profile
from robreg.inference.warnings import Caveat
from robreg.wording import listing

LEAST_SIZE = 9  # of a code; smaller numbers are too often real
LARGE_CODE = re.compile(r"9+\d|(\d)\1{2,}")  # as 99, 9998 or 777
LEAST_REPEATS = 3
LEAST_SHARE = 0.005
LEAST_OTHER_VALUES = 10


def missing_codes(profile: Profile) -> Iterator[Caveat]:
    columns: dict[float, list[str]] = {}
    for name, values in profile.sample.numbers.items():
        for end in profile.ranges.get(name, ()):
            if end % 1 == 0 and abs(end) >= LEAST_SIZE and _is_code(end, values):
                columns.setdefault(end, []).append(name)
    for code, names in columns.items():
        text = f"Many rows of {listing(names)} hold {code:.0f}, apart from all other values."
        yield Caveat("missing_code", f"{text} If it means missing, pass --na {code:.0f}.")


def _is_code(end: float, values: Array) -> bool:
    """An end of the range that repeats, and is the only negative value, or farther from the rest than they spread."""
    repeats = values == end
    if repeats.sum() < max(LEAST_REPEATS, LEAST_SHARE * len(values)):
        return False
    others = np.unique(values[~repeats])
    if len(others) < LEAST_OTHER_VALUES:
        return False
    gap = max(others[0] - end, end - others[-1])
    only_negative = end < 0 <= others[0]
    looks_made_up = end < 0 or LARGE_CODE.fullmatch(f"{end:.0f}")
    return bool(only_negative or (looks_made_up and gap > others[-1] - others[0]))
