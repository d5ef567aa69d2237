"""Step 3 of the default: start from a steady fit, and move to the anchor wherever the two really differ.

On skewed data a bounded-influence fit has little noise, and a bias that is mostly a multiple of the noise's size.
All lengths here are in whitened coordinates, where a squared length is an excess risk.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.estimate import Influence
from robreg.estimators.truncated.anchor import Anchor
from robreg.estimators.truncated.state import Screen, Weighting
from robreg.estimators.truncated.steady import Plan, plan, ramp, steady_fit
from robreg.numerics.linalg import gram, invert, total, whitener
from robreg.numerics.losses import Huber, Loss
from robreg.numerics.scales import mad_scale

MIDDLE = Huber(3)  # sees the skew of the bulk, and is deaf to a few huge rows


@dataclass
class _Mixture:
    """The steady fit, moved some way toward the anchor. Each fit is a linear map of the rows' mean scores."""

    meat: Array  # the covariance of those means
    gap: Array  # from the steady fit to the anchor
    of_gap: Array
    of_anchor: Array
    of_fit: Array
    moved: Array  # the fit is the steady one plus moved·gap
    rest: Array  # projects on the directions not yet decided
    slack: Array  # the squared bias that may be left

    def covariance(self, first: Array, second: Array) -> float:
        return float(np.sum(first @ self.meat * second))

    def along(self, a: Array) -> tuple[float, float]:
        """The squared gap in a direction, and its variance."""
        return float(a @ self.gap) ** 2, self.covariance(a @ self.of_gap, a @ self.of_gap) + 1e-300

    def move(self, a: Array, share: float, doubt: float) -> None:
        """With `doubt` from 0 to 1, a gap that is lost in its noise still counts as possible bias."""
        (square, variance), line = self.along(a), np.outer(a, a)
        self.of_fit = self.of_fit + share * line @ self.of_gap
        self.moved, self.rest = self.moved + share * line, self.rest - line
        self.slack += (1 - share) * max(square - (1 - doubt) * variance, 0) * line

    def move_the_rest(self, margin: float, doubt: Callable[[float], float]) -> None:
        """By the share that leaves the least noise, and on from there by James and Stein's factor."""
        of_left, square = self.rest @ (self.of_anchor - self.of_fit), float(self.gap @ self.rest @ self.gap)
        variance = self.covariance(of_left, of_left) + 1e-300
        least_noisy = min(max(-self.covariance(self.of_fit, of_left) / variance, 0), 1)
        share = least_noisy + (1 - least_noisy) * max(0, 1 - margin * variance / (square + 1e-300))
        self.moved, self.of_fit = self.moved + share * self.rest, self.of_fit + share * of_left
        hidden = max(square - variance, 0) + doubt(share) * min(square, variance)
        self.slack += (1 - share) * hidden * (of_left @ self.meat @ of_left.T) / variance


