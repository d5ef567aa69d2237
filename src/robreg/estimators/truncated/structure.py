"""Whether rows beyond a valley are part of the table's structure, and so no accident.

An accident strikes a row whatever its other columns hold, and the other rows do not predict it.
"""

from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.numerics.linalg import squared_row_norms, whitener
from robreg.numerics.scales import median

COMPARED_ROWS = 1500  # suspects are compared with so many others
COMPARED_SUSPECTS = 50
TAIL_SURPRISE = 1.9  # the mean of −log(share of rows as extreme), which is 1 by chance: the outer 15% or so
NEIGHBOURS = 2
EXCESS_NEIGHBOURS = 0.3  # the share of suspects' neighbours that are suspects, beyond chance


class Misfit(NamedTuple):
    """The median miss of the suspects, by least squares on the other rows."""

    standard_errors: float  # of prediction
    relative: float  # to the response's distance from its mean; infinite unless that is beyond all the others'
    skewness: float  # of the other rows' residuals, toward the suspects, less half its standard error


def misfit(rows: Block, suspects: Array) -> Misfit:
    others = rows._replace(counts=1.0 * ~suspects)
    sums = others.cross_products()
    white = whitener(sums.xx)
    r = rows.residuals(white @ (sums.xy @ white))
    variance = others.counts @ np.square(r * ~suspects) / max(sums.n - white.shape[1], 1)
    far = rows.take(suspects)
    errors = np.sqrt(variance * (1 + far.x.quadratic_forms(white)))
    distances = np.abs(rows.y - rows.sqrt_weight * rows.response[~suspects].mean())
    misses = np.abs(r[suspects])
    are_giants = median(distances[suspects]) > distances[~suspects].max()
    relative = median(misses / (distances[suspects] + 1e-100)) if are_giants else np.inf
    skewness = np.mean(np.power(r[~suspects] / np.sqrt(variance + 1e-100), 3)) * np.sign(r[suspects]).mean()
    skewness -= np.sqrt(6 / sums.n) / 2
    return Misfit(median(misses / (errors + 1e-100)), relative, skewness)


def evidence_of_structure(traits: Array, labels: list[Array], suspects: Array, strictly: bool) -> float:
    """How surely the rows' `traits` (columns, rows) or `labels` tell which are suspects, as a log likelihood ratio.

    They do if the suspects are each other's nearest neighbours or share their labels; or, unless `strictly`, if they
    lie at one end of a trait.
    """
    evidence = [_shared_labels(each, suspects) for each in labels]
    if len(traits):
        # Large groups are thinned like the other rows, and small ones kept whole.
        step = len(suspects) // COMPARED_ROWS + 1
        suspect_rows = np.flatnonzero(suspects)
        suspect_rows = suspect_rows[:: min(step, len(suspect_rows) // COMPARED_SUSPECTS + 1)]
        compared = np.r_[suspect_rows, np.flatnonzero(~suspects)[::step]]
        at_most, at_least = _tail_shares(traits[:, compared])
        k = len(suspect_rows)
        evidence.append(_neighbours((at_most - at_least).T / 2, k))
        if not strictly:
            evidence.append(_at_one_end(at_most[:, :k], at_least[:, :k]))
    return max(evidence, default=0.0)


def _tail_shares(traits: Array) -> tuple[Array, Array]:
    """For each value, the shares of its trait's values that are at most, and at least, as large."""
    at_most = np.empty(traits.shape)
    below = np.empty(traits.shape)
    for j, values in enumerate(traits):
        order = np.argsort(values)
        ordered = values[order]
        at_most[j, order] = np.searchsorted(ordered, ordered, "right")
        below[j, order] = np.searchsorted(ordered, ordered, "left")
    return at_most / traits.shape[1], 1 - below / traits.shape[1]


def _at_one_end(at_most: Array, at_least: Array) -> float:
    """Fisher's method: by chance, each −log(share) is a standard exponential."""
    surprise = -np.log(np.vstack([at_most, at_least])).mean(1).min()
    return float(at_most.shape[1] * (surprise - 1 - np.log(surprise))) if surprise > TAIL_SURPRISE else 0.0


def _neighbours(ranks: Array, k: int) -> float:
    """The first k of the rows of `ranks` are the suspects."""
    if k <= NEIGHBOURS:
        return 0.0
    tried = np.arange(0, k, k // COMPARED_SUSPECTS + 1)
    distances = squared_row_norms(ranks) - 2 * ranks[tried] @ ranks.T
    distances[np.arange(len(tried)), tried] = np.inf
    near = distances <= np.partition(distances, NEIGHBOURS - 1, axis=1)[:, [NEIGHBOURS - 1]] + 1e-12
    share = (near[:, :k].sum(1) / near.sum(1)).mean()
    return _excess(share, chance=(k - 1) / (len(ranks) - 1), trials=len(tried) / 2)  # neighbours are often mutual


def _shared_labels(labels: Array, suspects: Array) -> float:
    """As for neighbours, which here are the other rows of the same cluster or level."""
    _, group = np.unique(labels, return_inverse=True)
    fellows = np.bincount(group)[group[suspects]] - 1
    fellow_suspects = np.bincount(group[suspects])[group[suspects]] - 1
    if not fellows.any():
        return 0.0
    share = float(np.mean(fellow_suspects[fellows > 0] / fellows[fellows > 0]))
    return _excess(share, chance=suspects.mean(), trials=int(np.count_nonzero(fellows)))


def _excess(share: float, chance: float, trials: float) -> float:
    """The binomial log likelihood ratio, if the share is well above chance."""
    if share < chance + EXCESS_NEIGHBOURS:
        return 0.0
    return float(trials * (share * np.log(share / chance) + (1 - share) * np.log((1 - share + 1e-12) / (1 - chance))))
