"""Writing files whole or not at all, and tables in any of the output formats."""

import io
import os
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import polars as pl

from robreg.errors import DataError, UsageError, is_closed_pipe
from robreg.tables.dialect import Dialect
from robreg.tables.merging import as_text, holds_bytes
from robreg.tables.sources import format_of
from robreg.wording import printable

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
            import pyarrow as pa

            sink = stack.enter_context(open(file.fileno(), "wb", closefd=False))  # pyarrow closes what it writes to
            sink = stack.enter_context(pa.CompressedOutputStream(sink, compression)) if compression else sink
        if kind in ARROW_FORMATS:
            from robreg.tables.arrow_output import write_tables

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
