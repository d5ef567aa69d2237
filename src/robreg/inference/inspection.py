"""The one pass after a fit, which gathers all that its report needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.estimate import Estimate
from robreg.estimators.weighting import Weighting, dominate
from robreg.inference.covariance import Covariance, Kind, ScoreSums, covariance, score_sums
from robreg.numerics.linalg import squared_row_norms, transformed, whitener
from robreg.numerics.scales import mad_scale
from robreg.numerics.summaries import Extent, Top

LISTED = 1000


class Tally(NamedTuple):
    """Some rows: how many, their sums in the user's units, and the worst of them."""

    count: int  # type: ignore[assignment]
    response: float
    squares: float
    worst: Top

    @classmethod
    def of(cls, block: Block, r: Array, chosen: Array, level: float) -> "Tally":
        at = np.flatnonzero(chosen)
        at = at[block.counts[at] > 0]
        w, root = block.counts[at], block.sqrt_weight[at]
        worst = Top.of(LISTED, np.abs(r[at]), block.row[at])
        return cls(len(at), float(w @ (block.y[at] / root + level)), float(w @ np.square(r[at] / root)), worst)

    @property
    def rows(self) -> list[int]:
        return [int(row) for row in self.worst.records[0]]


class Sums(NamedTuple):
    response: float
    magnitude: float  # Σ |y|
    residual: float
    squares: float  # over all rows, in the user's units
    kept_squares: float  # over the rows not set aside, at their weights
    held_out: Array  # under a penalty, Σ of the squared leave-one-out residuals, and of their squares
    leverage: Extent
    outliers: Tally
    set_aside: Tally
    scores: ScoreSums


@dataclass(frozen=True)
class Inspection:
    sums: Sums
    covariance: Covariance
    dimension: float  # the effective one
    white: Array  # a row's leverage is ‖x·white‖²
    typical: float  # a robust size of the residuals
    weighting: Weighting
    wobble: float  # the relative standard error of the covariance


def inspect(design: Design, estimate: Estimate, kind: Kind, level: float) -> Inspection:
    """`level` is what was taken off the response."""
    theta, scores_of, n = estimate.theta, estimate.influence.scores, estimate.rows.n
    robustly = not estimate.targets_mean
    curved = estimate.regulariser if estimate.targets_mean else estimate.regulariser.at(0)
    white = (curved if design.n > design.p else estimate.regulariser).free_directions(estimate.gram, theta) / np.sqrt(n)
    dimension = float(np.sum(white * (estimate.gram @ white)) * n)

    sample = estimate.rows.sample(2000)
    r = sample.residuals(theta)
    typical, scores = mad_scale(r, sample.counts), scores_of(sample, r)
    pooled = np.array([mad_scale(g, sample.counts) or float(np.abs(g).mean()) for g in scores])
    weighting = estimate.weighting or Weighting(max(typical, 100 * design.zero_tolerance))
    leverage_of = _leverages(white, dimension / n, exact=kind == "hc3" or design.is_small)

    # Under a penalty, the scores are those of the unpenalised fit, and so must their leverages be.
    penalised, free_leverage_of, rank = bool(estimate.regulariser.lam), None, dimension
    if penalised and estimate.influence.free is not None:
        free_white = whitener(estimate.gram) / np.sqrt(n)
        rank = free_white.shape[1]
        if rank > dimension + 1e-3 * n:
            free_leverage_of = _leverages(free_white, rank / n, exact=kind == "hc3" or design.is_small)

    def summarise(block: Block) -> Sums:
        r, kept = block.residuals(theta), weighting.keeps(block)
        weight = weighting.of(block, r)
        counted = block if kept.all() else block.weighted(kept)
        say = weight if robustly else kept
        leverage = np.minimum(leverage_of(block) * say, 1)
        free_leverage = np.minimum(free_leverage_of(block) * say, 1) if free_leverage_of else leverage
        y, miss = block.y / block.sqrt_weight + level, r / block.sqrt_weight
        held_out = np.square(r * kept / np.maximum(1 - leverage, 1e-3)) if penalised else np.zeros(len(r))
        return Sums(
            float(block.counts @ y),
            float(block.counts @ np.abs(y)),
            float(block.counts @ miss),
            float(block.counts @ (miss * miss)),
            counted.counts @ (r * r),
            np.array([block.counts @ held_out, block.counts @ np.square(held_out)]),
            Extent.of(leverage),
            Tally.of(block, r, weighting.stands_out(r, weight * kept), level),
            Tally.of(block, r, ~kept, level),
            score_sums(counted, scores_of(block, r), free_leverage, kind, pooled),
        )

    sums = design.reduce(summarise)
    if weighting.loss is None and not dominate(sums.outliers.squares, sums.squares):
        sums = sums._replace(outliers=sums.set_aside)
    found = covariance(estimate, sums.scores, kind, rank)
    return Inspection(sums, found, dimension, white, typical, weighting, _wobble(estimate, sample, scores, white))


def _leverages(white: Array, mean: float, exact: bool) -> Callable[[Block], Array]:
    """In a large table, a row whose leverage is surely below 1% may be given the mean: it is a fraction of the work."""
    if exact or mean > 0.005:
        return lambda block: squared_row_norms(transformed(block.x, white))
    greatest = np.linalg.eigvalsh(white.T @ white).max(initial=0)  # ‖x·white‖² is at most this times ‖x‖²

    def leverages(block: Block) -> Array:
        doubtful = greatest * squared_row_norms(block.x) > 0.01
        if doubtful.mean() > 0.2:
            return np.where(doubtful, squared_row_norms(transformed(block.x, white)), mean)
        found = np.full(len(block.y), mean)
        found[doubtful] = squared_row_norms(block.take(doubtful).x @ white)
        return found

    return leverages


def _wobble(estimate: Estimate, sample: Block, scores: Array, white: Array) -> float:
    """From how unevenly the rows contribute to the variance."""
    rows = (scores[:, None] * sample.x.T).reshape(-1, len(sample.y))
    mix = estimate.influence.mix
    shares = squared_row_norms(rows.T @ (white if mix is None else mix.T @ white))
    shares /= (sample.counts @ shares) / sample.counts.sum() or 1
    return float(np.sqrt(sample.counts @ np.square(shares - 1) / sample.counts.sum() / estimate.rows.n))
