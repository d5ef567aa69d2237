"""Rows as arrays of numbers and labels."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl
from msgspec import UNSET, UnsetType

from robreg.types import Array, Record

MOMENT = "~moment"  # the key that orders rows in time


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
        if len(self) <= size:
            return iter([self])
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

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


# Columns of labels: their cleaning, counting and look-up, at a cost that hardly depends on how many differ.

NA_MARKS = ("NA", "N/A", "n/a", "#N/A")
# Any label that cleaning could change or remove.
UNTIDY = rf"[^ -~]|^ | $|^$|\.0$|^(?:True|TRUE|False|FALSE|{'|'.join(NA_MARKS)})$"
CODE = re.compile("[A-Z]{2,5}")
ANSWERS = frozenset({"YES", "NO", "TRUE", "FALSE", "ON", "OFF", "LOW", "HIGH", "MALE", "PASS", "FAIL"})  # no codes
FIRST_HASH = 2**62  # a whole number below this is its own key
PIECES_GROWTH = 4  # how many times the merged counts the unmerged ones may be
SLOTS_PER_COUNTED_ROW = 4  # whole numbers that lie further apart than this are counted by their hashes
SLOTS_PER_LEVEL = 32  # whole numbers that lie further apart than this are looked up as text

type Names = Callable[[pl.Series], pl.Series]


@dataclass(frozen=True)
class Labels:
    """Each row's label, or null. A whole number stands for its digits, and is kept as a number only for speed."""

    values: pl.Series  # of Int64 or String

    @classmethod
    def read(
        cls, series: pl.Series, missing: Sequence[str] = (), marks: Sequence[str] = (), names: Names | None = None
    ) -> Labels:
        """Padding, the form of an accent, and the .0 of a whole number do not make another label.

        `missing` has the user's own values for a gap, and `marks` those of `NA_MARKS` that are gaps here. `names` gives
        the one name of each value, if the labels are numbers or times.
        """
        if series.dtype == pl.Duration:
            series = series.dt.cast_time_unit("us").dt.to_string()
        if series.dtype.is_integer() or series.dtype == pl.String:
            numbers = _whole_numbers(series) if series.dtype == pl.String else series.cast(pl.Int64, strict=False)
            if numbers.null_count() == series.null_count():
                codes = _whole_numbers(pl.Series(missing, dtype=pl.String)).drop_nulls().to_list() if missing else []
                return cls(_without(numbers, codes))
        text = (series.fill_nan(None) if series.dtype.is_float() else series).cast(pl.String)
        untidy = text.filter(text.str.contains(UNTIDY)).unique()
        if len(untidy):
            clean = untidy.str.strip_chars().str.normalize("NFC").str.replace(r"^(-?[0-9]+)\.0$", "${1}")
            clean = clean.replace(["True", "TRUE", "False", "FALSE"], ["true", "true", "false", "false"])
            text = text.replace(untidy, _without(clean, ["", *marks]))
        text = _without(text, missing)
        if names and len(distinct := text.drop_nulls().unique()):
            text = _without(text.replace(distinct, names(distinct)), missing)
        return cls(text)

    @classmethod
    def join(cls, parts: Sequence[Labels]) -> Labels:
        return cls(pl.concat([part.values.to_frame("label") for part in parts], how="vertical_relaxed").to_series())

    def take(self, index: Array | slice) -> Labels:
        return Labels(self.values[index] if isinstance(index, slice) else self.values.gather(index))

    @property
    def text(self) -> pl.Series:
        return self.values.cast(pl.String)

    def missing(self) -> Array:
        return self.values.is_null().to_numpy()

    def coded(self) -> tuple[Array, list[str]]:
        """Each row's position among the distinct labels, or −1; and those labels, sorted as text."""
        names = self.values.drop_nulls().unique().cast(pl.String).sort().to_list()
        return Lookup(names).positions(self), names

    def keys(self) -> Array:
        """A number for each row that is the same for the same label, in any chunk; −1 where missing."""
        numbers = self.values if self.values.dtype == pl.Int64 else _whole_numbers(self.values)
        keys = numbers.fill_null(-1).to_numpy()
        hashed = (keys < 0) | (keys >= FIRST_HASH)
        if not hashed.any():
            return keys
        hashes = (self.text.hash().to_numpy() >> np.uint64(2)).astype(np.int64) + FIRST_HASH
        return np.where(self.missing(), -1, np.where(hashed, hashes, keys))


