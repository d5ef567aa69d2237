"""A fit that keeps the mean, shrunk toward a more precise one as far as that is safe.

A tight Huber fit has far less noise than least squares under heavy tails. Under skewed noise its level is biased, and
if the noise is uneven too, so are its slopes. Both are judged by the gap between the two fits, in the norm of Q.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators import Influence
from robreg.estimators.irls import IrlsFit, irls
from robreg.estimators.truncated.game import Noise
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import largest_eigenvalue, solve
from robreg.numerics.losses import Huber
from robreg.numerics.scales import catoni_level, mad_scale, quantile
from robreg.types import Array

CLIPPED_ROWS = 9.0
ROWS_PER_CLIPPED_ROW = 25  # in a small table, where clipping more would miss the mean
TAIL_ROWS = 1500  # of a large table, so many of the largest residuals are held in memory
REMOTE = 100  # and the rows whose squared length is this many times the mean
TIGHT = Huber(1.0)
WIDE = Huber(3.0)  # sees the skew of the bulk, and is deaf to a few huge rows
LEAST_SCALE = 0.1  # of the clipped residuals' root mean square; a response that is mostly zero has no scale of its own
SYMMETRIC = (6.0, 10.0)  # a χ²₁ statistic of skew: below the first the noise is symmetric, and above the second not
TELLING_ROWS = (20, 70)  # with fewer than the first, skew goes unseen, so nothing is taken for symmetric
SLOPE_SKEW = 1.5  # turns the slopes' standardised excess into that statistic's units
CAUTION = 0.9  # of the share that would leave the least risk if it were known, and not estimated
HEAVY = (0.15, 0.35)  # the share of the variance that the tight fit saves: symmetry matters from the first on
HIDDEN_BIAS = 0.5  # under skew, this share of a gap that is lost in its noise is taken for bias by the bound


class WinsorisedFit(NamedTuple):
    """Least squares, with its very largest residuals clipped."""

    theta: Array
    least_squares: Array
    clip: float
    variance: float  # of the clipped residuals
    tail: Block  # the rows of largest residual or leverage: in a small table, all


class Shrunk(NamedTuple):
    theta: Array
    influence: Influence
    relative_risk: float  # its estimated excess risk, over that of least squares
    noise: Noise


def winsorised_fit(problem: Problem) -> WinsorisedFit:
    """The clip is Catoni's level, at which at most about CLIPPED_ROWS rows are clipped."""
    clipped_rows = min(CLIPPED_ROWS, 1 + problem.n / ROWS_PER_CLIPPED_ROW)
    q, xy = problem.moments
    first = q.solve(xy)
    edge = -1.0
    remote = REMOTE * q.diagonal().sum()
    if not problem.is_small:
        sample = problem.sample()
        share = max(TAIL_ROWS / problem.rows, 3 / len(sample.y))
        edge = quantile(np.abs(sample.residuals(first)), sample.counts, 1 - share)

    def summarise(block: Block) -> tuple[Array, Array, list[Block]]:
        r = block.residuals(first) * (block.counts > 0)
        far = (np.abs(r) > edge) | (block.squared_lengths() > remote)
        return (
            block.total(r),
            block.counts @ np.square(r * ~far),
            [block.take(far & (block.counts > 0))],
        )

    score, bulk_squares, tails = problem.reduce(summarise)
    least_squares = first + q.solve(score / problem.n)  # this wins back the digits that the Gram matrix lost
    tail = problem.sample() if problem.is_small else Block.join(tails)
    r = tail.residuals(least_squares)
    clip = catoni_level(r, tail.counts, bulk_squares + tail.counts @ (r * r), clipped_rows) or problem.zero_tolerance
    clipped = np.clip(r, -clip, clip)
    theta = least_squares - q.solve(tail.total(r - clipped) / problem.n)
    variance = (bulk_squares + tail.counts @ np.square(clipped)) / problem.n
    return WinsorisedFit(theta, least_squares, clip, max(float(variance), problem.zero_tolerance**2), tail)


class _Gap(NamedTuple):
    """From the winsorised fit to the tight one, in the level or the slopes: sums of squares in the norm of Q."""

    square: float
    variance: float
    covariance: float  # with the winsorised fit's error, negated
    winsorised_variance: float

    @property
    def statistic(self) -> float:
        return self.square / self.variance

    @property
    def least_variance_share(self) -> float:
        return min(max(self.covariance / self.variance, 0), 1)

    def risk(self, share: float, hidden: float) -> float:
        """Of the winsorised fit moved by this share of the gap."""
        variance = self.winsorised_variance - 2 * share * self.covariance + share**2 * self.variance
        bias = max(self.square - self.variance, 0) + hidden * min(self.square, self.variance)
        return variance + share**2 * bias


