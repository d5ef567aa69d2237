"""How the noise's scale changes with the features, or with the fitted level."""

from typing import Any

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators.outlier_rule import Spread
from robreg.numerics.linalg import TINY
from robreg.numerics.scales import GAUSSIAN_MAD, mad_scale, order_statistic, quantiles
from robreg.types import Array, Record

RESIDUAL_CLIP = (0.1, 100)  # in MAD scales: keeps zeros and outliers from ruling a regression of log |r|
JAMES_STEIN_MARGIN = 1.5  # shrinks harder than their factor, so that constant noise more often gives γ = 0
LEAST_ROWS_PER_SLOPE = 5
CONSTANT_RIDGE = 1e-6  # if the columns span a constant, what they leave of it is only rounding


def log_spread_slopes(rows: Block, r: Array, zero_tolerance: float) -> Array:
    """γ such that the noise's scale is about proportional to exp(x·γ)."""
    scale: Any = np.maximum(mad_scale(r, rows.counts), zero_tolerance)
    return shrunk_slopes(rows, np.log((np.abs(r) / scale[..., None]).clip(*RESIDUAL_CLIP)))


def shrunk_slopes(rows: Block, values: Array) -> Array:
    """Of the values regressed on x and a constant, shrunk by James and Stein's factor."""
    n = rows.n
    if n <= LEAST_ROWS_PER_SLOPE * rows.x.width:
        return np.zeros((*values.shape[:-1], rows.x.width))
    values = values - (values @ rows.counts / n)[..., None]
    gram = rows.gram()
    score, mean = sums = rows.total(np.array([values, np.ones(values.shape)])) / n
    slopes, of_constant = gram.shortest(sums) * n
    unspanned = np.abs(1 - np.vecdot(mean, of_constant)) + CONSTANT_RIDGE
    slopes += of_constant * (np.vecdot(mean, slopes) / unspanned)[..., None]  # Sherman and Morrison
    p = gram.rank
    explained = np.vecdot(score, slopes)
    unexplained = np.square(values) @ rows.counts / n - explained
    explained_by_chance = unexplained * (p + 2) / max(n - p, 1)
    shrinkage = np.maximum(1 - JAMES_STEIN_MARGIN * explained_by_chance / (np.abs(explained) + TINY), 0)
    return np.asarray(slopes * shrinkage[..., None])


# Whether the noise grows or shrinks with the fitted level, found in a way that errors cannot sway.

GROWTHS = np.array([0.4, 1, 2.5, 6, 15, 40, 100])  # of the noise, from one end of the levels to their median
ENDS = np.array([0.02, 0.5, 0.98])
CLEAR_GAIN = 3.0  # in log likelihood, over even noise
ERROR_DENSITY = 0.02  # for each factor of e in distance: an error is as likely at any size


def fitted_spread(rows: Block, theta: Array, zero: float) -> Spread | None:
    """The likeliest of a few straight rises from either end, under Student's t₅ mixed with errors. None: it is even."""
    levels = rows.x.times(theta)
    low, middle, high = quantiles(levels, rows.counts, ENDS)
    if min(middle - low, high - middle) <= zero:
        return None
    slopes = np.r_[0, GROWTHS / (middle - low), GROWTHS / (middle - high)]
    starts = slopes * np.where(slopes > 0, low, high)
    factors = 1 + np.maximum(slopes[:, None] * levels - starts[:, None], 0)

    best = _likeliest(rows, np.maximum(np.abs(rows.residuals(theta)), zero), factors)
    return Spread(slopes[best] * theta, float(starts[best])) if best else None


def _likeliest(rows: Block, sizes: Array, factors: Array, handicaps: Array | float = 0) -> int:
    """Of some patterns of spread (k, n), for residuals of these sizes. The first is even, and is kept unless another
    is clearly better."""
    least_scales = order_statistic(sizes / factors, rows.counts, rows.n / 2) / GAUSSIAN_MAD
    scales = factors * least_scales[:, None]
    base = 1 + np.square(sizes / scales) / 5
    densities = 1 / (base * base * base * scales) + ERROR_DENSITY / (sizes + least_scales[0])
    likelihoods = np.log(densities) @ rows.counts / rows.counts.mean() - handicaps
    return int(likelihoods.argmax()) if likelihoods.max() >= likelihoods[0] + CLEAR_GAIN else 0


# --weights auto: the noise as a floor plus a power of the level.

POWERS = np.array([0.25, 0.5, 0.75, 1, 1.25, 1.5, 2])
KNEES = 16
WIDEST_RANGE = 1e5  # of the noise, and of the levels
CURVE_ROWS = 3000
MOST_LEVERAGE = 0.75


class NoiseCurve(Record, frozen=True):
    """The noise's standard deviation is floor·√(1 + (|level|/knee)^(2·power)), at the level that `slopes` predict."""

    slopes: Array
    floor: float
    knee: float
    power: float

    def weights(self, levels: Array) -> Array:
        return np.asarray(_growth(levels, self.knee, self.power) ** -2)


def _growth(levels: Array, knee: Any, power: Any) -> Array:
    return np.asarray(np.hypot(1, (np.abs(levels) / knee).clip(max=WIDEST_RANGE**2) ** power))


def noise_curve(problem: Problem, theta: Array, y_centre: float) -> tuple[NoiseCurve, float] | None:
    """The likeliest for the residuals of a robust fit θ of these rows, whatever their weights. None: it is even.

    With it comes the prediction that its level is measured from: 0, unless one end of them, such as the blank of a
    curve that falls, is clearly better.
    """
    rows = problem.sample(CURVE_ROWS)
    fitted = rows.x.times(theta)
    levels = fitted + y_centre
    leverages = rows.leverages(rows.gram()).clip(max=MOST_LEVERAGE)
    sizes = np.maximum(np.abs(rows.y - fitted) / np.sqrt(1 - leverages), problem.zero_tolerance)
    starts = [0, *quantiles(levels, rows.counts, ENDS[[0, -1]])] if problem.intercept else [0]
    shapes = [(start, *shape) for start in starts for shape in _shapes(levels - start, rows, problem.zero_tolerance)]
    origins, knees, powers = np.array([(0, np.inf, 1), *shapes]).T[..., None]
    factors = _growth(levels - origins, knees, powers)
    if not (best := _likeliest(rows, sizes, factors, handicaps=CLEAR_GAIN * (origins[:, 0] != 0))):
        return None
    origin, knee, power = map(float, shapes[best - 1])
    slopes = theta - origin * np.eye(1, len(theta))[0]
    return NoiseCurve(slopes, mad_scale(sizes / factors[best], rows.counts), knee, power), origin


def _shapes(levels: Array, rows: Block, zero: float) -> list[tuple[float, float]]:
    """The knees and powers to try."""
    least, most = quantiles(np.abs(levels), rows.counts, ENDS[[0, -1]])
    if most <= zero:
        return []
    knees = np.geomspace(max(least / 4, most / WIDEST_RANGE), most, KNEES)
    return [(knee, power) for power in POWERS for knee in knees if (most / knee) ** power <= WIDEST_RANGE]