class Lookup:
    """From a label to its position in a list of distinct levels."""

    def __init__(self, levels: Sequence[str]) -> None:
        self.levels = pl.Series(levels, dtype=pl.String)

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.levels)

    @cached_property
    def _table(self) -> tuple[int, Array] | None:
        """A number below every level, and the position of each number from there to one above them all."""
        whole = _whole_numbers(self.levels)
        numbers = whole.drop_nulls().to_numpy()
        if not len(numbers):
            return None
        below, above = int(numbers.min()) - 1, int(numbers.max()) + 1
        if above - below > SLOTS_PER_LEVEL * len(numbers) or max(above, -below) > FIRST_HASH:
            return None
        table = np.full(above - below + 1, -1, np.int32)
        table[numbers - below] = np.flatnonzero(whole.is_not_null().to_numpy())
        return below, table

    def positions(self, labels: Labels) -> Array:
        """−1 for a label that is missing or is no level."""
        if labels.values.dtype == pl.Int64 and self._table:
            below, table = self._table
            numbers = labels.values.fill_null(below).to_numpy()
            return np.asarray(table.take(numbers - below, mode="clip"), np.int64)
        return labels.text.cast(self._enum, strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


@dataclass(frozen=True)
class Tally:
    """The rows of each label. Pieces are added up only once they outgrow the result, so merging stays linear."""

    pieces: tuple[pl.DataFrame, ...]  # of `label` and `rows`

    @classmethod
    def of(cls, labels: Labels) -> Tally:
        return cls((_added_up(labels.values, np.ones(len(labels.values), np.int64)),))

    def __add__(self, other: Tally) -> Tally:
        joined = Tally(self.pieces + other.pieces)
        first, *later = map(len, joined.pieces)
        return Tally((joined.counts,)) if sum(later) > PIECES_GROWTH * first else joined

    @cached_property
    def counts(self) -> pl.DataFrame:
        if len(self.pieces) == 1:
            return self.pieces[0]
        joined = pl.concat(self.pieces, how="vertical_relaxed")
        return _added_up(joined["label"], joined["rows"].to_numpy())

    def lonely(self) -> list[str]:
        """The labels that only one row has."""
        return self.counts["label"].filter(self.counts["rows"] == 1).cast(pl.String).sort().to_list()


def are_codes(labels: Collection[str]) -> bool:
    """Whether at least half of these are like EU and APAC."""
    codes = [label for label in labels if CODE.fullmatch(label)]
    return bool(codes) and 2 * len(codes) >= len(labels) and ANSWERS.isdisjoint(codes)


def _added_up(labels: pl.Series, rows: Array) -> pl.DataFrame:
    """Each distinct `label`, and the sum of its `rows`."""
    if labels.dtype == pl.Int64 and len(labels) and not labels.null_count():
        numbers = labels.to_numpy()
        least = int(numbers.min())
        if int(numbers.max()) - least < SLOTS_PER_COUNTED_ROW * len(numbers):
            sums = np.bincount(numbers - least, rows)
            seen = np.flatnonzero(sums > 0)
            return pl.DataFrame({"label": seen + least, "rows": sums[seen].astype(np.int64)})
    return pl.DataFrame({"label": labels, "rows": rows}).group_by("label").sum()


def _whole_numbers(text: pl.Series) -> pl.Series:
    """Null unless the text is just how the number is written: 007 and +7 are other labels than 7."""
    numbers = text.cast(pl.Int64, strict=False)
    if numbers.null_count() == len(numbers):
        return numbers
    return numbers.set(text.str.contains(r"^(?:\+|-0|0.)").fill_null(False), None)


def _without(values: pl.Series, missing: Sequence[str | int]) -> pl.Series:
    return values.set(values.is_in(missing).fill_null(False), None) if missing else values
