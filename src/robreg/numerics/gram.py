"""XᵀWX, with its own factorisation. It has several forms, and no caller asks which.

dense        the matrix itself
eliminated   the levels of one factor have a diagonal block, so only the Schur complement of that is factorised
dual         the rows themselves, when they are fewer than the columns
stacked      a leading axis, for many small groups or many trial fits
"""

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from robreg.numerics.linalg import (
    COLLINEAR,
    LARGE,
    SAFE_CONDITION,
    TINY,
    Matrix,
    jittered,
    largest_eigenvalue,
    low_rank,
    outer,
    reciprocal,
    solve,
    squared_row_norms,
)
from robreg.types import Array

LEAST_PIVOT = 1e-8  # relative to the diagonal: below it, a Cholesky factor cannot tell the rank
RANK_TOLERANCE = 1e-12  # an eigenvalue below this share of the largest is zero


class Gram:
    """The dense form. Each factorisation is made when it is first needed, and kept."""

    __array_ufunc__ = None  # so that an array leaves `array @ this` to this class

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    @property
    def operator(self) -> Matrix:
        """The matrix, in the form that is quickest to multiply."""
        return self.matrix

    def __len__(self) -> int:
        return int(self.diagonal().shape[-1])

    def diagonal(self) -> Array:
        return self.matrix.diagonal(0, -2, -1)

    def __add__(self, other: Gram) -> Gram:
        return Gram(self.matrix + other.matrix)

    def __mul__(self, factor: float) -> Gram:
        return type(self)(self.matrix * factor)

    def __sub__(self, other: Gram) -> Gram:
        return self + other * -1

    def __truediv__(self, divisor: float) -> Gram:
        return self * (1 / divisor)

    def __matmul__(self, other: Matrix) -> Matrix:
        return self.operator @ other

    def __rmatmul__(self, other: Matrix) -> Matrix:
        return other @ self.operator

    def plus_diagonal(self, diagonal: Array) -> Gram:
        return Gram(self.matrix + np.diag(diagonal))

    def plus_rows(self, rows: Array) -> Gram:
        """With a few more rows, of any pattern."""
        return Gram(self.matrix + rows.T @ rows)

    def selected(self, columns: Array) -> Gram:
        return Gram(self.matrix.take(columns, 0).take(columns, 1))

    def only(self, columns: Array) -> Gram:
        """With zeros in all other rows and columns, which its inverse then leaves alone."""
        return self.restricted(np.eye(len(self))[:, columns])

    def ridge_path(self, b: Array, sizes: Array, lams: Array) -> Array:
        """(G + λ·diag(sizes²))⁻¹b, for each λ."""
        profiled = Profiled.of(self.matrix, b, sizes)
        values, vectors = np.linalg.eigh(profiled.q)
        return profiled.restored(profiled.xy @ vectors / (values.clip(min=0) + lams[:, None]) @ vectors.T)

    def restricted(self, directions: Array) -> Gram:
        """The same matrix, whose inverse moves θ along these columns only."""
        restricted = Gram(self.matrix)
        restricted.whitener = directions @ Gram(directions.T @ self.matrix @ directions).whitener
        return restricted

    @cached_property
    def whitener(self) -> Matrix:
        """W with WᵀGW = I on the span of the rows, so that ‖xW‖² is a leverage."""
        return whitener_of(self.matrix, self.diagonal())

    @property
    def rank(self) -> int:
        return len(self.whitener.T)

    @cached_property
    def inverse(self) -> Matrix:
        """A generalised one, if the matrix is singular."""
        return self.whitener @ self.whitener.T

    def inverse_diagonal(self) -> Array:
        return np.asarray(self.inverse.diagonal())

    def solve(self, b: Array) -> Array:
        """G⁻¹b for a vector, or for each row of b."""
        return solve(self.matrix, b.T).T if b.shape[-1] < LARGE else np.asarray(b @ self.whitener @ self.whitener.T)

    def shortest(self, b: Array) -> Array:
        """The same, by the generalised inverse."""
        return np.asarray(b @ self.inverse)

    def sandwich(self, meat: Matrix) -> Matrix:
        return self.inverse @ meat @ self.inverse

    def is_positive(self) -> bool:
        return _has_cholesky(jittered(self.matrix))

    def condition(self) -> Any:
        """The condition number of the rows, with their columns scaled alike."""
        size = _sizes(self.diagonal())
        if len(self) < LARGE:
            values = np.linalg.eigvalsh(self.matrix / np.einsum("...i,...j->...ij", size, size)).T
            return np.sqrt(values[-1] / np.maximum(values[0], TINY))
        if self.rank < len(size):
            return np.inf
        greatest = largest_eigenvalue(lambda v: self @ (v / size) / size, len(size))
        return float(np.sqrt(greatest * largest_eigenvalue(lambda v: self.solve(v * size) * size, len(size))))

    def null_space(self) -> Array:
        """As rows, the directions of θ that move no row's fitted value."""
        values, vectors = _spectrum(self.matrix, self.diagonal())
        return np.asarray(vectors.T[_is_zero(values)])


