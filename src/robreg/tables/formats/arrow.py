"""Arrow's many types and what pandas notes beside them: as columns that a fit can read, and written back."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from robreg.errors import DataError
from robreg.tables import folded

# From Arrow's many types, and what pandas notes beside them, to the columns that a fit can read.

MOST_DECIMAL_DIGITS = 38  # that polars holds
PART_HOUR_ZONE = re.compile(r"[+-]\d\d:?(?!00)\d\d")  # polars knows only the offsets of whole hours
UUID_GROUPS = r"(.{8})(.{4})(.{4})(.{4})(.{12})"
MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
WEEK_ZERO = -10  # the day, counted from 1970, on which pandas' week 0 starts if weeks end on Sundays
MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
MICROSECONDS_IN = {"h": 3600e6, "min": 60e6, "t": 60e6, "s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}


def stored_index(schema: pa.Schema) -> list[str]:
    """The columns that were a pandas frame's index. A plain range is only described there, and is no column."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]


def converter(schema: pa.Schema, verbatim: bool = False) -> Callable[[pa.RecordBatch | pa.Table], pl.DataFrame]:
    """For rows with this schema, or some of its columns. Unless `verbatim`, categories of numbers become labels."""
    described = (schema.pandas_metadata or {}).get("columns", ())
    categories = {column.get("field_name") for column in described if column.get("pandas_type") == "categorical"}
    special = {field.name for field in schema if field.name in categories or not _is_plain(field)}

    def convert(rows: pa.RecordBatch | pa.Table) -> pl.DataFrame:
        if not special:
            return pl.DataFrame(rows)
        return pl.DataFrame([column(field, values) for field, values in zip(rows.schema, rows.columns, strict=True)])

    def column(field: pa.Field, values: Any) -> pl.Series:
        values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        if pa.types.is_dictionary(field.type) and not (verbatim and _is_plain(_level_field(field))):
            return _categories(field, values, verbatim)
        series = _series(field, values, verbatim)
        return _as_labels(series) if field.name in categories and not verbatim else series

    return convert


def _is_plain(field: pa.Field) -> bool:
    """An extension that no library has registered shows only in the field's metadata."""
    is_extension = isinstance(field.type, pa.BaseExtensionType) or b"ARROW:extension:name" in (field.metadata or {})
    is_special = is_extension or pa.types.is_dictionary(field.type) or pa.types.is_interval(field.type)
    return not is_special and _supported(field.type, verbatim=False) == field.type


def _supported(kind: pa.DataType, verbatim: bool) -> pa.DataType:
    """The nearest type that polars takes. An instant stays the same in UTC, and text keeps a long decimal's digits."""

    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(_supported(field.type, verbatim))

    if pa.types.is_timestamp(kind) and PART_HOUR_ZONE.fullmatch(kind.tz or ""):
        return pa.timestamp(kind.unit, "UTC")
    if pa.types.is_decimal256(kind):
        if kind.precision <= MOST_DECIMAL_DIGITS:
            return pa.decimal128(kind.precision, kind.scale)
        return pa.string() if verbatim else pa.float64()
    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(inner(kind.value_field))
    return kind


def _series(field: pa.Field, values: pa.Array, verbatim: bool) -> pl.Series:
    if field.type == pa.uuid():
        digits = pl.Series(field.name, values.storage).bin.encode("hex")
        return digits.str.replace(UUID_GROUPS, "${1}-${2}-${3}-${4}-${5}")
    if pa.types.is_interval(field.type):
        values = pa.array([span and span._asdict() for span in values.to_pylist()])
    elif (supported := _supported(field.type, verbatim)) != field.type:
        values = values.cast(supported)
    batch = pa.record_batch([values], schema=pa.schema([field.with_type(values.type)]))
    return without_extension(pl.DataFrame(batch).to_series().alias(field.name))


def _categories(field: pa.Field, values: pa.DictionaryArray, verbatim: bool) -> pl.Series:
    """Ordered ones become an Enum, which keeps their order."""
    levels = _series(_level_field(field), values.dictionary, verbatim)
    if levels.dtype == pl.String or (levels.dtype.is_numeric() and not verbatim):
        text = levels.cast(pl.String)
        is_ordered = field.type.ordered and not verbatim
        levels = text.cast(pl.Enum(text.drop_nulls().unique(maintain_order=True)) if is_ordered else pl.Categorical)
    return levels.gather(pl.Series(values.indices))


def _level_field(field: pa.Field) -> pa.Field:
    """The metadata of categories names the extension of their levels."""
    extension = {key: value for key, value in (field.metadata or {}).items() if key.startswith(b"ARROW:extension")}
    return pa.field(field.name, field.type.value_type, metadata=extension)


def _as_labels(series: pl.Series) -> pl.Series:
    """Parquet gives categories of numbers back as plain numbers."""
    return series.cast(pl.String).cast(pl.Categorical) if series.dtype.is_numeric() else series


def without_extension(series: pl.Series) -> pl.Series:
    """Periods become the times at which they start, intervals text, and any other extension what it stores."""
    dtype = series.dtype
    if not isinstance(dtype, pl.BaseExtension):
        return series
    stored = series.ext.storage()
    if dtype.ext_name() == "pandas.period":
        return _period_starts(stored, json.loads(dtype.ext_metadata() or "")["freq"])
    if dtype.ext_name() == "pandas.interval":
        return _interval_text(stored, json.loads(dtype.ext_metadata() or "")["closed"])
    return stored


def _period_starts(ordinals: pl.Series, frequency: str) -> pl.Series:
    """pandas counts periods from 1970. A frequency such as Q-MAR says when its year or week ends."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if unit in MONTHS_IN:
        early = len(MONTHS) - 1 - MONTHS.index(end or "DEC")
        months = pl.lit(ordinals) * MONTHS_IN[unit] - early
        return pl.select(pl.date(1970 + months // 12, months % 12 + 1, 1).alias(ordinals.name)).to_series()
    if unit == "W":
        return (7 * ordinals + WEEK_ZERO + WEEKDAYS.index(end or "SUN")).cast(pl.Date)
    if unit == "D":
        return ordinals.cast(pl.Date)
    if unit.lower() in MICROSECONDS_IN:
        return (ordinals * MICROSECONDS_IN[unit.lower()]).cast(pl.Int64).cast(pl.Datetime("us"))
    return ordinals


def _interval_text(ends: pl.Series, closed: str) -> pl.Series:
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    text = pl.format(opening + "{}, {}" + closing, "left", "right")
    return ends.struct.unnest().select(text.alias(ends.name)).to_series()


# Parquet and Arrow output. A column that came from Arrow keeps its own type, and what pandas noted of it.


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
