"""Huber's M-estimator, with the scale re-estimated as the median absolute residual over 0.6745."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from robreg.arrays import Array
from robreg.design.design import Design
from robreg.estimators.estimate import Estimate, Settings
from robreg.estimators.paths import robust_path
from robreg.estimators.reweighting import descend
from robreg.numerics.losses import Huber
from robreg.numerics.scales import GAUSSIAN_MAD, quantile, typical_size


def huber(design: Design, settings: Settings) -> Estimate:
    regulariser, path = settings.regulariser(design), None
    if settings.lam is None:
        choice = robust_path(design, Huber(), regulariser)
        regulariser, path = regulariser.at(choice.lam), choice.path
    stages = design.stages(1e-6, 0.01)
    sample = design.sample()
    middle = quantile(sample.y, sample.w)
    reach = 5 * typical_size(sample.y - middle, sample.w) or np.inf  # from afar, the scale takes long to come down
    xx, xy = sample._replace(y=np.clip(sample.y, middle - reach, middle + reach)).moments()
    theta = regulariser.step(xx / sample.w.sum(), xy / sample.w.sum(), np.zeros(design.p))
    scale = median_scale(stages[0][0])(theta, 0)
    for rows, tolerance in stages:
        scale = max(scale, design.tiny)
        theta, scale, _ = descend(rows, Huber(), theta, scale, regulariser, median_scale(rows), tolerance)
    return replace(Estimate.of_loss(design, Huber(), theta, scale, regulariser), path=path)


def median_scale(design: Design) -> Callable[[Array, float], float]:
    """median |r| / 0.6745 as a function of θ. With an even count, the median is the mean of the middle two."""

    calls = count()

    def scale(theta: Array, last: float) -> float:
        middle = design.ranked(lambda block: np.abs(block.residuals(theta)), design.n / 2, design.n / 2 + 0.25)
        goal = sum(middle) / 2 / GAUSSIAN_MAD
        return goal if next(calls) < 40 or goal < last / 2 else (3 * last + goal) / 4  # θ and s can chase each other

    return scale
