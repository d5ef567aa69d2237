"""Standard errors for rows that are not independent: in one or two kinds of cluster, or in time."""

from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block

PAIR_MULTIPLIER = np.int64(-7046029254386353131)  # odd, and its multiples scatter over all 64 bits
ANDREWS_CONSTANT = 1.1447  # of Bartlett's kernel
MOST_PERSISTENCE = 0.97
CLIPPED_SCALES = 2.0
CLEAR_CORRELATION = 0.2
CLEAR_EVIDENCE = 3.0  # standard errors


class Succession(NamedTuple):
    """Sums over each row and the next in the file."""

    pairs: int
    products: float  # of their clipped residuals
    squares: float
    total: float
    rises: int  # of the response
    falls: int

    @classmethod
    def of(cls, r: Array, y: Array, scale: float) -> Succession:
        clipped = np.clip(r, -CLIPPED_SCALES * scale, CLIPPED_SCALES * scale)
        this, following = clipped[:-1], clipped[1:]
        steps = np.diff(y)
        rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        return cls(len(this), float(this @ following), float(this @ this), float(this.sum()), int(rises), int(falls))

    @property
    def correlation(self) -> float:
        centring = self.total**2 / max(self.pairs, 1)
        return (self.products - centring) / (self.squares - centring or 1)

    @property
    def is_serial(self) -> bool:
        """A file that is sorted by its response has runs of residuals too, which say nothing of time."""
        least = max(CLEAR_CORRELATION, CLEAR_EVIDENCE / max(self.pairs, 1) ** 0.5)
        return self.correlation > least and min(self.rises, self.falls) > 0


def cluster_pairs(block: Block) -> Array:
    """A key for each combination of the two clusters."""
    pairs: Array = block.cluster.astype(np.int64) * PAIR_MULTIPLIER + block.crossing
    return pairs


def two_way(first: Array, second: Array, both: Array) -> Array:
    """Cameron, Gelbach and Miller's meat, from the scores' totals. A negative variance in it is raised to zero."""
    meat: Array = first.T @ first + second.T @ second - both.T @ both
    values, vectors = np.linalg.eigh(meat)
    return meat if values[0] >= 0 else (vectors * np.maximum(values, 0)) @ vectors.T


def newey_west(totals: Array, lags: int) -> Array:
    """The meat, from the scores' totals in order of time. Bartlett's weights are the overlaps of moving sums."""
    width = min(lags, len(totals)) + 1
    running = np.cumsum(np.pad(totals, ((width, width - 1), (0, 0))), axis=0)
    moving = running[width:] - running[:-width]
    meat: Array = moving.T @ moving / width
    return meat


def chosen_lags(totals: Array) -> int:
    """Andrews's rule, for the most persistent of the scores taken as an AR(1)."""
    correlations = (totals[1:] * totals[:-1]).sum(0) / np.maximum(np.square(totals).sum(0), 1e-300)
    rho = min(float(np.abs(correlations).max()), MOST_PERSISTENCE)
    width = ANDREWS_CONSTANT * (len(totals) * (2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
    return min(int(width), len(totals) // 2)
