"""Parquet and Arrow output. A column that came from Arrow keeps its own type, and what pandas noted of it."""

import json
import tempfile
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from robreg.errors import DataError


def with_originals(frame: pl.DataFrame, source: pa.RecordBatch | None, changed: Collection[str]) -> pa.Table:
    """The frame, in which all the columns of `source` that are not `changed` are as they were there."""
    table = frame.to_arrow()
    if source is None:
        return table
    originals = {field.name: field for field in source.schema if field.name not in changed}
    fields = [originals.get(field.name, field) for field in table.schema]
    columns = [source[name] if name in originals else table[name] for name in table.column_names]
    return pa.table(columns, schema=pa.schema(fields, _pandas_notes(source.schema, originals)))


def _pandas_notes(schema: pa.Schema, kept: Collection[str]) -> dict[str, str] | None:
    """On these columns. A plain range of row numbers is left out, since the output may join several."""
    if not (notes := schema.pandas_metadata):
        return None
    notes["columns"] = [column for column in notes.get("columns", ()) if column.get("field_name") in kept]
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
        own = pa.schema(map(roomy, table.schema), table.schema.metadata)
        schema = own if schema is None else schema
        if own != schema:
            raise DataError("Later rows of the input differ in type from the first. Write CSV, or give files.")
        yield table.cast(schema)


def roomy(field: pa.Field) -> pa.Field:
    if pa.types.is_dictionary(field.type):
        field = field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
    return field.with_nullable(True)


def _has_dictionary(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or any(_has_dictionary(kind.field(k).type) for k in range(kind.num_fields))
