"""Huber's M-estimator, with the scale re-estimated as the median absolute residual over 0.6745."""

from functools import partial

import numpy as np

from robreg.design.absorbed import fit_effects
from robreg.design.block import Block
from robreg.design.family import IDENTITY_LINK, Family
from robreg.design.problem import Penalty, Problem, order_statistics
from robreg.errors import FitError
from robreg.estimators import Estimate
from robreg.estimators.cross_validation import robustly_cross_validated
from robreg.estimators.irls import irls, stages
from robreg.estimators.narrowing import narrowly
from robreg.numerics.losses import Cauchy, Huber, Loss
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import GAUSSIAN_MAD, nonzero_mad_scale, quantile
from robreg.types import Array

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


# Absorbed effects under a robust loss, by reweighting the effects and the slopes in turn.

PILOT_ROUNDS = 4
MOST_ROUNDS = 500
SETTLED = 0.003  # standard errors
ROUGHLY = 1e-3  # the tolerance of one step of the effects, since the next makes up for it


def less_effects(block: Block, effects: Array, family: Family = IDENTITY_LINK) -> Block:
    return family.less(block, block.x.effects(effects))


def pilot_effects(problem: Problem, levels: int) -> Array:
    """Rough effects that gross errors do not sway, for features that the effects have been taken out of.

    They start from zero, so that of two rows in a level, the one that is like the other levels' is believed.
    """
    theta = np.zeros(problem.p)
    effects = np.zeros(levels)
    for _ in range(PILOT_ROUNDS):
        sample = less_effects(problem.sample(), effects)
        scale = max(nonzero_mad_scale(sample.residuals(theta), sample.counts), problem.zero_tolerance)
        theta = irls(problem.with_block(sample), Huber(), theta, scale, tolerance=1).theta
        scale = max(nonzero_mad_scale(sample.residuals(theta), sample.counts), problem.zero_tolerance)
        effects = _reweighted(problem, Cauchy(), theta, effects, scale)
    return effects


def huber_effects(problem: Problem, effects: Array) -> Array:
    """Those of the Huber fit with an indicator for each level, from a pilot's."""
    theta = np.zeros(problem.p)
    scale = np.inf
    for _ in range(MOST_ROUNDS):
        rows = problem.view(partial(less_effects, effects=effects))
        last_theta, last_scale = theta, scale
        scale = median_scale(rows, theta)
        if scale <= problem.zero_tolerance:
            return effects
        theta = irls(rows, Huber(), theta, scale, problem.regulariser, tolerance=SETTLED).theta
        step = theta - last_theta
        if np.sqrt(step @ (problem.gram @ step) + (scale - last_scale) ** 2) < SETTLED * scale / np.sqrt(problem.n):
            return effects
        effects = _reweighted(problem, Huber(), theta, effects, scale)
    raise FitError(
        "The Huber fit of the absorbed effects did not converge: most levels have too few rows. Use -m truncated."
    )


def _reweighted(problem: Problem, loss: Loss, theta: Array, effects: Array, scale: float) -> Array:
    whole = np.r_[theta, effects]

    def reweighted(block: Block) -> Block:
        misses = block.y - block.x.times(whole)
        return block._replace(y=misses, counts=block.counts * loss.weight(block.scaled(misses) / scale))

    (step,), _ = fit_effects(problem.view(reweighted), lambda block: [block.y], ROUGHLY)
    return np.asarray(effects + step)
