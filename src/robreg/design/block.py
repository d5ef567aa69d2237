"""Some rows of a problem."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from robreg.design.matrix import FeatureMatrix, StackedMatrix
from robreg.numerics.gram import DualGram, Gram
from robreg.numerics.linalg import LARGE, Matrix
from robreg.numerics.summaries import Totals
from robreg.types import Array

SORTED_COLUMNS = 4  # these break ties in y, and then a mixture of all the columns does
LEVELS_AS_FOLDS = 50


class CrossProducts(NamedTuple):
    """The sums that least squares needs."""

    xx: Gram
    xy: Array
    n: float

    @property
    def means(self) -> tuple[Gram, Array]:
        return self.xx / self.n, self.xy / self.n


class Block(NamedTuple):
    """x and y are as they were read. The methods apply the weights, so that estimators need not know of them."""

    x: FeatureMatrix
    y: Array
    counts: Array  # how many times each row counts; zero leaves it out
    row: Array  # its number in the input, from 1
    sqrt_weight: Array | None = None  # of its inverse variance
    cluster: Array | None = None
    second_cluster: Array | None = None
    time: Array | None = None
    offset: Array | None = None  # a known part of a link's linear predictor
    source: Block | None = None  # under a link, the same rows as they were read

    @classmethod
    def of(cls, x: Array, y: Array) -> Block:
        return cls(FeatureMatrix(x), y, np.ones(len(y)), np.arange(1, len(y) + 1))

    @classmethod
    def join(cls, blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        matrices, *columns, sources = zip(*blocks, strict=True)
        joined: list[Any] = [None if parts[0] is None else np.concatenate(parts) for parts in columns]
        return cls(matrices[0].joined(matrices[1:]), *joined)._replace(source=sources[0] and cls.join(sources))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self if column is not None)

    @property
    def n(self) -> float:
        """The number of rows, each as often as it counts."""
        return float(self.counts.sum())

    @property
    def as_read(self) -> Block:
        return self.source or self

    @property
    def clusters(self) -> list[Array]:
        return [keys for keys in (self.cluster, self.second_cluster) if keys is not None]

    @property
    def fold_keys(self) -> Array:
        """The rows of an absorbed level tell of each other, so they share a fold unless the levels are few."""
        largest = max(self.x.absorbed, key=lambda category: len(category.span), default=None)
        return largest.codes if largest and len(largest.span) >= LEVELS_AS_FOLDS else self.row

    # Other rows.

    def take(self, rows: Array) -> Block:
        """The rows with these positions, or where this mask is true."""
        positions = rows.nonzero()[0] if rows.dtype == bool else rows
        taken: list[Any] = [None if column is None else column.take(positions) for column in self[1:]]
        return Block(self.x.take(positions), *taken)

    def member(self, k: int) -> Block:
        """One group of a stack, which has no weights or clusters, and the same counts in each."""
        time = None if self.time is None else self.time[k]
        return Block(cast(StackedMatrix, self.x).member(k), self.y[k], self.counts, self.row[k], time=time)

    def weighted(self, factor: Array) -> Block:
        """With its counts multiplied by a factor, or by a mask of the rows to keep."""
        return Block(self.x, self.y, self.counts * factor, *self[3:])

    def shifted(self, change: Array | float) -> Block:
        """With y moved so that its residuals change by this much."""
        return self._replace(y=self.y + self.unscaled(np.asarray(change)))

    def selected(self, columns: Sequence[int] | Array) -> Block:
        return self._replace(x=self.x.selected(columns))

    def transformed(self, matrix: Array) -> Block:
        return self._replace(x=self.x.transformed(matrix))

    def sorted(self) -> Block:
        """In an order that depends on the rows' values alone."""
        y = self.scaled_y
        order = y.argsort()
        if (np.diff(y[order]) == 0).any():
            mixture = self.moves(np.cos(np.arange(self.x.width)))
            leading = (self.scaled(self.x.column(j)) for j in range(1, min(SORTED_COLUMNS, self.x.width)))
            order = np.lexsort([mixture, *leading, y])
        return self.take(order)

    def distinct(self) -> Block:
        """With each run of identical rows as one row that counts for them all."""
        is_alike = self.y[1:] == self.y[:-1]
        for column in (self.sqrt_weight, self.offset):
            is_alike &= column is None or np.diff(column) == 0
        repeats = self.x.repeats(is_alike.nonzero()[0] + 1)
        if not len(repeats):
            return self
        firsts = np.delete(np.arange(len(self.y)), repeats)
        return self.take(firsts)._replace(counts=np.add.reduceat(self.counts, firsts))

    # Values of each row. Those that are `scaled` by the root of its weight have one variance in all rows.

    def scaled(self, values: Array) -> Array:
        return values if self.sqrt_weight is None else values * self.sqrt_weight

    def unscaled(self, values: Array) -> Array:
        return values if self.sqrt_weight is None else values / self.sqrt_weight

    def at_weight(self, values: Array) -> Array:
        return values if self.sqrt_weight is None else values * np.square(self.sqrt_weight)

    @property
    def scaled_ones(self) -> Array:
        return self.scaled(np.ones(len(self.y)))

    @property
    def scaled_y(self) -> Array:
        return self.scaled(self.y)

    @property
    def scaled_x(self) -> FeatureMatrix:
        return self.x if self.sqrt_weight is None else self.x.scaled(self.sqrt_weight)

    def residuals(self, theta: Array) -> Array:
        """Pearson's, for one θ (p,) or for each row of (k, p)."""
        return self.scaled(self.y - self.x.times(theta))

    def misses(self, r: Array) -> Array:
        """Those residuals in the response's units."""
        if self.source is None:
            return self.unscaled(r)
        return self.source.unscaled(self.source.unscaled(self.scaled(r)))

    def moves(self, step: Array) -> Array:
        """How far a step of θ lowers those residuals."""
        return self.scaled(self.x.times(step))

    def squared_lengths(self) -> Array:
        return self.at_weight(self.x.squared_lengths())

    def quadratic_forms(self, matrix: Matrix) -> Array:
        return self.at_weight(self.x.quadratic_forms(matrix))

    def leverages(self, gram: Gram) -> Array:
        """Of one copy of each row."""
        return self.at_weight(self.x.leverages(gram))

    # Sums over the rows, each as often as it counts.

    def total(self, scores: Array) -> Array:
        """Σ score·x, for scores (n,) or (k, n) in the units of the residuals."""
        return self.x.total(self.scaled(self.counts * scores))

    def totals_by(self, labels: Array, scores: Array) -> Totals:
        return self.x.totals_by(labels, self.scaled(self.counts * scores))

    def gram(self, factor: Array | None = None) -> Gram:
        """Σ factor·weight·x xᵀ."""
        return self.x.gram(self.at_weight(self.counts if factor is None else self.counts * factor))

    def gram_root(self) -> Array:
        """The dense rows A, each times the root of its count and weight, so that AᵀA is the Gram matrix."""
        return self.x.scaled(self.scaled(np.sqrt(self.counts))).dense()

    def gram_among(self, rows: int) -> Gram:
        """Its part of the Gram matrix of so many rows."""
        if self.x.width <= max(rows, LARGE):
            return self.gram()
        return DualGram(self.gram_root())

    def cross_products(self) -> CrossProducts:
        return CrossProducts(self.gram(), self.total(self.scaled_y), self.n)
