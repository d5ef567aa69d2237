"""Some rows of a design."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.matrix import FeatureMatrix

SORTED_COLUMNS = 4  # these break ties in y, and then a mixture of all the columns does


class CrossProducts(NamedTuple):
    """The sums that least squares needs."""

    xx: Array
    xy: Array
    n: float

    @property
    def means(self) -> tuple[Array, Array]:
        return self.xx / self.n, self.xy / self.n


class Block(NamedTuple):
    """Under inverse-variance weights, x and y are already multiplied by `sqrt_weight`, so estimators need not know."""

    x: FeatureMatrix
    y: Array
    counts: Array  # how many times each row counts; zero leaves it out
    row: Array  # its number in the input, from 1
    sqrt_weight: Array
    cluster: Array
    crossing: Array  # the key of its second cluster, or of its time

    @classmethod
    def of(cls, x: Array, y: Array, counts: Array | None = None) -> Block:
        ones = np.ones(len(y))
        row = np.arange(1, len(y) + 1)
        counts = ones if counts is None else counts
        return cls(FeatureMatrix(x), y, counts, row, sqrt_weight=ones, cluster=row, crossing=row)

    @classmethod
    def join(cls, blocks: Sequence[Block]) -> Block:
        if len(blocks) == 1:
            return blocks[0]
        matrices, *columns = zip(*blocks, strict=True)
        return cls(matrices[0].joined(matrices[1:]), *map(np.concatenate, columns))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self)

    @property
    def n(self) -> float:
        """The number of rows, each as often as it counts."""
        return float(self.counts.sum())

    @property
    def response(self) -> Array:
        """y, free of its weight."""
        response: Array = self.y / self.sqrt_weight
        return response

    def features(self) -> Array:
        """x as an array, free of its weights."""
        features: Array = self.x.dense() / self.sqrt_weight[:, None]
        return features

    def take(self, rows: Array) -> Block:
        """The rows with these positions, or where this mask is true."""
        positions = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Block(self.x.take(positions), *(column.take(positions) for column in self[1:]))

    def weighted(self, factor: Array) -> Block:
        """With its counts multiplied by a factor, or by a mask of the rows to keep."""
        return self._replace(counts=self.counts * factor)

    def sorted(self) -> Block:
        """In an order that depends on the rows' values alone."""
        order = np.argsort(self.y)
        if (np.diff(self.y[order]) == 0).any():
            mixture = self.x.times(np.cos(np.arange(self.x.width)))
            leading = map(self.x.column, range(1, min(SORTED_COLUMNS, self.x.width)))
            order = np.lexsort([mixture, *leading, self.y])
        return self.take(order)

    def distinct(self) -> Block:
        """With each run of identical rows as one row that counts for them all."""
        repeats = self.x.repeats(np.flatnonzero(self.y[1:] == self.y[:-1]) + 1)
        if not len(repeats):
            return self
        firsts = np.delete(np.arange(len(self.y)), repeats)
        return self.take(firsts)._replace(counts=np.add.reduceat(self.counts, firsts))

    def residuals(self, theta: Array) -> Array:
        """y − xθ for one θ (p,), or for each row of (k, p)."""
        r: Array = self.y - self.x.times(theta)
        return r

    def gram(self) -> Array:
        return np.asarray(self.x.gram(self.counts))

    def cross_products(self) -> CrossProducts:
        return CrossProducts(self.x.gram(self.counts), self.x.total(self.counts * self.y), self.n)
