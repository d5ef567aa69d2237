"""Least squares on absorbed categories alone, however many levels they have.

The category with the most levels is eliminated exactly, since its Gram matrix is diagonal. Conjugate gradients solve
what is left, the Schur complement, on the sparse table that crosses the categories. They are slow just where few rows
connect the levels, as in a chain; but then the complement is a narrow band, whose factorisation preconditions them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, combinations, permutations
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import linalg, sparse
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from robreg import limits
from robreg.design.block import Block
from robreg.design.matrix import STACKED_CELLS, FeatureMatrix
from robreg.design.problem import Problem
from robreg.errors import FitError
from robreg.numerics.gram import RANK_TOLERANCE, whitener_of
from robreg.numerics.linalg import reciprocal, squared_row_norms
from robreg.types import Array

TOLERANCE = 1e-8  # of the gradient, relative. The slopes' error is about its square
EXPLAINED = 1e-9  # a column that keeps this share of its sum of squares is one that the effects explain
LINKS_PER_LEVEL = 20  # nearly always enough, if the levels are well connected
MOST_STEPS = 20_000
FIRST_STEPS = 6  # enough if the categories are about independent
QUICK_STEPS = 60  # well connected levels need fewer
MOST_BAND_CELLS = 2 * 10**7
BAND_RIDGE = 1e-12  # of each level's weight; the complement is singular

type Tables = tuple[Any, ...]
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


def level_totals(block: Block, columns: list[Array]) -> tuple[Array, ...]:
    """For each category (k, levels), those of k columns, at the rows' weights."""
    w = block.at_weight(block.counts)
    weighted = (column * w for column in columns) if np.count_nonzero(w != 1) else columns
    totals = ([category.totals(column) for category in block.x.absorbed] for column in weighted)
    return tuple(map(np.array, zip(*totals, strict=True)))


def fit_effects(
    problem: Problem, columns: Callable[[Block], list[Array]], tolerance: float = TOLERANCE
) -> tuple[Array, AbsorbedGram]:
    """The effects (k, levels of all the categories) that fit k columns best."""
    crossings, totals = problem.reduce(lambda block: (Crossings.of(block), level_totals(block, columns(block))))
    gram = AbsorbedGram(crossings)
    return gram.solve(totals, tolerance), gram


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
    def _codes(self) -> list[Array]:
        return [np.concatenate(parts) for parts in zip(*(codes for codes, _ in self.crossings.cells), strict=True)]

    def null_effects(self) -> Array:
        """Effects that cancel in every row, but not between two levels that no chain of rows connects."""
        rng = np.random.default_rng(0)
        effects = [np.zeros(len(weights)) for weights in self.crossings.weights]
        for a, b in combinations(range(len(effects)), 2):
            of_a, of_b = _components(self._codes[a], self._codes[b], len(effects[a]), len(effects[b]))
            shifts = rng.permutation(of_b.max() + 1) * rng.uniform(1, 2)
            shifts -= shifts[of_b[0]]
            effects[a] += shifts[of_a]
            effects[b] -= shifts[of_b]
        return np.concatenate(effects)

    @cached_property
    def _entries(self) -> Tables:
        """Sparse tables with an entry for each row: of the largest category with the others, and among those."""

        def table(pairs: list[tuple[Array, Array]], height: int) -> Any:
            shape = height, len(self.others)
            if len(pairs) < 2:
                return coo_array((w, pairs[0]), shape) if pairs else coo_array(shape)
            return coo_array((np.tile(w, len(pairs)), tuple(np.concatenate(pairs, axis=1))), shape)

        w = np.concatenate([w for _, w in self.crossings.cells])
        places = self._places(self._codes)
        cross = table([(self._codes[self.largest], each) for each in places], len(self.levels))
        return cross, table([*permutations(places, 2)], len(self.others))

    @cached_property
    def _tables(self) -> Tables:
        """The same, with an entry for each cell. Adding them up pays only for many steps."""
        cross, among = self._entries
        return cross.tocsr(), among.tocsr()

    def solve(self, by_category: Sequence[Array], tolerance: float = TOLERANCE) -> Array:
        """The effects (k, levels) that have these `level_totals`. A level with no weight has an effect of zero."""
        totals = np.hstack(by_category).T
        effects = np.empty(totals.shape)
        effects[self.levels] = means = totals[self.levels] * self.reciprocals
        if self.smaller:
            tables = self._entries if totals.shape[1] == 1 else tuple(map(_by_rows, self._entries))
            cross, _ = tables
            goal = tolerance**2 * (np.square(totals[self.others]) * reciprocal(self.counts)).sum(0)
            effects[self.others] = solved = self._solve_schur(totals[self.others] - cross.T @ means, goal, tables)
            effects[self.levels] -= self.reciprocals * (cross @ solved)
        return np.ascontiguousarray(effects.T)

    def _solve_schur(self, b: Array, goal: Array, tables: Tables) -> Array:
        solution = np.zeros(b.shape)
        for (cross, among), precondition, steps in self._attempts(tables):

            def times(v: Array, cross: Any = cross, among: Any = among) -> Array:
                return np.asarray(self.counts * v + among @ v - cross.T @ (self.reciprocals * (cross @ v)))

            if _conjugate_gradients(times, solution, b, goal, precondition, steps):
                return solution
        raise FitError("The absorbed effects did not converge: too few rows connect their levels.")

    def _attempts(self, first: Tables) -> Iterator[tuple[Tables, Operator, int]]:
        """Tables, a preconditioner and a number of steps: each dearer to set up, and for levels worse connected."""
        yield first, partial(np.multiply, reciprocal(self.counts)), FIRST_STEPS
        cross, among = self._tables
        diagonal = self.counts - cross.power(2).T @ self.reciprocals
        jacobi = partial(np.multiply, reciprocal(diagonal * (diagonal > RANK_TOLERANCE * self.counts)))
        yield self._tables, jacobi, QUICK_STEPS
        yield self._tables, _band_solver(self.counts[:, 0], among, cross, self.reciprocals) or jacobi, MOST_STEPS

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
                departures = root[self._places([*some])].sum(0) - means[some[largest]] @ root
                found.append(reciprocals[some[largest]] + squared_row_norms(departures))
            return np.concatenate(found)

        return leverages


