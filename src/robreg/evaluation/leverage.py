"""Hat values among a table's rows, however many columns the model has."""

from typing import NamedTuple

import numpy as np

from robreg import limits
from robreg.arrays import Array
from robreg.design.block import Block
from robreg.numerics.linalg import COLLINEAR, orthonormal_basis, whitener


class LeverageSums(NamedTuple):
    """The Gram matrix, or the rows themselves if they are fewer than the columns; neither if both are too many."""

    gram: Array | None
    rows: list[Array]

    @classmethod
    def of(cls, block: Block, height: int) -> LeverageSums:
        """`height` is the number of rows in the whole table."""
        if min(height, block.x.width) > limits.GRAM_COLUMNS:
            return cls(None, [])
        if height < block.x.width:
            return cls(None, [block.x.scaled(np.sqrt(block.counts)).dense()])
        return cls(block.gram(), [])

    def root(self, p: int) -> Array:
        """A row's leverage is ‖x·root‖², which is NaN if it is unknown."""
        if self.gram is not None:
            return whitener(self.gram)
        if not self.rows:
            return np.full((p, 1), np.nan)
        x = np.vstack(self.rows)
        lengths = np.linalg.norm(x, axis=0)
        lengths[lengths == 0] = 1
        basis = orthonormal_basis((x / lengths).T) / lengths[:, None]
        _, singular_values, vectors = np.linalg.svd(x @ basis)
        spanned = singular_values > COLLINEAR * singular_values.max(initial=0)
        root: Array = basis @ (vectors[spanned].T / singular_values[spanned])
        return root
