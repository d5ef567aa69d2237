"""Writing files whole or not at all, and tables in any of the output formats."""

import io
import json
import os
import re
import secrets
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl
lazy import pyarrow as pa

from robreg.errors import DataError, UsageError, is_closed_pipe
from robreg.tables import Chunk, Purpose, Reading, match_name
from robreg.tables.evidence import Findings, examine
from robreg.tables.formats import Piece, format_of
from robreg.wording import listing, printable
lazy from robreg.tables.formats.arrow import write_tables

OUTPUT_FORMATS = ("csv", "tsv", "parquet", "jsonl", "arrow")
ARROW_FORMATS = ("parquet", "arrow")
STDOUT = 1
MOST_LINKS = 40  # in a chain, as in Linux


class Delimited(NamedTuple):
    """Rows for CSV or TSV, and how to write them."""

    frame: pl.DataFrame
    dialect: Dialect


def descriptor_of(path: Path) -> int | None:
    """The open file that a name such as -, /dev/stdout or /dev/fd/3 stands for."""
    if str(path) == "-":
        return STDOUT
    for _ in range(MOST_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete, and otherwise vanishes."""
    try:
        if (descriptor := descriptor_of(path)) is not None:  # opened again by name, it would lose what it holds
            with open(descriptor, "wb", closefd=False) as stream:
                yield stream
        elif path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            with path.open("wb") as device:
                yield device
        else:
            with _temporary(Path(os.path.realpath(path))) as file:
                yield file
    except OSError as error:
        if is_closed_pipe(error):
            raise
        raise DataError(
            f"Cannot write {'to stdout' if str(path) == '-' else path}: {error.strerror or error}."
        ) from error


@contextmanager
def _temporary(path: Path) -> Iterator[IO[bytes]]:
    name = path.with_name(f".robreg-{secrets.token_hex(6)}.tmp")
    nameless = None
    if os.path.isdir("/proc/self/fd"):
        with suppress(OSError):  # on Linux the file has no name until it is whole, so even a kill leaves nothing
            nameless = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    try:
        with open(name, "xb") if nameless is None else open(nameless, "wb") as file:
            if path.exists():
                os.chmod(name if nameless is None else nameless, stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:
                os.link(f"/proc/self/fd/{nameless}", name, src_dir_fd=nameless, follow_symlinks=True)
        name.replace(path)
    finally:
        name.unlink(missing_ok=True)


def output_format(path: Path | None, chosen: str | None) -> tuple[str, str | None]:
    """The format and the compression to write."""
    kind, compression = format_of(path) if path else (None, None)
    if kind == "csv" and path and ".tsv" in path.name.lower():
        kind = "tsv"
    if path and path.suffix.lower() == ".json":
        kind = "jsonl"
    kind = chosen or kind or "csv"
    if kind not in OUTPUT_FORMATS:
        raise UsageError(f"Cannot write {kind}. Choose from: {', '.join(OUTPUT_FORMATS)}.")
    return kind, compression


def write_table(parts: Iterable[Any], file: IO[bytes], kind: str, compression: str | None = None) -> None:
    """The parts have the same columns. For Parquet and Arrow they are Arrow tables. Otherwise they are frames,
    `Delimited`, or bytes that are in the format already."""
    with ExitStack() as stack:
        sink: Any = file
        if compression or kind in ARROW_FORMATS:
            sink = stack.enter_context(open(file.fileno(), "wb", closefd=False))  # pyarrow closes what it writes to
            sink = stack.enter_context(pa.CompressedOutputStream(sink, compression)) if compression else sink
        if kind in ARROW_FORMATS:
            write_tables(parts, sink, kind)
            return
        for number, part in enumerate(parts):
            text = part if isinstance(part, bytes) else _encoded(part, kind, header=number == 0)
            sink.write(_for_terminal(text) if file.isatty() else text)


def _encoded(rows: pl.DataFrame | Delimited, kind: str, header: bool) -> memoryview:
    frame, dialect = rows if isinstance(rows, Delimited) else Delimited(rows, Dialect())
    buffer = io.BytesIO()
    if kind == "jsonl":
        frame.with_columns(as_text(series) for series in frame if holds_bytes(series.dtype)).write_ndjson(buffer)
    else:
        awkward = (s for s in frame if s.dtype.is_nested() or s.dtype in (pl.Duration, pl.Binary))
        frame = frame.with_columns(*map(as_text, awkward))
        separator = "\t" if kind == "tsv" else dialect.separator
        frame.write_csv(buffer, include_header=header, separator=separator, decimal_comma=dialect.decimal == ",")
    return buffer.getbuffer()


def _for_terminal(text: bytes | memoryview) -> bytes:
    return re.sub(r"[^\t\n]+", lambda match: printable(match[0]), str(text, "utf-8")).encode()


# One set of columns for rows that come from several files, so that they can be written as one table.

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


# The separator and decimal mark of a text table, so that rows can be written as they were read.

TELLING_ROWS = 200  # the first of a file, in which the columns that no one has read are searched for a decimal mark


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    decimal: str = "."

    @classmethod
    def of(cls, chunk: Chunk, reading: Reading, findings: Findings) -> Dialect:
        """That of a source's first chunk. The columns that were read, of which `findings` tells, have the first say."""
        if chunk.separator is None:
            return cls()
        decimal = reading.decimal or _decimal_shown(findings, chunk)
        if decimal is None and chunk.separator != ",":
            head = chunk.frame.head(TELLING_ROWS)
            marked = [s for s in head if s.dtype == pl.String and s.str.contains(r"[0-9][.,][0-9]").any()]
            decimal = _decimal_shown(examine(replace(chunk, frame=head), reading, marked), chunk)
        is_aligned = chunk.separator == " " and not reading.separator  # spaces cannot show an empty cell
        return cls("," if is_aligned else chunk.separator, decimal or ".")

    def respelt(self, cells: pl.Series, numbers: pl.Series) -> pl.Series:
        """Cells of another dialect, of which `numbers` are the values, with this one's decimal mark."""
        spelt = numbers.cast(pl.String).str.replace(".", self.decimal, literal=True)
        return spelt.zip_with(cells.str.contains("[.,]").fill_null(False) & numbers.is_not_null(), cells)


def _decimal_shown(findings: Findings, chunk: Chunk) -> str | None:
    columns = (e for (source, _), e in findings.items() if source == chunk.source and e.kind == "number")
    traits = sum((evidence.rows for evidence in columns), Counter[str]())
    if traits["comma"] > traits["point"]:
        return ","
    return "." if traits["point"] else None
