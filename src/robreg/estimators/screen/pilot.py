"""The robust fit whose residuals the screen looks at."""

from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.problem import Problem
from robreg.estimators.cross_validation import robustly_cross_validated
from robreg.estimators.irls import irls
from robreg.estimators.starts import SEARCH_ROWS, Effort, s_criterion, search, with_levels_recentred
from robreg.numerics.losses import Bisquare, Cauchy, Huber
from robreg.numerics.scales import nonzero_mad_scale

EFFORT = Effort(random_starts=40, survivors=(6, 2))
REWEIGHTINGS = 4


class Pilot(NamedTuple):
    """A fit that gross errors in the response cannot sway."""

    theta: Array
    scale: float
    withstands_leverage: bool = False


def mm_pilot(problem: Problem) -> Pilot:
    """A quick MM fit of the sample."""
    if problem.columns.has_many_levels:
        return _convex_pilot(problem)
    free_share = 1 - problem.p / min(problem.n, max(SEARCH_ROWS, 10 * problem.p))
    fits, scales = search(problem, s_criterion, max(free_share, 0.05), EFFORT)
    if scales[0] <= problem.zero_tolerance:
        return Pilot(fits[0], problem.zero_tolerance, withstands_leverage=True)
    scale = float(scales[0]) / max(free_share, 0.4)  # an S-scale is too small when p/n is not (Maronna and Yohai)
    theta = with_levels_recentred(problem, fits[0], scale)
    theta = irls(problem.with_block(problem.sample()), Bisquare(), theta, scale, tolerance=0.3).theta
    return Pilot(theta, scale, withstands_leverage=True)


def _convex_pilot(problem: Problem) -> Pilot:
    """Among many levels no random start is free of errors, but nor has an indicator any bad leverage. So the sample is
    reweighted from zero, on a scale that comes down with its residuals."""
    sample = problem.sample()
    theta = np.zeros(problem.p)
    for _ in range(REWEIGHTINGS):
        r = sample.residuals(theta)
        scale = max(nonzero_mad_scale(r, sample.counts), problem.zero_tolerance)
        weight = Cauchy().weight(r / scale)
        theta = theta + sample.gram(weight).solve(sample.total(weight * r))
    return Pilot(theta, scale)


def penalised_pilot(problem: Problem) -> Pilot:
    """With too few rows for a high-breakdown start: a penalised Huber fit, on the scale of its held-out residuals."""
    choice = robustly_cross_validated(problem, Huber(), problem.regulariser)
    return Pilot(np.asarray(choice.theta), choice.scale)
