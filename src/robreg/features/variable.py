"""A column, perhaps transformed, and what the training rows show about such variables."""

from dataclasses import dataclass

import numpy as np

from robreg import limits
from robreg.arrays import Array
from robreg.numerics.scales import interpolated_quantiles, systematic_sample
from robreg.record import Record
from robreg.tables.rows import Rows

TRANSFORMS = {"log": np.log, "log10": np.log10, "log1p": np.log1p, "sqrt": np.sqrt, "exp": np.exp, "abs": np.abs}


class Variable(Record, frozen=True):
    column: str
    transforms: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        name = self.column
        for transform in self.transforms:
            name = f"{transform}({name})"
        return name

    def values(self, rows: Rows) -> Array:
        """NaN where a transform is undefined or overflows."""
        values = rows.numbers[self.column]
        for transform in self.transforms:
            with np.errstate(all="ignore"):
                values = TRANSFORMS[transform](values)
            values[np.abs(values) > limits.MAGNITUDE] = np.nan
        return values


@dataclass(frozen=True)
class Profile:
    """What a term may learn from."""

    sample: Rows
    counts: Array  # of the sample's rows
    ranges: dict[str, tuple[float, float]]  # of each variable, over all rows
    levels: dict[str, list[str]]  # of each text column, sorted
    seed: int
    absorbed: tuple[str, ...] = ()  # the text columns whose levels are not listed

    def spaced(self, x: Variable, most: int) -> Rows:
        """Rows at even steps through x's distribution, so the same ones in any order and however copies are given."""
        return self.sample.take(systematic_sample(x.values(self.sample), self.counts, most))

    def quantiles(self, x: Variable, probabilities: Array | list[float]) -> Array:
        return interpolated_quantiles(x.values(self.sample), self.counts, np.asarray(probabilities))
