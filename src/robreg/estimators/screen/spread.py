"""Whether the noise grows or shrinks with the fitted level, found in a way that errors cannot sway."""

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.estimators.outlier_rule import Spread
from robreg.numerics.scales import GAUSSIAN_MAD, order_statistic, quantiles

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

    sizes = np.maximum(np.abs(rows.residuals(theta)), zero)
    least_scales = order_statistic(sizes / factors, rows.counts, rows.n / 2) / GAUSSIAN_MAD
    scales = factors * least_scales[:, None]
    base = 1 + np.square(sizes / scales) / 5
    densities = 1 / (base * base * base * scales) + ERROR_DENSITY / (sizes + least_scales[0])
    likelihoods = np.log(densities) @ rows.counts / rows.counts.mean()
    best = int(likelihoods.argmax())
    if likelihoods[best] < likelihoods[0] + CLEAR_GAIN:
        return None
    return Spread(slopes[best] * theta, float(starts[best]))
