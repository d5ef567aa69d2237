"""Small results of a block that merge into the result of all blocks."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from robreg.types import Array

SLOTS_PER_LABEL = 4
PENDING_CELLS = 6 * 10**6  # of totals, which may wait to be added up


def merge[R](a: R, b: R) -> R:
    """a + b, taken item by item in tuples and key by key in dicts. None is an empty result."""
    left: Any = a
    right: Any = b
    if left is None or right is None:
        return b if left is None else a
    if isinstance(left, tuple):
        items = map(merge, left, right, strict=True)
        left = getattr(left, "_make", tuple)(items)
    elif isinstance(left, dict):
        left = left | {key: merge(left.get(key), value) for key, value in right.items()}
    else:
        left = left + right
    merged: R = left
    return merged


@dataclass(frozen=True)
class Extent:
    """The least and the greatest value."""

    low: Any = np.inf  # a number; in a stack, one for each group
    high: Any = -np.inf

    @classmethod
    def of(cls, values: Array) -> Extent:
        return cls(values.min(-1), values.max(-1)) if values.size else cls()

    def __add__(self, other: Extent) -> Extent:
        return Extent(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class Moments:
    """A weight, a mean, and the sum of squares about it, which merge without cancellation."""

    n: float
    mean: float
    squares: float

    @classmethod
    def of(cls, values: Array, w: Array) -> Moments:
        mean = float(w @ values / (w.sum() or 1))
        return cls(float(w.sum()), mean, float(w @ np.square(values - mean)))

    def __add__(self, other: Moments) -> Moments:
        n = self.n + other.n
        gap = other.mean - self.mean
        share = other.n / (n or 1)
        return Moments(n, self.mean + share * gap, self.squares + other.squares + self.n * share * gap**2)


@dataclass(frozen=True)
class Top:
    """The `most` records with the greatest keys, greatest first. Ties go to the earlier."""

    most: int
    keys: Array
    records: Array

    @classmethod
    def of(cls, most: int, keys: Array, *columns: Array) -> Top:
        if len(keys) > most:
            near = np.flatnonzero(keys >= np.partition(keys, -most)[-most])
            keys = keys[near]
            columns = tuple(column[near] for column in columns)
        order = np.argsort(-keys, kind="stable")[:most]
        return cls(most, keys[order], np.array([column[order] for column in columns]))

    def __add__(self, other: Top) -> Top:
        if not len(other.keys) or (len(self.keys) == self.most and other.keys[0] < self.keys[-1]):
            return self
        return Top.of(self.most, np.concatenate([self.keys, other.keys]), *np.hstack([self.records, other.records]))


def coded(labels: Array) -> tuple[Array, Array]:
    """The distinct whole numbers in order, and each one's position among them. Those that lie close need no sort."""
    if not len(labels) or int(labels.max()) - (least := int(labels.min())) > SLOTS_PER_LABEL * len(labels):
        return np.unique(labels, return_inverse=True)
    slots = labels - least
    is_seen = np.bincount(slots) > 0
    return is_seen.nonzero()[0] + least, (is_seen.cumsum() - 1).take(slots)


@dataclass(frozen=True)
class Totals:
    """Sums of rows by label. Pieces are added up only once they outgrow the result, so merging stays linear."""

    pieces: tuple[tuple[Array, Array], ...]

    @classmethod
    def of(cls, labels: Array, columns: Iterable[Array]) -> Totals:
        distinct, index = coded(labels)
        sums = np.array([np.bincount(index, column, len(distinct)) for column in columns])
        return cls(((distinct, sums.T),))

    def __add__(self, other: Totals) -> Totals:
        joined = Totals(self.pieces + other.pieces)
        first, *later = (sums.size for _, sums in joined.pieces)
        return joined.compact() if sum(later) > max(first, PENDING_CELLS) else joined

    def compact(self) -> Totals:
        labels = np.concatenate([labels for labels, _ in self.pieces])
        columns = zip(*(sums.T for _, sums in self.pieces), strict=True)
        return Totals.of(labels, map(np.concatenate, columns))

    @property
    def labelled(self) -> tuple[Array, Array]:
        """The labels in order, and their sums."""
        return self.pieces[0] if len(self.pieces) == 1 else self.compact().pieces[0]

    @property
    def sums(self) -> Array:
        return self.labelled[1]
