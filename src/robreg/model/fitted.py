"""One fitted function."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from msgspec import field

from robreg.design.block import Block
from robreg.design.family import Family
from robreg.errors import DataError
from robreg.estimators.outlier_rule import OutlierRule
from robreg.inference.covariance import student
from robreg.inference.dispersion import Dispersion
from robreg.inference.prediction import Calibration
from robreg.model.baseline import Baseline
from robreg.model.encoder import Encoder, Reporting
from robreg.model.summary import Summary
from robreg.numerics.linalg import LowRank, Matrix
from robreg.tables.rows import Rows
from robreg.types import Array, Record

NO_EVENTS = -0.5  # between the values that `zero_slopes` give
NEARLY_NEVER = -30.0  # on the log scale: an event where none was expected keeps a finite residual
TOO_LARGE = 1e200  # a row's squared length


class Covariance(Record, frozen=True):
    """What intervals and tests rest on. Under a penalty, it is that of the fit without the penalty."""

    slopes: Array
    packed: SymmetricMatrix = field(name="covariance")
    df: float = field(name="degrees")
    column_df: Array | None = field(name="column_degrees")  # where some slopes have fewer

    @property
    def matrix(self) -> Matrix:
        return self.packed.matrix

    def df_of(self, columns: Array) -> float:
        """For any combination of these slopes."""
        if self.column_df is None:
            return self.df
        return float(self.column_df[columns].min(initial=self.df))

    def half_width(self, variance: Array, coverage: float) -> Array:
        """Of Student's t interval."""
        standard_errors, _ = student(self.df_of(np.arange(len(self.slopes))), coverage, np.zeros(0))
        return np.asarray(standard_errors * np.sqrt(variance))


class Function(Record, frozen=True):
    """Its value is `encoder.y_centre` + (φ − `encoder.centre`)·`slopes`; under a log link, the exposure times the
    exponential of that.

    After those of φ, `slopes` has the effects of any absorbed levels.
    """

    encoder: Encoder
    slopes: Array
    null_slopes: Array | None  # give about zero to a row that the training rows determine, and others over 1 in size
    zero_slopes: Array | None  # give −1 or less to a row like those that had no events, and others 0

    @property
    def family(self) -> Family:
        return self.encoder.roles.family

    def values(self, rows: Rows) -> Array:
        return self.means(rows, self.encoder.products(rows, self.slopes)[0] + self.encoder.y_centre)

    def means(self, rows: Rows, predictors: Array) -> Array:
        """From values of the linear part."""
        offset = self.encoder.offset(rows)
        means = self.family.mean(predictors if offset is None else predictors + offset)
        return means if self.zero_slopes is None else np.where(self.is_zero(rows) & ~np.isnan(means), 0, means)

    def total(self, rows: Rows, weights: Array) -> Array:
        """The weighted sum of the values, and then its gradient with respect to the slopes of φ."""
        x = self.encoder.matrix(rows)
        means = self.means(rows, x.times(self.slopes) + self.encoder.y_centre)
        return np.concatenate([[weights @ means], x.total(weights * self.family.variance(means))])

    def is_zero(self, rows: Rows) -> Array:
        if self.zero_slopes is None:
            return np.zeros(len(rows), bool)
        return np.asarray(self.encoder.products(rows, self.zero_slopes)[0] < NO_EVENTS)

    def determines(self, rows: Rows) -> Array:
        """False where the training rows say nothing of a row's combination of known levels."""
        if self.null_slopes is None:
            return np.ones(len(rows), bool)
        return np.asarray(~(np.abs(self.encoder.products(rows, self.null_slopes)[0]) > 1) | self.is_zero(rows))


