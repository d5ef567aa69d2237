"""What the report of a model says under --by: one line for each group."""

from collections.abc import Iterator
from math import inf

from robreg.model.model import Model
from robreg.model.summary import Failure, Summary
from robreg.reports.parts import Grid, Heading, Part
from robreg.wording import counted, listing, number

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


def label(outcome: Summary | Failure) -> str:
    return ", ".join((outcome.group or {}).values())


def _title(model: Model) -> str:
    first = model.fits[0].summary
    groups = counted(len(model.fits) + len(model.failures), "group")
    failed = f", {len(model.failures):,} failed" if model.failures else ""
    return f"{first.method} fit of {first.target} by {listing(model.by)}: {groups}{failed}"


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
