"""`robreg.fit`: from options and a table to a model, with one fit or one for each group."""

import signal
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from loky import ProcessPoolExecutor  # unlike the standard one, it needs no __main__ guard in users' scripts

from robreg import limits
from robreg.errors import DataError, FitError
from robreg.fitting.freezing import frozen
from robreg.fitting.refitting import options_like, record_changes
from robreg.fitting.result import fit_rows
from robreg.fitting.selection import Selection, purpose_of, select
from robreg.fitting.stack import Group, plain_features, stacked_results
from robreg.fitting.summarising import summarise
from robreg.model.fitted import Fitted
from robreg.model.model import Model
from robreg.model.predictor import natural_order
from robreg.model.summary import Failure
from robreg.options import Options, sorted_out
from robreg.progress import watch
from robreg.stores import LocalStore, Store
from robreg.stores.loading import Resources, Table, opened
from robreg.stores.machine import garbage_uncollected, processes, single_threaded_blas
from robreg.tables.rows import Rows
from robreg.wording import counted


def fit(data: Any, target: str | None = None, method: str | None = None, **options: Any) -> Model:
    """Fits a model to `data`: a path, several paths, a polars, pyarrow or pandas table, or a dict of arrays.

    The options are those of `robreg fit`, with underscores, and `lam` for --lambda. `like` takes a model.
    """
    with model_and_table(data, target=target, method=method, **options) as (model, _, _):
        return model


@contextmanager
def model_and_table(data: Any, like: Model | None = None, **given: Any) -> Iterator[tuple[Model, Table, Options]]:
    """The model, with its table still open: standard input cannot be read twice."""
    options, reading, resources = sorted_out(options_like(like, given) if like else given)
    reading = like.conventions.beside(reading) if like else reading
    with opened(data, reading, purpose_of(options), resources) as table:
        model = fit_table(table, options)
        if like:
            record_changes(model, like)
        yield model, table, options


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


# --by: one fit for each group. A group that cannot be fitted stops no other.

MANY_GROUPS = 300  # from here on, starting other processes pays
GROUPS_PER_TASK = 25


def fit_groups(store: Store[Rows], selection: Selection, options: Options, budget: float) -> list[Fitted | Failure]:
    """Groups are fetched as many at a time as `budget` bytes hold. A group larger than that stays in the store."""
    by = selection.by
    sizes = store.reduce(lambda rows: {group: len(index) for group, index in rows.groups(by)})
    if not 0 < len(sizes) <= limits.GROUPS:
        raise DataError(f"--by makes {len(sizes):,} groups; it needs at least one, and the limit is {limits.GROUPS:,}.")
    room = max(budget, 2**24) / (24 * (len(selection.columns) + 1))  # in rows, allowing for their copies
    outcomes: dict[Group, Fitted | Failure] = {}
    for batch in _batches(sizes, room):
        is_all = len(batch) == len(sizes) and sizes[batch[0]] <= room
        members = store if is_all else store.view(partial(_members, by=by, groups=frozenset(batch)))
        if sizes[batch[0]] > room:
            outcomes[batch[0]] = _outcome(batch[0], members, sizes[batch[0]], selection, options)
            continue
        rows = Rows.join(members.reduce(lambda part: [part]))
        features = replace(
            rows, labels={k: v for k, v in rows.labels.items() if k not in by or _is_feature(k, selection)}
        )
        groups = dict(rows.groups(by))
        if plain := plain_features(selection, options):
            with garbage_uncollected():
                for group, result in stacked_results(features, groups, plain, selection, options):
                    outcomes[group] = _labelled(frozen(result, summarise(result, None)), group, selection)
        parts = [(group, features.take(index)) for group, index in groups.items() if group not in outcomes]
        outcomes |= dict(watch(_fit_all(parts, selection, options), "fitting groups", len(parts)))
    return [outcomes[group] for group in sorted(outcomes, key=lambda group: [*map(natural_order, group)])]


def _is_feature(name: str, selection: Selection) -> bool:
    used = {x.column for term in selection.formula.terms for call in term for x in call.variables}
    return name in used or name in selection.formula.absorbed


def _batches(sizes: dict[Group, int], room: float) -> Iterator[list[Group]]:
    batch: list[Group] = []
    held = 0
    for group, size in sizes.items():
        if batch and held + size > room:
            yield batch
            batch, held = [], 0
        batch.append(group)
        held += size
    yield batch


def _members(rows: Rows, by: list[str], groups: frozenset[Group]) -> Rows:
    wanted = np.zeros(len(rows), bool)
    for group, index in rows.groups(by):
        wanted[index] = group in groups
    return rows.take(wanted)


def _fit_all(
    parts: list[tuple[Group, Rows]], selection: Selection, options: Options
) -> Iterator[tuple[Group, Fitted | Failure]]:
    """A small fit is mostly Python, so it takes processes, not threads, to use every core.

    The others work from the first group on, and this one back from the last until it meets them. So it never waits
    for them to start, and its own share of the fits need not travel.
    """
    if len(parts) < MANY_GROUPS or not (others := processes() - 1):
        yield from ((group, _outcome_of(group, rows, selection, options)) for group, rows in parts)
        return
    shares = [parts[k : k + GROUPS_PER_TASK] for k in range(0, len(parts), GROUPS_PER_TASK)]
    pool = ProcessPoolExecutor(others, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN))
    try:
        tasks = deque((share, pool.submit(_fit_some, share, selection, options)) for share in shares)
        while tasks:
            share, task = tasks.popleft() if tasks[0][1].done() else tasks.pop()
            yield from task.result() if task.done() else _fit_some(share, selection, options)
    finally:
        pool.shutdown(kill_workers=True)


def _fit_some(
    parts: list[tuple[Group, Rows]], selection: Selection, options: Options
) -> list[tuple[Group, Fitted | Failure]]:
    with single_threaded_blas():
        return [(group, _outcome_of(group, rows, selection, options)) for group, rows in parts]


def _outcome_of(group: Group, rows: Rows, selection: Selection, options: Options) -> Fitted | Failure:
    return _outcome(group, LocalStore([rows]), len(rows), selection, options)


def _outcome(group: Group, store: Store[Rows], height: int, selection: Selection, options: Options) -> Fitted | Failure:
    try:
        return _labelled(fit_rows(store, height, selection, options), group, selection)
    except (DataError, FitError) as error:
        return Failure(group=dict(zip(selection.by, group, strict=True)), n=height, reason=str(error))


def _labelled(fitted: Fitted, group: Group, selection: Selection) -> Fitted:
    fitted.summary.group = dict(zip(selection.by, group, strict=True))
    return fitted
