"""Sets of rows that could be errors: those beyond a cut in one gauge."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robreg.estimators.outlier_rule import Window
from robreg.estimators.screen.sample import Gauge, PilotedSample
from robreg.types import Array

POWERS = (0.25, 0.8)  # a gap is the more telling, the more rows leap it: by their number to one of these powers
BULK_CUTS = (3.4, 6.7)  # standard deviations of the bulk, for errors that leave no gap
BULK = 2.8  # standard deviations
BULK_STEPS = 3
BEYOND_GAUSSIAN = 5.0  # suspects lie where a Gaussian density has fallen to their share over this
PREDICTOR_CANDIDATES = 3
SHARE_OF_GAP = 0.9  # on a logarithmic scale
MARGIN = 2.0  # a cut is at most this many times as far out as the last row inside


@dataclass(frozen=True)
class Candidate:
    gauge: int  # its position
    side: int  # 1: above the centre; −1: below; 0: either
    distances: Array  # of every row, on that side
    edge: float  # the distance of the last row inside
    gap: float  # the logarithm of the ratio of its ends
    leapers: float  # the rows beyond it; fewer if many are tied at the edge, as on a lattice

    @property
    def cut(self) -> float:
        return float(self.edge * min(MARGIN, np.exp(self.gap / 2)))

    def window(self, sample: PilotedSample) -> Window:
        """For all the rows of the table. Their tail is longer than a sample's, so most of the gap is left to it."""
        cut = self.cut if sample.problem.is_small else self.edge * np.exp(SHARE_OF_GAP * self.gap)
        return sample.window(sample.gauges[self.gauge], cut, self.side)

    @cached_property
    def suspects(self) -> Array:
        return self.distances > self.cut


def candidates(sample: PilotedSample, most: float) -> list[Candidate]:
    """None holds more than `most` of the counts."""
    found: list[Candidate] = []
    of_predictors: list[Candidate] = []
    for k, sides in _far_sides(sample):
        gauge = sample.gauges[k]
        cuts = [] if gauge.column is not None else _bulk_cuts(sample.offsets[k], sample.rows.counts, gauge)
        for side in sides:
            (found if gauge.column is None else of_predictors).extend(_on_one_side(sample, k, side, cuts, most))
    of_predictors.sort(key=lambda each: -each.gap * np.sqrt(each.leapers))
    return found + of_predictors[:PREDICTOR_CANDIDATES]


def _least_distance(share: Array) -> Array:
    """In scales, for the middle one of suspects that are this share of the rows."""
    least: Array = np.sqrt(2 * np.log(BEYOND_GAUSSIAN / share))
    return least


def _far_sides(sample: PilotedSample) -> Iterator[tuple[int, list[int]]]:
    """The gauges and sides on which a candidate is possible. For most columns, this spares sorting them."""
    rows = sample.rows
    scales = np.array([gauge.scale for gauge in sample.gauges])
    least = _least_distance(np.array(0.5)) * scales[:, None]
    gauge, row = np.divmod(np.flatnonzero((sample.offsets > least) | (sample.offsets < -least)), len(rows.y))
    values = sample.offsets[gauge, row] / scales[gauge]
    order = np.lexsort([-np.abs(values), gauge])  # within each gauge, the farthest first
    values, counts = values[order], rows.counts[row[order]]
    running = counts.cumsum()
    beyond = running - (running - counts)[gauge.searchsorted(gauge)]
    possible = (np.abs(values) >= _least_distance(np.minimum(2 * beyond / rows.n, 1))).nonzero()[0]
    last_possible = np.full(len(scales), -1)
    np.maximum.at(last_possible, gauge[possible], possible)
    is_farthest = np.arange(len(values)) <= last_possible[gauge]
    above, below = (set(gauge[is_farthest & (side * values > 0)].tolist()) for side in (1, -1))
    for k in sorted(above | below):
        yield k, [1, -1, 0] if k in above and k in below else [1 if k in above else -1]


def _on_one_side(sample: PilotedSample, k: int, side: int, cuts: list[float], most: float) -> Iterator[Candidate]:
    gauge = sample.gauges[k]
    offsets = sample.offsets[k]
    counts, n = sample.rows.counts, sample.rows.n
    distances = np.maximum(side * offsets if side else np.abs(offsets), gauge.floor)
    within_scale = (distances * (distances <= gauge.scale)).max()  # nearer rows need no sorting
    if within_scale <= sample.problem.zero_tolerance:  # as below the zeros of a column: a gap opens at its scale
        distances = np.maximum(distances, gauge.scale)
    is_apart = distances >= max(within_scale, sample.problem.zero_tolerance)
    distinct, masses = _masses(distances[is_apart], counts[is_apart])
    beyond = masses.cumsum()
    steps = min(int(beyond.searchsorted(most, "right")), len(masses) - 1)
    if steps < 1:
        return
    # For each step between two distances, from the farthest inward:
    outer, inner = distinct[:steps], distinct[1 : steps + 1]
    beyond = beyond[:steps]
    gaps = np.log(outer / inner)
    leapers = beyond / np.maximum(masses[1 : steps + 1] * inner / outer, n / len(counts))
    middles = outer[beyond.searchsorted(beyond / 2)]
    is_far = middles >= gauge.scale * _least_distance(beyond / n)
    if not is_far.any():
        return
    chosen = {int((is_far * gaps * leapers**power).argmax()) for power in POWERS}
    chosen |= {int(np.count_nonzero(distinct > cut)) - 1 for cut in cuts}
    for step in sorted(chosen):
        if 0 <= step < steps and is_far[step]:
            candidate = Candidate(k, side, distances, float(inner[step]), float(gaps[step]), float(leapers[step]))
            if side or np.ptp(np.sign(offsets[candidate.suspects])):
                yield candidate


def _masses(distances: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct distances from the farthest inward, and the count at each."""
    order = distances.argsort()[::-1]
    distances = distances[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = distances[1:] != distances[:-1]
    return distances[is_new], np.add.reduceat(counts[order], is_new.nonzero()[0])


def _bulk_cuts(offsets: Array, counts: Array, gauge: Gauge) -> list[float]:
    """A MAD scale is too large when many rows are errors. These go by the root mean square near the centre."""
    scale = gauge.scale
    squares = np.square(offsets)
    for _ in range(BULK_STEPS):
        inside = counts * (squares <= (BULK * scale) ** 2)
        scale = float(np.sqrt(inside @ squares / (inside.sum() or 1)))
    return [max(cut * scale, gauge.floor) for cut in BULK_CUTS]


class RowSets:
    """Several sets of rows at once. The values that its methods take are `pick`ed: those of the rows in any set."""

    def __init__(self, masks: Array) -> None:
        self.masks = masks  # (sets, all rows)
        self.rows = masks.any(0).nonzero()[0]
        self.members = self.pick(masks)
        self.sizes = np.count_nonzero(self.members, axis=1)

    def pick(self, values: Array) -> Array:
        return values.take(self.rows, axis=-1)

    def mean(self, values: Array) -> Array:
        return np.asarray(np.vecdot(values, self.members) / self.sizes)

    def deviation(self, values: Array) -> Array:
        return np.asarray(np.sqrt(self.mean(np.square(values - self.mean(values)[:, None]))))

    def median(self, values: Array) -> Array:
        ordered = np.sort(np.where(self.members, values, np.inf))
        sets = np.arange(len(ordered))
        below: Array = ordered[sets, (self.sizes - 1) // 2]
        above: Array = ordered[sets, self.sizes // 2]
        middle: Array = (below + above) / 2
        return middle
