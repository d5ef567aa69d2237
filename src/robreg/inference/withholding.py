"""The coefficients whose intervals would not hold, and why. They get none."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.estimators.estimate import Estimate
from robreg.numerics.linalg import gram, squared_row_norms, tamed_weights, whitener
from robreg.numerics.scales import quantile

# Each is where simulated 95% intervals begin to cover less than 90%: see tests/inference/test_withholding.py.
LEAST_TAIL_ROWS = 1.5
LEAST_VISIBLE_VARIANCE = 0.7
MOST_EXCESS_REJECTION = 0.15
FAR = 2.5  # scales


class Withheld(NamedTuple):
    which: Array  # a mask of the coefficients
    reason: str  # completes "No standard error for a, b: "


def withheld(estimate: Estimate, to_user: Array, clusters: int | None) -> Iterator[Withheld]:
    """`to_user` takes θ to the coefficients as reported."""
    if estimate.regulariser.lam and estimate.influence.free is None:
        reason = "the penalty biases them by an amount that these few rows cannot tell"
        yield Withheld(np.ones(len(to_user), bool), reason)
        return
    if estimate.regulariser.lam or not estimate.regulariser:
        reason = "they are collinear" if estimate.regulariser else "no row with any weight bears on them"
        yield Withheld(_unidentified(estimate.gram, to_user), f"{reason}, so their estimates are a guess")
    if clusters:
        visible = _visible_variance(estimate.rows.sample(), to_user) * clusters / (clusters - 1)
        reason = "each rests on too few clusters, as a term does that only one cluster has"
        yield Withheld(visible < LEAST_VISIBLE_VARIANCE, reason)
    if estimate.tail_share:
        tail_rows = estimate.tail_share * _effective_rows(estimate.rows.sample(2000), estimate.rows.n, to_user)
        reason = "too few of the rows that bear on them lie beyond this quantile"
        yield Withheld(tail_rows < LEAST_TAIL_ROWS, reason)
    if estimate.rejects:
        reason = "their rows are far noisier than the rest, so many are rejected. Use -m truncated, or --weights"
        yield Withheld(_excess_rejection(estimate, to_user) > MOST_EXCESS_REJECTION, reason)


def _unidentified(q: Array, to_user: Array) -> Array:
    white = whitener(q)
    if white.shape[1] == len(white):
        return np.zeros(len(to_user), bool)
    unseen = to_user - to_user @ white @ white.T @ q
    unidentified: Array = np.abs(unseen).sum(1) >= 1e-6 * np.abs(to_user).sum(1)
    return unidentified


def _influences(x: Array, w: Array, to_user: Array) -> tuple[Array, Array]:
    """The whitened rows, and a (rows, coefficients): least squares gives coefficient j as Σ w·a_j·y, up to a factor
    that makes Σ w·a_j² = 1."""
    white = whitener(gram(x, w))
    directions = to_user @ white
    directions /= np.abs(directions).max(1, keepdims=True) + 1e-300
    z = x @ white
    return z, z @ (directions.T / (np.linalg.norm(directions, axis=1) + 1e-300))


def _visible_variance(sample: Block, to_user: Array) -> Array:
    """The share of each coefficient's variance that clusters' residuals can show: 1 − Σ aᵀHa, with H a cluster's
    block of the hat matrix (Bell and McCaffrey)."""
    z, a = _influences(sample.x, sample.counts, to_user)
    _, cluster = np.unique(sample.cluster, return_inverse=True)
    leverage = np.bincount(cluster, sample.counts * squared_row_norms(z))
    visible = np.ones(len(to_user))
    for k in np.flatnonzero(leverage > 0.05):  # the others hide less than that
        rows = cluster == k
        visible -= squared_row_norms((a[rows].T * sample.counts[rows]) @ z[rows])
    return visible


def _effective_rows(sample: Block, n: float, to_user: Array) -> Array:
    """How many rows of equal say would pin each coefficient down as its rows do: (Σa²)²/Σa⁴."""
    tame = tamed_weights(sample.x, quantile(squared_row_norms(sample.x), sample.counts))
    _, a = _influences(sample.x * np.sqrt(tame)[:, None], sample.counts, to_user)
    rows: Array = n / sample.counts.sum() / (sample.counts @ np.square(a * a) + 1e-300)
    return rows


def _excess_rejection(estimate: Estimate, to_user: Array) -> Array:
    """The share of far residuals among the rows that bear on each coefficient, less that among all rows."""
    sample = estimate.rows.sample(2000)
    far = np.abs(sample.residuals(estimate.theta)) > FAR * (estimate.scale or 0)
    z, a = _influences(sample.x, sample.counts * ~far, to_user)
    leverage = squared_row_norms(z)
    w = sample.counts * (leverage <= 1.5 * leverage[~far].max(initial=0))  # a wild predictor is an error, not noise
    say = np.square(a.T) * w
    excess: Array = say @ far / (say.sum(1) + 1e-300) - w @ far / (w.sum() or 1)
    return excess
