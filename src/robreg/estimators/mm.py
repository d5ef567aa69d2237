"""The MM-estimator: an S-estimate at 50% breakdown, then a bisquare fit at 95% efficiency on its scale."""

from functools import partial

import numpy as np

from robreg.arrays import Array
from robreg.design.problem import Problem
from robreg.estimators.estimate import Estimate
from robreg.estimators.irls import IrlsFit, irls
from robreg.estimators.reliability import noisy_coefficients
from robreg.estimators.starts import SEARCH_ROWS, Effort, s_criterion, search, with_levels_recentred
from robreg.numerics.losses import BREAKDOWN, Bisquare
from robreg.numerics.scales import m_scale, m_scale_sums

THOROUGH = Effort(random_starts=300, survivors=(30, 10, 4))
BRIEF = Effort(random_starts=100, survivors=(8, 2))
RIVALS = 3  # other fits of a small table that are refined too, if they lie apart and their scale is close
APART = 0.3  # scales
CLOSE = 1.1


def mm(problem: Problem) -> Estimate:
    theta, scale, _ = s_estimate(problem)
    if scale > problem.zero_tolerance:
        theta = with_levels_recentred(problem, theta, scale)
        theta = irls(problem, Bisquare(), theta, scale, tolerance=1e-5 if problem.is_small else 0.01).theta
    estimate = Estimate.of_loss(problem, Bisquare(), theta, scale, problem.regulariser)
    return estimate.checked_by(partial(noisy_coefficients, problem, theta, scale))


def s_estimate(problem: Problem) -> IrlsFit:
    """The θ whose residuals have the least M-scale, and that scale."""
    free_share = 1 - problem.p / problem.n
    fits, scales = search(problem, s_criterion, free_share, THOROUGH if problem.is_small else BRIEF)
    sample = problem.with_block(problem.sample())
    if not problem.is_small:  # the scale is flat at its minimum, so θ need not be precise
        rough = _refined(sample, fits[0], scales[0], free_share, tolerance=0.5)
        return _refined(problem, rough.theta, rough.scale, free_share, tolerance=1.0)
    distances = np.abs(problem.sample(SEARCH_ROWS).moves(fits - fits[0])).max(1)
    rivals = np.flatnonzero((distances > APART * scales[0]) & (scales < CLOSE * scales[0]))[:RIVALS]
    refined = (_refined(sample, fits[k], scales[k], free_share, tolerance=1e-3) for k in (0, *rivals))
    return min(refined, key=lambda fit: fit.scale)


def _refined(problem: Problem, theta: Array, scale: float, free_share: float, tolerance: float) -> IrlsFit:
    precision = np.sqrt(tolerance / np.sqrt(problem.n)) / 10  # of Newton's last step, whose error is its square

    def rescale(theta: Array, guess: float) -> float:
        def sums(s: Array) -> Array:
            return problem.reduce(lambda block: m_scale_sums(block.residuals(theta) / s, block.counts))

        return float(m_scale(sums, np.array(guess), free_share * problem.n, problem.zero_tolerance, precision))

    scale = rescale(theta, scale)
    if scale <= problem.zero_tolerance:
        return IrlsFit(theta, scale, None)
    return irls(problem, BREAKDOWN, theta, scale, rescale=rescale, tolerance=tolerance)
