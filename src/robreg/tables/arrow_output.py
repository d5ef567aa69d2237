"""Parquet and Arrow output. A column that came from Arrow keeps its own type, and what pandas noted of it."""

import json
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from robreg.errors import DataError
from robreg.tables.chunk import folded


def shared_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """The columns on whose type and spelling all the files that have them agree, with what pandas noted of those."""
    fields = [_roomy(field) for schema in schemas for field in schema]
    forms = Counter(folded(name) for name, _ in {(field.name, str(field.type)) for field in fields})
    shared = {field.name: field for field in fields if forms[folded(field.name)] == 1}
    return pa.schema(shared.values(), _pandas_notes(schemas, shared))


def with_originals(frame: pl.DataFrame, source: pa.RecordBatch, shared: pa.Schema) -> pa.Table:
    """The frame, with the `shared` columns as they were in `source`."""
    table = frame.to_arrow()
    originals = dict(zip(shared.names, shared, strict=True))
    present = dict(zip(source.schema.names, source.columns, strict=True))

    def column(name: str) -> Any:
        if name not in originals:
            return table[name]
        is_absent = name not in present and table[name].null_count == len(table)
        return pa.nulls(len(table), originals[name].type) if is_absent else present.get(name, table[name])

    schema = pa.schema([originals.get(field.name, field) for field in table.schema], shared.metadata)
    return pa.table([*map(column, table.column_names)], schema=schema)


def _pandas_notes(schemas: Sequence[pa.Schema], kept: Collection[str]) -> dict[str, str] | None:
    """On these columns. A plain range of row numbers is left out, since the output may join several."""
    if not (every := [notes for schema in schemas if (notes := schema.pandas_metadata)]):
        return None
    columns = {column.get("field_name"): column for notes in every for column in notes.get("columns", ())}
    notes = every[0]
    notes["columns"] = [column for name, column in columns.items() if name in kept]
    notes["index_columns"] = [name for name in notes.get("index_columns", ()) if isinstance(name, str) and name in kept]
    notes["column_indexes"] = []  # the new columns' names are text, whatever the others were
    return {"pandas": json.dumps(notes)}


def write_tables(tables: Iterable[pa.Table], sink: Any, kind: str) -> None:
    """At least one."""
    later = _alike(tables)
    first = next(later)
    if kind == "parquet":
        _write(pq.ParquetWriter(sink, first.schema), chain([first], later))
    elif not any(map(_has_dictionary, first.schema.types)):
        _write(pa.ipc.new_file(sink, first.schema), chain([first], later))
    else:  # an Arrow file has one dictionary for each column, which is known only at the end
        with tempfile.NamedTemporaryFile() as spool:
            _write(pa.ipc.new_stream(spool.name, first.schema), chain([first], later))
            whole = pa.ipc.open_stream(pa.memory_map(spool.name)).read_all()
            _write(pa.ipc.new_file(sink, first.schema), [whole.unify_dictionaries()])


def _write(writer: Any, tables: Iterable[pa.Table]) -> None:
    with writer:
        for table in tables:
            writer.write_table(table)


def _alike(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """All with one schema, which has room for the gaps and the levels of any."""
    schema = None
    for table in tables:
        own = pa.schema(map(_roomy, table.schema), table.schema.metadata)
        schema = own if schema is None else schema
        if own != schema:
            raise DataError("Later rows of the input differ in type from the first. Write CSV, or give files.")
        yield table.cast(schema)


def _roomy(field: pa.Field) -> pa.Field:
    if pa.types.is_dictionary(field.type):
        field = field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
    return field.with_nullable(True)


def _has_dictionary(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or any(_has_dictionary(kind.field(k).type) for k in range(kind.num_fields))
