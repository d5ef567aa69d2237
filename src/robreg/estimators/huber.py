"""Huber's M-estimator, with the scale re-estimated as the median absolute residual over 0.6745."""

from functools import partial

import numpy as np

from robreg.arrays import Array
from robreg.design.design import Design
from robreg.design.ranks import order_statistics
from robreg.errors import FitError
from robreg.estimators.cross_validation import robustly_cross_validated
from robreg.estimators.estimate import Estimate
from robreg.estimators.irls import irls, stages
from robreg.estimators.narrowing import narrowly
from robreg.estimators.regularisation import Regularisation
from robreg.numerics.losses import Huber
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import GAUSSIAN_MAD, nonzero_mad_scale, quantile

JOINT_PASSES = 60  # θ and the scale usually settle together within 15
START_CLIP = 5  # scales of y; from afar, the scale of the residuals takes long to come down


def huber(design: Design, regularisation: Regularisation) -> Estimate:
    regulariser = regularisation.regulariser(design)
    path = None
    if regularisation.lam is None:
        choice = robustly_cross_validated(design, Huber(), regulariser)
        regulariser = regulariser.at(choice.lam)
        path = choice.path
    if regularisation.shape == "wide":
        return narrowly(huber, design, regulariser, regularisation.spanning).with_details(lambda_path=path)
    plan = stages(design, small_tolerance=1e-6, large_tolerance=0.01)
    theta = _start(design, regulariser)
    scale = median_scale(plan[0][0], theta)
    for rows, tolerance in plan:
        theta, scale = _fit(rows, theta, max(scale, design.zero_tolerance), regulariser, tolerance)
    estimate = Estimate.of_loss(design, Huber(), theta, scale, regulariser).with_details(lambda_path=path)
    if regulariser.lam and regularisation.has_unpenalised_fit(design):
        return estimate.with_influence_of(huber(design, Regularisation()))
    return estimate


def median_scale(design: Design, theta: Array, _: float = 0.0) -> float:
    """median |r| / 0.6745. With an even count, the median is the mean of the middle two."""
    half = design.n / 2
    middle = order_statistics(design, lambda block: np.abs(block.residuals(theta)), half, half + 0.25)
    return sum(middle) / 2 / GAUSSIAN_MAD


def _start(design: Design, regulariser: Regulariser) -> Array:
    """Least squares on the sample, with its responses clipped."""
    sample = design.sample()
    y = sample.scaled_y
    median = quantile(y, sample.counts)
    reach = START_CLIP * nonzero_mad_scale(y - median, sample.counts) or np.inf
    clipped = sample._replace(y=sample.unscaled(np.clip(y, median - reach, median + reach)))
    return regulariser.step(*clipped.cross_products().means, np.zeros(design.p))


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
