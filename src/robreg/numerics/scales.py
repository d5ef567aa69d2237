"""Quantiles and robust scales of arrays whose entries have counts."""

from collections.abc import Callable
from math import ceil
from statistics import NormalDist
from typing import Literal, cast

import numpy as np

from robreg.numerics.losses import BREAKDOWN
from robreg.types import Array

GAUSSIAN_MAD = 0.6745
RANK_SHRINK = 1 - 1e-12  # so that rounding cannot carry a rank past the count that it equals
RANK_ROUNDING = 1e-9  # the same, in rows
MAX_NEWTON_STEPS = 200
LEAST_DERIVATIVE = 1e-9  # of an M-scale's equation, per degree of freedom

gaussian_quantile = NormalDist().inv_cdf


def _cumulative_counts(values: Array, counts: Array, kind: Literal["stable"] | None = None) -> tuple[Array, Array]:
    """The empirical distribution along the last axis: the order that sorts the values, and the count up to each."""
    order = values.argsort(axis=-1, kind=kind)
    return order, counts[order].cumsum(axis=-1)


def _index_at(order: Array, cumulative: Array, ranks: Array) -> Array:
    """Its inverse: for each rank, the index of the first value whose cumulative count reaches it."""
    index: Array = order.take(cumulative.searchsorted(ranks), mode="clip")
    return index


def order_statistic(values: Array, counts: Array, rank: float) -> Array:
    """Along the last axis, the smallest value at or below which lies a count of `rank`."""
    last = values.shape[-1] - 1
    if not np.count_nonzero(counts != counts[0]):  # no need to sort
        k = min(max(ceil(rank / counts[0] - RANK_ROUNDING) - 1, 0), last)
        return np.partition(values, k, axis=-1)[..., k]
    order, cumulative = _cumulative_counts(values, counts)
    position = np.minimum((cumulative < rank * RANK_SHRINK).sum(-1, keepdims=True), last)
    return np.take_along_axis(values, np.take_along_axis(order, position, -1), -1)[..., 0]


def quantile(values: Array, counts: Array, probability: float = 0.5) -> float:
    """The inverse of the empirical distribution function, so always one of the values."""
    return float(order_statistic(values, counts, probability * counts.sum()))


def median(values: Array) -> float:
    """As np.median gives it, without the checks that take most of its time on a small table."""
    middle = np.partition(values, [(len(values) - 1) // 2, len(values) // 2])
    return float(middle[(len(values) - 1) // 2] + middle[len(values) // 2]) / 2


def quantiles(values: Array, counts: Array, probabilities: Array) -> Array:
    """Several of `quantile`, from one sort."""
    order, cumulative = _cumulative_counts(values, counts)
    found: Array = values[_index_at(order, cumulative, probabilities * cumulative[-1] * RANK_SHRINK)]
    return found


def interpolated_quantiles(values: Array, counts: Array, probabilities: Array) -> Array:
    """As np.quantile would give them, with each value repeated as often as it counts."""
    order, cumulative = _cumulative_counts(values, counts)
    first_and_last_ranks = np.column_stack([cumulative - counts[order], cumulative - 1]).ravel()
    ranks = probabilities * (cumulative[-1] - 1)
    return np.asarray(np.interp(ranks, first_and_last_ranks, np.repeat(values[order], 2)))


def systematic_sample(values: Array, counts: Array, most: int) -> Array:
    """The indices of at most `most` values, at even steps through their distribution."""
    order, cumulative = _cumulative_counts(values, counts, "stable")
    size = int(min(most, cumulative[-1]))
    return _index_at(order, cumulative, (np.arange(size) + 0.5) * cumulative[-1] / size)


def mad_scale(r: Array, counts: Array) -> float:
    """median |r| / 0.6745 along the last axis, which is σ for a Gaussian."""
    return cast(float, order_statistic(np.abs(r), counts, counts.sum() / 2) / GAUSSIAN_MAD)


def nonzero_mad_scale(r: Array, counts: Array) -> float:
    """The MAD scale, or if most of r is zero, that of the rest."""
    scale = mad_scale(r, counts)
    if scale or not r.any():
        return scale
    return mad_scale(r[r != 0], counts[r != 0])


def m_scale_sums(u: Array, counts: Array) -> Array:
    """Σ ρ(u) and Σ u·ρ′(u) along the last axis, for the 50%-breakdown bisquare scaled to a maximum of 1."""
    sqrt_weight = BREAKDOWN.sqrt_weight(u)
    weight = sqrt_weight * sqrt_weight
    one_minus_rho = (weight * sqrt_weight) @ counts
    return np.array([counts.sum() - one_minus_rho, 6 * (weight @ counts - one_minus_rho)])


def m_scale(sums: Callable[[Array], Array], guess: Array, freedom: float, floor: float, tolerance: float) -> Array:
    """The s ≥ floor with Σ ρ(r/s) = freedom/2, by Newton's method on log s. `sums(s)` is `m_scale_sums` at r/s."""
    scale: Array = np.maximum(guess, floor)
    longest_step = np.ones_like(scale)
    step = np.zeros_like(scale)
    for _ in range(MAX_NEWTON_STEPS):
        rho_sum, derivative = sums(scale)
        newton_step = (rho_sum - freedom / 2) / np.maximum(derivative, LEAST_DERIVATIVE * freedom)
        passed_root = newton_step * step < 0
        longest_step = np.where(passed_root, np.abs(step) / 2, longest_step)  # bisection
        step = newton_step.clip(-longest_step, longest_step)
        previous = scale
        scale = np.maximum(scale * np.exp(step), floor)
        if np.abs(scale / previous - 1).max() < tolerance:
            break
    return scale


def catoni_level(r: Array, counts: Array, squares: float, z: float) -> float:
    """The τ with Σ min(r², τ²) = z·τ², from the largest residuals and the sum of all the squares."""
    order = np.argsort(-np.abs(r))
    square = np.append(np.square(r[order]), 0)
    counts = np.append(counts[order], 0)
    # For each row: if those before it are clipped, what is left of z, and the sum of the squares not clipped.
    room = z - (np.cumsum(counts) - counts)
    rest = np.cumsum((counts * square)[::-1])[::-1] + max(squares * (1 - 1e-12) - counts @ square, 0)
    candidates = rest[room > 0] / room[room > 0]
    consistent = (candidates >= square[room > 0]) & (candidates > 0)
    return float(np.sqrt(candidates[consistent][0] if consistent.any() else square[0]))
