"""What the report of a model says."""

from collections.abc import Collection, Iterator, Sequence
from math import inf, sqrt
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from robreg.inference.bounds import Assumption, Bounds
from robreg.model.fitted import Fitted
from robreg.model.model import Model
from robreg.model.summary import Coefficient, Failure, Summary, Truncation
from robreg.reports import Facts, Grid, Heading, Part
from robreg.wording import counted, listing, number, p_value, percent

MIN_DIGITS = 4
MAX_DIGITS = 9
LISTED_ROWS = 6
ERRORS_IN_WORDS = {"robust": "robust: they allow for unequal noise", "classical": "classical: for noise of one size"}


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
    what = f"log-link {what}" if summary.link else what
    per = f" per {summary.exposure}" if summary.exposure else ""
    dropped = f" ({summary.rows_dropped:,} left out)" if summary.rows_dropped else ""
    return f"{method} {what} {summary.target}{per} on {counted(summary.n, 'row')}{dropped}{_meaning(summary)}"


def _meaning(summary: Summary) -> str:
    """Or it would be taken for the regression of a truncated sample."""
    return ": the mean, resisting bad rows" if summary.truncation and not summary.weights else ""


def coefficients(summary: Summary, listed: Sequence[int] | None = None) -> Grid:
    """All of them, or those `listed`. Other answers that differ clearly stand beside the estimates."""
    confidence = f"{100 * summary.bounds.confidence:g}%"
    given = {"without doubtful": summary.without_doubtful, "least squares": summary.least_squares}
    others = {name: estimates for name, estimates in given.items() if estimates}
    ratio = ["ratio"] if summary.link else []
    header = ["term", "estimate", *others, "std error", *ratio, f"{confidence} low", f"{confidence} high", "p"]
    positions = range(len(summary.coefficients)) if listed is None else listed
    return Grid(header, [_line(summary.coefficients[j], [each[j] for each in others.values()]) for j in positions])


def _line(coefficient: Coefficient, other_estimates: list[float | None]) -> list[str]:
    digits = _digits(coefficient)
    interval: list[Any] = [coefficient.ci_low, coefficient.ci_high]
    if coefficient.ratio is not UNSET:
        interval = [coefficient.ratio, coefficient.ratio_low, coefficient.ratio_high]
    return [
        coefficient.term,
        number(coefficient.estimate, digits),
        *(number(other, digits) for other in other_estimates),
        number(coefficient.std_error, 3),
        *(number(value, max(digits, _ratio_digits(coefficient))) for value in interval),
        p_value(coefficient.p_value),
    ]


def _digits(coefficient: Coefficient) -> int:
    """Enough to tell the ends of the interval apart."""
    if not coefficient.std_error:
        return MIN_DIGITS
    t = abs(coefficient.estimate) / coefficient.std_error
    return min(max(MIN_DIGITS, len(f"{t:.0f}") + 1), MAX_DIGITS)


def _ratio_digits(coefficient: Coefficient) -> int:
    """A ratio near 1 needs those of its standard error."""
    if coefficient.ratio is UNSET or not coefficient.std_error:
        return MIN_DIGITS
    return min(len(f"{1 / coefficient.std_error:.0f}") + 2, MAX_DIGITS)


def facts(model: Model) -> Facts:
    """What was done to the rows, how well it fits, and how sure it is."""
    fit = model.fits[0]
    summary = fit.summary
    return Facts(
        [*_treatment_of_rows(summary), *_tuning(summary), *_quality(summary), *_certainty(fit), *_moved(summary)]
    )


def _quality(summary: Summary) -> Iterator[tuple[str, str]]:
    """Over the rows used."""
    r2 = summary.r2_kept if _set_aside_count(summary) else summary.r2
    over = " on the rows used" if _set_aside_count(summary) else ""
    clauses = [f"R² {number(r2, 3)}{over}"] if isinstance(r2, float) else []
    if summary.r2_within is not UNSET:
        clauses.append(f"within R² {number(summary.r2_within, 3)}")
    clauses.append(f"typical miss {number(summary.scale, 3)}{' × √prediction' if summary.link else ''}")
    if summary.deviance is not UNSET:
        clauses.append(f"mean deviance {number(summary.deviance)}")
    yield "Fit", ", ".join(clauses)
    of_all = f", or {number(summary.empirical_risk)} with the rows set aside" if _set_aside_count(summary) else ""
    yield "Risk", f"mean squared miss {number(summary.kept_risk)}{of_all}"


