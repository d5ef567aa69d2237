"""The state of the default's screen and blend, and its translation into an outlier rule."""

import numpy as np
from msgspec import Struct

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.outlier_rule import Departure, NoiseFactor, OutlierRule, Window
from robreg.numerics.losses import Loss
from robreg.numerics.scales import order_statistic


class Box(Struct, frozen=True):
    """Rows whose continuous predictors all lie within `limit` spreads of their centres."""

    columns: list[int]
    centre: Array
    spread: Array
    limit: float = 0.0

    @classmethod
    def learn(cls, design: Design) -> "Box":
        """The spread is that of the nearest 65% of the rows, and σ for a Gaussian."""
        sample = design.sample(1000)
        half = sample.counts.sum() / 2
        centre = order_statistic(sample.x.dense().T, sample.counts, half)
        deviation = np.abs(sample.x.dense().T - centre[:, None])
        columns = np.flatnonzero((deviation > 0) @ sample.counts > 1.1 * half)
        columns = columns[columns >= design.intercept]
        return cls(
            columns.tolist(), centre[columns], order_statistic(deviation[columns], sample.counts, 1.3 * half) / 0.9346
        )

    def apply(self, block: Block) -> Block:
        return block.weighted(self.holds(block))

    def holds(self, block: Block) -> Array:
        return self.reach(block) < self.limit

    def reach(self, block: Block) -> Array:
        """Each row's greatest distance from a centre, in spreads."""
        reach = np.zeros(len(block.y))
        for j, centre, spread in zip(self.columns, self.centre, self.spread, strict=True):
            distance = np.abs(block.x.dense()[:, j] - centre)
            distance *= 1 / spread
            np.maximum(reach, distance, out=reach)
        return reach


class Noise(Struct, frozen=True):
    """How many times noisier than usual a row is, judged only by traits that a gross error does not change: its
    levels, whether a mostly constant column departs from its usual value, and its weight."""

    by_level: Array  # the logarithm is x·by_level, with zeros for the other columns
    sparse: list[tuple[int, float, float]]  # a column, its usual value, and what a departure adds
    by_weight: float

    def of(self, block: Block) -> Array:
        log = block.x.dense() @ self.by_level / block.sqrt_weight
        for j, usual, effect in self.sparse:
            log += effect * ~np.isclose(block.x.dense()[:, j] / block.sqrt_weight, usual, rtol=1e-9, atol=1e-12)
        factor: Array = np.exp(
            np.clip(log + self.by_weight * np.log(block.sqrt_weight) if self.by_weight else log, 0, 30)
        )
        return factor


class Screen(Struct, frozen=True):
    """Keeps the rows whose residuals from the fit θ lie between `low` and `high` scales."""

    theta: Array
    scale: float
    low: float | None = None
    high: float | None = None
    noise: Noise | None = None
    masses: tuple[float, ...] = ()  # values of y so common that they are never errors
    box: Box | None = None

    def spread(self, block: Block) -> Array | float:
        return 1.0 if self.noise is None else self.noise.of(block)

    def scaled(self, block: Block) -> Array:
        return block.residuals(self.theta) / (self.scale * self.spread(block))

    def is_mass(self, block: Block) -> Array:
        found = np.zeros(len(block.y), bool)
        for value in self.masses:
            found |= np.abs(block.y / block.sqrt_weight - value) <= 1e-12 * abs(value)
        return found

    @property
    def is_open(self) -> bool:
        return self.low is None and self.high is None and self.box is None

    def keeps(self, block: Block) -> Array:
        kept = np.ones(len(block.y), bool)
        if self.low is not None or self.high is not None:
            u = self.scaled(block)
            kept = (u > (self.low or -np.inf)) & (u < (self.high or np.inf)) | self.is_mass(block)
        return kept if self.box is None else kept & self.box.holds(block)

    def apply(self, block: Block) -> Block:
        return block if self.is_open else block.weighted(self.keeps(block))


class Weighting(Struct, frozen=True):
    """The weight under `loss`, mixed with a share `toward_mean` of the weight of a residual clipped at `clip`;
    and zero outside `screen`. With no loss, every row kept has full weight."""

    scale: float
    loss: Loss | None = None
    toward_mean: float = 0.0
    clip: float | None = None
    screen: Screen | None = None

    def of(self, block: Block, r: Array) -> Array:
        """The weights of kept rows with residuals r."""
        if self.loss is None:
            return np.ones(len(r))
        weight = self.loss.weight(r / (self.scale * (self.screen.spread(block) if self.screen else 1)))
        clipped = 1.0 if self.clip is None else self.clip / np.maximum(np.abs(r), self.clip)
        return weight + self.toward_mean * (clipped - weight) if self.toward_mean else weight

    def rule(self) -> OutlierRule:
        screen, windows, noise = self.screen, [], None
        assert screen is not None
        unit = np.eye(len(screen.theta))
        if screen.low is not None or screen.high is not None:
            low, high = (end and end * screen.scale for end in (screen.low, screen.high))
            windows.append(Window(screen.theta, True, True, low, high))
        if box := screen.box:
            for j, centre, reach in zip(
                box.columns, box.centre.tolist(), (box.spread * box.limit).tolist(), strict=True
            ):
                windows.append(Window(unit[j], False, True, centre - reach, centre + reach))
        if screen.noise:
            departures = [Departure(unit[j], usual, effect) for j, usual, effect in screen.noise.sparse]
            noise = NoiseFactor(screen.noise.by_level, departures, screen.noise.by_weight)
        return OutlierRule(self.scale, self.loss, tuple(windows), noise, screen.masses, self.toward_mean, self.clip)
