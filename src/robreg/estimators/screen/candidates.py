"""Sets of rows that could be errors: those beyond a cut in one gauge."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robreg.arrays import Array
from robreg.estimators.outlier_rule import Window
from robreg.estimators.screen.sample import PilotedSample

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
    for k, side in _far_sides(sample):
        (found if sample.gauges[k].column is None else of_predictors).extend(_on_one_side(sample, k, side, most))
    of_predictors.sort(key=lambda each: -each.gap * np.sqrt(each.leapers))
    return found + of_predictors[:PREDICTOR_CANDIDATES]


def _least_distance(share: Array) -> Array:
    """In scales, for the middle one of suspects that are this share of the rows."""
    least: Array = np.sqrt(2 * np.log(BEYOND_GAUSSIAN / share))
    return least


def _far_sides(sample: PilotedSample) -> Iterator[tuple[int, int]]:
    """The gauges and sides on which a candidate is possible. For most columns, this spares sorting them."""
    rows = sample.rows
    n = rows.n
    scales = np.array([gauge.scale for gauge in sample.gauges])
    is_far = np.abs(sample.offsets) > _least_distance(np.array(0.5)) * scales[:, None]
    for k in np.flatnonzero(is_far.any(1)).tolist():
        far = np.flatnonzero(is_far[k])
        values, counts = sample.offsets[k, far] / scales[k], rows.counts[far]
        order = np.argsort(-np.abs(values))
        possible = np.abs(values[order]) >= _least_distance(np.minimum(2 * counts[order].cumsum() / n, 1))
        count = int(np.flatnonzero(possible).max(initial=-1)) + 1
        farthest = values[order[:count]]
        sides = set(np.sign(farthest).tolist())
        yield from ((k, side) for side in (1, -1, 0) if side in sides or len(sides) > 1)


def _on_one_side(sample: PilotedSample, k: int, side: int, most: float) -> Iterator[Candidate]:
    gauge = sample.gauges[k]
    offsets = sample.offsets[k]
    counts = sample.rows.counts
    distances = np.maximum(side * offsets if side else np.abs(offsets), gauge.floor)
    within_scale = (distances * (distances <= gauge.scale)).max()  # nearer rows need no sorting
    if within_scale <= sample.problem.zero_tolerance:  # as below the zeros of a column: a gap opens at its scale
        distances = np.maximum(distances, gauge.scale)
    is_apart = distances >= max(within_scale, sample.problem.zero_tolerance)
    negated, positions = np.unique(-distances[is_apart], return_inverse=True)
    masses = np.bincount(positions, counts[is_apart])
    steps = min(int(np.searchsorted(masses.cumsum(), most, "right")), len(masses) - 1)
    if steps < 1:
        return
    # For each step between two distances, from the farthest inward:
    outer, inner = -negated[:steps], -negated[1 : steps + 1]
    beyond = masses[:steps].cumsum()
    gaps = np.log(outer / inner)
    leapers = beyond / np.maximum(masses[1 : steps + 1] * inner / outer, counts.mean())
    middles = outer[np.searchsorted(beyond, beyond / 2)]
    is_far = middles >= gauge.scale * _least_distance(beyond / counts.sum())
    if not is_far.any():
        return
    chosen = {int((is_far * gaps * leapers**power).argmax()) for power in POWERS}
    if gauge.column is None:
        deviation = _bulk_deviation(offsets, counts, gauge.scale)
        chosen |= {int(np.count_nonzero(-negated > max(cut * deviation, gauge.floor))) - 1 for cut in BULK_CUTS}
    for step in sorted(chosen):
        if 0 <= step < steps and is_far[step]:
            candidate = Candidate(k, side, distances, float(inner[step]), float(gaps[step]), float(leapers[step]))
            if side or np.ptp(np.sign(offsets[candidate.suspects])):
                yield candidate


def _bulk_deviation(offsets: Array, counts: Array, scale: float) -> float:
    """A MAD scale is too large when many rows are errors. This is the root mean square of the rows near the centre."""
    squares = np.square(offsets)
    for _ in range(BULK_STEPS):
        inside = counts * (squares <= (BULK * scale) ** 2)
        scale = float(np.sqrt(inside @ squares / (inside.sum() or 1)))
    return scale
