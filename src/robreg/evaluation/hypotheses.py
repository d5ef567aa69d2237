"""Wald tests of linear hypotheses."""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.special import fdtrc

from robreg.errors import DataError, UsageError
from robreg.model.fitted import Covariance, Fitted
from robreg.model.predictor import Predictor
from robreg.numerics.linalg import submatrix
from robreg.types import Array
from robreg.wording import listing, suggestion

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


# From the text of a hypothesis to linear restrictions on the reported coefficients. It is parsed, never run.

NUMBER = r"(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d+)?"
ENDS_A_WORD = r"(?=\s*(?:[-+*/=,]|$))"
MOST_REORDERED = 6  # factors
FORM = "Give a variable, a term, or a linear equation in the coefficients, such as '2*a - b = 0.1'."


class Restrictions(NamedTuple):
    """Rβ = r."""

    weights: Array  # R (restrictions, coefficients)
    values: Array  # r


class Token(NamedTuple):
    kind: str  # "name", "number", or the operator itself
    text: str


def parse(hypothesis: str, fit: Fitted) -> Restrictions:
    """Names and equations, separated by commas, that all hold at once."""
    coefficients = fit.reporting.names(fit.encoder)
    members = _members(fit)
    rows = []  # each has a weight for each coefficient and then a constant, and says that their sum is zero
    spellings = _reordered(fit, hypothesis) | {name: name for name in members}
    for clause in _split(list(_tokens(hypothesis, spellings)), ","):
        if len(clause) == 1 and clause[0].kind == "name":
            if not members[clause[0].text]:
                raise UsageError(f"'{clause[0].text}' has no coefficient: the fit left it out or absorbed it.")
            rows += [np.eye(1, len(coefficients) + 1, j)[0] for j in members[clause[0].text]]
        else:
            rows.append(_equation(clause, coefficients))
    table = np.unique(rows, axis=0)
    weights = table[:, :-1]
    if not np.isfinite(table).all() or not weights.any(1).all():
        raise UsageError(FORM)
    used = weights[:, weights.any(0)]
    if np.linalg.matrix_rank(used / np.abs(used).max(1, keepdims=True)) < len(used):
        raise UsageError("One of its parts follows from the others, or contradicts them.")
    return Restrictions(weights, -table[:, -1])


def _members(fit: Fitted) -> dict[str, list[int]]:
    """The positions of the coefficients that each name stands for. A variable goes before a term of its name."""
    features = fit.encoder.features
    variables = {name for basis in features.bases() for x in basis.variables for name in x.columns}
    columns: dict[str, Sequence[int]] = {name: features.columns_of(name) for name in sorted(variables)}
    for label, term in features.term_columns.items():
        columns.setdefault(label, term)
    for j, name in enumerate(features.names):
        columns.setdefault(name, [j])
    position = {column: k for k, column in enumerate(fit.reporting.columns)}
    return {name: [position[j] for j in found if j in position] for name, found in columns.items()}


def _reordered(fit: Fitted, text: str) -> dict[str, str]:
    """For the interactions whose factors all appear in the text, each order of those, and the name in the fit."""
    return {
        ":".join(order): name
        for name, factors in fit.encoder.features.interactions.items()
        if len(factors) <= MOST_REORDERED and all(factor in text for factor in factors)
        for order in permutations(factors)
    }


def _tokens(text: str, names: dict[str, str]) -> Iterator[Token]:
    """Names may hold operators, as `region=west` does, so the longest that fits is taken. Backticks may mark one."""
    longest_first = sorted(names, key=len, reverse=True)
    rest = text.strip()
    while rest:
        for name in longest_first:
            spelling = re.escape(name).replace(r"\ ", " ?" if "(" in name else " ")  # I(a/b) is I(a / b)
            if match := re.match(f"(?:{spelling}|`{spelling}`){ENDS_A_WORD}", rest):
                yield Token("name", names[name])
                break
        else:
            if match := re.match(NUMBER + ENDS_A_WORD, rest):
                yield Token("number", match[0])
            elif match := re.match(r"==?|[-+*/,]", rest):
                yield Token(match[0][0], match[0])
            else:
                word = re.split(r"\s[-+=]\s|[*/]", rest)[0]
                raise UsageError(f"The model has nothing named '{word}'. {suggestion(word, names)}")
        rest = rest[match.end() :].lstrip()


def _split(tokens: list[Token], separator: str) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.kind == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _equation(tokens: list[Token], coefficients: list[str]) -> Array:
    """The left side less the right, which is zero if there is none."""
    left, *right = (_sum(side, coefficients) for side in _split(tokens, "="))
    if len(right) > 1:
        raise UsageError("Separate equations with commas, as in 'a = b, b = c'.")
    return left - right[0] if right else left


def _sum(tokens: list[Token], coefficients: list[str]) -> Array:
    """The weight of each coefficient, and then the constant."""
    shape = "".join({"name": "x", "number": "1"}.get(token.kind, token.kind) for token in tokens)
    summand = r"(?:(?:1\*)?x|1)(?:[*/]1)*"
    if not re.fullmatch(f"[-+]?{summand}(?:[-+]{summand})*", shape):
        raise UsageError(FORM)
    total = np.zeros(len(coefficients) + 1)
    for match in re.finditer(f"[-+]?{summand}", shape):
        position = len(coefficients)
        weight = 1.0
        operator = "*"
        for kind, text in tokens[match.start() : match.end()]:
            if kind == "name":
                if text not in coefficients:
                    raise UsageError(f"'{text}' is not one of the coefficients. {suggestion(text, coefficients)}")
                position = coefficients.index(text)
            elif kind == "number":
                if operator == "/" and not float(text):
                    raise UsageError("It divides by zero.")
                weight = weight / float(text) if operator == "/" else weight * float(text)
            else:
                operator = kind
        total[position] += -weight if match[0][0] == "-" else weight
    return total
