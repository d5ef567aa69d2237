"""The formats whose columns have types of their own: Parquet, Arrow and JSON Lines."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, TYPE_CHECKING

import numpy as np
import polars as pl

from robreg.errors import DataError
from robreg.tables.chunk import Chunk, Purpose, Reading, folded
from robreg.tables.delimited import line_blocks
from robreg.tables.json_text import parse_values, parse_verbatim
from robreg.tables.layout import HEAD_ROWS

if TYPE_CHECKING:
    import pyarrow as pa

PARQUET_BUFFER_BYTES = 2**18


def read_parquet(stream: IO[bytes], source: str, purpose: Purpose, groups: range | None) -> Iterator[Chunk]:
    import pyarrow.parquet as pq

    from robreg.tables.arrow_types import converter, stored_index

    # In nanoseconds, Spark's timestamps would overflow after the year 2262.
    file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=PARQUET_BUFFER_BYTES, coerce_int96_timestamp_unit="us")
    convert = converter(file.schema_arrow, purpose.verbatim)
    index = stored_index(file.schema_arrow)
    header = Chunk.of(pl.DataFrame(schema=dict.fromkeys(file.schema_arrow.names, pl.Null)), source)
    if purpose.beside and purpose.columns is not None and file.metadata.num_rows:
        purpose = purpose.settled(convert(next(file.iter_batches(HEAD_ROWS))))
    names = [name for name in file.schema_arrow.names if purpose.columns is None or folded(name) in purpose.columns]
    first = 1 + sum(file.metadata.row_group(i).num_rows for i in range(groups.start if groups else 0))
    rows = max(1, purpose.block_bytes // (8 * max(len(names), 1)))
    if not file.metadata.num_rows or not names:
        yield replace(header, arrow=_no_rows(file.schema_arrow, purpose))
        return
    for batch in file.iter_batches(rows, row_groups=groups and list(groups), columns=names):
        chunk = Chunk.of(convert(batch), source, first)
        yield replace(chunk, header=header.header, index=index, arrow=batch if purpose.verbatim else None)
        first += len(batch)


def read_arrow(stream: IO[bytes], source: str, purpose: Purpose) -> Iterator[Chunk]:
    import pyarrow as pa

    from robreg.tables.arrow_types import converter, stored_index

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
    import pyarrow as pa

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
