"""From rows to the fitted function that a model keeps, which holds none of them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from msgspec import structs

from robreg.errors import FitError
from robreg.estimators.outlier_rule import OUTLIER_WEIGHT
from robreg.features.variable import matrices_of
from robreg.fitting.preparation import Prepared, Training
from robreg.fitting.result import Result, results
from robreg.fitting.selection import Selection
from robreg.fitting.summarising import summarise
from robreg.inference.conformal import Calibration, are_inverse_variances
from robreg.inference.fit import Fit
from robreg.inference.smearing import INVERTIBLE, smearing
from robreg.model.baseline import Baseline
from robreg.model.encoder import Encoder
from robreg.model.fitted import Fitted, SamplingLaw
from robreg.model.summary import Summary
from robreg.model.symmetric import SymmetricMatrix
from robreg.options import Options
from robreg.stores.store import Store
from robreg.tables.rows import Rows

CALIBRATION_ROWS = 6000


@contextmanager
def breakdowns_reported() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise FitError(f"The fit broke down ({error}). Try fewer features, or a penalty.") from error


@breakdowns_reported()
def fit_rows(
    store: Store[Rows], height: int, selection: Selection, options: Options, unlabelled: Store[Rows] | None = None
) -> Fitted:
    """`height` is about the number of rows. `unlabelled` holds the rows of --input-law."""
    result, without_doubtful = results(Training.of(store, height, selection, options, unlabelled), options)
    return frozen(result, summarise(result, without_doubtful))


def frozen(result: Result, summary: Summary) -> Fitted:
    training, prepared, fit = result.training, result.prepared, result.fit
    estimate = fit.estimate
    sample = estimate.rows.sample(CALIBRATION_ROWS)

    def calibration(weighted: bool) -> Calibration:
        learnt = Calibration.learn(estimate.rows, sample, estimate.theta, fit.stiffened, weighted)
        return structs.replace(learnt, log_spread=result.coordinates.slopes(learnt.log_spread))

    has_variances = training.roles.weights is not None and are_inverse_variances(sample, estimate.theta)
    transform = INVERTIBLE.get(training.roles.target.transforms)
    smeared = smearing(transform, fit.problem, estimate, fit.y_centre) if transform else None
    summary.notes.extend(smeared.notes() if smeared and result.options.tau is None else ())
    has_errors = any(coefficient.std_error for coefficient in summary.coefficients)
    return Fitted(
        encoder=prepared.encoder,
        slopes=result.slopes,
        null_slopes=result.function.null_slopes,
        reporting=prepared.reporting,
        law=_sampling_law(prepared, fit) if has_errors else None,
        rule=result.rule,
        calibration=calibration(weighted=False),
        weighted_calibration=calibration(weighted=True) if has_variances else None,
        smearing=smeared.correction if smeared else None,
        ranges=_rough_ranges(result, has_outliers=bool(summary.outliers.count)),
        nonnegative=training.profile.ranges[training.roles.target.name][0] >= 0,
        baseline=_baseline(training, prepared.encoder),
        summary=summary,
    )


def _sampling_law(prepared: Prepared, fit: Fit) -> SamplingLaw:
    to_slopes = prepared.problem.coordinates.slopes
    theta, covariance = fit.covariance.for_intervals()
    matrix = SymmetricMatrix(prepared.problem.coordinates.covariance(covariance))
    degrees = float(fit.covariance.degrees)
    by_column = np.full(len(prepared.encoder.centre), degrees)
    by_column[prepared.reporting.columns] = fit.covariance.degrees_of_terms
    return SamplingLaw(to_slopes(theta), matrix, degrees, by_column if by_column.min() < degrees else None)


def _baseline(training: Training, encoder: Encoder) -> Baseline | None:
    data = training.data
    missing = {name: count / (data.rows + data.dropped) for name, count in data.gaps.items()}
    sample = training.sample_as_read()
    missing |= {name: float(np.isnan(sample.numbers[name]).mean()) for name in encoder.recoding.numbers}
    missing |= {name: float(sample.labels[name].missing().mean()) for name in encoder.recoding.texts}
    return Baseline.learn(encoder.features, sample, missing)


def _rough_ranges(result: Result, has_outliers: bool) -> dict[str, tuple[float, float]]:
    """An extreme is one row's own value, so it is rounded outward. And under a robust loss, an outlier's −999 is no
    part of the range that the fit knows."""
    training, encoder, slopes, rule = result.training, result.prepared.encoder, result.slopes, result.rule
    sample = training.profile.sample
    variables = encoder.features.variables()
    names = [x.name for x in variables]
    low, high = np.reshape([training.profile.ranges[name] for name in names], (-1, 2)).T
    if has_outliers and rule.loss and variables:
        block = encoder.block(sample)
        heeded = (rule.weights(block, block.residuals(slopes)) >= OUTLIER_WEIGHT) & rule.keeps(block)
        if heeded.any():
            matrices = (each[:, heeded] for each in matrices_of(variables, sample))
            least, most = np.concatenate([(each.min(1), each.max(1)) for each in matrices], axis=1)
            unsampled = 2 * (most - least) * (len(sample) < training.data.rows)
            low = np.maximum(low, least - unsampled)
            high = np.minimum(high, most + unsampled)
    width = np.where(high > low, high - low, np.abs(high) + (high == 0))
    step = 10 ** np.floor(np.log10(width / 5))
    ends = zip((np.floor(low / step) * step).tolist(), (np.ceil(high / step) * step).tolist(), strict=True)
    return dict(zip(names, ends, strict=True))
