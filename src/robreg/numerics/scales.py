"""Quantiles and robust scales of arrays whose entries have counts."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from robreg.arrays import Array
from robreg.numerics.linalg import whitener
from robreg.numerics.losses import BREAKDOWN

GAUSSIAN_MAD = 0.6745
gaussian_quantile = NormalDist().inv_cdf


def order_statistic(values: Array, w: Array, rank: float) -> Array:
    """Along the last axis, the smallest value at or below which lies a weight of `rank`."""
    last = values.shape[-1] - 1
    if w.min() == w.max():
        k = min(max(int(np.ceil(rank / w[0] - 1e-9)) - 1, 0), last)
        return np.partition(values, k, axis=-1)[..., k]
    order = np.argsort(values, axis=-1)
    position = np.minimum((np.cumsum(w[order], axis=-1) < rank * (1 - 1e-12)).sum(-1, keepdims=True), last)
    return np.take_along_axis(values, np.take_along_axis(order, position, -1), -1)[..., 0]


def quantile(values: Array, w: Array, level: float = 0.5) -> float:
    return float(order_statistic(values, w, level * w.sum()))


def quantiles(values: Array, w: Array, levels: Array) -> Array:
    order = np.argsort(values)
    below = np.cumsum(w[order])
    found: Array = values[order[np.minimum(np.searchsorted(below, levels * below[-1] * (1 - 1e-12)), len(w) - 1)]]
    return found


def mad_scale(r: Array, w: Array) -> float:
    """median |r| / 0.6745, which is σ for a Gaussian."""
    return quantile(np.abs(r), w) / GAUSSIAN_MAD


def nonzero_mad_scale(r: Array, w: Array) -> float:
    """The typical size, or if most of r is zero, that of the rest."""
    return mad_scale(r, w) or (mad_scale(r[r != 0], w[r != 0]) if r.any() else 0.0)


def m_scale_sums(u: Array, w: Array) -> Array:
    """Σ ρ(u) and Σ u·ρ′(u) along the last axis, for the 50%-breakdown bisquare scaled to a maximum of 1."""
    room = BREAKDOWN.room(u)
    square = room * room
    cube = (square * room) @ w
    return np.array([w.sum() - cube, 6 * (square @ w - cube)])


def m_scale(sums: Callable[[Array], Array], guess: Array, freedom: float, floor: float, tolerance: float) -> Array:
    """The s ≥ floor with Σ ρ(r/s) = freedom/2, by Newton's method on log s. `sums(s)` is `m_scale_sums` at r/s."""
    scale: Array = np.maximum(guess, floor)
    reach, previous = np.ones_like(scale), np.zeros_like(scale)
    for _ in range(200):
        total, slope = sums(scale)
        step = (total - freedom / 2) / np.maximum(slope, 1e-9 * freedom)
        reach = np.where(step * previous < 0, np.abs(previous) / 2, reach)  # bisect once the root is straddled
        previous = np.minimum(np.maximum(step, -reach), reach)
        scale, before = np.maximum(scale * np.exp(previous), floor), scale
        if np.abs(scale / before - 1).max() < tolerance:
            break
    return scale


def log_spread_slopes(x: Array, w: Array, r: Array, tiny: float) -> Array:
    """γ such that the noise's size is about proportional to exp(x·γ): log |r| regressed on x, and shrunk by James
    and Stein's factor."""
    m, size = w.sum(), max(mad_scale(r, w), tiny)
    logs = np.log(np.clip(np.abs(r) / size, 0.1, 100))
    mean = w @ x / m
    white = whitener((x.T * w) @ x / m - np.outer(mean, mean) + np.diag(1e-9 * mean**2))
    logs -= w @ logs / m
    slopes = (w * logs) @ x @ white / m
    noise = (w @ np.square(logs) / m - slopes @ slopes) * (len(slopes) + 2) / max(m - len(slopes), 1)
    gamma: Array = white @ slopes * max(0, 1 - 1.5 * noise / (slopes @ slopes + 1e-300)) * (m > 5 * len(slopes))
    return gamma
