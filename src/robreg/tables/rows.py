"""Rows as arrays of numbers and labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np
from msgspec import UNSET, UnsetType

from robreg.arrays import Array
from robreg.record import Record
from robreg.tables.labels import Labels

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
