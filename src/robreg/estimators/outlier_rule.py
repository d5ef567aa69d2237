"""The one rule that says how much weight a fit gives a row, and whether it is an outlier or set aside.

It is saved with the model, so that `fit` and `outliers` judge rows alike.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from msgspec import structs

from robreg.design.block import Block
from robreg.numerics.losses import Loss
from robreg.types import Array, Record

OUTLIER_WEIGHT = 0.1  # a row with less than this share of full weight is an outlier
OUTLIER_SCALES = 5  # with no loss, so are the rows beyond this many scales, if together they dominate


def dominate(squares: float, all_squares: float) -> bool:
    """Whether rows with this sum of squared residuals hold most of the loss."""
    return 2 * squares >= all_squares


class Spread(Record, frozen=True):
    """How noise grows with the level: it is 1 + max(x·θ − start, 0) times its least."""

    theta: Array
    start: float

    def of(self, block: Block) -> Array:
        factor: Array = 1 + np.maximum(block.x.times(self.theta) - self.start, 0)
        return factor


class Window(Record, frozen=True):
    """Keeps the rows at which y − x·θ lies between two ends; or x·θ does, if it is not `of_residual`."""

    theta: Array
    of_residual: bool
    weighted: bool  # whether the rows are taken with their inverse-variance weights
    low: float | None = None
    high: float | None = None
    spread: Spread | None = None  # the values are divided by it

    def values(self, block: Block) -> Array:
        block = block.as_read
        columns = np.flatnonzero(self.theta[: block.x.width]).tolist()
        if len(columns) > 1 or len(self.theta) > block.x.width:
            values = block.x.times(self.theta)
        else:  # most windows are on one column
            values = self.theta[columns[0]] * block.x.column(columns[0]) if len(columns) else np.zeros(len(block.y))
        values = block.y - values if self.of_residual else values
        values = values / self.spread.of(block) if self.spread else values
        return block.scaled(values) if self.weighted else values

    def holds(self, values: Array) -> Array:
        low = -np.inf if self.low is None else self.low
        high = np.inf if self.high is None else self.high
        return (values > low) & (values < high)

    def mapped(self, change: Callable[[Array], Array]) -> Window:
        """The same window in other coordinates, to which `change` takes each θ."""
        spread = self.spread and Spread(change(self.spread.theta), self.spread.start)
        return structs.replace(self, theta=change(self.theta), spread=spread)


def inside(windows: Iterable[Window], block: Block) -> Array:
    """Whether each row is kept by all of them."""
    kept = np.ones(block.y.shape, bool)
    for window in windows:
        kept &= window.holds(window.values(block))
    return kept


class Departure(Record, frozen=True):
    """Adds `effect` to the logarithm of the noise wherever x·θ is not its usual value."""

    theta: Array
    usual: float
    effect: float


class NoiseFactor(Record, frozen=True):
    """How many times noisier than usual a row is: exp(x·θ + departures), times its weight's root to a power."""

    theta: Array
    departures: list[Departure]
    weight_power: float

    def of(self, block: Block) -> Array:
        log = block.x.times(self.theta) + self.weight_power * np.log(block.scaled_ones)
        for departure in self.departures:
            values = block.x.times(departure.theta)
            log += departure.effect * ~np.isclose(values, departure.usual, rtol=1e-9, atol=1e-12)
        factor: Array = np.exp(np.clip(log, 0, 30))
        return factor


class OutlierRule(Record, frozen=True):
    """A row outside any of the `windows` is set aside. The others have the weight of their scaled residual under
    `loss`, mixed with a share `clipped_share` of the weight of a residual clipped at `clip`."""

    scale: float
    loss: Loss | None = None  # None: full weight
    windows: tuple[Window, ...] = ()
    doubts: tuple[Window, ...] = ()  # a row outside these is kept, but may be an error
    noise: NoiseFactor | None = None  # residuals are divided by it
    exempt: tuple[float, ...] = ()  # values of y whose residuals are never held against them
    clipped_share: float = 0.0
    clip: float | None = None

    def keeps(self, block: Block) -> Array:
        if not (self.noise or self.exempt):
            return inside(self.windows, block)
        kept = inside((window for window in self.windows if not window.of_residual), block)
        for window in (window for window in self.windows if window.of_residual):
            kept &= window.holds(self._evened(block, window.values(block))) | self._is_exempt(block)
        return kept

    def is_doubtful(self, block: Block) -> Array:
        """Whether or not it is set aside."""
        return ~inside(self.doubts, block)

    def weights(self, block: Block, r: Array) -> Array:
        """Those of kept rows with residuals r, as shares of full weight."""
        if self.loss is None:
            return np.ones(r.shape)
        weight = self.loss.weight(self._evened(block, r) / self.scale)
        if not self.clipped_share:
            return weight
        clipped = 1.0 if self.clip is None else self.clip / np.maximum(np.abs(r), self.clip)
        return weight + self.clipped_share * (clipped - weight)

    def stands_out(self, r: Array, weight: Array) -> Array:
        """The outliers; with no loss, provided that together they `dominate`."""
        outlying: Array = weight < OUTLIER_WEIGHT if self.loss else (OUTLIER_SCALES * self.scale < np.abs(r).T).T
        return outlying

    def mapped(self, change: Callable[[Array], Array]) -> OutlierRule:
        """The same rule in other coordinates, to which `change` takes each θ."""
        windows = tuple(window.mapped(change) for window in self.windows)
        doubts = tuple(window.mapped(change) for window in self.doubts)
        noise = self.noise
        if noise:
            departures = [structs.replace(each, theta=change(each.theta)) for each in noise.departures]
            noise = NoiseFactor(change(noise.theta), departures, noise.weight_power)
        return structs.replace(self, windows=windows, doubts=doubts, noise=noise)

    def _evened(self, block: Block, r: Array) -> Array:
        return r / self.noise.of(block) if self.noise else r

    def _is_exempt(self, block: Block) -> Array | bool:
        if not self.exempt:
            return False
        return np.asarray(np.isclose(block.y[:, None], self.exempt, rtol=1e-12, atol=0).any(1))


# What the screen has found: sets of rows that are errors, and one that may be.

LIKELY = 0.5  # the probability from which rows are set aside
MOST_SWAY = 1.5  # that the errors allow for; more would make them far wider than MM's on plain textbook errors


class Finding(NamedTuple):
    """The rows outside a window may be errors."""

    window: Window
    probability: float
    points: dict[str, float]
    sway: float  # how far the rows would move the fit, squared, in standard errors a column

    @property
    def inflation(self) -> float:
        """What the chance that the rows are genuine adds to the fit's variance. A user who drops rows is sure."""
        return min(self.sway, MOST_SWAY) * (1 - self.probability) if self.probability >= LIKELY else 0.0


class Verdict(NamedTuple):
    errors: tuple[Finding, ...] = ()
    doubts: tuple[Finding, ...] = ()  # at most one

    @property
    def windows(self) -> tuple[Window, ...]:
        """Outside which rows are set aside."""
        return tuple(finding.window for finding in self.errors)

    @property
    def doubtful_windows(self) -> tuple[Window, ...]:
        return tuple(finding.window for finding in self.doubts)

    @property
    def inflation(self) -> float:
        """Of the fit's variance, for the chance that the rows set aside are genuine."""
        return 1 + sum(each.inflation for each in self.errors)

    def changed(self, change: Callable[[Window], Window]) -> Verdict:
        return Verdict(*(tuple(each._replace(window=change(each.window)) for each in part) for part in self))

    def dropping_doubts(self) -> Verdict:
        return Verdict(self.errors + self.doubts)
