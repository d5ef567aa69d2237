"""The coordinates that estimators work in: φ centred, scaled, without collinear columns, and well conditioned."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from robreg import limits
from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import SAFE_CONDITION, QRFactor, dependent_columns, independent_columns, tamed_weights
from robreg.numerics.lowrank import LowRank, Matrix
from robreg.numerics.scales import median

CONDITION_ROWS = 2000  # a sample of these is enough to show that a design is well conditioned


@dataclass(frozen=True)
class Coordinates:
    """x = ((φ − centre)/spread)[kept] · rotation."""

    spread: Array
    kept: list[int]
    rotation: Array | None = None
    collinear: dict[int, Array] = field(default_factory=dict)  # each column left out, as a combination of those kept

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
    middle = len(phi) // 2
    centre = np.partition(phi, middle, axis=0)[middle] * intercept
    centre[:intercept] = 0
    deviation = np.abs(phi - centre)
    spread = np.partition(deviation, middle, axis=0)[middle]
    for j in np.flatnonzero((spread == 0) & deviation.any(0)):  # mostly one value
        departures = np.sort(deviation[deviation[:, j] > 0, j])
        spread[j] = departures[(len(departures) - 1) // 2]
    spread = np.where(spread > 1 / limits.MAGNITUDE, spread, 1)
    return centre, 2 ** np.round(np.log2(spread))  # dividing by these is exact


def conditioned(design: Design, coordinates: Coordinates) -> tuple[Design, Coordinates]:
    """Without the columns that are combinations of earlier ones; and rotated, if a Gram matrix would not be safe.

    Wild rows are shrunk first: that leaves the rank as it is, and they could drown the others.
    """
    sample = design.sample(CONDITION_ROWS)
    tamed = partial(_tamed, usual=median(sample.squared_lengths()))
    safe = _safe_condition(design)
    if tamed(sample).gram().condition() < safe:
        return design, coordinates
    if design.columns.has_many_levels:  # from the Gram matrix, which costs no levels² for each row
        gram = design.view(tamed).gram
        kept, collinear = dependent_columns(gram.null_space(), np.sqrt(gram.diagonal()))
        gram = gram.selected(np.array(kept, int))
    else:
        r = _qr_factor(design.view(tamed))
        kept, collinear = independent_columns(r)
        gram = Gram(r[:, kept].T @ r[:, kept])
    coordinates = replace(coordinates, kept=kept, collinear=collinear)
    if collinear:
        design = _with_columns(design, kept)
    if not kept or gram.condition() < safe:
        return design, coordinates
    return rotated(design, coordinates, _preconditioner(_qr_factor(design.view(tamed)), design.rows, design.intercept))


def _tamed(block: Block, usual: float) -> Block:
    return block._replace(counts=(block.counts > 0) * tamed_weights(block.squared_lengths(), usual))


def conditioned_on_all_rows(design: Design, coordinates: Coordinates) -> tuple[Design, Coordinates]:
    """For a method that heeds wild rows, which make its problem itself ill-conditioned."""
    if design.gram.condition() <= _safe_condition(design):
        return design, coordinates
    return rotated(design, coordinates, _preconditioner(_qr_factor(design), design.n, design.intercept))


def rotated(design: Design, coordinates: Coordinates, rotation: Array) -> tuple[Design, Coordinates]:
    blocks = design.blocks.derive(lambda block: [block.transformed(rotation)])
    columns = design.columns.rotated(rotation)
    design = replace(design.with_blocks(blocks, design.rows), p=rotation.shape[1], columns=columns, known_n=design.n)
    whole = rotation if coordinates.rotation is None else coordinates.rotation @ rotation
    return design, replace(coordinates, rotation=whole)


def _with_columns(design: Design, kept: list[int]) -> Design:
    blocks = design.blocks.derive(lambda block: [block.selected(kept)])
    columns = design.columns.selected(kept)
    return replace(design.with_blocks(blocks, design.rows), p=len(kept), columns=columns, known_n=design.n)


def _safe_condition(design: Design) -> float:
    """A rotation would spread the codes of many levels over all their columns, so there it is a last resort."""
    return SAFE_CONDITION**2 / 10 if design.columns.has_many_levels else SAFE_CONDITION


def _qr_factor(design: Design) -> Array:
    return design.reduce(lambda block: QRFactor.of(block.x.scaled(block.scaled(np.sqrt(block.counts))).dense())).r


def _preconditioner(r: Array, n: float, intercept: bool) -> Array:
    """R⁻¹, scaled to give columns of unit size. It is triangular, so the intercept stays the first column."""
    rotation: Array = np.linalg.inv(r) * np.sqrt(n)
    if intercept:
        rotation[:, 0] = np.eye(len(r))[0]
    return rotation
