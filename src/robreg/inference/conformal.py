"""Prediction intervals, calibrated on leave-one-out residuals and kept as a few numbers.

A residual is divided by a fitted spread exp(x·γ). The quantiles of these ratios are kept apart for each band of
the fitted values, so that an interval is asymmetric where the noise is, and widens where the spread falls short.
"""

import numpy as np
from msgspec import Struct

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.numerics.linalg import squared_row_norms
from robreg.numerics.scales import log_spread_slopes, quantiles

TAILS = np.array([0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5])
ROWS_PER_BAND = 250
MOST_BANDS = 12


class Calibration(Struct, frozen=True):
    log_spread: Array
    log_range: tuple[float, float]  # x·γ is held within what was seen
    edges: Array  # between the bands, in fitted values
    tails: Array  # the tail chances that the rows of a band can resolve
    lower: Array  # (bands, tails)
    upper: Array

    @classmethod
    def learn(cls, sample: Block, theta: Array, white: Array, tiny: float) -> "Calibration":
        """`white` gives the fit's leverages. Under inverse-variance weights, the intervals are for typical rows."""
        leverage = squared_row_norms(sample.x @ white)
        usable = leverage < 0.99
        sample = sample if usable.all() or not usable.any() else sample.take(usable)
        x, w = sample.x / sample.sqrt_weight[:, None], sample.counts
        r = sample.residuals(theta) / sample.sqrt_weight
        r /= 1 - leverage[usable] if usable.any() else 1
        gamma = log_spread_slopes(x, w, r, tiny)
        fitted, log_spread = x @ theta, x @ gamma
        ratio = r * np.exp(log_spread.min() - log_spread)

        bands = int(np.clip(len(r) // ROWS_PER_BAND, 1, MOST_BANDS))
        edges = np.unique(quantiles(fitted, w, np.arange(1, bands) / bands))
        band = np.searchsorted(edges, fitted + tiny)
        sizes = np.bincount(band, minlength=len(edges) + 1)
        if sizes.min() < ROWS_PER_BAND / 4:  # tied fitted values
            edges = edges[(sizes[:-1] >= ROWS_PER_BAND / 4) & (np.cumsum(sizes[::-1])[-2::-1] >= ROWS_PER_BAND / 4)]
            band = np.searchsorted(edges, fitted + tiny)
        tails = TAILS[(len(r) + 1) * TAILS >= 1]
        everywhere = _ends(ratio, w, tails)
        ends = []
        for k in range(len(edges) + 1):
            own = _ends(ratio[band == k], w[band == k], tails) if len(edges) else everywhere
            ends.append(np.where(((band == k).sum() + 1) * tails >= 1, own, everywhere))
        lower, upper = np.array(ends).transpose(1, 0, 2)
        return cls(gamma, (float(log_spread.min()), float(log_spread.max())), edges - 2 * tiny, tails, lower, upper)

    def offsets(self, fitted: Array, log_spread: Array, level: float) -> tuple[Array, Array]:
        """What to add to a prediction for each end of its interval; NaN if there were too few rows for this level."""
        tail = (1 - level) / 2
        if not len(self.tails) or tail < self.tails[0] * (1 - 1e-9):
            return np.full(len(fitted), np.nan), np.full(len(fitted), np.nan)
        band = np.searchsorted(self.edges, fitted)
        spread = np.exp(np.clip(log_spread, *self.log_range) - self.log_range[0])
        lower, upper = (
            np.array([np.interp(np.log(tail), np.log(self.tails), ends) for ends in side])[band] * spread
            for side in (self.lower, self.upper)
        )
        return lower, upper


def _ends(ratio: Array, w: Array, tails: Array) -> Array:
    """The points (2, tails) that a new ratio falls beyond with these chances: rank k of m is at k/(m + 1)."""
    order = np.argsort(ratio)
    chance = np.cumsum(w[order]) - w[order] / 2
    chance = (chance * len(w) / w.sum() + 0.5) / (len(w) + 1)
    return np.asarray(np.interp(np.array([tails, 1 - tails]), chance, ratio[order]))
