"""What each report says, as paragraphs and tables of plain text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf, sqrt
from statistics import median
from typing import Any

from robreg.inference.theory import Assumption, Bounds
from robreg.model.model import Model
from robreg.model.summary import Failure, Summary
from robreg.wording import counted, listing, number


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Grid:
    """The first column holds names, and the others numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Facts:
    """A label and a sentence on each line."""

    rows: Sequence[tuple[str, str]]


Part = Heading | Grid | Facts | str


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.3g}%" if abs(share) < 9.9 else f"{share:,.0%}"


def of_model(model: Model, most_groups: int = 50) -> list[Part]:
    if model.by:
        return list(_of_groups(model, most_groups))
    summary = model.fits[0].summary
    parts: list[Part] = [Heading(title(summary))]
    parts += [coefficients(summary)] if summary.coefficients else []
    return [*parts, Facts(list(facts(summary))), *theory(summary.bounds)]


def title(summary: Summary) -> str:
    method = f"{summary.method} (τ = {summary.tau:g})" if isinstance(summary.tau, float) else summary.method
    what = f"aggregate of {counted(len(summary.weights), 'model')} for" if summary.weights else "fit of"
    dropped = f" ({summary.rows_dropped:,} left out)" if summary.rows_dropped else ""
    return f"{method} {what} {summary.target} on {counted(summary.n, 'row')}{dropped}"


def coefficients(summary: Summary) -> Grid:
    level = f"{100 * summary.bounds.confidence:g}%"
    rows = []
    for c in summary.coefficients:
        # Enough digits to tell the ends of the interval apart.
        digits = min(max(4, len(f"{abs(c.estimate) / c.std_error:.0f}") + 1), 9) if c.std_error else 4
        p = "<0.001" if c.p_value is not None and c.p_value < 0.001 else number(c.p_value, 2)
        ends = [number(c.ci_low, digits), number(c.ci_high, digits)]
        rows.append([c.term, number(c.estimate, digits), number(c.std_error, 3), *ends, p])
    return Grid(["term", "estimate", "std error", f"{level} low", f"{level} high", "p"], rows)


def facts(summary: Summary) -> Iterator[tuple[str, str]]:
    bounds, truncation = summary.bounds, summary.truncation
    aside = truncation.set_aside_count if truncation else 0
    if summary.reference_levels:
        yield "Reference", listing(f"{name}={level}" for name, level in summary.reference_levels.items())
    risk = f"{number(summary.kept_risk if aside else summary.empirical_risk)} (mean squared residual)"
    yield "Risk", risk + f"; {number(summary.empirical_risk)} with the rows set aside" * bool(aside)
    yield "Noise", f"typical size {number(summary.scale, 3)}; {summary.standard_errors} standard errors"
    if summary.status == "exact_fit":
        yield "Exact fit", "the rows kept lie on the fit, with no noise"
    elif bounds.excess_risk is not None:
        aim = "the best linear predictor"
        if bounds.target != "best linear predictor":
            aim = f"what {summary.method} aims at, which need not be the mean"
        yield (
            "Bound",
            f"with {100 * bounds.confidence:g}% confidence, the excess risk is at most "
            f"{number(bounds.excess_risk, 3)}: "
            f"predictions are within {number(sqrt(max(bounds.excess_risk, 0)), 3)} (root mean square) of {aim}",
        )
    if summary.lam:
        chosen = ", chosen by cross-validation" if summary.lambda_path else ""
        dimension = number(summary.effective_dimension, 3)
        yield "Penalty", f"{summary.penalty}, λ = {number(summary.lam, 3)}{chosen}; effective dimension {dimension}"
    if kernel := summary.kernel:
        how = "exact" if kernel.exact else f"Nyström with {kernel.landmarks:,} landmarks"
        yield "Kernel", f"{kernel.name}, bandwidth {number(kernel.bandwidth, 3)}; {how}"
    if summary.active_constraints:
        yield "Constraints", f"active: {listing(summary.active_constraints)}. Standard errors take that as given"
    if truncation and aside:
        share = f", with {percent(truncation.set_aside_share)} of the total of {summary.target}"
        yield "Set aside", f"{_rows(aside, truncation.set_aside)}{share}. If genuine, pass --keep-all"
    elif truncation:
        yield "Set aside", "no rows"
    if summary.outliers.count > aside:
        yield "Outliers", _rows(summary.outliers.count, summary.outliers.rows)
    if truncation and bounds.constants:
        yield "Game", f"α = {number(truncation.alpha)}, value {number(truncation.game_value)}"


