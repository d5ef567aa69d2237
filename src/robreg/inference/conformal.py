"""Prediction intervals, calibrated on leave-one-out residuals and kept as a few numbers.

A residual is divided by a fitted spread exp(x·γ). The quantiles of these ratios are kept apart for each band of
the fitted values, so that an interval is asymmetric where the noise is, and widens where the spread falls short.
"""

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators.noise import log_spread_slopes
from robreg.numerics.gram import Gram
from robreg.numerics.scales import quantiles
from robreg.record import Record

TAILS = np.array([0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5])
ROWS_PER_BAND = 250
MOST_BANDS = 12
CLEAR_LOG_LIKELIHOOD = 2.0
MOST_LEVERAGE = 0.99  # a row that the fit passes through has no leave-one-out residual


class Calibration(Record, frozen=True):
    log_spread: Array
    log_range: tuple[float, float]  # x·γ is held within what was seen
    edges: Array  # between the bands, in fitted values
    tails: Array  # the tail chances that the rows of a band can resolve
    lower: Array  # (bands, tails)
    upper: Array

    @classmethod
    def learn(cls, problem: Problem, sample: Block, theta: Array, gram: Gram, weighted: bool) -> Calibration:
        """If `weighted`, the offsets are those of a row of the mean weight. Otherwise they are for typical rows."""
        zero_tolerance = problem.zero_tolerance
        absorbed = problem.columns.absorbed
        leverage = (sample.leverages(gram) + (absorbed.dimension if absorbed else 0)) / problem.n
        usable = leverage < MOST_LEVERAGE
        if usable.any() and not usable.all():
            sample, leverage = sample.take(usable), leverage[usable]
        columns = np.zeros(1, int) if absorbed else sample.x.narrow_columns  # those that the spread may follow
        narrow = sample.selected(columns)._replace(sqrt_weight=None)
        r = sample.y - sample.x.times(theta)
        fitted = problem.columns.response(sample) - r
        if weighted:
            r = sample.scaled(r)
        if usable.any():
            r /= 1 - leverage
        gamma = np.zeros(theta.shape)
        gamma[..., columns] = log_spread_slopes(narrow, r, zero_tolerance)
        log_spread = narrow.x.times(gamma[..., columns])
        least, greatest = log_spread.min(-1), log_spread.max(-1)
        ratio = r * np.exp(least[..., None] - log_spread)
        edges = _band_edges(fitted, sample.counts, zero_tolerance)
        tails = TAILS[(len(sample.counts) + 1) * TAILS >= 1]
        overall = _ends(ratio, sample.counts, tails)
        ends = [overall] * (len(edges) + 1)
        if len(edges):
            band = np.searchsorted(edges, fitted + zero_tolerance)
            for k, rows in enumerate(band == np.arange(len(ends))[:, None]):
                own = _ends(ratio[rows], sample.counts[rows], tails)
                ends[k] = np.where((rows.sum() + 1) * tails >= 1, own, overall)
            edges -= 2 * zero_tolerance
        lower, upper = np.moveaxis(np.stack(ends, axis=-2), -3, 0)
        return cls(gamma, (least, greatest), edges, tails, lower, upper)

    def resolves(self, coverage: float) -> bool:
        """Whether there were enough rows to tell where such an interval ends."""
        return bool(len(self.tails) and (1 - coverage) / 2 >= self.tails[0] * (1 - 1e-9))

    def offsets(self, fitted: Array, log_spread: Array, coverage: float) -> tuple[Array, Array]:
        """What to add to a prediction for each end of its interval; at most for the coverage that it `resolves`."""
        if not len(self.tails):
            return np.zeros(len(fitted)), np.zeros(len(fitted))
        tail = (1 - coverage) / 2
        band = np.searchsorted(self.edges, fitted)
        spread = np.exp(np.clip(log_spread, *self.log_range) - self.log_range[0])
        lower, upper = (
            np.array([np.interp(np.log(tail), np.log(self.tails), ends) for ends in side])[band] * spread
            for side in (self.lower, self.upper)
        )
        return lower, upper


def are_inverse_variances(sample: Block, theta: Array) -> bool:
    """Unless, as under survey weights, the residuals clearly have one size without them: by Laplace's likelihood."""
    sizes = np.abs(sample.residuals(theta))
    with_weights = sample.counts @ sizes / np.exp(sample.counts @ np.log(sample.scaled_ones) / sample.n)
    without = sample.counts @ sample.unscaled(sizes)
    return bool(with_weights <= without * np.exp(CLEAR_LOG_LIKELIHOOD / sample.n))


def _band_edges(fitted: Array, counts: Array, zero_tolerance: float) -> Array:
    """At quantiles of the fitted values, less those that ties would leave with few rows on a side."""
    bands = min(len(counts) // ROWS_PER_BAND, MOST_BANDS)
    if bands < 2:
        return np.zeros(0)
    edges = np.unique(quantiles(fitted, counts, np.arange(1, bands) / bands))
    sizes = np.bincount(np.searchsorted(edges, fitted + zero_tolerance), minlength=len(edges) + 1)
    above = np.cumsum(sizes[::-1])[-2::-1]
    kept: Array = edges[(sizes[:-1] >= ROWS_PER_BAND / 4) & (above >= ROWS_PER_BAND / 4)]
    return kept


def _ends(ratio: Array, counts: Array, tails: Array) -> Array:
    """The points (..., 2, tails) that a new ratio falls beyond with these chances: rank k of m is at k/(m + 1)."""
    m = len(counts)
    counts = counts[ratio.argsort()] if np.ptp(counts) else counts
    chance = ((counts.cumsum() - counts / 2) * m / counts.sum() + 0.5) / (m + 1)
    fraction, whole = np.modf(np.interp([tails, 1 - tails], chance, np.arange(m)))
    ordered = np.sort(ratio)
    below, above = (ordered.take(whole.astype(int) + step, axis=-1, mode="clip") for step in (0, 1))
    return np.asarray(below + fraction * (above - below))
