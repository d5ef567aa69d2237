"""What tells a reader which row this is: its label, and the values that make it unusual."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from robreg.arrays import Array
from robreg.design.draws import draws
from robreg.evaluation.labelled import labelled_rows
from robreg.features.recoding import MISSING_LEVEL
from robreg.model.model import Model
from robreg.stores.loading import Table
from robreg.tables.chunk import Chunk, match_name
from robreg.tables.evidence import is_identifier
from robreg.tables.rows import Column, Rows

SHOWN_VARIABLES = 3
SAMPLE_CELLS = 2 * 10**6  # of the rows that show what is usual
LEAST_SAMPLE_ROWS = 200
FAR_DECILES = 2.5  # a far number lies so many times further from the median than its side's decile: 3.2σ if normal
RARE_SHARE = 0.1  # a rare level has less than this share of the average level's rows


def descriptions(model: Model, table: Table, numbers: Sequence[int]) -> list[dict[str, Any]]:
    """The `label`, `values` and `unusual` of the rows with these numbers."""
    variables = [column for column in model.inputs if column.name not in model.by]
    rate = max(SAMPLE_CELLS / max(len(variables), 1), LEAST_SAMPLE_ROWS) / table.height

    def pick(rows: Rows) -> tuple[list[Rows], list[Rows]]:
        return [rows.take(np.isin(rows.row, numbers))], [rows.take(draws(rows.row, 0, 4) < rate)]

    rows, sample = map(Rows.join, labelled_rows(table, model.inputs, model.roles).reduce(pick))
    sample = sample if len(sample) else rows
    oddness = np.array([_oddness(column, rows, sample) for column in variables]).reshape(-1, len(rows))
    label = _label_column(table, model)
    dates = {column.name: _cells(table, column.name, numbers) for column in variables if column.kind == "time"}
    labels = _cells(table, label, numbers) if label is not None else {}

    def value(column: Column, position: int) -> float | str | None:
        if column.kind != "text" and np.isnan(rows.numbers[column.name][position]):
            return MISSING_LEVEL
        if column.kind == "time":
            return dates[column.name][int(rows.row[position])]
        if column.kind == "text":
            return _text(rows.labels[column.name].values[position]) or MISSING_LEVEL
        return float(rows.numbers[column.name][position])

    def describe(number: int) -> dict[str, Any]:
        position = int(np.searchsorted(rows.row, number))
        own = oddness[:, position]
        oddest = np.argsort(-np.abs(own), kind="stable")[:SHOWN_VARIABLES]
        shown = [Column(model.roles.target.column, "number"), *(variables[j] for j in oddest)]
        return {
            "label": labels.get(number),
            "values": {column.name: value(column, position) for column in shown},
            "unusual": {variables[j].name: _verdict(variables[j], own[j]) for j in oddest if abs(own[j]) > 1},
        }

    return [describe(number) for number in numbers]


def _oddness(column: Column, rows: Rows, sample: Rows) -> Array:
    """Above 1 for a high number or a rare level, and below −1 for a low number."""
    if column.kind == "text":
        seen = Counter(sample.labels[column.name].text)
        counts = np.array([max(seen[level], 1) for level in rows.labels[column.name].text])
        return np.asarray(RARE_SHARE * len(sample) / len(seen) / counts)
    usual = sample.numbers[column.name]
    usual = usual[~np.isnan(usual)]
    if not len(usual):
        return np.zeros(len(rows))
    low, median, high = np.quantile(usual, [0.1, 0.5, 0.9])
    gap = np.nan_to_num(rows.numbers[column.name] - median)
    spread = np.where(gap > 0, high - median, median - low)
    oddness: Array = gap / (FAR_DECILES * np.where(spread > 0, spread, usual.std() or np.inf))
    return oddness


def _verdict(column: Column, oddness: float) -> str:
    if column.kind == "text":
        return "rare"
    return "high" if oddness > 0 else "low"


def _label_column(table: Table, model: Model) -> str | None:
    """The first identifier that is text, or else a column of dates."""
    evidence = table.evidence
    target = match_name(model.roles.target.column, evidence)
    kinds = {name: evidence[name].kind for name in table.header if name != target}
    identifiers = [name for name in kinds if is_identifier(name, evidence[name])]
    candidates = [
        *(name for name in identifiers if kinds[name] == "text"),
        *(name for name in kinds if kinds[name] == "time"),
    ]
    return candidates[0] if candidates else None


def _cells(table: Table, name: str, numbers: Sequence[int]) -> Mapping[int, str | None]:
    """A column's text in the rows with these numbers. A file that lacks the column gives none."""
    first_rows = table.first_rows

    def cells(chunk: Chunk) -> dict[int, str | None]:
        if match_name(name, chunk.frame.columns) is None:
            return {}
        column = chunk.column(name)
        first = first_rows[chunk.key]
        found = {number: column[number - first] for number in numbers if 0 <= number - first < len(column)}
        return {number: _text(cell) for number, cell in found.items()}

    return table.chunks.reduce(cells)


def _text(cell: object) -> str | None:
    return None if cell is None else str(cell).strip() or None
