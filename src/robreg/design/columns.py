"""What an estimator is told about the columns of its design."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.matrix import FeatureMatrix


@dataclass(frozen=True)
class Absorbed:
    """What absorbing some categories has taken out of the rows."""

    response: Array  # the effects that were taken off y
    dimension: int  # how many effects the rows tell apart, beside the intercept
    df: int  # how many of them the standard errors count
    leverages: Callable[[FeatureMatrix], Array] | None = None  # what the effects add, if the errors need it


@dataclass(frozen=True)
class Columns:
    """Positions are those before any rotation, when each column was still one feature."""

    indicators: tuple[int, ...] = ()  # those that mark a level, or otherwise take just two values
    measurements: tuple[int, ...] = ()  # those that are a numeric variable itself
    has_many_levels: bool = False  # so that rows × columns² is too much work
    absorbed: Absorbed | None = None

    def selected(self, kept: list[int] | Array) -> Columns:
        def positions(columns: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(np.flatnonzero(np.isin(kept, columns)).tolist())

        return replace(self, indicators=positions(self.indicators), measurements=positions(self.measurements))

    def response(self, block: Block) -> Array:
        """As it was before any effects were absorbed."""
        return block.y if self.absorbed is None else block.y + block.x.effects(self.absorbed.response)
