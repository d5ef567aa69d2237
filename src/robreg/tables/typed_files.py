"""The formats whose columns have types of their own: Parquet, Arrow, JSON Lines and workbooks."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np
import polars as pl

from robreg.errors import DataError, UsageError
from robreg.tables.chunk import Chunk, Purpose, Reading, folded
from robreg.tables.delimited import line_blocks
from robreg.tables.json_text import parse_verbatim
from robreg.tables.layout import HEAD_ROWS, find_header, without_empty_rows, without_totals
from robreg.tables.numbers import EXACT_INTEGERS

PARQUET_BUFFER_BYTES = 2**18


def read_parquet(stream: IO[bytes], source: str, purpose: Purpose, groups: range | None) -> Iterator[Chunk]:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=PARQUET_BUFFER_BYTES)
    header = Chunk.of(pl.DataFrame(schema=dict.fromkeys(file.schema_arrow.names, pl.Null)), source)
    names = [name for name in file.schema_arrow.names if purpose.columns is None or folded(name) in purpose.columns]
    first = 1 + sum(file.metadata.row_group(i).num_rows for i in range(groups.start if groups else 0))
    rows = max(1, purpose.block_bytes // (8 * max(len(names), 1)))
    if not file.metadata.num_rows or not names:
        yield header
        return
    for batch in file.iter_batches(rows, row_groups=groups and list(groups), columns=names):
        yield replace(Chunk.of(pl.DataFrame(batch), source, first), header=header.header)
        first += len(batch)


def read_arrow(stream: IO[bytes], source: str) -> Iterator[Chunk]:
    import pyarrow as pa

    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
    first = 1
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
        yield Chunk.of(pl.DataFrame(batch), source, first)
        first += len(batch)
    if first == 1:
        yield Chunk.of(pl.DataFrame(schema=dict.fromkeys(reader.schema.names, pl.Null)), source)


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
            frame, broken = _parse_json(lines)
        ragged = dict.fromkeys(broken, "this is not a JSON object")
        chunk = Chunk.of(_one_spelling(frame), source)
        yield replace(chunk, places=places, unit="line", sparse=True, ragged=ragged, json=written)
        empty = False
    if empty:
        raise DataError(f"{source} is empty.")


def _parse_json(lines: list[bytes]) -> tuple[pl.DataFrame, list[int]]:
    """The values, and the positions of the lines that hold no object."""
    try:
        return pl.read_ndjson(b"\n".join(lines), infer_schema_length=None), []
    except pl.exceptions.PolarsError:
        sound = list(map(_is_object, lines))
        mended = (text if is_sound else b"{}" for text, is_sound in zip(lines, sound, strict=True))
        frame = pl.read_ndjson(b"\n".join(mended), infer_schema_length=None)
        return frame, [k for k, is_sound in enumerate(sound) if not is_sound]


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _one_spelling(frame: pl.DataFrame) -> pl.DataFrame:
    """Keys that differ only in letter case are one column, unless some row has both."""
    first: dict[str, str] = {}
    for name in frame.columns:
        other = first.setdefault(folded(name), name)
        if other != name and (frame[name].is_null() | frame[other].is_null()).all():
            frame = frame.with_columns(frame[other].cast(pl.String).fill_null(frame[name].cast(pl.String))).drop(name)
    return frame


def read_sheet(stream: IO[bytes], source: str, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
    import fastexcel

    book = fastexcel.read_excel(stream.read())
    sheet = reading.sheet or book.sheet_names[0]
    skipped = reading.skip_rows or 0
    if sheet not in book.sheet_names:
        raise UsageError(f"{source} has no sheet '{sheet}'. It has: {', '.join(book.sheet_names)}.")
    head = book.load_sheet(sheet, header_row=None, skip_rows=skipped, n_rows=HEAD_ROWS, dtypes="string").to_polars()
    start, names = find_header([[cell or "" for cell in row] for row in head.rows()], source, reading)
    body = book.load_sheet(sheet, header_row=None, skip_rows=skipped + start, schema_sample_rows=None).to_polars()
    frame = pl.DataFrame([_whole(series).alias(name) for series, name in zip(body, names, strict=False)])
    chunk = without_empty_rows(Chunk.of(frame, source, skipped + start + 1))
    if len(book.sheet_names) > 1 and not reading.sheet:
        chunk = replace(chunk, notes=[f"Read the sheet '{sheet}' of {source}; --sheet picks another."])
    yield chunk if purpose.verbatim else without_totals(chunk)


def _whole(series: pl.Series) -> pl.Series:
    """A workbook holds every number as a float, but an id of 7 is not 7.0."""
    is_whole = series.dtype == pl.Float64 and ((series % 1 == 0) & (series.abs() < EXACT_INTEGERS)).all()
    return series.cast(pl.Int64) if is_whole else series
