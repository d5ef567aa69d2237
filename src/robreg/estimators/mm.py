"""The MM-estimator: an S-estimate at 50% breakdown, then a bisquare fit at 95% efficiency on its scale."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from robreg.arrays import Array
from robreg.design.design import Design
from robreg.estimators.estimate import Estimate, Settings
from robreg.estimators.irls import IrlsFit, irls
from robreg.estimators.starts import recentred, s_criterion, search
from robreg.numerics.losses import BREAKDOWN, Bisquare
from robreg.numerics.scales import m_scale, m_scale_sums


def mm(design: Design, settings: Settings) -> Estimate:
    theta, scale, _ = s_estimate(design)
    if scale > design.zero_tolerance:
        theta = recentred(design, theta, scale)
        theta = irls(design, Bisquare(), theta, scale, tolerance=1e-5 if design.is_small else 0.01).theta
    return replace(Estimate.of_loss(design, Bisquare(), theta, scale, settings.regulariser(design)), rejects=True)


def s_estimate(design: Design) -> IrlsFit:
    """The θ whose residuals have the least M-scale, and that scale."""
    sample, freedom = design.holding(design.sample()), 1 - design.p / design.n
    fits, scales = search(design, s_criterion, freedom, (300, 30, 10, 4) if design.is_small else (100, 8, 2))

    def refined(rows: Design, theta: Array, scale: float, tolerance: float) -> IrlsFit:
        rescale = _m_scale(rows, freedom * rows.n, tolerance / np.sqrt(rows.n))
        scale = rescale(theta, scale)
        if scale <= design.zero_tolerance:
            return IrlsFit(theta, scale, np.eye(design.p))
        return irls(rows, BREAKDOWN, theta, scale, rescale=rescale, tolerance=tolerance)

    # Fits that have all but met need no second refinement.
    apart = np.abs((fits - fits[0]) @ sample.sample(1000).x.T).max(1) > 0.3 * scales[0]
    leaders = [0, *np.flatnonzero(apart & (scales < 1.1 * scales[0]))][: 4 if design.is_small else 1]
    tolerance = 1e-3 if design.is_small else 0.5
    best = min((refined(sample, fits[k], scales[k], tolerance) for k in leaders), key=lambda fit: fit.scale)
    # The scale is flat at its minimum, so θ need not be precise.
    return best if design.is_small else refined(design, best.theta, best.scale, 1.0)


def _m_scale(design: Design, freedom: float, tolerance: float) -> Callable[[Array, float], float]:
    def scale(theta: Array, guess: float) -> float:
        def sums(s: Array) -> Array:
            return design.reduce(lambda block: m_scale_sums(block.residuals(theta) / s, block.counts))

        return float(m_scale(sums, np.array(guess), freedom, design.zero_tolerance, np.sqrt(tolerance) / 10))

    return scale
