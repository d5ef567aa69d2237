"""The coordinates that estimators work in: φ centred, scaled, without collinear columns, and well conditioned."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from robreg import limits
from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.numerics.linalg import (
    SAFE_CONDITION,
    QRFactor,
    condition,
    independent_columns,
    squared_row_norms,
    tamed_weights,
    transformed,
)


class Coordinates(Struct, frozen=True):
    """x = ((φ − centre)/spread)[kept] · rotation, and the response less `level`."""

    centre: Array
    spread: Array
    level: float
    kept: list[int]
    rotation: Array | None = None

    @classmethod
    def learn(cls, phi: Array, y: Array, intercept: bool) -> "Coordinates":
        """From a sample, by medians: a gross error must not cost the other rows their digits."""
        middle = len(y) // 2
        centre = np.partition(phi, middle, axis=0)[middle] * intercept
        centre[:intercept] = 0
        deviation = np.abs(phi - centre)
        spread = np.partition(deviation, middle, axis=0)[middle]
        for j in np.flatnonzero((spread == 0) & deviation.any(0)):  # mostly one value
            departures = np.sort(deviation[deviation[:, j] > 0, j])
            spread[j] = departures[(len(departures) - 1) // 2]
        spread = 2 ** np.round(
            np.log2(np.where(spread > 1 / limits.MAGNITUDE, spread, 1))
        )  # dividing by these is exact
        return cls(centre, spread, float(np.partition(y, middle)[middle]) * intercept, [*range(len(centre))])

    @property
    def width(self) -> int:
        return len(self.kept) if self.rotation is None else self.rotation.shape[1]

    def x(self, phi: Array) -> Array:
        """φ is overwritten."""
        phi -= self.centre
        phi *= 1 / self.spread
        x = phi if len(self.kept) == len(self.centre) else phi.T[self.kept].T
        return x if self.rotation is None else transformed(x, self.rotation)

    def slopes(self, theta: Array) -> Array:
        """The coefficients of φ − centre that match θ, which is (p,) or (p, k)."""
        slopes = np.zeros((len(self.centre), *theta.shape[1:]))
        slopes[self.kept] = theta if self.rotation is None else self.rotation @ theta
        scaled: Array = (slopes.T / self.spread).T
        return scaled

    def rotated(self, rotation: Array) -> "Coordinates":
        return replace(self, rotation=rotation if self.rotation is None else self.rotation @ rotation)


def conditioned(design: Design, coordinates: Coordinates) -> tuple[Coordinates, dict[int, Array]]:
    """Coordinates without the columns that are combinations of earlier ones, which are returned with what makes
    each; and turned, if need be, so that a Gram matrix is safe.

    Wild rows are shrunk first: that leaves the rank as it is, and they could drown the others.
    """

    def tamed(block: Block) -> Block:
        return block._replace(counts=(block.counts > 0) * tamed_weights(block.x, typical))

    sample = design.sample(2000)
    typical = float(np.median(squared_row_norms(sample.x)))
    if condition(tamed(sample).moments()[0]) < SAFE_CONDITION:
        return coordinates, {}
    r = triangle(design.view(tamed))
    kept, collinear = independent_columns(r)
    coordinates, r = replace(coordinates, kept=kept), QRFactor.of(r[:, kept]).r
    if not kept or condition(r.T @ r) < SAFE_CONDITION:
        return coordinates, collinear
    return coordinates.rotated(preconditioner(r, design.rows, design.intercept)), collinear


def triangle(design: Design) -> Array:
    """R of the QR factorisation of the weighted rows."""
    return design.reduce(lambda block: QRFactor.of(block.x * np.sqrt(block.counts)[:, None])).r


def preconditioner(r: Array, n: float, intercept: bool) -> Array:
    """R⁻¹, scaled to give columns of unit size. It is triangular, so the intercept stays the first column."""
    rotation: Array = np.linalg.inv(r) * np.sqrt(n)
    if intercept:
        rotation[:, 0] = np.eye(len(r))[0]
    return rotation
