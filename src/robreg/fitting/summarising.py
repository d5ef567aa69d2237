"""An estimate and its inspection, put in the user's units and words."""

from collections.abc import Iterator

import numpy as np

from robreg.estimators.estimate import Estimate
from robreg.estimators.kernel_ridge import EXACT_ROWS
from robreg.features.bases import Levels
from robreg.fitting.constraints import Constraints
from robreg.fitting.preparation import Prepared
from robreg.fitting.profiling import gaps_of
from robreg.inference import cautions
from robreg.inference.bounds import excess_risk
from robreg.inference.covariance import student
from robreg.inference.inspection import Inspection
from robreg.inference.theory import Bounds, add_constants, add_theorems
from robreg.inference.withholding import Withheld, withheld
from robreg.methods import METHODS
from robreg.model.summary import Coefficient, KernelSummary, LambdaPath, Outliers, Summary, Truncation, finite
from robreg.options import Options
from robreg.wording import counted, listing


def summarise(
    prepared: Prepared, options: Options, constraints: Constraints, estimate: Estimate, seen: Inspection
) -> Summary:
    sums, census, regulariser = seen.sums, prepared.census, estimate.regulariser
    kernel, clusters = prepared.encoder.features.kernel, seen.covariance.clusters
    terms = [] if kernel else prepared.encoder.features.terms
    doubts = [] if estimate.exact or kernel else withheld(estimate, prepared.to_user[0], clusters)
    doubts = [doubt for doubt in doubts if doubt.which.any()]
    coefficients = _coefficients(prepared, constraints, estimate, seen, options.confidence, doubts)
    rms = float(np.sqrt(sums.kept_squares / max(estimate.rows.n - seen.dimension, 1)))
    summary = Summary(
        method=options.method,
        target=prepared.encoder.roles.target.name,
        status="exact_fit" if estimate.exact else "converged",
        n=round(census.n),
        rows_dropped=census.dropped,
        lam=float(regulariser.lam),
        penalty=("l1" if regulariser.l1 else "l2") if regulariser.lam else None,
        coefficients=coefficients,
        reference_levels={
            b.x.name: b.levels[0] for term in terms for f in term if isinstance(b := f.basis, Levels) and f.skip
        },
        standard_errors=f"clustered ({counted(clusters, 'cluster')})" if clusters else options.se or "robust",
        empirical_risk=float(sums.squares / census.n),
        kept_risk=float(sums.kept_squares / estimate.rows.n),
        scale=rms if estimate.scale is None else float(estimate.scale),
        effective_dimension=round(seen.dimension, 9),
        objective=estimate.objective,
        outliers=Outliers(sums.outliers.count, sums.outliers.rows),
        bounds=_bounds(prepared, options, estimate, seen),
        warnings=[*prepared.warnings, *_warnings(prepared, options, estimate, seen, coefficients)],
        notes=[f"Left out {counted(census.dropped, 'row')}{_why(gaps_of(census))}."] * bool(census.dropped),
    )
    for which, reason in doubts:
        terms_named = "the coefficients" if which.all() else listing(np.array(prepared.terms)[which], 5)
        (summary.notes if regulariser.lam else summary.warnings).append(
            f"No standard errors for {terms_named}: {reason}."
        )
    if doubts and not (regulariser.lam or (estimate.targets_mean and not clusters)):
        summary.bounds.excess_risk = summary.bounds.expected_excess_risk = None
    if regulariser.lam and any(c.std_error for c in coefficients):
        summary.notes.append(
            "A penalty biases the estimates, so the intervals and p-values are those of the fit without it."
        )
    counts = census.levels.items()
    if lonely := [f"{name}={level}" for name, levels in counts for level, count in levels.items() if count == 1]:
        summary.notes.append(f"Only one row has {listing(lonely, 5)}, so that row alone sets its coefficient.")
    if estimate.alpha is not None:
        aside, share = sums.set_aside, cautions.share_of_total(seen)
        summary.truncation = Truncation(
            float(estimate.alpha), estimate.game_value or 0.0, aside.rows, aside.count, share
        )
    if options.method == "quantile":
        summary.tau = options.tau or 0.5
    if kernel:
        summary.kernel = KernelSummary(kernel.name, kernel.bandwidth, len(kernel.landmarks), census.rows <= EXACT_ROWS)
        summary.notes.append(
            f"A saved kernel-ridge model holds the features of {len(kernel.landmarks):,} training rows."
        )
    if estimate.path:
        summary.lambda_path = LambdaPath(estimate.path[0].tolist(), estimate.path[1].tolist())
    if regulariser.region:
        summary.active_constraints = regulariser.region.active(estimate.theta)
    return summary