class EliminatedGram(Gram):
    """[[diag(d), cross], [crossᵀ, corner]], in the order `levels`, `others`."""

    def __init__(self, levels: Array, others: Array, d: Array, cross: Array, corner: Array) -> None:
        self.levels = levels
        self.others = others
        self.d = d
        self.cross = cross
        self.corner = corner

    def _joined(self, of_levels: Array, of_others: Array) -> Array:
        """Rows that belong to each, in the order of the columns."""
        joined = np.empty((len(self.levels) + len(self.others), *of_others.shape[1:]))
        joined[self.levels] = of_levels
        joined[self.others] = of_others
        return joined

    def _like(self, d: Array, cross: Array, corner: Array) -> Gram:
        return EliminatedGram(self.levels, self.others, d, cross, corner)

    @cached_property
    def matrix(self) -> Array:  # type: ignore[override]
        return np.asarray(self.operator)

    @cached_property
    def operator(self) -> Matrix:
        picked = self._joined(0 * self.cross, np.eye(len(self.others)))
        border = self._joined(self.cross, self.corner / 2)
        d = self._joined(self.d, np.zeros(len(self.others)))
        return low_rank(d, np.hstack([border, picked]), np.hstack([picked, border]))

    def diagonal(self) -> Array:
        return self._joined(self.d, self.corner.diagonal())

    def __add__(self, other: Gram) -> Gram:
        if not isinstance(other, EliminatedGram):
            return super().__add__(other)
        return self._like(self.d + other.d, self.cross + other.cross, self.corner + other.corner)

    def __mul__(self, factor: float) -> Gram:
        return self._like(self.d * factor, self.cross * factor, self.corner * factor)

    def plus_diagonal(self, diagonal: Array) -> Gram:
        return self._like(self.d + diagonal[self.levels], self.cross, self.corner + np.diag(diagonal[self.others]))

    def plus_rows(self, rows: Array) -> Gram:
        """By Woodbury's identity, so the result only solves."""
        if 2 * len(rows) > len(self):
            return super().plus_rows(rows)
        solved = self.solve(rows)
        updated = self._like(self.d, self.cross, self.corner)
        updated.inverse = self.inverse + outer(Gram(np.eye(len(rows)) + solved @ rows.T).whitener.T @ solved) * -1
        return updated

    def selected(self, columns: Array) -> Gram:
        levels, others = np.isin(self.levels, columns), np.isin(self.others, columns)
        places = columns.searchsorted(self.levels[levels]), columns.searchsorted(self.others[others])
        return EliminatedGram(*places, self.d[levels], self.cross[levels][:, others], self.corner[others][:, others])

    def only(self, columns: Array) -> Gram:
        levels, others = np.isin(self.levels, columns), np.isin(self.others, columns)
        return self._like(
            self.d * levels, self.cross * np.outer(levels, others), self.corner * np.outer(others, others)
        )

    def ridge_path(self, b: Array, sizes: Array, lams: Array) -> Array:
        return np.array([self.plus_diagonal(lam * np.square(sizes)).solve(b) for lam in lams])

    @cached_property
    def _means(self) -> Array:
        """Of the other columns, in each level."""
        return np.asarray(self.cross * reciprocal(self.d)[:, None])

    @cached_property
    def _schur(self) -> Array:
        """The Gram matrix of the other columns, less those means."""
        return np.asarray(self.corner - self.cross.T @ self._means)

    def _lifted(self, vectors: Array) -> Array:
        """Columns of coefficients of the others, with the levels' that take their means off."""
        return self._joined(-self._means @ vectors, vectors)

    @cached_property
    def _root(self) -> Array:
        return self._lifted(whitener_of(self._schur, self.corner.diagonal()))

    @cached_property
    def _reciprocals(self) -> Array:
        return self._joined(reciprocal(self.d), np.zeros(len(self.others)))

    @cached_property
    def whitener(self) -> Matrix:
        """Square, with a column of zeros for each that the rank lacks."""
        picked = np.eye(len(self.others), self._root.shape[1])
        places = self._joined(np.zeros((len(self.levels), picked.shape[1])), picked)
        return low_rank(np.sqrt(self._reciprocals), self._root, places)

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self._reciprocals) + self._root.shape[1])

    @cached_property
    def inverse(self) -> Matrix:
        return low_rank(self._reciprocals, self._root, self._root)

    def solve(self, b: Array) -> Array:
        return np.asarray(b @ self.inverse)

    def is_positive(self) -> bool:
        raised = self._schur + jittered(self.corner) - self.corner
        return bool((self.d >= 0).all()) and _has_cholesky(raised)

    def null_space(self) -> Array:
        values, vectors = _spectrum(self._schur, self.corner.diagonal())
        of_empty_levels = self.levels[self.d == 0, None] == np.arange(len(self))
        return np.vstack([self._lifted(vectors[:, _is_zero(values)]).T, of_empty_levels])


