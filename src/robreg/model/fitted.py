"""One fitted function."""

from collections.abc import Iterator

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.errors import DataError
from robreg.estimators.outlier_rule import OutlierRule
from robreg.inference.conformal import Calibration
from robreg.model.encoder import Encoder, Reporting
from robreg.model.summary import Summary
from robreg.model.symmetric import SymmetricMatrix
from robreg.record import Record
from robreg.tables.rows import Rows

TOO_LARGE = 1e200  # a row's squared length


class SamplingLaw(Record, frozen=True):
    """What intervals and tests rest on. Under a penalty, it is the law of the fit without the penalty."""

    slopes: Array
    covariance: SymmetricMatrix
    degrees: float  # of freedom


class Fitted(Record, frozen=True):
    """Its prediction is `encoder.y_centre` + (φ − `encoder.centre`)·`slopes`. Its other vectors apply to that too.

    After those of φ, `slopes` has the effects of any absorbed levels.
    """

    encoder: Encoder
    slopes: Array
    reporting: Reporting
    law: SamplingLaw | None
    rule: OutlierRule
    calibration: Calibration
    ranges: dict[str, tuple[float, float]]  # of each variable in training, rounded outward
    nonnegative: bool  # whether every response was
    summary: Summary

    @property
    def group(self) -> tuple[str, ...]:
        return tuple((self.summary.group or {}).values())

    def sampling_law(self) -> SamplingLaw:
        if self.law is not None:
            return self.law
        if any(coefficient.std_error for coefficient in self.summary.coefficients):
            raise DataError("This model was saved by robreg 0.1, which kept no covariance. Fit it again.")
        raise DataError("This fit has no standard errors. `robreg show` says why.")

    def predict(self, rows: Rows, coverage: float | None = None) -> Array:
        """(1, n) predictions, or with `coverage` (3, n): those, and the lower and upper ends of their intervals."""
        vectors = (self.slopes, self.calibration.log_spread) if coverage else (self.slopes,)
        with np.errstate(all="ignore"):
            matrices = map(self.encoder.matrix, rows.slices(self.encoder.block_rows))
            parts = [np.array([x.times(vector) for vector in vectors]) for x in matrices]
        fitted, *log_spread = np.hstack(parts)
        if not coverage:
            return np.array([fitted + self.encoder.y_centre])
        lower, upper = self.calibration.offsets(fitted, log_spread[0], coverage)
        found: Array = np.array([fitted, fitted + lower, fitted + upper]) + self.encoder.y_centre
        if self.nonnegative:  # a cost is never negative
            found[1:] = np.maximum(found[1:], np.minimum(found[0], 0))
        return found

    def blocks(self, rows: Rows) -> Iterator[tuple[Array, Block]]:
        """The rows that have a response and a prediction: their positions, and their block."""
        size = self.encoder.block_rows
        for number, part in enumerate(rows.slices(size)):
            block = self.encoder.block(part)
            finite = block.x.quadratic_forms() + np.square(block.residuals(self.slopes)) < TOO_LARGE
            good = np.flatnonzero(finite & part.usable & (block.sqrt_weight > 0))
            yield number * size + good, block if len(good) == len(part) else block.take(good)
