"""From a chunk's cells to rows of numbers and labels, and why some cells cannot be read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from robreg import limits
from robreg.errors import DataError
from robreg.tables import Chunk, plain_matrices, words_of
from robreg.tables.dates import ANY_FORM, DATE, POSIX_FIRST_YEAR, are_iso_times, date_names, to_days
from robreg.tables.evidence import Evidence
from robreg.tables.numbers import (
    FLAGGED,
    clock_seconds,
    dissect,
    number_names,
    plain_number,
    to_numbers,
    unabbreviated,
    without_flags,
)
from robreg.tables.rows import Column, Labels, Rows
from robreg.tables.survey import Survey
from robreg.types import Array

MISSING = "a missing value"
SHOWN_CELL = 60  # characters, in a message
OTHER_MARK = {".": ",", ",": "."}
OTHER_ORDER = {"dmy": "mdy", "mdy": "dmy"}


class Fault(NamedTuple):
    """Why some rows of a chunk are of no use."""

    column: str | None
    cause: str
    positions: Array
    advice: str = ""

    def describe(self, chunk: Chunk) -> str:
        """The first of them."""
        first = int(self.positions[0])
        if self.column is None:
            return f"{chunk.place(first)}: {chunk.ragged.get(first, self.cause)}"
        value = chunk.column(self.column)[first]
        shown = "" if self.cause == MISSING else f"'{str(value).strip()[:SHOWN_CELL]}' is "
        return f"{chunk.place(first)}, column '{self.column}': {shown}{self.cause}"


def ragged_rows(chunk: Chunk) -> list[Fault]:
    advice = "Check for an unquoted separator, a note below the table, or a wrong --separator."
    advice = "" if chunk.sparse else advice
    return [Fault(None, "a malformed row", np.array(list(chunk.ragged)), advice)] if chunk.ragged else []


def refuse(faults: Sequence[Fault], chunk: Chunk) -> None:
    """Raises the first, if any."""
    if faults:
        first = min(faults, key=lambda fault: fault.positions[0])
        raise DataError(f"{first.describe(chunk)}. {first.advice}".strip())


def typed(chunk: Chunk, columns: Sequence[Column], survey: Survey, first_row: int) -> tuple[Rows, list[Fault]]:
    """Cells that cannot be read become missing, and are listed among the faults."""
    rows = Rows(np.arange(first_row, first_row + len(chunk.places)), {}, {}, np.ones(len(chunk.places), bool))
    faults = ragged_rows(chunk)
    plain = dict(_plain_numbers(chunk, columns, survey))
    for column in columns:
        if column.kind == "number" and column.name in plain:
            rows.numbers[column.name] = plain[column.name]
            continue
        series = chunk.column(column.name)
        if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Object):
            raise DataError(f"{chunk.source}, column '{column.name}' holds {series.dtype}, not numbers, dates or text.")
        if column.kind in ("number", "time"):
            rows.numbers[column.name], found = _numbers(chunk, series, column, survey)
            faults += [fault for fault in found if not (column.optional and fault.cause == MISSING)]
            continue
        labels = _labels(chunk, series, column, survey)
        if column.kind == "key":
            rows.keys[column.name] = labels.keys()
        else:
            rows.labels[column.name] = labels
            if isinstance(series.dtype, pl.Enum):
                declared = _labels(chunk, series.dtype.categories, column, survey)
                rows.orders[column.name] = declared.text.drop_nulls().to_list()
        if labels.values.null_count() and not column.optional:
            faults.append(Fault(column.name, MISSING, np.flatnonzero(labels.missing())))
    for fault in faults:
        rows.usable[fault.positions] = False
    return rows, faults


def _plain_numbers(chunk: Chunk, columns: Sequence[Column], survey: Survey) -> Iterator[tuple[str, Array]]:
    """The columns that need no reading, and have no fault."""
    if _missing_codes(survey) or survey.has_percentages:
        return
    for names, matrix in plain_matrices(chunk.frame, {column.name for column in columns if column.kind == "number"}):
        with np.errstate(all="ignore"):
            is_sound = np.vecdot(matrix, matrix) <= limits.MAGNITUDE**2  # one quick pass finds NaN too
        yield from compress(zip(names, matrix, strict=True), is_sound.tolist())


def _labels(chunk: Chunk, series: pl.Series, column: Column, survey: Survey) -> Labels:
    naming = survey.naming(column.name)
    names = None
    if naming == "numbers":
        decimal = survey.decimal(chunk.source, column.name) if series.dtype == pl.String else "."
        names = partial(number_names, decimal=decimal)
    elif naming == "times" and series.dtype != pl.Duration:
        days, _ = _as_floats(chunk, series, Column(column.name, "time"), survey)
        distinct = days.drop_nulls().unique()
        dates = days.replace_strict(distinct, date_names(distinct), default=None, return_dtype=pl.String)
        series = dates.fill_null(series.cast(pl.String)) if dates.null_count() > series.null_count() else dates
        if missing_days := _missing_days(chunk, column, survey):
            series = series.set(days.is_in(missing_days).fill_null(False), None)
    return Labels.read(series, survey.reading.na, column.missing_marks, names)


def _numbers(chunk: Chunk, series: pl.Series, column: Column, survey: Survey) -> tuple[Array, list[Fault]]:
    numbers, faults = _as_floats(chunk, series, column, survey)
    values = numbers.to_numpy()
    missing_codes = _missing_days(chunk, column, survey) if column.kind == "time" else _missing_codes(survey)
    if missing_codes:
        values = np.where(np.isin(values, missing_codes), np.nan, values)
    huge = np.abs(values) > limits.MAGNITUDE
    if huge.any():
        faults.append(Fault(column.name, f"infinite, or beyond {limits.MAGNITUDE:g}", np.flatnonzero(huge)))
    absent = np.isnan(values)
    for fault in faults:
        absent[fault.positions] = False
    if absent.any():
        faults.append(Fault(column.name, MISSING, np.flatnonzero(absent)))
    return np.where(huge, np.nan, values), faults


def _missing_codes(survey: Survey) -> list[float]:
    return [code for code in map(plain_number, survey.reading.na) if code is not None]


def _missing_days(chunk: Chunk, column: Column, survey: Survey) -> list[float]:
    """The dates that --na names, such as 9999-12-31."""
    if not survey.reading.na:
        return []
    order = survey.date_order(chunk.source, column.name)
    return to_days(pl.Series(survey.reading.na, dtype=pl.String), order).drop_nulls().to_list()


def _as_floats(chunk: Chunk, series: pl.Series, column: Column, survey: Survey) -> tuple[pl.Series, list[Fault]]:
    """Dates become days. Text that cannot be read becomes null, with a fault."""
    dtype = series.dtype
    if column.kind == "time" and isinstance(dtype, pl.Date | pl.Datetime | pl.Duration):
        return to_days(series, ""), []
    is_parsed = dtype == pl.Null or (column.kind == "number" and (dtype.is_numeric() or dtype == pl.Boolean))
    if is_parsed and not (chunk.separator and survey.units(column.name) == ["%"]):
        return (series if dtype == pl.Float64 else series.cast(pl.Float64)), []
    if dtype.is_numeric():
        series = series.set(series.cast(pl.Float64).is_in(_missing_codes(survey)), None)
    text = series.cast(pl.String).replace("0.0", "0") if is_parsed else series.cast(pl.String)
    if survey.reading.strip_flags and column.kind == "number":
        text = without_flags(text)
    read = _dates if column.kind == "time" else _amounts
    numbers, faults = read(chunk.source, text, column, survey)
    for fault in faults:
        text = text.clone().scatter(fault.positions, None)
        numbers = numbers.scatter(fault.positions, None)
    if numbers.null_count() > text.null_count():
        numbers, others = _unread(text, numbers, column, survey)
        faults += others
    return numbers, faults


def _dates(source: str, text: pl.Series, column: Column, survey: Survey) -> tuple[pl.Series, list[Fault]]:
    first_year = survey.reading.first_year or column.first_year or POSIX_FIRST_YEAR

    def in_order(order: str) -> pl.Series:
        if are_iso_times(text):
            return to_days(text, order)
        distinct = text.unique().drop_nulls()
        days = to_days(distinct, order, first_year)
        return text.replace_strict(distinct, days, default=None, return_dtype=pl.Float64)

    order = survey.date_order(source, column.name)
    days = in_order(order)
    is_disputed = survey.disputes_date_order(source, column.name)
    if not is_disputed and days.null_count() == text.null_count():
        return days, []
    cause = f"not known to be in the order {order} of the column's dates (--date-order sets it)"
    return days, _contradictions(column, days, in_order(OTHER_ORDER[order]), is_disputed, cause)


def _amounts(source: str, text: pl.Series, column: Column, survey: Survey) -> tuple[pl.Series, list[Fault]]:
    form = survey.form(column.name)
    if form == "clock":
        return clock_seconds(text), []
    text = unabbreviated(text) if form == "abbreviated" else text
    units = survey.units(column.name)
    decimal = survey.decimal(source, column.name)
    numbers = to_numbers(text, decimal, units)
    is_disputed = survey.disputes_decimal(source, column.name)
    if not is_disputed and numbers.null_count() == text.null_count():
        return numbers, []
    cause = "not known to have the decimal mark of the column's numbers (--decimal sets it)"
    return numbers, _contradictions(column, numbers, to_numbers(text, OTHER_MARK[decimal], units), is_disputed, cause)


def _contradictions(column: Column, values: pl.Series, rivals: pl.Series, is_disputed: bool, cause: str) -> list[Fault]:
    """The cells that have only a rival reading; and if the reading `is_disputed`, all whose rival differs."""
    differs = values.ne_missing(rivals) if is_disputed else values.is_null()
    positions = (differs & rivals.is_not_null()).arg_true().to_numpy()
    return [Fault(column.name, cause, positions)] if len(positions) else []


def _unread(text: pl.Series, numbers: pl.Series, column: Column, survey: Survey) -> tuple[pl.Series, list[Fault]]:
    """Sorts the cells that are no number or date into missing marks, dashes and stray text."""
    units = survey.units(column.name)
    positions = (numbers.is_null() & text.is_not_null()).arg_true()
    cells = text.gather(positions).str.strip_chars().str.to_lowercase()
    stray = ~cells.is_in(survey.reading.missing_marks)
    if (
        column.kind == "number"
        and numbers.null_count() == len(numbers)
        and cells.filter(stray).is_in(["true", "false"]).all()
    ):
        return numbers.scatter(positions.filter(stray), (cells.filter(stray) == "true").cast(pl.Float64)), []
    dash = stray & cells.str.contains(r"^\p{Sc}?\s*[-–—]\s*\p{Sc}?$") & (column.kind == "number")
    faults = []
    parts = dissect(text.gather(positions))
    if (foreign := stray & (parts["."] | parts[","]) & ~parts["unit"].is_in(units)).any():
        cause = f"in another unit than the column's {units[-1] or 'bare numbers'}"
        faults.append(Fault(column.name, cause, positions.filter(foreign).to_numpy()))
        stray &= ~foreign
    if column.kind == "number" and (flagged := stray & cells.str.contains(FLAGGED)).any():
        advice = (
            "If it ends in a flag, or in a unit that the whole column shares, --strip-flags reads what comes before. "
            "For categories, use cat() in a formula."
        )
        faults.append(Fault(column.name, "not a number", positions.filter(flagged).to_numpy(), advice))
        stray &= ~flagged
    if (stray & ~dash).any():
        advice = (
            "Mend it, declare it missing with --na VALUE, or read the column as categories with cat() in a formula."
        )
        cause = "not a number" if column.kind == "number" else "not a date"
        faults.append(Fault(column.name, cause, positions.filter(stray & ~dash).to_numpy(), advice))
    if dash.any() and survey.reading.dash_zero:
        numbers = numbers.scatter(positions.filter(dash), 0.0)
    elif dash.any():
        advice = "Pass --dash-zero if it means zero, as in accounts, or --na - if it means missing."
        faults.append(Fault(column.name, "ambiguous", positions.filter(dash).to_numpy(), advice))
    return numbers, faults


# Which columns tell the rows' order in time, and a key for that order.

WHOLE_TIMES = frozenset({"date", "datetime", "timestamp", "time", "period"})
PARTS = ("year", "quarter", "month", "week", "day", "hour")  # an hour alone is no time
TIME_WORDS = WHOLE_TIMES.union(PARTS)
OTHER_TIMES = frozenset({"birth", "born", "dob", "per"})
PART_RADIX = 400  # more than any part but the year can be
DIGITS = re.compile(r"[\d.]+")


def may_tell_time(head: pl.Series) -> bool:
    """From a column's name or its first value, so that it is read even if no term needs it."""
    if _time_words(head.name) or isinstance(head.dtype, pl.Date | pl.Datetime):
        return True
    first = head.drop_nulls().head(1).str.strip_chars() if head.dtype == pl.String else pl.Series([], dtype=pl.String)
    return bool(first.str.contains(f"{DATE}|{ANY_FORM}").any()) and not DIGITS.fullmatch(first[0])


