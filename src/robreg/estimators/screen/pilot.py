"""The robust fit whose residuals the screen looks at."""

from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.design import Design
from robreg.estimators.cross_validation import robustly_cross_validated
from robreg.estimators.irls import irls
from robreg.estimators.regularisation import Regularisation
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


def mm_pilot(design: Design) -> Pilot:
    """A quick MM fit of the sample."""
    if design.columns.has_many_levels:
        return _convex_pilot(design)
    free_share = 1 - design.p / min(design.n, max(SEARCH_ROWS, 10 * design.p))
    fits, scales = search(design, s_criterion, max(free_share, 0.05), EFFORT)
    if scales[0] <= design.zero_tolerance:
        return Pilot(fits[0], design.zero_tolerance, withstands_leverage=True)
    scale = float(scales[0]) / max(free_share, 0.4)  # an S-scale is too small when p/n is not (Maronna and Yohai)
    theta = with_levels_recentred(design, fits[0], scale)
    theta = irls(design.with_block(design.sample()), Bisquare(), theta, scale, tolerance=0.3).theta
    return Pilot(theta, scale, withstands_leverage=True)


def _convex_pilot(design: Design) -> Pilot:
    """Among many levels no random start is free of errors, but nor has an indicator any bad leverage. So the sample is
    reweighted from zero, on a scale that comes down with its residuals."""
    sample = design.sample()
    theta = np.zeros(design.p)
    for _ in range(REWEIGHTINGS):
        r = sample.residuals(theta)
        scale = max(nonzero_mad_scale(r, sample.counts), design.zero_tolerance)
        weight = Cauchy().weight(r / scale)
        theta = theta + sample.gram(weight).solve(sample.total(weight * r))
    return Pilot(theta, scale)


def penalised_pilot(regularisation: Regularisation, design: Design) -> Pilot:
    """With too few rows for a high-breakdown start: a penalised Huber fit, on the scale of its held-out residuals."""
    choice = robustly_cross_validated(design, Huber(), regularisation.regulariser(design))
    return Pilot(np.asarray(choice.theta), choice.scale)
