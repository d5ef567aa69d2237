"""High-breakdown starts, shared by truncated, mm and lts: many rough fits, improved together, and the best kept."""

from collections.abc import Callable

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.irls import irls
from robreg.numerics.linalg import gram, jittered, solve, squared_row_norms, tamed_weights, whitener
from robreg.numerics.losses import BREAKDOWN, Bisquare, Huber
from robreg.numerics.scales import GAUSSIAN_MAD, m_scale, m_scale_sums, nonzero_mad_scale, order_statistic, quantile

SEARCH_ROWS = 1000
FAINT = 1e-6  # the weight of a rejected row: enough to place a rare level that has no other

# From the residuals (k, n) of k fits: their objectives (k,), their scales (k,) and the rows' weights (k, n).
Criterion = Callable[[Array], tuple[Array, Array, Array]]


def s_criterion(w: Array, share: float, tiny: float) -> Criterion:
    """The M-scale with Σρ = share·n/2; share is (n − p)/n."""
    n = w.sum()

    def judge(r: Array) -> tuple[Array, Array, Array]:
        guess = order_statistic(np.abs(r), w, n * (1 - share / 2)) / GAUSSIAN_MAD
        scale = m_scale(lambda s: m_scale_sums(r / s[:, None], w), guess, share * n, tiny, 0.1)
        return scale, scale, BREAKDOWN.weight(r / scale[:, None])

    return judge


def trimmed_criterion(w: Array, share: float, tiny: float) -> Criterion:
    """The sum of the smallest share·n squared residuals."""
    h = share * w.sum()

    def judge(r: Array) -> tuple[Array, Array, Array]:
        size = np.abs(r)
        edge = order_statistic(size, w, h)[:, None]
        objective = np.square(np.minimum(size, edge)) @ w - (w.sum() - h) * edge[:, 0] ** 2
        return objective, np.maximum(edge[:, 0], tiny), (size <= edge).astype(float)

    return judge


def search(
    design: Design, criterion: Callable[[Array, float, float], Criterion], share: float, rounds: tuple[int, ...]
) -> tuple[Array, Array]:
    """The best fits (k, p) on a sample, and their scales. rounds[0] random starts join the deterministic ones;
    each later entry is how many of the best are improved by one step of reweighting."""
    sample = design.sample(SEARCH_ROWS)
    p, judge = design.p, criterion(sample.counts, share, design.zero_tolerance)
    tame = tamed_weights(sample.x, quantile(squared_row_norms(sample.x), sample.counts))
    response_size = nonzero_mad_scale(sample.y, sample.counts) or 1.0
    faint = FAINT**2 * tame / np.maximum(np.abs(sample.y) / response_size, 1)
    fits = _refitted(sample, np.zeros((1, p)), _central_halves(sample, design.intercept) + faint)
    # A random subset of p rows is hardly ever clean when p is large.
    tries = int(rounds[0] * min(1, (12 / p) ** 2)) if p <= 40 else 0
    fits = np.vstack([fits, _elemental_fits(sample, tame, fits[1], tries, design.seed)])
    steady = len(fits) - tries
    for number, count in enumerate(rounds[1:]):
        r = sample.residuals(fits)
        objective, scale, weight = judge(r)
        if number == 0:
            objective = np.r_[np.zeros(steady), objective[steady:]]  # rough as they are, they deserve a step
        best = np.argsort(objective, kind="stable")[: count + steady * (number == 0)]
        r, scale = r[best], scale[best, None]
        fits = _refitted(sample, fits[best], weight[best] + FAINT * tame * scale / np.maximum(np.abs(r), scale))
    objective, scale, _ = judge(sample.residuals(fits))
    order = np.argsort(objective, kind="stable")
    return fits[order], scale[order]


def _refitted(sample: Block, fits: Array, weights: Array) -> Array:
    """Weighted least squares under each row of `weights`, solved as a correction to `fits`."""
    x, weights = sample.x, weights * sample.counts
    pulls = (weights * sample.residuals(fits)) @ x
    batch = len(weights) * x.size < 2**21
    grams = (x.T * weights[:, None, :]) @ x if batch else np.array([gram(x, w) for w in weights])
    refitted: Array = fits + np.linalg.solve(jittered(grams), pulls[:, :, None])[:, :, 0]
    return refitted


