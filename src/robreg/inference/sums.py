"""The sums over all rows that the report of a fit needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from robreg.design.block import Block
from robreg.design.family import Family, poisson_deviance
from robreg.design.problem import Columns
from robreg.estimators.outlier_rule import OutlierRule
from robreg.inference.covariance import Errors, Meat, meat_sums
from robreg.inference.dependence import Succession
from robreg.numerics.linalg import TINY
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.summaries import Extent, Top
from robreg.types import Array

LISTED_ROWS = 1000
LEAST_UNFITTED_SHARE = 1e-3


class RowSet(NamedTuple):
    """Some rows: how many, their sums in the user's units, and the worst of them."""

    size: int
    response: float
    squares: float
    worst: Top

    @classmethod
    def of(cls, block: Block, r: Array, chosen: Array, response: Array) -> RowSet:
        if chosen.ndim > 1:  # a stack has a list of them
            has_any = enumerate(chosen.any(1).tolist())
            sets = [cls.of(block.member(k), r[k], chosen[k], response[k]) if has else NO_ROWS for k, has in has_any]
            return cast(RowSet, sets)
        at = chosen.nonzero()[0]
        if not len(at):
            return NO_ROWS
        at = at[block.counts[at] > 0]
        counts = block.counts[at]
        squares = np.square(block.misses(r)[at])
        worst = Top.of(LISTED_ROWS, np.abs(r[at]), block.row[at])
        return cls(len(at), float(counts @ response[at]), float(counts @ squares), worst)

    @property
    def rows(self) -> list[int]:
        return list(self.worst.records[0].astype(int).tolist())


NO_ROWS = RowSet(0, 0.0, 0.0, Top(LISTED_ROWS, np.zeros(0), np.zeros((1, 0))))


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
    def of(cls, block: Block, y: Array, misses: Array) -> Variation:
        weights = block.as_read.at_weight(block.counts)
        weighted = weights * y
        return cls(weights.sum(), weighted.sum(-1), np.vecdot(weighted, y), np.vecdot(weights * misses, misses))

    def r2(self, intercept: bool) -> float | None:
        """With no intercept, the variation is about zero, as in R."""
        variation = self.squares - (self.total**2 / self.weight if intercept else 0)
        return float(1 - self.unexplained / variation) if variation > 0 else None


class PowerSums(NamedTuple):
    """Sums in the user's units, which tell how a total of such rows varies."""

    predictions: float
    squares: float
    cubes: float
    fourth_powers: float

    @classmethod
    def of(cls, counts: Array, predictions: Array, misses: Array) -> PowerSums:
        squares = misses * misses
        counted = counts * squares
        return cls(predictions @ counts, counted.sum(-1), np.vecdot(counted, misses), np.vecdot(counted, squares))


class Sums(NamedTuple):
    response: float
    magnitude: float  # Σ |y|
    residual: float
    squares: float  # over all rows, in the user's units
    variation: Variation
    kept_variation: Variation
    kept_squares: float  # of the Pearson residuals of the rows not set aside
    deviance: float | None  # of those rows, under a link
    powers: PowerSums  # of their residuals
    predictions: Extent  # of those rows, with 0 for the others
    succession: Succession | tuple[()]
    held_out: Array | None  # under a penalty, Σ of the squared leave-one-out residuals, and of their squares
    leverage: Extent
    outliers: RowSet
    set_aside: RowSet
    doubtful: RowSet
    causes: tuple[Cause, ...]
    meat: Meat
    score: Array | None  # Σ score·x, of a regularised fit


@dataclass(frozen=True)
class Summing:
    """All that a block needs to give its `Sums`. It may travel to a worker."""

    theta: Array
    family: Family
    columns: Columns
    y_centre: float | Array
    rule: OutlierRule
    aims_at_mean: bool
    regulariser: Regulariser
    leverages: Callable[[Block], Array]
    score_leverages: Callable[[Block], Array] | None  # if the scores are those of another fit
    scores: Callable[[Block, Array], Array]
    errors: Errors
    typical_score: Array
    timed: Callable[[Block], Block] | None  # if the rows may follow each other in time
    residual_scale: float

    def of(self, block: Block) -> Sums:
        rule = self.rule
        block = self.family.linearised(block, self.theta)
        r = block.residuals(self.theta)
        kept = rule.keeps(block)
        doubtful = rule.is_doubtful(block) & kept
        weight = rule.weights(block, r) * kept
        used = block if kept.all() else block.weighted(kept)
        fit_weight = kept if self.aims_at_mean else weight
        leverage = score_leverage = np.minimum(self.leverages(block) * fit_weight, 1)
        if self.score_leverages:
            score_leverage = np.minimum(self.score_leverages(block) * fit_weight, 1)
        if (absorbed := self.columns.absorbed) and absorbed.leverages:
            of_effects = block.at_weight(absorbed.leverages(block.x))
            score_leverage = (score_leverage + of_effects * fit_weight).clip(max=1)
        centred = self.columns.response(block)
        y = centred + self.y_centre
        misses = block.misses(r)
        scores = self.scores(block, r)
        variation = Variation.of(block, centred, misses)
        predictions = (y - misses) * kept
        return Sums(
            response=y @ block.counts,
            magnitude=np.abs(y) @ block.counts,
            residual=misses @ block.counts,
            squares=np.square(misses) @ block.counts,
            variation=variation,
            kept_variation=variation if used is block else Variation.of(used, centred, misses),
            kept_squares=np.vecdot(used.counts * r, r),
            deviance=None if self.family.is_linear else _deviance(used, predictions),
            powers=PowerSums.of(used.counts, predictions, misses * kept),
            predictions=Extent.of(predictions * (block.counts > 0)),
            succession=Succession.of(self.timed(used), r, self.residual_scale) if self.timed else (),
            held_out=_held_out(used, r, leverage) if self.regulariser.lam else None,
            leverage=Extent.of(leverage),
            outliers=RowSet.of(block, r, rule.stands_out(r, weight) | doubtful, y),
            set_aside=RowSet.of(block, r, ~kept, y),
            doubtful=RowSet.of(block, r, doubtful, y),
            causes=_causes(block, r, doubtful | ~kept, rule, self.columns) if rule.windows or rule.doubts else (),
            meat=meat_sums(used, scores, score_leverage, self.errors, self.typical_score),
            score=used.total(scores) if self.regulariser else None,
        )


def _deviance(block: Block, predictions: Array) -> float:
    source = block.as_read
    return float(source.at_weight(block.counts) @ poisson_deviance(source.y, predictions.clip(min=TINY)))


def _held_out(block: Block, r: Array, leverage: Array) -> Array:
    unfitted = (1 - leverage).clip(min=LEAST_UNFITTED_SHARE)
    squares = (r * (block.counts > 0) / unfitted) ** 2
    return np.array([block.counts @ squares, block.counts @ np.square(squares)])


def _causes(block: Block, r: Array, suspects: Array, rule: OutlierRule, columns: Columns) -> tuple[Cause, ...]:
    """For the rows set aside or in doubt. Each is put down to the first window that it is outside."""
    suspects = suspects & (block.counts > 0)
    block, r = block.take(suspects), r[suspects]
    causes = []
    for window in rule.windows + rule.doubts:
        outside = ~window.holds(window.values(block))
        rows, block = block.take(outside), block.take(~outside)
        values = columns.response(rows) if window.of_residual else window.values(rows)
        misses = np.log(np.abs(r[outside]) + 1e-300).sum()
        r = r[~outside]
        causes.append(Cause(len(values), Extent.of(values), misses))
    return tuple(causes)
