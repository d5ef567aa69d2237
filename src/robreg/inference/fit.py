"""An estimate, and what follows from it. Each result is found when it is first asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.design.sampling import great_leverages
from robreg.estimators import ON_THE_FIT, Estimate, Withheld
from robreg.estimators.outlier_rule import OutlierRule, dominate
from robreg.inference.covariance import Errors, Sandwich
from robreg.inference.dependence import MOST_PERIODS, in_runs
from robreg.inference.sums import Summing, Sums
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import TINY, Matrix
from robreg.numerics.regulariser import effective_dimension
from robreg.numerics.scales import mad_scale
from robreg.types import Array

SAMPLE_ROWS = 2000
SKEW_UNDERSTATED = 4.0
MOST_SKEWNESS = 3.0  # more means that one row holds the variance, which widens the interval by itself
LEAST_DF = 3.0
BIASED = "the penalty biases them by an amount that these few rows cannot tell"
EXACT = 10  # zero tolerances, of the root mean squared residual
SLIGHT_LEVERAGE = 0.01  # in a large table, a row that surely has less is given the mean


@dataclass(frozen=True)
class Fit:
    problem: Problem  # with the rows set aside too
    estimate: Estimate
    errors: Errors = "robust"
    to_user: Matrix | None = None  # takes θ to the coefficients as reported; None: they are θ
    y_centre: float | Array = 0.0
    aims_at_mean: bool = True
    lags: int | None = None
    may_be_serial: bool = False  # whether the residuals are left to show if the rows follow each other in time

    def settled(self) -> Fit:
        """As its residuals show it to be: exact, or with errors that allow for each period's following the last."""
        problem, estimate, sums = self.problem, self.estimate, self.sums
        if estimate.exact:
            return self
        if estimate.rule is None and sums.kept_squares <= problem.n * (EXACT * problem.zero_tolerance) ** 2:
            return replace(self, estimate=estimate.as_exact(), may_be_serial=False)
        if not (sums.succession and sums.succession.is_serial):
            return self
        timed = _timing(problem)
        estimate = replace(estimate, rows=estimate.rows.view(timed))
        return replace(self, problem=problem.view(timed), estimate=estimate, errors="hac", may_be_serial=False)

    @property
    def to_coefficients(self) -> Matrix:
        return np.eye(self.problem.p) if self.to_user is None else self.to_user

    @cached_property
    def stiffened(self) -> Gram:
        """A row's leverage is xᵀ·stiffened⁻¹·x/n."""
        estimate = self.estimate
        is_smoothed = self.aims_at_mean or self.problem.n <= self.problem.p or estimate.subspace
        regulariser = estimate.regulariser if is_smoothed else estimate.regulariser.at(0)
        return regulariser.stiffened(estimate.gram, estimate.theta)

    @cached_property
    def own_dimension(self) -> float:
        return effective_dimension(self.estimate.gram, self.stiffened)

    @property
    def dimension(self) -> float:
        """The effective one, with any absorbed effects."""
        absorbed = self.problem.columns.absorbed
        return self.own_dimension + (absorbed.dimension if absorbed else 0)

    @property
    def _score_dimension(self) -> float:
        """Under a penalty, the scores are those of the unpenalised fit."""
        estimate = self.estimate
        is_of_another = estimate.regulariser.lam and estimate.influence.unregularised is not None
        return estimate.gram.rank if is_of_another else self.own_dimension

    def linearised(self, rows: Block) -> Block:
        return self.problem.family.linearised(rows, self.estimate.theta)

    @cached_property
    def _sample(self) -> _Sample:
        rows = self.linearised(self.estimate.rows.sample(SAMPLE_ROWS))
        r = rows.residuals(self.estimate.theta)
        return _Sample(rows, r, self.estimate.influence.scores(rows, r))

    @cached_property
    def residual_scale(self) -> float:
        """A robust one."""
        return mad_scale(self._sample.residuals, self._sample.rows.counts)

    @cached_property
    def rule(self) -> OutlierRule:
        return self.estimate.rule or OutlierRule(
            np.maximum(self.residual_scale, ON_THE_FIT * self.problem.zero_tolerance)
        )

    @cached_property
    def sums(self) -> Sums:
        """With no loss, rows far off are outliers only if together they dominate."""
        sums = self.raw_sums
        if self.rule.loss is None and not dominate(sums.outliers.squares, sums.squares):
            return sums._replace(outliers=sums.set_aside)
        return sums

    @cached_property
    def raw_sums(self) -> Sums:
        """From the one pass after the estimate."""
        problem, estimate = self.problem, self.estimate
        rows, r, scores = self._sample
        typical_score = self.residual_scale if scores is r else mad_scale(scores, rows.counts)
        has_other_leverages = self._score_dimension > self.own_dimension + 1e-3 * estimate.rows.n
        summing = Summing(
            theta=estimate.theta,
            family=problem.family,
            columns=problem.columns,
            y_centre=self.y_centre,
            rule=self.rule,
            aims_at_mean=self.aims_at_mean,
            regulariser=estimate.regulariser,
            leverages=self._leverages(self.stiffened, self.own_dimension),
            score_leverages=self._leverages(estimate.gram, self._score_dimension) if has_other_leverages else None,
            scores=estimate.influence.scores,
            errors=self.errors,
            typical_score=np.where(typical_score, typical_score, np.abs(scores).mean(-1))[..., None],
            timed=_timing(problem) if self.may_be_serial else None,
            residual_scale=self.residual_scale,
        )
        return problem.reduce(summing.of)

    def _leverages(self, gram: Gram, dimension: float) -> Callable[[Block], Array]:
        """In a large table, a row whose leverage is surely slight is given the mean: it is a fraction of the work."""
        n = self.estimate.rows.n
        mean = dimension / n
        is_exact = self.errors == "hc3" or self.problem.is_small or self.problem.columns.has_many_levels
        if is_exact or mean > SLIGHT_LEVERAGE / 2:
            return lambda block: block.leverages(gram) / n
        leverages = great_leverages(gram, SLIGHT_LEVERAGE * n, default=dimension)
        return lambda block: leverages(block) / n

    @cached_property
    def sandwich(self) -> Sandwich:
        estimate = self.estimate
        absorbed = self.problem.columns.absorbed
        dimension = self._score_dimension + (absorbed.df if absorbed else 0)
        sums = self.raw_sums
        most_df = np.inf
        if self.errors == "robust" and estimate.influence.allows_for_skew:
            most_df = _df_under_skew(self._sample.scores, self._sample.rows.counts, estimate.rows.n)
        return Sandwich(
            estimate, sums.meat, sums.score, self.errors, dimension, self.lags, self.to_coefficients, most_df
        )

    @cached_property
    def withheld(self) -> list[Withheld]:
        """The coefficients whose intervals would not hold, and why. They get none."""
        estimate, to_user = self.estimate, self.to_coefficients
        if estimate.regulariser.lam and estimate.influence.unregularised is None:
            return [Withheld(np.ones(len(to_user), bool), BIASED)]
        found = []
        if estimate.regulariser.lam or not estimate.regulariser:
            cause = "they are collinear" if estimate.regulariser else "no row with any weight bears on them"
            found.append(Withheld(_unidentified(estimate.gram, to_user), f"{cause}, so their estimates are a guess"))
        found += self.sandwich.meat.withheld
        if estimate.influence.check:
            found.append(estimate.influence.check(to_user))
        return [each for each in found if each.which.any()]

    @property
    def has_bound(self) -> bool:
        """False if the bound on the excess risk would rest on errors that are withheld."""
        estimate = self.estimate
        if estimate.exact or estimate.regulariser.lam:
            return True
        return not ((self.sandwich.meat.clusters or estimate.influence.check) and self.withheld)

    @cached_property
    def variance_error(self) -> float:
        """The relative standard error of the covariance, from how unevenly the rows contribute to it."""
        rows, _, scores = self._sample
        shares = np.square(scores) * rows.leverages(self.stiffened)
        shares /= (shares @ rows.counts / rows.n + TINY)[..., None]
        return cast(float, np.sqrt(np.square(shares - 1) @ rows.counts / rows.n / self.estimate.rows.n))


