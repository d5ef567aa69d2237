"""What a fit remembers of its columns, to tell when a batch has drifted: shares and rounded averages alone."""

from collections.abc import Mapping

import numpy as np

from robreg.arrays import Array
from robreg.features.featuremap import FeatureMap
from robreg.record import Record
from robreg.tables.labels import Labels, Tally
from robreg.tables.rows import Rows

LEAST_ROWS = 20  # of a baseline: the quantiles of fewer would tell of single rows
LEAST_LEVEL_ROWS = 5
MOST_LEVELS = 20
QUANTILES = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95])
CLIPPED_SHARE = 0.05  # at each end
SHARE_DIGITS = 4


class Histogram(Record, frozen=True):
    centre: float
    spread: float
    edges: list[float]
    below: list[float]  # the share of values under each edge

    def __post_init__(self) -> None:
        if len(self.edges) != len(self.below):
            raise ValueError("a histogram is incomplete")

    @classmethod
    def of(cls, values: Array) -> Histogram:
        """The edges are those of the cells, in a coarse grid, that hold the quantiles."""
        ordered = np.sort(values)
        quantiles = ordered[(QUANTILES * (len(ordered) - 1)).round().astype(int)]
        width = quantiles[-1] - quantiles[0] or ordered[-1] - ordered[0] or 1.0
        digits = 1 - int(np.floor(np.log10(width)))
        step = 10.0**-digits
        cells = np.round(quantiles / step)
        edges = [round(edge, digits + 1) for edge in (np.union1d(cells - 0.5, cells + 0.5) * step).tolist()]
        below = np.searchsorted(ordered, edges) / len(ordered)
        centre, spread = clipped_moments(ordered)
        return cls(round(centre, digits + 1), round(spread, digits + 1), edges, below.round(SHARE_DIGITS).tolist())


class Baseline(Record, frozen=True):
    rows: int  # of the sample that it is from
    missing: dict[str, float]  # the share of each column's cells, where it has any
    numbers: dict[str, Histogram]
    levels: dict[str, dict[str, float]]  # the shares of each column's commonest

    @classmethod
    def learn(cls, features: FeatureMap, sample: Rows, missing: Mapping[str, float]) -> Baseline | None:
        if len(sample) < LEAST_ROWS:
            return None
        variables = (x for term in features.terms for factor in term for x in factor.basis.variables)
        columns = dict.fromkeys(column for x in variables for column in x.columns)
        numbers = {name: present(sample.numbers[name]) for name in columns if name in sample.numbers}
        return cls(
            rows=len(sample),
            missing={name: round(missing[name], SHARE_DIGITS) for name in columns if missing.get(name)},
            numbers={name: Histogram.of(values) for name, values in numbers.items() if len(values) >= LEAST_ROWS},
            levels={name: _commonest(sample.labels[name]) for name in columns if name not in numbers},
        )


def present(values: Array) -> Array:
    finite: Array = values[np.isfinite(values)]
    return finite


def clipped_moments(ordered: Array) -> tuple[float, float]:
    """The winsorised mean and standard deviation of sorted values."""
    clipped = int(CLIPPED_SHARE * len(ordered))
    values = ordered.clip(ordered[clipped], ordered[-1 - clipped])
    return float(values.mean()), float(values.std())


def level_counts(labels: Labels) -> dict[str, int]:
    counts = Tally.of(labels).counts
    return {str(label): rows for label, rows in counts.iter_rows() if label is not None}


def _commonest(labels: Labels) -> dict[str, float]:
    counts = level_counts(labels)
    total = sum(counts.values())
    ranked = sorted(counts, key=lambda level: (-counts[level], level))[:MOST_LEVELS]
    return {level: round(counts[level] / total, SHARE_DIGITS) for level in ranked if counts[level] >= LEAST_LEVEL_ROWS}
