"""What is done to a table's cells before any term reads them: gaps are filled, and rare levels are pooled."""

from dataclasses import replace

import numpy as np
from msgspec import field

from robreg.arrays import Array
from robreg.record import Record
from robreg.tables.labels import Labels
from robreg.tables.rows import Rows

MISSING_LEVEL = "(missing)"
POOLED_LEVEL = "(other)"
GAP_MARK = "~missing "  # filled rows keep where a column's gaps were, under its name with this in front


class NumberFill(Record, frozen=True):
    median: float
    gaps: int  # in training
    typical: list[float]  # the means of equal shares of the sorted values: what a gap may hide


class Recoding(Record, frozen=True):
    """Each is by column. A text is filled first, and then pooled."""

    numbers: dict[str, NumberFill] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # MISSING_LEVEL, or the commonest if training had no gap
    pooled: dict[str, list[str]] = field(default_factory=dict)  # the levels that become POOLED_LEVEL

    @property
    def flagged(self) -> tuple[str, ...]:
        """The numbers that get an indicator of their gaps."""
        return tuple(name for name, fill in self.numbers.items() if fill.gaps)

    def apply(self, rows: Rows) -> Rows:
        """Doing so again changes nothing."""
        if not (self.numbers or self.texts or self.pooled):
            return rows
        numbers = dict(rows.numbers)
        for name, fill in self.numbers.items():
            if fill.gaps:
                numbers[GAP_MARK + name] = gaps_in(rows, name)
            numbers[name] = np.where(np.isnan(numbers[name]), fill.median, numbers[name])
        labels = dict(rows.labels)
        for name, level in self.texts.items():
            labels[name] = Labels(labels[name].text.fill_null(level))
        for name, rare in self.pooled.items():
            text = labels[name].text
            labels[name] = Labels(text.set(text.is_in(rare).fill_null(False), POOLED_LEVEL))
        return replace(rows, numbers=numbers, labels=labels)


def gaps_in(rows: Rows, name: str) -> Array:
    """Where a number is missing, or was until it was filled."""
    marked = rows.numbers.get(GAP_MARK + name)
    return np.isnan(rows.numbers[name]) if marked is None else marked
