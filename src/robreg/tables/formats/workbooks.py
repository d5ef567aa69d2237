"""A sheet of a workbook as a table, as it looks on the screen."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, NamedTuple
lazy import zipfile
lazy from xml.etree.ElementTree import fromstring

import numpy as np
import polars as pl
lazy import fastexcel
lazy from fastexcel import ExcelReader, ExcelSheet

from robreg.errors import DataError, UsageError
from robreg.tables import Chunk, Purpose, Reading, folded
from robreg.tables.formats.layout import HEAD_ROWS, find_header, without_empty_rows
from robreg.tables.numbers import EXACT_INTEGERS
from robreg.tables.totals import with_closing_row
from robreg.types import Array
from robreg.wording import listing

SHEET_LIST = "xl/workbook.xml"
SHEET_LINKS = "xl/_rels/workbook.xml.rels"
MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")
ERROR_VALUE = re.compile(rb"(?<=v>)#[A-Z_]+[!?]?(?=</)")
LONGEST_MERGE_BYTES = 2**8
BLOCK_BYTES = 2**20


class Merge(NamedTuple):
    """A cell that spans several rows. All count from 0, and `bottom` is one past its last row."""

    column: int
    top: int
    bottom: int


class Archive:
    """What fastexcel does not tell of an xlsx file: its charts and merged cells. Other formats show none."""

    def __init__(self, content: bytes) -> None:
        self.parts: dict[str, str] = {}  # each sheet's file in the archive
        if not content.startswith(b"PK"):
            return
        self.zip = zipfile.ZipFile(io.BytesIO(content))
        if not {SHEET_LIST, SHEET_LINKS} <= set(self.zip.namelist()):
            return
        targets = {link.get("Id"): link.get("Target", "") for link in fromstring(self.zip.read(SHEET_LINKS))}
        for sheet in fromstring(self.zip.read(SHEET_LIST)).iterfind("{*}sheets/{*}sheet"):
            link = next(value for key, value in sheet.items() if key.endswith("}id"))
            self.parts[sheet.attrib["name"]] = "xl/" + targets[link].removeprefix("/").removeprefix("xl/")

    def is_chart(self, sheet: str) -> bool:
        return self.parts.get(sheet, "").startswith("xl/chartsheets/")

    def merges(self, sheet: str) -> list[Merge]:
        """They follow the cells, which a search passes far sooner than a parser."""
        if sheet not in self.parts:
            return []
        found = set()
        text = b""
        with self.zip.open(self.parts[sheet]) as part:
            while block := part.read(BLOCK_BYTES):
                text = text[-LONGEST_MERGE_BYTES:] + block
                found.update(MERGE.findall(text))
        merges = (Merge(_column_index(letters), int(top) - 1, int(last)) for letters, top, last in found)
        return sorted(merge for merge in merges if merge.bottom - merge.top > 1)


def _column_index(letters: bytes) -> int:
    """A is 0, and AA is 26."""
    return sum((letter - ord("A") + 1) * int(26**place) for place, letter in enumerate(reversed(letters))) - 1


def read_sheet(stream: IO[bytes], source: str, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
    content = stream.read()
    try:
        return iter(list(_read_sheet(content, source, reading, purpose)))
    except fastexcel.CalamineError:
        if not content.startswith(b"PK"):
            raise
    return _read_sheet(_with_old_errors(content), source, reading, purpose)


def _with_old_errors(content: bytes) -> bytes:
    """fastexcel refuses a sheet that has one of Excel's newer errors, such as #SPILL!. Each becomes #N/A."""
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(copy, "w") as new:
        for name in old.namelist():
            new.writestr(name, ERROR_VALUE.sub(b"#N/A", old.read(name)))
    return copy.getvalue()


