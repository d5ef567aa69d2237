"""From what the user names (files, folders, standard input, tables in memory) to chunks of rows."""

import codecs
import io
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from robreg.errors import DataError, UsageError
from robreg.tables.chunk import Chunk, Purpose, Reading, folded
from robreg.tables.delimited import line_blocks, read_delimited
from robreg.tables.layout import HEAD_ROWS, find_header, without_empty_rows, without_totals

FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc", ".arrows"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "xlsx"),
}
SIGNATURES = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "xlsx",
    b"{": "jsonl",
}
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}


def format_of(path: Path) -> tuple[str | None, str | None]:
    """The format and the compression that a file's name implies."""
    compression = COMPRESSIONS.get(path.suffix.lower())
    return FORMATS.get((path.with_suffix("") if compression else path).suffix.lower()), compression


@dataclass(frozen=True)
class Piece:
    """A part of the input that one reader goes through: a file, some of its row groups, or a table in memory."""

    name: str
    path: Path | None = None  # with no frame either, standard input
    frame: pl.DataFrame | None = None
    row_groups: range | None = None

    @property
    def size(self) -> float:
        """In bytes; infinite for a pipe."""
        if self.frame is not None:
            return self.frame.estimated_size()
        return self.path.stat().st_size if self.path and self.path.is_file() else np.inf

    def chunks(self, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
        """At least one, so that an empty table still has its columns."""
        try:
            with ExitStack() as stack:
                for chunk in self._read(stack, reading, purpose):
                    if purpose.columns is not None:
                        wanted = [series for series in chunk.frame if folded(series.name) in purpose.columns]
                        chunk = replace(chunk, frame=pl.DataFrame(wanted))
                    yield chunk
        except (DataError, UsageError, MemoryError):
            raise
        except UnicodeError as error:
            raise DataError(f"{self.name} is not {reading.encoding} text ({error}). Check --encoding.") from error
        except (Exception, pl.exceptions.PanicException) as error:  # each library has errors of its own
            cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
            raise DataError(f"Cannot read {self.name}: {cause}") from error

    def _read(self, stack: ExitStack, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
        if self.frame is not None:
            return iter([Chunk.of(self.frame, self.name)])
        kind, compression = format_of(self.path) if self.path else (None, None)
        stream: Any = stack.enter_context(self.path.open("rb")) if self.path else sys.stdin.buffer
        if compression:
            import pyarrow as pa

            stream = io.BufferedReader(pa.CompressedInputStream(stream, compression))
        if kind is None:
            start = stream.peek(8)
            kind = next((kind for signature, kind in SIGNATURES.items() if start.startswith(signature)), "csv")
        if kind in ("csv", "jsonl"):
            if codecs.lookup(reading.encoding).name != "utf-8":
                import pyarrow as pa

                stream = io.BufferedReader(
                    pa.transcoding_input_stream(pa.PythonFile(stream), reading.encoding, "utf-8")
                )
            read = read_delimited if kind == "csv" else _read_json_lines
            return read(stream, self.name, reading, purpose)
        stream = stream if stream.seekable() else io.BytesIO(stream.read())
        if kind == "xlsx":
            return _read_sheet(stream, self.name, reading, purpose)
        if kind == "arrow":
            return _read_arrow(stream, self.name)
        return _read_parquet(stream, self.name, purpose, self.row_groups)


def pieces_of(data: Any) -> list[Piece]:
    """`data` is a path, several paths, or a table in memory."""
    if isinstance(data, str | os.PathLike):
        data = [data]
    if not isinstance(data, list | tuple):
        return [Piece("the table", frame=_as_frame(data))]
    if not data or not all(isinstance(item, str | os.PathLike) for item in data):
        raise UsageError("The data must be a path, a list of paths, a table, or a dict of arrays.")
    return [piece for item in data for piece in _pieces_at(item)]


def split_row_groups(piece: Piece, size: int) -> list[Piece]:
    """A Parquet file as pieces of about `size` bytes that can be read apart."""
    if piece.path is None or format_of(piece.path) != ("parquet", None):
        return [piece]
    import pyarrow.parquet as pq

    try:
        groups = pq.read_metadata(piece.path).num_row_groups
    except (OSError, ValueError):
        return [piece]  # whoever reads it will say what is wrong
    step = max(1, groups * size // piece.path.stat().st_size)
    return [replace(piece, row_groups=range(i, min(i + step, groups))) for i in range(0, groups, step)] or [piece]


def _pieces_at(item: str | os.PathLike[str]) -> list[Piece]:
    if item == "-":
        return [Piece("standard input")]
    path = Path(item)
    if not os.path.exists(path):
        raise DataError(f"{path}: no such file or folder.")
    if not path.is_dir():
        return [Piece(str(path), path.absolute())]
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and format_of(file)[0]
        and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(path).parts)
    ]
    files = [file for file in files if file.suffix.lower() != ".txt"] or files  # notes kept beside the tables
    if not files:
        raise DataError(f"The folder {path} holds no tables.")
    return [Piece(str(file), file.absolute()) for file in files]


def _as_frame(data: Any) -> pl.DataFrame:
    try:
        if isinstance(data, pl.DataFrame | pl.LazyFrame):
            return data.collect() if isinstance(data, pl.LazyFrame) else data
        if isinstance(data, Mapping):
            return pl.DataFrame([_as_series(str(name), values) for name, values in data.items()])
        if hasattr(data, "iloc"):
            return pl.DataFrame([_as_series(str(name), values) for name, values in data.items()])
        if hasattr(data, "__arrow_c_stream__"):
            return pl.DataFrame(data)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise DataError(f"Cannot read the table: {str(error).splitlines()[0]}") from error
    raise UsageError("The data must be a path, a polars, pyarrow or pandas table, or a dict of arrays.")


def _as_series(name: str, values: Any) -> pl.Series:
    if getattr(values, "ndim", 1) != 1 or np.isscalar(values):
        raise ValueError(f"'{name}' is not a column of values")
    if getattr(values, "dtype", None) == np.dtype(object):
        values = [None if str(v) in ("None", "nan", "<NA>", "NaT") and not isinstance(v, str) else v for v in values]
    return pl.Series(name, values, strict=False)


def _read_parquet(stream: IO[bytes], source: str, purpose: Purpose, groups: range | None) -> Iterator[Chunk]:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**18)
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


