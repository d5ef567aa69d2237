"""Huber's M-estimator, with the scale re-estimated as the median absolute residual over 0.6745."""

from dataclasses import replace
from functools import partial

import numpy as np

from robreg.arrays import Array
from robreg.design.design import Design
from robreg.errors import FitError
from robreg.estimators.estimate import Estimate, Settings, has_unpenalised_fit
from robreg.estimators.irls import irls
from robreg.estimators.paths import robust_path
from robreg.numerics.losses import Huber
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import GAUSSIAN_MAD, nonzero_mad_scale, quantile

JOINT_PASSES = 60  # θ and the scale usually settle together within 15


def huber(design: Design, settings: Settings) -> Estimate:
    regulariser, path = settings.regulariser(design), None
    if settings.lam is None:
        choice = robust_path(design, Huber(), regulariser)
        regulariser, path = regulariser.at(choice.lam), choice.path
    stages = design.stages(1e-6, 0.01)
    sample = design.sample()
    middle = quantile(sample.y, sample.counts)
    reach = (
        5 * nonzero_mad_scale(sample.y - middle, sample.counts) or np.inf
    )  # from afar, the scale takes long to come down
    xx, xy = sample._replace(y=np.clip(sample.y, middle - reach, middle + reach)).moments()
    theta = regulariser.step(xx / sample.counts.sum(), xy / sample.counts.sum(), np.zeros(design.p))
    scale = median_scale(stages[0][0], theta)
    for rows, tolerance in stages:
        theta, scale = _fit(rows, theta, max(scale, design.zero_tolerance), regulariser, tolerance)
    estimate = replace(Estimate.of_loss(design, Huber(), theta, scale, regulariser), path=path)
    if not (regulariser.lam and has_unpenalised_fit(design)):
        return estimate
    return estimate.inferred_from(huber(design, Settings()))


def median_scale(design: Design, theta: Array, _: float = 0.0) -> float:
    """median |r| / 0.6745. With an even count, the median is the mean of the middle two."""
    middle = design.ranked(lambda block: np.abs(block.residuals(theta)), design.n / 2, design.n / 2 + 0.25)
    return sum(middle) / 2 / GAUSSIAN_MAD


def _fit(design: Design, theta: Array, scale: float, regulariser: Regulariser, tolerance: float) -> tuple[Array, float]:
    try:
        fit = irls(design, Huber(), theta, scale, regulariser, partial(median_scale, design), tolerance, JOINT_PASSES)
    except FitError:  # θ and the scale chase each other, or creep toward an exact fit
        return _bisected(design, theta, scale, regulariser, tolerance)
    return fit.theta, fit.scale


def _bisected(
    design: Design, theta: Array, scale: float, regulariser: Regulariser, tolerance: float
) -> tuple[Array, float]:
    """At a fixed scale s the fit is convex, and its median scale is continuous in s. So bisection finds where the
    two are equal, or follows s down to an exact fit."""
    low, high = 0.0, np.inf
    while scale > design.zero_tolerance / 2 and high - low > tolerance * scale / np.sqrt(design.n):
        theta = irls(design, Huber(), theta, scale, regulariser, tolerance=tolerance).theta
        low, high = (scale, high) if median_scale(design, theta) > scale else (low, scale)
        scale = min((low + high) / 2, 2 * scale)
    return theta, scale
