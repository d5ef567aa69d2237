"""Wald tests of linear hypotheses."""

from math import isfinite
from typing import Any

import numpy as np

from robreg.arrays import Array
from robreg.errors import DataError, UsageError
from robreg.evaluation.restrictions import Restrictions, parse
from robreg.model.fitted import Covariance, Fitted
from robreg.model.predictor import Predictor
from robreg.numerics.lowrank import submatrix
from robreg.wording import listing

SINGULAR = 1e-13  # a ratio of variances that rounding alone could give
PENALISED = "A penalty biases the estimates, so the tests are those of the fit without it."
UNSHRUNK = "Like the fit's intervals, these tests and estimates are those of least squares on the rows used."


def test(model: Predictor, *hypotheses: str) -> dict[str, Any]:
    """What `robreg test --json` prints: an F test of each hypothesis, in each group of a model that has groups.

    A hypothesis is a variable or a term, all of whose coefficients are then zero, or an equation such as
    `2*a - b = 0.1`. Commas join several into one.
    """
    if not hypotheses:
        raise UsageError("Give a hypothesis: a variable, a term, or an equation such as '2*a - b = 0.1'.")
    if model.members or model.fits[0].encoder.features.kernel:
        kind = "An aggregate" if model.members else "A kernel model"
        raise UsageError(f"{kind} has no coefficients of your variables to test. Fit one linear model for that.")
    tests = []
    warnings = []
    for hypothesis in hypotheses:
        refusals = []
        for fit in model.fits:
            group = {"group": fit.summary.group} if model.by else {}
            try:
                tests.append(group | {"hypothesis": hypothesis} | _test(fit, parse(hypothesis, fit)))
            except (UsageError, DataError) as error:
                refusals.append(error)
                warnings.append(f"'{hypothesis}' is not tested in group {listing(fit.group)}. {error}")
        if len(refusals) == len(model.fits):
            raise type(refusals[0])(f"Cannot test '{hypothesis}'. {refusals[0]}")
    warnings += [f"Group {listing(failure.group.values())} has no fit to test." for failure in model.failures]
    return {"target": model.roles.target.name, "tests": tests, "notes": _notes(model), "warnings": warnings}


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it wherever it is imported


def _notes(model: Predictor) -> list[str]:
    """Why the estimates may not be those that `fit` printed."""
    if any(fit.summary.lam for fit in model.fits):
        return [PENALISED]
    return [UNSHRUNK] if any(fit.has_intervals_of_least_squares for fit in model.fits) else []


def _test(fit: Fitted, restrictions: Restrictions) -> dict[str, Any]:
    from scipy.special import fdtrc

    covariance = fit.known_covariance()
    involved = [fit.summary.coefficients[j] for j in np.flatnonzero(restrictions.weights.any(0))]
    if doubtful := [coefficient.term for coefficient in involved if coefficient.std_error is None]:
        raise DataError(f"The fit gives no standard error for {listing(doubtful, 5)}.")

    contrasts = restrictions.weights @ fit.reporting.coefficients(fit.encoder, np.eye(len(covariance.slopes)))
    values = restrictions.values
    if fit.encoder.features.intercept and 0 in fit.reporting.columns:
        values = values - restrictions.weights[:, 0] * fit.encoder.y_centre
    with np.errstate(all="ignore"):
        statistic = wald_statistic(contrasts, values, covariance)
    df = covariance.df_of(np.array(fit.reporting.columns)[restrictions.weights.any(0)])
    if not isfinite(statistic):
        raise UsageError("Its numbers are too large to test.")
    return {
        "statistic": statistic,
        "p_value": float(fdtrc(len(values), df, statistic)),
        "df": len(values),
        "df_residual": df,
        "coefficients": [coefficient.term for coefficient in involved],
    } | _difference(contrasts, values, covariance)


def _difference(contrasts: Array, values: Array, covariance: Covariance) -> dict[str, float | None]:
    """The left side of a single restriction less its right side."""
    if len(values) > 1:
        return {"estimate": None, "std_error": None}
    (contrast,) = contrasts
    return {
        "estimate": float(contrast @ covariance.slopes - values[0]),
        "std_error": float(np.sqrt(contrast @ covariance.matrix @ contrast)),
    }


def wald_statistic(contrasts: Array, values: Array, covariance: Covariance) -> float:
    """F = (Rθ − r)ᵀ(RVRᵀ)⁻¹(Rθ − r)/q, for q restrictions Rθ = r.

    R's rows are first made orthonormal, because those for the raw powers of a year, say, are all but parallel.
    """
    used = np.flatnonzero(contrasts.any(0))
    matrix = submatrix(covariance.matrix, used, used)
    deviations = np.sqrt(np.maximum(matrix.diagonal(), 0))
    unit = np.where(deviations > 0, deviations, 1)
    basis, triangle = np.linalg.qr((contrasts[:, used] * unit).T)
    gaps = basis.T @ (covariance.slopes[used] / unit) - np.linalg.solve(triangle.T, values)
    variances, axes = np.linalg.eigh(basis.T @ (matrix / np.outer(unit, unit)) @ basis)
    if variances[0] <= SINGULAR * max(variances[-1], 1) or len(values) > covariance.df:
        raise DataError("The fit has too few rows or clusters to test this much at once, or a constraint fixes it.")
    return float(np.mean(np.square(axes.T @ gaps) / variances))
