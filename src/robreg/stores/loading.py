"""Reads the user's data once, into a store that suits its size."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from robreg.errors import DataError, UsageError
from robreg.progress import watch
from robreg.stores.local import LocalStore
from robreg.stores.machine import container_memory, free_memory
from robreg.stores.store import Store
from robreg.stores.threads import single_threaded_blas
from robreg.tables.chunk import Chunk, Purpose, Reading, match_name
from robreg.tables.rows import MISSING, Column, Rows, ragged_rows, refuse, typed
from robreg.tables.sources import Piece, pieces_of, split_row_groups
from robreg.tables.survey import Evidence, Survey, examine
from robreg.wording import suggestion

CHUNK_ROWS = 2**16
MEMORY_SHARE = 0.6
OVERHEAD = 400e6  # bytes that the libraries and the blocks under way take
UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


@dataclass(frozen=True)
class Resources:
    memory_limit: str | float | None = None
    scheduler: str | None = None

    def limit(self, pieces: Sequence[Piece]) -> float:
        """In bytes. By default it is 60% of the free memory; a plainly small input does not wait for psutil."""
        if self.memory_limit is not None:
            size = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?)\s*([kmgt]i?|)b?", str(self.memory_limit).strip().lower())
            if not size or float(size[1]) <= 0:
                raise UsageError(f"--memory-limit takes a size such as 500MB or 2GB, not '{self.memory_limit}'.")
            return float(size[1]) * UNITS[size[2]]
        if sum(piece.size for piece in pieces) < 2**20:
            return min(2e9, MEMORY_SHARE * container_memory())
        return MEMORY_SHARE * free_memory()

    def block_bytes(self, pieces: Sequence[Piece], most: int) -> int:
        """How much of a file to read at a time."""
        return int(np.clip(self.limit(pieces) / 80, 2**12, most))


@dataclass(frozen=True)
class Table:
    chunks: Store[Chunk]
    survey: Survey
    header: Sequence[str]  # of the first source
    first_rows: dict[tuple[int, int], int]  # the number of each chunk's first row
    height: int
    notes: list[str]
    budget: float  # bytes that one store may keep in memory

    @cached_property
    def evidence(self) -> dict[str, Evidence]:
        return self.survey.pooled(self.header)

    def resolve(self, name: str) -> str:
        """The column that a name typed by the user stands for."""
        if (found := match_name(name, self.header)) is None:
            raise UsageError(f"There is no column '{name}'. {suggestion(name, self.header)}")
        return found

    def rows(self, columns: Sequence[Column]) -> Store[Rows]:
        """A missing value makes its row unusable; any other fault is an error."""
        survey, first_rows = self.survey, self.first_rows

        def convert(chunk: Chunk) -> Rows:
            rows, faults = typed(chunk, columns, survey, first_rows[chunk.key])
            refuse([fault for fault in faults if fault.cause != MISSING], chunk)
            return rows

        return self.chunks.view(convert)


@contextmanager
def opened(data: Any, reading: Reading, purpose: Purpose, resources: Resources) -> Iterator[Table]:
    pieces = pieces_of(data)
    limit = resources.limit(pieces)
    budget = max(limit - OVERHEAD, 0) / 3  # a table and its design are held side by side
    purpose = replace(purpose, block_bytes=resources.block_bytes(pieces, purpose.block_bytes))
    if resources.scheduler is None:
        chunks = (chunk for number, piece in enumerate(pieces) for chunk in _read(piece, number, reading, purpose))
        with single_threaded_blas():
            yield _surveyed(LocalStore(watch(chunks, "reading"), budget), reading, budget)
        return
    from robreg.stores.cluster import ClusterStore, connected

    if any(piece.path is None and piece.frame is None for piece in pieces):
        raise UsageError("The workers of --scheduler read their own files, so it cannot take standard input.")
    pieces = [part for piece in pieces for part in split_row_groups(piece, 4 * purpose.block_bytes)]
    with connected(resources.scheduler) as client, single_threaded_blas():
        loaders = [partial(_read, piece, number, reading, purpose) for number, piece in enumerate(pieces)]
        yield _surveyed(ClusterStore.load(client, loaders), reading, budget)


def _read(piece: Piece, number: int, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
    count = 0
    for chunk in piece.chunks(reading, purpose):
        refuse(ragged_rows(chunk), chunk)
        height, width = len(chunk.places), max(chunk.frame.width, 1)
        most = max(16, min(CHUNK_ROWS, purpose.block_bytes // (2 * width)))
        size = -(-height // max(round(height / most), 1)) or 1
        for start in range(0, max(height, 1), size):
            frame, places = chunk.frame.slice(start, size), chunk.places[start : start + size]
            yield replace(chunk, frame=frame.rechunk(), places=places, key=(number, count), notes=chunk.notes[start:])
            count += 1


def _surveyed(chunks: Store[Chunk], reading: Reading, budget: float) -> Table:
    def summarise(chunk: Chunk) -> tuple[Any, ...]:
        first = chunk.key == (0, 0)
        header = dict.fromkeys(chunk.header) if first or chunk.sparse else {}
        return (
            examine(chunk, reading),
            {chunk.key: len(chunk.places)},
            header,
            list(chunk.notes),
            [chunk.source] * first,
        )

    findings, heights, header, notes, (source,) = chunks.reduce(summarise)
    height = sum(heights.values())
    if not height:
        raise DataError(f"{source} has no rows of data.")
    first_rows = dict(zip(heights, accumulate(heights.values(), initial=1), strict=False))
    return Table(chunks, Survey(findings, reading), list(header), first_rows, height, notes, budget)
