"""The default under a penalty, with too few rows for least squares to start from."""

from dataclasses import replace
from functools import partial

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators.estimate import Estimate, Influence
from robreg.estimators.least_squares import least_squares
from robreg.estimators.outlier_rule import OutlierRule
from robreg.estimators.screen.peeling import kept_by, screen
from robreg.estimators.screen.pilot import Pilot, penalised_pilot
from robreg.estimators.screen.verdict import Verdict
from robreg.estimators.truncated.game import Game
from robreg.estimators.truncated.tolerance import ALPHA, within_tolerance
from robreg.numerics.losses import Huber
from robreg.numerics.scales import catoni_level

CLIPPED_ROWS = 1.5  # so few rows a column cannot spare more of the mean
LEAST_CLIP = 3  # scales


def wide(problem: Problem, verdict: Verdict | None) -> Estimate:
    """Penalised least squares on the rows kept, with the largest residuals from the pilot clipped."""
    pilots = []

    def pilot_of(rows: Problem) -> Pilot:
        pilots.append(penalised_pilot(rows))
        return pilots[-1]

    verdict = verdict or screen(problem, pilot_of)
    rows = kept_by(problem, verdict.windows)
    pilot = pilots[-1] if pilots else pilot_of(rows)
    sample = rows.sample()
    r = sample.residuals(pilot.theta)
    clip = max(catoni_level(r, sample.counts, sample.counts @ (r * r), CLIPPED_ROWS), LEAST_CLIP * pilot.scale)

    clipped = rows.view(partial(_clipped, theta=pilot.theta, clip=clip))
    rule = OutlierRule(clip, Huber(1.0), verdict.windows, verdict.doubtful_windows)
    carried = [pilot.theta, *(window.theta for window in rule.windows + rule.doubts)]
    fit = least_squares(clipped, carried)
    start = pilot.theta
    if fit.subspace:
        rows = fit.subspace.problem(rows)
        rule = rule.mapped(fit.subspace.narrowed)
        start = fit.subspace.narrowed(start)
    sample = rows.sample()
    clipped_variance = sample.counts @ np.square(np.clip(sample.residuals(fit.theta), -clip, clip)) / sample.n
    variance = float(max(pilot.scale**2, clipped_variance))
    game = Game(rows, rows.n, fit.gram, ALPHA / variance, fit.regulariser)
    rival = fit.regulariser.step(fit.gram, np.zeros(rows.p), start)
    theta, value = within_tolerance(game, fit.theta, rival[None], variance * min(rows.p / rows.n, 1))
    influence = Influence(fit.gram, lambda _, r: np.clip(r, -clip, clip))
    estimate = replace(fit, theta=theta, rows=rows, influence=influence, rule=rule, scale=pilot.scale, verdict=verdict)
    return estimate.with_details(truncation={"alpha": game.alpha, "game_value": value})


def _clipped(block: Block, theta: Array, clip: float) -> Block:
    r = block.residuals(theta)
    return block.shifted(np.clip(r, -clip, clip) - r)
