"""An estimate and its diagnostics, put in the user's units and words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import structs

from robreg.arrays import Array
from robreg.estimators.estimate import Estimate, Withheld
from robreg.features.bases import Levels
from robreg.features.featuremap import FeatureMap
from robreg.fitting.codes import missing_codes
from robreg.fitting.constraints import Constraints
from robreg.fitting.explanations import badly_fitting_group, suspects_of
from robreg.fitting.preparation import Prepared, Training
from robreg.fitting.profiling import WAYS_OUT, DataSummary, gaps_of, look_alikes
from robreg.fitting.shape import shape_warnings
from robreg.fitting.wide import bare_coefficients, greatest_eigenvalue
from robreg.inference import warnings
from robreg.inference.bounds import excess_risk
from robreg.inference.covariance import student
from robreg.inference.diagnostics import Diagnostics
from robreg.inference.theory import Bounds, estimated_constants, extreme_eigenvalues, with_theorems
from robreg.inference.warnings import Caveat
from robreg.inference.withholding import biased, withheld
from robreg.methods import METHODS
from robreg.model.summary import Coefficient, Outliers, Summary, Suspects, Truncation, finite, reasons_of
from robreg.numerics.lowrank import Matrix, product_diagonal
from robreg.options import Options
from robreg.wording import counted, listing

PENALISED_INTERVALS = "A penalty biases the estimates, so the intervals and p-values are those of the fit without it."
MANY_DROPPED = 0.1
SERIAL_ERRORS = (
    "The residuals clearly follow each other along {}, so the standard errors are Newey and West's. "
    "--time COL names another column, and --se robust treats the rows as independent."
)


def summarise(
    training: Training,
    prepared: Prepared,
    options: Options,
    constraints: Constraints,
    estimate: Estimate,
    diagnostics: Diagnostics,
) -> Summary:
    sums = diagnostics.sums
    data = training.data
    regulariser = estimate.regulariser
    covariance = diagnostics.covariance
    has_errors = not estimate.exact and not prepared.encoder.features.kernel
    doubts = []
    if has_errors:
        doubts = [biased(len(prepared.terms))] if prepared.wide else withheld(estimate, prepared.to_user, covariance)
    has_error = np.full(len(prepared.terms), has_errors)
    for doubt in doubts:
        has_error &= ~doubt.which
    coefficients = _coefficients(prepared, constraints, estimate, diagnostics, options.confidence, has_error)

    details: dict[str, Any] = {"objective": None} | prepared.details | estimate.details
    suspects = list(suspects_of(prepared, estimate, diagnostics))
    caveats = list(_warnings(training, prepared, options, estimate, diagnostics, suspects))
    notes = [*_notes(data), *prepared.notes]
    if diagnostics.kind == "hac" and not training.roles.time:
        notes.append(SERIAL_ERRORS.format(listing(column.name for column in training.clock)))
    if has_error.any():
        notes += covariance.notes
    reasons = [_reason(doubt, prepared.terms) for doubt in doubts]
    bounds = _bounds(prepared, options, estimate, diagnostics)
    if regulariser.lam:  # there a missing interval is to be expected, and the bound does not rest on one
        notes += [*reasons, PENALISED_INTERVALS] if has_error.any() else reasons
    else:
        caveats += [Caveat("no_standard_errors", reason) for reason in reasons]
        if doubts and (covariance.clusters or estimate.influence.check):
            bounds = structs.replace(bounds, excess_risk=None, expected_excess_risk=None)

    if game := details.get("truncation"):
        details["truncation"] = _truncation(game, diagnostics, suspects)
        notes += badly_fitting_group(training, prepared, estimate)
    if (plain := details.pop("least_squares", None)) is not None:
        plain = prepared.to_user @ plain + prepared.offset
        if np.isfinite(plain).all() and (estimate.exact or _differs_clearly(coefficients, plain)):
            details["least_squares"] = plain.tolist()
    if regulariser.region:
        details["active_constraints"] = regulariser.region.active(estimate.theta)
    residual_deviation = np.sqrt(sums.kept_squares / max(estimate.rows.n - diagnostics.dimension, 1))
    return Summary(
        method=options.method,
        target=training.roles.target.name,
        status="exact_fit" if estimate.exact else "converged",
        n=round(prepared.design.n),
        rows_dropped=data.dropped + round(data.n - prepared.design.n),
        lam=float(regulariser.lam),
        penalty=("l1" if regulariser.l1 else "l2") if regulariser.lam else None,
        coefficients=coefficients,
        reference_levels=_reference_levels(prepared.encoder.features),
        standard_errors=covariance.name,
        empirical_risk=sums.variation.unexplained / prepared.design.n,
        kept_risk=float(sums.kept_squares / estimate.rows.n),
        r2=sums.variation.r2(prepared.design.intercept),
        r2_kept=sums.kept_variation.r2(prepared.design.intercept) if sums.set_aside.size else None,
        scale=float(residual_deviation if estimate.scale is None else estimate.scale),
        effective_dimension=round(diagnostics.dimension, 9),
        outliers=Outliers(sums.outliers.size, sums.outliers.rows),
        bounds=bounds,
        warnings=[caveat.text for caveat in caveats],
        warning_codes=[caveat.code for caveat in caveats],
        notes=notes,
        **details,
    )


def _truncation(game: dict[str, float], diagnostics: Diagnostics, suspects: list[Suspects]) -> Truncation:
    sums = diagnostics.sums
    return Truncation(
        alpha=game["alpha"],
        game_value=game["game_value"],
        set_aside=sums.set_aside.rows,
        set_aside_count=sums.set_aside.size,
        set_aside_share=warnings.share_of_total(diagnostics),
        reasons=reasons_of(suspects, "set_aside"),
        doubtful=sums.doubtful.rows,
        doubtful_count=sums.doubtful.size,
        suspects=suspects,
    )


def _coefficients(
    prepared: Prepared,
    constraints: Constraints,
    estimate: Estimate,
    diagnostics: Diagnostics,
    confidence: float,
    has_error: Array,
) -> list[Coefficient]:
    """Beside those without `has_error`, no standard error is given for one that a constraint holds still."""
    if prepared.wide:
        return bare_coefficients(prepared, estimate.theta)
    to_user = prepared.to_user

    def standard_errors(covariance: Matrix) -> Array:
        errors: Array = np.sqrt(np.maximum(product_diagonal(to_user @ covariance, to_user), 0))
        return errors

    size = np.sqrt(product_diagonal(to_user, to_user)) * np.abs(estimate.theta).max()
    values = constraints.snapped(to_user @ estimate.theta + prepared.offset, 1e-9 * size)
    theta, covariance = diagnostics.covariance.for_intervals(estimate)
    centres = to_user @ theta + prepared.offset if theta is not estimate.theta else values
    errors = standard_errors(covariance)
    unconstrained = standard_errors(diagnostics.covariance.of_unregularised) if estimate.regulariser else errors
    errors = np.where(has_error & (errors > 1e-7 * np.minimum(unconstrained, size)), errors, np.nan)
    half_width, p_values = student(diagnostics.covariance.degrees_of_terms, confidence, np.abs(centres / errors))
    low = centres - half_width * errors
    high = centres + half_width * errors
    inferences = np.array([errors, low, high, p_values]).T
    rows = zip(prepared.terms, values.tolist(), inferences.tolist(), strict=True)
    return [Coefficient(term, value, *map(finite, inference)) for term, value, inference in rows]


def _differs_clearly(coefficients: list[Coefficient], other: Array) -> bool:
    """Whether it lies outside the interval of some term."""
    pairs = zip(coefficients, other, strict=True)
    return any(c.ci_high is not None and abs(value - c.estimate) > c.ci_high - c.estimate for c, value in pairs)


def _reference_levels(features: FeatureMap) -> dict[str, str]:
    skipping = [] if features.kernel else [factor.basis for term in features.terms for factor in term if factor.skip]
    return {basis.x.name: basis.levels[0] for basis in skipping if isinstance(basis, Levels)}


def _bounds(prepared: Prepared, options: Options, estimate: Estimate, diagnostics: Diagnostics) -> Bounds:
    kernel = prepared.encoder.features.kernel is not None
    risk = excess_risk(estimate, diagnostics, options.confidence, options.sigma, kernel)
    bounds = Bounds(options.confidence, finite(risk.bound), finite(risk.expected), "best linear predictor")
    if METHODS[options.method].aims_at != "the mean":
        bounds = structs.replace(bounds, target="the method's own target")
    if options.bounds or kernel:
        bounds = with_theorems(bounds, estimate, diagnostics, options.sigma)
    if options.bounds:
        if prepared.wide:
            extremes = 0.0, greatest_eigenvalue(prepared, prepared.wide, estimate.rows)
        else:
            to_user = np.eye(prepared.design.p) if kernel else np.asarray(prepared.to_user)
            extremes = extreme_eigenvalues(estimate.rows.gram, to_user)
        bounds = structs.replace(bounds, constants=estimated_constants(estimate, *extremes))
    return bounds


def _reason(doubt: Withheld, terms: list[str]) -> str:
    named = "the coefficients" if doubt.which.all() else listing([terms[j] for j in np.flatnonzero(doubt.which)], 5)
    return f"No standard errors for {named}: {doubt.reason}."


def _notes(data: DataSummary) -> Iterator[str]:
    if data.dropped:
        gaps = gaps_of(data)
        cause = f"with missing values, in {gaps}" if gaps else "of zero weight or count"
        many = gaps and data.dropped > MANY_DROPPED * (data.rows + data.dropped)
        yield f"Left out {counted(data.dropped, 'row')} {cause}." + (f" {WAYS_OUT}" if many else "")
    lonely = [f"{name}={level}" for name, tally in data.levels.items() for level in tally.lonely()]
    if lonely:
        yield f"Only one row has {listing(lonely, 5)}, so that row alone sets its coefficient."


def _warnings(
    training: Training,
    prepared: Prepared,
    options: Options,
    estimate: Estimate,
    diagnostics: Diagnostics,
    suspects: list[Suspects],
) -> Iterator[Caveat]:
    design = prepared.design
    target = training.roles.target.name
    yield from look_alikes(training.profile)
    yield from missing_codes(training.profile)
    yield from prepared.warnings
    yield from warnings.set_aside(diagnostics, target, reasons_of(suspects, "set_aside"))
    yield from warnings.doubtful_rows(diagnostics, reasons_of(suspects, "doubtful"))
    yield from warnings.exact_fit(estimate, diagnostics)
    is_linear = not prepared.encoder.features.kernel
    if is_linear:
        yield from warnings.zero_slopes(design, estimate)
    if options.tau in (None, 0.5):
        yield from warnings.missed_total(diagnostics, design.n, target, options.method)
    if not estimate.exact:
        yield from warnings.dominated(diagnostics, design.n)
    if is_linear:
        yield from shape_warnings(training, prepared, options.method, estimate, diagnostics)
    yield from warnings.few_clusters(diagnostics)
