"""Linear algebra on plain arrays, and on matrices that are diagonal but for a part of low rank."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from robreg.types import Array

JITTER = 1e-13  # relative to the diagonal: lets a singular system solve, and leaves its null space alone
COLLINEAR = 1e-7  # a column is a combination of others when this share of its length is left; R's tolerance
SAFE_CONDITION = 1e3  # of the rows; their Gram matrix then keeps ten digits
NEGLIGIBLE_COEFFICIENT = 1e-10  # in a combination of columns of unit length
HIGH_LEVERAGE = 10  # times the length of a typical row
TINY = 1e-300  # added to a divisor that may be zero
POWER_STEPS = 12


def weighted_square(x: Array, w: Array) -> Array:
    """Σ w x xᵀ over the rows of x (n, p). The weights may be negative.

    np.dot lets the other threads run, which @ does only when its result is large.
    """
    if np.count_nonzero(w < 0):
        signed: Array = np.dot(x.T, x * w[:, None])
        return signed
    if np.count_nonzero(w != 1):
        x = x * np.sqrt(w)[:, None]
    symmetric: Array = np.dot(x.T, x)
    return symmetric


def squared_row_norms(x: Array) -> Array:
    """The squared length of each row."""
    norms: Array = np.einsum("ij,ij->i", x, x)
    return norms


def reciprocal(values: Array) -> Array:
    """Zero where a value is not positive."""
    return np.asarray(np.divide(1, values, out=np.zeros(values.shape), where=values > 0))


def jittered(h: Array) -> Array:
    """h (..., p, p), with its diagonal raised just enough to make it invertible."""
    raised = np.array(h, order="C")
    p = raised.shape[-1]
    diagonal = raised.reshape(*raised.shape[:-2], p * p)[..., :: p + 1]
    diagonal += JITTER * (np.abs(diagonal) + (diagonal == 0))
    return raised


def solve(h: Array, b: Array) -> Array:
    """h⁻¹b for a positive semi-definite h."""
    return np.linalg.solve(jittered(h), b)


def largest_eigenvalue(times: Callable[[Array], Array], size: int) -> float:
    """Roughly, by power iteration."""
    vector = 1 + np.cos(np.arange(size))
    for _ in range(POWER_STEPS):
        vector = times(vector / (np.linalg.norm(vector) or 1))
    return float(np.linalg.norm(vector))


@dataclass(frozen=True)
class QRFactor:
    """The R of a QR factorisation. The sum of two is that of their rows stacked."""

    r: Array

    @classmethod
    def of(cls, x: Array) -> QRFactor:
        return cls(np.asarray(np.linalg.qr(x, mode="r")))

    def __add__(self, other: QRFactor) -> QRFactor:
        return QRFactor.of(np.vstack([self.r, other.r]))


def independent_columns(r: Array) -> tuple[list[int], dict[int, Array]]:
    """The columns of r that are no combination of earlier ones, and for each other column its combination of those."""
    lengths = np.linalg.norm(r, axis=0)
    lengths[lengths == 0] = 1
    unit = r / lengths
    basis = np.zeros((min(r.shape), r.shape[0]))
    kept: list[int] = []
    for j, column in enumerate(unit.T):
        spanned = basis[: len(kept)]
        rest = column - (spanned @ column) @ spanned
        rest -= (spanned @ rest) @ spanned  # twice is enough to stay orthogonal
        if (left := np.linalg.norm(rest)) > COLLINEAR:
            basis[len(kept)] = rest / left
            kept.append(j)
    others = sorted(set(range(r.shape[1])) - set(kept))
    combinations = np.linalg.lstsq(unit[:, kept], unit[:, others])[0].T
    combinations[np.abs(combinations) < NEGLIGIBLE_COEFFICIENT] = 0
    pairs = zip(others, combinations, strict=True)
    return kept, {j: combination * lengths[j] / lengths[kept] for j, combination in pairs}


def dependent_columns(null_space: Array, lengths: Array) -> tuple[list[int], dict[int, Array]]:
    """The same, from rows that span the null space of columns of these lengths: its echelon form, from the right."""
    lengths = lengths + (lengths == 0)
    null = null_space * lengths
    null /= np.abs(null).max(1, keepdims=True)
    open_ = np.ones(len(null), bool)
    pivots = {}
    for j in np.flatnonzero((np.abs(null) > COLLINEAR).any(0))[::-1].tolist():
        row = int(abs(null[:, j] * open_).argmax())
        if open_[row] and abs(null[row, j]) > COLLINEAR:
            null[row] /= null[row, j]
            others = np.setdiff1d(np.flatnonzero(null[:, j]), row)
            multiples = np.outer(null[others, j], null[row])
            null[others] -= multiples
            open_[row] = False
            pivots[j] = row
    null[np.abs(null) < NEGLIGIBLE_COEFFICIENT] = 0
    kept = [j for j in range(len(lengths)) if j not in pivots]
    combinations = -null[:, kept] / lengths[kept]
    return kept, {j: combinations[pivots[j]] * lengths[j] for j in sorted(pivots)}


def length_capping_weights(squared_lengths: Array, typical: float) -> Array:
    """Weights that shrink each row to at most HIGH_LEVERAGE·√typical in length."""
    weights: Array = 1 / np.maximum(squared_lengths / (HIGH_LEVERAGE**2 * typical or 1), 1)
    return weights


# A square matrix that is diagonal but for a part of low rank, as those of a fit with many levels are.
# Sums and products of such matrices are of the same kind. So a sandwich covariance costs levels, and not levels cubed.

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