def _read_sheet(content: bytes, source: str, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
    book = fastexcel.read_excel(content)
    archive = Archive(content)
    sheets = [name for name in book.sheet_names if not archive.is_chart(name)]
    head = _head(book, sheets, source, reading)
    left = head.selected_columns[0].absolute_index
    merges = [merge._replace(column=merge.column - left) for merge in archive.merges(head.name)]

    skipped = reading.skip_rows or 0
    rows = _filled_down(head.to_polars(), merges, first_row=0).slice(skipped).rows()
    start, names = find_header([[cell or "" for cell in row] for row in rows], source, reading)
    body = _cells(book, head.name, skipped + start)
    filled = _filled_down(body, merges, skipped + start)
    frame = pl.DataFrame([_whole(series).alias(name) for series, name in zip(filled, names, strict=False)])

    is_cover = frame.is_empty() or (frame.dtypes == [pl.String] and not purpose.verbatim)
    if is_cover and not reading.sheet and (others := [name for name in sheets if name != head.name]):
        raise DataError(
            f"The sheet '{head.name}' of {source} has no table of data. --sheet picks another: {listing(others)}."
        )
    notes = []
    if len(book.sheet_names) > 1 and not reading.sheet:
        notes.append(f"Read the sheet '{head.name}' of {source}; --sheet picks another.")
    for name, before, after in zip(names, body, filled, strict=False):
        if after.null_count() < before.null_count():
            notes.append(f"{source}, column '{name}': a merged cell gives its value to each row that it spans.")
    chunk = replace(without_empty_rows(Chunk.of(frame, source, skipped + start + 1)), notes=notes)
    if reading.footer_rows:
        chunk = chunk.where(np.arange(len(chunk.places)) < len(chunk.places) - reading.footer_rows)
    yield from [chunk] if purpose.verbatim else with_closing_row(chunk, reading)


def _head(book: ExcelReader, sheets: Sequence[str], source: str, reading: Reading) -> ExcelSheet:
    """The first rows, as text, of the sheet that was named, or else of the first visible one that has cells."""
    if reading.sheet and reading.sheet not in sheets:
        raise UsageError(f"{source} has no sheet '{reading.sheet}' with cells. It has: {', '.join(sheets)}.")
    rows = (reading.skip_rows or 0) + HEAD_ROWS
    hidden = []
    for name in [reading.sheet] if reading.sheet else sheets:
        head = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes="string")
        if not head.width:
            continue
        if reading.sheet or head.visible == "visible":
            return head
        hidden.append(name)
    if hidden:
        raise DataError(f"{source} has cells only in hidden sheets: {', '.join(hidden)}. Pick one with --sheet.")
    raise DataError(f"{source} is empty.")


def sheet_with(name: str, content: bytes, reading: Reading) -> str | None:
    """The first that has this name among its first rows, other than the one that was read."""
    book = fastexcel.read_excel(_with_old_errors(content) if content.startswith(b"PK") else content)
    archive = Archive(content)
    sheets = [sheet for sheet in book.sheet_names if not archive.is_chart(sheet)]
    sheets.remove(_head(book, sheets, "", reading).name)
    for sheet in sheets:
        rows = book.load_sheet(sheet, header_row=None, n_rows=HEAD_ROWS, dtypes="string").to_polars().rows()
        if any(cell and folded(cell) == folded(name) for row in rows for cell in row):
            return sheet
    return None


def _cells(book: ExcelReader, sheet: str, first_row: int) -> pl.DataFrame:
    """A column whose cells differ in type is text. Error cells, such as #NAME?, are empty."""
    load = partial(book.load_sheet, sheet, header_row=None, skip_rows=first_row, schema_sample_rows=None)
    try:
        return load(dtype_coercion="strict").to_polars()
    except fastexcel.UnsupportedColumnTypeCombinationError, fastexcel.CalamineCellError:
        texts, errors = load(dtypes="string").to_arrow_with_errors()
    # fastexcel cannot guess the type of a column that holds an error cell.
    positions = (error.offset_position for error in errors.errors) if errors else ()
    cells = load(dtypes={texts.column_names[column]: "string" for column in {column for _, column in positions}})
    numbers = load(dtypes="float").to_polars()
    return pl.DataFrame([_unrounded(series, numbers[series.name]) for series in cells.to_polars()])


def _unrounded(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel gives the numbers in a column of text only 9 decimals."""
    if cells.dtype != pl.String:
        return cells
    is_rounded = cells.cast(pl.Float64, strict=False) != numbers
    return numbers.cast(pl.String).zip_with(is_rounded.fill_null(False), cells).alias(cells.name)


def _filled_down(cells: pl.DataFrame, merges: Sequence[Merge], first_row: int) -> pl.DataFrame:
    """Only the top row of a merged cell holds its value. Rows that hold nothing else stay empty."""
    rows = np.arange(cells.height)
    origins: dict[int, Array] = defaultdict(rows.copy)  # by column, the row from which each takes its value
    for column, top, bottom in merges:
        if top >= first_row and 0 <= column < cells.width:
            origins[column][top - first_row : bottom - first_row] = top - first_row
    if not origins:
        return cells
    is_empty = cells.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    return cells.with_columns(
        cells.to_series(column).gather(np.where(is_empty, rows, origin)) for column, origin in origins.items()
    )


def _whole(series: pl.Series) -> pl.Series:
    """A workbook holds every number as a float, but an id of 7 is not 7.0."""
    is_whole = series.dtype == pl.Float64 and ((series % 1 == 0) & (series.abs() < EXACT_INTEGERS)).all()
    return series.cast(pl.Int64) if is_whole else series
