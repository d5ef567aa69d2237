"""Hat values among a table's rows, however many columns and absorbed levels the model has."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from robreg import limits
from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.codes import Codes
from robreg.design.effects import EXPLAINED
from robreg.design.matrix import FeatureMatrix
from robreg.numerics.linalg import COLLINEAR, orthonormal_basis, squared_row_norms, whitener

type Leverages = Callable[[FeatureMatrix], Array]  # NaN if they are unknown


def leverage_sums(block: Block, height: int) -> LeverageSums | LevelSums:
    """`height` is the number of rows in the whole table."""
    return LevelSums.of(block) if block.x.absorbed else LeverageSums.of(block, height)


class LevelSums(NamedTuple):
    """A row's leverage is its share of its level in the largest absorbed category, plus that of its departure from the
    level's mean in all the other columns. The other absorbed categories are among those."""

    weights: Array  # of the levels
    totals: Any  # sparse (levels, columns)
    gram: Any  # sparse

    @classmethod
    def of(cls, block: Block) -> LevelSums:
        largest, others = _split(block.x)
        indicators = _sparse(largest._replace(values=largest.values * block.counts))
        gram = others.T @ others.multiply(block.counts[:, None])
        return cls(largest.totals(largest.values * block.counts), indicators.T @ others, gram)

    def leverages(self) -> Leverages:
        if self.gram.shape[0] > limits.GRAM_COLUMNS:
            return _unknown
        shares = 1 / np.where(self.weights > 0, self.weights, np.inf)
        means = self.totals.multiply(shares[:, None]).tocsr()
        within = (self.gram - self.totals.T @ means).toarray()
        varies = within.diagonal() > EXPLAINED * self.gram.diagonal()
        root = whitener(within[np.ix_(varies, varies)])

        def leverages(x: FeatureMatrix) -> Array:
            largest, others = _split(x)
            departures = (others - _sparse(largest) @ means)[:, varies]
            return np.asarray(shares[largest.codes] * largest.values**2 + squared_row_norms(departures @ root))

        return leverages


def _unknown(x: FeatureMatrix) -> Array:
    return np.full(len(x.column(0)), np.nan)


def _split(x: FeatureMatrix) -> tuple[Codes, Any]:
    """The largest absorbed category, and all else as one sparse matrix."""
    from scipy import sparse

    *others, largest = sorted(x.absorbed, key=lambda category: len(category.span))
    return largest, sparse.hstack([sparse.csr_array(x.dense()), *map(_sparse, others)], format="csr")


def _sparse(category: Codes) -> Any:
    from scipy import sparse

    rows = len(category.codes)
    return sparse.csr_array((category.values, category.codes, np.arange(rows + 1)), (rows, len(category.span)))


class LeverageSums(NamedTuple):
    """The Gram matrix, or the rows themselves if they are fewer than the columns; neither if both are too many."""

    gram: Array | None
    rows: list[Array]

    @classmethod
    def of(cls, block: Block, height: int) -> LeverageSums:
        if min(height, block.x.width) > limits.GRAM_COLUMNS:
            return cls(None, [])
        if height < block.x.width:
            return cls(None, [block.x.scaled(np.sqrt(block.counts)).dense()])
        return cls(block.gram(), [])

    def leverages(self) -> Leverages:
        if self.gram is None and not self.rows:
            return _unknown
        root = self._root()
        return lambda x: x.quadratic_forms(root)

    def _root(self) -> Array:
        """A row's leverage is ‖x·root‖²."""
        if self.gram is not None:
            return whitener(self.gram)
        x = np.vstack(self.rows)
        lengths = np.linalg.norm(x, axis=0)
        lengths[lengths == 0] = 1
        basis = orthonormal_basis((x / lengths).T) / lengths[:, None]
        _, singular_values, vectors = np.linalg.svd(x @ basis)
        spanned = singular_values > COLLINEAR * singular_values.max(initial=0)
        root: Array = basis @ (vectors[spanned].T / singular_values[spanned])
        return root