def _rows(count: int, worst: Sequence[int]) -> str:
    return f"{counted(count, 'row')} ({', '.join(map(str, worst[:6]))}{', ...' * (count > 6)})"


def theory(bounds: Bounds) -> Iterator[Part]:
    """What --bounds adds."""
    if not bounds.fixed_design:
        return

    def assuming(assumptions: Sequence[Assumption]) -> str:
        return "Assumes: " + "; ".join(f"{a.text} ({'looks met' if a.looks_met else 'DOUBTFUL'})" for a in assumptions)

    fixed, rows = bounds.fixed_design, []
    rows.append(
        ("In probability", f"{number(bounds.excess_risk)}. Our estimate; assumes rows drawn from one distribution")
    )
    rows.append(("In expectation", f"{number(bounds.expected_excess_risk)}. Our estimate, on the same assumption"))
    rows.append(
        ("noise_bound", f"{number(bounds.noise_bound)}, the noise's greatest standard deviation; --sigma sets it")
    )
    rows.append(
        (
            "(1.2)",
            f"{number(fixed.value)} in expectation, for least squares at these inputs. {assuming(fixed.assumptions)}",
        )
    )
    if (theorem := bounds.theorem_1) and (lemma := bounds.lemma_2):
        terms = f"bias {number(theorem.bias)} + variance {number(theorem.variance)}"
        inputs = f"R² = {number(theorem.radius_squared)}, d_λ = {number(theorem.d_lambda)}"
        rows.append(
            (
                "Theorem 1",
                f"{number(theorem.value)} in expectation, for ridge: {terms}, with {inputs}. "
                + assuming(theorem.assumptions),
            )
        )
        rows.append(("Lemma 2", f"E Tr[(Σ̂ + λ)⁻¹Σ] lies between {number(lemma.low)} and {number(lemma.high)}"))
    if c := bounds.constants:
        named = {
            "σ": c.sigma,
            "χ": c.chi,
            "κ": c.kappa,
            "κ′": c.kappa_prime,
            "D": c.D,
            "q_min": c.q_min,
            "q_max": c.q_max,
        }
        listed = ", ".join(f"{name} = {number(value, 3)}" for name, value in named.items())
        rows.append(("Constants", f"{listed}, T = {'∞ (Θ is unbounded)' if c.T is None else number(c.T, 3)}"))
    yield Heading("Bounds on the excess risk, with estimates plugged in")
    yield Facts(rows)


def _of_groups(model: Model, most: int) -> Iterator[Part]:
    first, outcomes = model.fits[0].summary, model.outcomes
    failed = f", {len(model.failures):,} failed" if model.failures else ""
    yield Heading(
        f"{first.method} fit of {first.target} by {listing(model.by)}: {counted(len(outcomes), 'group')}{failed}"
    )
    every = list(dict.fromkeys(c.term for fit in model.fits for c in fit.summary.coefficients))
    terms, rows = every[:4], []
    if len(outcomes) > 50:
        yield "The noisiest groups come first, after any that failed."
        outcomes.sort(key=lambda outcome: -getattr(outcome, "scale", inf))
    for outcome in outcomes[:most]:
        row = [label(outcome), f"{outcome.n:,}", "failed"]
        if isinstance(outcome, Summary):
            estimates = {c.term: c.estimate for c in outcome.coefficients}
            row[2:] = [
                *(number(estimates.get(term)) for term in terms),
                number(outcome.scale, 3),
                f"{outcome.outliers.count:,}",
            ]
        rows.append(row)
    yield Grid([", ".join(model.by), "rows", *terms, "noise", "outliers"], rows)
    more = [counted(len(outcomes) - most, "more group")] * (len(outcomes) > most)
    more += [counted(len(every) - len(terms), "more term")] * (len(every) > len(terms))
    yield f"--json has {', '.join([*more, 'the standard errors'])} and the bounds."
    if aside := [t.set_aside_count for fit in model.fits if (t := fit.summary.truncation) and t.set_aside_count]:
        where = f"{counted(sum(aside), 'row')} in {counted(len(aside), 'group')}"
        yield f"Set aside {where}; --json gives their share of each total. If they are genuine, pass --keep-all."


