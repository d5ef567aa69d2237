"""What is done with a model and rows. Here, a table is opened for a model that already exists."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from robreg.errors import DataError
from robreg.fitting.profiling import counted_rows
from robreg.fitting.selection import role_columns
from robreg.model.encoder import Roles
from robreg.model.model import Model
from robreg.model.predictor import natural_order
from robreg.options import sorted_out
from robreg.stores import Store
from robreg.stores.loading import Table, opened
from robreg.tables import Conventions, Purpose, folded, match_name
from robreg.tables.rows import Column, Labels, Rows
from robreg.types import Array
from robreg.wording import listing

NO_LABEL = ""  # no label that is read is empty


def inputs_of(models: Sequence[Model]) -> list[Column]:
    return list(dict.fromkeys(column for model in models for column in model.inputs))


@contextmanager
def opened_for(
    models: Sequence[Model], data: Any, options: Mapping[str, Any], labels: Sequence[str] = (), whole: bool = False
) -> Iterator[Table]:
    """`options` say how to read it. It has the models' columns and `labels`, or if `whole` every column."""
    _, reading, resources = sorted_out(options, allowed=())
    columns = [*inputs_of(models), *(column for model in models for column in role_columns(model.roles))]
    columns += [Column(name, "text") for name in labels]
    conventions = Conventions.shared([model.conventions for model in models])
    known = conventions.columns
    unparsed = [name for name in known if known[name].decimal == "," or known[name].unit == "%"]
    text = frozenset(map(folded, [*unparsed, *(column.name for column in columns if column.kind == "text")]))
    purpose = Purpose(columns=None if whole else frozenset(folded(column.name) for column in columns), text=text)
    with opened(data, conventions.beside(reading), purpose, resources) as table:
        yield replace(table, survey=replace(table.survey, known=known))


def roles_in(table: Table, roles: Roles) -> Roles:
    """The target, and those of the weights and counts that the table has."""
    has_weights = all(match_name(name, table.header) for name in roles.weight_columns)
    has_counts = roles.counts and match_name(roles.counts, table.header)
    return Roles(roles.target, roles.weights if has_weights else None, roles.counts if has_counts else None)


def labelled_rows(table: Table, inputs: Sequence[Column], roles: Roles, segments: Sequence[str] = ()) -> Store[Rows]:
    """With the fit's weights and counts if the table has them. A row may lack its label in `segments`."""
    needed = [*(column.name for column in inputs), roles.target.column]
    if absent := [name for name in needed if match_name(name, table.evidence) is None]:
        raise DataError(f"The data lack columns that the model needs: {listing(absent)}.")
    roles = roles_in(table, roles)
    columns = [*inputs, *role_columns(roles)]
    store = table.rows([*columns, *(Column(name, "text", optional=True) for name in segments)])
    return store.view(lambda rows: counted_rows(rows, roles))


# --by: the segments of a table.

MOST_SEGMENTS = 10_000

type Segment = tuple[str, ...]


def segments_of(rows: Rows, by: Sequence[str]) -> list[tuple[Segment, Array]]:
    """With the positions of their rows. A missing label is NO_LABEL."""
    labels = {name: Labels(rows.labels[name].text.fill_null(NO_LABEL)) for name in by}
    found = list(replace(rows, labels=labels).groups(by)) if len(rows) else []
    refuse_if_too_many(len(found))
    return found


def refuse_if_too_many(segments: int) -> None:
    if segments > MOST_SEGMENTS:
        raise DataError(f"--by makes more than {MOST_SEGMENTS:,} segments. Choose a column with fewer values.")


def listed_segments[T](
    segments: Mapping[Segment, T], names: Sequence[str], describe: Callable[[T], dict[str, Any]]
) -> list[dict[str, Any]]:
    """In the order of their labels, a missing one last."""
    order = sorted(segments, key=lambda labels: [(label == NO_LABEL, natural_order(label)) for label in labels])
    return [
        {"segment": {name: label or None for name, label in zip(names, labels, strict=True)}}
        | describe(segments[labels])
        for labels in order
    ]
