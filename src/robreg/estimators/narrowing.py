"""A penalised fit with more columns than rows, as the same fit of a few columns: the rows' span under l2, and a
working set under l1. Both are exact, and neither forms a matrix of columns × columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
lazy from scipy.linalg import qr

from robreg.design.block import Block
from robreg.design.conditioning import Subspace
from robreg.design.problem import Penalty, Problem
from robreg.estimators import Estimate
from robreg.numerics.regulariser import KKT_TOLERANCE, Regulariser
from robreg.types import Array

CANDIDATES = 16  # columns join a working set at once, and half as many as are in use besides

Estimator = Callable[[Problem], Estimate]
NarrowFit = Callable[[Subspace, Array], tuple[Array, Array]]  # from a start: θ, and the score of each row


class WorkingSet:
    """An l1-penalised fit of some rows, carried from one λ to the next.

    It is optimal once no column outside the set has |mean(score·x)| above half its cost.
    """

    def __init__(self, rows: Block, sizes: Array, theta: Array, scores: Array) -> None:
        self.rows = rows
        self.sizes = sizes
        self.theta = theta
        self.entry = self._entry_lambdas(scores)

    def solve(self, lam: float, fit: NarrowFit, required: Array | bool = False) -> Array:
        """`required` marks columns that must be in the set."""
        chosen = (self.theta != 0) | (self.sizes == 0) | required
        while True:
            count = min(CANDIDATES + int(np.count_nonzero(self.theta)) // 2, len(chosen))
            chosen[np.argpartition(np.where(chosen, 0, -self.entry), count - 1)[:count]] = True
            subspace = Subspace.of_columns(chosen, self.sizes)
            theta, scores = fit(subspace, subspace.narrowed(self.theta))
            self.theta = subspace.widened(theta, len(chosen))
            self.entry = self._entry_lambdas(scores)
            if self.entry[~chosen].max(initial=0) <= lam * (1 + KKT_TOLERANCE):
                return self.theta

    def _entry_lambdas(self, scores: Array) -> Array:
        """For each column, the λ below which it would enter the fit."""
        gradient = self.rows.total(scores) / self.rows.n
        entry: Array = 2 * np.abs(gradient) / np.where(self.sizes > 0, self.sizes, np.inf)
        return entry


def centred_response(rows: Block, intercept: bool) -> Array:
    """The residuals of least squares with no slopes."""
    weights = rows.at_weight(rows.counts)
    return rows.scaled(rows.y - intercept * (weights @ rows.y) / (weights.sum() or 1))


def own_scores(estimate: Estimate, rows: Block) -> Array:
    return estimate.influence.scores(rows, rows.residuals(estimate.theta))


def narrowly(
    estimator: Estimator,
    problem: Problem,
    regulariser: Regulariser,
    carried: Sequence[Array] = (),
    scores: Callable[[Estimate, Block], Array] = own_scores,
) -> Estimate:
    """The estimate in a subspace, which holds each θ of `carried` too. Under l2, a λ of 0 is yet to be chosen."""
    rows = problem.sample()

    def within(subspace: Subspace) -> Estimate:
        penalty = Penalty(regulariser.lam or None, regulariser.l1, subspace.sizes, shape="narrowed")
        return replace(estimator(subspace.problem(problem).under(penalty)), subspace=subspace)

    if not regulariser.l1:
        return within(Subspace.of_rows(rows, regulariser.sizes, carried))
    estimates = []

    def fit(subspace: Subspace, _: Array) -> tuple[Array, Array]:
        estimates.append(within(subspace))
        return estimates[-1].theta, scores(estimates[-1], subspace.block(rows))

    working = WorkingSet(rows, regulariser.sizes, np.zeros(problem.p), centred_response(rows, problem.intercept))
    required = np.any(carried, axis=0) | (_spanning_columns(rows) if problem.penalty.spanning else False)
    working.solve(regulariser.lam, fit, required)
    return estimates[-1]


def _spanning_columns(rows: Block) -> Array:
    """A mask of as many columns as rows, of which all the others are combinations."""
    _, order = qr(rows.scaled_x.dense(), mode="r", pivoting=True)
    return np.isin(np.arange(rows.x.width), order[: len(rows.y)])
