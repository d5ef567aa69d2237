"""Where the table is in a sheet of cells: its separator, its header row, and a closing row of totals."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from robreg import limits
from robreg.errors import DataError
from robreg.tables.chunk import MISSING_MARKS, Chunk, Reading, column_names

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = "\t;|,"  # the comma comes last, because numbers and prose hold commas too
HEAD_ROWS = 100
MOST_PREAMBLE_ROWS = 30
LONGEST_NUMBER = 100  # characters of a cell that are looked at
NUMBER_LIKE = re.compile(r"\W{0,3}\d[\d\s.,:/'eE+\-T]*\W{0,3}")
TOTAL = re.compile(r"(grand\s+)?(totals?|sum|summe|gesamt)\s*:?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    lines: int  # before the first row of data


def cells_of(text: str, separator: str) -> "Reader":
    csv.field_size_limit(limits.LINE_BYTES)
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def find_layout(head: str, source: str, reading: Reading) -> Layout:
    """From the first lines of a delimited file."""
    skipped = reading.skip_rows or 0
    declared = re.match(r'"?sep=(.)"?\r?\n', head)  # Excel's way to name the separator
    if declared and reading.skip_rows is None:
        skipped = 1
    head = "".join(head.split("\n", skipped)[skipped:])

    def rows(separator: str) -> list[tuple[list[str], int]]:
        """Each with the line on which it ends."""
        reader = cells_of(head, separator)
        return [(row, reader.line_num) for row in islice(reader, HEAD_ROWS)]

    def regularity(separator: str) -> int:
        """How many rows it gives the same number of cells."""
        widths = Counter(len(row) for row, _ in rows(separator) if len(row) > 1)
        return max(widths.values(), default=0) if separator in head else 0

    separator = reading.separator or (declared[1] if declared else max(SEPARATORS, key=regularity))
    if separator not in head and not reading.separator:
        separator = ","
    found = rows(separator)
    start, names = find_header([row for row, _ in found], source, reading)
    line_ends = [0, *(line for _, line in found)]
    return Layout(separator, names, skipped + line_ends[start])


def find_header(rows: Sequence[Sequence[str]], source: str, reading: Reading) -> tuple[int, list[str]]:
    """The index of the first row of data, and the columns' names."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise DataError(f"{source} is empty.")
    first = next(i for i, count in enumerate(filled) if count)
    if not reading.header:
        return first, [f"column{j + 1}" for j in range(len(rows[first]))]
    header = first if reading.skip_rows is not None else _header_row(rows, filled, first)
    cells = list(rows[header])
    if reading.skip_rows is None and all(map(_is_number, filter(None, cells))) and not _is_range(cells):
        raise DataError(
            f"{source} has no header: its first row holds only numbers. "
            f"Pass --no-header, or --skip-rows {header} if those are the columns' names."
        )
    below = [row for row, count in zip(rows[header + 1 :], filled[header + 1 :], strict=True) if count]
    while len(cells) > 1 and not cells[-1].strip() and all(len(row) < len(cells) for row in below):
        cells.pop()
    return header + 1, column_names(cells, source)


def _header_row(rows: Sequence[Sequence[str]], filled: list[int], first: int) -> int:
    """Titles, export details and group names may come first. The header is the fullest row above the data."""
    widths = sorted(count for count in filled if count)
    usual_width = widths[len(widths) // 2]
    has_number = [any(map(_is_number, row)) for row in rows]

    def follows_preamble(i: int) -> bool:
        """Whether this is a full row of names, between a blank row and data, with only narrower rows above."""
        if filled[i] < usual_width or has_number[i] or filled[i - 1] or not has_number[i + 1]:
            return False
        if any(cell.strip().lower() in MISSING_MARKS for cell in rows[i][1:]):
            return False
        return usual_width == 2 or max(filled[:i]) < usual_width  # details such as "Date,2024" have two cells

    def could_be_header(i: int) -> bool:
        is_title = filled[i] <= 1 and usual_width != 1 and bool(rows[i] and rows[i][0])
        return 2 * filled[i] >= usual_width and not is_title

    for i in range(first + 2, min(len(rows) - 1, MOST_PREAMBLE_ROWS)):
        if follows_preamble(i):
            return i
    data_rows = (i for i in range(first, len(rows)) if has_number[i] and filled[i] >= usual_width)
    first_data = next(data_rows, len(rows))
    candidates = [i for i in range(first, first_data) if could_be_header(i)]
    if not candidates:
        return min(first_data, len(rows) - 1)
    return max(candidates, key=lambda i: min(filled[i], usual_width))


def _is_number(cell: str) -> bool:
    return bool(NUMBER_LIKE.fullmatch(cell.strip()[:LONGEST_NUMBER]))


def _is_range(cells: Sequence[str]) -> bool:
    """pandas names columns 0, 1, 2 when it has nothing better."""
    named = [cell for cell in cells if cell]
    return len(named) > 1 and named == [str(j) for j in range(len(named))]


def without_empty_rows(chunk: Chunk) -> Chunk:
    if not all(series.null_count() for series in chunk.frame.iter_columns()):
        return chunk
    return chunk.where(~chunk.frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy())


def without_totals(chunk: Chunk) -> Chunk:
    """The last chunk of a sheet, less a last row that alone is labelled Total."""
    height = chunk.frame.height
    if height <= 1:
        return chunk
    for name, cell in chunk.frame.row(-1, named=True).items():
        if isinstance(cell, str) and TOTAL.fullmatch(cell.strip()) and (chunk.frame[name] == cell).sum() == 1:
            note = f"{chunk.place(height - 1)} is a row of totals, and is left out."
            return replace(chunk.where(np.arange(height) < height - 1), notes=[*chunk.notes, note])
    return chunk
