"""From a prediction of a transformed response to the mean of the response itself (Duan's smearing, 1983).

Under a logarithm, the mean is exp(prediction) times a factor, Σy / Σexp(prediction). That is the mean of exp(residual)
with each row weighted by its size, which keeps the total even if the noise changes with the prediction. Under a square
root, the mean is the square plus a constant.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators.estimate import Estimate
from robreg.estimators.outlier_rule import OUTLIER_WEIGHT
from robreg.numerics.scales import quantiles
from robreg.wording import counted, percent

FENCE = 1.5  # interdecile ranges beyond a decile, where gross errors start: 5.1 deviations of Gaussian noise
FENCE_ROWS = 6000
NOTABLE_SHARE = 0.05  # of the total, in the rows that are left out


@dataclass(frozen=True)
class Logarithm:
    """Of y + `shift`. Times `unit`, it is the natural one."""

    unit: float = 1.0
    shift: float = 0.0

    def inverse(self, values: Array) -> Array:
        return np.asarray(np.exp(self.unit * values) - self.shift)

    def mean(self, fitted: Array, smearing: float) -> Array:
        return np.asarray(smearing * np.exp(self.unit * fitted) - self.shift)

    def corrections(self, fitted: Array, r: Array) -> Array:
        """The smearing that would make each row's mean its response."""
        return np.asarray(np.exp(self.unit * r))

    def weights(self, fitted: Array) -> Array:
        return np.asarray(np.exp(self.unit * fitted))


class SquareRoot:
    def inverse(self, values: Array) -> Array:
        return np.asarray(np.square(np.maximum(values, 0)))

    def mean(self, fitted: Array, smearing: float) -> Array:
        return np.maximum(self.inverse(fitted) + smearing, 0)

    def corrections(self, fitted: Array, r: Array) -> Array:
        corrections: Array = self.inverse(fitted + r) - self.inverse(fitted)
        return corrections

    def weights(self, fitted: Array) -> Array:
        return np.ones(len(fitted))


Transform = Logarithm | SquareRoot
INVERTIBLE: dict[tuple[str, ...], Transform] = {
    ("log",): Logarithm(),
    ("log10",): Logarithm(unit=np.log(10)),
    ("log1p",): Logarithm(shift=1),
    ("sqrt",): SquareRoot(),
}


class Smearing(NamedTuple):
    correction: float
    left_out: float  # rows
    share: float  # theirs, of the response's total

    def notes(self) -> Iterator[str]:
        if self.share > NOTABLE_SHARE:
            yield (
                f"--scale original keeps the total without {counted(self.left_out, 'row')} far from the fit, "
                f"which hold {percent(self.share)} of it."
            )


class _Sums(NamedTuple):
    corrections: float
    weight: float
    left_out: float
    left_out_size: float
    size: float


def smearing(transform: Transform, problem: Problem, estimate: Estimate, y_centre: float) -> Smearing:
    """Over all rows but the gross errors, whose residuals lie beyond the fences of the rows that the fit heeds.

    A response of zero is no error and sets no fence: where most are zero, the others would all look gross.
    """
    zero_stays_zero = not transform.inverse(np.zeros(1)).any()

    def parts(block: Block) -> tuple[Array, Array, Array]:
        """The predictions, the residuals, and where the response is zero."""
        response = problem.columns.response(block) + y_centre
        r = block.y - block.x.times(estimate.theta)
        return response - r, r, zero_stays_zero & (np.abs(response) <= problem.zero_tolerance)

    sample = problem.sample(FENCE_ROWS)
    _, r, zero = parts(sample)
    usual = next(rows for rows in (~zero & _heeded(estimate, sample), ~zero, zero) if rows.any())

    def fences(residuals: Array) -> tuple[float, float]:
        low, high = quantiles(residuals[usual], sample.counts[usual], np.array([0.1, 0.9]))
        reach = FENCE * (high - low) + problem.zero_tolerance
        return low - reach, high + reach

    plain = fences(r)
    weighted = fences(sample.scaled(r))  # a row of little weight may be far off and no error

    def sums(block: Block) -> _Sums:
        fitted, r, zero = parts(block)
        inside = zero | _within(r, *plain) | _within(block.scaled(r), *weighted)
        weights = block.counts[inside] * transform.weights(fitted[inside])
        sizes = block.counts * np.abs(transform.inverse(fitted + r))
        return _Sums(
            corrections=weights @ transform.corrections(fitted[inside], r[inside]),
            weight=weights.sum(),
            left_out=block.counts @ ~inside,
            left_out_size=sizes @ ~inside,
            size=sizes.sum(),
        )

    found = problem.reduce(sums)
    return Smearing(float(found.corrections / found.weight), found.left_out, found.left_out_size / found.size)


def _within(values: Array, low: float, high: float) -> Array:
    return np.asarray((values >= low) & (values <= high))


def _heeded(estimate: Estimate, block: Block) -> Array:
    rule = estimate.rule
    if rule is None:
        return np.ones(len(block.y), bool)
    return rule.keeps(block) & (rule.weights(block, block.residuals(estimate.theta)) >= OUTLIER_WEIGHT)
