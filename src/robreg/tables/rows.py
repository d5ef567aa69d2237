"""Rows as arrays of numbers and labels, and their making from a chunk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from msgspec import UNSET, UnsetType

from robreg import limits
from robreg.arrays import Array
from robreg.errors import DataError
from robreg.record import Record
from robreg.tables.chunk import Chunk
from robreg.tables.dates import POSIX_FIRST_YEAR, to_days
from robreg.tables.labels import Labels
from robreg.tables.numbers import FLAGGED, dissect, plain_number, to_numbers, without_flags
from robreg.tables.survey import Survey

MISSING = "a missing value"
SHOWN_CELL = 60  # characters, in a message


class Column(Record, frozen=True):
    """A column that a fit reads. A `key` is a label of which only equality matters."""

    name: str
    kind: Literal["number", "time", "text", "key"]
    optional: bool = False  # whether a row is of use with this cell missing
    first_year: int | UnsetType = UNSET  # of the hundred that its two-digit years stand for, if the fit saw any
    missing_marks: tuple[str, ...] = ()  # the labels, such as NA, that mean missing


@dataclass(frozen=True)
class Rows:
    row: Array  # their numbers in the input, from 1
    numbers: dict[str, Array]  # NaN where missing
    labels: dict[str, Labels]
    usable: Array  # false where a cell is missing or cannot be read
    keys: dict[str, Array] = field(default_factory=dict)  # a number for each label; −1 where missing
    orders: dict[str, list[str]] = field(default_factory=dict)  # the levels of categories that declare an order

    def __len__(self) -> int:
        return len(self.row)

    @property
    def nbytes(self) -> int:
        return 8 * len(self) * (1 + len(self.numbers) + len(self.labels) + len(self.keys))

    def take(self, index: Array | slice) -> Rows:
        index = np.flatnonzero(index) if isinstance(index, np.ndarray) and index.dtype == bool else index
        numbers = {name: values[index] for name, values in self.numbers.items()}
        labels = {name: column.take(index) for name, column in self.labels.items()}
        keys = {name: values[index] for name, values in self.keys.items()}
        return Rows(self.row[index], numbers, labels, self.usable[index], keys, self.orders)

    def complete(self) -> Rows:
        return self if self.usable.all() else self.take(self.usable)

    def slices(self, size: int) -> Iterator[Rows]:
        """At least one."""
        return (self.take(slice(start, start + size)) for start in range(0, max(len(self), 1), size))

    @classmethod
    def join(cls, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        numbers = {name: np.concatenate([part.numbers[name] for part in parts]) for name in parts[0].numbers}
        labels = {name: Labels.join([part.labels[name] for part in parts]) for name in parts[0].labels}
        keys = {name: np.concatenate([part.keys[name] for part in parts]) for name in parts[0].keys}
        row = np.concatenate([part.row for part in parts])
        declared = (order for part in parts for order in part.orders.items())
        orders = dict(sorted(declared, key=lambda order: len(order[1])))  # where files differ, the fullest stays
        return cls(row, numbers, labels, np.concatenate([part.usable for part in parts]), keys, orders)

    def groups(self, by: Sequence[str]) -> Iterator[tuple[tuple[str, ...], Array]]:
        """Each combination of these columns' labels, and the positions of its rows. Missing labels are in none."""
        if not by:
            yield (), np.arange(len(self))
            return
        columns, names = zip(*(self.labels[name].coded() for name in by), strict=True)
        codes = np.array(columns)
        order = np.lexsort(codes[::-1])
        order = order[codes.min(0)[order] >= 0]
        if not len(order):
            return
        starts = np.append(0, np.flatnonzero(np.diff(codes[:, order]).any(0)) + 1)
        labels = ([known[code] for code in first] for known, first in zip(names, codes[:, order[starts]], strict=True))
        for group, (start, stop) in zip(zip(*labels, strict=True), pairwise([*starts, len(order)]), strict=True):
            yield group, order[start:stop]

    def in_no_group(self, by: Sequence[str]) -> int:
        """How many rows lack one of these labels."""
        return int(np.any([self.labels[name].missing() for name in by], axis=0).sum())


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
    for column in columns:
        series = chunk.column(column.name)
        if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Object):
            raise DataError(f"{chunk.source}, column '{column.name}' holds {series.dtype}, not numbers, dates or text.")
        if column.kind in ("number", "time"):
            rows.numbers[column.name], found = _numbers(chunk, series, column, survey)
            faults += [fault for fault in found if not (column.optional and fault.cause == MISSING)]
            continue
        labels = Labels.read(series, survey.reading.na, column.missing_marks)
        if column.kind == "key":
            rows.keys[column.name] = labels.keys()
        else:
            rows.labels[column.name] = labels
            if isinstance(series.dtype, pl.Enum):
                rows.orders[column.name] = Labels.read(series.dtype.categories).text.drop_nulls().to_list()
        if labels.values.null_count() and not column.optional:
            faults.append(Fault(column.name, MISSING, np.flatnonzero(labels.missing())))
    for fault in faults:
        rows.usable[fault.positions] = False
    return rows, faults


def _numbers(chunk: Chunk, series: pl.Series, column: Column, survey: Survey) -> tuple[Array, list[Fault]]:
    numbers, faults = _as_floats(chunk, series, column, survey)
    values = numbers.to_numpy()
    if missing_codes := _missing_codes(survey):
        values = np.where(np.isin(values, missing_codes), np.nan, values)
    with np.errstate(all="ignore"):
        if np.dot(values, values) <= limits.MAGNITUDE**2:  # one quick pass finds NaN too
            return values, faults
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


def _as_floats(chunk: Chunk, series: pl.Series, column: Column, survey: Survey) -> tuple[pl.Series, list[Fault]]:
    """Dates become days. Text that cannot be read becomes null, with a fault."""
    dtype = series.dtype
    if column.kind == "time" and isinstance(dtype, pl.Date | pl.Datetime | pl.Duration):
        return to_days(series, ""), []
    if dtype == pl.Null or (column.kind == "number" and (dtype.is_numeric() or dtype == pl.Boolean)):
        return (series if dtype == pl.Float64 else series.cast(pl.Float64)), []
    if column.kind == "time" and dtype.is_numeric():
        series = series.set(series.cast(pl.Float64).is_in(_missing_codes(survey)), None)
    text = series.cast(pl.String)
    if survey.reading.strip_flags and column.kind == "number":
        text = without_flags(text)
    units = survey.units(chunk.source, series.name)
    if column.kind == "time":
        distinct = text.unique().drop_nulls()
        first_year = survey.reading.first_year or column.first_year or POSIX_FIRST_YEAR
        days = to_days(distinct, survey.date_order(chunk.source, series.name), first_year)
        numbers = text.replace_strict(distinct, days, default=None, return_dtype=pl.Float64)
    else:
        numbers = to_numbers(text, survey.decimal(chunk.source, series.name), units)
    if numbers.null_count() > text.null_count():
        return _unread(text, numbers, column, survey, units)
    return numbers, []


def _unread(
    text: pl.Series, numbers: pl.Series, column: Column, survey: Survey, units: list[str]
) -> tuple[pl.Series, list[Fault]]:
    """Sorts the cells that are no number or date into missing marks, dashes and stray text."""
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
        faults.append(Fault(column.name, "in another unit than the rest", positions.filter(foreign).to_numpy()))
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
