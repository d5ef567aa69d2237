"""What the report of a model says."""

from collections.abc import Iterator, Sequence
from math import sqrt

from robreg.model.model import Model
from robreg.model.summary import Coefficient, Summary
from robreg.reports.bounds import of_bounds
from robreg.reports.groups import of_groups
from robreg.reports.parts import Facts, Grid, Heading, Part
from robreg.wording import counted, listing, number, percent

MIN_DIGITS = 4
MAX_DIGITS = 9
SMALLEST_P_VALUE = 0.001
LISTED_ROWS = 6


def of_model(model: Model) -> list[Part]:
    if model.by:
        return list(of_groups(model))
    summary = model.fits[0].summary
    parts: list[Part] = [Heading(title(summary))]
    if summary.coefficients:
        parts.append(coefficients(summary))
    return [*parts, facts(summary), *of_bounds(summary.bounds)]


def title(summary: Summary) -> str:
    method = f"{summary.method} (τ = {summary.tau:g})" if isinstance(summary.tau, float) else summary.method
    what = f"aggregate of {counted(len(summary.weights), 'model')} for" if summary.weights else "fit of"
    dropped = f" ({summary.rows_dropped:,} left out)" if summary.rows_dropped else ""
    return f"{method} {what} {summary.target} on {counted(summary.n, 'row')}{dropped}"


def coefficients(summary: Summary) -> Grid:
    confidence = f"{100 * summary.bounds.confidence:g}%"
    header = ["term", "estimate", "std error", f"{confidence} low", f"{confidence} high", "p"]
    return Grid(header, [_line(coefficient) for coefficient in summary.coefficients])


def _line(coefficient: Coefficient) -> list[str]:
    digits = _digits(coefficient)
    p = coefficient.p_value
    return [
        coefficient.term,
        number(coefficient.estimate, digits),
        number(coefficient.std_error, 3),
        number(coefficient.ci_low, digits),
        number(coefficient.ci_high, digits),
        f"<{SMALLEST_P_VALUE}" if p is not None and p < SMALLEST_P_VALUE else number(p, 2),
    ]


def _digits(coefficient: Coefficient) -> int:
    """Enough to tell the ends of the interval apart."""
    if not coefficient.std_error:
        return MIN_DIGITS
    t = abs(coefficient.estimate) / coefficient.std_error
    return min(max(MIN_DIGITS, len(f"{t:.0f}") + 1), MAX_DIGITS)


def facts(summary: Summary) -> Facts:
    return Facts([*_accuracy(summary), *_tuning(summary), *_bad_rows(summary)])


def _accuracy(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.reference_levels:
        yield "Reference", listing(f"{name}={level}" for name, level in summary.reference_levels.items())
    risk = number(summary.empirical_risk)
    if _set_aside_count(summary):
        yield "Risk", f"{number(summary.kept_risk)} (mean squared residual); {risk} with the rows set aside"
    else:
        yield "Risk", f"{risk} (mean squared residual)"
    yield "Noise", f"typical size {number(summary.scale, 3)}; {summary.standard_errors} standard errors"
    if summary.status == "exact_fit":
        yield "Exact fit", "the rows kept lie on the fit, with no noise"
    elif summary.bounds.excess_risk is not None:
        yield "Bound", _bound(summary, summary.bounds.excess_risk)


def _bound(summary: Summary, excess_risk: float) -> str:
    aim = "the best linear predictor"
    if summary.bounds.target != "best linear predictor":
        aim = f"what {summary.method} aims at, which need not be the mean"
    distance = sqrt(max(excess_risk, 0))
    return (
        f"with {100 * summary.bounds.confidence:g}% confidence, the excess risk is at most {number(excess_risk, 3)}: "
        f"predictions are within {number(distance, 3)} (root mean square) of {aim}"
    )


def _tuning(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.lam:
        chosen = ", chosen by cross-validation" if summary.lambda_path else ""
        dimension = number(summary.effective_dimension, 3)
        yield "Penalty", f"{summary.penalty}, λ = {number(summary.lam, 3)}{chosen}; effective dimension {dimension}"
    if kernel := summary.kernel:
        how = "exact" if kernel.exact else f"Nyström with {kernel.landmarks:,} landmarks"
        yield "Kernel", f"{kernel.name}, bandwidth {number(kernel.bandwidth, 3)}; {how}"
    if summary.active_constraints:
        yield "Constraints", f"active: {listing(summary.active_constraints)}. Standard errors take that as given"


def _bad_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    truncation = summary.truncation
    set_aside = _set_aside_count(summary)
    if truncation and set_aside:
        share = f", with {percent(truncation.set_aside_share)} of the total of {summary.target}"
        yield "Set aside", f"{_rows(set_aside, truncation.set_aside)}{share}. If genuine, pass --keep-all"
    elif truncation:
        yield "Set aside", "no rows"
    if summary.outliers.count > set_aside:
        yield "Outliers", _rows(summary.outliers.count, summary.outliers.rows)
    if truncation and summary.bounds.constants:
        yield "Game", f"α = {number(truncation.alpha)}, value {number(truncation.game_value)}"


def _set_aside_count(summary: Summary) -> int:
    return summary.truncation.set_aside_count if summary.truncation else 0


def _rows(count: int, worst: Sequence[int]) -> str:
    listed = [str(row) for row in worst[:LISTED_ROWS]]
    if count > LISTED_ROWS:
        listed.append("...")
    return f"{counted(count, 'row')} ({', '.join(listed)})"