class DualGram(Gram):
    """rowsᵀ·rows. Its columns may be too many for the matrix to be formed."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows

    @cached_property
    def matrix(self) -> Array:  # type: ignore[override]
        return np.asarray(self.rows.T @ self.rows)

    @property
    def operator(self) -> Matrix:
        return outer(self.rows)

    def diagonal(self) -> Array:
        return squared_row_norms(self.rows.T)

    def __add__(self, other: Gram) -> Gram:
        return DualGram(np.vstack([self.rows, other.rows])) if isinstance(other, DualGram) else super().__add__(other)

    def __mul__(self, factor: float) -> Gram:
        return DualGram(self.rows * np.sqrt(factor)) if factor >= 0 else Gram(self.matrix * factor)

    @cached_property
    def whitener(self) -> Matrix:
        size = _sizes(self.diagonal())
        basis = orthonormal_basis((self.rows / size).T) / size[:, None]
        _, singular_values, vectors = np.linalg.svd(self.rows @ basis)
        spanned = singular_values > COLLINEAR * singular_values.max(initial=0)
        return basis @ (vectors[spanned].T / singular_values[spanned])


class StackedGram(Gram):
    """Matrices (k, p, p) of full rank. Each takes its own row of a right-hand side (..., k, p)."""

    @cached_property
    def whitener(self) -> Matrix:
        return np.linalg.inv(np.linalg.cholesky(self.matrix)).mT

    @property
    def rank(self) -> int:
        return len(self)

    @cached_property
    def inverse(self) -> Matrix:
        return self.whitener @ self.whitener.mT

    def solve(self, b: Array) -> Array:
        return solve(self.matrix, b[..., None])[..., 0]

    def shortest(self, b: Array) -> Array:
        return np.asarray(np.matvec(self.inverse, b))


def orthonormal_basis(columns: Array) -> Array:
    """Of a space that holds these few long columns. Their Gram matrix is much the quicker way, where it is safe."""
    gram = Gram(columns.T @ columns)
    is_safe = gram.rank == len(gram) and (gram.inverse_diagonal() * gram.diagonal() < SAFE_CONDITION**2).all()
    return np.asarray(columns @ gram.whitener if is_safe else np.linalg.qr(columns).Q)


def _sizes(squares: Array) -> Array:
    return np.asarray(np.sqrt(np.abs(squares) + (squares == 0)))


def _spectrum(h: Array, squares: Array) -> tuple[Array, Array]:
    """(values, vectors) with vectorsᵀ h vectors = diag(values), found on columns scaled by their sums of `squares`."""
    size = _sizes(squares)
    scaled: Array = h / np.outer(size, size)
    values, vectors = np.linalg.eigh(scaled)
    return values, vectors / size[:, None]


def _is_zero(values: Array) -> Array:
    return np.asarray(values <= RANK_TOLERANCE * values.max(initial=1))


def _has_cholesky(h: Array) -> bool:
    try:
        np.linalg.cholesky(h)
    except np.linalg.LinAlgError:
        return False
    return True


def whitener_of(h: Array, squares: Array) -> Array:
    """A column is lost once next to nothing is left of its sum of `squares`."""
    with suppress(np.linalg.LinAlgError):
        lower = np.linalg.cholesky(h)
        if (lower.diagonal() ** 2 > LEAST_PIVOT * squares).all():
            return _inverse_of_lower(lower).T
    values, vectors = _spectrum(h, squares)
    kept = ~_is_zero(values)
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]))


def whiteners_of(stack: Array) -> Array:
    """For matrices (k, p, p) of any rank. Each has a column of zeros for each that its rank lacks."""
    with suppress(np.linalg.LinAlgError):
        lower = np.linalg.cholesky(stack)
        if (lower.diagonal(0, 1, 2) ** 2 > LEAST_PIVOT * stack.diagonal(0, 1, 2)).all():
            return np.linalg.inv(lower).mT
    whiteners = (whitener_of(h, h.diagonal()) for h in stack)
    return np.array([np.pad(each, ((0, 0), (0, len(each) - each.shape[1]))) for each in whiteners])


def _inverse_of_lower(lower: Array) -> Array:
    """By halves, which skips the zeros. It is overwritten."""
    if len(lower) < LARGE:
        return np.linalg.inv(lower)
    first, last = slice(len(lower) // 2), slice(len(lower) // 2, None)
    lower[first, first] = _inverse_of_lower(lower[first, first])
    lower[last, last] = _inverse_of_lower(lower[last, last])
    lower[last, first] = -lower[last, last] @ lower[last, first] @ lower[first, first]
    return lower


class Profiled(NamedTuple):
    """Least squares in the penalised coefficients alone, scaled by their sizes, with the others at their best."""

    q: Array
    xy: Array
    sizes: Array
    free_fits: Array  # the free columns' fits of each penalised column, and last of y

    @classmethod
    def of(cls, q: Array, xy: Array, sizes: Array) -> Profiled:
        held, free = np.flatnonzero(sizes), np.flatnonzero(sizes == 0)
        cross = q[free[:, None], held] / sizes[held]
        free_fits = solve(q[free[:, None], free], np.c_[cross, xy[free]])
        scaled = q[held[:, None], held] / np.outer(sizes[held], sizes[held])
        return cls(
            scaled - cross.T @ free_fits[:, :-1], xy[held] / sizes[held] - cross.T @ free_fits[:, -1], sizes, free_fits
        )

    def restored(self, fits: Array) -> Array:
        """All the coefficients, for each row of `fits`."""
        held = self.sizes != 0
        theta = np.empty((len(fits), len(held)))
        theta[:, held] = fits / self.sizes[held]
        theta[:, ~held] = self.free_fits[:, -1] - fits @ self.free_fits[:, :-1].T
        return theta
