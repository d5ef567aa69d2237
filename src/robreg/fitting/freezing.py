"""From rows to the fitted function that a model keeps, which holds none of them."""

import numpy as np
from msgspec import structs

from robreg.estimators.outlier_rule import OUTLIER_WEIGHT
from robreg.features import and_their_columns, matrices_of
from robreg.fitting.preparation import Prepared, Training
from robreg.inference.dispersion import Dispersion
from robreg.inference.prediction import INVERTIBLE, Calibration, are_inverse_variances, smearing
from robreg.model.baseline import Baseline, Histogram, histograms_of
from robreg.model.fitted import Covariance, Fitted, Function, SymmetricMatrix
from robreg.model.summary import Summary
from robreg.numerics.summaries import Extent
from robreg.tables.rows import Rows
from robreg.types import Array
lazy from robreg.fitting.result import Result

CALIBRATION_ROWS = 6000


def frozen(result: Result, summary: Summary) -> Fitted:
    training, prepared, fit = result.training, result.prepared, result.fit
    estimate = fit.estimate
    transform = INVERTIBLE.get(training.roles.target.transforms)
    smeared = smearing(transform, fit.problem, estimate, prepared.encoder.y_centre) if transform else None
    summary.notes.extend(smeared.notes() if smeared and result.options.tau is None else ())
    has_errors = any(coefficient.std_error for coefficient in summary.coefficients)
    return Fitted(
        encoder=prepared.encoder,
        slopes=result.slopes,
        null_slopes=result.function.null_slopes,
        zero_slopes=result.function.zero_slopes,
        reporting=prepared.reporting,
        covariance=result.covariance if has_errors else None,
        rule=result.rule,
        calibration=result.calibration,
        weighted_calibration=calibration(result, weighted=True) if has_variances(result) else None,
        dispersion=result.dispersion,
        smearing=smeared.correction if smeared else None,
        ranges=result.ranges,
        nonnegative=training.profile.ranges[training.roles.target.name][0] >= 0,
        baseline=_baseline(result),
        summary=summary,
    )


def has_variances(result: Result) -> bool:
    """Whether the rows have weights that their noise follows."""
    encoder, estimate = result.prepared.encoder, result.estimate
    if encoder.roles.weights is None:
        return encoder.noise is not None
    return are_inverse_variances(estimate.rows.sample(CALIBRATION_ROWS), estimate.theta)


def dispersion(result: Result) -> Dispersion | None:
    """Only where the covariance covers the whole function."""
    if result.prepared.absorption or not result.has_error.any():
        return None
    sample = result.fit.linearised(result.estimate.rows.sample(CALIBRATION_ROWS))
    learnt = Dispersion.learn(result.fit, sample, has_variances(result))
    return structs.replace(learnt, slopes=result.coordinates.slopes(learnt.slopes))


def calibration(result: Result, weighted: bool = False) -> Calibration:
    rows = result.fit.estimate.rows
    learnt = Calibration.learn(
        rows,
        result.fit.linearised(rows.sample(CALIBRATION_ROWS)),
        result.estimate.theta,
        result.fit.stiffened,
        weighted,
    )
    return structs.replace(learnt, log_spread=result.coordinates.slopes(learnt.log_spread))


def slopes_covariance(result: Result) -> Covariance:
    prepared, fit = result.prepared, result.fit
    to_slopes = prepared.problem.coordinates.slopes
    theta, covariance = fit.sandwich.for_intervals()
    matrix = SymmetricMatrix(prepared.problem.coordinates.covariance(covariance))
    df = float(fit.sandwich.df)
    by_column = np.full(len(prepared.encoder.centre), df)
    by_column[prepared.reporting.columns] = fit.sandwich.df_of_terms
    return Covariance(to_slopes(theta), matrix, df, by_column if by_column.min() < df else None)


def histograms(result: Result) -> dict[str, Histogram]:
    numbers = result.training.sample_as_read.numbers
    return histograms_of({name: numbers[name] for name in result.prepared.encoder.features.watched if name in numbers})


