"""An estimate and its diagnostics, put in the user's units and words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import structs

from robreg.design.family import LOG_LINK
from robreg.estimators import Withheld
from robreg.features.bases import Levels, Plain
from robreg.features.featuremap import FeatureMap
from robreg.fitting.explanations import badly_fitting_group, missing_codes, suspects_of
from robreg.fitting.profiling import WAYS_OUT, gaps_of, look_alikes, notes_on
from robreg.inference import warnings
from robreg.inference.bounds import Bounds
from robreg.inference.covariance import intervals, standard_errors
from robreg.inference.fit import Fit
from robreg.inference.shape import sharpest_bend, spread_ratio
from robreg.inference.warnings import Caveat
from robreg.methods import METHODS
from robreg.model.summary import Coefficient, Outliers, Summary, Suspects, Truncation, finite, reasons_of
from robreg.numerics.linalg import product_diagonal
from robreg.options import methods_taking
from robreg.types import Array
from robreg.wording import counted, listing, number
lazy from robreg.fitting.result import Result
lazy from robreg.inference.theory import estimated_constants, extreme_eigenvalues, with_theorems

PENALISED_INTERVALS = "A penalty biases the estimates, so the intervals and p-values are those of the fit without it."
MANY_DROPPED = 0.1
NEGATIVE_SHARE = 0.05  # of the mean response: a blank may be predicted a little below zero
UNEVEN = 10
SPREAD_ROWS = 2000
SERIAL_ERRORS = (
    "The residuals clearly follow each other along {}, so the standard errors are Newey and West's. "
    "--time COL names another column, and --se robust treats the rows as independent."
)


def summarise(result: Result, without_doubtful: Result | None) -> Summary:
    training, prepared, fit = result.training, result.prepared, result.fit
    problem, estimate, sums = fit.problem, fit.estimate, fit.sums
    regulariser = estimate.regulariser
    withheld = () if estimate.exact or prepared.encoder.features.kernel else fit.withheld
    coefficients = result.coefficients
    has_errors = any(each.std_error for each in coefficients)
    suspects = list(suspects_of(result))
    caveats = list(_warnings(result, suspects))
    reasons = [_reason(each, prepared.terms) for each in withheld]
    notes = list(_notes(result, has_errors))
    if regulariser.lam:  # there a missing interval is to be expected
        notes += [*reasons, PENALISED_INTERVALS] if has_errors else reasons
    else:
        caveats += [Caveat("no_standard_errors", reason) for reason in reasons]
    details = _details(result, coefficients, suspects)
    if "truncation" in details and not _is_uneven(result):
        notes += badly_fitting_group(training, prepared, estimate)
    if without_doubtful:
        other = dict(zip(without_doubtful.prepared.terms, _snapped(without_doubtful).tolist(), strict=True))
        details["without_doubtful"] = [other.get(term) for term in prepared.terms]
    residual_deviation = np.sqrt(sums.kept_squares / max(estimate.rows.n - fit.dimension, 1))
    return Summary(
        method=result.options.method,
        target=training.roles.target.name,
        status="exact_fit" if estimate.exact else "converged",
        n=round(problem.n),
        rows_dropped=training.data.dropped + round(training.data.n - problem.n),
        lam=float(regulariser.lam),
        penalty=("l1" if regulariser.l1 else "l2") if regulariser.lam else None,
        coefficients=coefficients,
        reference_levels=reference_levels(prepared.encoder.features),
        standard_errors=fit.sandwich.meat.name,
        empirical_risk=float(sums.variation.unexplained / problem.n),
        kept_risk=float(sums.kept_variation.unexplained / estimate.rows.n),
        r2=sums.variation.r2(problem.intercept),
        r2_kept=sums.kept_variation.r2(problem.intercept) if sums.set_aside.size else None,
        scale=float(residual_deviation if estimate.scale is None else estimate.scale),
        effective_dimension=round(fit.dimension, 9),
        outliers=Outliers(sums.outliers.size, sums.outliers.rows),
        bounds=_bounds(result),
        warnings=[caveat.text for caveat in caveats],
        warning_codes=[caveat.code for caveat in caveats],
        notes=[*notes, *notes_on(training.recoding)],
        **details,
    )


def _details(result: Result, coefficients: list[Coefficient], suspects: list[Suspects]) -> dict[str, Any]:
    """The fields that only some methods and options have."""
    prepared, estimate = result.prepared, result.estimate
    details: dict[str, Any] = {"objective": None} | prepared.details | estimate.details
    if game := details.get("truncation"):
        details["truncation"] = _truncation(game, result.fit, suspects)
    if (plain := details.pop("least_squares", None)) is not None:
        plain = prepared.to_user @ plain + prepared.offset
        if np.isfinite(plain).all() and (estimate.exact or _differs_clearly(coefficients, plain)):
            details["least_squares"] = plain.tolist()
    if (deviance := result.fit.sums.deviance) is not None:
        details |= {"link": "log", "exposure": result.training.roles.exposure, "deviance": deviance / estimate.rows.n}
    if prepared.absorption and (variation := prepared.absorption.variation):
        details["r2_within"] = float(1 - result.fit.sums.kept_variation.unexplained / variation)
    if estimate.regulariser.region:
        details["active_constraints"] = estimate.regulariser.region.active(estimate.theta)
    return details


def _truncation(game: dict[str, float], fit: Fit, suspects: list[Suspects]) -> Truncation:
    sums = fit.sums
    return Truncation(
        alpha=game["alpha"],
        game_value=game["game_value"],
        set_aside=sums.set_aside.rows,
        set_aside_count=sums.set_aside.size,
        set_aside_share=warnings.share_of_total(fit),
        reasons=reasons_of(suspects, "set_aside"),
        doubtful=sums.doubtful.rows,
        doubtful_count=sums.doubtful.size,
        suspects=suspects,
    )


def _sizes(result: Result) -> Array:
    """For each coefficient, that of the parts which it is made of. Rounding errors are relative to it."""
    to_user = result.prepared.to_user
    return np.asarray(np.sqrt(product_diagonal(to_user, to_user)) * np.abs(result.estimate.theta).max())


def _snapped(result: Result) -> Array:
    if not result.options.constraint:
        return result.estimates
    return result.constraints.snapped(result.estimates, 1e-9 * _sizes(result))


def coefficients(result: Result) -> list[Coefficient]:
    """No standard error is given for one that a constraint holds still."""
    prepared, estimate, sandwich = result.prepared, result.estimate, result.fit.sandwich
    values = _snapped(result)
    inferences = [[None] * 4] * len(values)
    if result.has_error.any():
        to_user = prepared.to_user
        theta, covariance = sandwich.for_intervals()
        centres = to_user @ theta + prepared.offset if theta is not estimate.theta else values
        errors = standard_errors(to_user, covariance)
        least = np.zeros(len(values))
        if estimate.regulariser:
            least = 1e-7 * np.minimum(standard_errors(to_user, sandwich.of_unregularised), _sizes(result))
        errors = np.where(result.has_error & (errors > least), errors, np.nan)
        inferences = intervals(centres, errors, sandwich.df_of_terms, result.options.confidence).tolist()
    found = listed(prepared.terms, values.tolist(), inferences)
    return found if result.options.link == "identity" else [*map(_with_ratios, found)]


def _with_ratios(own: Coefficient) -> Coefficient:
    ratio, low, high = map(finite, LOG_LINK.mean(np.array([own.estimate, own.ci_low, own.ci_high], float)))
    return structs.replace(own, ratio=ratio, ratio_low=low, ratio_high=high)


def listed(terms: list[str], values: list[float], inferences: list[Any]) -> list[Coefficient]:
    rows = zip(terms, values, inferences, strict=True)
    return [Coefficient(term, value, *inference) for term, value, inference in rows]


def _differs_clearly(coefficients: list[Coefficient], other: Array) -> bool:
    """Whether it lies outside the interval of some term."""
    pairs = zip(coefficients, other, strict=True)
    return any(c.ci_high is not None and abs(value - c.estimate) > c.ci_high - c.estimate for c, value in pairs)


def reference_levels(features: FeatureMap) -> dict[str, str]:
    skipping = [] if features.kernel else [factor.basis for term in features.terms for factor in term if factor.skip]
    return {basis.x.name: basis.levels[0] for basis in skipping if isinstance(basis, Levels)}


def _bounds(result: Result) -> Bounds:
    options, fit, risk = result.options, result.fit, result.excess_risk
    is_kernel = result.prepared.encoder.features.kernel is not None
    bounds = Bounds(
        options.confidence,
        finite(risk.bound) if fit.has_bound else None,
        finite(risk.expected) if fit.has_bound else None,
        "best linear predictor" if fit.aims_at_mean else "the method's own target",
    )
    if options.link == "log":
        mean = fit.sums.powers.predictions / fit.estimate.rows.n
        relative_error = bounds.excess_risk and finite(np.sqrt(bounds.excess_risk / mean))
        return structs.replace(bounds, target="best multiplicative predictor", relative_error=relative_error)
    if options.bounds or is_kernel:
        bounds = with_theorems(bounds, fit, options.sigma)
    if not options.bounds:
        return bounds
    if fit.estimate.subspace:
        extremes = 0.0, _greatest_eigenvalue(result)
    else:
        to_user = np.eye(fit.problem.p) if is_kernel else np.asarray(fit.to_user)
        extremes = extreme_eigenvalues(fit.estimate.rows.gram, to_user)
    return structs.replace(bounds, constants=estimated_constants(fit.estimate, *extremes))


def _greatest_eigenvalue(result: Result) -> float:
    """Of a wide Gram matrix of the features as given, over the rows used. That of the rows has the same."""
    rows = result.prepared.problem.sample()
    rows = rows.take(np.isin(rows.row, result.estimate.rows.sample().row))
    phi = rows.x.dense() * result.coordinates.spread + result.prepared.encoder.centre
    phi *= rows.scaled(np.sqrt(rows.counts / rows.n))[:, None]
    return float(np.linalg.eigvalsh(phi @ phi.T)[-1])


def _reason(doubt: Withheld, terms: list[str]) -> str:
    named = "the coefficients" if doubt.which.all() else listing([terms[j] for j in np.flatnonzero(doubt.which)], 5)
    return f"No standard errors for {named}: {doubt.reason}."


def _notes(result: Result, has_errors: bool) -> Iterator[str]:
    training = result.training
    data = training.data
    if data.dropped:
        gaps = gaps_of(data)
        cause = f"with missing values, in {gaps}" if gaps else "of zero weight or count"
        many = gaps and data.dropped > MANY_DROPPED * (data.rows + data.dropped)
        yield f"Left out {counted(data.dropped, 'row')} {cause}." + (f" {WAYS_OUT}" if many else "")
    lonely = [f"{name}={level}" for name, tally in data.levels.items() for level in tally.lonely()]
    if lonely:
        yield f"Only one row has {listing(lonely, 5)}, so that row alone sets its coefficient."
    yield from result.prepared.notes
    yield from _hints(result)
    if result.fit.errors == "hac" and not training.roles.time:
        yield SERIAL_ERRORS.format(listing(column.name for column in training.clock))
    if has_errors:
        yield from result.fit.sandwich.notes


def _hints(result: Result) -> Iterator[str]:
    """Toward an option that suits the rows better."""
    training, options, sums = result.training, result.options, result.fit.sums
    target = training.roles.target
    if options.link == "log" or options.method in methods_taking("kernel") or result.fit.estimate.exact:
        return
    is_never_negative = training.profile.ranges[target.name][0] >= 0 and not target.transforms
    if is_never_negative and sums.predictions.low < -NEGATIVE_SHARE * sums.magnitude / result.fit.problem.n:
        yield (
            f"The fit predicts as little as {number(sums.predictions.low, 3)}, though {target.name} is never negative. "
            "Under --link log, effects multiply and no prediction is."
        )
    if _is_uneven(result):
        yield (
            f"The noise is about {number(result.spread_ratio, 2)} times as large at the top of the fit as at the "
            "bottom. --weights auto allows for that."
        )


def _is_uneven(result: Result) -> bool:
    """Whether --weights auto would help."""
    options, fit = result.options, result.fit
    has_residuals = fit.problem.n > 2 * fit.dimension and not (result.estimate.subspace or fit.estimate.exact)
    return options.link == "identity" and not options.weights and has_residuals and result.spread_ratio >= UNEVEN


def sampled_spread_ratio(result: Result) -> float:
    rows = result.estimate.rows
    sample = rows.sample(SPREAD_ROWS)
    r = sample.residuals(result.estimate.theta)
    return float(spread_ratio(rows.columns.response(sample), r))


def _warnings(result: Result, suspects: list[Suspects]) -> Iterator[Caveat]:
    training, options, fit = result.training, result.options, result.fit
    target = training.roles.target.name
    is_linear = not result.prepared.encoder.features.kernel
    yield from look_alikes(training.profile)
    yield from missing_codes(training.profile)
    yield from result.prepared.warnings
    yield from warnings.set_aside(fit, target, reasons_of(suspects, "set_aside"))
    yield from warnings.doubtful_rows(fit, reasons_of(suspects, "doubtful"))
    yield from warnings.exact_fit(fit)
    if is_linear:
        yield from warnings.zero_slopes(fit)
    if options.tau in (None, 0.5):
        yield from warnings.missed_total(fit, target, options.method)
    if not fit.estimate.exact:
        yield from warnings.dominated(fit)
    if training.roles.exposure:
        yield from warnings.disproportion(fit, target, training.roles.exposure)
    if is_linear:
        yield from result.shape_warnings
    yield from warnings.few_clusters(fit)


def shape_warnings(result: Result) -> list[Caveat]:
    """What a plot would show: far points, and a curve."""
    features, fit, method = result.prepared.encoder.features, result.fit, result.options.method
    variables = features.variable_columns
    found: list[Caveat] = []
    if not METHODS[method].withstands_wild_predictors:
        found += warnings.extreme_leverage(result.prepared.problem, fit, method)
    if fit.estimate.subspace:
        return found
    if not found:
        found += warnings.lone_point(result.training.profile, variables.values(), fit)
    if not fit.estimate.exact and (bend := sharpest_bend(fit.estimate.rows, fit.estimate.theta)):
        x = variables[result.coordinates.kept[bend.column]]
        if all(isinstance(basis, Plain) for basis in features.bases() if x in basis.variables):
            found.append(warnings.curvature(bend, x.name))
    return found
