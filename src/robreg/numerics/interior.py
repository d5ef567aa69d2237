"""Quantile regression of rows in memory, by a primal-dual interior-point method."""

import numpy as np

from robreg.arrays import Array
from robreg.errors import FitError
from robreg.numerics.linalg import gram, invert
from robreg.numerics.losses import check_loss


def minimise_check_loss(x: Array, y: Array, tau: float, ridge: Array, start: Array) -> Array:
    """argmin Σ check(y − xθ) + Σ ridge·θ², with Mehrotra's predictor and corrector.

    The residuals are split as y − xθ = over − under. Each row has a multiplier a ∈ (0, 1), with
    xᵀ(a − 1 + τ) = 2·ridge·θ; at the solution a·under = (1 − a)·over = 0.
    """
    theta, r = start.copy(), y - x @ start
    size = float(np.abs(r).mean())
    if size == 0 and not ridge.any():
        return theta
    margin = float(np.median(np.abs(r))) or size or 1.0
    over, under = np.maximum(r, 0) + margin, np.maximum(-r, 0) + margin
    a, b = np.full(len(y), 1 - tau), np.full(len(y), tau)  # b = 1 − a, kept apart for its digits
    unbalanced = 1.0
    for _ in range(300):
        gap = float(a @ under + b @ over)
        if gap < 1e-11 * margin * len(y) and unbalanced < 1e-9:
            return _nearest_vertex(x, y, tau, theta) if not ridge.any() else theta
        q = 1 / (under / a + over / b)
        inverse = invert(gram(x, q) + np.diag(2 * ridge))
        balance = (tau - b) @ x - 2 * ridge * theta
        aim_under = aim_over = np.zeros(len(y))
        for corrected in (False, True):
            push = over - under + aim_under / a - aim_over / b
            d_theta = inverse @ (balance + (q * push) @ x)
            da = q * (push - x @ d_theta)
            d_under, d_over = (aim_under - under * da) / a - under, (aim_over + over * da) / b - over
            steepest = max((da / b).max(), -(da / a).min(), -(d_under / under).min(), -(d_over / over).min())
            t = 0.9995 / max(steepest, 0.9995)
            if not corrected:
                left = (a + t * da) @ (under + t * d_under) + (b - t * da) @ (over + t * d_over)
                centre = (left / gap) ** 3 * gap / (2 * len(y))
                aim_under, aim_over = centre - da * d_under, centre + da * d_over
        theta, a, b = theta + t * d_theta, a + t * da, b - t * da
        under, over, unbalanced = under + t * d_under, over + t * d_over, unbalanced * (1 - t)
    raise FitError("The quantile fit did not converge.")


def _nearest_vertex(x: Array, y: Array, tau: float, theta: Array) -> Array:
    """The fit through the p rows nearest to θ, if it is no worse: a unique solution is such a fit."""
    r = y - x @ theta
    nearest = np.argsort(np.abs(r))[: x.shape[1]]
    vertex: Array = theta + np.linalg.lstsq(x[nearest], r[nearest])[0]
    return vertex if (check_loss(y - x @ vertex, tau) - check_loss(r, tau)).sum() <= 0 else theta