class _Sample(NamedTuple):
    rows: Block
    residuals: Array
    scores: Array


def _timing(problem: Problem) -> Callable[[Block], Block]:
    """What keeps the periods of a large table few."""
    if problem.rows <= MOST_PERIODS:
        return lambda block: block
    sampled = np.unique(cast(Array, problem.sample().time))
    return lambda block: block._replace(time=in_runs(cast(Array, block.time), sampled))


def _df_under_skew(scores: Array, counts: Array, n: float) -> float:
    """By Edgeworth's expansion, skewness γ widens a two-sided interval as n/γ² degrees of freedom would. A sample that
    lacks its tail understates γ², and it is just those samples whose intervals miss."""
    standardised = scores / (np.sqrt(counts @ np.square(scores) / counts.sum()) or 1)
    skewness = min(abs(counts @ (standardised * standardised * standardised)) / counts.sum(), MOST_SKEWNESS)
    return float(max(n / (SKEW_UNDERSTATED * skewness**2 + 1e-9), LEAST_DF))


def _unidentified(gram: Gram, to_user: Matrix) -> Array:
    if gram.rank == len(gram):
        return np.zeros(len(to_user), bool)
    to_user = np.asarray(to_user)
    outside = to_user - to_user @ gram.inverse @ gram
    unidentified: Array = np.abs(outside).sum(1) >= 1e-6 * np.abs(to_user).sum(1)
    return unidentified
