"""Absorbed effects under a robust loss, by reweighting the effects and the slopes in turn."""

from functools import partial

import numpy as np

from robreg.arrays import Array
from robreg.design.absorbed import fit_effects
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.errors import FitError
from robreg.estimators.huber import median_scale
from robreg.estimators.irls import irls
from robreg.numerics.losses import Cauchy, Huber, Loss
from robreg.numerics.scales import nonzero_mad_scale

PILOT_ROUNDS = 4
MOST_ROUNDS = 500
SETTLED = 0.003  # standard errors
ROUGHLY = 1e-3  # the tolerance of one step of the effects, since the next makes up for it


def less_effects(block: Block, effects: Array) -> Block:
    return block._replace(y=block.y - block.x.effects(effects))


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
