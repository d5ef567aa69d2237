"""The three operations through which every estimator sees its data: reduce, collect and sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block, draws
from robreg.numerics.linalg import squared_row_norms, transformed, whitener
from robreg.numerics.scales import order_statistic, quantiles
from robreg.stores.local import LocalStore
from robreg.stores.store import Store

R = TypeVar("R")

SAMPLE = 10_000
ROWS_PER_COLUMN = 30  # in a sample, at the least
ROWS_PER_RARE_LEVEL = 10
THIN = 0.25  # a row with more leverage in a sample has a direction almost to itself


@dataclass(frozen=True)
class Design:
    """Rows (x, y, w). With an intercept, it is column 0."""

    blocks: Store[Block]
    rows: int  # an upper limit, in a view that leaves rows out
    p: int
    intercept: bool
    zero_tolerance: float  # a residual this small is rounding error
    seed: int = 0
    count: float | None = None  # `n`, if it is known beforehand
    parent: tuple["Design", Callable[[Block], Block]] | None = None  # a view's samples are its parent's, changed

    @classmethod
    def of(cls, block: Block, intercept: bool = True, tiny: float = 1e-12, seed: int = 0) -> "Design":
        return cls(LocalStore([block]), len(block.y), block.x.shape[1], intercept, tiny, seed)

    def reduce(self, summarise: Callable[[Block], R]) -> R:
        """Applies `summarise` to every block, and merges the small results."""
        return self.blocks.reduce(summarise)

    def collect(self, condition: Callable[[Block], Array]) -> Block:
        """The few rows that meet a condition."""
        return Block.join(self.reduce(lambda block: [block.take(condition(block) & (block.counts > 0))]))

    def sample(self, size: int = SAMPLE) -> Block:
        """About `size` rows (more if there are many columns), or all of a small table, in an order of their own."""
        size = SAMPLE if 1.2 * self._enlarged(size) >= self.rows else size
        if size not in self._samples:
            self._samples[size] = self._new_sample(size)
        return self._samples[size]

    def own_sample(self) -> Block:
        """A sample drawn afresh, for a view that keeps so few rows that its parent's would hold hardly any."""
        rows = self.reduce(lambda block: np.count_nonzero(block.counts))
        return replace(self, rows=max(int(rows), 1), parent=None).sample()

    def view(self, change: Callable[[Block], Block]) -> "Design":
        """The same rows, changed on the fly."""
        return replace(self, blocks=self.blocks.view(change), count=None, parent=(self, change))

    def holding(self, block: Block) -> "Design":
        """A design like this one, of other rows."""
        return Design.of(block, self.intercept, self.zero_tolerance, self.seed)

    def stages(self, small: float, large: float) -> list[tuple["Design", float]]:
        """For an iterative fit: the rows to run it on, and a tolerance for each. A large table's sample goes first."""
        return [(self, small)] if self.is_small else [(self.holding(self.sample()), max(large, 0.3)), (self, large)]

    @property
    def is_small(self) -> bool:
        """Whether the sample is the whole table."""
        return self.rows <= 1.2 * self._enlarged(SAMPLE)

    @cached_property
    def n(self) -> float:
        """The number of rows, each as often as it counts."""
        return self.count or self.reduce(lambda block: float(block.counts.sum()))

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The means of x xᵀ and of y x."""
        return self.remember(*self.reduce(lambda block: (block.moments(), float(block.counts.sum()))))

    def remember(self, sums: tuple[Array, Array], n: float) -> tuple[Array, Array]:
        """Takes `moments` and `n` from a pass that had other work too, which saves theirs."""
        self.__dict__.update(n=float(n), moments=(sums[0] / n, sums[1] / n))
        return self.moments

    @property
    def gram(self) -> Array:
        """Q, the mean of x xᵀ."""
        return self.moments[0]

    def ranked(self, values: Callable[[Block], Array], *ranks: float) -> list[float]:
        """The exact order statistics of a value of each row: a bracket from the sample, then one collect."""
        sample = self.sample()
        known = values(sample)
        if self.is_small:
            return [float(order_statistic(known, sample.counts, rank)) for rank in ranks]
        margin = 2 * float(np.linalg.norm(sample.counts) / sample.counts.sum())  # four standard errors of a level
        while True:
            levels = np.array([min(ranks) / self.n - margin, max(ranks) / self.n + margin])
            low, high = np.where(np.abs(levels - 0.5) < 0.5, quantiles(known, sample.counts, levels), [-np.inf, np.inf])
            below, at_low, at_high, inside = self.reduce(_bracketed(values, low, high))
            found, w = np.hstack([[[low, high], [at_low, at_high]], *inside])
            if below < min(ranks) and max(ranks) <= below + w.sum() * (1 + 1e-12) + 1e-9 * self.n:
                return list(quantiles(found, w, (np.array(ranks) - below) / w.sum()))
            margin *= 4

    @cached_property
    def _samples(self) -> dict[int, Block]:
        return {}

    def _enlarged(self, size: int) -> int:
        return max(size, min(ROWS_PER_COLUMN, size // 100) * self.p)

    def _new_sample(self, size: int) -> Block:
        if self.parent:
            sample = self.parent[1](self.parent[0].sample(size))
            return sample if sample.counts.all() else sample.take(sample.counts > 0)
        if size < SAMPLE:
            rows, leverage = self._distinct_sample
            rate = self._enlarged(size) / len(rows.y)
            if 1.2 * rate >= 1:
                return rows
            chance = _chances(rows.counts / rows.counts.mean(), leverage, rate)
            return rows.weighted(rate / chance).take(draws(np.arange(len(chance)), self.seed, size) < chance)
        sample = self.collect(lambda block: block.counts > 0) if self.is_small else self._large_sample(size)
        return sample.sorted()  # so that random starts ignore the rows' order

    @cached_property
    def _distinct_sample(self) -> tuple[Block, Array]:
        """Smaller samples are drawn from these by position, so neither order nor copies matter. And their leverages."""
        rows = self.sample().distinct()
        return rows, _leverage(rows, whitener(rows.moments()[0]))

    def _large_sample(self, size: int) -> Block:
        """A plain one, unless that leaves a direction with hardly a row, as a rare level does."""
        seed, rate, mean_count = self.seed, self._enlarged(size) / self.rows, self.n / self.rows

        def drawn(block: Block, leverage: Array | float) -> list[Block]:
            chance = _chances(block.counts / mean_count, leverage, rate)
            return [block.weighted(rate / chance).take((draws(block.row, seed, size) < chance) & (block.counts > 0))]

        plain = Block.join(self.reduce(lambda block: drawn(block, 0.0)))
        white = whitener(plain.moments()[0])
        if white.shape[1] == self.p and _leverage(plain, white).max(initial=1e-9) < THIN:
            return plain
        white = whitener(self.gram * self.n)
        return Block.join(self.reduce(lambda block: drawn(block, _leverage(block, white))))


def _leverage(block: Block, white: Array) -> Array:
    return block.counts * squared_row_norms(transformed(block.x, white))


def _chances(relative_count: Array, leverage: Array | float, rate: float) -> Array:
    """Of being drawn: `rate`, or more for a row that counts for many or would have a direction almost to itself."""
    needed = np.where(leverage > THIN * rate, ROWS_PER_RARE_LEVEL * leverage, 0)
    chance: Array = np.clip(np.maximum(rate * relative_count, needed), rate, 1)
    return chance


def _bracketed(
    values: Callable[[Block], Array], low: float, high: float
) -> Callable[[Block], tuple[float, float, float, list[Array]]]:
    """The weight below the bracket and on its two ends, where ties may pile up, and the values strictly inside."""

    def summarise(block: Block) -> tuple[float, float, float, list[Array]]:
        v, w = values(block), block.counts
        below = v < low
        near = np.flatnonzero(~below & (v <= high))
        under, v, w = w @ below, v[near], w[near]
        inside = (v > low) & (v < high)
        return float(under), w[v == low].sum(), w[(v == high) & (v > low)].sum(), [np.array([v[inside], w[inside]])]

    return summarise