def _certainty(fit: Fitted) -> Iterator[tuple[str, str]]:
    summary = fit.summary
    if any(coefficient.std_error for coefficient in summary.coefficients):
        by = f", by {' and '.join(clusters)}" if (clusters := fit.encoder.roles.clusters) else ""
        of_others = "; they, the intervals and p are those of least squares on the rows used"
        kind = ERRORS_IN_WORDS.get(summary.standard_errors, summary.standard_errors)
        yield "Std errors", kind + by + of_others * fit.has_intervals_of_least_squares
    if summary.status == "exact_fit":
        yield "Exact fit", "the rows used lie on the fit, with no noise"
    elif summary.bounds.excess_risk is not None:
        yield "Bound", _bound(summary, summary.bounds.excess_risk)


def _bound(summary: Summary, excess_risk: float) -> str:
    distance, aim, excess = number(sqrt(max(excess_risk, 0)), 3), "the best linear fit", "risk"
    if summary.link:
        distance, aim, excess = percent(summary.bounds.relative_error), "the best multiplicative fit", "deviance"
    elif summary.bounds.target != "best linear predictor":
        aim = f"what {summary.method} aims at, which need not be the mean"
    return (
        f"{100 * summary.bounds.confidence:g}% sure that predictions are within {distance} (root mean square) "
        f"of {aim}: excess {excess} at most {number(excess_risk, 3)}"
    )


def _moved(summary: Summary) -> Iterator[tuple[str, str]]:
    """Under --like. A coefficient with no standard error is always listed."""
    if summary.changes:
        moved = [
            f"{each.term} from {number(each.before)} to {number(each.estimate)}"
            for each in summary.changes
            if each.moved or (each.moved is None and each.before != each.estimate)
        ]
        yield "Moved", listing(moved) or "no coefficient, beyond chance"


