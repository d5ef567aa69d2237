"""How the noise's scale changes with the features."""

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.numerics.linalg import TINY
from robreg.numerics.scales import mad_scale

RESIDUAL_CLIP = (0.1, 100)  # in MAD scales: keeps zeros and outliers from ruling a regression of log |r|
JAMES_STEIN_MARGIN = 1.5  # shrinks harder than their factor, so that constant noise more often gives γ = 0
LEAST_ROWS_PER_SLOPE = 5
CONSTANT_RIDGE = 1e-6  # if the columns span a constant, what they leave of it is only rounding


def log_spread_slopes(rows: Block, r: Array, zero_tolerance: float) -> Array:
    """γ such that the noise's scale is about proportional to exp(x·γ): log |r| regressed on x and a constant, and
    shrunk by James and Stein's factor."""
    n = rows.n
    scale = np.maximum(mad_scale(r, rows.counts), zero_tolerance)[..., None]
    logs = np.log((np.abs(r) / scale).clip(*RESIDUAL_CLIP))
    logs -= (logs @ rows.counts / n)[..., None]
    gram = rows.gram()
    score, mean = sums = rows.total(np.array([logs, np.ones(logs.shape)])) / n
    slopes, of_constant = gram.shortest(sums) * n
    unspanned = np.abs(1 - np.vecdot(mean, of_constant)) + CONSTANT_RIDGE
    slopes += of_constant * (np.vecdot(mean, slopes) / unspanned)[..., None]  # Sherman and Morrison
    p = gram.rank
    explained = np.vecdot(score, slopes)
    unexplained = np.square(logs) @ rows.counts / n - explained
    explained_by_chance = unexplained * (p + 2) / max(n - p, 1)
    shrinkage = np.maximum(1 - JAMES_STEIN_MARGIN * explained_by_chance / (np.abs(explained) + TINY), 0)
    return np.asarray(slopes * shrinkage[..., None] * (n > LEAST_ROWS_PER_SLOPE * p))
