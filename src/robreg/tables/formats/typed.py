"""The formats whose columns have types of their own: Parquet, Arrow and JSON Lines."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import IO, Any

import msgspec
import numpy as np
import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from robreg import limits
from robreg.errors import DataError, UsageError
from robreg.tables import WIDE_CHUNK_ROWS, Chunk, JsonText, Purpose, Reading, folded
from robreg.tables.formats.delimited import line_blocks
from robreg.tables.formats.layout import HEAD_ROWS
from robreg.tables.numbers import EXACT_INTEGERS
lazy from robreg.tables.formats.arrow import converter, stored_index

PARQUET_BUFFER_BYTES = 2**18


def read_parquet(stream: IO[bytes], source: str, purpose: Purpose, groups: range | None) -> Iterator[Chunk]:
    # In nanoseconds, Spark's timestamps would overflow after the year 2262.
    file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=PARQUET_BUFFER_BYTES, coerce_int96_timestamp_unit="us")
    convert = converter(file.schema_arrow, purpose.verbatim)
    index = stored_index(file.schema_arrow)
    header = Chunk.of(pl.DataFrame(schema=dict.fromkeys(file.schema_arrow.names, pl.Null)), source)
    if purpose.beside and purpose.columns is not None and file.metadata.num_rows:
        purpose = purpose.settled(convert(next(file.iter_batches(HEAD_ROWS))))
    names = [name for name in file.schema_arrow.names if purpose.columns is None or folded(name) in purpose.columns]
    first = 1 + sum(file.metadata.row_group(i).num_rows for i in range(groups.start if groups else 0))
    least_rows = WIDE_CHUNK_ROWS if len(names) > limits.GRAM_COLUMNS else 1
    rows = max(least_rows, purpose.block_bytes // (8 * max(len(names), 1)))
    if not file.metadata.num_rows or not names:
        yield replace(header, arrow=_no_rows(file.schema_arrow, purpose))
        return
    for batch in file.iter_batches(rows, row_groups=groups and list(groups), columns=names):
        chunk = Chunk.of(convert(batch), source, first)
        yield replace(chunk, header=header.header, index=index, arrow=batch if purpose.verbatim else None)
        first += len(batch)


def read_arrow(stream: IO[bytes], source: str, purpose: Purpose) -> Iterator[Chunk]:
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
    convert = converter(reader.schema, purpose.verbatim)
    index = stored_index(reader.schema)
    first = 1
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        yield replace(Chunk.of(convert(batch), source, first), index=index, arrow=batch if purpose.verbatim else None)
        first += len(batch)
    if first == 1:
        header = Chunk.of(pl.DataFrame(schema=dict.fromkeys(reader.schema.names, pl.Null)), source)
        yield replace(header, arrow=_no_rows(reader.schema, purpose))


def _no_rows(schema: pa.Schema, purpose: Purpose) -> pa.RecordBatch | None:
    return pa.RecordBatch.from_pylist([], schema) if purpose.verbatim else None


def read_json_lines(stream: IO[bytes], source: str, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
    line = 1
    empty = True
    for block in line_blocks(stream, source, purpose.block_bytes, quoted=False):
        lines = block.removeprefix(BOM_UTF8).splitlines()
        places = np.array([line + k for k, text in enumerate(lines) if text.strip()])
        line += len(lines)
        lines = [text for text in lines if text.strip()]
        if not lines:
            continue
        written = None
        if purpose.verbatim:
            frame, written, broken = parse_verbatim(lines)
            written = replace(written, cells=Chunk.of(_one_spelling(written.cells), source).frame)
        else:
            frame, broken = parse_values(lines)
        ragged = dict.fromkeys(broken, "this is not a JSON object")
        chunk = Chunk.of(_one_spelling(frame), source)
        yield replace(chunk, places=places, unit="line", sparse=True, ragged=ragged, json=written)
        empty = False
    if empty:
        raise DataError(f"{source} is empty.")


def _one_spelling(frame: pl.DataFrame) -> pl.DataFrame:
    """Keys that differ only in letter case are one column, unless some row has both."""
    first: dict[str, str] = {}
    for name in frame.columns:
        other = first.setdefault(folded(name), name)
        if other != name and (frame[name].is_null() | frame[other].is_null()).all():
            frame = frame.with_columns(frame[other].cast(pl.String).fill_null(frame[name].cast(pl.String))).drop(name)
    return frame


# JSON Lines as values, or as they were written, for rows that are to be written out again.
# A reader that gives each column one type rounds large integers, and fails on a value of another type.

STRING_OR_NAN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*"?)|\bNaN\b')

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

Tokens = dict[str, msgspec.Raw]  # the JSON text of each value, by key


def parse_values(lines: Sequence[bytes]) -> tuple[pl.DataFrame, list[int]]:
    """The values, and the positions of the lines that hold no object. Python writes a missing value as NaN."""
    with suppress(pl.exceptions.PolarsError):
        return pl.read_ndjson(b"\n".join(lines), infer_schema_length=None), []
    lines = [STRING_OR_NAN.sub(lambda found: found[1] or b"null", line) if b"NaN" in line else line for line in lines]
    with suppress(pl.exceptions.PolarsError):
        return pl.read_ndjson(b"\n".join(lines), infer_schema_length=None), []
    values, _, broken = parse_verbatim(lines)
    return values, broken


def parse_verbatim(lines: Sequence[bytes]) -> tuple[pl.DataFrame, JsonText, list[int]]:
    """The values, their text, and the positions of the lines that hold no object."""
    parsed = list(map(_tokens, lines))
    broken = [k for k, row in enumerate(parsed) if row is None]
    rows = [row or {} for row in parsed]
    values = []
    cells = []
    for name in dict.fromkeys(chain.from_iterable(rows)):
        joined = b"\n".join([row.get(name, b"null") for row in rows]).decode()
        tokens = pl.Series([joined]).str.split("\n")[0].replace("null", None)
        text = _unquoted(tokens)
        cells.append(text.alias(name))
        values.append(_typed(tokens, text).alias(name))
    objects = [b"{}" if row is None else line for line, row in zip(lines, parsed, strict=True)]
    empty = pl.int_range(len(lines), eager=True).to_frame("row").drop("row")  # there may be no key at all
    return empty.hstack(values), JsonText(objects, empty.hstack(cells)), broken


def with_members(lines: Sequence[bytes], added: pl.DataFrame) -> bytes:
    """Each line's object, with that row of `added` at its end."""
    starts = (line.strip()[:-1].rstrip() for line in lines)
    ends = added.write_ndjson().encode().splitlines(keepends=True)
    return b"".join(end if start == b"{" else start + b"," + end[1:] for start, end in zip(starts, ends, strict=True))


