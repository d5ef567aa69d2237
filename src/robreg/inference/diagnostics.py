"""The one pass after a fit, which gathers all that its report needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.columns import Columns
from robreg.design.design import Design
from robreg.estimators.estimate import ON_THE_FIT, Estimate
from robreg.estimators.outlier_rule import OutlierRule, dominate
from robreg.inference.covariance import Covariance, Kind, ScoreSums, covariance, score_sums
from robreg.inference.serial import MOST_PERIODS, Succession, in_runs
from robreg.numerics.gram import Gram
from robreg.numerics.lowrank import Matrix
from robreg.numerics.regulariser import effective_dimension
from robreg.numerics.scales import mad_scale
from robreg.numerics.summaries import Extent, Top

LISTED_ROWS = 1000
SAMPLE_ROWS = 2000
SKEW_UNDERSTATED = 4.0
MOST_SKEWNESS = 3.0  # more means that one row holds the variance, which widens the interval by itself
LEAST_DEGREES = 3.0
SLIGHT_LEVERAGE = 0.01  # in a large table, a row that surely has less is given the mean


class RowSet(NamedTuple):
    """Some rows: how many, their sums in the user's units, and the worst of them."""

    size: int
    response: float
    squares: float
    worst: Top

    @classmethod
    def of(cls, block: Block, r: Array, chosen: Array, response: Array) -> RowSet:
        at = np.flatnonzero(chosen)
        at = at[block.counts[at] > 0]
        counts = block.counts[at]
        squares = np.square(block.unscaled(r)[at])
        worst = Top.of(LISTED_ROWS, np.abs(r[at]), block.row[at])
        return cls(len(at), float(counts @ response[at]), float(counts @ squares), worst)

    @property
    def rows(self) -> list[int]:
        return [int(row) for row in self.worst.records[0]]


class Cause(NamedTuple):
    """The rows that one window sets aside, or puts in doubt."""

    size: int
    values: Extent  # of the column in question, in the design's units
    log_misses: float  # the sum of log |residual|


class Variation(NamedTuple):
    """Sums at the rows' weights, of the response less its centre."""

    weight: float
    total: float
    squares: float
    unexplained: float

    @classmethod
    def of(cls, block: Block, y: Array, r: Array) -> Variation:
        weights = block.at_weight(block.counts)
        weighted = weights * y
        return cls(float(weights.sum()), float(weighted.sum()), float(weighted @ y), float(block.counts * r @ r))

    def r2(self, intercept: bool) -> float | None:
        """With no intercept, the variation is about zero, as in R."""
        variation = self.squares - (self.total**2 / self.weight if intercept else 0)
        return 1 - self.unexplained / variation if variation > 0 else None


class Sums(NamedTuple):
    response: float
    magnitude: float  # Σ |y|
    residual: float
    squares: float  # over all rows, in the user's units
    kept_squares: float  # over the rows not set aside, at their weights
    variation: Variation
    kept_variation: Variation
    succession: Succession | tuple[()]
    held_out: Array  # under a penalty, Σ of the squared leave-one-out residuals, and of their squares
    leverage: Extent
    outliers: RowSet
    set_aside: RowSet
    doubtful: RowSet
    causes: tuple[Cause, ...]
    scores: ScoreSums


@dataclass(frozen=True)
class Diagnostics:
    sums: Sums
    kind: Kind  # of the covariance, which may not be the one asked for
    covariance: Covariance
    dimension: float  # the effective one
    stiffened: Gram  # a row's leverage is xᵀ·stiffened⁻¹·x/n
    residual_scale: float  # a robust one
    rule: OutlierRule
    variance_error: float  # the relative standard error of the covariance


