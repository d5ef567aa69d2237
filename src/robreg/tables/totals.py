"""A last row that is labelled Total. It is data, as a total hip replacement is, unless it sums up the rows above."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robreg.errors import DataError
from robreg.tables import Chunk, Reading
from robreg.tables.cells import typed
from robreg.tables.evidence import Evidence
from robreg.tables.rows import Column
from robreg.tables.survey import Survey
from robreg.types import Array

TOTAL = re.compile(r"(grand\s+)?(totals?|sum|summe|gesamt|average|mean)\s*:?", re.IGNORECASE)
MOST_DECIMALS = 9
FLOAT_ERROR = 1e-9
MOST_ROUNDING = 0.01  # of a value; a coarser one could match by chance
ROUNDING_DEVIATIONS = 4  # by which a sum of rounded numbers may miss the rounded sum


def with_closing_row(chunk: Chunk, reading: Reading) -> Iterator[Chunk]:
    """The last chunk of a sheet. Each of its last rows that alone has a label such as Total is a chunk of its own."""
    positions = np.arange(chunk.frame.height)
    closing: list[Chunk] = []
    for position in reversed(range(len(positions) if reading.footer_rows is None else 0)):
        cells = chunk.frame.row(position, named=True)
        labelled = (name for name, cell in cells.items() if isinstance(cell, str) and TOTAL.fullmatch(cell.strip()))
        name = next((name for name in labelled if (chunk.frame[name] == cells[name]).sum() == 1), None)
        if name is None:
            break
        closing.insert(0, replace(chunk.where(positions == position), notes=[], total_label=name))
    yield chunk.where(positions < len(positions) - len(closing)) if closing else chunk
    yield from closing


class ColumnSums(NamedTuple):
    """Of each column of numbers."""

    total: Array
    rows: Array

    @classmethod
    def of(cls, columns: Array) -> ColumnSums:
        return cls(np.nansum(columns, axis=1), np.isfinite(columns).sum(1))

    def are_summed_by(self, cells: Array) -> bool:
        """Whether a cell is its column's sum and is unlike its mean, or most are a sum or a mean."""
        filled = np.isfinite(cells) & (self.rows > 0)
        cells, total, count = cells[filled], self.total[filled], self.rows[filled]
        last_digit = np.array([*map(_last_digit, cells)])

        def equal(wanted: Array, rounding: Array) -> Array:
            slack = np.clip(rounding, FLOAT_ERROR * np.abs(wanted), MOST_ROUNDING * np.abs(wanted))
            return np.asarray(np.abs(cells - wanted) <= slack)

        is_sum = equal(total, ROUNDING_DEVIATIONS * last_digit * np.sqrt(count / 12))
        is_mean = equal(total / count, last_digit / 2)
        return bool((is_sum & ~is_mean).any() or 2 * (is_sum | is_mean).sum() > len(cells))


def sums_above(chunk: Chunk, survey: Survey, closing: Collection[int]) -> dict[int, ColumnSums]:
    """For its piece of the input, if that is among those with a `closing` row."""
    piece = chunk.key[0]
    if piece not in closing or chunk.total_label is not None:
        return {}
    return {piece: ColumnSums.of(_numbers(chunk, survey))}


def is_of_totals(row: Chunk, above: ColumnSums, survey: Survey) -> bool:
    """A label among numbers or dates is no value, whatever its row holds."""
    labels = survey.findings.get((row.source, row.total_label or ""), Evidence())
    return labels.kind in ("number", "time") or above.are_summed_by(_numbers(row, survey)[:, 0])


def _numbers(chunk: Chunk, survey: Survey) -> Array:
    """(columns, rows), NaN where a cell is no number."""
    columns = []
    for name in chunk.frame.columns:
        values = np.full(len(chunk.places), np.nan)
        if survey.findings[chunk.source, name].kind == "number":
            with suppress(DataError):  # whoever uses the column will say what is wrong
                values = typed(chunk, [Column(name, "number")], survey, first_row=1)[0].numbers[name]
        columns.append(values)
    return np.array(columns)


def _last_digit(value: float) -> float:
    """The unit of the last that it is written with."""
    return 10.0 ** -next((k for k in range(MOST_DECIMALS) if round(value, k) == value), MOST_DECIMALS)
