"""Reads the user's data once, into a store that suits its size."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from robreg import limits
from robreg.errors import DataError, MissingColumn, UsageError
from robreg.numerics.summaries import merge
from robreg.progress import watch
from robreg.stores import LocalStore, Store
from robreg.stores.machine import container_memory, free_memory, single_threaded_blas
from robreg.tables import WIDE_CHUNK_ROWS, Chunk, Conventions, Purpose, Reading, match_name, refuse_repeats
from robreg.tables.cells import MISSING, moments, ragged_rows, refuse, typed
from robreg.tables.dates import POSIX_FIRST_YEAR, full_years, likeliest_first_year
from robreg.tables.evidence import Evidence, Findings, examine
from robreg.tables.formats import Piece, pieces_of, split_row_groups
from robreg.tables.rows import MOMENT, Column, Rows
from robreg.tables.survey import Survey
from robreg.tables.totals import is_of_totals, sums_above
from robreg.wording import suggestion
lazy from robreg.stores.cluster import ClusterStore, connected

CHUNK_ROWS = 2**17
CHUNK_CELLS = 2**21
LEAST_CHUNK_ROWS = 16
LEAST_CELL_BYTES = 2  # a digit and a separator
LEAST_BLOCK_BYTES = 2**12
BLOCKS_IN_LIMIT = 80  # a block of a file is small enough that this many fit in the memory limit
BLOCKS_PER_PARTITION = 4  # of a Parquet file on a cluster
STORES_IN_LIMIT = 3  # a table and its design are held side by side, with room to work
CELL_BYTES = 16  # of a typed table, with room for the text that it is made from
SMALL_INPUT_BYTES = 2**20
SMALL_INPUT_LIMIT = 2e9
MEMORY_SHARE = 0.6
OVERHEAD = 400e6  # bytes that the libraries and the blocks under way take
SIZE = re.compile(r"(?P<number>\d+(?:\.\d*)?(?:e\+?\d+)?)\s*(?P<unit>[kmgt]i?|)b?")
UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


@dataclass(frozen=True)
class Resources:
    memory_limit: str | float | None = None
    scheduler: str | None = None

    def limit(self, pieces: Sequence[Piece]) -> float:
        """In bytes. By default it is 60% of the free memory; a plainly small input does not wait for psutil."""
        if self.memory_limit is not None:
            return _bytes_of(self.memory_limit)
        if sum(piece.size for piece in pieces) < SMALL_INPUT_BYTES:
            return _small_input_limit()
        return MEMORY_SHARE * free_memory()

    def block_bytes(self, pieces: Sequence[Piece], most: int) -> int:
        """How much of a file to read at a time."""
        return int(min(max(self.limit(pieces) / BLOCKS_IN_LIMIT, LEAST_BLOCK_BYTES), most))


@cache
def _small_input_limit() -> float:
    """Found once, since reading the container's limits takes as long as a small fit."""
    return min(SMALL_INPUT_LIMIT, MEMORY_SHARE * container_memory())


def _bytes_of(memory_limit: str | float) -> float:
    size = SIZE.fullmatch(str(memory_limit).strip().lower())
    if not size or float(size["number"]) <= 0:
        raise UsageError(f"--memory-limit takes a size such as 500MB or 2GB, not '{memory_limit}'.")
    return float(size["number"]) * UNITS[size["unit"]]


