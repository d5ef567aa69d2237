"""What the report of a model says."""

from collections.abc import Iterator, Sequence
from math import sqrt

from robreg.model.fitted import Fitted
from robreg.model.model import Model
from robreg.model.summary import Coefficient, Summary, Truncation
from robreg.reports.bounds import of_bounds
from robreg.reports.brief import in_brief
from robreg.reports.groups import of_groups
from robreg.reports.parts import Facts, Grid, Heading, Part
from robreg.wording import counted, listing, number, p_value, percent

MIN_DIGITS = 4
MAX_DIGITS = 9
LISTED_ROWS = 6


def of_model(model: Model) -> list[Part]:
    if model.by:
        return list(of_groups(model))
    summary = model.fits[0].summary
    parts: list[Part] = [Heading(title(summary))]
    if summary.coefficients:
        parts += _in_brief(model.fits[0])
    return [*parts, facts(model), *of_bounds(summary.bounds)]


def _in_brief(fit: Fitted) -> Iterator[Part]:
    listed, remarks = in_brief(fit)
    summary = fit.summary
    yield coefficients(summary, listed)
    if remarks:
        lines = [*remarks, f"--json has all {len(fit.summary.coefficients):,} coefficients"]
        yield Facts([("" if k else "Not listed", line) for k, line in enumerate(lines)])


def title(summary: Summary) -> str:
    method = f"{summary.method} (τ = {summary.tau:g})" if isinstance(summary.tau, float) else summary.method
    what = f"aggregate of {counted(len(summary.weights), 'model')} for" if summary.weights else "fit of"
    dropped = f" ({summary.rows_dropped:,} left out)" if summary.rows_dropped else ""
    return f"{method} {what} {summary.target} on {counted(summary.n, 'row')}{dropped}"


def coefficients(summary: Summary, listed: Sequence[int] | None = None) -> Grid:
    """All of them, or those `listed`. Other answers that differ clearly stand beside the estimates."""
    confidence = f"{100 * summary.bounds.confidence:g}%"
    given = {"without doubtful": summary.without_doubtful, "least squares": summary.least_squares}
    others = {name: estimates for name, estimates in given.items() if estimates}
    header = ["term", "estimate", *others, "std error", f"{confidence} low", f"{confidence} high", "p"]
    positions = range(len(summary.coefficients)) if listed is None else listed
    return Grid(header, [_line(summary.coefficients[j], [each[j] for each in others.values()]) for j in positions])


def _line(coefficient: Coefficient, other_estimates: list[float | None]) -> list[str]:
    digits = _digits(coefficient)
    estimate, error = estimate_and_error(coefficient)
    return [
        coefficient.term,
        estimate,
        *(number(other, digits) for other in other_estimates),
        error,
        number(coefficient.ci_low, digits),
        number(coefficient.ci_high, digits),
        p_value(coefficient.p_value),
    ]


def estimate_and_error(coefficient: Coefficient) -> tuple[str, str]:
    return number(coefficient.estimate, _digits(coefficient)), number(coefficient.std_error, 3)


def _digits(coefficient: Coefficient) -> int:
    """Enough to tell the ends of the interval apart."""
    if not coefficient.std_error:
        return MIN_DIGITS
    t = abs(coefficient.estimate) / coefficient.std_error
    return min(max(MIN_DIGITS, len(f"{t:.0f}") + 1), MAX_DIGITS)


def facts(model: Model) -> Facts:
    fit = model.fits[0]
    accuracy = _accuracy(fit.summary, fit.has_intervals_of_least_squares)
    return Facts([*accuracy, *_tuning(fit.summary), *_treatment_of_rows(fit.summary)])


def _accuracy(summary: Summary, of_least_squares: bool) -> Iterator[tuple[str, str]]:
    if summary.reference_levels:
        yield "Reference", listing(f"{name}={level}" for name, level in summary.reference_levels.items())
    if r2 := _r2(summary):
        yield "R²", r2
    yield "Risk", _risk(summary)
    yield "Noise", _noise(summary, of_least_squares)
    if summary.status == "exact_fit":
        yield "Exact fit", "the rows used lie on the fit, with no noise"
    elif summary.bounds.excess_risk is not None:
        yield "Bound", _bound(summary, summary.bounds.excess_risk)


def _r2(summary: Summary) -> str:
    """Empty for a constant target, or a model file that records none."""
    shares = []
    if isinstance(summary.r2_kept, float):
        used = counted(summary.n - _set_aside_count(summary), "row")
        shares.append(f"{number(summary.r2_kept)} over the {used} used")
    if isinstance(summary.r2, float):
        shares.append(f"{number(summary.r2)} over all {counted(summary.n, 'row')}")
    return ", ".join(shares)


def _risk(summary: Summary) -> str:
    of_all = number(summary.empirical_risk)
    if not _set_aside_count(summary):
        return f"{of_all} (mean squared residual)"
    return f"{number(summary.kept_risk)} over the rows used, {of_all} over all (mean squared residual)"


def _noise(summary: Summary, of_least_squares: bool) -> str:
    text = f"typical size {number(summary.scale, 3)}; {summary.standard_errors} standard errors"
    if of_least_squares:
        return f"{text}, intervals and p are those of least squares on the rows used"
    return text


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


def _treatment_of_rows(summary: Summary) -> Iterator[tuple[str, str]]:
    outliers = summary.outliers
    truncation = summary.truncation
    if truncation:
        yield "Rows", _used_and_set_aside(summary, truncation)
    elif outliers.count:
        yield "Outliers", f"{counted(outliers.count, 'row')} ({_listed(outliers.count, outliers.rows)})"
    if summary.least_squares:
        yield "Compare", f"least squares on all {counted(summary.n, 'row')} differs clearly: see its column"
    if truncation and summary.bounds.constants:
        yield "Game", f"α = {number(truncation.alpha)}, value {number(truncation.game_value)}"


def _used_and_set_aside(summary: Summary, truncation: Truncation) -> str:
    count = truncation.set_aside_count
    used = f"{summary.n - count:,} used" if count else f"all {summary.n:,} used"
    if truncation.doubtful_count:
        used += f" ({truncation.doubtful_count:,} of them in doubt)"
    elif (far := summary.outliers.count - count) > 0:
        used += f" ({far:,} of them far from the fit, and given less weight)"
    if not count:
        return used
    which = f"{'row' if count == 1 else 'rows'} {_listed(count, truncation.set_aside)}"
    why = f", because {'; '.join(truncation.reasons)}" if truncation.reasons else ""
    sentences = [f"{used}; {count:,} set aside ({which}){why}"]
    if (share := truncation.set_aside_share) is not None and 0 <= share <= 1:  # or the signs are mixed
        sentences.append(
            f"{'It holds' if count == 1 else 'They hold'} {percent(share)} of the total of {summary.target}"
        )
    return ". ".join([*sentences, "If every row is genuine, pass --keep-all"])


def _set_aside_count(summary: Summary) -> int:
    return summary.truncation.set_aside_count if summary.truncation else 0


def _listed(count: int, worst: Sequence[int]) -> str:
    listed = [str(row) for row in worst[:LISTED_ROWS]]
    if count > LISTED_ROWS:
        listed.append("...")
    return ", ".join(listed)
