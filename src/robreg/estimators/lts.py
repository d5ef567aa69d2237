"""Least trimmed squares, then least squares on the rows that it leaves within 2.24 scales."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.estimate import Estimate, Influence, Settings
from robreg.estimators.irls import irls
from robreg.estimators.starts import SEARCH_ROWS, recentred, search, trimmed_criterion
from robreg.estimators.weighting import Weighting
from robreg.numerics.linalg import gram, solve, total
from robreg.numerics.losses import Bisquare, Trim
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import gaussian_quantile

CUT = 2.241402727604947  # the Gaussian's 98.75% point
GAUSSIAN_STRIDE = 7.0  # rows that cross the edge cancel 86% of the curvature, when half of a Gaussian is trimmed


def lts(design: Design, settings: Settings) -> Estimate:
    n, p = design.n, design.p
    h = (n + p + 1) // 2
    raw, edge = _trimmed_fit(design, h / n)
    squares = design.reduce(lambda b: b.counts @ np.square(np.minimum(np.abs(b.residuals(raw)), edge)))
    objective = max(squares - (n - h) * edge**2, 0)
    scale = np.sqrt(objective / h / _kept_variance(h / n)) / _small_sample_factor(n, p, design.intercept)
    cut = max(CUT * scale, 100 * design.zero_tolerance)
    raw = recentred(design, raw, cut / CUT)

    rows = design.view(lambda block: block.weighted(np.abs(block.residuals(raw)) <= cut))
    q, xy = rows.moments
    theta = raw + solve(q, xy - q @ raw)
    squares = rows.reduce(lambda block: block.counts @ np.square(block.residuals(theta)))
    scale = float(np.sqrt(squares / max(rows.n - p, 1) / _kept_variance(max(rows.n / n, 0.975))))
    q = q * rows.n / n
    influence = _influence(design, theta, scale) if edge > design.zero_tolerance else Influence.of_squares(q)
    weighting = Weighting(max(scale, design.zero_tolerance), Trim(CUT))
    found = Estimate(theta, design, q, influence, settings.regulariser(design), weighting, scale, targets_mean=False)
    found = replace(found, objective=float(objective), rejects=True)
    return found.as_exact() if edge <= design.zero_tolerance else found


def _trimmed_fit(design: Design, share: float) -> tuple[Array, float]:
    """The θ with the least sum of the smallest share·n squared residuals, and the largest of those residuals."""
    distinct = len(design.sample(SEARCH_ROWS).distinct().y)
    thorough = design.is_small and len(design.sample().distinct().y) <= SEARCH_ROWS
    rounds = (min(3000, 200_000 // distinct), 200, 60, 30, *[10] * 8) if thorough else (200, 20, 10, 4, 2)
    theta = search(design, trimmed_criterion, share, rounds)[0][0]
    for rows, tolerance in design.stages(1e-6, 1.5):
        best = _concentrated(rows, theta, share, tolerance)
        theta = best.theta
    return theta, best.edge


class _Trimmed(NamedTuple):
    theta: Array
    edge: float  # the largest residual that counts
    objective: float
    step: Array  # to least squares on the rows that count
    gain: float  # by which that step lowers the objective, at least


def _trimmed(design: Design, theta: Array, share: float) -> _Trimmed:
    h = share * design.n
    edge = design.ranked(lambda block: np.abs(block.residuals(theta)), h * (1 - 1e-12))[0] * (1 + 1e-9)

    def summarise(block: Block) -> tuple[Array, Array, Array]:
        r = block.residuals(theta)
        w = block.counts * (np.abs(r) <= edge)
        return gram(block.x, w), total(block.x, w * r), block.counts @ np.square(np.minimum(np.abs(r), edge))

    hessian, pull, squares = design.reduce(summarise)
    step = solve(hessian, pull)
    return _Trimmed(theta, edge, float(squares - (design.n - h) * edge**2), step, float(step @ pull))


def _concentrated(design: Design, theta: Array, share: float, tolerance: float) -> _Trimmed:
    """Rousseeuw and Van Driessen's concentration steps, lengthened for as long as that pays.

    Only a step that lowers the objective is taken, so they end. `tolerance` is in standard errors.
    """
    best, stride = _trimmed(design, theta, share), GAUSSIAN_STRIDE
    while best.edge > design.zero_tolerance and best.gain * GAUSSIAN_STRIDE > (tolerance * best.edge) ** 2:
        tried = _trimmed(design, best.theta + stride * best.step, share)
        if tried.objective < best.objective:
            best, stride = tried, min(1.5 * stride, GAUSSIAN_STRIDE)
        elif stride > 1:
            stride = max(stride / 3, 1)
        else:
            break
    return best


def _influence(design: Design, theta: Array, scale: float) -> Influence:
    """The raw fit is too erratic for a sandwich of its own. So θ is taken as the bisquare fit beside it, plus a gap."""
    smooth = irls(design, Bisquare(), theta, scale, tolerance=0.05 if design.is_small else 0.5).theta
    influence = Estimate.of_loss(design, Bisquare(), smooth, scale, Regulariser.none(design.p)).influence
    return replace(influence.at(smooth), slack=np.outer(theta - smooth, theta - smooth))


def _kept_variance(share: float) -> float:
    """The variance of the middle `share` of a standard Gaussian."""
    z = gaussian_quantile((1 + share) / 2) if share < 1 else 0.0
    return float(1 - 2 * z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / share)


def _small_sample_factor(n: float, p: int, intercept: bool) -> float:
    """How far the raw scale falls short in small samples: 1 − a/n^b, as fitted by Pison, Van Aelst and Willems."""
    k = p - intercept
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