@dataclass(frozen=True)
class Table:
    chunks: Store[Chunk]
    survey: Survey
    header: Sequence[str]  # of the first source
    first_rows: dict[tuple[int, int], int]  # the number of each chunk's first row
    height: int
    notes: list[str]
    budget: float  # bytes that one store may keep in memory
    memory_limit: float | None  # the user's

    @cached_property
    def evidence(self) -> dict[str, Evidence]:
        return self.survey.pooled(self.header)

    def resolve(self, name: str) -> str:
        """The column that a name typed by the user stands for."""
        if (found := match_name(name, self.evidence)) is None:
            refuse_repeats([name], self.header)
            raise MissingColumn(f"There is no column '{name}'. {suggestion(name, self.header)}", name)
        return found

    def quantity(self, name: str) -> Column:
        """A column of numbers or dates, with what a model must keep to read later rows in the same way."""
        evidence = self.evidence[name]
        if evidence.kind != "time":
            return Column(name, "number")
        if not evidence.short_years:
            return Column(name, "time")
        first_year = self.survey.reading.first_year or likeliest_first_year(evidence.short_years)
        return Column(name, "time", first_year=first_year)

    def conventions(self, columns: Sequence[Column]) -> Conventions:
        """What a model must keep, beside these columns, to read later rows in the same way."""
        quantities = {c.name: self.evidence[c.name] for c in columns if c.kind in ("number", "time")}
        return self.survey.conventions(quantities, [column.name for column in columns if column.kind == "text"])

    def date_notes(self, columns: Sequence[Column]) -> Iterator[str]:
        """On the guesses made in reading these columns."""
        for column in (column for column in columns if column.kind == "time"):
            evidence = self.evidence[column.name]
            if column.first_year:
                years = full_years(evidence.short_years, column.first_year)
                yield (
                    f"The two-digit years in {column.name} are read as {years[0]} to {years[-1]}. "
                    "--first-year sets the earliest that they may stand for."
                )
            elif evidence.rows["number"] or evidence.rows["period"]:
                yield f"{column.name} is read as dates, in days. cat() in a formula reads it as categories."

    def _refuse_unsettled_century(self, column: Column) -> None:
        if column.first_year or self.survey.reading.first_year:
            return
        years = self.survey.pooled([column.name])[column.name].short_years
        if years and full_years(years, likeliest_first_year(years)) != full_years(years, POSIX_FIRST_YEAR):
            raise DataError(
                f"The dates in column '{column.name}' have two-digit years whose century is in doubt. "
                "Give the earliest year that they may stand for with --first-year."
            )

    def rows(self, columns: Sequence[Column], clock: Sequence[Column] = ()) -> Store[Rows]:
        """A missing value makes its row unusable; any other fault is an error. `clock` gives each row its MOMENT."""
        for column in columns:
            if column.kind == "time":
                self._refuse_unsettled_century(column)
        # `convert` may travel to a worker, so it must not refer to the table and its store.
        survey = self.survey
        first_rows = self.first_rows

        def convert(chunk: Chunk) -> Rows:
            rows, faults = typed(chunk, columns, survey, first_rows[chunk.key])
            refuse([fault for fault in faults if fault.cause != MISSING], chunk)
            if clock:
                rows.keys[MOMENT] = moments(chunk, rows, clock, survey)
            return rows

        if CELL_BYTES * self.height * len(columns) < self.budget or self.height < len(columns):
            return self.chunks.derive(lambda chunk: [convert(chunk)])  # once, and not on each pass
        return self.chunks.view(convert)


@contextmanager
def opened(data: Any, reading: Reading, purpose: Purpose, resources: Resources) -> Iterator[Table]:
    pieces = pieces_of(data)
    limit = resources.limit(pieces)
    asked = None if resources.memory_limit is None else limit
    budget = max(limit - OVERHEAD, 0) / STORES_IN_LIMIT
    purpose = replace(purpose, block_bytes=resources.block_bytes(pieces, purpose.block_bytes))
    if resources.scheduler is None:
        chunks = (chunk for number, piece in enumerate(pieces) for chunk in _read(piece, number, reading, purpose))
        with single_threaded_blas():
            table = _surveyed(LocalStore(watch(chunks, "reading"), budget), reading, budget, asked)
            with _columns_located(pieces[0], reading, table.header):
                yield table
        return
    if any(piece.path is None and piece.frame is None for piece in pieces):
        raise UsageError("The workers of --scheduler read their own files, so it cannot take standard input.")
    pieces = [part for piece in pieces for part in split_row_groups(piece, BLOCKS_PER_PARTITION * purpose.block_bytes)]
    with connected(resources.scheduler) as client, single_threaded_blas():
        loaders = [partial(_read, piece, number, reading, purpose) for number, piece in enumerate(pieces)]
        table = _surveyed(ClusterStore.load(client, loaders), reading, budget, asked)
        with _columns_located(pieces[0], reading, table.header):
            yield table