def diagnose(
    design: Design,
    estimate: Estimate,
    kind: Kind,
    y_centre: float,
    aims_at_mean: bool,
    to_user: Callable[[], Matrix],
    lags: int | None = None,
    may_be_serial: bool = False,
) -> Diagnostics:
    """If the rows `may_be_serial`, and each period's residuals clearly follow the last's, the errors allow for that."""
    theta = estimate.theta
    n = estimate.rows.n
    regulariser = estimate.regulariser
    smoothing = regulariser if aims_at_mean or design.n <= design.p or estimate.subspace else regulariser.at(0)
    stiffened = smoothing.stiffened(estimate.gram, theta)
    dimension = effective_dimension(estimate.gram, stiffened)
    columns = design.columns
    exact = kind == "hc3" or design.is_small or columns.has_many_levels
    leverages = _leverages(stiffened, n, dimension, exact)

    # Under a penalty, the scores are those of the unpenalised fit, and so must their leverages be.
    penalised = bool(regulariser.lam)
    score_dimension = dimension
    score_leverages = None
    if penalised and estimate.influence.unregularised is not None:
        score_dimension = estimate.gram.rank
        if score_dimension > dimension + 1e-3 * n:
            score_leverages = _leverages(estimate.gram, n, score_dimension, exact)

    scores_of = estimate.influence.scores
    sample = estimate.rows.sample(SAMPLE_ROWS)
    sample_residuals = sample.residuals(theta)
    sample_scores = scores_of(sample, sample_residuals)
    residual_scale = mad_scale(sample_residuals, sample.counts)
    typical_score = mad_scale(sample_scores, sample.counts) or float(np.abs(sample_scores).mean())
    rule = estimate.rule or OutlierRule(max(residual_scale, ON_THE_FIT * design.zero_tolerance))

    timed = _timing(design) if may_be_serial else lambda block: block

    def summarise(block: Block) -> Sums:
        r = block.residuals(theta)
        kept = rule.keeps(block)
        doubtful = rule.is_doubtful(block) & kept
        suspects = (doubtful | ~kept) & (block.counts > 0)
        weight = rule.weights(block, r) * kept
        used = block if kept.all() else block.weighted(kept)
        fit_weight = kept if aims_at_mean else weight
        leverage = np.minimum(leverages(block) * fit_weight, 1)
        score_leverage = np.minimum(score_leverages(block) * fit_weight, 1) if score_leverages else leverage
        centred = columns.response(block)
        y = centred + y_centre
        variation = Variation.of(block, centred, r)
        raw_residual = block.unscaled(r)
        unfitted_share = np.maximum(1 - leverage, 1e-3)
        held_out = np.square(r * kept / unfitted_share) if penalised else np.zeros(len(r))
        return Sums(
            response=float(block.counts @ y),
            magnitude=float(block.counts @ np.abs(y)),
            residual=float(block.counts @ raw_residual),
            squares=float(block.counts @ (raw_residual * raw_residual)),
            kept_squares=float(used.counts @ (r * r)),
            variation=variation,
            kept_variation=variation if used is block else Variation.of(used, centred, r),
            succession=Succession.of(timed(used), r, residual_scale) if may_be_serial else (),
            held_out=np.array([block.counts @ held_out, block.counts @ np.square(held_out)]),
            leverage=Extent.of(leverage),
            outliers=RowSet.of(block, r, rule.stands_out(r, weight) | doubtful, y),
            set_aside=RowSet.of(block, r, ~kept, y),
            doubtful=RowSet.of(block, r, doubtful, y),
            causes=_causes(block.take(suspects), r[suspects], rule, columns) if rule.windows or rule.doubts else (),
            scores=score_sums(used, scores_of(block, r), score_leverage, kind, typical_score),
        )

    sums = design.reduce(summarise)
    if sums.succession and sums.succession.is_serial and not estimate.exact:
        estimate = replace(estimate, rows=estimate.rows.view(timed))
        return diagnose(design.view(timed), estimate, "hac", y_centre, aims_at_mean, to_user)
    if rule.loss is None and not dominate(sums.outliers.squares, sums.squares):
        sums = sums._replace(outliers=sums.set_aside)
    if columns.absorbed:
        dimension += columns.absorbed.dimension
        score_dimension += columns.absorbed.degrees
    found = covariance(estimate, sums.scores, kind, score_dimension, lags, to_user)
    if kind == "robust" and estimate.influence.allows_for_skew:
        found = replace(found, degrees=min(found.degrees, _degrees_under_skew(sample_scores, sample.counts, n)))
    return Diagnostics(
        sums=sums,
        kind=kind,
        covariance=found,
        dimension=dimension,
        stiffened=stiffened,
        residual_scale=residual_scale,
        rule=rule,
        variance_error=_variance_error(sample, sample_scores, stiffened, n),
    )


def _timing(design: Design) -> Callable[[Block], Block]:
    """What keeps the periods of a large table few."""
    if design.rows <= MOST_PERIODS:
        return lambda block: block
    sampled = np.unique(cast(Array, design.sample().time))
    return lambda block: block._replace(time=in_runs(cast(Array, block.time), sampled))


def _leverages(gram: Gram, n: float, dimension: float, exact: bool) -> Callable[[Block], Array]:
    """Unless `exact`, a row whose leverage is surely slight is given the mean: it is a fraction of the work."""
    mean = dimension / n
    if exact or mean > SLIGHT_LEVERAGE / 2:
        return lambda block: block.leverages(gram) / n
    greatest = np.linalg.eigvalsh(gram.inverse).max(initial=0) / n  # a leverage is at most this times ‖x‖²

    def leverages(block: Block) -> Array:
        doubtful = greatest * block.squared_lengths() > SLIGHT_LEVERAGE
        if doubtful.mean() > 0.2:  # picking them out would cost more than it saves
            return np.where(doubtful, block.leverages(gram) / n, mean)
        found = np.full(len(block.y), mean)
        found[doubtful] = block.take(doubtful).leverages(gram) / n
        return found

    return leverages


def _variance_error(sample: Block, scores: Array, gram: Gram, n: float) -> float:
    """From how unevenly the rows contribute to the variance."""
    shares = np.square(scores) * sample.leverages(gram)
    shares /= sample.counts @ shares / sample.n or 1
    return float(np.sqrt(sample.counts @ np.square(shares - 1) / sample.n / n))


def _degrees_under_skew(scores: Array, counts: Array, n: float) -> float:
    """By Edgeworth's expansion, skewness γ widens a two-sided interval as n/γ² degrees of freedom would. A sample that
    lacks its tail understates γ², and it is just those samples whose intervals miss."""
    standardised = scores / (np.sqrt(counts @ np.square(scores) / counts.sum()) or 1)
    skewness = min(abs(counts @ (standardised * standardised * standardised)) / counts.sum(), MOST_SKEWNESS)
    return float(max(n / (SKEW_UNDERSTATED * skewness**2 + 1e-9), LEAST_DEGREES))


def _causes(block: Block, r: Array, rule: OutlierRule, columns: Columns) -> tuple[Cause, ...]:
    """For the rows set aside or in doubt. Each is put down to the first window that it is outside."""
    causes = []
    for window in rule.windows + rule.doubts:
        outside = ~window.holds(window.values(block))
        rows, block = block.take(outside), block.take(~outside)
        values = columns.response(rows) if window.of_residual else window.values(rows)
        misses = np.log(np.abs(r[outside]) + 1e-300).sum()
        r = r[~outside]
        causes.append(Cause(len(values), Extent.of(values), misses))
    return tuple(causes)