class Fitted(Function, frozen=True):
    """With all that is known of it. Its other vectors apply to φ − `encoder.centre` too."""

    reporting: Reporting
    covariance: Covariance | None = field(name="law")
    rule: OutlierRule
    calibration: Calibration
    weighted_calibration: Calibration | None  # for rows that have their weight, if that is an inverse variance
    dispersion: Dispersion | None  # None: not recorded
    smearing: float | None  # keeps the mean when a transform of the response is undone
    ranges: dict[str, tuple[float, float]]  # of each variable in training, rounded outward
    nonnegative: bool  # whether every response was
    baseline: Baseline | None  # None: too few rows, or not recorded
    summary: Summary

    @property
    def group(self) -> tuple[str, ...]:
        return tuple((self.summary.group or {}).values())

    @property
    def has_intervals_of_least_squares(self) -> bool:
        """The default had, in a model file of format version 2."""
        if self.covariance is None or self.summary.lam or not self.summary.truncation:
            return False
        return not np.allclose(self.covariance.slopes, self.slopes[: len(self.covariance.slopes)], atol=0)

    def known_covariance(self) -> Covariance:
        if self.covariance is not None:
            return self.covariance
        if any(coefficient.std_error for coefficient in self.summary.coefficients):
            raise DataError("This model was saved by robreg 0.1, which kept no covariance. Fit it again.")
        raise DataError("This fit has no standard errors. `robreg show` says why.")

    def predict(self, rows: Rows, coverage: float | None = None) -> Array:
        """(1, n) predictions, or with `coverage` (3, n): those, and the lower and upper ends of their intervals."""
        if not coverage:
            return self.values(rows)[None]
        weighted = self.weighted_calibration or self.calibration
        fitted, log_spread, weighted_log_spread = self.encoder.products(
            rows, self.slopes, self.calibration.log_spread, weighted.log_spread
        )
        fitted = self.means(rows, fitted)
        offsets = np.array(self.calibration.offsets(fitted, log_spread, coverage))
        noise = self.relative_noise(rows)
        if self.weighted_calibration:
            own = noise * np.array(weighted.offsets(fitted, weighted_log_spread, coverage))
            offsets = np.where(np.isnan(noise), offsets, own)
        offsets *= np.sqrt(self.family.variance(fitted))
        if not self.calibration.resolves(coverage):  # then it is at least as wide as the widest that is resolved
            half_width = self._t_half_width(rows, self.family.variance(fitted), noise, coverage)
            lower, upper = offsets
            offsets = np.array([np.minimum(lower, -half_width), np.maximum(upper, half_width)])
        found: Array = np.vstack([fitted, fitted + offsets]) + self.encoder.y_centre
        if self.nonnegative:  # a cost is never negative
            least = np.minimum(found[0], 0)
            found[1:] = found[1:].clip(min=least)
        return found

    def relative_noise(self, rows: Rows) -> Array:
        """Each row's, over that of a row of the mean weight. NaN if it lacks its weight."""
        if not self.weighted_calibration:
            return np.ones(len(rows))
        weights = self.encoder.weights(rows)
        return np.full(len(rows), np.nan) if weights is None else np.where(weights > 0, weights, np.nan) ** -0.5

    def mean_interval(self, rows: Rows, coverage: float) -> Array:
        """(2, n) ends of the confidence interval of the function at each row; NaN if the fit has no standard errors."""
        if self.covariance is None:
            return np.full((2, len(rows)), np.nan)
        centre, variance = self._moments(rows, self.covariance)
        half_width = self.covariance.half_width(variance, coverage)
        half_width[self.rests_on_withheld(rows)] = np.nan
        return self.means(rows, np.array([centre - half_width, centre + half_width]))

    def rests_on_withheld(self, rows: Rows) -> Array:
        """Whether each row has a term that rests on too few clusters, so that its variance is about zero."""
        probe = np.zeros(len(self.encoder.centre))
        if self.encoder.roles.cluster and "no_standard_errors" in self.summary.warning_codes:
            pairs = zip(self.reporting.columns, self.summary.coefficients, strict=True)
            withheld = [j for j, coefficient in pairs if coefficient.std_error is None]
            probe[withheld] = 2 + np.cos(withheld)  # any that do not cancel
        if not probe.any():
            return np.zeros(len(rows), bool)
        (centred,) = self.encoder.products(rows, probe)
        return np.asarray(~np.isclose(centred, -self.encoder.centre @ probe, rtol=1e-12, atol=0))

    def _t_half_width(self, rows: Rows, slope: Array, relative_noise: Array, coverage: float) -> Array:
        """t·√(s² + xᵀVx), which holds a new row if the noise is Gaussian; NaN if V is not known. `slope` is dμ/dη."""
        features = self.encoder.features
        df = self.summary.n - self.summary.effective_dimension
        if self.covariance is None or features.absorbed or features.kernel or df <= 0:
            return np.full(len(rows), np.nan)
        risk = self.summary.deviance or self.summary.kept_risk
        noise_variance = risk * self.summary.n / df * relative_noise**2 * slope
        _, variance = self._moments(rows, self.covariance)
        return self.covariance.half_width(noise_variance + variance * slope**2, coverage)

    def _moments(self, rows: Rows, covariance: Covariance) -> tuple[Array, Array]:
        """The function at each row, and its variance xᵀVx."""
        with np.errstate(all="ignore"):
            matrices = map(self.encoder.matrix, rows.slices(self.encoder.block_rows))
            centre, variance = np.hstack(
                [[x.times(covariance.slopes), x.quadratic_forms(covariance.matrix)] for x in matrices]
            )
        return centre + self.encoder.y_centre, variance.clip(min=0)

    def blocks(self, rows: Rows) -> Iterator[tuple[Array, Block]]:
        """The rows that have a response and a prediction: their positions, and their block, linearised at the fit."""
        size = self.encoder.block_rows
        for number, part in enumerate(rows.slices(size)):
            block = self.encoder.block(part)
            finite = block.squared_lengths() + np.square(block.residuals(self.slopes)) < TOO_LARGE
            if self.zero_slopes is not None:
                log_factor = np.where(block.y > 0, NEARLY_NEVER, -np.inf)
                block = self.family.less(block, np.where(self.is_zero(part), log_factor, 0))
            block = self.family.linearised(block, self.slopes)
            good = np.flatnonzero(finite & part.usable & (block.scaled_ones > 0) & self.determines(part))
            yield number * size + good, block if len(good) == len(part) else block.take(good)


