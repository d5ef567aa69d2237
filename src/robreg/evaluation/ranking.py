"""Methods ranked by their held-out risk.

Rows are scored by squared error, so that missing the mean is never rewarded. A few rows cannot decide the ranking:
each difference of two losses goes through the paper's ψ, with α so small that it cuts only the largest few.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.errors import DataError
from robreg.model.summary import finite
from robreg.numerics.losses import truncation
from robreg.numerics.scales import catoni_level
from robreg.numerics.summaries import Top
from robreg.stores.store import Store

CUT_ROWS = 3  # about how many differences ψ cuts
MIN_ROWS = 3
MIN_THRESHOLD = 1e-300  # for a method whose losses are those of the first


@dataclass(frozen=True)
class HeldOut:
    """Rows that every method predicted without having seen them."""

    counts: Array
    sqrt_weight: Array
    y: Array
    residuals: Array  # methods × rows

    @property
    def nbytes(self) -> int:
        return self.counts.nbytes + self.sqrt_weight.nbytes + self.y.nbytes + self.residuals.nbytes

    def losses(self) -> Array:
        losses: Array = np.square(self.residuals * self.sqrt_weight)
        return losses


class _Sums(NamedTuple):
    """Over the rows. A difference is a method's loss minus the first method's."""

    n: float
    y: float
    first_loss: float
    # For each method:
    residuals: Array
    absolute_residuals: Array
    squared_differences: Array
    largest_differences: tuple[Top, ...]


def ranked(held_out: Store[HeldOut], names: list[str]) -> tuple[list[dict[str, Any]], float]:
    """Each method's scores, the best first, and the number of rows scored."""
    sums = held_out.reduce(_sums)
    if sums.n < MIN_ROWS:
        raise DataError("Too few held-out rows have a prediction to compare the methods.")
    mean, covariance = _mean_differences(held_out, sums)
    best = int(mean.argmin())
    variances = covariance.diagonal() - 2 * covariance[best] + covariance[best, best]  # of the gaps to the best
    std_errors = np.sqrt(np.maximum(variances, 0))
    ranking = [
        {
            "method": names[k],
            "status": "converged",
            "risk": finite(max(sums.first_loss / sums.n + mean[k], 0)),
            "difference": finite(mean[k] - mean[best]),
            "std_error": finite(std_errors[k]),
            "mae": finite(sums.absolute_residuals[k] / sums.n),
            "total_ratio": finite(1 - sums.residuals[k] / sums.y) if sums.y else None,
        }
        for k in np.argsort(mean, kind="stable")
    ]
    return ranking, sums.n


def _sums(part: HeldOut) -> _Sums:
    losses = part.losses()
    differences = losses - losses[0]
    return _Sums(
        n=part.counts.sum(),
        y=float(part.y @ part.counts),
        first_loss=losses[0] @ part.counts,
        residuals=part.residuals @ part.counts,
        absolute_residuals=np.abs(part.residuals) @ part.counts,
        squared_differences=np.square(differences) @ part.counts,
        largest_differences=tuple(Top.of(2 * CUT_ROWS, np.abs(row), part.counts) for row in differences),
    )


def _mean_differences(held_out: Store[HeldOut], sums: _Sums) -> tuple[Array, Array]:
    """For each method the mean of ψ(α·difference)/α, and the covariance of those means."""
    thresholds = [
        catoni_level(largest.keys, largest.records[0], squares, CUT_ROWS)
        for largest, squares in zip(sums.largest_differences, sums.squared_differences, strict=True)
    ]
    inverse_alpha = np.maximum(2 * np.array(thresholds)[:, None], MIN_THRESHOLD)

    def moments(part: HeldOut) -> tuple[Array, Array]:
        losses = part.losses()
        truncated = truncation((losses - losses[0]) / inverse_alpha) * inverse_alpha
        return truncated @ part.counts, (truncated * part.counts) @ truncated.T

    mean, second_moment = (total / sums.n for total in held_out.reduce(moments))
    return mean, (second_moment - np.outer(mean, mean)) / (sums.n - 1)