def _central_halves(sample: Block, intercept: bool) -> Array:
    """Masks (k, n) of rows that are probably clean: all of them, and the half nearest the centre by four measures."""
    w, half = sample.counts, sample.counts.sum() / 2
    z = np.vstack([sample.x.T[int(intercept) :], sample.y])
    z -= order_statistic(z, w, half)[:, None]
    spread = order_statistic(np.abs(z), w, half)
    continuous = spread > 0  # a dummy says nothing about how remote a row is
    response = np.abs(z[-1])
    z = (z[continuous] / spread[continuous, None]).T
    coordinatewise = squared_row_norms(z)
    # Whitening exposes errors that break the correlations, and the most skewed direction a cluster of them.
    z *= np.minimum(1, np.sqrt(25 * quantile(coordinatewise, w) / (coordinatewise + 1e-300)))[:, None]
    z -= w @ z / w.sum()
    z = z @ whitener(gram(z, w))
    whitened = bend = squared_row_norms(z)
    for _ in range(4):
        along = z @ ((w * bend) @ z)
        along /= np.abs(along).max(initial=0) + 1e-300
        bend = along * along
    distances = np.array([coordinatewise, response, whitened, np.abs(along - quantile(along, w))])
    return np.vstack([np.ones(len(w)), distances <= order_statistic(distances, w, 1.1 * half)[:, None]])


def _elemental_fits(sample: Block, tame: Array, base: Array, count: int, seed: int) -> Array:
    """Fits through p random rows. Directions that those rows leave open stay as in `base`, so none is singular."""
    if not count:
        return np.zeros((0, len(base)))
    chances = np.cumsum(sample.counts)
    rows = np.searchsorted(chances, chances[-1] * np.random.default_rng(seed).random((count, len(base))))
    x, r = sample.x[rows], sample.residuals(base)[rows, None]
    xt = x.transpose(0, 2, 1)
    fits: Array = base + solve(xt @ x + 1e-9 * gram(sample.x, sample.counts * tame) / chances[-1], xt @ r)[:, :, 0]
    return fits


def dummy_columns(x: Array) -> Array:
    """The positions of the columns that take two values."""
    low, high, some = x.min(0), x.max(0), x[:: len(x) // 200 + 1]

    def at_ends(values: Array, columns: Array) -> Array:
        near = np.isclose(values, low[columns], 1e-12, 1e-12) | np.isclose(values, high[columns], 1e-12, 1e-12)
        both: Array = columns[near.all(0)]
        return both

    varying = np.flatnonzero(high - low > 1e-9)
    likely = at_ends(some[:, varying], varying)
    return at_ends(x[:, likely], likely)


def recentred(design: Design, theta: Array, scale: float) -> Array:
    """θ, with any small level that it left stranded, or sitting on an error, moved to the middle of its rows.

    A robust scale barely notices one lost level. Dummies have no bad leverage, so a convex fit of them is safe.
    """
    sample = design.sample()
    if not len(dummies := dummy_columns(sample.x / sample.sqrt_weight[:, None])):
        return theta
    columns, loss = np.r_[np.arange(design.intercept), dummies], Bisquare()
    r, w = sample.residuals(theta), np.maximum(sample.counts, 1)  # a rare level's rows count for little in a sample
    rejected = (np.abs(r) > loss.k * scale) * w
    marks = sample.x[:, dummies] / sample.sqrt_weight[:, None] > (
        sample.x[:, dummies] / sample.sqrt_weight[:, None]
    ).mean(0)
    levels = np.c_[marks, ~marks, ~marks.any(1)]
    if not (rejected @ levels > 0.3 * (w @ levels)).any():
        return theta
    rows = design.holding(Block.of(sample.x[:, columns], r, w))
    shift = irls(rows, Huber(), np.zeros(len(columns)), scale, tolerance=0.1).theta
    moved = theta.copy()
    moved[columns] += irls(rows, loss, shift, scale, tolerance=0.1).theta
    stayed = irls(rows, loss, 0 * shift, scale, tolerance=0.1).theta
    before, after = (w @ loss.rho(e / scale) for e in (r - sample.x[:, columns] @ stayed, sample.residuals(moved)))
    return moved if after < before - 1 else theta
