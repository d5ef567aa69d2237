"""A sheet of a workbook as a table."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import polars as pl

from robreg.errors import UsageError
from robreg.tables.chunk import Chunk, Purpose, Reading
from robreg.tables.layout import HEAD_ROWS, find_header, without_empty_rows, without_totals
from robreg.tables.numbers import EXACT_INTEGERS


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
