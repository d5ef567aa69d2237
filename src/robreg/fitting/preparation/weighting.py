"""--weights auto: the noise is fitted as a function of the level, in turn with a robust fit of that level."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators.noise import NoiseCurve, noise_curve
from robreg.estimators.screen.sample import Pilot
from robreg.fitting.preparation import Prepared, Training
from robreg.model.summary import NoiseSummary
from robreg.options import Options

ROUNDS = 3
EVEN = "--weights auto finds no clear growth of the noise with the level, so all rows have the same weight."


def with_fitted_weights(
    training: Training, options: Options, unweighted: Prepared, pilot_of: Callable[[Problem], Pilot]
) -> Prepared:
    problem, encoder = unweighted.problem, unweighted.encoder
    rows = problem
    for _ in range(ROUNDS):
        if not (likeliest := noise_curve(rows, pilot_of(rows).theta, encoder.y_centre)):
            return replace(unweighted, notes=[EVEN])
        curve, origin = likeliest
        rows = problem.view(partial(_weighted, curve=curve, y_centre=encoder.y_centre))
    coordinates = problem.coordinates
    noise = structs.replace(curve, slopes=coordinates.unscaled(curve.slopes))
    encoder = structs.replace(encoder, noise=noise, mean_weight=rows.mean_weight())
    weighted = training.problem(encoder, coordinates.spread, options).under(problem.penalty)
    found = NoiseSummary(curve.floor, curve.floor / curve.knee**curve.power, curve.power, origin)
    return replace(unweighted, problem=weighted, encoder=encoder, details={"noise_curve": found})


def _weighted(block: Block, curve: NoiseCurve, y_centre: float) -> Block:
    return block._replace(sqrt_weight=np.sqrt(curve.weights(block.x.times(curve.slopes) + y_centre)))