def shrunk(problem: Problem, winsorised: WinsorisedFit) -> Shrunk:
    """The slopes move by the share that leaves the least risk: Cov(fit, gap) over the larger of the squared gap and
    its variance. Only under heavy, symmetric noise is the gap taken for chance, and then the level moves too."""
    tight = _tight_fit(problem, winsorised)
    rows = _tail_and_weighted_sample(problem, winsorised.tail)
    level = _level_direction(problem)
    gap = tight.theta - winsorised.theta
    level_gap = level * (level @ (problem.gram @ gap))
    u = rows.residuals(tight.theta) / tight.scale
    curvature = 0.9 * TIGHT.psi_prime(u) + 0.1 * TIGHT.weight(u)  # never zero, not even in a level of two rows
    tight_hessian = rows.gram(curvature) / problem.n
    of_level, of_slopes, risk_of = _gaps(
        problem, rows, winsorised, tight, tight_hessian, level, (level_gap, gap - level_gap)
    )

    slopes = max(problem.p - 1, 1)
    skew = max(
        of_level.statistic,
        _skew_statistic(u, rows.counts),
        SYMMETRIC[1] * of_level.square / tight.scale**2,  # rows that move the mean by a whole scale are part of it
        1 + (of_slopes.statistic - 1) * np.sqrt(slopes) * SLOPE_SKEW,
    )
    saved = of_slopes.least_variance_share * of_slopes.covariance / of_slopes.winsorised_variance
    symmetry = np.interp(skew, SYMMETRIC, (1, 0)) * np.interp(saved, HEAVY, (0, 1))
    symmetry *= np.interp(problem.n, TELLING_ROWS, (0, 1))
    level_share = symmetry * of_level.least_variance_share
    slope_share = of_slopes.least_variance_share * (
        symmetry + (1 - symmetry) * min(CAUTION / max(of_slopes.statistic, 1e-9), 1)
    )

    lost = winsorised.least_squares - winsorised.theta
    theta = winsorised.theta + level_share * level_gap + slope_share * (gap - level_gap)
    theta += (1 - symmetry) * _restoring_totals(problem, level, winsorised.least_squares - theta)
    hidden = HIDDEN_BIAS * (1 - symmetry)
    risk = of_level.risk(level_share, hidden) + of_slopes.risk(slope_share, hidden)
    risk += (1 - symmetry) * lost @ (problem.gram @ lost)

    scores = _Scores(
        symmetry, of_slopes.least_variance_share, winsorised.clip, tight.scale, rows.counts @ curvature / rows.n
    )
    hessian = scores.hessian(problem.gram, tight_hessian)
    r = rows.residuals(theta)
    plain_risk = risk_of(r, problem.gram)
    noise = Noise(plain_risk * problem.n / problem.p, _greatest_variance(problem, rows, r))
    influence = Influence(hessian, scores.of, relative_risk=float(risk / risk_of(scores.of(rows, r), hessian)))
    return Shrunk(theta, influence, float(risk / plain_risk), noise)


class _Scores(NamedTuple):
    """Those of the shrunk fit. Under skew, shrinkage trades variance for a bias that the rows cannot tell, so only
    what it gains under symmetry makes its standard errors smaller than those of least squares."""

    symmetry: float
    share: float  # of the tight fit, under symmetry
    clip: float
    scale: float  # of the tight fit
    curvature: float  # its mean ψ′

    def of(self, _: Block, r: Array) -> Array:
        if not self.symmetry:
            return r
        tight = self.scale * TIGHT.psi(r / self.scale) / self.curvature
        symmetric = self.share * tight + (1 - self.share) * np.clip(r, -self.clip, self.clip)
        scores: Array = self.symmetry * symmetric + (1 - self.symmetry) * r
        return scores

    def hessian(self, gram: Gram, of_tight_fit: Gram) -> Gram:
        share = self.symmetry * self.share
        return gram * (1 - share) + of_tight_fit * (share / self.curvature) if share else gram


def _greatest_variance(problem: Problem, rows: Block, r: Array) -> float:
    """The largest eigenvalue of Q⁻¹·mean(r²·x xᵀ)."""
    white = problem.gram.whitener
    squares = r * r / problem.n
    return largest_eigenvalue(lambda v: rows.total(squares * rows.moves(white @ v)) @ white, len(white.T))


def _restoring_totals(problem: Problem, level: Array, to_least_squares: Array) -> Array:
    """The part of that step which gives the rows, and those of each indicator, their own total again."""
    columns = problem.columns
    if problem.intercept and problem.coordinates.rotation is None:
        chosen = np.array([0, *columns.indicators])
        step = np.zeros(problem.p)
        step[chosen] = problem.gram.selected(chosen).solve((problem.gram @ to_least_squares)[chosen])
        return step
    directions = np.column_stack([level, *(problem.coordinates.unit_vector(j) for j in columns.indicators)])
    weighted = directions.T @ problem.gram
    return np.asarray(directions @ solve(weighted @ directions, weighted @ to_least_squares))