# A covariance matrix, and its compact form in a model file.


class SymmetricMatrix:
    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    def packed(self) -> dict[str, Any]:
        """The roots of its diagonal, and the correlations below it, row by row. Or the parts of a `LowRank`."""
        matrix = self.matrix
        if isinstance(matrix, LowRank):
            factors = _encoded(np.array([matrix.left, matrix.right]))
            return {"deviations": [], "float_bytes": 8, "correlations": "", "low_rank": [matrix.d.tolist(), factors]}
        deviations = np.sqrt(matrix.diagonal().clip(min=0))
        unit = np.where(deviations > 0, deviations, 1)
        below = np.concatenate([row[:i] / unit[i] / unit[:i] for i, row in enumerate(matrix)])
        return {"deviations": deviations.tolist(), "float_bytes": 8, "correlations": _encoded(below)}

    @classmethod
    def unpacked(cls, deviations: list[float], float_bytes: int, correlations: str, low_rank: Any = None) -> Self:
        if low_rank:
            diagonal, factors = low_rank
            return cls(LowRank(np.array(diagonal), *_decoded(factors, float_bytes).reshape(2, len(diagonal), -1)))
        below = _decoded(correlations, float_bytes)
        size = len(deviations)
        if len(below) != size * (size - 1) // 2:
            raise ValueError("its covariance is incomplete")
        values = np.eye(size) / 2
        values[np.tri(size, k=-1, dtype=bool)] = below
        return cls((values + values.T) * np.outer(deviations, deviations))


def _encoded(values: Array) -> str:
    return b64encode(values.astype("<f8").tobytes()).decode()


def _decoded(text: str, float_bytes: int) -> Array:
    values = np.frombuffer(b64decode(text), f"<f{float_bytes}")
    if not np.isfinite(values).all():
        raise ValueError("its covariance is not finite")
    return values
