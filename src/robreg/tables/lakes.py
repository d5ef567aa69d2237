"""Folders as data lakes write them: columns that exist only in the path, and tables that a log describes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from robreg.errors import DataError
from robreg.tables.chunk import Chunk, JsonText, folded
from robreg.tables.json_text import with_members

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
