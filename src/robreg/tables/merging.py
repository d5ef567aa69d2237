"""One set of columns for rows that come from several files, so that they can be written as one table."""

import json
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from robreg.errors import DataError, listing
from robreg.tables.chunk import Chunk, Purpose, Reading, match_name
from robreg.tables.sources import Piece, format_of

Schema = dict[str, pl.DataType]


def common_schema(pieces: Sequence[Piece], reading: Reading) -> Schema:
    """The columns of all the files. A column whose types differ is floats if all are numbers, and otherwise text.
    It is empty where the first chunk will tell, or a pipe cannot be read twice."""
    files = [piece.path for piece in pieces if piece.path and piece.path.is_file()]
    if len(files) < len(pieces) or (len(files) == 1 and format_of(files[0])[0] != "jsonl"):
        return {}
    schema: Schema = {}
    for piece in pieces:
        for chunk in piece.chunks(reading, Purpose(verbatim=True, block_bytes=2**20)):
            known = list(schema)
            for name, dtype in chunk.frame.schema.items():
                name = name if name in schema else match_name(name, set(known) - {*chunk.frame.columns}) or name
                kinds = {schema.get(name, dtype), dtype} - {pl.Null()} or {dtype}
                numeric = all(kind.is_numeric() for kind in kinds)
                wide = (
                    pl.Int64() if all(kind.is_integer() for kind in kinds) else pl.Float64() if numeric else pl.String()
                )
                schema[name] = kinds.pop() if len(kinds) == 1 else wide
            if not chunk.sparse:  # only in JSON can later rows bring new columns
                break
    return schema


def conformed(chunk: Chunk, schema: Schema) -> pl.DataFrame:
    if list(chunk.frame.schema.items()) == list(schema.items()):
        return chunk.frame
    if extra := [name for name in chunk.frame.columns if match_name(name, schema) is None]:
        raise DataError(f"{chunk.source} has columns that the rows before lack: {listing(extra)}. Give it as a file.")
    columns = ((replace(chunk, sparse=True).column(name).alias(name), dtype) for name, dtype in schema.items())
    return pl.DataFrame([as_text(series) if dtype == pl.String else _cast(series, dtype) for series, dtype in columns])


def _cast(series: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Only where nothing is lost: a pipe's later rows may not fit the types of its first."""
    harmless = series.null_count() == len(series) or (series.dtype.is_integer() and dtype.is_numeric())
    return series.cast(dtype) if harmless or (series.dtype.is_float() and dtype == pl.Float64) else series


def as_text(series: pl.Series) -> pl.Series:
    """Lists and records become JSON, and bytes hexadecimal."""
    if series.dtype.is_nested():
        return pl.Series(
            series.name, [v if v is None else json.dumps(v, default=str) for v in series.to_list()], pl.String
        )
    if series.dtype == pl.Binary:
        return series.bin.encode("hex")
    return series.dt.to_string() if series.dtype == pl.Duration else series.cast(pl.String)
