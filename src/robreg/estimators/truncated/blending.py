"""Step 3 of the default: start from a steady fit, and move to the anchor wherever the two really differ.

On skewed data a bounded-influence fit has little noise, and a bias that is mostly a multiple of the noise's size.
All lengths here are in whitened coordinates, where a squared length is an excess risk.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.estimate import Influence
from robreg.estimators.reweighting import Descent, descend
from robreg.estimators.truncated.anchor import Anchor
from robreg.estimators.truncated.steady import Plan, plan, ramp
from robreg.estimators.weighting import Screen
from robreg.numerics.linalg import gram, invert, total, whitener
from robreg.numerics.losses import Huber, Loss

MIDDLE = Huber(3)  # sees the skew of the bulk, and is deaf to a few huge rows


class Blend(NamedTuple):
    theta: Array
    loss: Loss
    toward_mean: float
    influence: Influence


def blend(rows: Design, anchor: Anchor, screen: Screen, start: Array, scale: float, keep_all: bool) -> Blend:
    sample, q, n = rows.sample(), rows.gram, rows.n
    white = whitener(q)
    back, k = white.T @ q, white.shape[1]
    z, w, spread = sample.x @ white, sample.w / sample.w.sum(), screen.spread(sample)
    level = _unit((w * sample.root) @ z)

    r = sample.residuals(start)
    plain = np.clip(r, -anchor.clip, anchor.clip) / scale
    chosen = plan(z - np.outer(z @ level, level), sample.w, r / (scale * spread), spread, plain, bool(screen.masses))
    steady = Descent(start, scale, q)
    for part, tolerance in rows.stages(0.05, 0.2):
        steady = descend(_levelled(part, screen), chosen.loss, steady.theta, scale, tolerance=tolerance)
    u = sample.residuals(steady.theta) / (scale * spread)
    rough_size = white @ ((w * scale * spread * np.minimum(np.abs(u), chosen.cap)) @ z)
    scores = _scores(chosen, steady.theta, scale, screen, anchor, rough_size)

    standing = anchor.standing_for(rows)
    stacked = (scores(standing, standing.y)[:, None] * standing.x.T).reshape(-1, len(standing.y))
    meat = gram(stacked.T, standing.w) / (n * max(n - k, 1))
    # Each fit is a linear map of the mean scores: the steady fit, the anchor, and the fitted size of the noise.
    slots = np.eye(len(meat)).reshape(-1, rows.p, len(meat))
    from_steady, from_anchor = back @ invert(steady.hessian) @ slots[0], white.T @ slots[1]
    from_gap, gap = from_anchor - from_steady, back @ (anchor.theta - steady.theta)
    noise = from_gap @ meat @ from_gap.T

    directions, size = [level], back @ rough_size
    if chosen.trend:
        size += white.T @ rows.reduce(lambda block: total(block.x, block.w * scores(block, block.y)[2])) / n
    trend = size - (size @ level) * level
    if chosen.trend:
        # The cap flattens the trend a little, which the 1.2 undoes.
        shape = _unit((size @ level) * level + 1.2 * chosen.trend * trend)
        directions = [shape, _unit(trend - (trend @ shape) * shape)]
    skew = spread * (_normalised(MIDDLE, u, w) - _normalised(chosen.loss, u, w))
    shrink, rest, slack = np.zeros((k, k)), np.eye(k), np.zeros((k, k))
    # Where the noise changes with x, a gap that is lost in its noise may well be bias, and the intervals allow for it.
    uneven = bool(screen.masses) or chosen.trend > 0
    shares: list[float] = []
    for a in directions:
        square, variance = (a @ gap) ** 2, a @ noise @ a + 1e-300
        sure = bool(screen.masses) or (keep_all and not shares)
        share = 1.0 if sure else _share(square / variance, skew * (z @ a), sample.w, k)
        shares.append(share)
        shrink, rest = shrink + share * np.outer(a, a), rest - np.outer(a, a)
        slack += (1 - share) * max(square - variance * (1 - uneven * shares[0]), 0) * np.outer(a, a)
    from_blend = from_steady + shrink @ from_gap
    if chosen.trend:
        from_blend += (shrink @ gap @ trend) / (trend @ trend) * rest @ white.T @ slots[2]

    if others := k - len(directions):
        from_left, square = rest @ (from_anchor - from_blend), float(gap @ rest @ gap)
        variance = float(np.sum(from_left @ meat * from_left)) + 1e-300
        least_noisy = min(max(-float(np.sum(from_blend @ meat * from_left)) / variance, 0), 1)
        margin = 1.2 + 2 / others + 0.7 * (1 - shares[0])  # without skew, a gap here is most likely chance
        james_stein = max(0, 1 - margin * variance / (square + 1e-300))
        share = least_noisy + (1 - least_noisy) * james_stein
        shrink, from_blend = shrink + share * rest, from_blend + share * from_left
        hidden = max(square - variance, 0) + shares[0] * min(square, variance) * (
            1 if screen.masses else uneven * (1 - share) / 2
        )
        slack += (1 - share) * hidden * (from_left @ meat @ from_left.T) / variance
    lost = shrink @ back @ (anchor.unclipped - anchor.theta)
    slack += np.outer(lost, lost)

    theta = steady.theta + white @ shrink @ gap
    influence = Influence(q, scores, back.T @ from_blend, white @ slack @ white.T, theta)
    return Blend(theta, chosen.loss, shares[0], influence)


def _share(ratio: float, skew: Array, counts: Array, k: int) -> float:
    """How far to move along a direction: all the way once the gap, or the bulk's skew, stands clear of its noise."""
    m = counts.sum()
    mean = counts @ skew / m
    evidence = mean**2 * (m - k) / (counts @ np.square(skew - mean) / m + 1e-300)
    low = min(6.0, 2 + m / 40)  # in a small table the anchor is not much noisier, so less is at stake
    return max(ramp(ratio, 4, 10), ramp(evidence, low, 2 * low))


def _levelled(rows: Design, screen: Screen) -> Design:
    """Rows on which a loss with one scale acts as if each level had its own."""
    if screen.log_spread is None:
        return rows

    def change(block: Block) -> Block:
        spread = np.asarray(screen.spread(block))
        return block._replace(x=block.x / spread[:, None], y=block.y / spread, w=block.w * spread**2)

    return replace(rows.view(change), count=rows.n)


def _scores(
    chosen: Plan, theta: Array, scale: float, screen: Screen, anchor: Anchor, size: Array
) -> Callable[[Block, Array], Array]:
    def scores(block: Block, _: Array) -> Array:
        r, scales = block.residuals(theta), scale * screen.spread(block)
        found = [r * chosen.loss.weight(r / scales), anchor.scores(block)]
        if chosen.trend:
            found.append(np.minimum(np.abs(r), chosen.cap * scales) - block.x @ size)
        return np.array(found)

    return scores


def _normalised(loss: Loss, u: Array, w: Array) -> Array:
    """ψ(u)/E ψ′: how far each row pulls a fit under this loss."""
    pull: Array = u * loss.weight(u) / max(w @ loss.slope(u), 0.1)
    return pull


def _unit(vector: Array) -> Array:
    unit: Array = vector / (np.linalg.norm(vector) + 1e-300)
    return unit
