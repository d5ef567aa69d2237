"""Quantile regression of rows in memory, by a primal-dual interior-point method."""

from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.matrix import FeatureMatrix
from robreg.errors import FitError
from robreg.numerics.gram import Gram
from robreg.numerics.losses import check_loss

MAX_ITERATIONS = 300
GAP_TOLERANCE = 1e-11  # of the duality gap per row, in typical residuals
FEASIBILITY_TOLERANCE = 1e-9  # the share of the start's dual infeasibility that may remain
VERTEX_STEPS = 3  # the later ones win back the digits that the Gram matrix lost
FRACTION_TO_BOUNDARY = 0.9995  # a step stops this far along the way to the nearest bound


class _Direction(NamedTuple):
    """A change of a `_Point`. That of b is −a."""

    theta: Array
    a: Array
    over: Array
    under: Array


class _Point(NamedTuple):
    """The residuals are split as y − xθ = over − under, both positive. Each row has a dual variable a ∈ (0, 1)."""

    theta: Array
    a: Array
    b: Array  # 1 − a, kept apart for its digits
    over: Array
    under: Array

    def duality_gap(self) -> float:
        return float(self.a @ self.under + self.b @ self.over)

    def step_length(self, direction: _Direction) -> float:
        """The longest, up to 1, that keeps a, b, over and under positive."""
        fastest_decrease = max(
            (direction.a / self.b).max(),
            -(direction.a / self.a).min(),
            -(direction.under / self.under).min(),
            -(direction.over / self.over).min(),
        )
        return float(FRACTION_TO_BOUNDARY / max(fastest_decrease, FRACTION_TO_BOUNDARY))

    def moved(self, direction: _Direction, length: float) -> _Point:
        return _Point(
            theta=self.theta + length * direction.theta,
            a=self.a + length * direction.a,
            b=self.b - length * direction.a,
            over=self.over + length * direction.over,
            under=self.under + length * direction.under,
        )


class Programme(NamedTuple):
    """The rows of a table, and then a few more of any pattern."""

    rows: FeatureMatrix
    more: Array

    def times(self, theta: Array) -> Array:
        return np.concatenate([self.rows.times(theta), self.more @ theta])

    def total(self, w: Array) -> Array:
        own = len(w) - len(self.more)
        return self.rows.total(w[:own]) + w[own:] @ self.more

    def gram(self, w: Array, ridge: Array) -> Gram:
        own = len(w) - len(self.more)
        return self.rows.gram(w[:own]).plus_diagonal(ridge).plus_rows(self.more * np.sqrt(w[own:, None]))


def minimise_check_loss(x: Programme, y: Array, tau: float, ridge: Array, start: Array) -> Array:
    """argmin Σ check(y − xθ) + Σ ridge·θ².

    At the solution, xᵀ(a − 1 + τ) = 2·ridge·θ (dual feasibility) and a·under = (1 − a)·over = 0 (complementarity).
    """
    residuals = y - x.times(start)
    mean_residual = float(np.abs(residuals).mean())
    if mean_residual == 0 and not ridge.any():
        return start.copy()
    typical_residual = float(np.median(np.abs(residuals))) or mean_residual or 1.0
    point = _Point(
        theta=start,
        a=np.full(len(y), 1 - tau),
        b=np.full(len(y), tau),
        over=np.maximum(residuals, 0) + typical_residual,
        under=np.maximum(-residuals, 0) + typical_residual,
    )
    infeasibility = 1.0
    for _ in range(MAX_ITERATIONS):
        gap = point.duality_gap()
        if gap < GAP_TOLERANCE * typical_residual * len(y) and infeasibility < FEASIBILITY_TOLERANCE:
            return point.theta if ridge.any() else _nearest_vertex(x, y, tau, point.theta)
        direction = _mehrotra_direction(x, tau, ridge, point, gap)
        length = point.step_length(direction)
        point = point.moved(direction, length)
        infeasibility *= 1 - length
    raise FitError("The quantile fit did not converge.")


def _mehrotra_direction(x: Programme, tau: float, ridge: Array, point: _Point, gap: float) -> _Direction:
    """A predictor aims at a gap of zero. How far it gets sets the barrier parameter μ, at which the corrector aims."""
    weights = 1 / (point.under / point.a + point.over / point.b)
    gram = x.gram(weights, 2 * ridge)
    dual_residual = x.total(tau - point.b) - 2 * ridge * point.theta

    def newton(under_target: Array | float, over_target: Array | float) -> _Direction:
        """Toward a·under = under_target and b·over = over_target, by weighted least squares."""
        response = point.over - point.under + under_target / point.a - over_target / point.b
        d_theta = gram.solve(dual_residual + x.total(weights * response))
        d_a = weights * (response - x.times(d_theta))
        d_over = (over_target + point.over * d_a) / point.b - point.over
        d_under = (under_target - point.under * d_a) / point.a - point.under
        return _Direction(theta=d_theta, a=d_a, over=d_over, under=d_under)

    predictor = newton(0.0, 0.0)
    predicted_gap = point.moved(predictor, point.step_length(predictor)).duality_gap()
    mu = (predicted_gap / gap) ** 3 * gap / (2 * len(weights))
    return newton(mu - predictor.a * predictor.under, mu + predictor.a * predictor.over)


def _nearest_vertex(x: Programme, y: Array, tau: float, theta: Array) -> Array:
    """The fit through the p rows nearest to θ, if it is no worse: a unique solution is such a fit."""
    r = y - x.times(theta)
    is_near = np.zeros(len(y))
    is_near[np.argsort(np.abs(r))[: len(theta)]] = 1
    gram = x.gram(is_near, np.zeros(len(theta)))
    vertex = theta
    for _ in range(VERTEX_STEPS):
        vertex = vertex + gram.solve(x.total(is_near * (y - x.times(vertex))))
    return vertex if (check_loss(y - x.times(vertex), tau) - check_loss(r, tau)).sum() <= 0 else theta