@contextmanager
def _columns_located(piece: Piece, reading: Reading, header: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except MissingColumn as missing:
        if place := piece.place_of(missing.column, reading, header):
            raise DataError(f"The header of {piece.name} has no '{missing.column}', but {place}.") from None
        raise


def _read(piece: Piece, number: int, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
    count = 0
    for chunk in piece.chunks(reading, purpose):
        refuse(ragged_rows(chunk), chunk)
        height = len(chunk.places)
        size = _rows_per_chunk(height, chunk.frame.width, purpose.block_bytes)
        for start in range(0, max(height, 1), size):
            yield replace(
                chunk,
                frame=chunk.frame.slice(start, size).rechunk(),
                places=chunk.places[start : start + size],
                key=(number, count),
                notes=chunk.notes if start == 0 else [],
            )
            count += 1


def _rows_per_chunk(height: int, width: int, block_bytes: int) -> int:
    """The size that cuts `height` rows into equal chunks of about a block each."""
    rows_in_block = block_bytes // (LEAST_CELL_BYTES * max(width, 1))
    least = WIDE_CHUNK_ROWS if width > limits.GRAM_COLUMNS else LEAST_CHUNK_ROWS
    target = max(least, min(CHUNK_ROWS, rows_in_block, CHUNK_CELLS // max(width, 1)))
    chunks = max(round(height / target), 1)
    return max(ceil(height / chunks), 1)


class _TableSummary(NamedTuple):
    """Of one chunk, or merged over all."""

    findings: Findings
    heights: dict[tuple[int, int], int]  # by the chunk's key
    header: dict[str, None]  # an ordered set
    notes: list[str]
    first_source: str | None
    closing: list[Chunk]  # last rows that are labelled Total, which are in nothing else here


def _summarise(chunk: Chunk, reading: Reading) -> _TableSummary:
    if chunk.total_label is not None:
        return _TableSummary({}, {chunk.key: 0}, {}, [], None, [chunk])
    is_first = chunk.key == (0, 0)
    return _TableSummary(
        findings=examine(chunk, reading),
        heights={chunk.key: len(chunk.places)},
        header=dict.fromkeys(chunk.header) if is_first or chunk.sparse else {},
        notes=list(chunk.notes),
        first_source=chunk.source if is_first else None,
        closing=[],
    )


def _surveyed(chunks: Store[Chunk], reading: Reading, budget: float, memory_limit: float | None) -> Table:
    summary = chunks.reduce(partial(_summarise, reading=reading))
    if summary.closing:
        chunks, summary = _without_totals(chunks, summary, reading)
    height = sum(summary.heights.values())
    if not height:
        raise DataError(f"{summary.first_source} has no rows of data.")
    first_rows = accumulate(summary.heights.values(), initial=1)
    return Table(
        chunks=chunks,
        survey=Survey(summary.findings, reading),
        header=list(summary.header),
        first_rows=dict(zip(summary.heights, first_rows, strict=False)),
        height=height,
        notes=summary.notes,
        budget=budget,
        memory_limit=memory_limit,
    )


def _without_totals(
    chunks: Store[Chunk], summary: _TableSummary, reading: Reading
) -> tuple[Store[Chunk], _TableSummary]:
    """Each closing row is left out, or else joins the summary."""
    survey = Survey(summary.findings, reading)
    sums = chunks.reduce(partial(sums_above, survey=survey, closing={row.key[0] for row in summary.closing}))
    totals = set()
    for row in summary.closing:
        if is_of_totals(row, sums[row.key[0]], survey):
            totals.add(row.key)
            note = f"{row.place(0)} is a row of totals, and is left out; --footer-rows 0 reads it as data."
        else:
            summary = merge(summary, _summarise(replace(row, total_label=None), reading))
            note = f"{row.place(0)} does not sum up the rows above, so it is data; --footer-rows leaves it out."
        summary.notes.append(note)
    return chunks.view(lambda chunk: chunk.where(np.zeros(1, bool)) if chunk.key in totals else chunk), summary
