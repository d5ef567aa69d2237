"""What a fit remembers of its columns, to tell when a batch has drifted: shares and rounded averages alone."""

from collections.abc import Mapping
from itertools import batched, compress, pairwise
from typing import Any

import numpy as np

from robreg.features.featuremap import FeatureMap
from robreg.tables.rows import Labels, Rows, Tally
from robreg.types import Array, Record, stack_width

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


def histograms_of(columns: Mapping[str, Array]) -> dict[str, Histogram]:
    """Of those that have enough values. Columns with equally many are worked on as one matrix."""
    found: dict[str, Histogram] = {}
    rows = len(next(iter(columns.values()), ()))
    for names in batched(columns, stack_width(rows), strict=False):
        ordered = np.array([columns[name] for name in names])
        ordered.sort()  # gaps go last
        counts = np.count_nonzero(np.isfinite(ordered), axis=1)
        for count in np.unique(counts[counts >= LEAST_ROWS]):
            alike = counts == count
            found |= dict(zip(compress(names, alike), sorted_histograms(ordered[alike, :count]), strict=True))
    return {name: found[name] for name in columns if name in found}


def sorted_histograms(ordered: Array) -> list[Histogram]:
    """For each row of `ordered`. The edges are those of the cells, in a coarse grid, that hold the quantiles."""
    count = ordered.shape[1]
    quantiles = ordered[:, (QUANTILES * (count - 1)).round().astype(int)]
    widths = np.ptp(quantiles, axis=1)
    widths = np.where(widths > 0, widths, np.ptp(ordered, axis=1))
    digits = 1 - np.floor(np.log10(np.where(widths > 0, widths, 1)))[:, None]
    cells = np.round(quantiles / 10.0**-digits)
    halves = np.sort(np.hstack([cells - 0.5, cells + 0.5]))
    is_new = np.diff(halves, prepend=-np.inf) > 0
    edges = _rounded(halves * 10.0**-digits, digits + 1)
    below = np.array([values.searchsorted(own) for values, own in zip(ordered, edges, strict=True)]) / count
    moments = _rounded(np.transpose(clipped_moments(ordered)), digits + 1).tolist()
    edges, below = edges[is_new].tolist(), below[is_new].round(SHARE_DIGITS).tolist()
    places = pairwise([0, *is_new.sum(1).cumsum().tolist()])
    return [
        Histogram(centre, spread, edges[start:stop], below[start:stop])
        for (centre, spread), (start, stop) in zip(moments, places, strict=True)
    ]


def _rounded(values: Array, digits: Array) -> Array:
    """To a number of decimals for each row. A whole power of ten is exact, where its inverse is not."""
    power = 10.0 ** np.abs(digits)
    rounded: Array = np.where(digits >= 0, np.round(values * power) / power, np.round(values / power) * power)
    return rounded


class Baseline(Record, frozen=True):
    rows: int  # of the sample that it is from
    missing: dict[str, float]  # the share of each column's cells, where it has any
    numbers: dict[str, Histogram]
    levels: dict[str, dict[str, float]]  # the shares of each column's commonest

    @classmethod
    def learn(
        cls, features: FeatureMap, sample: Rows, missing: Mapping[str, float], numbers: dict[str, Histogram]
    ) -> Baseline | None:
        if len(sample) < LEAST_ROWS:
            return None
        columns = features.watched
        return cls(
            rows=len(sample),
            missing={name: round(share, SHARE_DIGITS) for name, share in missing.items() if share and name in columns},
            numbers=numbers,
            levels={name: _commonest(sample.labels[name]) for name in columns if name in sample.labels},
        )


def present(values: Array) -> Array:
    finite: Array = values[np.isfinite(values)]
    return finite


def clipped_moments(ordered: Array) -> tuple[Any, Any]:
    """The winsorised mean and standard deviation of sorted values, along their last axis."""
    clipped = int(CLIPPED_SHARE * ordered.shape[-1])
    values = ordered.clip(ordered[..., clipped, None], ordered[..., -1 - clipped, None])
    mean = values.mean(-1, keepdims=True)
    values -= mean
    return mean[..., 0].tolist(), np.sqrt(np.vecdot(values, values) / values.shape[-1]).tolist()


def level_counts(labels: Labels) -> dict[str, int]:
    counts = Tally.of(labels).counts
    return {str(label): rows for label, rows in counts.iter_rows() if label is not None}


def _commonest(labels: Labels) -> dict[str, float]:
    counts = level_counts(labels)
    total = sum(counts.values())
    ranked = sorted(counts, key=lambda level: (-counts[level], level))[:MOST_LEVELS]
    return {level: round(counts[level] / total, SHARE_DIGITS) for level in ranked if counts[level] >= LEAST_LEVEL_ROWS}
