"""Some rows of a design, and the seeded draws that depend on nothing but a row's number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.numerics.linalg import gram, total

SORTED_COLUMNS = 4  # these break ties in y, and then a mixture of all the columns does


class Block(NamedTuple):
    """Under inverse-variance weights, x and y are already multiplied by `root`, so an estimator need not know."""

    x: Array  # (n, p), with contiguous columns
    y: Array
    counts: Array  # how many times each row counts; zero leaves it out
    row: Array  # its number in the input, from 1
    sqrt_weight: Array  # the square root of its inverse-variance weight
    cluster: Array

    @classmethod
    def of(cls, x: Array, y: Array, w: Array | None = None) -> "Block":
        ones, row = np.ones(len(y)), np.arange(1, len(y) + 1)
        return cls(np.asfortranarray(x), y, ones if w is None else w, row, ones, row)

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        x = np.concatenate([block.x.T for block in blocks], axis=1).T
        return cls(x, *(np.concatenate(column) for column in zip(*(block[1:] for block in blocks), strict=True)))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self)

    def take(self, rows: Array) -> "Block":
        """The rows with these positions, or where this mask is true."""
        index = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Block(self.x.T.take(index, axis=1).T, *(column.take(index) for column in self[1:]))

    def distinct(self) -> "Block":
        """With each run of identical rows as one row that counts for them all."""
        same = np.flatnonzero(self.y[1:] == self.y[:-1])
        for column in self.x.T:
            same = same[column[same] == column[same + 1]]
        if not len(same):
            return self
        firsts = np.delete(np.arange(len(self.y)), same + 1)
        return self.take(firsts)._replace(counts=np.add.reduceat(self.counts, firsts))

    def sorted(self) -> "Block":
        """In an order that depends on the rows' values alone."""
        order = np.argsort(self.y)
        if (np.diff(self.y[order]) == 0).any():
            order = np.lexsort([self.x @ np.cos(np.arange(self.x.shape[1])), *self.x.T[1:SORTED_COLUMNS], self.y])
        return self.take(order)

    def weighted(self, factor: Array) -> "Block":
        return self._replace(counts=self.counts * factor)

    def residuals(self, theta: Array) -> Array:
        """y − xθ for one θ (p,), or for each row of (k, p)."""
        r: Array = self.y - theta @ self.x.T
        return r

    def moments(self) -> tuple[Array, Array]:
        """Σ w x xᵀ and Σ w y x."""
        return gram(self.x, self.counts), total(self.x, self.counts * self.y)


def draws(row: Array, seed: int, purpose: int) -> Array:
    """A uniform number in [0, 1) for each row, by the SplitMix64 hash of its number."""
    z = row.astype(np.uint64)
    z += np.uint64((seed * 0x632BE59BD9B4E019 + purpose * 0xD1342543DE82EF95) % 2**64)
    z *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    return (z >> np.uint64(11)).view(np.int64) * 2.0**-53


def folds(row: Array, seed: int, count: int) -> Array:
    """Each row's fold, from 0 to count − 1."""
    return (draws(row, seed, -1) * count).astype(np.int8)


def counts_in_fold(block: Block, seed: int, count: int) -> Array:
    """(folds, rows): a row's copies are dealt out in turn from its own fold on, as separate rows would fall."""
    turn = (np.arange(count)[:, None] - folds(block.row, seed, count)) % count
    dealt: Array = block.counts // count + np.clip(block.counts % count - turn, 0, 1)
    return dealt
