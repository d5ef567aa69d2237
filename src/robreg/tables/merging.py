"""One set of columns for rows that come from several files, so that they can be written as one table."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from robreg.errors import DataError
from robreg.tables.chunk import Chunk, Purpose, Reading, match_name
from robreg.tables.sources import Piece, format_of
from robreg.wording import listing

Schema = dict[str, pl.DataType]

SCAN = Purpose(verbatim=True, block_bytes=2**20)


def common_schema(pieces: Sequence[Piece], reading: Reading) -> Schema:
    """The columns of all the files. One whose types differ is numbers if that loses nothing, and otherwise text.
    It is empty where the first chunk will tell, or a pipe cannot be read twice."""
    files = [piece.path for piece in pieces if piece.path and piece.path.is_file()]
    if len(files) < len(pieces) or (len(files) == 1 and format_of(files[0])[0] != "jsonl"):
        return {}
    types: dict[str, set[pl.DataType]] = {}
    for piece in pieces:
        for chunk in piece.chunks(reading, SCAN):
            others = types.keys() - {*chunk.frame.columns}
            for name, dtype in chunk.frame.schema.items():
                name = name if name in types else match_name(name, others) or name
                types.setdefault(name, set()).add(dtype)
            if not chunk.sparse:  # only in JSON can later rows bring new columns
                break
    schema = {name: _widest(found - {pl.Null()} or found) for name, found in types.items()}
    if widened := [name for name in schema if schema[name].is_numeric() and len(types[name] - {pl.Null()}) > 1]:
        for chunk in (chunk for piece in pieces for chunk in piece.chunks(reading, SCAN)):
            schema |= {name: pl.String() for name in widened if not _fits(_column(chunk, name), schema[name])}
    return schema


def arrow_schemas(pieces: Sequence[Piece], reading: Reading) -> list[Any] | None:
    """Each file's, or None if one has none. They are not needed for a single file, whose rows will tell."""
    if len(pieces) == 1:
        return []
    if not all(piece.path and piece.path.is_file() for piece in pieces):
        return None
    batches = (next(piece.chunks(reading, SCAN)).arrow for piece in pieces)
    schemas = [batch.schema for batch in batches if batch is not None]
    return schemas if len(schemas) == len(pieces) else None


def _widest(types: set[pl.DataType]) -> pl.DataType:
    if len(types) == 1:
        return next(iter(types))
    if all(dtype.is_integer() for dtype in types):
        return pl.Int64()
    return pl.Float64() if all(dtype.is_numeric() for dtype in types) else pl.String()


def aligned(chunk: Chunk, schema: Schema) -> pl.DataFrame:
    """The chunk with the schema's columns, each of the type that it had."""
    if chunk.frame.columns == list(schema):
        return chunk.frame
    if extra := [name for name in chunk.frame.columns if match_name(name, schema) is None]:
        raise DataError(f"{chunk.source} has columns that the rows before lack: {listing(extra)}. Give it as a file.")
    return pl.DataFrame([_column(chunk, name) for name in schema])


def conformed(chunk: Chunk, schema: Schema) -> pl.DataFrame:
    """With the schema's types too, where nothing is lost: a pipe's later rows may not fit the types of its first."""
    frame = aligned(chunk, schema)
    return frame.with_columns(
        as_text(series) if dtype == pl.String else series.cast(dtype)
        for series, dtype in zip(frame, schema.values(), strict=True)
        if series.dtype != dtype and _fits(series, dtype)
    )


def _column(chunk: Chunk, name: str) -> pl.Series:
    return replace(chunk, sparse=True).column(name).alias(name)


def _fits(series: pl.Series, dtype: pl.DataType) -> bool:
    if dtype == pl.String or series.null_count() == len(series):
        return True
    if not (series.dtype.is_numeric() and dtype.is_numeric()):
        return False
    return series.cast(dtype, strict=False).cast(series.dtype, strict=False).equals(series)


def holds_bytes(dtype: object) -> bool:
    """At any depth."""
    if isinstance(dtype, pl.Struct):
        return any(holds_bytes(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.Map):
        return holds_bytes(dtype.value)
    return holds_bytes(dtype.inner) if isinstance(dtype, pl.List | pl.Array) else dtype == pl.Binary


def _spelt(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def as_text(series: pl.Series) -> pl.Series:
    """Lists and records become JSON, and bytes hexadecimal."""
    if series.dtype.is_nested():
        return pl.Series(
            series.name, [v if v is None else json.dumps(v, default=_spelt) for v in series.to_list()], pl.String
        )
    if series.dtype == pl.Binary:
        return series.bin.encode("hex")
    return series.dt.to_string() if series.dtype == pl.Duration else series.cast(pl.String)
