"""Least squares on absorbed categories alone, however many levels they have.

The category with the most levels is eliminated exactly, since its Gram matrix is diagonal. Conjugate gradients solve
what is left, the Schur complement, on the sparse table that crosses the categories. They are slow just where few rows
connect the levels, as in a chain; but then the complement is a narrow band, whose factorisation preconditions them.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.errors import FitError

TOLERANCE = 1e-8  # of the gradient, relative. The slopes' error is about its square
EXPLAINED = 1e-9  # a column that keeps this share of its sum of squares is one that the effects explain
MOST_STEPS = 20_000
QUICK_STEPS = 60  # well connected levels need fewer
MOST_BAND_CELLS = 2 * 10**7
BAND_RIDGE = 1e-12  # of each level's weight; the complement is singular

type Operator = Callable[[Array], Array]


class _Sums(NamedTuple):
    totals: tuple[Array, ...]  # for each category (1 + k, levels): of the weights, then of each column
    cells: list[tuple[list[Array], Array]]  # with several categories, each block's codes and weights


def fit_effects(design: Design, columns: Callable[[Block], tuple[Array, Array]], tolerance: float = TOLERANCE) -> Array:
    """The effects (k, levels of all the categories) that fit k columns best. `columns` gives them (k, n) and weights.

    A level with no weight has an effect of zero.
    """

    def summarise(block: Block) -> _Sums:
        values, w = columns(block)
        categories = block.x.absorbed
        weighted = np.vstack([categories[0].values, values]) * w
        cells = [([each.codes.astype(np.int32) for each in categories], weighted[0] * categories[0].values)]
        return _Sums(tuple(each.totals(weighted) for each in categories), cells if len(categories) > 1 else [])

    sums = design.reduce(summarise)
    sizes = [totals.shape[1] for totals in sums.totals]
    first, *others = np.argsort(sizes, kind="stable")[::-1].tolist()
    inverse = _reciprocal(sums.totals[first][0])[:, None]
    means = sums.totals[first][1:].T * inverse
    if not others:
        return np.ascontiguousarray(means.T)

    cross, among = _crossed(sums, first, others)
    rest = np.hstack([sums.totals[k] for k in others]).T
    counts = rest[:, :1]
    diagonal = counts - cross.multiply(cross).T @ inverse

    def schur_times(v: Array) -> Array:
        product: Array = counts * v + among @ v - cross.T @ (inverse * (cross @ v))
        return product

    reciprocal_diagonal = _reciprocal(diagonal * (diagonal > 1e-12 * counts))
    jacobi = partial(np.multiply, reciprocal_diagonal)
    goal = tolerance**2 * (np.square(rest[:, 1:]) * _reciprocal(counts)).sum(0)
    solve = partial(_conjugate_gradients, schur_times, rest[:, 1:] - cross.T @ means, goal)
    solved = solve(jacobi, QUICK_STEPS)
    if solved is None:
        solved = solve(_band_solver(counts[:, 0], among, cross, inverse) or jacobi, MOST_STEPS)
    if solved is None:
        raise FitError("The absorbed effects did not converge: too few rows connect their levels.")
    effects = dict(zip(others, np.split(solved, np.cumsum([sizes[k] for k in others])[:-1]), strict=True))
    effects[first] = means - inverse * (cross @ solved)
    return np.ascontiguousarray(np.vstack([effects[k] for k in range(len(sizes))]).T)


def _crossed(sums: _Sums, first: int, others: list[int]) -> tuple[Any, Any]:
    """Sparse tables of the weight in each cell: of the first category with the others, and of those with each other."""
    from scipy import sparse

    codes = [np.concatenate(parts) for parts in zip(*(codes for codes, _ in sums.cells), strict=True)]
    w = np.concatenate([w for _, w in sums.cells])
    width = 0
    for k in others:
        codes[k] += width
        width += sums.totals[k].shape[1]
    shape = sums.totals[first].shape[1], width
    cross = sum(sparse.csr_array((w, (codes[first], codes[k])), shape) for k in others)
    among = sparse.csr_array((width, width))
    for a, b in combinations(others, 2):
        among += sparse.csr_array((w, (codes[a], codes[b])), (width, width))
    return cross, among + among.T


def _band_solver(counts: Array, among: Any, cross: Any, inverse: Array) -> Operator | None:
    """For the Schur complement, unless that is too full, or too wide in the order of Cuthill and McKee."""
    from scipy import linalg, sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    if np.square(np.diff(cross.indptr), dtype=float).sum() > MOST_BAND_CELLS:
        return None
    diagonal = sparse.diags_array(np.where(counts > 0, counts * (1 + BAND_RIDGE), 1))
    schur = sparse.csr_array(diagonal + among - cross.T @ cross.multiply(inverse))
    order = reverse_cuthill_mckee(schur, symmetric_mode=True)
    lower = sparse.tril(schur[order][:, order], format="coo")
    offsets = lower.row - lower.col
    if (int(offsets.max()) + 1) * len(order) > MOST_BAND_CELLS:
        return None
    band = np.zeros((offsets.max() + 1, len(order)))
    band[offsets, lower.col] = lower.data
    factor = linalg.cholesky_banded(band, lower=True)
    back = np.argsort(order)
    return lambda v: linalg.cho_solve_banded((factor, True), v[order])[back]


def _conjugate_gradients(times: Operator, b: Array, goal: Array, precondition: Operator, steps: int) -> Array | None:
    """For each column of b at once, until its preconditioned squared residual is within its goal."""
    solution = np.zeros(b.shape)
    residual = b.copy()
    direction = precondition(residual)
    squares = (residual * direction).sum(0)
    for _ in range(steps):
        if not (open_ := squares > goal).any():
            return solution
        image = times(direction)
        step = open_ * squares * _reciprocal((direction * image).sum(0))
        solution += step * direction
        residual -= step * image
        before = squares
        preconditioned = precondition(residual)
        squares = (residual * preconditioned).sum(0) * (step > 0)
        direction = preconditioned + squares * _reciprocal(before) * direction
    return None


def _reciprocal(values: Array) -> Array:
    """Zero where there is none."""
    reciprocal: Array = np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
    return reciprocal
