"""Least squares on absorbed categories alone, however many levels they have.

The category with the most levels is eliminated exactly, since its Gram matrix is diagonal. Conjugate gradients solve
what is left, the Schur complement, on the sparse table that crosses the categories. They are slow just where few rows
connect the levels, as in a chain; but then the complement is a narrow band, whose factorisation preconditions them.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import accumulate, combinations
from typing import Any, NamedTuple

import numpy as np

from robreg import limits
from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.matrix import STACKED_CELLS, FeatureMatrix
from robreg.design.problem import Problem
from robreg.errors import FitError
from robreg.numerics.gram import RANK_TOLERANCE, whitener_of
from robreg.numerics.linalg import reciprocal, squared_row_norms

TOLERANCE = 1e-8  # of the gradient, relative. The slopes' error is about its square
EXPLAINED = 1e-9  # a column that keeps this share of its sum of squares is one that the effects explain
MOST_STEPS = 20_000
QUICK_STEPS = 60  # well connected levels need fewer
MOST_BAND_CELLS = 2 * 10**7
BAND_RIDGE = 1e-12  # of each level's weight; the complement is singular

type Operator = Callable[[Array], Array]


class Crossings(NamedTuple):
    """The sums over rows that an `AbsorbedGram` is made of."""

    weights: tuple[Array, ...]  # of each category's levels
    cells: list[tuple[list[Array], Array]]  # with several categories, each block's codes and weights

    @classmethod
    def of(cls, block: Block) -> Crossings:
        categories = block.x.absorbed
        w = block.at_weight(block.counts)
        cells = [([each.codes.astype(np.int32) for each in categories], w)] if len(categories) > 1 else []
        return cls(tuple(each.totals(w) for each in categories), cells)


def level_totals(block: Block, columns: Array) -> Array:
    """(levels of all the categories, k): those of k columns (k, n), at the rows' weights."""
    weighted = columns * block.at_weight(block.counts)
    return np.hstack([each.totals(weighted) for each in block.x.absorbed]).T


def fit_effects(problem: Problem, columns: Callable[[Block], Array], tolerance: float = TOLERANCE) -> Array:
    """The effects (k, levels of all the categories) that fit k columns (k, n) best."""
    crossings, totals = problem.reduce(lambda block: (Crossings.of(block), level_totals(block, columns(block))))
    return AbsorbedGram(crossings).solve(totals, tolerance)


class AbsorbedGram:
    """The Gram matrix of the absorbed levels' indicators. It is `EliminatedGram`, with its other parts sparse."""

    def __init__(self, crossings: Crossings) -> None:
        sizes = [len(weights) for weights in crossings.weights]
        self.crossings = crossings
        self.largest, *self.smaller = np.argsort(sizes, kind="stable")[::-1].tolist()
        positions = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        self.levels = positions[self.largest]
        self.others = np.concatenate([np.zeros(0, int), *(positions[k] for k in self.smaller)])
        self.reciprocals = reciprocal(crossings.weights[self.largest])[:, None]
        self.counts = np.concatenate(crossings.weights)[self.others, None]

    def _places(self, codes: Sequence[Array]) -> list[Array]:
        """Among `others`, those of some rows' levels in each of the smaller categories."""
        starts = accumulate((len(self.crossings.weights[k]) for k in self.smaller), initial=0)
        return [codes[k] + start for k, start in zip(self.smaller, starts, strict=False)]

    @cached_property
    def _tables(self) -> tuple[Any, Any]:
        """Of the weight in each cell: of the largest category with the others, and of those with each other."""
        from scipy import sparse

        cells = self.crossings.cells
        codes = [np.concatenate(parts) for parts in zip(*(codes for codes, _ in cells), strict=True)]
        w = np.concatenate([w for _, w in cells])
        places = self._places(codes)
        width = len(self.others)
        cross = sum(sparse.csr_array((w, (codes[self.largest], each)), (len(self.levels), width)) for each in places)
        among = sparse.csr_array((width, width))
        for pair in combinations(places, 2):
            among += sparse.csr_array((w, pair), (width, width))
        return cross, among + among.T

    def solve(self, totals: Array, tolerance: float = TOLERANCE) -> Array:
        """The effects (k, levels) with these totals (levels, k). A level with no weight has an effect of zero."""
        effects = np.empty(totals.shape)
        effects[self.levels] = means = totals[self.levels] * self.reciprocals
        if self.smaller:
            cross, _ = self._tables
            goal = tolerance**2 * (np.square(totals[self.others]) * reciprocal(self.counts)).sum(0)
            effects[self.others] = solved = self._solve_schur(totals[self.others] - cross.T @ means, goal)
            effects[self.levels] -= self.reciprocals * (cross @ solved)
        return np.ascontiguousarray(effects.T)

    def _solve_schur(self, b: Array, goal: Array) -> Array:
        cross, among = self._tables
        diagonal = self.counts - cross.power(2).T @ self.reciprocals
        jacobi = partial(np.multiply, reciprocal(diagonal * (diagonal > RANK_TOLERANCE * self.counts)))

        def times(v: Array) -> Array:
            return np.asarray(self.counts * v + among @ v - cross.T @ (self.reciprocals * (cross @ v)))

        solved = _conjugate_gradients(times, b, goal, jacobi, QUICK_STEPS)
        if solved is None:
            band = _band_solver(self.counts[:, 0], among, cross, self.reciprocals)
            solved = _conjugate_gradients(times, b, goal, band or jacobi, MOST_STEPS)
        if solved is None:
            raise FitError("The absorbed effects did not converge: too few rows connect their levels.")
        return solved

    def leverages(self) -> Callable[[FeatureMatrix], Array]:
        """For a row of unit weight: its share of its level in the largest category, plus that of its departure from
        the level's mean in the others. NaN if those have too many levels to tell."""
        largest, reciprocals = self.largest, self.reciprocals[:, 0]
        if not self.smaller:
            return lambda x: reciprocals[x.absorbed[largest].codes]
        if len(self.others) > limits.GRAM_COLUMNS:
            return lambda x: np.full(len(x.absorbed[largest].codes), np.nan)
        cross, among = self._tables
        means = cross.multiply(self.reciprocals).tocsr()
        root = whitener_of(np.diag(self.counts[:, 0]) + (among - cross.T @ means).toarray(), self.counts[:, 0])

        def leverages(x: FeatureMatrix) -> Array:
            codes = np.array([category.codes for category in x.absorbed])
            found = []
            for some in np.array_split(codes, 1 + codes.shape[1] * root.shape[1] // STACKED_CELLS, axis=1):
                departures = sum(root[each] for each in self._places(some)) - means[some[largest]] @ root
                found.append(reciprocals[some[largest]] + squared_row_norms(departures))
            return np.concatenate(found)

        return leverages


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
        step = open_ * squares * reciprocal((direction * image).sum(0))
        solution += step * direction
        residual -= step * image
        before = squares
        preconditioned = precondition(residual)
        squares = (residual * preconditioned).sum(0) * (step > 0)
        direction = preconditioned + squares * reciprocal(before) * direction
    return None
