"""A square matrix that is diagonal but for a part of low rank, as those of a fit with many levels are.

Sums and products of such matrices are of the same kind. So a sandwich covariance costs levels, and not levels cubed.
"""

from typing import Any

import numpy as np

from robreg.arrays import Array

LARGE = 200  # columns; from here on, columns³ is worth saving

type Matrix = Any  # an array or a `LowRank`, behind @, +, *, .T and .diagonal()


class LowRank:
    """diag(d) + left·rightᵀ."""

    __array_ufunc__ = None  # so that an array leaves `array @ this` to this class

    def __init__(self, d: Array, left: Array, right: Array) -> None:
        self.d = d
        self.left = left
        self.right = right

    def __len__(self) -> int:
        return len(self.d)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array: Array = self.left @ self.right.T
        array.flat[:: len(self) + 1] += self.d
        return array

    @property
    def T(self) -> LowRank:
        return LowRank(self.d, self.right, self.left)

    def diagonal(self) -> Array:
        return np.asarray(self.d + np.vecdot(self.left, self.right))

    def __add__(self, other: Matrix) -> Matrix:
        if not isinstance(other, LowRank):
            return np.asarray(self) + other
        return low_rank(self.d + other.d, np.hstack([self.left, other.left]), np.hstack([self.right, other.right]))

    __radd__ = __add__

    def __mul__(self, factor: float) -> LowRank:
        return LowRank(self.d * np.ravel(factor), self.left * factor, self.right)

    def __matmul__(self, other: Matrix) -> Matrix:
        if not isinstance(other, LowRank):
            return (other.T * self.d).T + self.left @ (self.right.T @ other)
        left = np.hstack([self @ other.left, self.left])
        return low_rank(self.d * other.d, left, np.hstack([other.right, other.d[:, None] * self.right]))

    def __rmatmul__(self, other: Array) -> Matrix:
        return (self.T @ other.T).T


def low_rank(d: Array, left: Array, right: Array) -> Matrix:
    """diag(d) + left·rightᵀ, in the form that is quicker to work with."""
    matrix = LowRank(d, left, right)
    return matrix if len(d) >= max(LARGE, 2 * left.shape[1]) else np.asarray(matrix)


def outer(rows: Array) -> Matrix:
    """Σ v vᵀ over the rows v, or for just one v."""
    columns = np.atleast_2d(rows).T
    return low_rank(np.zeros(len(columns)), columns, columns)


def submatrix(matrix: Matrix, rows: Array, columns: Array) -> Array:
    """The entries in these rows and columns."""
    if not isinstance(matrix, LowRank):
        return np.asarray(matrix[rows[:, None], columns])
    return np.asarray(matrix.left[rows] @ matrix.right[columns].T + matrix.d[rows, None] * (rows[:, None] == columns))


def product_diagonal(a: Matrix, b: Matrix) -> Array:
    """That of a·bᵀ."""
    if isinstance(a, LowRank):
        return np.asarray(a.d * b.diagonal() + np.vecdot(a.left, b @ a.right))
    return product_diagonal(b, a) if isinstance(b, LowRank) else np.asarray(np.vecdot(a, b))