def _tight_fit(problem: Problem, winsorised: WinsorisedFit) -> IrlsFit:
    sample = problem.sample()
    deviation = np.sqrt(winsorised.variance)

    def scale_at(theta: Array) -> float:
        r = sample.residuals(theta)
        return float(max(mad_scale(r - quantile(r, sample.counts), sample.counts), LEAST_SCALE * deviation))

    scale = scale_at(winsorised.theta)
    rough = irls(problem.with_block(sample), TIGHT, winsorised.theta, scale, tolerance=max(deviation / scale, 1))
    scale = scale_at(rough.theta)
    tolerance = (0.02 if problem.is_small else 0.3) * max(deviation / scale, 1)
    hessian = None if problem.is_small else rough.hessian
    if hessian and problem.columns.has_many_levels:  # a sample has too few rows of each
        hessian = problem.gram * float(
            sample.counts @ TIGHT.psi_prime(sample.residuals(rough.theta) / scale) / sample.n
        )
    return irls(problem, TIGHT, rough.theta, scale, tolerance=tolerance, hessian=hessian)


def _tail_and_weighted_sample(problem: Problem, tail: Block) -> Block:
    """The tail, and a sample of the rest weighted up: enough to tell a variance without a pass."""
    if problem.is_small:
        return tail
    sample = problem.sample()
    bulk = sample.take(~np.isin(sample.row, tail.row))
    return Block.join([tail, bulk.weighted(np.array((problem.n - tail.n) / (bulk.n or 1)))])


def _level_direction(problem: Problem) -> Array:
    """The θ of unit length that comes nearest to predicting a constant."""
    sample = problem.sample()
    direction = np.eye(1, problem.p)[0]
    if not problem.intercept:
        direction = sample.gram().solve(sample.total(sample.scaled_ones))
    unit: Array = direction / (np.sqrt(direction @ (problem.gram @ direction)) or 1)
    return unit


def _gaps(
    problem: Problem,
    rows: Block,
    winsorised: WinsorisedFit,
    tight: IrlsFit,
    hessian: Gram,
    level: Array,
    parts: tuple[Array, Array],
) -> tuple[_Gap, _Gap, Callable[[Array, Gram], float]]:
    """That of the level and that of the slopes, from the fits' influence functions. And the risk of a fit with any
    scores and Hessian.

    A row moves the winsorised fit by Q⁻¹x times its score, and the tight fit by H⁻¹x times its own.
    """
    q, n = problem.gram, problem.n
    u = rows.residuals(tight.theta) / tight.scale
    lengths = rows.leverages(q)
    whole = np.array([lengths, rows.leverages(hessian), rows.quadratic_forms(hessian.sandwich(q.operator))])
    winsorised_level, tight_level = rows.moves(np.array([level, hessian.inverse @ (q @ level)]))
    in_level = np.array([winsorised_level**2, winsorised_level * tight_level, tight_level**2])

    r = rows.residuals(winsorised.least_squares)
    winsorised_score = np.clip(r, -winsorised.clip, winsorised.clip)
    tight_score = tight.scale * TIGHT.psi(u)
    weights = rows.counts / (1 - lengths / n).clip(min=0.1) / n**2  # a residual understates its noise by its leverage
    scores = np.array([winsorised_score**2, winsorised_score * tight_score, tight_score**2]) * weights
    gaps = []
    for products, part in zip((in_level, whole - in_level), parts, strict=True):
        of_winsorised, between, of_tight = (products * scores).sum(1)
        least = 1e-9 * winsorised.variance / n
        variance = max(of_winsorised - 2 * between + of_tight, least)
        gaps.append(_Gap(part @ (q @ part), variance, of_winsorised - between, max(of_winsorised, least)))

    def risk_of(scores: Array, hessian: Gram) -> float:
        moves = lengths if hessian is q else rows.quadratic_forms(hessian.sandwich(q.operator))
        return max(float(weights @ (moves * scores * scores)), least)

    return gaps[0], gaps[1], risk_of


def _skew_statistic(u: Array, counts: Array) -> float:
    """The square of the z statistic for the gap in level between a wide Huber fit and the tight one."""
    wide, tight = (loss.psi(u) / max(counts @ loss.psi_prime(u) / counts.sum(), 0.05) for loss in (WIDE, TIGHT))
    mean = counts @ (wide - tight) / counts.sum()
    return float(counts.sum() ** 2 * mean**2 / (counts @ np.square(wide - tight - mean) + 1e-300))
