"""The features of some rows, behind the few products that a fit needs. Nothing else knows how they are stored."""

from collections.abc import Sequence

import numpy as np

from robreg.arrays import Array
from robreg.numerics import linalg
from robreg.numerics.summaries import Totals


class FeatureMatrix:
    """X, of n rows and p columns."""

    __slots__ = ("_values",)

    def __init__(self, values: Array) -> None:
        self._values = np.asfortranarray(values)

    @classmethod
    def join(cls, parts: Sequence["FeatureMatrix"]) -> "FeatureMatrix":
        return cls(np.concatenate([part._values.T for part in parts], axis=1).T)

    @property
    def width(self) -> int:
        return len(self._values.T)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes

    def times(self, theta: Array) -> Array:
        """Xθ, for one θ (p,) or for each row of (k, p)."""
        product: Array = theta @ self._values.T
        return product

    def total(self, w: Array) -> Array:
        """Xᵀw = Σ w·x, for weights (n,) or (k, n)."""
        return linalg.total(self._values, w)

    def totals_by(self, labels: Array, w: Array) -> Totals:
        """Σ w·x over the rows of each label."""
        return Totals.of(labels, self._values * w[:, None])

    def gram(self, w: Array) -> Array:
        """XᵀWX = Σ w·x xᵀ."""
        return linalg.gram(self._values, w)

    def quadratic_forms(self, root: Array | None = None) -> Array:
        """Each row's xᵀMx, with M = root·rootᵀ; by default its squared length."""
        return linalg.squared_row_norms(self._values if root is None else linalg.transformed(self._values, root))

    def take(self, positions: Array) -> "FeatureMatrix":
        return FeatureMatrix(self._values.T.take(positions, axis=1).T)

    def scaled(self, factor: Array) -> "FeatureMatrix":
        """With each row multiplied by its factor."""
        return FeatureMatrix(self._values * factor[:, None])

    def selected(self, columns: Sequence[int]) -> "FeatureMatrix":
        return FeatureMatrix(self._values.T[list(columns)].T)

    def transformed(self, matrix: Array) -> "FeatureMatrix":
        """X·matrix."""
        return FeatureMatrix(linalg.transformed(self._values, matrix))

    def column(self, j: int) -> Array:
        return self._values[:, j]

    def dense(self) -> Array:
        """As an array (n, p), which must not be changed. It is for samples and other small sets of rows."""
        return self._values