def possible_clocks(evidence: Mapping[str, Evidence]) -> list[list[str]]:
    """Each column of dates, with any hour; parts such as year and month, longest first; numbers named as a time."""
    telling = (name for name, each in evidence.items() if each.kind == "time" or _time_words(name))
    kinds = {name: evidence[name].kind for name in telling if OTHER_TIMES.isdisjoint(words_of(name))}
    names = sorted(kinds, key=lambda name: (len(words_of(name)), name))  # the order of the columns plays no part
    dates = [name for name in names if kinds[name] == "time" and (evidence[name].rows["time"] or _time_words(name))]
    numbers = {name: _time_words(name) for name in names if kinds[name] == "number"}
    parts = {part: named[0] for part in PARTS if (named := [name for name in numbers if numbers[name] == {part}])}
    hour = [parts.pop("hour")] if "hour" in parts else []
    clocks = [[name, *hour] for name in dates]
    clocks += [[*parts.values(), *hour]] if parts else []
    return clocks + [[name] for name in numbers if numbers[name] & WHOLE_TIMES]


def _time_words(name: str) -> frozenset[str]:
    return TIME_WORDS.intersection(words_of(name))


def moments(chunk: Chunk, rows: Rows, clock: Sequence[Column], survey: Survey) -> Array:
    """Whole numbers from zero up, in order of time. A cell that cannot be read comes last, and stops no fit."""
    times = np.zeros(len(rows))
    for column in clock:
        values = rows.numbers[column.name] if column.name in rows.numbers else _leniently(chunk, column, survey)
        times = PART_RADIX * times + values
    sizes = np.abs(np.nan_to_num(times, nan=np.finfo(float).max))
    halves = sizes.view(np.int64) // 2  # a float's bits rise with its size
    return np.where(times < 0, -halves, halves) + 2**62


def _leniently(chunk: Chunk, column: Column, survey: Survey) -> Array:
    """Dates that are all ambiguous, such as the first of each month, mostly have one order either way."""
    chunk = replace(chunk, sparse=True)
    try:
        rows, _ = typed(chunk, [column], survey, first_row=1)
    except DataError:
        guessing = replace(survey, reading=replace(survey.reading, date_order="dmy", decimal="."))
        rows, _ = typed(chunk, [column], guessing, first_row=1)
    return rows.numbers[column.name]
