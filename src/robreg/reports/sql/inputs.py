"""A model's columns, read in SQL as the model reads them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from robreg import limits
from robreg.errors import UsageError
from robreg.model.predictor import Predictor
from robreg.reports.sql.syntax import (
    BRANCHES,
    Quantity,
    among,
    by_interval,
    column,
    double,
    first_of,
    guarded,
    indicator,
    label,
    number,
    text,
)
from robreg.tables import Notation, Reading
from robreg.tables.dates import MICROSECONDS_PER_DAY, SECONDS_PER_DAY, to_days
from robreg.tables.numbers import EXACT_INTEGERS, ZERO_LED, plain_number
from robreg.tables.rows import Column

NANS = ("nan", "-nan", "NaN")  # as the databases write them


@dataclass(frozen=True)
class Inputs:
    model: Predictor
    averages_unseen: bool

    def quantity(self, own: Column) -> Quantity:
        """Of a number or a date. An optional one is defined at a gap too, where it is to be filled."""
        name = own.name
        found = self._numeric(name) if own.kind == "number" else days(name, self._notation(name).date_order)
        if own.optional:
            return Quantity(found.sql, tuple(self.unless_gap(name, each, at_gap="TRUE") for each in found.conditions))
        is_no_code = (self.unless_gap(name, "TRUE", at_gap="FALSE"),) if self.model.conventions.na else ()
        return Quantity(found.sql, found.conditions + is_no_code)

    def unless_gap(self, name: str, sql: str, at_gap: str) -> str:
        """For a number or a date."""
        na = self.model.conventions.na
        gaps = [among(f"LOWER({label(name)})", map(text, [*Reading(na=na).missing_marks, *NANS]))]
        codes = [number(code) for code in map(plain_number, na) if code is not None]
        if codes and Column(name, "number") in self._kinds:
            gaps.append(f"{among(double(column(name)), codes)} AND {self._numeric(name).conditions[0]}")
        return first_of([(gap, at_gap) for gap in gaps], sql)

    def by_level(self, name: str, values: Mapping[str, str], at_gap: str = "NULL", at_new: str = "NULL") -> str:
        notation = self._notation(name)
        gaps = ["", *self._marks[name], *self.model.conventions.na, *(NANS if notation.levels == "numbers" else ())]
        return by_level(name, notation, dict.fromkeys(gaps if at_gap != at_new else (), at_gap) | dict(values), at_new)

    def _numeric(self, name: str) -> Quantity:
        value = double(column(name))
        # SQLite casts any text to a number, and compares a large integer with its double exactly. The signs keep it
        # from taking the text 1.234 for a number, where the model would read a thousands mark.
        sign = "+" if self._notation(name).decimal == "," else ""
        is_number = f"{sign}{value} = {sign}{column(name)}"
        is_large = f"ABS({value}) >= {number(EXACT_INTEGERS)} AND LTRIM({label(name)}, '-0123456789') = ''"
        return Quantity(value, (f"({is_number} OR {is_large})", f"ABS({value}) <= {number(limits.MAGNITUDE)}"))

    def _notation(self, name: str) -> Notation:
        notation = self.model.conventions.columns.get(name, Notation())
        if notation.free_dates and (notation.levels == "times" or Column(name, "time") in self._kinds):
            raise UsageError(
                f"SQL cannot read dates in the form that {name} had in training. "
                "Fit the model on dates such as 2024-01-31, or score with `robreg predict`."
            )
        if notation.form != "plain" and Column(name, "number") in self._kinds:
            raise UsageError(
                f"SQL cannot read numbers in the form that {name} had in training, such as 66.7K or 01:39:18. "
                "Fit the model on plain numbers, or score with `robreg predict`."
            )
        return notation

    @cached_property
    def _kinds(self) -> set[Column]:
        return {Column(each.name, each.kind) for each in self.model.inputs}

    @cached_property
    def _marks(self) -> dict[str, tuple[str, ...]]:
        return {each.name: each.missing_marks for each in self.model.inputs if each.kind == "text"}


# Days since 1970-01-01 UTC, in SQL. The databases share no function of dates, so this reads their text.

DAYS_BEFORE_1970 = 719469  # from the last day of February in the year 0
DIGITS = "0123456789"


class _Form(NamedTuple):
    """One way to write a date, and the SQL of its parts."""

    condition: str
    year: str
    month: str
    day: str = "1"
    clock: str | None = None  # the text after the date


def days(name: str, order: str | None) -> Quantity:
    """`order` is that of dates such as 31/01/2024, if the model knows it."""
    written = f"TRIM(CAST({column(name)} AS TEXT))"
    forms = list(_forms(written, order))
    checks = ((form.condition, guarded(_conditions(form), "TRUE")) for form in forms)
    return Quantity(first_of((form.condition, _days(form)) for form in forms), (first_of(checks),))


def _field(source: str, start: int, length: int = 2) -> str:
    return double(f"'0' || SUBSTR({source}, {start}, {length})")


def _forms(written: str, order: str | None) -> Iterator[_Form]:
    shape = written
    for digit in DIGITS[1:]:
        shape = f"REPLACE({shape}, '{digit}', '0')"

    def starts_like(*parts: str) -> str:
        return f"SUBSTR({shape} || ' ', 1, {len('-'.join(parts)) + 1}) IN ({_date_spellings(parts)})"

    year = _field(written, 1, 4)
    yield _Form(starts_like("0000", "00", "00"), year, _field(written, 6), _field(written, 9), f"SUBSTR({written}, 11)")
    yield _Form(f"{shape} IN ('00000000', '00000000.0')", year, _field(written, 5), _field(written, 7))
    yield _Form(f"{shape} IN ('000000', '000000.0')", year, _field(written, 5))
    yield _Form(f"{shape} = '0000-00'", year, _field(written, 6))
    quarter = double(f"SUBSTR({written}, LENGTH({written}))")
    yield _Form(f"{shape} IN ('0000-Q0', '0000Q0')", year, f"(3 * {quarter} - 2)")
    for first, second in product((2, 1), repeat=2) if order else ():
        parts = _field(written, 1, first), _field(written, first + 2, second)
        day, month = parts if order == "dmy" else parts[::-1]
        start = first + second + 3
        condition = starts_like("0" * first, "0" * second, "0000")
        yield _Form(condition, _field(written, start, 4), month, day, f"SUBSTR({written}, {start + 4})")


def _date_spellings(parts: tuple[str, ...]) -> str:
    return ", ".join(f"'{mark.join(parts)}{end}'" for mark in "-/." for end in " T")


def _days(form: _Form) -> str:
    is_early = indicator(f"{form.month} < 3")
    year_from_march = f"({form.year} - {is_early})"
    month_from_march = f"({form.month} - 3 + 12 * {is_early})"
    date = (
        f"FLOOR(365.25e0 * {year_from_march}) - FLOOR({year_from_march} / 100) + FLOOR({year_from_march} / 400)"
        f" + FLOOR((153 * {month_from_march} + 2) / 5) + {form.day} - {DAYS_BEFORE_1970}"
    )
    if form.clock is None:
        return f"({date})"
    hour, minute, second, zone = _clock_parts(form.clock)
    offset = f"(60 * {_field(zone, 2)} + {_field(zone, 4)}) * CASE WHEN {zone} LIKE '-%' THEN -1 ELSE 1 END"
    seconds = f"3600 * {hour} + 60 * ({minute} - {offset}) + {second}"
    return f"({date} + CASE WHEN {form.clock} = '' THEN 0 ELSE ({seconds}) / {SECONDS_PER_DAY} END)"


def _clock_parts(clock: str) -> tuple[str, str, str, str]:
    """Of text such as T09:30:00.5+01:00: the hour, the minute, the second, and the zone without its colon."""
    after_minutes = f"LTRIM(SUBSTR({clock}, 7), ':.{DIGITS}')"
    second = _field(f"SUBSTR({clock}, 1, LENGTH({clock}) - LENGTH({after_minutes}))", 8, 20)
    return _field(clock, 2), _field(clock, 5), second, f"REPLACE({after_minutes}, ':', '')"


def _conditions(form: _Form) -> Iterator[str]:
    def divides(factor: int) -> str:
        return f"{form.year} = {factor} * FLOOR({form.year} / {factor})"

    february = f"28 + {indicator(f'{divides(4)} AND (NOT {divides(100)} OR {divides(400)})')}"
    last_day = f"CASE WHEN {form.month} = 2 THEN {february} WHEN {form.month} IN (4, 6, 9, 11) THEN 30 ELSE 31 END"
    yield f"{form.month} BETWEEN 1 AND 12 AND {form.day} BETWEEN 1 AND {last_day}"
    if form.clock is None:
        yield f"{form.year} BETWEEN 1600 AND 2199"
        return
    hour, minute, second, zone = _clock_parts(form.clock)
    yield f"{form.clock} = '' OR ({form.clock} LIKE '___:__%' AND LTRIM(SUBSTR({form.clock}, 2, 5), ':{DIGITS}') = '')"
    yield f"{zone} IN ('', 'Z') OR (SUBSTR({zone}, 1, 1) IN ('+', '-') AND LTRIM(SUBSTR({zone}, 2), '{DIGITS}') = '')"
    yield f"{hour} <= 24 AND {minute} < 60 AND {second} < 61"


# The value for a row's level, in SQL. Many levels are searched as a tree that no collation can disorder.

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
