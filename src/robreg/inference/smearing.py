"""From a prediction of a transformed response to the mean of the response itself (Duan's smearing, 1983).

Under a logarithm, the mean is exp(prediction) times a factor, Σy / Σexp(prediction). That is the mean of exp(residual)
with each row weighted by its size, which keeps the total even if the noise changes with the prediction. Under a square
root, the mean is the square plus a constant.
"""

from dataclasses import dataclass

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.estimators.estimate import Estimate
from robreg.estimators.outlier_rule import OUTLIER_WEIGHT
from robreg.numerics.scales import quantiles

FENCE = 1.5  # interdecile ranges beyond a decile, where gross errors start: 5.1 deviations of Gaussian noise
LARGEST_WEIGHT = 0.99  # the quantile of the predictions from which a row's size counts no further


@dataclass(frozen=True)
class Logarithm:
    """Of y + `shift`. Times `unit`, it is the natural one."""

    unit: float = 1.0
    shift: float = 0.0

    def inverse(self, values: Array) -> Array:
        return np.exp(self.unit * values) - self.shift

    def mean(self, fitted: Array, smearing: float) -> Array:
        return smearing * np.exp(self.unit * fitted) - self.shift

    def corrections(self, fitted: Array, r: Array) -> Array:
        """The smearing that would make each row's mean its response."""
        return np.exp(self.unit * r)

    def weights(self, below_largest: Array) -> Array:
        return np.exp(self.unit * below_largest)


class SquareRoot:
    def inverse(self, values: Array) -> Array:
        return np.square(np.maximum(values, 0))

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


def smearing(transform: Transform, estimate: Estimate, sample: Block, y_centre: float) -> float:
    """Over the rows that the fit heeds, less those beyond the fences. `sample` sets the limits."""

    def parts(block: Block) -> tuple[Array, Array, Array]:
        """The predictions, residuals and counts of the rows heeded."""
        r = block.residuals(estimate.theta)
        heeded = block.counts > 0
        if estimate.rule:
            heeded &= estimate.rule.weights(block, r) >= OUTLIER_WEIGHT
        r = r / block.sqrt_weight
        fitted = estimate.rows.columns.response(block) - r + y_centre
        return fitted[heeded], r[heeded], block.counts[heeded]

    fitted, r, counts = parts(sample)
    low, high = quantiles(r, counts, np.array([0.1, 0.9]))
    reach = FENCE * (high - low) + estimate.rows.zero_tolerance
    (largest,) = quantiles(fitted, counts, np.array([LARGEST_WEIGHT]))

    def sums(block: Block) -> tuple[Array, Array]:
        fitted, r, counts = parts(block)
        inside = (r >= low - reach) & (r <= high + reach)
        weights = counts[inside] * transform.weights(np.minimum(fitted[inside] - largest, 0))
        return np.asarray(weights @ transform.corrections(fitted[inside], r[inside])), np.asarray(weights.sum())

    total, weight = estimate.rows.reduce(sums)
    return float(total / weight)
