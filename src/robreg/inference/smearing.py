"""From a prediction of a transformed response to the mean of the response itself (Duan's smearing, 1983).

Under a logarithm, the mean is exp(prediction) times a factor, Σy / Σexp(prediction). That is the mean of exp(residual)
with each row weighted by its size, which keeps the total even if the noise changes with the prediction. Under a square
root, the mean is the square plus a constant.
"""

from dataclasses import dataclass

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.estimate import Estimate
from robreg.estimators.outlier_rule import OUTLIER_WEIGHT
from robreg.numerics.scales import quantiles

FENCE = 1.5  # interdecile ranges beyond a decile, where gross errors start: 5.1 deviations of Gaussian noise
FENCE_ROWS = 6000
LARGEST_WEIGHT = 0.99  # the quantile of the predictions from which a row's size counts no further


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

    def weights(self, below_largest: Array) -> Array:
        return np.asarray(np.exp(self.unit * below_largest))


class SquareRoot:
    def inverse(self, values: Array) -> Array:
        return np.asarray(np.square(np.maximum(values, 0)))

    def mean(self, fitted: Array, smearing: float) -> Array:
        return np.maximum(self.inverse(fitted) + smearing, 0)

    def corrections(self, fitted: Array, r: Array) -> Array:
        corrections: Array = self.inverse(fitted + r) - self.inverse(fitted)
        return corrections

    def weights(self, below_largest: Array) -> Array:
        return np.ones(len(below_largest))


Transform = Logarithm | SquareRoot
INVERTIBLE: dict[tuple[str, ...], Transform] = {
    ("log",): Logarithm(),
    ("log10",): Logarithm(unit=np.log(10)),
    ("log1p",): Logarithm(shift=1),
    ("sqrt",): SquareRoot(),
}


def smearing(transform: Transform, design: Design, estimate: Estimate, y_centre: float) -> float:
    """Over all rows but the gross errors, whose residuals lie beyond the fences of the rows that the fit heeds.

    A response of zero is no error and sets no fence: where most are zero, the others would all look gross.
    """
    zero_stays_zero = not transform.inverse(np.zeros(1)).any()

    def parts(block: Block) -> tuple[Array, Array, Array]:
        """The predictions, the residuals, and where the response is zero."""
        response = design.columns.response(block) + y_centre
        r = block.residuals(estimate.theta) / block.sqrt_weight
        return response - r, r, zero_stays_zero & (np.abs(response) <= design.zero_tolerance)

    sample = design.sample(FENCE_ROWS)
    fitted, r, zero = parts(sample)
    usual = next(rows for rows in (~zero & _heeded(estimate, sample), ~zero, zero) if rows.any())
    low, high = quantiles(r[usual], sample.counts[usual], np.array([0.1, 0.9]))
    reach = FENCE * (high - low) + design.zero_tolerance
    (largest,) = quantiles(fitted, sample.counts, np.array([LARGEST_WEIGHT]))

    def sums(block: Block) -> tuple[Array, Array]:
        fitted, r, zero = parts(block)
        inside = zero | ((r >= low - reach) & (r <= high + reach))
        weights = block.counts[inside] * transform.weights(np.minimum(fitted[inside] - largest, 0))
        return np.asarray(weights @ transform.corrections(fitted[inside], r[inside])), np.asarray(weights.sum())

    total, weight = design.reduce(sums)
    return float(total / weight)


def _heeded(estimate: Estimate, block: Block) -> Array:
    rule = estimate.rule
    if rule is None:
        return np.ones(len(block.y), bool)
    return rule.keeps(block) & (rule.weights(block, block.residuals(estimate.theta)) >= OUTLIER_WEIGHT)
