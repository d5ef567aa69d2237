"""The coordinates that estimators work in: φ centred, scaled, without collinear columns, and well conditioned."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from robreg import limits
from robreg.arrays import Array
from robreg.design.block import Block
from robreg.numerics.lowrank import LowRank, Matrix


@dataclass(frozen=True)
class Coordinates:
    """x = ((φ − centre)/spread)[kept] · rotation."""

    spread: Array
    kept: list[int]
    rotation: Array | None = None
    collinear: dict[int, Array] = field(default_factory=dict)  # each column left out, as a combination of those kept

    @classmethod
    def scaling(cls, spread: Array) -> Coordinates:
        return cls(spread, [*range(len(spread))])

    @property
    def p(self) -> int:
        return len(self.kept) if self.rotation is None else self.rotation.shape[1]

    @cached_property
    def unrotation(self) -> Array:
        return np.eye(self.p) if self.rotation is None else np.linalg.inv(self.rotation)

    def unrotated(self, block: Block) -> Block:
        """With each column one feature again."""
        return block if self.rotation is None else block.transformed(self.unrotation)

    def unit_vector(self, column: int) -> Array:
        """The θ for which x·θ is that one of the kept features."""
        return np.eye(1, self.p, column)[0] if self.rotation is None else self.unrotation[:, column]

    def slopes(self, theta: Array) -> Array:
        """The coefficients of φ − centre that match θ, which is (p,) or (p, k)."""
        slopes = np.zeros((len(self.spread), *theta.shape[1:]))
        slopes[self.kept] = theta if self.rotation is None else self.rotation @ theta
        slopes.T[...] /= self.spread
        return slopes

    def covariance(self, of_theta: Matrix) -> Matrix:
        """That of the slopes."""
        if isinstance(of_theta, LowRank) and self.rotation is None:
            return LowRank(self.slopes(of_theta.d) / self.spread, *map(self.slopes, (of_theta.left, of_theta.right)))
        return self.slopes(self.slopes(np.asarray(of_theta)).T)

    def null_space(self) -> Array:
        """For each column left out, a column of slopes that give every row a prediction of zero."""
        null = np.zeros((len(self.spread), len(self.collinear)))
        for k, (column, combination) in enumerate(self.collinear.items()):
            null[column, k] = 1
            null[self.kept, k] = -combination
        slopes: Array = null / self.spread[:, None]
        return slopes


def centre_and_spread(phi: Array, intercept: bool) -> tuple[Array, Array]:
    """Of a sample's columns, by medians: a gross error must not cost the other rows their digits."""
    columns = phi.mT
    middle = columns.shape[-1] // 2
    centre = np.partition(columns, middle)[..., middle] * intercept
    centre[..., :intercept] = 0
    deviation = np.abs(columns - centre[..., None])
    spread = np.partition(deviation, middle)[..., middle]
    for j in zip(*((spread == 0) & deviation.any(-1)).nonzero(), strict=True):  # mostly one value
        departures = np.sort(deviation[j][deviation[j] > 0])
        spread[j] = departures[(len(departures) - 1) // 2]
    spread = np.where(spread > 1 / limits.MAGNITUDE, spread, 1)
    return centre, 2 ** np.round(np.log2(spread))  # dividing by these is exact
