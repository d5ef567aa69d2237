"""The default under a penalty, with too few rows for least squares to anchor it."""

from dataclasses import replace
from functools import partial

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.estimate import Estimate, Influence
from robreg.estimators.least_squares import least_squares
from robreg.estimators.outlier_rule import OutlierRule
from robreg.estimators.regularisation import Regularisation
from robreg.estimators.truncated.default import CLIPPED_ROWS_OF_ALL
from robreg.estimators.truncated.game import ALPHA, Game
from robreg.estimators.truncated.pilot import penalised_pilot
from robreg.estimators.truncated.screen import Pilot, kept_by, screen
from robreg.numerics.losses import Huber
from robreg.numerics.scales import catoni_level

LEAST_CLIP = 3  # scales


def wide(design: Design, regularisation: Regularisation, keep_all: bool) -> Estimate:
    """Penalised least squares on the rows kept, with the largest residuals from the pilot clipped."""
    pilots = []

    def pilot_of(rows: Design) -> Pilot:
        pilots.append(penalised_pilot(regularisation, rows))
        return pilots[0]

    windows = () if keep_all else screen(design, pilot_of)
    pilot = pilots[0] if pilots else pilot_of(design)
    rows = kept_by(design, windows)
    sample = rows.sample()
    r = sample.residuals(pilot.theta)
    clip = max(catoni_level(r, sample.counts, sample.counts @ (r * r), CLIPPED_ROWS_OF_ALL), LEAST_CLIP * pilot.scale)

    tamed = rows.view(partial(_clipped, theta=pilot.theta, clip=clip))
    fit = least_squares(tamed, regularisation, carried=[pilot.theta, *(window.theta for window in windows)])
    rule = OutlierRule(clip, Huber(1.0), windows)
    start = pilot.theta
    if fit.subspace:
        rows = fit.subspace.design(rows)
        rule = rule.mapped(fit.subspace.narrowed)
        start = fit.subspace.narrowed(start)
    alpha = ALPHA / pilot.scale**2
    rival = fit.regulariser.step(fit.gram, np.zeros(rows.p), start)
    value = Game(rows, rows.n, fit.gram, alpha, fit.regulariser).value(fit.theta, rival[None])
    influence = Influence(fit.gram, lambda _, r: np.clip(r, -clip, clip))
    estimate = replace(fit, rows=rows, influence=influence, rule=rule, scale=pilot.scale)
    return estimate.with_details(truncation={"alpha": float(alpha), "game_value": value})


def _clipped(block: Block, theta: Array, clip: float) -> Block:
    r = block.residuals(theta)
    return block._replace(y=block.y - r + np.clip(r, -clip, clip))
