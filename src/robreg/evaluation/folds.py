"""Which rows each fold of `compare` holds out, and which it trains on."""

from dataclasses import dataclass

import numpy as np

from robreg.arrays import Array
from robreg.design.draws import draws
from robreg.design.draws import folds as fold_numbers
from robreg.errors import DataError
from robreg.stores.store import Store
from robreg.tables.rows import Rows

SAMPLED_TIMES = 10**6  # of which the periods' boundaries are quantiles


@dataclass(frozen=True)
class RandomFolds:
    """A cluster stays in one fold."""

    count: int
    seed: int
    cluster: str | None

    def of(self, rows: Rows) -> Array:
        return fold_numbers(rows.keys[self.cluster] if self.cluster else rows.row, self.seed, self.count)

    def training(self, rows: Rows, fold: int) -> Rows:
        return rows.take(self.of(rows) != fold)


@dataclass(frozen=True)
class ForwardFolds:
    """Each fold is a period, predicted from the rows before it. The earliest period is fold −1, and never held out."""

    time: str
    starts: Array

    @classmethod
    def cut(cls, store: Store[Rows], height: int, time: str, most: int) -> ForwardFolds:
        """Periods of about equal rows. Rows of one time stay together, so few times give fewer than `most` folds."""
        rate = SAMPLED_TIMES / height
        sample = store.reduce(lambda rows: [rows.numbers[time][draws(rows.row, 0, 4) < rate]])
        times, counts = np.unique(np.concatenate(sample), return_counts=True)
        if len(times) < 2:
            raise DataError("--time needs at least two different times, so that later rows can be held out.")
        share_before = np.cumsum(counts)[:-1] / counts.sum()
        nearest = [np.abs(share_before - k / (most + 1)).argmin() for k in range(1, most + 1)]
        return cls(time, times[1:][np.unique(nearest)])

    @property
    def count(self) -> int:
        return len(self.starts)

    def of(self, rows: Rows) -> Array:
        return np.searchsorted(self.starts, rows.numbers[self.time], side="right") - 1

    def training(self, rows: Rows, fold: int) -> Rows:
        return rows.take(self.of(rows) < fold)


Folds = RandomFolds | ForwardFolds
