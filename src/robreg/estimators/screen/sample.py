"""The rows that the screen looks at, and the gauges on which some of them may lie far out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from robreg.design.block import Block
from robreg.design.matrix import FeatureMatrix
from robreg.design.problem import Problem
from robreg.estimators import ON_THE_FIT
from robreg.estimators.cross_validation import robustly_cross_validated
from robreg.estimators.irls import irls
from robreg.estimators.noise import fitted_spread
from robreg.estimators.outlier_rule import Spread, Window
from robreg.estimators.starts import SEARCH_ROWS, Effort, s_criterion, search, with_levels_recentred
from robreg.numerics.losses import Bisquare, Cauchy, Huber
from robreg.numerics.scales import GAUSSIAN_MAD, mad_scale, median, nonzero_mad_scale, order_statistic
from robreg.types import Array, stacked_slices

GLANCE_ROWS = 1000  # enough for a median or a spread
MOST_REFITTED = 40  # columns
MOST_DEPARTURE = 4
ROUNDING = 1e-9  # what undoing a rotation leaves in a column of about unit size


class Gauge(NamedTuple):
    """A value of each row, which is ordinary near `centre`."""

    kind: Literal["response", "predictor", "residual", "evened residual"]
    centre: float
    scale: float  # a robust one
    floor: float = 0.0  # nothing is known about lesser distances
    column: int | None = None  # of a predictor


@dataclass(frozen=True)
class PilotedSample:
    """Copies of a row are one row here, with their count. They weigh in every share, but are one witness."""

    problem: Problem
    rows: Block
    pilot: Pilot
    spread: Spread | None
    gauges: list[Gauge]  # the response, the predictors, then any of residuals
    stands_for: float = 1.0  # times as many rows, once it holds the extremes of them all

    @classmethod
    def of(cls, problem: Problem, pilot: Pilot) -> PilotedSample:
        glance = problem.sample(GLANCE_ROWS).distinct()
        rows = problem.sample().distinct()
        gauges = column_gauges(problem, glance, rows)
        spread = None
        # A robust fit clings to a response that is mostly one value, and its residuals are then the response again.
        if glance.counts @ (glance.y == gauges[0].centre) <= glance.n / 2:
            floor = _least_noise(problem, pilot)
            r = glance.residuals(pilot.theta)
            gauges.append(Gauge("residual", 0, max(mad_scale(r, glance.counts), floor), floor))
            if spread := fitted_spread(glance, pilot.theta, floor):
                scale = mad_scale(r / spread.of(glance), glance.counts)
                gauges.append(Gauge("evened residual", 0, max(scale, floor), floor))
        return cls(problem, rows, pilot, spread, gauges)

    def without(self, suspects: Array) -> PilotedSample:
        return replace(self, rows=self.rows.take(~suspects))

    def window(self, gauge: Gauge, cut: float, side: int = 0) -> Window:
        """Keeps the rows within `cut` of the gauge's centre, on one side (±1) or on both."""
        low = None if side > 0 else float(gauge.centre - cut)
        high = None if side < 0 else float(gauge.centre + cut)
        if gauge.column is not None:
            return Window(self.problem.coordinates.unit_vector(gauge.column), False, False, low, high)
        if gauge.kind == "response":
            return Window(np.zeros(self.problem.p), True, False, low, high)
        return Window(self.pilot.theta, True, True, low, high, None if gauge.kind == "residual" else self.spread)

    @cached_property
    def least_noise(self) -> float:
        """Beside a response that is mostly one value, the usual size of its other values is noise too."""
        is_mostly_one_value = all(gauge.kind != "residual" for gauge in self.gauges)
        return max(_least_noise(self.problem, self.pilot), self.gauges[0].scale * is_mostly_one_value)

    @cached_property
    def shares(self) -> Array:
        """Each row's count, over the mean."""
        shares: Array = self.rows.counts / self.rows.counts.mean()
        return shares

    @cached_property
    def regressors(self) -> FeatureMatrix | None:
        """The columns that are fitted again for each candidate, if any are."""
        rows, refitted = self.rows, refitted_columns(self.problem)
        return (rows if len(refitted) == rows.x.width else rows.selected(refitted)).scaled_x if len(refitted) else None

    @cached_property
    def residuals(self) -> Array:
        return self.rows.residuals(self.pilot.theta)

    @cached_property
    def offsets(self) -> Array:
        """(gauges, rows): each value less its gauge's centre."""
        evened = self.residuals / self.spread.of(self.rows) if self.spread else self.residuals
        offsets = np.array([*_columns(self.problem, self.rows), self.residuals, evened][: len(self.gauges)])
        offsets -= np.array([gauge.centre for gauge in self.gauges])[:, None]
        return offsets

    @cached_property
    def traits(self) -> Array:
        """(traits, rows): the response, the predictors and the indicators, each bounded and then standardised."""
        count = 1 + len(self.problem.columns.measurements)
        scales = np.array([[gauge.scale] for gauge in self.gauges[:count]])
        shares = self.shares / len(self.shares)
        traits = np.vstack([self.offsets[:count], self._indicators])
        for some in stacked_slices(count, len(shares)):
            traits[some] /= np.abs(traits[some]) + scales[some]
        for some in stacked_slices(len(traits), len(shares)):
            traits[some] -= (traits[some] @ shares)[:, None]
            traits[some] /= np.sqrt(np.square(traits[some]) @ shares)[:, None] + ROUNDING
        return traits

    @cached_property
    def labels(self) -> list[Array]:
        """For each way in which rows come in groups, a small number for each row's group."""
        rows = self.rows
        keys = [*rows.x.level_codes(), *(category.codes for category in rows.x.absorbed)]
        if len(self._indicators):
            marked = self._indicators > self._indicators.mean(1, keepdims=True) + ROUNDING
            keys.append(np.arange(1, len(marked) + 1) ** 2 @ marked)
        if rows.sqrt_weight is not None and np.ptp(rows.sqrt_weight):
            keys.append(np.floor(np.log(rows.sqrt_weight / rows.sqrt_weight.min())))
        if rows.cluster is not None:
            keys.append(rows.cluster)
        return [np.unique(each, return_inverse=True)[1] for each in keys]

    @cached_property
    def _indicators(self) -> Array:
        narrow = set(self.rows.x.narrow_columns.tolist())
        columns = _features(self.problem, self.rows, [j for j in self.problem.columns.indicators if j in narrow])
        return np.reshape(columns, (-1, len(self.rows.y)))


