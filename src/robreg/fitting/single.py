"""One fit, from rows to a fitted function: design, estimator, inference."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from robreg.arrays import Array
from robreg.errors import DataError, FitError
from robreg.estimators.estimate import Estimate
from robreg.estimators.outlier_rule import OUTLIER_WEIGHT, OutlierRule
from robreg.estimators.regularisation import Regularisation
from robreg.estimators.screen.verdict import Verdict
from robreg.fitting import absorbing
from robreg.fitting.constraints import Constraints
from robreg.fitting.doubt import changes_the_answer
from robreg.fitting.imputing import notes_on
from robreg.fitting.preparation import Prepared, Training
from robreg.fitting.selection import Selection
from robreg.fitting.summarising import summarise
from robreg.fitting.undetermined import null_slopes
from robreg.fitting.wide import narrowed
from robreg.inference.conformal import Calibration, are_inverse_variances
from robreg.inference.diagnostics import Diagnostics, diagnose
from robreg.inference.smearing import INVERTIBLE, smearing
from robreg.methods import METHODS
from robreg.model.baseline import Baseline
from robreg.model.encoder import Encoder
from robreg.model.fitted import Fitted, SamplingLaw
from robreg.model.summary import Summary
from robreg.model.symmetric import SymmetricMatrix
from robreg.numerics.lowrank import Matrix
from robreg.numerics.region import Region
from robreg.options import Options
from robreg.stores.store import Store
from robreg.tables.rows import Rows

CALIBRATION_ROWS = 6000


def fit_rows(
    store: Store[Rows], height: int, selection: Selection, options: Options, unlabelled: Store[Rows] | None = None
) -> Fitted:
    """`height` is about the number of rows. `unlabelled` holds the rows of --input-law."""
    try:
        return _fit(Training.of(store, height, selection, options, unlabelled), options)
    except np.linalg.LinAlgError as error:
        raise FitError(f"The fit broke down ({error}). Try fewer features, or a penalty.") from error


class _Solution(NamedTuple):
    """A fit before any inference."""

    prepared: Prepared
    constraints: Constraints
    estimate: Estimate

    @classmethod
    def of(cls, prepared: Prepared, options: Options) -> _Solution:
        constraints = Constraints.parse(options.constraint or (), prepared)
        estimate = _estimate(prepared, constraints, options)
        return cls(narrowed(prepared, estimate.subspace) if estimate.subspace else prepared, constraints, estimate)

    def slopes(self) -> Array:
        """Those of φ, and then any absorbed effects."""
        coordinates = self.prepared.coordinates
        slopes = coordinates.slopes(self.estimate.theta)
        if absorption := self.prepared.absorption:
            return np.concatenate([slopes, absorption.effects(slopes * coordinates.spread)])
        return slopes


def _fit(training: Training, options: Options) -> Fitted:
    """If rows are in doubt, the fit is made both with and without them."""
    prepare = absorbing.prepare if options.absorb else METHODS[options.method].load_preparation()
    prepared: Prepared = prepare(training, options)
    solution = _Solution.of(prepared, options)
    estimate = solution.estimate
    if not (estimate.rule and estimate.verdict.doubts):
        return _described(training, options, solution)
    dropping = _dropping_doubts(training, options, prepared, estimate.verdict)
    without = _described(training, options, _Solution.of(dropping, options))
    if not changes_the_answer(training, solution.slopes(), without):
        rule = structs.replace(estimate.rule, doubts=())
        estimate = replace(estimate, rule=rule, verdict=Verdict(estimate.verdict.errors))
        return _described(training, options, solution._replace(estimate=estimate))
    return without if options.drop_doubtful else _described(training, options, solution, without.summary)


def _dropping_doubts(training: Training, options: Options, prepared: Prepared, verdict: Verdict) -> Prepared:
    """Absorbed effects are those of the rows kept, so they are fitted again."""
    if prepared.absorption:
        return absorbing.prepare(training, options, prepared.absorption.verdict.dropping_doubts())
    return replace(prepared, arguments=prepared.arguments | {"verdict": verdict.dropping_doubts()})


def _described(
    training: Training, options: Options, solution: _Solution, without_doubtful: Summary | None = None
) -> Fitted:
    method = METHODS[options.method]
    prepared, constraints, estimate = solution
    design = prepared.design

    kind = options.errors
    may_be_serial = bool(training.clock) and options.chooses_errors
    if options.absorb and kind == "robust":  # with few rows in a level, HC3 would overstate the variance twofold
        kind = "hc1"
    aims_at_mean = method.aims_at == "the mean"

    def to_user() -> Matrix:
        """A wide fit reports no errors, and its terms are too many."""
        return np.eye(design.p) if prepared.wide else prepared.to_user

    y_centre = prepared.encoder.y_centre
    diagnostics = diagnose(design, estimate, kind, y_centre, aims_at_mean, to_user, options.lags, may_be_serial)  # type: ignore[arg-type]
    if diagnostics.covariance.clusters == 1:
        among = " among the rows not set aside. --keep-all keeps them" if diagnostics.sums.set_aside.size else ""
        names = " or ".join(training.roles.clusters)
        raise DataError(f"--cluster needs at least two clusters, and {names} has one{among}.")
    if estimate.rule is None and diagnostics.sums.kept_squares <= design.n * (10 * design.zero_tolerance) ** 2:
        estimate = estimate.as_exact()
    summary = summarise(training, prepared, options, constraints, estimate, diagnostics)
    if without_doubtful:
        other = {each.term: each.estimate for each in without_doubtful.coefficients}
        summary.without_doubtful = [other.get(term) for term in prepared.terms]
    summary.notes.extend(notes_on(training.recoding))

    to_slopes = prepared.coordinates.slopes
    slopes = solution.slopes()
    rule = estimate.rule or diagnostics.rule
    if absorption := prepared.absorption:
        spread = prepared.coordinates.spread
        verdict = absorption.verdict
        rule = structs.replace(rule, windows=verdict.windows, doubts=rule.doubts and verdict.doubtful_windows)
        rule = rule.mapped(lambda theta: np.r_[theta[: len(spread)] / spread, theta[len(spread) :]])
    else:
        rule = rule.mapped(to_slopes)
    sample = estimate.rows.sample(CALIBRATION_ROWS)

    def calibration(weighted: bool) -> Calibration:
        learnt = Calibration.learn(estimate.rows, sample, estimate.theta, diagnostics.stiffened, weighted)
        return structs.replace(learnt, log_spread=to_slopes(learnt.log_spread))

    has_variances = training.roles.weights is not None and are_inverse_variances(sample, estimate.theta)
    transform = INVERTIBLE.get(training.roles.target.transforms)
    smeared = smearing(transform, design, estimate, y_centre) if transform else None
    summary.notes.extend(smeared.notes() if smeared and options.tau is None else ())
    has_errors = any(coefficient.std_error for coefficient in summary.coefficients)
    return Fitted(
        encoder=prepared.encoder,
        slopes=slopes,
        null_slopes=null_slopes(training, prepared),
        reporting=prepared.reporting,
        law=_sampling_law(prepared, estimate, diagnostics) if has_errors else None,
        rule=rule,
        calibration=calibration(weighted=False),
        weighted_calibration=calibration(weighted=True) if has_variances else None,
        smearing=smeared.correction if smeared else None,
        ranges=_rough_ranges(
            training, prepared.encoder, slopes, rule if summary.outliers.count and rule.loss else None
        ),
        nonnegative=training.profile.ranges[training.roles.target.name][0] >= 0,
        baseline=_baseline(training, prepared.encoder),
        summary=summary,
    )


def _estimate(prepared: Prepared, constraints: Constraints, options: Options) -> Estimate:
    method = METHODS[options.method]
    l1 = (options.penalty or method.penalty) == "l1"

    def within(region: Region) -> Estimate:
        regularisation = Regularisation(options.fixed_lambda, l1, prepared.penalty_units, region)
        if prepared.wide:
            regularisation = replace(regularisation, shape="wide", spanning=options.bounds)
        estimate: Estimate = method.load_estimator()(prepared.design, regularisation, **prepared.arguments)
        return estimate

    estimate = constraints.fit(within, prepared.design, prepared.encoder.y_centre)
    if not np.isfinite(estimate.theta).all():
        raise FitError("The fit overflowed. Rescale the largest columns.")
    return estimate


def _sampling_law(prepared: Prepared, estimate: Estimate, diagnostics: Diagnostics) -> SamplingLaw:
    to_slopes = prepared.coordinates.slopes
    theta, covariance = diagnostics.covariance.for_intervals(estimate)
    matrix = SymmetricMatrix(prepared.coordinates.covariance(covariance))
    degrees = float(diagnostics.covariance.degrees)
    by_column = np.full(len(prepared.encoder.centre), degrees)
    by_column[prepared.reporting.columns] = diagnostics.covariance.degrees_of_terms
    return SamplingLaw(to_slopes(theta), matrix, degrees, by_column if by_column.min() < degrees else None)


def _baseline(training: Training, encoder: Encoder) -> Baseline | None:
    data = training.data
    missing = {name: count / (data.rows + data.dropped) for name, count in data.gaps.items()}
    sample = training.sample_as_read()
    missing |= {name: float(np.isnan(sample.numbers[name]).mean()) for name in encoder.recoding.numbers}
    missing |= {name: float(sample.labels[name].missing().mean()) for name in encoder.recoding.texts}
    return Baseline.learn(encoder.features, sample, missing)


def _rough_ranges(
    training: Training, encoder: Encoder, slopes: Array, rule: OutlierRule | None
) -> dict[str, tuple[float, float]]:
    """An extreme is one row's own value, so it is rounded outward. And under a `rule`, an outlier's −999 is no part
    of the range that the fit knows."""
    sample = training.profile.sample
    heeded = np.zeros(len(sample), bool)
    if rule:
        block = encoder.block(sample)
        heeded = (rule.weights(block, block.residuals(slopes)) >= OUTLIER_WEIGHT) & rule.keeps(block)
    ranges = {}
    for x in encoder.features.variables():
        low, high = training.profile.ranges[x.name]
        if heeded.any():
            values = x.values(sample)[heeded]
            unsampled = 2 * np.ptp(values) if len(sample) < training.data.rows else 0
            low = max(low, values.min() - unsampled)
            high = min(high, values.max() + unsampled)
        step = 10 ** np.floor(np.log10((high - low or abs(high) or 1) / 5))
        ranges[x.name] = float(np.floor(low / step) * step), float(np.ceil(high / step) * step)
    return ranges