def _why(gaps: str) -> str:
    return f" with missing values, in {gaps}" if gaps else " of zero weight or count"


def _coefficients(
    prepared: Prepared,
    constraints: Constraints,
    estimate: Estimate,
    seen: Inspection,
    confidence: float,
    doubts: list[Withheld],
) -> list[Coefficient]:
    """A coefficient that a constraint holds still has no standard error, and nor has an exact fit."""
    (matrix, offset), spread, theta = prepared.to_user, seen.covariance, estimate.theta
    size = np.abs(matrix).sum(1) * np.abs(theta).max()
    values = centres = constraints.snapped(matrix @ theta + offset, 1e-9 * size)
    errors, free = (np.sqrt(np.maximum((matrix @ c * matrix).sum(1), 0)) for c in (spread.of_fit, spread.of_free))
    if estimate.regulariser.lam:
        errors, centres = free, matrix @ spread.free + offset
    known = (errors > 1e-7 * np.minimum(free, size)) & (not estimate.exact and not prepared.encoder.features.kernel)
    for doubt in doubts:
        known &= ~doubt.which
    errors = np.where(known, errors, np.nan)
    reach, p_values = student(spread.degrees, confidence, np.abs(centres / errors))
    margin = reach * errors
    rows = np.array([values, errors, centres - margin, centres + margin, p_values]).T.tolist()
    return [Coefficient(term, row[0], *map(finite, row[1:])) for term, row in zip(prepared.terms, rows, strict=True)]


def _bounds(prepared: Prepared, options: Options, estimate: Estimate, seen: Inspection) -> Bounds:
    kernel = prepared.encoder.features.kernel is not None
    bound, expected = map(finite, excess_risk(estimate, seen, options.confidence, options.sigma, kernel))
    bounds = Bounds(
        options.confidence,
        bound,
        expected,
        "best linear predictor" if estimate.targets_mean else "the method's own target",
    )
    if options.bounds or kernel:
        add_theorems(bounds, estimate, seen, options.sigma)
    if options.bounds:
        add_constants(bounds, estimate, np.eye(prepared.design.p) if kernel else prepared.to_user[0])
    return bounds


def _warnings(
    prepared: Prepared, options: Options, estimate: Estimate, seen: Inspection, coefficients: list[Coefficient]
) -> Iterator[str]:
    design, method, target = prepared.design, options.method, prepared.encoder.roles.target.name
    slopes, regulariser = coefficients[design.intercept :], estimate.regulariser
    yield from cautions.set_aside(seen, target)
    if estimate.exact:
        yield from cautions.exact_fit(seen)
    if slopes and np.abs(estimate.theta[design.intercept :]).max() <= 100 * design.zero_tolerance:
        cause = "the penalty is that strong" if regulariser.lam else "the response is mostly one value"
        cause = "a constraint holds them" if regulariser.region else cause
        yield f"Every slope is zero, so the fit predicts a constant: {cause}."
    if options.tau in (None, 0.5):
        yield from cautions.missed_total(seen, design.n, target, method)
    if estimate.weighting is None:
        yield from cautions.dominated(seen)
    if not METHODS[method].withstands_wild_predictors and not prepared.encoder.features.kernel:
        yield from cautions.extreme_leverage(design, seen, method)
    if (seen.covariance.clusters or 99) < 10:
        yield f"With only {seen.covariance.clusters} clusters, the standard errors are rough."
