"""The few directions of a wide design in which a penalised fit lies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.columns import Columns
from robreg.design.matrix import FeatureMatrix
from robreg.design.problem import Problem
from robreg.numerics.gram import orthonormal_basis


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
