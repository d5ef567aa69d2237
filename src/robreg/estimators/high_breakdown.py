"""The two fits that withstand half of the rows being wrong: MM and least trimmed squares."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem, order_statistics
from robreg.estimators import ON_THE_FIT, Estimate, Influence, noisy_coefficients
from robreg.estimators.irls import IrlsFit, irls, stages
from robreg.estimators.outlier_rule import OutlierRule
from robreg.estimators.starts import SEARCH_ROWS, Effort, s_criterion, search, trimmed_criterion, with_levels_recentred
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import outer
from robreg.numerics.losses import BREAKDOWN, Bisquare, Trim
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import gaussian_quantile, m_scale, m_scale_sums
from robreg.types import Array

# The MM-estimator: an S-estimate at 50% breakdown, then a bisquare fit at 95% efficiency on its scale.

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


# Least trimmed squares, then least squares on the rows that it leaves within 2.24 scales.

KEPT_SHARE = 0.975  # of Gaussian rows, by the reweighting
CUT = gaussian_quantile((1 + KEPT_SHARE) / 2)
GAUSSIAN_STRIDE = 7.0  # rows that cross the edge cancel 86% of the curvature, when half of a Gaussian is trimmed
BRIEF_TRIMMING = Effort(random_starts=200, survivors=(20, 10, 4, 2))


class _Trimmed(NamedTuple):
    theta: Array
    edge: float  # the largest residual that counts
    objective: float
    step: Array  # to least squares on the rows that count
    gain: float  # by which that step lowers the objective, at least


def lts(problem: Problem) -> Estimate:
    n, p = problem.n, problem.p
    h = (n + p + 1) // 2
    raw = _raw_fit(problem, h / n)
    objective = max(raw.objective, 0)
    raw_scale = np.sqrt(objective / h / _kept_variance(h / n)) / _small_sample_factor(n, p, problem.intercept)
    cut = max(CUT * raw_scale, ON_THE_FIT * problem.zero_tolerance)
    start = with_levels_recentred(problem, raw.theta, cut / CUT)

    kept = problem.view(lambda block: block.weighted(np.abs(block.residuals(start)) <= cut))
    sums = kept.reduce(Block.cross_products)
    theta = start + sums.xx.solve(sums.xy - sums.xx @ start)
    squares = kept.reduce(lambda block: block.counts @ np.square(block.residuals(theta)))
    scale = float(np.sqrt(squares / max(sums.n - p, 1) / _kept_variance(max(sums.n / n, KEPT_SHARE))))

    gram = sums.xx / n
    rule = OutlierRule(max(scale, problem.zero_tolerance), Trim(CUT))
    estimate = Estimate(theta, problem, gram, Influence.of_squares(gram), problem.regulariser, rule, scale)
    estimate = estimate.with_details(objective=objective)
    if min(raw.edge, scale) <= problem.zero_tolerance:
        return estimate.as_exact()
    return replace(estimate, influence=_influence(problem, theta, scale))


def _raw_fit(problem: Problem, share: float) -> _Trimmed:
    """The θ with the least sum of the smallest share·n squared residuals."""
    effort = BRIEF_TRIMMING
    if problem.is_small and (distinct := len(problem.sample().distinct().y)) <= SEARCH_ROWS:
        effort = Effort(random_starts=min(3000, 200_000 // distinct), survivors=(200, 60, 30, *[10] * 8))
    theta = search(problem, trimmed_criterion, share, effort).fits[0]
    for rows, tolerance in stages(problem, small_tolerance=1e-6, large_tolerance=1.5):
        best = _concentrated(rows, theta, share, tolerance)
        theta = best.theta
    return best


def _trimmed(problem: Problem, theta: Array, share: float) -> _Trimmed:
    h = share * problem.n
    (edge,) = order_statistics(problem, lambda block: np.abs(block.residuals(theta)), h * (1 - 1e-12))
    edge *= 1 + 1e-9  # rounding must not put the row on the edge outside it

    def summarise(block: Block) -> tuple[Gram, Array, Array]:
        r = block.residuals(theta)
        kept = np.abs(r) <= edge
        return block.gram(kept), block.total(kept * r), block.counts @ np.square(np.minimum(np.abs(r), edge))

    hessian, score, squares = problem.reduce(summarise)
    step = hessian.solve(score)
    return _Trimmed(theta, edge, float(squares - (problem.n - h) * edge**2), step, float(step @ score))


def _concentrated(problem: Problem, theta: Array, share: float, tolerance: float) -> _Trimmed:
    """Rousseeuw and Van Driessen's concentration steps, lengthened for as long as that pays.

    Only a step that lowers the objective is taken, so they end. `tolerance` is in standard errors.
    """
    best, stride = _trimmed(problem, theta, share), GAUSSIAN_STRIDE
    while best.edge > problem.zero_tolerance and best.gain * GAUSSIAN_STRIDE > (tolerance * best.edge) ** 2:
        tried = _trimmed(problem, best.theta + stride * best.step, share)
        if tried.objective < best.objective:
            best, stride = tried, min(1.5 * stride, GAUSSIAN_STRIDE)
        elif stride > 1:
            stride = max(stride / 3, 1)
        else:
            break
    return best


def _influence(problem: Problem, theta: Array, scale: float) -> Influence:
    """The raw fit is too erratic for a sandwich of its own. So θ is taken as the bisquare fit beside it, plus a gap."""
    smooth = irls(problem, Bisquare(), theta, scale, tolerance=0.05 if problem.is_small else 0.5).theta
    influence = Estimate.of_loss(problem, Bisquare(), smooth, scale, Regulariser.none(problem.p)).influence
    check = partial(noisy_coefficients, problem, theta, scale)
    return replace(influence.at(smooth), squared_bias=outer(theta - smooth), check=check)


def _kept_variance(share: float) -> float:
    """The variance of the middle `share` of a standard Gaussian."""
    z = gaussian_quantile((1 + share) / 2) if share < 1 else 0.0
    return float(1 - 2 * z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / share)


def _small_sample_factor(n: float, p: int, intercept: bool) -> float:
    """How far the raw scale falls short in small samples: 1 − a/n^b, as fitted by Pison, Van Aelst and Willems."""
    k = p - intercept  # the number of slopes
    if k == 0:
        return float(np.sqrt(max(1 - 1.299558 / n**0.604757, 0.01)))
    if k == 1:
        shortfall = 1.879243 / n**0.650789 if intercept else 0.981986 / n**0.697630
    else:  # a power law through their shortfalls at n = 3k² and n = 5k²
        at_3, at_5 = (
            (0.746946 / k**0.562649, 0.535478 / k**0.543323)
            if intercept
            else (0.487338 / k**0.405511, 0.340762 / k**0.379724)
        )
        shortfall = at_3 * (n / (3 * k * k)) ** (np.log(at_5 / at_3) / np.log(5 / 3))
    return float(max(1 - shortfall, 0.1))