def refitted_columns(problem: Problem) -> Array:
    """Those that are few enough to be fitted again for each candidate: the narrow ones, or none."""
    rows = problem.sample()
    narrow = rows.x.narrow_columns
    return narrow if len(narrow) <= min(MOST_REFITTED, len(rows.y) / 2) else narrow[:0]


def _least_noise(problem: Problem, pilot: Pilot) -> float:
    """With few rows for each coefficient, a pilot passes through many of them, and hides how noisy they are."""
    leverage = min((len(pilot.theta) - len(refitted_columns(problem))) / problem.rows, 0.5)
    return max(pilot.scale * leverage / (1 - leverage), ON_THE_FIT * problem.zero_tolerance)


def _features(problem: Problem, rows: Block, columns: Sequence[int]) -> list[Array]:
    """As they were before any rotation."""
    x = problem.coordinates.unrotated(rows).x if columns else rows.x
    return [*map(x.column, columns)]


def _columns(problem: Problem, rows: Block) -> list[Array]:
    """The response, then the predictors."""
    return [rows.y, *_features(problem, rows, problem.columns.measurements)]


def _usual_departure(distances: Array) -> float:
    """The lower quartile of the distinct ones, among which a code is just one. But garbage may have more values than
    small counts have, so it is no more than a few times the median."""
    if not len(distances):
        return 0.0
    distinct = np.unique(distances)
    return min(float(distinct[(len(distinct) - 1) // 4]), MOST_DEPARTURE * median(distances))


def column_gauges(problem: Problem, glance: Block, rows: Block) -> list[Gauge]:
    """A column that is mostly one value takes its scale from the other values in all of `rows`."""
    values = np.array(_columns(problem, glance))
    centres = order_statistic(values, glance.counts, glance.n / 2)
    usual = order_statistic(np.abs(values - centres[:, None]), glance.counts, glance.n / 2)
    zeros = np.r_[problem.zero_tolerance, np.full(len(values) - 1, ROUNDING)]
    if len(sparse := np.flatnonzero(usual <= zeros)):
        columns = _columns(problem, rows)
        for j in sparse:
            distances = np.abs(columns[j] - centres[j])
            usual[j] = _usual_departure(distances[distances > zeros[j]])
    scales = np.maximum(usual / GAUSSIAN_MAD, zeros)
    response, *predictors = zip(centres.tolist(), scales.tolist(), strict=True)
    pairs = zip(predictors, problem.columns.measurements, strict=True)
    return [Gauge("response", *response), *(Gauge("predictor", *each, column=j) for each, j in pairs)]


# The robust fit whose residuals the screen looks at.

EFFORT = Effort(random_starts=40, survivors=(6, 2))
REWEIGHTINGS = 4
WIDE_ROWS_PER_COLUMN = 3


class Pilot(NamedTuple):
    """A fit that gross errors in the response cannot sway."""

    theta: Array
    scale: float
    withstands_leverage: bool = False


def has_few_rows(problem: Problem) -> bool:
    """Too few for a start without the penalty."""
    return problem.penalty.lam != 0 and problem.n < WIDE_ROWS_PER_COLUMN * problem.p


def pilot_for(problem: Problem) -> Callable[[Problem], Pilot]:
    return penalised_pilot if has_few_rows(problem) else mm_pilot


def mm_pilot(problem: Problem) -> Pilot:
    """A quick MM fit of the sample."""
    if problem.columns.has_many_levels:
        return _convex_pilot(problem)
    free_share = 1 - problem.p / min(problem.n, max(SEARCH_ROWS, 10 * problem.p))
    fits, scales = search(problem, s_criterion, max(free_share, 0.05), EFFORT)
    if scales[0] <= problem.zero_tolerance:
        return Pilot(fits[0], problem.zero_tolerance, withstands_leverage=True)
    scale = float(scales[0]) / max(free_share, 0.4)  # an S-scale is too small when p/n is not (Maronna and Yohai)
    theta = with_levels_recentred(problem, fits[0], scale)
    theta = irls(problem.with_block(problem.sample()), Bisquare(), theta, scale, tolerance=0.3).theta
    return Pilot(theta, scale, withstands_leverage=True)


def _convex_pilot(problem: Problem) -> Pilot:
    """Among many levels no random start is free of errors, but nor has an indicator any bad leverage. So the sample is
    reweighted from zero, on a scale that comes down with its residuals."""
    sample = problem.sample()
    theta = np.zeros(problem.p)
    for _ in range(REWEIGHTINGS):
        r = sample.residuals(theta)
        scale = max(nonzero_mad_scale(r, sample.counts), problem.zero_tolerance)
        weight = Cauchy().weight(r / scale)
        theta = theta + sample.gram(weight).solve(sample.total(weight * r))
    return Pilot(theta, scale)


def penalised_pilot(problem: Problem) -> Pilot:
    """With too few rows for a high-breakdown start: a penalised Huber fit, on the scale of its held-out residuals."""
    choice = robustly_cross_validated(problem, Huber(), problem.regulariser)
    return Pilot(np.asarray(choice.theta), choice.scale)