def blend(rows: Design, anchor: Anchor, screen: Screen, keep_all: bool) -> tuple[Array, Influence, Weighting]:
    sample, q, massive = rows.sample(), rows.gram, bool(screen.masses)
    white = whitener(q)
    back, k = white.T @ q, white.shape[1]
    z, w, spread = sample.x.dense() @ white, sample.counts / sample.counts.sum(), screen.spread(sample)
    level = _unit((w * sample.sqrt_weight) @ z)

    start = anchor.theta if massive else screen.theta
    r = sample.residuals(start)
    scale = max(screen.scale, mad_scale(r, w) if massive else 1e-6 * np.sqrt(anchor.variance))
    plain = np.clip(r, -anchor.clip, anchor.clip) / scale
    chosen = plan(z - np.outer(z @ level, level), sample.counts, r / (scale * spread), spread, plain, massive)
    steady = steady_fit(rows, screen, chosen.loss, start, scale)
    u = sample.residuals(steady.theta) / (scale * spread)
    size = (w * scale * spread * np.minimum(np.abs(u), chosen.cap)) @ z
    scores = _scores(chosen, steady.theta, scale, screen, anchor, white @ size)

    meat = _covariance(rows, anchor, scores, k)
    slots = np.eye(len(meat)).reshape(-1, rows.p, len(meat))
    of_steady, of_anchor = back @ invert(steady.hessian) @ slots[0], white.T @ slots[1]
    gap, nothing = back @ (anchor.theta - steady.theta), np.zeros((k, k))
    mixture = _Mixture(meat, gap, of_anchor - of_steady, of_anchor, of_steady, nothing, np.eye(k), nothing.copy())

    # The first direction is the noise's fitted size. If that has a trend, the second is the rest of their plane.
    directions = [level]
    if chosen.trend:
        size = (
            size
            + white.T
            @ rows.reduce(lambda block: total(block.x.dense(), block.counts * scores(block, block.y)[2]))
            / rows.n
        )
        trend = size - (size @ level) * level
        shape = _unit((size @ level) * level + 1.2 * chosen.trend * trend)  # the cap flattens the trend a little
        directions = [shape, _unit(trend - (trend @ shape) * shape)]
    skew = spread * (_normalised(MIDDLE, u, w) - _normalised(chosen.loss, u, w))
    shares = [1.0 if massive else _share(*mixture.along(a), skew * (z @ a), sample.counts, k) for a in directions]
    skewed = shares[0] = 1.0 if keep_all else shares[0]
    doubt = skewed * (chosen.trend > 0)  # skew and uneven noise together may bias any direction
    for a, share in zip(directions, shares, strict=True):
        mixture.move(a, share, doubt)
    if chosen.trend:  # the fitted trend brings its own noise along
        mixture.of_fit += (mixture.moved @ gap @ trend) / (trend @ trend + 1e-300) * mixture.rest @ white.T @ slots[2]
    if others := k - len(directions):
        margin = 1.2 + 2 / others + 0.7 * (1 - skewed)  # without skew, a gap here is most likely chance
        mixture.move_the_rest(margin, lambda share: 1 if massive else doubt * (1 - share) / 2)

    theta, lost = steady.theta + white @ mixture.moved @ gap, mixture.moved @ back @ (anchor.unclipped - anchor.theta)
    slack = white @ (mixture.slack + np.outer(lost, lost)) @ white.T
    weighting = Weighting(float(scale), chosen.loss, float(skewed), anchor.clip, screen)
    return theta, Influence(q, scores, back.T @ mixture.of_fit, slack, theta), weighting


def _covariance(rows: Design, anchor: Anchor, scores: Callable[[Block, Array], Array], rank: int) -> Array:
    """Of the means of the scores times x."""
    some = anchor.standing_for(rows)
    stacked = (scores(some, some.y)[:, None] * some.x.dense().T).reshape(-1, len(some.y))
    return gram(stacked.T, some.counts) / (rows.n * max(rows.n - rank, 1))


def _share(square: float, variance: float, skew: Array, counts: Array, k: int) -> float:
    """How far to move along a direction: all the way once the gap, or the bulk's skew, stands clear of its noise."""
    m = counts.sum()
    mean = counts @ skew / m
    evidence = mean**2 * (m - k) / (counts @ np.square(skew - mean) / m + 1e-300)
    low = min(6.0, 2 + m / 40)  # in a small table the anchor is not much noisier, so less is at stake
    return max(ramp(square / variance, 4, 10), ramp(evidence, low, 2 * low))


def _scores(
    chosen: Plan, theta: Array, scale: float, screen: Screen, anchor: Anchor, size: Array
) -> Callable[[Block, Array], Array]:
    """Those of the steady fit, of the anchor, and of the fit of the noise's size."""

    def scores(block: Block, _: Array) -> Array:
        r, scales = block.residuals(theta), scale * screen.spread(block)
        found = [r * chosen.loss.weight(r / scales), anchor.scores(block)]
        if chosen.trend:
            found.append(np.minimum(np.abs(r), chosen.cap * scales) - block.x.dense() @ size)
        return np.array(found)

    return scores


def _normalised(loss: Loss, u: Array, w: Array) -> Array:
    """ψ(u)/E ψ′: how far each row pulls a fit under this loss."""
    pull: Array = u * loss.weight(u) / max(w @ loss.psi_prime(u), 0.1)
    return pull


def _unit(vector: Array) -> Array:
    unit: Array = vector / (np.linalg.norm(vector) + 1e-300)
    return unit