def _by_rows(entries: Any) -> Any:
    """In the form that multiplies several columns fastest, without the sort that would add up each cell."""
    entries = coo_array(entries)
    entries.has_canonical_format = True
    return entries.tocsr()


def _components(first: Array, second: Array, first_levels: int, second_levels: int) -> tuple[Array, Array]:
    """For the levels of two categories, the sets that rows connect. A few of the rows make most of the links."""
    partner = np.zeros(first_levels, second.dtype)
    partner[first] = second
    links = np.array([partner.take(first), second])
    component = np.arange(second_levels)
    for some in (links[:, :: 1 + len(first) // (LINKS_PER_LEVEL * second_levels)], links):
        if not component.any():
            break
        start, end = component[some]
        is_new = start != end
        graph = coo_array((is_new[is_new], (start[is_new], end[is_new])), (component.max() + 1,) * 2)
        component = connected_components(graph, directed=False)[1][component]
    return component[partner], component


def _band_solver(counts: Array, among: Any, cross: Any, inverse: Array) -> Operator | None:
    """For the Schur complement, unless that is too full, or too wide in the order of Cuthill and McKee."""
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


def _conjugate_gradients(
    times: Operator, solution: Array, residual: Array, goal: Array, precondition: Operator, steps: int
) -> bool:
    """Improves each column of a solution and its residual in place. True once each preconditioned squared residual is
    within its goal."""
    direction = precondition(residual)
    squares = (residual * direction).sum(0)
    for _ in range(steps):
        if not (open_ := squares > goal).any():
            return True
        image = times(direction)
        step = open_ * squares * reciprocal((direction * image).sum(0))
        solution += step * direction
        residual -= step * image
        before = squares
        preconditioned = precondition(residual)
        squares = (residual * preconditioned).sum(0) * (step > 0)
        direction = preconditioned + squares * reciprocal(before) * direction
    return not (squares > goal).any()
