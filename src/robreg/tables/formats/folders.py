"""The files in a folder, a data lake or an archive."""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote
lazy import lzma
lazy import zipfile

import polars as pl
lazy import pyarrow as pa

from robreg.errors import DataError
from robreg.tables import Chunk, JsonText, folded
from robreg.tables.formats.typed import with_members
from robreg.wording import listing

# What a folder holds, with its links followed.

HIDDEN = (".", "_", "~$")


@dataclass
class Contents:
    files: list[Path] = field(default_factory=list)  # in order of name
    folders: set[Path] = field(default_factory=set)  # those that were entered, resolved
    repeats: list[Path] = field(default_factory=list)  # other ways into those, and ways back up
    dangling: list[Path] = field(default_factory=list)


def walk(root: Path) -> Contents:
    """Each folder is entered once, however many links lead to it."""
    contents = Contents()

    def enter(folder: Path) -> None:
        real = folder.resolve()
        if real in contents.folders or (folder != root and folder.parent.resolve().is_relative_to(real)):
            contents.repeats.append(folder)
            return
        contents.folders.add(real)
        for path in sorted(folder.iterdir()):
            if path.name.startswith(HIDDEN):
                continue
            if path.is_dir():
                enter(path)
            elif path.is_file():
                contents.files.append(path)
            elif not path.exists():
                contents.dangling.append(path)

    try:
        enter(root)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return contents


# Folders as data lakes write them: columns that exist only in the path, and tables that a log describes.

PARTITION = re.compile(r"([^=]+)=(.*)")
NO_VALUE = ("", "__HIVE_DEFAULT_PARTITION__")
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # as Int64 writes it back: 007 stays text
LOGS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}

Partition = Mapping[str, pl.Series]  # the one value of each column, by name


def partitions(files: Sequence[Path | None], named: Sequence[Path]) -> list[Partition]:
    """The columns that folders such as `year=2024` give each file.

    Those in the paths that the user `named` count only where they tell the files apart.
    """
    found = [_keys(file.parent) if file else {} for file in files]
    common = {name for path in named for name in _keys(path)}
    columns = {}
    for name in dict.fromkeys(name for keys in found for name in keys):
        values = [keys.get(name) for keys in found]
        if name not in common or len({keys[name] for keys in found if name in keys}) > 1:
            is_whole = all(INTEGER.fullmatch(value) for value in values if value is not None)
            columns[name] = pl.Series(name, values, pl.String).cast(pl.Int64 if is_whole else pl.String)
    return [{name: column.gather([k]) for name, column in columns.items()} for k in range(len(files))]


def _keys(folder: Path) -> dict[str, str | None]:
    matches = filter(None, map(PARTITION.fullmatch, folder.parts))
    return {unquote(match[1]): None if match[2] in NO_VALUE else unquote(match[2]) for match in matches}


def with_partition(chunk: Chunk, partition: Partition) -> Chunk:
    """A column that the file has itself is kept. The others go first, where they do not become the guessed target."""
    own = set(map(folded, chunk.header)) if partition else set()
    absent = [value for name, value in partition.items() if folded(name) not in own]
    if not absent:
        return chunk
    added = pl.DataFrame([value.new_from_index(0, len(chunk.places)) for value in absent])
    if chunk.json:
        cells = added.cast(pl.String).hstack(chunk.json.cells.get_columns())
        chunk = replace(chunk, json=JsonText(with_members(chunk.json.lines, added).splitlines(), cells))
    return replace(chunk, frame=added.hstack(chunk.frame.get_columns()), header=[*added.columns, *chunk.header])


def refuse_logged_tables(folders: Iterable[Path]) -> None:
    """Only its log tells which files of such a table are current. A folder may be the table, or a part of it."""
    roots = {root for folder in folders for root in _possible_roots(folder.resolve())}
    for root in sorted(roots):
        for kind, log in LOGS.items():
            if any(root.glob(log)):
                raise DataError(
                    f"{root} is a table in {kind} format, whose files also hold deleted and outdated rows. "
                    "Export its current rows to Parquet, or read it with its own library and pass robreg the frame."
                )


def _possible_roots(folder: Path) -> list[Path]:
    is_part = folder.name == "data" or PARTITION.fullmatch(folder.name)
    return [folder, *_possible_roots(folder.parent)] if is_part else [folder]


# The table inside a compressed file or a zip archive.

SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bz2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK\x03\x04",
}
WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}  # of xlsx and of ods, which are zip archives too
TAR = re.compile(rb".{257}ustar(\x00| +\x00)", re.DOTALL)
HEAD_BYTES = 512


def unpacked(stream: Any, source: str, compression: str | None) -> Any:
    """Where the file's name implies no `compression`, the first bytes tell."""
    start = stream.peek(HEAD_BYTES)
    compression = compression or next((name for name, mark in SIGNATURES.items() if re.match(mark, start)), None)
    if compression == "zip":
        stream = io.BufferedReader(_only_member(stream, source))
    elif compression == "xz":
        stream = io.BufferedReader(lzma.LZMAFile(stream))  # noqa: SIM115 (the caller closes the file)
    elif compression:
        stream = io.BufferedReader(pa.CompressedInputStream(stream, compression))
    if TAR.match(stream.peek(HEAD_BYTES)):
        raise DataError(f"{source} is a tar archive. Unpack it, and name the table or its folder.")
    return stream


def _only_member(stream: Any, source: str) -> Any:
    """A workbook stays whole."""
    stream = stream if stream.seekable() else io.BytesIO(stream.read())
    archive = zipfile.ZipFile(stream)
    if WORKBOOK_MEMBERS & set(archive.namelist()):
        stream.seek(0)
        return stream
    files = [member.filename for member in archive.infolist() if not member.is_dir()]
    shown = [name for name in files if not Path(name).name.startswith(HIDDEN)] or files
    if len(shown) != 1:
        raise DataError(
            f"{source} is a zip archive of {len(shown)} files: {listing(shown)}. "
            "Unpack it, and name the table or its folder."
        )
    return archive.open(shown[0])
