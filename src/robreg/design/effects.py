"""Least squares on absorbed categories alone, however many levels they have.

The category with the most levels is eliminated exactly, since its Gram matrix is diagonal. Conjugate gradients solve
what is left, the Schur complement, on the sparse table that crosses the categories.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.errors import FitError

TOLERANCE = 1e-8  # of the gradient, relative. The slopes' error is about its square
MOST_STEPS = 20_000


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

    preconditioner = _reciprocal(diagonal * (diagonal > 1e-12 * counts))
    size = (np.square(rest[:, 1:]) * _reciprocal(counts)).sum(0)
    solved = _conjugate_gradients(schur_times, rest[:, 1:] - cross.T @ means, preconditioner, tolerance**2 * size)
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


def _conjugate_gradients(times: Callable[[Array], Array], b: Array, preconditioner: Array, goal: Array) -> Array:
    """For each column of b at once, until its preconditioned squared residual is within its goal."""
    solution = np.zeros(b.shape)
    residual = b.copy()
    direction = preconditioner * residual
    squares = (residual * direction).sum(0)
    for _ in range(MOST_STEPS):
        if not (open_ := squares > goal).any():
            return solution
        image = times(direction)
        step = open_ * squares * _reciprocal((direction * image).sum(0))
        solution += step * direction
        residual -= step * image
        before = squares
        squares = (np.square(residual) * preconditioner).sum(0) * (step > 0)
        direction = preconditioner * residual + squares * _reciprocal(before) * direction
    raise FitError("The absorbed effects did not converge: too few rows connect their levels.")


def _reciprocal(values: Array) -> Array:
    """Zero where there is none."""
    reciprocal: Array = np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
    return reciprocal
