"""The value for a row's level, in SQL. Many levels are searched as a tree that no collation can disorder."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import polars as pl

from robreg.reports.sql.dates import DIGITS, days
from robreg.reports.sql.syntax import (
    BRANCHES,
    Quantity,
    among,
    by_interval,
    column,
    double,
    first_of,
    guarded,
    label,
    number,
    text,
)
from robreg.tables.dates import MICROSECONDS_PER_DAY, to_days
from robreg.tables.notation import Notation
from robreg.tables.numbers import EXACT_INTEGERS, ZERO_LED, plain_number

SEARCHED_CHARACTERS = 100  # the first of a label
LARGEST_BRANCH = 0.9  # of the labels; a tree with more in one would be too deep


def by_level(name: str, notation: Notation, values: Mapping[str, str], otherwise: str = "NULL") -> str:
    """Levels that are numbers or times are found by their value, whatever type the database gives them."""
    keys = {"numbers": _numbers, "times": _instants}[notation.levels](values) if notation.levels != "text" else {}
    texts = {level: value for level, value in values.items() if level not in keys}
    spelt = {spelling: value for level, value in texts.items() for spelling in _spellings(level)} | texts
    by_text = _by_text(label(name), spelt, otherwise)
    if not keys:
        return by_text
    by_key = {key: values[level] for level, key in keys.items()}
    if notation.levels == "numbers":
        key = _as_number(name)
        singles = {float(np.float32(own)): value for own, value in by_key.items() if own % 1}  # a REAL's 0.1
        found = _by_number(key.sql, singles | by_key, otherwise)
    else:
        key = _as_instant(name, notation)  # which is too long to repeat
        found = f"(SELECT {_by_number('own.instant', by_key, otherwise)} FROM (SELECT {key.sql} AS instant) AS own)"
    return first_of([(guarded(key.conditions, "TRUE"), found)], by_text)


def _numbers(levels: Mapping[str, str]) -> dict[str, float]:
    found = ((level, plain_number(level)) for level in levels if not re.match(ZERO_LED, level))
    return {level: value for level, value in found if value is not None and abs(value) < EXACT_INTEGERS}


def _instants(levels: Mapping[str, str]) -> dict[str, float]:
    found = (to_days(pl.Series(list(levels), dtype=pl.String), "dmy") * MICROSECONDS_PER_DAY).round()
    return {level: value for level, value in zip(levels, found, strict=True) if value is not None}


def _as_number(name: str) -> Quantity:
    """The column may be text, so its cells are tried before they are cast."""
    value = double(column(name))
    unsigned = f"REPLACE(REPLACE(LOWER(LTRIM({label(name)}, '+-')), 'e-', 'e'), 'e+', 'e')"
    mantissa = f"RTRIM(RTRIM({unsigned}, '{DIGITS}'), 'e')"
    conditions = (
        f"RTRIM(LTRIM({mantissa}, '{DIGITS}'), '{DIGITS}') IN ('', '.')",
        f"{unsigned} NOT IN ('', '.') AND {unsigned} NOT LIKE 'e%' AND {unsigned} NOT LIKE '%e'",
        f"{label(name)} NOT LIKE '0_%' OR {label(name)} LIKE '%.%'",
        f"ABS({value}) < {number(EXACT_INTEGERS)}",
    )
    return Quantity(value, conditions)


def _as_instant(name: str, notation: Notation) -> Quantity:
    quantity = days(name, notation.date_order)
    return Quantity(f"FLOOR({quantity.sql} * {number(MICROSECONDS_PER_DAY)} + 0.5)", quantity.conditions)


def _by_number(key: str, values: Mapping[float, str], otherwise: str) -> str:
    keys = sorted(values)
    runs = [keys[start : start + BRANCHES] for start in range(0, len(keys), BRANCHES)]
    branches = ("".join(f"\n    WHEN {number(own)} THEN {values[own]}" for own in run) for run in runs)
    choices = [f"CASE {key}{each} ELSE {otherwise} END" for each in branches]
    return by_interval(key, [number(run[0]) for run in runs[1:]], choices)


def _by_text(key: str, values: Mapping[str, str], otherwise: str) -> str:
    """It branches on the character that parts the labels best. Those that a collation may equate share a branch."""
    if len(values) > BRANCHES:
        longest = min(max(map(len, values)), SEARCHED_CHARACTERS)
        partings = ((position, _parted(values, position)) for position in range(longest))
        position, parts = min(partings, key=lambda parting: max(map(len, parting[1])))
        if max(map(len, parts)) <= LARGEST_BRANCH * len(values):
            character = f"SUBSTR({key}, {position + 1}, 1)"
            choices = (sorted({text(level[position : position + 1]) for level in part}) for part in parts)
            branches = (_by_text(key, part, otherwise) for part in parts)
            return first_of(zip((among(character, each) for each in choices), branches, strict=True), otherwise)
    return _among_few(key, values, otherwise)


def _among_few(key: str, values: Mapping[str, str], otherwise: str) -> str:
    """= is quick, but may ignore letter case or accents. REPLACE compares exactly."""

    def is_one_of(*levels: str) -> str:
        listed = "".join(f"<{level}>" for level in levels)
        return f"LENGTH(REPLACE({text(listed)}, '<' || {key} || '>', '')) < {len(listed)}"

    alike = Counter(map(_folded, values))
    twins = [(is_one_of(level), value) for level, value in values.items() if alike[_folded(level)] > 1]
    others = {level: value for level, value in values.items() if alike[_folded(level)] == 1}
    cases = "".join(f"\n    WHEN {text(level)} THEN {value}" for level, value in others.items())
    quick = [(is_one_of(*others), f"CASE {key}{cases} ELSE {otherwise} END")] if others else []
    return first_of([*twins, *quick], otherwise)


def _parted(values: Mapping[str, str], position: int) -> list[dict[str, str]]:
    parts: dict[str, dict[str, str]] = defaultdict(dict)
    for level, value in values.items():
        parts[_folded(level[position : position + 1])][level] = value
    return list(parts.values())


@lru_cache(maxsize=2**12)
def _folded(label: str) -> str:
    """Without letter case and accents."""
    return "".join(each for each in unicodedata.normalize("NFKD", label.casefold()) if not unicodedata.combining(each))


def _spellings(level: str) -> list[str]:
    """Others that `Labels.read` takes for this level."""
    if level in ("true", "false"):
        return [level.title(), level.upper()]
    if re.fullmatch("-?[0-9]+", level):
        return [f"{level}.0"]
    return [unicodedata.normalize("NFD", level)]
