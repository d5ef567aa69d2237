"""Step 1 of the default: which rows are gross errors. A row is genuine unless there is evidence of an accident.

Suspects are the rows beyond a valley in the response, in a predictor, or in the residuals of a robust fit. They are
set aside unless they belong to the table's structure. tests/estimators/test_screen.py has a case for each rule.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import log
from typing import NamedTuple

import numpy as np
from msgspec import structs

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.columns import Columns
from robreg.design.design import Design
from robreg.estimators.estimate import ON_THE_FIT
from robreg.estimators.outlier_rule import OutlierRule, Window
from robreg.estimators.truncated.structure import evidence_of_structure, misfit
from robreg.estimators.truncated.valley import BEYOND_DOUBT, MARGIN, Valley, valleys
from robreg.numerics.scales import GAUSSIAN_MAD, quantile

# The least width of a valley. A predictor's is great, since a fit without its far rows must extrapolate to them.
RESPONSE_WIDTH = 3.5
PREDICTOR_WIDTH = 25.0
RESIDUAL_WIDTH = 3.3
SMALL_TABLE_WIDTH = 2.9

MOST_SHARE = 0.23  # of the rows; more are a part of the population
MANY = 0.125  # of the rows: accidents are seldom so common, and so many need a wider valley
WIDTH_OF_MANY = 7.5
CHASM_SHARE = 0.4  # unless they are beyond a chasm, as a code is
SMALL_TABLE_SHARE = 0.3
SMALL_TABLE_ROWS = 80  # so few cannot show that suspects are scattered
MOST_OFF_EXACT_FIT = 0.15  # of the rows

STRUCTURE = 2.5  # the log likelihood ratio that shows it, plus the log of the valley's width
MISSED = 4.0  # standard errors of prediction
NEARLY_PREDICTED = 0.3  # a relative miss, as of a large firm that is like the others but for its size
SKEW = 2.5  # in a small table, a few far rows are to be expected on the long side of skewed noise
CHASM = 100.0  # beyond a valley this wide, it is no structure that the suspects merely lie at one end of a trait
FEW = 10  # in a small table, so few suspects need not be shown to be scattered
HANDFUL = 3  # so few rows or clusters, beyond a valley that is beyond doubt, need no other evidence
RARE = 0.08  # of the rows: nor do so few beyond a predictor's, if they are scattered
LIGHT_TAIL = 10.0  # scales. If genuine residuals reach farther, a valley among them shows nothing
GAUSSIAN_TAIL = 3.0  # and if they do in a small table, its suspects need the same evidence as any
DISPLACED = 1.2  # times the edge of the other rows, in a predictor that ends within LIGHT_PREDICTOR scales
LIGHT_PREDICTOR = 4.5
ROUNDED = 1e-5  # of the response's spread: a residual this small may be all that rounding left
GLANCE_ROWS = 1000


class Pilot(NamedTuple):
    """A fit that gross errors cannot sway."""

    theta: Array
    scale: float


class _Predictor(NamedTuple):
    """An open window on one column. Its θ is as long as a row, so it is made only when the window closes."""

    columns: Columns
    column: int
    p: int

    def values(self, block: Block) -> Array:
        if self.columns.unrotation is not None:
            return self.window().values(block)
        values: Array = block.x.column(self.column) / block.sqrt_weight
        return values

    def window(self) -> Window:
        return Window(self.columns.unit_vector(self.column, self.p), False, False, None, None)


@dataclass(frozen=True)
class _Gauge:
    """A value of each row, whose distance from `centre` may have a valley."""

    window: Window | _Predictor  # open; it gives the values
    centre: float
    least_width: float
    column: int | None = None  # of a predictor
    scale: float | None = None  # of the pilot whose residuals these are
    floor: float = 0.0  # nothing is known about lesser distances

    def distances(self, block: Block) -> Array:
        distances: Array = np.maximum(np.abs(self.window.values(block) - self.centre), self.floor)
        return distances

    def closed(self, cut: float) -> Window:
        window = self.window.window() if isinstance(self.window, _Predictor) else self.window
        return structs.replace(window, low=float(self.centre - cut), high=float(self.centre + cut))


def screen(design: Design, pilot_of: Callable[[Design], Pilot]) -> tuple[Window, ...]:
    """The windows outside which rows are set aside."""
    rows = _Rows(design, design.sample().distinct(), design.sample().n)
    response, *predictors = _column_gauges(design)
    windows, rows = _cut_predictors(rows, response, predictors)
    # Residuals go first, since a far response that the pilot predicts, as in a small level, is no error.
    residual = _residual_gauge(rows, pilot_of(kept_by(design, windows)))
    gauges = [residual, response] if residual else [response]
    more, rows = _cut(rows, gauges)
    windows += more
    if not design.is_small:
        windows += _cut_beyond_the_sample(kept_by(design, windows), rows, [*predictors, *gauges])
    return windows


def screen_predictors(design: Design) -> tuple[Window, ...]:
    """Only the windows on predictors."""
    rows = _Rows(design, design.sample().distinct(), design.sample().n)
    response, *predictors = _column_gauges(design)
    windows, rows = _cut_predictors(rows, response, predictors)
    return windows if design.is_small else windows + _cut_beyond_the_sample(kept_by(design, windows), rows, predictors)


def _cut_predictors(rows: _Rows, response: _Gauge, predictors: list[_Gauge]) -> tuple[tuple[Window, ...], _Rows]:
    if not any(map(rows.has_valley, predictors)):
        return (), rows
    _, without_wild_responses = _cut(rows, [response])  # they would hide what the other rows predict
    windows, _ = _cut(without_wild_responses, predictors)
    return windows, replace(rows, block=rows.block.take(OutlierRule(1.0, windows=windows).keeps(rows.block)))


def kept_by(design: Design, windows: tuple[Window, ...]) -> Design:
    keeps = OutlierRule(1.0, windows=windows).keeps
    return design.view(lambda block: block.weighted(keeps(block))) if windows else design


def _column_gauges(design: Design) -> Iterator[_Gauge]:
    sample = design.sample(GLANCE_ROWS)
    response = Window(np.zeros(design.p), of_residual=True, weighted=False, low=None, high=None)
    windows = [_Predictor(design.columns, j, design.p) for j in design.columns.measurements]
    values = np.array([response.values(sample), *(window.values(sample) for window in windows)])
    order = np.argsort(values, axis=1)
    middle = (np.cumsum(sample.counts[order], axis=1) < sample.n / 2).sum(1, keepdims=True)
    centre, *centres = np.take_along_axis(values, np.take_along_axis(order, middle, 1), 1)[:, 0].tolist()
    yield _Gauge(response, centre, RESPONSE_WIDTH)
    for j, window, centre in zip(design.columns.measurements, windows, centres, strict=True):
        yield _Gauge(window, centre, PREDICTOR_WIDTH, column=j)


def _residual_gauge(rows: _Rows, pilot: Pilot) -> _Gauge | None:
    """If most rows lie exactly on the pilot, a few that do not are suspects; but not if they are many. Nor is there
    anything to go by when the response is mostly one value, to which a robust fit clings."""
    block = rows.block
    zero = ON_THE_FIT * rows.design.zero_tolerance
    if block.counts @ (block.response == quantile(block.response, block.counts)) > block.n / 2:
        return None
    sizes = np.abs(block.residuals(pilot.theta))
    if block.n / 2 < block.counts @ (sizes <= max(zero, ROUNDED * block.y.std())) < (1 - MOST_OFF_EXACT_FIT) * block.n:
        return None
    window = Window(pilot.theta, of_residual=True, weighted=True, low=None, high=None)
    width = SMALL_TABLE_WIDTH if rows.is_small else RESIDUAL_WIDTH
    return _Gauge(window, 0.0, width, scale=max(pilot.scale, zero), floor=zero)


def _cut(rows: _Rows, gauges: list[_Gauge]) -> tuple[tuple[Window, ...], _Rows]:
    """Closes each gauge at its valleys, one after another, for as long as errors lie beyond. And the rows left."""
    windows = []
    for gauge in gauges:
        window = None
        while (cut := rows.cut(gauge)) is not None:
            window = gauge.closed(cut)
            rows = replace(rows, block=rows.block.take(gauge.distances(rows.block) < cut))
        if window:
            windows.append(window)
    return tuple(windows), rows


def _cut_beyond_the_sample(design: Design, rows: _Rows, gauges: list[_Gauge]) -> tuple[Window, ...]:
    """Errors too rare for the sample are found among the rows that lie well beyond all of it."""
    gauges = [replace(gauge, floor=MARGIN * gauge.distances(rows.block).max()) for gauge in gauges]
    beyond = OutlierRule(1.0, windows=tuple(gauge.closed(gauge.floor + design.zero_tolerance) for gauge in gauges))
    extremes = design.collect(partial(_is_outside, beyond))
    if not len(extremes.y):
        return ()
    sample = rows.block.weighted(np.array(design.rows / len(rows.design.sample().y)))
    both = Block.join([sample, extremes.sorted().distinct()])
    return _cut(_Rows(rows.design, both, both.n), gauges)[0]


def _is_outside(rule: OutlierRule, block: Block) -> Array:
    return ~rule.keeps(block)


@dataclass(frozen=True)
class _Rows:
    """The distinct rows that the evidence comes from."""

    design: Design
    block: Block
    whole: float  # the sum of their counts, before any was set aside

    @property
    def is_small(self) -> bool:
        return self.design.n <= SMALL_TABLE_ROWS

    def has_valley(self, gauge: _Gauge) -> bool:
        return bool(self._valleys(gauge.distances(self.block), gauge))

    def cut(self, gauge: _Gauge) -> float | None:
        """The distance beyond which rows are errors."""
        distances = gauge.distances(self.block)
        cuts = (
            each.cut for each in self._valleys(distances, gauge) if self._are_errors(distances > each.cut, gauge, each)
        )
        return next(cuts, None)

    def _valleys(self, distances: Array, gauge: _Gauge) -> list[Valley]:
        share = SMALL_TABLE_SHARE if self.is_small else MOST_SHARE
        counts = self.block.counts
        ordinary = valleys(distances, counts, gauge.least_width, self.block.n - (1 - share) * self.whole)
        if gauge.floor and distances.min() == gauge.floor:  # beside an exact fit, every valley is a chasm
            return ordinary
        return valleys(distances, counts, CHASM, self.block.n - (1 - CHASM_SHARE) * self.whole) + ordinary

    def _are_errors(self, suspects: Array, gauge: _Gauge, valley: Valley) -> bool:
        block = self.block
        aside = self.whole - block.counts @ ~suspects  # with those before
        if aside > MANY * self.whole and valley.width < WIDTH_OF_MANY:
            return False
        if self.is_small and aside > FEW and valley.width < CHASM:
            return False
        if gauge.scale and valley.inner > LIGHT_TAIL * gauge.scale:
            return False
        if np.count_nonzero(~suspects) > self.design.p + 1:
            miss = misfit(block, suspects)
            if miss.relative < NEARLY_PREDICTED:
                return False
            if self.is_small and valley.width < min(gauge.least_width * np.exp(SKEW * miss.skewness), BEYOND_DOUBT):
                return False
            missed = miss.standard_errors > MISSED
        else:
            missed = self.design.n < 2 * self.design.p  # nothing could be predicted with so many columns
        if gauge.scale and self.is_small and valley.inner < GAUSSIAN_TAIL * gauge.scale:
            return missed
        beyond_doubt = valley.width > BEYOND_DOUBT * gauge.least_width / RESPONSE_WIDTH
        if beyond_doubt and len(np.unique(block.cluster[suspects])) <= HANDFUL and self._has_others(suspects):
            return True
        if not (missed or (beyond_doubt and block.counts @ suspects < RARE * block.n)):
            return False
        traits = self._traits(suspects, gauge)
        if gauge.scale and not len(traits) and self.design.p > self.design.intercept:
            return False
        evidence = evidence_of_structure(
            traits, [block.cluster, *block.x.level_codes()], suspects, strictly=valley.width > CHASM
        )
        return evidence < STRUCTURE + log(min(valley.width, 1e3))

    def _has_others(self, suspects: Array) -> bool:
        return bool(np.count_nonzero(~suspects) > min(self.design.p + 1, len(suspects) / 2))

    def _traits(self, suspects: Array, gauge: _Gauge) -> Array:
        """(traits, rows): the columns that could tell the suspects, less any in which they are far off too."""
        block = self.block
        columns = self.design.columns.selected(block.x.narrow_columns)
        features = self._features
        chosen = np.ones(len(features), bool)
        chosen[: self.design.intercept] = False
        if gauge.column is not None:
            chosen[block.x.narrow_columns == gauge.column] = False
        if gauge.scale or gauge.column is not None:
            numbers = np.setdiff1d(np.flatnonzero(chosen), columns.indicators)
            if not gauge.scale:  # a predictor's own powers and products go with it
                numbers = np.setdiff1d(numbers, columns.measurements)
            distances = np.abs(features[numbers] - np.median(features[numbers], axis=1, keepdims=True))
            middle, edge = np.quantile(distances[:, ~suspects], [0.5, 0.99], axis=1)
            if gauge.scale:
                displaced = np.quantile(distances[:, suspects], 0.1, axis=1) > DISPLACED * edge
                chosen[numbers] = ~(displaced & (edge < LIGHT_PREDICTOR * middle / GAUSSIAN_MAD))
            else:
                chosen[numbers] = distances[:, suspects].max(1) <= PREDICTOR_WIDTH * edge
        traits = list(features[chosen])
        if gauge.column is not None:
            traits.append(block.response)
        if np.ptp(block.sqrt_weight):
            traits.append(block.sqrt_weight)
        if len(indicators := features[list(columns.indicators)]) > 1:
            centred = indicators - indicators.mean(1, keepdims=True)
            rarity = (np.square(centred) / (centred.var(1, keepdims=True) + 1e-300)).sum(0)  # of a row's levels
            traits.append(rarity.astype(np.float32))
        return np.array(traits).reshape(len(traits), len(suspects))

    @cached_property
    def _features(self) -> Array:
        block = self.design.columns.unrotated(self.block)
        return block._replace(x=block.x.selected(block.x.narrow_columns)).features().T
