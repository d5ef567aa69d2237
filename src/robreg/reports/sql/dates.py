"""Days since 1970-01-01 UTC, in SQL. The databases share no function of dates, so this reads their text."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from robreg.reports.sql.syntax import Quantity, column, double, first_of, guarded, indicator
from robreg.tables.dates import SECONDS_PER_DAY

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