def _tuning(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.reference_levels:
        yield "Reference", listing(f"{name}={level}" for name, level in summary.reference_levels.items())
    if summary.lam:
        chosen = ", chosen by cross-validation" if summary.lambda_path else ""
        dimension = number(summary.effective_dimension, 3)
        yield "Penalty", f"{summary.penalty}, λ = {number(summary.lam, 3)}{chosen}; effective dimension {dimension}"
    if curve := summary.noise_curve:
        level = f"|level − {number(curve.origin)}|" if curve.origin else "level"
        growth = f"{number(curve.factor, 3)} × {level}" + (f"^{curve.power:g}" if curve.power != 1 else "")
        yield "Weights", f"fitted to the noise, whose size is {growth}, above a floor of {number(curve.floor, 2)}"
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


# What --bounds adds to a report.


def of_bounds(bounds: Bounds) -> list[Part]:
    if not bounds.fixed_design:
        return []
    rows = [*_our_estimates(bounds), *_theorems(bounds), *_constants(bounds)]
    return [Heading("Bounds on the excess risk, with estimates plugged in"), Facts(rows)]


def _our_estimates(bounds: Bounds) -> Iterator[tuple[str, str]]:
    yield "In probability", f"{number(bounds.excess_risk)}. Our estimate; assumes rows drawn from one distribution"
    yield "In expectation", f"{number(bounds.expected_excess_risk)}. Our estimate, on the same assumption"
    yield "noise_bound", f"{number(bounds.noise_bound)}, the noise's greatest standard deviation; --sigma sets it"


def _theorems(bounds: Bounds) -> Iterator[tuple[str, str]]:
    if fixed := bounds.fixed_design:
        claim = f"{number(fixed.value)} in expectation, for least squares at these inputs"
        yield "(1.2)", f"{claim}. {_assuming(fixed.assumptions)}"
    if (theorem := bounds.theorem_1) and (lemma := bounds.lemma_2):
        terms = f"bias {number(theorem.bias)} + variance {number(theorem.variance)}"
        inputs = f"R² = {number(theorem.radius_squared)}, d_λ = {number(theorem.d_lambda)}"
        claim = f"{number(theorem.value)} in expectation, for ridge: {terms}, with {inputs}"
        yield "Theorem 1", f"{claim}. {_assuming(theorem.assumptions)}"
        yield "Lemma 2", f"E Tr[(Σ̂ + λ)⁻¹Σ] lies between {number(lemma.low)} and {number(lemma.high)}"


def _assuming(assumptions: Sequence[Assumption]) -> str:
    judged = (f"{each.text} ({'looks met' if each.looks_met else 'DOUBTFUL'})" for each in assumptions)
    return f"Assumes: {'; '.join(judged)}"


def _constants(bounds: Bounds) -> Iterator[tuple[str, str]]:
    if constants := bounds.constants:
        named = {
            "σ": constants.sigma,
            "χ": constants.chi,
            "κ": constants.kappa,
            "κ′": constants.kappa_prime,
            "D": constants.D,
            "q_min": constants.q_min,
            "q_max": constants.q_max,
        }
        listed = ", ".join(f"{name} = {number(value, 3)}" for name, value in named.items())
        size = "∞ (Θ is unbounded)" if constants.T is None else number(constants.T, 3)
        yield "Constants", f"{listed}, T = {size}"


# Which of many coefficients the terminal lists, and what it says of the others.

MOST_LINES = 25
MOST_LEVELS = 12  # in a longer list, a category with more coefficients than this gets one line


class Brief(NamedTuple):
    listed: list[int]  # positions among the coefficients
    remarks: list[str]


def in_brief(fit: Fitted) -> Brief:
    coefficients = fit.summary.coefficients
    if len(coefficients) <= MOST_LINES:
        return Brief([*range(len(coefficients))], [])
    features = fit.encoder.features
    columns = np.array(fit.reporting.columns)
    estimates = np.array([coefficient.estimate for coefficient in coefficients])
    is_intercept = columns < features.intercept
    listed = is_intercept | (estimates != 0) if fit.summary.penalty == "l1" else np.ones(len(columns), bool)
    remarks = [] if listed.all() else [f"{np.count_nonzero(~listed):,} that are zero"]

    indicators = set(features.indicator_columns)
    for label, place in features.term_columns.items():
        if len(place) > MOST_LEVELS and place.start in indicators and listed.sum() > MOST_LINES:
            levels = listed & (columns >= place.start) & (columns < place.stop)
            if levels.sum() > MOST_LEVELS:
                low, high = estimates[levels].min(), estimates[levels].max()
                remarks.append(
                    f"{counted(int(levels.sum()), 'level')} of {label}, from {number(low)} to {number(high)}"
                )
                listed &= ~levels

    if (excess := listed.sum() - MOST_LINES) > 0:
        has_errors = all(coefficients[j].std_error for j in np.flatnonzero(listed))
        sizes = np.abs(estimates) * (_precisions(fit) if has_errors else _widths(fit))
        sizes[is_intercept] = np.inf
        candidates = np.flatnonzero(listed)
        listed[candidates[np.argsort(sizes[candidates], kind="stable")[:excess]]] = False
        measure = "in standard errors" if has_errors else "over their variable's range"
        remarks.append(f"{excess:,} with the least effect {measure}")
    return Brief(np.flatnonzero(listed).tolist(), remarks)


def _precisions(fit: Fitted) -> list[float]:
    return [1 / (coefficient.std_error or np.inf) for coefficient in fit.summary.coefficients]


def _widths(fit: Fitted) -> list[float]:
    """Of each variable's range, so that its unit does not decide. That of a level or a basis function is 1."""
    ranges = (fit.ranges.get(coefficient.term, (0.0, 1.0)) for coefficient in fit.summary.coefficients)
    return [high - low for low, high in ranges]


# What the report of a model says under --by: one line for each group.

MANY_GROUPS = 50  # more than these are sorted by their noise, and a terminal shows no more
LISTED_TERMS = 4


def of_groups(model: Model, most: int = MANY_GROUPS) -> Iterator[Part]:
    yield Heading(_title(model))
    outcomes = model.outcomes
    if len(outcomes) > MANY_GROUPS:
        yield "The noisiest groups come first, after any that failed."
        outcomes.sort(key=lambda outcome: outcome.scale if isinstance(outcome, Summary) else inf, reverse=True)
    all_terms = list(dict.fromkeys(each.term for fit in model.fits for each in fit.summary.coefficients))
    terms = all_terms[:LISTED_TERMS]
    header = [
        ", ".join(model.by),
        "rows",
        *terms,
        "noise",
        "set aside" if model.fits[0].summary.truncation else "outliers",
    ]
    yield Grid(header, [_group_line(outcome, terms) for outcome in outcomes[:most]])
    yield _only_in_json(groups=len(outcomes) - most, terms=len(all_terms) - len(terms))
    yield from _set_aside(model)
    if moved := [(label(fit.summary), text) for fit in model.fits for _, text in _moved(fit.summary)]:
        yield Facts([(f"Moved in {name}", text) for name, text in moved[:most]])


def label(outcome: Summary | Failure) -> str:
    return ", ".join((outcome.group or {}).values())


def _title(model: Model) -> str:
    first = model.fits[0].summary
    groups = counted(len(model.fits) + len(model.failures), "group")
    failed = f", {len(model.failures):,} failed" if model.failures else ""
    method = f"{first.method} log-link" if first.link else first.method
    per = f" per {first.exposure}" if first.exposure else ""
    return f"{method} fit of {first.target}{per} by {listing(model.by)}: {groups}{failed}"


def _group_line(outcome: Summary | Failure, terms: list[str]) -> list[str]:
    start = [label(outcome), f"{outcome.n:,}"]
    if isinstance(outcome, Failure):
        return [*start, "failed"]
    estimates = {coefficient.term: coefficient.estimate for coefficient in outcome.coefficients}
    shown = [number(estimates.get(term)) for term in terms]
    bad_rows = outcome.truncation.set_aside_count if outcome.truncation else outcome.outliers.count
    return [*start, *shown, number(outcome.scale, 3), f"{bad_rows:,}"]


def _only_in_json(groups: int, terms: int) -> str:
    more = []
    if groups > 0:
        more.append(counted(groups, "more group"))
    if terms > 0:
        more.append(counted(terms, "more term"))
    return f"--json has {', '.join([*more, 'the standard errors'])} and the bounds."


def _set_aside(model: Model) -> Iterator[str]:
    truncations = (fit.summary.truncation for fit in model.fits)
    if counts := [each.set_aside_count for each in truncations if each and each.set_aside_count]:
        where = f"{counted(sum(counts), 'row')} in {counted(len(counts), 'group')}"
        yield f"Set aside {where}; --json has the reasons and shares of totals. If they are genuine, pass --keep-all."


# The notes and warnings that go with the report of a model.

# Codes of warnings.
TOLD_BY_THE_FACTS = {"set_aside"}
TOLD_ONCE_FOR_ALL_GROUPS = {"set_aside", "missed_total_set_aside"}

NOISY_RATIO = 10  # of a group's scale to the median scale
LISTED_WARNINGS = 8


def remarks(model: Model, beside_facts: bool = False) -> tuple[list[str], list[str]]:
    """The notes and the warnings. Beside the report's facts, none repeats them."""
    if model.by:
        return _notes_on_groups(model), _warnings_on_groups(model)
    summary = model.fits[0].summary
    return summary.notes, _warnings(summary, without=TOLD_BY_THE_FACTS if beside_facts else ())


def _warnings(summary: Summary, without: Collection[str]) -> list[str]:
    return [text for text, code in zip(summary.warnings, summary.warning_codes, strict=True) if code not in without]


def _notes_on_groups(model: Model) -> list[str]:
    notes = list(model.notes)
    if dropped := sum(fit.summary.rows_dropped for fit in model.fits):
        has_zeros = any(fit.zero_slopes is not None for fit in model.fits)
        rows = f"{counted(dropped, 'row')} with gaps or no events" if has_zeros else counted(dropped, "incomplete row")
        notes.append(f"Left out {rows}.")
    return notes


def _warnings_on_groups(model: Model) -> list[str]:
    """Only the first few."""
    summaries = [fit.summary for fit in model.fits]
    usual_scale = median(summary.scale for summary in summaries)
    noisy = [label(summary) for summary in summaries if summary.scale > NOISY_RATIO * usual_scale]
    warnings = []
    if usual_scale and noisy:
        warnings.append(f"Over ten times as noisy as the usual group: {listing(noisy)}.")
    warnings += [f"Group {label(failure)} failed. {failure.reason}" for failure in model.failures]
    for summary in summaries:
        warnings += [f"Group {label(summary)}: {text}" for text in _warnings(summary, TOLD_ONCE_FOR_ALL_GROUPS)]
    if len(warnings) <= LISTED_WARNINGS:
        return warnings
    return [*warnings[:LISTED_WARNINGS], f"--json lists {counted(len(warnings) - LISTED_WARNINGS, 'more warning')}."]
