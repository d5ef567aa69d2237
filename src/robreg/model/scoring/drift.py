"""Drift of a batch from training: a sample of its rows, the columns that moved, and what that does to predictions."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from robreg.design.sampling import draws
from robreg.model.baseline import Baseline, Histogram, clipped_moments, level_counts, present
from robreg.model.predictor import Predictor, Request
from robreg.tables.cells import SHOWN_CELL
from robreg.tables.rows import Labels, Rows
from robreg.types import Array, Record
from robreg.wording import counted

SAMPLE_ROWS = 5000
SAMPLE_CELLS = 2**21
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴/φ, whose multiples spread evenly over rows of any period
DEALING = 11  # the `purpose` of the draws that deal out levels
MOST_WARNINGS = 10  # the effect of a column costs a prediction of the sample, so no more are worked out


class Drift(Record, frozen=True):
    column: str
    kind: Kind
    training: float
    batch: float
    level: str | None
    group: dict[str, str] | None  # the largest of those in which it moved
    groups: int | None
    effect: float | None  # on the mean prediction

    def describe(self) -> str:
        where = ""
        if self.group and self.groups:
            labels = ", ".join(f"{name}={label!r}" for name, label in self.group.items())
            where = f" in {counted(self.groups, 'group')}, such as {labels}" if self.groups > 1 else f" in {labels}"
        sentence = f"Drift in '{self.column}'{where}: {self._change()} in training."
        if self.effect is None:
            return sentence
        if not self.effect:
            return f"{sentence} That leaves the mean prediction as it was."
        direction = "raises" if self.effect > 0 else "lowers"
        return f"{sentence} That {direction} the mean prediction by about {_rounded(abs(self.effect), 2)}."

    def _change(self) -> str:
        if self.kind in ("centre", "spread"):
            digits = next((d for d in range(3, 15) if _rounded(self.batch, d) != _rounded(self.training, d)), 3)
            return f"its {self.kind} is {_rounded(self.batch, digits)}, against {_rounded(self.training, digits)}"
        what = "a rare or new level" if self.level is None else repr(self.level[:SHOWN_CELL])
        state = "missing" if self.kind == "missing" else what
        return f"it is {state} in {self.batch:.0%} of rows, against {self.training:.0%}"


class _Part(NamedTuple):
    """The sampled rows of one fit."""

    baseline: Baseline
    group: dict[str, str] | None
    rows: Rows


@dataclass
class Monitor:
    """Keeps the rows with the smallest keys: an even sample, however the batch is cut into chunks."""

    model: Predictor
    request: Request
    _sample: Rows | None = None
    _cutoff: int = 2**64 - 1
    _found: list[Drift] | None = None

    def add(self, rows: Rows, predicted: Array) -> None:
        size = min(SAMPLE_ROWS, SAMPLE_CELLS // max(len(self.model.inputs), 1))
        fresh = self._smallest(replace(rows, usable=rows.usable | predicted), size)
        self._sample = fresh if self._sample is None else self._smallest(Rows.join([self._sample, fresh]), size)
        self._found = None

    def findings(self) -> list[Drift]:
        if self._found is None:
            with np.errstate(all="ignore"):
                self._found = list(self._drifts(self._sample)) if self._sample else []
        return self._found

    def warnings(self) -> list[str]:
        found = self.findings()
        warnings = [drift.describe() for drift in found[:MOST_WARNINGS]]
        if rest := {drift.column for drift in found[MOST_WARNINGS:]}:
            warnings.append(f"Drift in {counted(len(rest), 'more column')}. `predict --summary` lists them all.")
        return warnings

    def _smallest(self, rows: Rows, size: int) -> Rows:
        keys = np.multiply(rows.row, GOLDEN, dtype=np.uint64, casting="unsafe")
        kept = np.flatnonzero(keys < self._cutoff)
        if len(kept) > size:
            self._cutoff = int(np.partition(keys[kept], size)[size])
            kept = kept[keys[kept] < self._cutoff]
        return rows.take(kept)

    def _drifts(self, sample: Rows) -> Iterator[Drift]:
        parts = sorted(_parts(self.model, sample), key=lambda part: -len(part.rows))
        comparisons = sum(comparisons_in(part.baseline) for part in parts)
        moved: dict[tuple[str, bool], list[tuple[Shift, _Part]]] = defaultdict(list)
        for part in parts:
            for shift in self._shifts(Comparison(part.baseline, comparisons), part.rows):
                moved[shift.column, shift.kind == "missing"].append((shift, part))
        for number, places in enumerate(moved.values()):
            shift, part = places[0]
            groups = len({tuple(place.group.items()) for _, place in places if place.group})
            effect = self._effect(shift, part) if number < MOST_WARNINGS else None
            yield Drift(**shift._asdict(), group=part.group, groups=groups or None, effect=effect)

    def _shifts(self, comparison: Comparison, rows: Rows) -> Iterator[Shift]:
        """A date is left out: it always moves on. Values are those of the rows that a fit would have taken."""
        watched = comparison.baseline.numbers.keys() | comparison.baseline.levels.keys()
        taken = rows.complete()
        for column in self.model.inputs:
            if column.name in watched and column.kind != "time":
                yield from comparison.of_values(column.name, taken)
                yield from comparison.of_missing(column.name, _missing(rows, column.name))

    def _effect(self, shift: Shift, part: _Part) -> float | None:
        """The mean prediction, less what it would be with that column as it was in training."""
        request = replace(self.request, interval=None, mean_interval=None)
        (predictions,) = self.model.predict_rows(part.rows, request)
        if shift.kind == "missing":
            missing = _missing(part.rows, shift.column)
            imputed, known = present(predictions[missing]), present(predictions[~missing])
            excess = shift.batch - shift.training
            return float(excess * (imputed.mean() - known.mean())) if len(imputed) and len(known) else None
        (restored,) = self.model.predict_rows(_restored(part.rows, shift.column, part.baseline), request)
        changes = present(predictions - restored)
        return float(changes.mean()) if len(changes) else None


def _parts(model: Predictor, rows: Rows) -> Iterator[_Part]:
    """Of the fits that read the rows' own columns."""
    for member in model.members:
        yield from _parts(member, rows)
    for group, positions in () if model.members else rows.groups(model.by):
        fit = model.by_group.get(group)
        if fit and fit.baseline and len(positions) >= LEAST_ROWS:
            yield _Part(fit.baseline, fit.summary.group or None, rows.take(positions))


def _missing(rows: Rows, column: str) -> Array:
    return np.isnan(rows.numbers[column]) if column in rows.numbers else rows.labels[column].missing()


def _restored(rows: Rows, column: str, baseline: Baseline) -> Rows:
    """With the column at its centre and spread in training, or with its common levels dealt out in their shares."""
    if histogram := baseline.numbers.get(column):
        values = rows.numbers[column]
        centre, spread = clipped_moments(np.sort(present(values)))
        stretch = histogram.spread / spread if spread and histogram.spread else 1
        return replace(rows, numbers=rows.numbers | {column: histogram.centre + (values - centre) * stretch})
    shares = baseline.levels[column]
    cumulative = np.cumsum([*shares.values()])
    places = (draws(rows.row, 0, DEALING).argsort().argsort() + 0.5) / len(rows)
    dealt = pl.Series([*shares]).gather(np.searchsorted(cumulative / cumulative[-1], places))
    return replace(rows, labels=rows.labels | {column: Labels(dealt)})


def _rounded(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}'):,.15g}"


# Which columns of a sample have clearly moved from a fit's baseline. docs/drift.md gives the method.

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