def label(outcome: Summary | Failure) -> str:
    return ", ".join((outcome.group or {}).values())


def remarks(model: Model) -> tuple[list[str], list[str]]:
    """The notes and the warnings. Of many groups, only the first few."""
    if not model.by:
        return model.fits[0].summary.notes, model.fits[0].summary.warnings
    dropped = sum(fit.summary.rows_dropped for fit in model.fits)
    warnings = [f"Group {label(failure)} failed. {failure.reason}" for failure in model.failures]
    usual = median(fit.summary.scale for fit in model.fits)
    if usual and (noisy := [label(fit.summary) for fit in model.fits if fit.summary.scale > 10 * usual]):
        warnings.insert(0, f"Over ten times as noisy as the usual group: {listing(noisy)}.")
    # What follows from the rows set aside is told once, for all the groups.
    warnings += [
        f"Group {label(fit.summary)}: {text}"
        for fit in model.fits
        for text in fit.summary.warnings
        if "set aside" not in text.lower()
    ]
    more = [f"--json lists {counted(len(warnings) - 8, 'more warning')}."] * (len(warnings) > 8)
    return model.notes + [f"Left out {counted(dropped, 'incomplete row')}."] * bool(dropped), warnings[:8] + more


def beyond_the_facts(warnings: Sequence[str]) -> list[str]:
    """Without the one that `facts` gives too."""
    return [text for text in warnings if not text.startswith("Set aside ")]


def of_score(score: Mapping[str, Any]) -> list[Part]:
    totals = f"{number(score['predicted_total'], 6)} predicted, {number(score['actual_total'], 6)} actual"
    rows = [
        ("Risk", f"{number(score['risk'])} (mean squared error; its root is {number(score['rmse'])})"),
        ("MAE", number(score["mae"])),
        ("R²", number(score["r2"], 3)),
        ("Total", f"{totals}: {percent(score['total_ratio'])}"),
    ]
    return [Heading(f"{score['target']} on {counted(score['n'], 'row')}"), Facts(rows)]


def of_outliers(found: Mapping[str, Any]) -> list[Part]:
    return [
        Heading(f"{counted(found['count'], 'outlier')} among {counted(found['n'], 'row')}; the worst first"),
        worst_rows(found["rows"]),
    ]


def worst_rows(rows: Sequence[Mapping[str, Any]]) -> Grid:
    def line(row: Mapping[str, Any]) -> list[str]:
        verdict = "set aside" if row["set_aside"] else "outlier" if row["outlier"] else ""
        sizes = (number(row[name]) for name in ("actual", "prediction", "residual"))
        return [
            str(row["row"]),
            *row.get("group", {}).values(),
            *sizes,
            f"{row['weight']:.2f}",
            number(row["leverage"], 2),
            verdict,
        ]

    return Grid(
        ["row", *rows[0].get("group", ()), "actual", "prediction", "residual", "weight", "leverage", ""],
        [line(row) for row in rows],
    )


def of_comparison(found: Mapping[str, Any]) -> list[Part]:
    rows = [
        [
            m["method"],
            number(m["risk"]),
            number(m["difference"], 3),
            number(m["std_error"], 2),
            number(m["mae"]),
            percent(m["total_ratio"]),
        ]
        if m["status"] != "failed"
        else [m["method"], "failed"]
        for m in found["methods"]
    ]
    return [
        Heading(f"{found['folds']}-fold cross-validation of {found['target']} on {counted(found['n'], 'row')}"),
        Grid(["method", "risk", "above best", "std error", "MAE", "of total"], rows),
        found["recommendation"],
    ]
