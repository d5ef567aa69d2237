"""Which columns of a sample have clearly moved from a fit's baseline. docs/drift.md gives the method."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.model.baseline import Baseline, Histogram, clipped_moments, level_counts, present
from robreg.tables.labels import Labels
from robreg.tables.rows import Rows

LEAST_ROWS = 10
LEAST_GAP = 0.08  # between a share in training and in the batch
FALSE_ALARMS = 0.002  # the chance that is shared among all the comparisons of a batch

Kind = Literal["centre", "spread", "missing", "levels"]


class Shift(NamedTuple):
    column: str
    kind: Kind
    training: float
    batch: float
    level: str | None = None  # under "levels", None stands for the rare and new ones together


@dataclass(frozen=True)
class Comparison:
    baseline: Baseline
    comparisons: int  # of shares, in the whole batch

    def of_missing(self, column: str, missing: Array) -> Iterator[Shift]:
        before = self.baseline.missing.get(column, 0.0)
        after = float(missing.mean())
        if self._clear_gaps(np.array([before]), np.array([after]), len(missing)).any():
            yield Shift(column, "missing", before, after)

    def of_values(self, column: str, rows: Rows) -> Iterator[Shift]:
        if histogram := self.baseline.numbers.get(column):
            yield from self._of_numbers(column, histogram, np.sort(present(rows.numbers[column])))
        elif shares := self.baseline.levels.get(column):
            yield from self._of_levels(column, shares, rows.labels[column])

    def _of_numbers(self, column: str, histogram: Histogram, ordered: Array) -> Iterator[Shift]:
        below = np.searchsorted(ordered, histogram.edges) / max(len(ordered), 1)
        if self._clear_gaps(np.array(histogram.below), below, len(ordered), self._known_rows(column)).any():
            centre, spread = clipped_moments(ordered)
            if abs(centre - histogram.centre) >= abs(spread - histogram.spread):
                yield Shift(column, "centre", histogram.centre, centre)
            else:
                yield Shift(column, "spread", histogram.spread, spread)

    def _of_levels(self, column: str, shares: dict[str, float], labels: Labels) -> Iterator[Shift]:
        counts = level_counts(labels)
        rows = sum(counts.values())
        before = _with_rest(np.array([*shares.values()]))
        after = _with_rest(np.array([counts.get(level, 0) for level in shares]) / max(rows, 1))
        if (gaps := self._clear_gaps(before, after, rows, self._known_rows(column))).any():
            worst = int(gaps.argmax())
            yield Shift(column, "levels", float(before[worst]), float(after[worst]), [*shares, None][worst])

    def _known_rows(self, column: str) -> float:
        """At least this many of the baseline's rows had a value."""
        return max(self.baseline.rows * (1 - self.baseline.missing.get(column, 0)), 1)

    def _clear_gaps(self, before: Array, after: Array, rows: int, known_rows: float | None = None) -> Array:
        """The gaps between shares that are both large and beyond chance, by a likelihood ratio; 0 for the others."""
        gaps: Array = np.abs(after - before)
        if rows < LEAST_ROWS or gaps.max() < LEAST_GAP:
            return np.zeros(len(gaps))
        known_rows = known_rows or self.baseline.rows
        pooled = (known_rows * before + rows * after) / (known_rows + rows)
        evidence = (known_rows + rows) * _entropy(pooled) - known_rows * _entropy(before) - rows * _entropy(after)
        return np.where((gaps >= LEAST_GAP) & (evidence > np.log(self.comparisons / FALSE_ALARMS)), gaps, 0)


def comparisons_in(baseline: Baseline) -> int:
    edges = sum(len(histogram.edges) for histogram in baseline.numbers.values())
    levels = sum(len(shares) + 1 for shares in baseline.levels.values())
    return edges + levels + len(baseline.numbers) + len(baseline.levels)


def _with_rest(shares: Array) -> Array:
    return np.append(shares, max(1 - shares.sum(), 0))


def _entropy(share: Array) -> Array:
    both = np.array([share, 1 - share])
    entropy: Array = -(both * np.log(np.where(both > 0, both, 1))).sum(0)
    return entropy
