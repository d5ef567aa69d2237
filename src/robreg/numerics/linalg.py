"""Gram matrices and their factorisations."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, wraps

import numpy as np

from robreg.arrays import Array

JITTER = 1e-13  # relative to the diagonal: lets a singular system solve, and leaves its null space alone
COLLINEAR = 1e-7  # a column is a combination of others when this share of its length is left; R's tolerance
SAFE_CONDITION = 1e3  # of the rows; their Gram matrix then keeps ten digits
LEAST_PIVOT = 1e-8  # relative to the diagonal: below it, a Cholesky factor cannot tell the rank
RANK_TOLERANCE = 1e-12  # an eigenvalue below this share of the largest is zero
NEGLIGIBLE_COEFFICIENT = 1e-10  # in a combination of columns of unit length
HIGH_LEVERAGE = 10  # times the length of a typical row
REMEMBERED_COLUMNS = 32  # up to here, a factorisation costs more to call than to compute
TINY = 1e-300  # added to a divisor that may be zero
LARGE = 200  # columns; from here on, columns³ is worth saving
POWER_STEPS = 12


def _kept_while_alive(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Keeps the result for a large matrix for as long as that matrix lives. Neither may be changed."""
    results: dict[int, Array] = {}

    @wraps(function)
    def remembering(matrix: Array) -> Array:
        matrix = np.asarray(matrix)
        if len(matrix) < LARGE:
            return function(matrix)
        if id(matrix) not in results:
            results[id(matrix)] = function(matrix)
            weakref.finalize(matrix, results.pop, id(matrix), None)
        return results[id(matrix)]

    return remembering


@_kept_while_alive
def outer_square(root: Array) -> Array:
    """root·rootᵀ."""
    square: Array = root @ root.T
    return square


def gram(x: Array, w: Array) -> Array:
    """Σ w x xᵀ over the rows of x (n, p). The weights may be negative.

    Here and in `total`, np.dot lets the other threads run, which @ does only when its result is large.
    """
    if np.count_nonzero(w < 0):
        signed: Array = np.dot(x.T, x * w[:, None])
        return signed
    if np.count_nonzero(w != 1):
        x = x * np.sqrt(w)[:, None]
    symmetric: Array = np.dot(x.T, x)
    return symmetric


def total(x: Array, w: Array) -> Array:
    """Σ w x over the rows of x (n, p), for weights (n,) or (k, n)."""
    summed: Array = np.dot(w, x)
    return summed


def squared_row_norms(x: Array) -> Array:
    """The squared length of each row."""
    norms: Array = np.einsum("ij,ij->i", x, x)
    return norms


def transformed(x: Array, matrix: Array) -> Array:
    """x @ matrix, with contiguous columns like every block's."""
    product: Array = (matrix.T @ x.T).T
    return product


def jittered(h: Array) -> Array:
    """h (..., p, p), with its diagonal raised just enough to make it invertible."""
    raised = np.array(h)
    diagonal = np.einsum("...ii->...i", raised)
    diagonal += JITTER * (np.abs(diagonal) + (diagonal == 0))
    return raised


def solve(h: Array, b: Array) -> Array:
    """h⁻¹b for a positive semi-definite h."""
    if np.ndim(h) == 2 and len(b) >= LARGE:  # a large matrix is likely to be factorised for other uses too
        white = whitener(h)
        solution: Array = white @ (white.T @ b)
        return solution
    return np.linalg.solve(jittered(h), b)


def invert(h: Array) -> Array:
    return np.linalg.inv(jittered(h))


def is_positive(h: Array) -> bool:
    try:
        np.linalg.cholesky(jittered(h))
    except np.linalg.LinAlgError:
        return False
    return True


def _equilibrated(h: Array) -> tuple[Array, Array]:
    """h scaled to a unit diagonal, and the size of each column."""
    size = np.sqrt(np.abs(h.diagonal()))
    size[size == 0] = 1
    return h / (size[:, None] * size), size


def equilibrated_spectrum(h: Array) -> tuple[Array, Array]:
    """(values, vectors) with vectorsᵀ h vectors = diag(values), found after scaling h to a unit diagonal."""
    scaled, size = _equilibrated(h)
    values, vectors = np.linalg.eigh(scaled)
    return values, vectors / size[:, None]


@_kept_while_alive
def whitener(h: Array) -> Array:
    """W (p, rank) with Wᵀ h W = I, so that ‖xW‖² is a leverage."""
    if len(h) > REMEMBERED_COLUMNS:
        return _whitener(h)
    return _remembered_whitener(np.asarray(h, float).tobytes(), len(h)).copy(order="K")


@lru_cache(maxsize=8)
def _remembered_whitener(entries: bytes, p: int) -> Array:
    """Several steps of a fit whiten the same Gram matrix."""
    return _whitener(np.frombuffer(entries).reshape(p, p))


def _whitener(h: Array) -> Array:
    with suppress(np.linalg.LinAlgError):
        lower = np.linalg.cholesky(h)
        if (lower.diagonal() ** 2 > LEAST_PIVOT * h.diagonal()).all():
            return _inverse_of_lower(lower).T
    values, vectors = equilibrated_spectrum(h)
    kept = values > RANK_TOLERANCE * values.max(initial=0)
    whitening: Array = vectors[:, kept] / np.sqrt(values[kept])
    return whitening


def _inverse_of_lower(lower: Array) -> Array:
    """By halves, which skips the zeros. It is overwritten."""
    if len(lower) < LARGE:
        return np.linalg.inv(lower)
    first, last = slice(len(lower) // 2), slice(len(lower) // 2, None)
    lower[first, first] = _inverse_of_lower(lower[first, first])
    lower[last, last] = _inverse_of_lower(lower[last, last])
    lower[last, first] = -lower[last, last] @ lower[last, first] @ lower[first, first]
    return lower


def largest_eigenvalue(times: Callable[[Array], Array], size: int) -> float:
    """Roughly, by power iteration."""
    vector = 1 + np.cos(np.arange(size))
    for _ in range(POWER_STEPS):
        vector = times(vector / (np.linalg.norm(vector) or 1))
    return float(np.linalg.norm(vector))


def orthonormal_basis(columns: Array) -> Array:
    """Of a space that holds these few long columns. Their Gram matrix is much the quicker way, where it is safe."""
    products = columns.T @ columns
    white = whitener(products)
    is_safe = np.square(white).sum(1) * products.diagonal() < SAFE_CONDITION**2
    basis: Array = columns @ white if white.shape == products.shape and is_safe.all() else np.linalg.qr(columns).Q
    return basis


def condition(h: Array) -> float:
    """The condition number of the rows whose Gram matrix is h, with their columns scaled alike."""
    if len(h) >= LARGE:
        white = whitener(h)
        if white.shape[1] < len(h):
            return np.inf
        size = np.sqrt(h.diagonal())
        greatest = largest_eigenvalue(lambda v: h @ (v / size) / size, len(h))
        return float(np.sqrt(greatest * largest_eigenvalue(lambda v: white @ (v * size @ white) * size, len(h))))
    values = np.linalg.eigvalsh(_equilibrated(h)[0])
    return float(np.sqrt(values[-1] / values[0])) if values[0] > 0 else np.inf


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


def tamed_weights(squared_lengths: Array, typical: float) -> Array:
    """Weights that shrink each row to at most HIGH_LEVERAGE·√typical in length."""
    weights: Array = 1 / np.maximum(squared_lengths / (HIGH_LEVERAGE**2 * typical or 1), 1)
    return weights
