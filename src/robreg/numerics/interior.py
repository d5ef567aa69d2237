"""Quantile regression of rows in memory, by a primal-dual interior-point method."""

from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.errors import FitError
from robreg.numerics.linalg import gram, invert
from robreg.numerics.losses import check_loss

MAX_ITERATIONS = 300
GAP_TOLERANCE = 1e-11  # of the duality gap per row, in typical residuals
FEASIBILITY_TOLERANCE = 1e-9  # the share of the start's dual infeasibility that may remain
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


def minimise_check_loss(x: Array, y: Array, tau: float, ridge: Array, start: Array) -> Array:
    """argmin Σ check(y − xθ) + Σ ridge·θ².

    At the solution, xᵀ(a − 1 + τ) = 2·ridge·θ (dual feasibility) and a·under = (1 − a)·over = 0 (complementarity).
    """
    residuals = y - x @ start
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


def _mehrotra_direction(x: Array, tau: float, ridge: Array, point: _Point, gap: float) -> _Direction:
    """A predictor aims at a gap of zero. How far it gets sets the barrier parameter μ, at which the corrector aims."""
    weights = 1 / (point.under / point.a + point.over / point.b)
    inverse = invert(gram(x, weights) + np.diag(2 * ridge))
    dual_residual = (tau - point.b) @ x - 2 * ridge * point.theta

    def newton(under_target: Array | float, over_target: Array | float) -> _Direction:
        """Toward a·under = under_target and b·over = over_target, by weighted least squares."""
        response = point.over - point.under + under_target / point.a - over_target / point.b
        d_theta = inverse @ (dual_residual + (weights * response) @ x)
        d_a = weights * (response - x @ d_theta)
        d_over = (over_target + point.over * d_a) / point.b - point.over
        d_under = (under_target - point.under * d_a) / point.a - point.under
        return _Direction(theta=d_theta, a=d_a, over=d_over, under=d_under)

    predictor = newton(0.0, 0.0)
    predicted_gap = point.moved(predictor, point.step_length(predictor)).duality_gap()
    mu = (predicted_gap / gap) ** 3 * gap / (2 * len(x))
    return newton(mu - predictor.a * predictor.under, mu + predictor.a * predictor.over)


def _nearest_vertex(x: Array, y: Array, tau: float, theta: Array) -> Array:
    """The fit through the p rows nearest to θ, if it is no worse: a unique solution is such a fit."""
    r = y - x @ theta
    nearest = np.argsort(np.abs(r))[: x.shape[1]]
    vertex: Array = theta + np.linalg.lstsq(x[nearest], r[nearest])[0]
    return vertex if (check_loss(y - x @ vertex, tau) - check_loss(r, tau)).sum() <= 0 else theta
