"""From what the user names (files, folders, standard input, tables in memory) to chunks of rows."""

import codecs
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from robreg.errors import DataError, UsageError
from robreg.tables import Chunk, Purpose, Reading, folded
from robreg.tables.formats.delimited import HEAD_BYTES, read_delimited
from robreg.tables.formats.folders import Partition, partitions, refuse_logged_tables, unpacked, walk, with_partition
from robreg.tables.formats.layout import line_naming
from robreg.tables.formats.typed import as_frame, read_arrow, read_json_lines, read_parquet
from robreg.tables.formats.workbooks import read_sheet, sheet_with
from robreg.wording import listing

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
SPARK_JSON = re.compile(r"part-\d.*\.json")  # any other .json is more likely a model or settings
END_BYTES = 2**12


def format_of(path: Path) -> tuple[str | None, str | None]:
    """The format and the compression that a file's name implies."""
    compression = COMPRESSIONS.get(path.suffix.lower())
    plain = path.with_suffix("") if compression else path
    return "jsonl" if SPARK_JSON.fullmatch(plain.name) else FORMATS.get(plain.suffix.lower()), compression


@dataclass(frozen=True)
class Piece:
    """A part of the input that one reader goes through: a file, some of its row groups, or a table in memory."""

    name: str
    path: Path | None = None  # with no frame either, standard input
    frame: pl.DataFrame | None = None
    row_groups: range | None = None
    index: tuple[str, ...] = ()  # the columns of `frame` that were a pandas index
    notes: tuple[str, ...] = ()
    kind: str | None = None  # its format, whatever its name implies
    partition: Partition = field(default_factory=dict)

    @property
    def size(self) -> float:
        """In bytes; infinite for a pipe."""
        if self.frame is not None:
            return self.frame.estimated_size()
        return self.path.stat().st_size if self.path and self.path.is_file() else np.inf

    def chunks(self, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
        """At least one, so that an empty table still has its columns."""
        only_partition = purpose.columns and purpose.columns <= set(map(folded, self.partition))
        needed = replace(purpose, columns=None) if only_partition else purpose  # the rows must still be counted
        try:
            with ExitStack() as stack:
                for number, chunk in enumerate(self._read(stack, reading, needed)):
                    chunk = with_partition(chunk, self.partition)
                    chunk = chunk if number else replace(chunk, notes=[*self.notes, *chunk.notes])
                    purpose = purpose.settled(chunk.frame)
                    if purpose.columns is not None:
                        wanted = [series for series in chunk.frame if folded(series.name) in purpose.columns]
                        chunk = replace(chunk, frame=pl.DataFrame(wanted))
                    yield chunk
        except DataError, UsageError, MemoryError:
            raise
        except UnicodeError as error:
            raise DataError(f"{self.name} is not {reading.encoding} text ({error}). Check --encoding.") from error
        except (Exception, pl.exceptions.PanicException) as error:  # each library has errors of its own
            cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
            raise DataError(f"Cannot read {self.name}: {cause}") from error

    def place_of(self, name: str, reading: Reading, header: Sequence[str]) -> str | None:
        """Where else a column's name stands in a file, and the option that reads it there."""
        if not (self.path and self.path.is_file()):
            return None
        kind, compression = format_of(self.path)
        with self.path.open("rb") as file:
            if kind == "xlsx" and not compression:
                sheet = sheet_with(name, file.read(), reading)
                return sheet and f"the sheet '{sheet}' has. Pass --sheet '{sheet}'"
            head = unpacked(file, self.name, compression).read(HEAD_BYTES) if kind in ("csv", None) else b""
        line = line_naming(name, head.decode(reading.encoding, "replace"), header)
        return None if line is None else f"line {line + 1} has. If the table starts there, pass --skip-rows {line}"

    def _read(self, stack: ExitStack, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
        if self.frame is not None:
            return iter([replace(Chunk.of(self.frame, self.name), index=self.index)])
        kind, compression = format_of(self.path) if self.path else (None, None)
        kind = self.kind or kind
        stream: Any = stack.enter_context(self.path.open("rb")) if self.path else sys.stdin.buffer
        stack.enter_context(_unchanged(stream, self.name))
        if compression or kind != "xlsx":
            stream = unpacked(stream, self.name, compression)
        if kind is None:
            start = stream.peek(8)
            if re.match(rb"\[\s*\{", start):
                raise DataError(f"{self.name} is a JSON array. Make JSON Lines of it, as `jq -c '.[]'` does.")
            kind = next((kind for signature, kind in SIGNATURES.items() if start.startswith(signature)), "csv")
        if kind in ("csv", "jsonl"):
            if codecs.lookup(reading.encoding).name != "utf-8":
                stream = io.BufferedReader(
                    pa.transcoding_input_stream(pa.PythonFile(stream), reading.encoding, "utf-8")
                )
            read = read_delimited if kind == "csv" else read_json_lines
            return read(stream, self.name, reading, purpose)
        stream = stream if stream.seekable() else io.BytesIO(stream.read())
        if kind == "xlsx":
            return read_sheet(stream, self.name, reading, purpose)
        if kind == "arrow":
            return read_arrow(stream, self.name, purpose)
        return read_parquet(stream, self.name, purpose, self.row_groups)


@contextmanager
def _unchanged(file: IO[bytes], name: str) -> Iterator[None]:
    """A file that is cut short or rewritten meanwhile would pass for a whole one. It may grow, as a log does."""
    if not file.seekable():
        yield
        return
    with open(os.dup(file.fileno()), "rb", buffering=0) as same:  # a reader may close its own
        before = os.fstat(same.fileno())

        def old_end() -> bytes:
            position = same.tell()
            same.seek(max(before.st_size - END_BYTES, 0))
            found = same.read(min(before.st_size, END_BYTES))
            same.seek(position)
            return found

        end = old_end()
        yield
        after = os.fstat(same.fileno())
        rewritten = after.st_size == before.st_size > 0 and after.st_mtime_ns != before.st_mtime_ns
        if rewritten or old_end() != end:
            raise DataError(f"{name} shrank or was rewritten while it was read. Try again once it is complete.")


def pieces_of(data: Any) -> list[Piece]:
    """`data` is a path, several paths, or a table in memory."""
    if isinstance(data, str | os.PathLike):
        data = [data]
    if not isinstance(data, list | tuple):
        frame, index = as_frame(data)
        return [Piece("the table", frame=frame, index=tuple(index))]
    if not data or not all(isinstance(item, str | os.PathLike) for item in data):
        raise UsageError("The data must be a path, a list of paths, a table, or a dict of arrays.")
    notes: list[str] = []
    pieces = [piece for item in data for piece in _pieces_at(item, notes)]
    pieces = _each_once(pieces, notes)
    if 0 < len(empty := [piece.name for piece in pieces if not piece.size]) < len(pieces):
        notes.append(f"Skipped as empty: {listing(empty)}.")
        pieces = [piece for piece in pieces if piece.size]
    if len(pieces) > 1:
        refuse_logged_tables({piece.path.parent for piece in pieces if piece.path})
    found = partitions([piece.path for piece in pieces], [Path(item).absolute() for item in data])
    pieces = [replace(piece, partition=partition) for piece, partition in zip(pieces, found, strict=True)]
    if found[0]:
        notes.append(f"Read as columns, from the names of folders: {listing(list(found[0]))}. -x picks the features.")
    return [replace(pieces[0], notes=tuple(notes)), *pieces[1:]]


def _each_once(pieces: list[Piece], notes: list[str]) -> list[Piece]:
    """A file may be named twice, or be in a folder that is named too, or have a link."""
    firsts: dict[str | None, Piece] = {}
    repeats = []
    for piece in pieces:
        if firsts.setdefault(os.path.realpath(piece.path) if piece.path else None, piece) is not piece:
            repeats.append(piece.name)
    if repeats:
        notes.append(f"Read only once, though named again: {listing(repeats)}.")
    return list(firsts.values())


def split_row_groups(piece: Piece, size: int) -> list[Piece]:
    """A Parquet file as pieces of about `size` bytes that can be read apart."""
    if piece.path is None or format_of(piece.path) != ("parquet", None):
        return [piece]
    try:
        groups = pq.read_metadata(piece.path).num_row_groups
    except OSError, ValueError:
        return [piece]  # whoever reads it will say what is wrong
    step = max(1, groups * size // piece.path.stat().st_size)
    return [replace(piece, row_groups=range(i, min(i + step, groups))) for i in range(0, groups, step)] or [piece]


def _pieces_at(item: str | os.PathLike[str], notes: list[str]) -> list[Piece]:
    if item == "-":
        return [Piece("standard input")]
    path = Path(item)
    if not os.path.exists(path):
        raise DataError(f"{path}: no such file or folder.")
    if not path.is_dir():
        return [Piece(str(path), path.absolute())]
    contents = walk(path)
    refuse_logged_tables(contents.folders)
    for link in contents.dangling:
        if format_of(link)[0] or not link.suffix[1:].isalpha():  # it may stand for a table, or a folder of them
            raise DataError(f"{link} is a link that leads nowhere. Mend it, or remove it.")
    if contents.repeats:
        notes.append(
            f"Skipped, since they lead back to folders that are read or above them: {listing(contents.repeats)}."
        )
    files = [file for file in contents.files if format_of(file)[0]]
    files = [file for file in files if file.suffix.lower() != ".txt"] or files  # notes kept beside the tables
    if not files:
        raise DataError(f"The folder {path} holds no tables.")
    if skipped := sorted({*contents.files, *contents.dangling} - set(files)):
        notes.append(f"Skipped, since their names are not those of tables: {listing(skipped)}. Name them to read them.")
    return [Piece(str(file), file.absolute()) for file in files]
