"""The default's answer is the paper's estimator: its V is within a few σ²D/n of the minimum."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.errors import FitError
from robreg.estimators.truncated.game import Game

ALPHA = 0.3  # over the noise's variance: near 1 the game cuts real tails, and near 0.1 it lets gross errors in
TOLERANCE = 4.0  # in units of σ²D/n
PRECISION = 0.5  # of the minimum, in the same units
HALVINGS = 5


class Noise(NamedTuple):
    """The variance of the residuals, as the directions of θ feel it."""

    mean: float  # σ²
    greatest: float

    @property
    def alpha(self) -> float:
        """At a greater α, the game would cut the mean of a noisy part of the table."""
        return ALPHA / max(self)


class GamePoint(NamedTuple):
    theta: Array
    value: float  # V(θ)


def within_tolerance(game: Game, theta: Array, rivals: Array, unit: float) -> GamePoint:
    """θ itself if it is within the tolerance. Otherwise the game is played from θ, and the answer is the first point
    on the way to the min-max that is within it. V is never negative, so most fits need no minimum. `unit` is σ²D/n."""
    start = GamePoint(theta, game.value(theta, rivals))
    if start.value <= TOLERANCE * unit:
        return start
    best = start
    with suppress(FitError):  # the search has then found no minimum that θ could be measured against
        best = GamePoint(*game.minimise(np.vstack([theta, rivals]), PRECISION * unit))
    most = best.value + (TOLERANCE - PRECISION) * unit
    if start.value <= most:
        return start
    rivals = np.vstack([best.theta, rivals])
    outside = theta
    for _ in range(HALVINGS):
        middle = (outside + best.theta) / 2
        if (value := game.value(middle, rivals)) <= most:
            best = GamePoint(middle, value)
        else:
            outside = middle
    return best
