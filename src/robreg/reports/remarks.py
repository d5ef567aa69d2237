"""The notes and warnings that go with the report of a model."""

from collections.abc import Collection
from statistics import median

from robreg.model.model import Model
from robreg.model.summary import Summary
from robreg.reports.groups import label
from robreg.wording import counted, listing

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
        notes.append(f"Left out {counted(dropped, 'incomplete row')}.")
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
