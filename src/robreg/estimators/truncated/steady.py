"""The steady fit: under the bounded-influence loss whose slopes promise the least noise on these rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.irls import IrlsFit, irls, stages
from robreg.estimators.truncated.state import Screen
from robreg.numerics.linalg import squared_row_norms
from robreg.numerics.losses import Bisquare, Cauchy, Loss

LOSSES: tuple[Loss, ...] = (Cauchy(12), Bisquare(7), Cauchy(4), Bisquare(), Cauchy(2.4), Cauchy(1.5), Cauchy(0.9))
CAPS = (2.0, 4.0)  # in scales: the size of a residual is measured up to one of these


class Plan(NamedTuple):
    loss: Loss
    cap: float
    trend: float  # from 0 to 1: how sure it is that the noise's size changes with x


def ramp(evidence: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high`, and a straight line between."""
    return min(max((evidence - low) / (high - low), 0.0), 1.0)


def plan(z: Array, counts: Array, u: Array, spread: Array | float, plain: Array, massive: bool) -> Plan:
    """From whitened predictors z without the constant, the residuals u in units of scale·spread, and the anchor's
    scores in units of the scale.

    Where the noise is skewed and its size has a trend, the blend will add a multiple of that trend to the steady
    fit. So the noise that counts is that of ψ(u)/E ψ′ + c·min(|u|, cap), with c the multiple it would take.
    """
    m, k = counts.sum(), z.shape[1]
    w, freedom = counts / m, max(m - k, 1)
    leverage = w * (squared_row_norms(z) + 1e-300)
    sizes = np.minimum(np.abs(u), np.array(CAPS)[:, None]) * spread
    sizes -= (sizes @ w)[:, None]
    slope = (w * sizes[-1]) @ z
    ratio = slope @ slope / (leverage @ np.square(sizes[-1] - z @ slope) / freedom + 1e-300)
    # Beside a point mass, a slope in the mean is also one in the size.
    trend = float(k > 1) if massive else ramp((ratio - 1) * np.sqrt((k - 1) / 2), 2.5, 5.5)

    slopes = np.array([loss.psi_prime(u) for loss in LOSSES])
    gain = np.maximum(slopes @ w, 0.02)[:, None]
    scores = np.array([loss.weight(u) for loss in LOSSES]) * (u * spread) / gain
    scores -= (scores @ w)[:, None]
    if trend:
        along, gaps = z @ slope, plain - w @ plain - scores
        bias = gaps @ (w * along)
        evidence = bias**2 / (np.square(gaps) @ (w * along**2) / freedom + 1e-300)
        multiples = (np.minimum(evidence / 4, 1) * bias)[:, None] / (sizes @ (w * along) + 1e-300)
        squares = np.square(scores[:, None] + multiples[:, :, None] * sizes)
    else:
        squares = np.square(scores[:, None])
    variance = squares @ leverage / leverage.sum()
    # A narrow loss flatters itself when there are few rows for each column.
    wobble = np.square(squares / (variance[:, :, None] + 1e-300) - 2 * (slopes / gain)[:, None] + 1) @ w
    best, cap = np.unravel_index(np.argmin(variance * (1 + wobble * k / (2 * m))), variance.shape)
    return Plan(LOSSES[best], CAPS[cap], trend)


def steady_fit(rows: Design, screen: Screen, loss: Loss, start: Array, scale: float) -> IrlsFit:
    fit = IrlsFit(start, scale, rows.gram)
    for part, tolerance in stages(rows, 0.05, 0.2):
        fit = irls(_levelled(part, screen), loss, fit.theta, scale, tolerance=tolerance)
    return fit


def _levelled(rows: Design, screen: Screen) -> Design:
    """Rows on which a loss with one scale acts as if each level had its own."""
    if screen.noise is None:
        return rows

    def change(block: Block) -> Block:
        spread = np.asarray(screen.spread(block))
        return block._replace(x=block.x.scaled(1 / spread), y=block.y / spread, counts=block.counts * spread**2)

    return replace(rows.view(change), known_n=rows.n)