def _baseline(result: Result) -> Baseline | None:
    training, encoder = result.training, result.prepared.encoder
    data = training.data
    missing = {name: count / (data.rows + data.dropped) for name, count in data.gaps.items()}
    sample = training.sample_as_read
    missing |= {name: float(np.isnan(sample.numbers[name]).mean()) for name in encoder.recoding.numbers}
    missing |= {name: float(sample.labels[name].missing().mean()) for name in encoder.recoding.texts}
    return Baseline.learn(encoder.features, sample, missing, result.histograms)


def rough_ranges(result: Result) -> dict[str, tuple[float, float]]:
    """An extreme is one row's own value, so it is rounded outward. And under a robust loss, an outlier's −999 is no
    part of the range that the fit knows."""
    training, encoder, slopes, rule = result.training, result.prepared.encoder, result.slopes, result.rule
    sample = training.profile.sample
    variables = and_their_columns(encoder.features.variables())
    names = [x.name for x in variables]
    low, high = np.reshape([training.profile.ranges[name] for name in names], (-1, 2)).T
    if result.fit.sums.outliers.size and rule.loss and variables:
        block = encoder.roles.family.linearised(encoder.block(sample), slopes)
        heeded = (rule.weights(block, block.residuals(slopes)) >= OUTLIER_WEIGHT) & rule.keeps(block)
        if heeded.any():
            matrices = (each[:, heeded] for each in matrices_of(variables, sample))
            least, most = np.concatenate([(each.min(1), each.max(1)) for each in matrices], axis=1)
            unsampled = 2 * (most - least) * (len(sample) < training.data.rows)
            low = np.maximum(low, least - unsampled)
            high = np.minimum(high, most + unsampled)
    return dict(zip(names, map(tuple, rounded_outward(low, high).tolist()), strict=True))


def rounded_outward(low: Array, high: Array) -> Array:
    width = np.where(high > low, high - low, np.abs(high) + (high == 0))
    step = 10 ** np.floor(np.log10(width / 5))
    ends = np.stack([-low, high], axis=-1)
    digit = 10 ** np.floor(np.log10(np.where(ends, np.abs(ends), 1)))  # an end near zero keeps one
    step = np.minimum(step[..., None], digit)
    return np.asarray(np.ceil(ends / step) * step * [-1, 1] + 0.0)


# The combinations of levels that no training row bears on, such as an empty cell of an interaction.

RANDOM_FACTORS = (1.0, 2.0)  # of the null vectors, so that a row's parts in several do not cancel
ROUNDING_MARGIN = 1000  # over the most that the null slopes give a training row
LEAST_TOLERANCE = 1e-8


def null_slopes(training: Training, prepared: Prepared, function: Function) -> Array | None:
    """Slopes that give every training row zero, and a row that the fit cannot determine over 1 in size.

    A number that was left out as collinear is no part of them: the fit says that it takes its slope as zero.
    """
    coordinates = prepared.problem.coordinates
    absorption = prepared.absorption
    if not (coordinates.collinear or absorption):
        return None
    of_levels = np.isin(list(coordinates.collinear), prepared.encoder.features.level_columns)
    factors = np.random.default_rng(0).uniform(*RANDOM_FACTORS, len(of_levels))
    slopes = coordinates.null_space() @ (factors * of_levels)
    if absorption:
        effects = absorption.disconnection
        if of_levels.any():
            effects = effects + absorption.effects(slopes * coordinates.spread) - absorption.effects(0 * slopes)
        slopes = np.concatenate([slopes, effects])
    if not slopes.any():
        return None
    encoder = prepared.encoder

    def sizes(rows: Rows) -> Extent:
        return Extent.of(np.abs(encoder.products(rows, slopes)[0][~function.is_zero(rows)]))

    rounding = training.rows.reduce(sizes)
    tolerance = max(ROUNDING_MARGIN * rounding.high, LEAST_TOLERANCE)
    return np.asarray(slopes / tolerance)
