"""Coordinates that are safe to compute in: scaled, free of collinear columns, well conditioned, and not too many."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from robreg import limits
from robreg.design.block import Block
from robreg.design.matrix import FeatureMatrix
from robreg.design.problem import Columns, Problem
from robreg.numerics.gram import Gram, orthonormal_basis
from robreg.numerics.linalg import (
    SAFE_CONDITION,
    QRFactor,
    dependent_columns,
    independent_columns,
    length_capping_weights,
)
from robreg.numerics.scales import median
from robreg.types import Array


def centre_and_spread(phi: Array, intercept: bool) -> tuple[Array, Array]:
    """Of a sample's columns, by medians: a gross error must not cost the other rows their digits."""
    columns = phi.mT
    middle = columns.shape[-1] // 2
    centre = np.partition(columns, middle)[..., middle] * intercept
    centre[..., :intercept] = 0
    deviation = abs(columns - np.expand_dims(centre, -1))
    spread = np.partition(deviation, middle)[..., middle]
    for j in zip(*((spread == 0) & deviation.any(-1)).nonzero(), strict=True):  # mostly one value
        departures = np.sort(deviation[j][deviation[j] > 0])
        spread[j] = departures[(len(departures) - 1) // 2]
    spread = np.where(spread > 1 / limits.MAGNITUDE, spread, 1)
    return centre, 2 ** np.round(np.log2(spread))  # dividing by these is exact


FAR_APART = 300  # times the usual root of a weight
CONDITION_ROWS = 2000  # a sample of these is enough to show that a design is well conditioned


def conditioned(problem: Problem) -> Problem:
    """Without the columns that are combinations of earlier ones; and rotated, if a Gram matrix would not be safe.

    Wild rows are shrunk first: that leaves the rank as it is, and they could drown the others.
    """
    sample = problem.sample(CONDITION_ROWS)
    capped = partial(_length_capped, usual=median(sample.squared_lengths()))
    safe = _safe_condition(problem)
    if capped(sample).gram().condition() < safe:
        return problem
    if problem.columns.has_many_levels:  # from the Gram matrix, which costs no levels² for each row
        gram = problem.view(capped).gram
        kept, collinear = dependent_columns(gram.null_space(), np.sqrt(gram.diagonal()))
        gram = gram.selected(np.array(kept, int))
    else:
        r = _qr_factor(problem.view(capped))
        kept, collinear = independent_columns(r)
        gram = Gram(r[:, kept].T @ r[:, kept])
    if collinear:
        problem = with_columns(problem, kept, collinear)
    if not kept or gram.condition() < safe:
        return problem
    return rotated(problem, _preconditioner(_qr_factor(problem.view(capped)), problem.rows, problem.intercept))


def _length_capped(block: Block, usual: float) -> Block:
    return block._replace(counts=(block.counts > 0) * length_capping_weights(block.squared_lengths(), usual))


def conditioned_on_all_rows(problem: Problem) -> Problem:
    """For a method that heeds wild rows, which make its problem itself ill-conditioned."""
    if problem.gram.condition() <= _safe_condition(problem):
        return problem
    return rotated(problem, _preconditioner(_qr_factor(problem), problem.n, problem.intercept))


def rotated(problem: Problem, rotation: Array) -> Problem:
    before = problem.coordinates.rotation
    coordinates = replace(problem.coordinates, rotation=rotation if before is None else before @ rotation)
    return problem.derived(partial(Block.transformed, matrix=rotation), coordinates=coordinates)


def with_columns(problem: Problem, kept: list[int], collinear: dict[int, Array]) -> Problem:
    coordinates = replace(problem.coordinates, kept=kept, collinear=collinear)
    columns = problem.columns.selected(kept)
    return problem.derived(partial(Block.selected, columns=kept), coordinates=coordinates, columns=columns)


def _safe_condition(problem: Problem) -> float:
    """A rotation would spread the codes of many levels over all their columns, so there it is a last resort. But a
    sandwich squares the weights, and loses its digits if they are far apart."""
    if not problem.columns.has_many_levels:
        return SAFE_CONDITION
    sqrt_weights = problem.sample().scaled_ones
    return SAFE_CONDITION if sqrt_weights.max() > FAR_APART * median(sqrt_weights) else SAFE_CONDITION**2 / 10


def _qr_factor(problem: Problem) -> Array:
    return problem.reduce(lambda block: QRFactor.of(block.gram_root())).r


def _preconditioner(r: Array, n: float, intercept: bool) -> Array:
    """R⁻¹, scaled to give columns of unit size. It is triangular, so the intercept stays the first column."""
    rotation: Array = np.linalg.inv(r) * np.sqrt(n)
    if intercept:
        rotation[:, 0] = np.eye(len(r))[0]
    return rotation


# The few directions of a wide problem in which a penalised fit lies.


@dataclass(frozen=True)
class Subspace:
    """Its columns are x[kept]·rotation, and the penalty is the same on `sizes` times their coefficients."""

    kept: list[int]
    sizes: Array
    rotation: Array | None = None
    wide_sizes: Array | None = None  # those before the rotation

    @classmethod
    def of_columns(cls, chosen: Array, sizes: Array) -> Subspace:
        return cls(np.flatnonzero(chosen).tolist(), sizes[chosen])

    @classmethod
    def of_rows(cls, rows: Block, sizes: Array, carried: Sequence[Array] = ()) -> Subspace:
        """Under an l2 penalty the fit is a combination of the standardised rows, whatever the loss. The subspace
        holds each θ of `carried` too."""
        free = int(sizes[0] == 0)  # the intercept
        spanning = (rows.scaled_x.dense()[:, free:] / sizes[free:]).T
        if carried:
            spanning = np.c_[spanning, (np.array(carried) * sizes)[:, free:].T]
        basis = orthonormal_basis(spanning)
        rotation = np.zeros((len(sizes), free + basis.shape[1]))
        rotation[:free, :free] = 1
        np.divide(basis, sizes[free:, None], out=rotation[free:, free:])
        return cls([*range(len(sizes))], np.r_[np.zeros(free), np.ones(basis.shape[1])], rotation, sizes)

    def block(self, wide: Block) -> Block:
        x = wide.x.selected(self.kept) if self.rotation is None else wide.x.transformed(self.rotation)
        return wide._replace(x=FeatureMatrix(x.dense()))

    def problem(self, wide: Problem) -> Problem:
        """In memory, with the rows that count."""
        kept = np.array(wide.coordinates.kept)[self.kept].tolist()
        coordinates = replace(wide.coordinates, kept=kept, rotation=self.rotation)
        return wide.with_block(self.block(wide.sample()), coordinates=coordinates, columns=Columns())

    def narrowed(self, theta: Array) -> Array:
        """The coordinates of a wide θ that lies in the subspace."""
        if self.rotation is None or self.wide_sizes is None:
            return theta[self.kept]
        coordinates: Array = theta * np.where(self.wide_sizes > 0, np.square(self.wide_sizes), 1) @ self.rotation
        return coordinates

    def widened(self, theta: Array, p: int) -> Array:
        wide = np.zeros(p)
        wide[self.kept] = theta if self.rotation is None else self.rotation @ theta
        return wide
