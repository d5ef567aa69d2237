"""High-breakdown starts: many rough fits, improved together, and the best kept."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem, in_memory
from robreg.estimators.irls import irls
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import length_capping_weights, solve, squared_row_norms, weighted_square
from robreg.numerics.losses import BREAKDOWN, Bisquare, Huber
from robreg.numerics.scales import GAUSSIAN_MAD, m_scale, m_scale_sums, nonzero_mad_scale, order_statistic, quantile
from robreg.types import Array

SEARCH_ROWS = 1000
FAINT = 1e-6  # the weight of a rejected row: enough to place a rare level that has no other
FULL_EFFORT_COLUMNS = 12  # a random subset of p rows is hardly ever clean when p is large, so fewer are tried
MOST_ELEMENTAL_COLUMNS = 40
ROUNDED_COUNT = 1e-6
STRANDED = 0.3  # a level with this share of its rows rejected may have been lost


class Effort(NamedTuple):
    random_starts: int
    survivors: tuple[int, ...]  # how many of the best go on to each step of reweighting


class Judgement(NamedTuple):
    """Of k fits."""

    objectives: Array  # (k,)
    scales: Array  # (k,)
    weights: Array  # (k, n)


class Starts(NamedTuple):
    """The best first."""

    fits: Array  # (k, p)
    scales: Array


# From the residuals (k, n) of k fits, the rows' counts, a share of the rows, and the least scale.
Criterion = Callable[[Array, Array, float, float], Judgement]


def s_criterion(r: Array, counts: Array, share: float, least_scale: float) -> Judgement:
    """The M-scale with Σρ = share·n/2; share is (n − p)/n."""
    n = counts.sum()
    guess = order_statistic(np.abs(r), counts, n * (1 - share / 2)) / GAUSSIAN_MAD
    scales = m_scale(lambda s: m_scale_sums(r / s[:, None], counts), guess, share * n, least_scale, 0.1)
    return Judgement(scales, scales, BREAKDOWN.weight(r / scales[:, None]))


def trimmed_criterion(r: Array, counts: Array, share: float, least_scale: float) -> Judgement:
    """The sum of the smallest share·n squared residuals."""
    n = counts.sum()
    size = np.abs(r)
    edges = order_statistic(size, counts, share * n)
    capped = np.minimum(size, edges[:, None])
    objectives = np.square(capped) @ counts - (n - share * n) * edges**2
    return Judgement(objectives, np.maximum(edges, least_scale), (size <= edges[:, None]).astype(float))


def search(problem: Problem, criterion: Criterion, share: float, effort: Effort) -> Starts:
    """The best fits of a sample, from a few deterministic starts and many random ones."""
    sample = problem.sample(SEARCH_ROWS)
    lengths = sample.squared_lengths()
    capping = length_capping_weights(lengths, quantile(lengths, sample.counts))
    wildness = np.maximum(np.abs(sample.scaled_y) / (nonzero_mad_scale(sample.scaled_y, sample.counts) or 1.0), 1)
    halves = _central_halves(sample, problem.intercept) + FAINT**2 * capping / wildness
    fits = _refitted(sample, np.zeros((1, problem.p)), halves)
    protected = len(fits)  # rough as they are, these deserve one step
    if problem.p <= MOST_ELEMENTAL_COLUMNS:
        count = int(effort.random_starts * min(1, (FULL_EFFORT_COLUMNS / problem.p) ** 2))
        fits = np.vstack([fits, _elemental_fits(sample, capping, fits[1], count, problem.seed)])
    for count in effort.survivors:
        r = sample.residuals(fits)
        objectives, scales, weights = criterion(r, sample.counts, share, problem.zero_tolerance)
        ranking = np.concatenate([np.zeros(protected), objectives[protected:]])
        best = np.argsort(ranking, kind="stable")[: count + protected]
        corners = scales[best, None]
        median_weights = corners / np.abs(r[best]).clip(min=corners)
        fits = _refitted(sample, fits[best], weights[best] + FAINT * capping * median_weights)
        protected = 0
    objectives, scales, _ = criterion(sample.residuals(fits), sample.counts, share, problem.zero_tolerance)
    order = np.argsort(objectives, kind="stable")
    return Starts(fits[order], scales[order])


def _refitted(sample: Block, fits: Array, weights: Array) -> Array:
    """Weighted least squares under each row of `weights`, solved as a correction to `fits`."""
    scores = sample.total(weights * sample.residuals(fits))
    return fits + sample.x.solve_each(sample.at_weight(weights * sample.counts), scores)


def _central_halves(sample: Block, intercept: bool) -> Array:
    """Masks (k, n) of rows that are probably clean: all of them, and the half nearest the centre by four measures."""
    counts = sample.counts
    half = sample.n / 2
    centred = sample.scaled(np.vstack([sample.x.narrow().T[int(intercept) :], sample.y]))
    centred -= order_statistic(centred, counts, half)[:, None]
    spread = order_statistic(np.abs(centred), counts, half)
    continuous = spread > 0  # an indicator says nothing about how remote a row is
    z = (centred[continuous] / spread[continuous, None]).T
    coordinatewise = squared_row_norms(z)
    # Whitening exposes errors that break the correlations, and the most skewed direction a cluster of them.
    z *= np.minimum(1, 5 * np.sqrt(quantile(coordinatewise, counts) / (coordinatewise + 1e-300)))[:, None]
    z -= counts @ z / sample.n
    z = z @ Gram(weighted_square(z, counts)).whitener
    skewed = _most_skewed_projection(z, counts)
    distances = np.array(
        [coordinatewise, abs(centred[-1]), squared_row_norms(z), abs(skewed - quantile(skewed, counts))]
    )
    return np.vstack([np.ones(len(counts)), distances <= order_statistic(distances, counts, 1.1 * half)[:, None]])


def _most_skewed_projection(z: Array, counts: Array) -> Array:
    """Of whitened rows, by a few power iterations on their third moments."""
    squares = squared_row_norms(z)
    for _ in range(4):
        projection: Array = z @ ((counts * squares) @ z)
        projection /= np.abs(projection).max(initial=0) + 1e-300
        squares = projection * projection
    return projection


@lru_cache(maxsize=4)
def _uniform_draws(seed: int, count: int, p: int) -> Array:
    """Kept, since every group of --by draws the same ones."""
    return np.random.default_rng(seed).random((count, p))


def _elemental_fits(sample: Block, capping: Array, base: Array, count: int, seed: int) -> Array:
    """Fits through p random rows. Directions that those rows leave open stay as in `base`, so none is singular."""
    chances = np.cumsum(sample.counts)
    rows = np.searchsorted(chances, sample.n * _uniform_draws(seed, count, len(base)))
    x = sample.scaled_x.dense()[rows]
    x_transposed = x.transpose(0, 2, 1)
    ridge = 1e-9 * sample.gram(capping).matrix / sample.n
    fits: Array = base + solve(x_transposed @ x + ridge, x_transposed @ sample.residuals(base)[rows, None])[:, :, 0]
    return fits


def with_levels_recentred(problem: Problem, theta: Array, scale: float) -> Array:
    """θ, with any small level that it left stranded, or sitting on an error, moved to the middle of its rows.

    A robust scale barely notices one lost level. Indicators have no bad leverage, so a convex fit of them is safe.
    """
    if not problem.columns.indicators or problem.coordinates.rotation is not None:
        return theta
    sample = problem.sample()
    loss = Bisquare()
    r = sample.residuals(theta)
    counts = np.maximum(sample.counts, 1)  # a rare level's rows count for little in a sample
    marks = sample.x.selected(problem.columns.indicators).marks()
    tallies = np.array([counts * (np.abs(r) > loss.k * scale), counts])
    marked = marks.total(tallies)
    rejected, every = np.c_[marked, tallies.sum(1, keepdims=True) - marked, tallies @ (marks.squared_lengths() == 0)]
    if not (rejected > STRANDED * every + ROUNDED_COUNT).any():
        return theta
    columns = [*range(problem.intercept), *problem.columns.indicators]
    residuals = sample.selected(columns)._replace(y=sample.unscaled(r), counts=counts)
    rows = in_memory(residuals, problem.zero_tolerance)
    no_shift = np.zeros(len(columns))
    middle = irls(rows, Huber(), no_shift, scale, tolerance=0.1).theta
    shifts = np.array([irls(rows, loss, start, scale, tolerance=0.1).theta for start in (no_shift, middle)])
    loss_if_staying, loss_if_moving = loss.rho(residuals.residuals(shifts) / scale) @ counts
    if loss_if_moving >= loss_if_staying - 1:
        return theta
    moved = theta.copy()
    moved[columns] += shifts[1]
    return moved
