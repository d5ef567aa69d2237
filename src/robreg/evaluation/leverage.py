"""Hat values among a table's rows, however many columns and absorbed levels the model has."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robreg import limits
from robreg.arrays import Array
from robreg.design.absorbed import EXPLAINED, AbsorbedGram, Crossings, level_totals
from robreg.design.block import Block
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import squared_row_norms


class LeverageSums(NamedTuple):
    """A row's leverage is that among the absorbed levels, plus that of what their effects leave of its features."""

    gram: Gram | None  # None: both the rows and the columns are too many
    crossings: Crossings | None = None
    totals: tuple[Array, ...] | None = None  # of the features, by level

    @classmethod
    def of(cls, block: Block, height: int) -> LeverageSums:
        """`height` is the number of rows in the whole table."""
        if min(height, block.x.width) > limits.GRAM_COLUMNS:
            return cls(None)
        if not block.x.absorbed:
            return cls(block.gram_among(height))
        return cls(block.gram(), Crossings.of(block), level_totals(block, [*block.x.dense().T]))

    def leverages(self) -> Callable[[Block], Array]:
        """NaN if they are unknown."""
        gram = self.gram
        if gram is None:
            return lambda block: np.full(len(block.y), np.nan)
        if self.crossings is None or self.totals is None:
            return lambda block: block.leverages(gram)
        absorbed = AbsorbedGram(self.crossings)
        effects = absorbed.solve(self.totals)
        within = gram.matrix - effects @ np.hstack(self.totals).T
        varies = np.flatnonzero(within.diagonal() > EXPLAINED * gram.diagonal())
        root = Gram(within).selected(varies).whitener
        among_levels = absorbed.leverages()

        def leverages(block: Block) -> Array:
            departures = block.x.dense().T - block.x.effects(effects)
            return block.at_weight(among_levels(block.x) + squared_row_norms(departures[varies].T @ root))

        return leverages
