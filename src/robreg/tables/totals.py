"""A last row that is labelled Total. It is data, as a total hip replacement is, unless it sums up the rows above."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.errors import DataError
from robreg.tables.cells import typed
from robreg.tables.chunk import Chunk, Reading
from robreg.tables.evidence import Evidence, kind_of
from robreg.tables.rows import Column
from robreg.tables.survey import Survey

TOTAL = re.compile(r"(grand\s+)?(totals?|sum|summe|gesamt)\s*:?", re.IGNORECASE)
MOST_DECIMALS = 9
FLOAT_ERROR = 1e-9
MOST_ROUNDING = 0.01  # of a value; a coarser one could match by chance
ROUNDING_DEVIATIONS = 4  # by which a sum of rounded numbers may miss the rounded sum


def with_closing_row(chunk: Chunk, reading: Reading) -> Iterator[Chunk]:
    """The last chunk of a sheet. If its last row alone is labelled Total, that is a chunk of its own."""
    height = chunk.frame.height
    cells = chunk.frame.row(-1, named=True) if height and reading.footer_rows is None else {}
    for name, cell in cells.items():
        if isinstance(cell, str) and TOTAL.fullmatch(cell.strip()) and (chunk.frame[name] == cell).sum() == 1:
            is_last = np.arange(height) == height - 1
            yield chunk.where(~is_last)
            yield replace(chunk.where(is_last), notes=[], total_label=name)
            return
    yield chunk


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


def sums_above(chunk: Chunk, survey: Survey, closing: Mapping[int, Chunk]) -> dict[int, ColumnSums]:
    """For its piece of the input, if that is among those with a `closing` row."""
    piece = chunk.key[0]
    if piece not in closing or chunk.total_label is not None:
        return {}
    return {piece: ColumnSums.of(_numbers(chunk, survey))}


def is_of_totals(row: Chunk, above: ColumnSums, survey: Survey) -> bool:
    """A label among numbers or dates is no value, whatever its row holds."""
    labels = survey.findings.get((row.source, row.total_label or ""), Evidence())
    return kind_of(labels) in ("number", "time") or above.are_summed_by(_numbers(row, survey)[:, 0])


def _numbers(chunk: Chunk, survey: Survey) -> Array:
    """(columns, rows), NaN where a cell is no number."""
    columns = []
    for name in chunk.frame.columns:
        values = np.full(len(chunk.places), np.nan)
        if kind_of(survey.findings[chunk.source, name]) == "number":
            with suppress(DataError):  # whoever uses the column will say what is wrong
                values = typed(chunk, [Column(name, "number")], survey, first_row=1)[0].numbers[name]
        columns.append(values)
    return np.array(columns)


def _last_digit(value: float) -> float:
    """The unit of the last that it is written with."""
    return 10.0 ** -next((k for k in range(MOST_DECIMALS) if round(value, k) == value), MOST_DECIMALS)
