"""`robreg.fit`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from robreg.errors import DataError
from robreg.fitting.groups import fit_groups
from robreg.fitting.result import fit_rows
from robreg.fitting.selection import purpose_of, select
from robreg.model.fitted import Fitted
from robreg.model.model import Model
from robreg.model.summary import Failure
from robreg.options import Options, sorted_out
from robreg.stores.loading import Resources, Table, opened
from robreg.wording import counted


def fit(data: Any, target: str | None = None, method: str = "truncated", **options: Any) -> Model:
    """Fits a model to `data`: a path, several paths, a polars, pyarrow or pandas table, or a dict of arrays.

    The options are those of `robreg fit`, with underscores, and `lam` for --lambda.
    """
    with fitting(data, target=target, method=method, **options) as (model, _, _):
        return model


@contextmanager
def fitting(data: Any, **given: Any) -> Iterator[tuple[Model, Table, Options]]:
    """The model, with its table still open: standard input cannot be read twice."""
    options, reading, resources = sorted_out(given)
    with opened(data, reading, purpose_of(options), resources) as table:
        yield fit_table(table, options), table, options


def fit_table(table: Table, options: Options) -> Model:
    selection = select(table, options)
    store = table.rows(selection.columns, selection.clock)
    notes = selection.notes
    outcomes: list[Fitted | Failure]
    if selection.by:
        outcomes = fit_groups(store, selection, options, table.budget)
        by = selection.by
        if ungrouped := store.reduce(lambda rows: rows.in_no_group(by)):
            notes = [*notes, f"Left out {counted(ungrouped, 'row')} with no group."]
    else:
        with ExitStack() as stack:
            unlabelled = None
            if options.input_law is not None:
                law = stack.enter_context(
                    opened(options.input_law, table.survey.reading, purpose_of(options), Resources())
                )
                unlabelled = law.rows(selection.inputs)
            fitted = fit_rows(store, table.height, selection, options, unlabelled)
        fitted.summary.notes[:0] = notes
        notes = []
        outcomes = [fitted]
    fits = [outcome for outcome in outcomes if isinstance(outcome, Fitted)]
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
    if not fits:
        raise DataError(
            f"No group could be fitted. The first, {', '.join(failures[0].group.values())}: {failures[0].reason}"
        )
    return Model(
        options=options.given(),
        roles=selection.roles,
        inputs=selection.inputs,
        conventions=table.conventions(selection.columns),
        by=selection.by,
        fits=fits,
        failures=failures,
        members=[],
        notes=notes,
    )