def _read_arrow(stream: IO[bytes], source: str) -> Iterator[Chunk]:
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


def _read_json_lines(stream: IO[bytes], source: str, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
    first = 1
    for block in line_blocks(stream, source, purpose.block_bytes, quoted=False):
        if block.strip():
            frame = pl.read_ndjson(block.removeprefix(b"\xef\xbb\xbf"), infer_schema_length=None)
            yield replace(Chunk.of(frame, source, first), sparse=True)
            first += frame.height
    if first == 1:
        raise DataError(f"{source} is empty.")


def _read_sheet(stream: IO[bytes], source: str, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
    import fastexcel

    book = fastexcel.read_excel(stream.read())
    sheet, skipped = reading.sheet or book.sheet_names[0], reading.skip_rows or 0
    if sheet not in book.sheet_names:
        raise UsageError(f"{source} has no sheet '{sheet}'. It has: {', '.join(book.sheet_names)}.")
    head = book.load_sheet(sheet, header_row=None, skip_rows=skipped, n_rows=HEAD_ROWS, dtypes="string").to_polars()
    start, names = find_header([[cell or "" for cell in row] for row in head.rows()], source, reading)
    body = book.load_sheet(sheet, header_row=None, skip_rows=skipped + start, schema_sample_rows=None).to_polars()
    frame = pl.DataFrame([series.alias(name) for series, name in zip(body, names, strict=False)])
    chunk = without_empty_rows(Chunk.of(frame, source, skipped + start + 1))
    if len(book.sheet_names) > 1 and not reading.sheet:
        chunk = replace(chunk, notes=[f"Read the sheet '{sheet}' of {source}; --sheet picks another."])
    yield chunk if purpose.verbatim else without_totals(chunk)