def _tokens(line: bytes) -> Tokens | None:
    try:
        return _members(line.decode())
    except msgspec.DecodeError, ValueError, RecursionError:
        pass
    try:  # Python's own JSON has NaN and Infinity
        members = json.loads(line.decode()).items()
        return {_encodable(key): msgspec.Raw(json.dumps(value).encode()) for key, value in members}
    except ValueError, RecursionError, AttributeError:
        return None


def _encodable(text: str) -> str:
    """Half a surrogate pair, as when an emoji was cut in two, stays an escape."""
    return text.encode(errors="backslashreplace").decode()


def _unquoted(tokens: pl.Series) -> pl.Series:
    text = tokens.str.strip_prefix('"').str.strip_suffix('"')
    escaped = (tokens.str.starts_with('"') & tokens.str.contains("\\", literal=True)).arg_true()
    if escaped.is_empty():
        return text
    return text.scatter(escaped, [_encodable(json.loads(token)) for token in tokens.gather(escaped)])


def _typed(tokens: pl.Series, text: pl.Series) -> pl.Series:
    """The one type that holds every value exactly, or else text."""
    if tokens.null_count() == len(tokens):
        return pl.Series([None] * len(tokens))
    if tokens.is_in(["true", "false"]).all():
        return tokens == "true"
    for dtype in (pl.Int64, pl.UInt64, pl.Float64):
        numbers = tokens.cast(dtype, strict=False)
        if numbers.null_count() == tokens.null_count():
            if dtype != pl.Float64:
                return numbers
            large = tokens.filter(numbers.abs() >= EXACT_INTEGERS)
            return text if large.str.contains(r"^-?\d+$").any() else numbers
    return text


# Tables that Python holds: those of polars, pandas and Arrow, and dicts of arrays.

POLARS_TIME_UNITS = ("ms", "us", "ns")


def as_frame(data: Any) -> tuple[pl.DataFrame, list[str]]:
    """The table, and those of its columns that were once a pandas index."""
    try:
        if isinstance(data, pl.DataFrame | pl.LazyFrame):
            frame = data.collect() if isinstance(data, pl.LazyFrame) else data
            if not any(isinstance(dtype, pl.BaseExtension) for dtype in frame.dtypes):
                return frame, []
            return _from_arrow(frame)
        if isinstance(data, Mapping) or hasattr(data, "iloc"):  # pandas gives its columns as a dict does
            return pl.DataFrame([_as_series(str(name), values) for name, values in data.items()]), []
        if hasattr(data, "__arrow_c_stream__"):
            return _from_arrow(data)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise DataError(f"Cannot read the table: {str(error).splitlines()[0]}") from error
    raise UsageError("The data must be a path, a polars, pyarrow or pandas table, or a dict of arrays.")


def _from_arrow(data: Any) -> tuple[pl.DataFrame, list[str]]:
    """`data` is whatever pyarrow makes a table of."""
    table = pa.table(data)
    return converter(table.schema)(table), stored_index(table.schema)


def _as_series(name: str, values: Any) -> pl.Series:
    if getattr(values, "ndim", 1) != 1 or np.isscalar(values):
        raise ValueError(f"'{name}' is not a column of values")
    dtype = getattr(values, "dtype", None)
    if hasattr(dtype, "categories") and "mixed" in values.dtype.categories.inferred_type:  # Arrow takes one type
        values = getattr(values, "cat", values).rename_categories(str)
    if not isinstance(dtype, np.dtype):
        if hasattr(dtype, "na_value"):  # one of pandas' own types
            return _from_arrow({name: values})[0].to_series()
    elif dtype.kind == "O":
        values = [None if str(v) in ("None", "nan", "<NA>", "NaT") and not isinstance(v, str) else v for v in values]
    elif dtype.kind in "mM" and dtype != "datetime64[D]" and np.datetime_data(dtype)[0] not in POLARS_TIME_UNITS:
        values = np.asarray(values).astype(f"{dtype.kind}8[us]")
    return pl.Series(name, values, strict=False)
