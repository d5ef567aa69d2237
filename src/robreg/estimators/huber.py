"""Huber's M-estimator, with the scale re-estimated as the median absolute residual over 0.6745."""

from functools import partial

import numpy as np

from robreg.arrays import Array
from robreg.design.penalty import Penalty
from robreg.design.problem import Problem
from robreg.design.ranks import order_statistics
from robreg.errors import FitError
from robreg.estimators.cross_validation import robustly_cross_validated
from robreg.estimators.estimate import Estimate
from robreg.estimators.irls import irls, stages
from robreg.estimators.narrowing import narrowly
from robreg.numerics.losses import Huber
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import GAUSSIAN_MAD, nonzero_mad_scale, quantile

JOINT_PASSES = 60  # θ and the scale usually settle together within 15
START_CLIP = 5  # scales of y; from afar, the scale of the residuals takes long to come down


def huber(problem: Problem) -> Estimate:
    regulariser = problem.regulariser
    path = None
    if problem.penalty.lam is None:
        choice = robustly_cross_validated(problem, Huber(), regulariser)
        regulariser = regulariser.at(choice.lam)
        path = choice.path
    if problem.penalty.shape == "wide":
        return narrowly(huber, problem, regulariser).with_details(lambda_path=path)
    plan = stages(problem, small_tolerance=1e-6, large_tolerance=0.01)
    theta = _start(problem, regulariser)
    scale = median_scale(plan[0][0], theta)
    for rows, tolerance in plan:
        theta, scale = _fit(rows, theta, max(scale, problem.zero_tolerance), regulariser, tolerance)
    estimate = Estimate.of_loss(problem, Huber(), theta, scale, regulariser).with_details(lambda_path=path)
    if regulariser.lam and problem.has_unpenalised_fit:
        return estimate.with_influence_of(huber(problem.under(Penalty())))
    return estimate


def median_scale(problem: Problem, theta: Array, _: float = 0.0) -> float:
    """median |r| / 0.6745. With an even count, the median is the mean of the middle two."""
    half = problem.n / 2
    middle = order_statistics(problem, lambda block: np.abs(block.residuals(theta)), half, half + 0.25)
    return sum(middle) / 2 / GAUSSIAN_MAD


def _start(problem: Problem, regulariser: Regulariser) -> Array:
    """Least squares on the sample, with its responses clipped."""
    sample = problem.sample()
    y = sample.scaled_y
    median = quantile(y, sample.counts)
    reach = START_CLIP * nonzero_mad_scale(y - median, sample.counts) or np.inf
    clipped = sample._replace(y=sample.unscaled(np.clip(y, median - reach, median + reach)))
    return regulariser.step(*clipped.cross_products().means, np.zeros(problem.p))


def _fit(
    problem: Problem, theta: Array, scale: float, regulariser: Regulariser, tolerance: float
) -> tuple[Array, float]:
    try:
        fit = irls(problem, Huber(), theta, scale, regulariser, partial(median_scale, problem), tolerance, JOINT_PASSES)
    except FitError:  # θ and the scale chase each other, or creep toward an exact fit
        return _bisected(problem, theta, scale, regulariser, tolerance)
    return fit.theta, fit.scale


def _bisected(
    problem: Problem, theta: Array, scale: float, regulariser: Regulariser, tolerance: float
) -> tuple[Array, float]:
    """At a fixed scale s the fit is convex, and its median scale is continuous in s. So bisection finds where the
    two are equal, or follows s down to an exact fit."""
    low, high = 0.0, np.inf
    while scale > problem.zero_tolerance / 2 and high - low > tolerance * scale / np.sqrt(problem.n):
        theta = irls(problem, Huber(), theta, scale, regulariser, tolerance=tolerance).theta
        low, high = (scale, high) if median_scale(problem, theta) > scale else (low, scale)
        scale = min((low + high) / 2, 2 * scale)
    return theta, scale
