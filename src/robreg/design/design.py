"""The three operations through which every estimator sees its data: reduce, collect and sample."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block, CrossProducts
from robreg.design.columns import Columns
from robreg.design.sampling import NEARLY_ALL, SAMPLE_ROWS, large_sample, leverages, sample_size, subsample
from robreg.numerics.gram import Gram
from robreg.stores.local import LocalStore
from robreg.stores.store import Store


@dataclass(frozen=True)
class Design:
    """The rows of one fit, wherever they are stored. With an intercept, it is column 0."""

    blocks: Store[Block]
    rows: int  # an upper limit, in a view that leaves rows out
    p: int
    intercept: bool = True
    zero_tolerance: float = 1e-12  # a residual this small is rounding error
    seed: int = 0
    columns: Columns = field(default_factory=Columns)
    known_n: float | None = None
    known_products: CrossProducts | None = None
    parent: tuple[Design, Callable[[Block], Block]] | None = None  # a view's samples are its parent's, changed
    samples: dict[int, Block] = field(default_factory=dict)  # those drawn so far, by size

    def reduce[R](self, summarise: Callable[[Block], R]) -> R:
        """Applies `summarise` to every block, and merges the small results."""
        return self.blocks.reduce(summarise)

    def collect(self, condition: Callable[[Block], Array]) -> Block:
        """The few rows that meet a condition."""
        return Block.join(self.reduce(lambda block: [block.take(condition(block) & (block.counts > 0))]))

    def sample(self, size: int = SAMPLE_ROWS) -> Block:
        """About `size` rows (more if there are many columns), or all of a small table, sorted by their values."""
        if sample_size(size, self.p) >= NEARLY_ALL * self.rows:
            size = SAMPLE_ROWS
        if size not in self.samples:
            self.samples[size] = self._new_sample(size)
        return self.samples[size]

    # Other designs. None of these looks at a row.

    def view(self, change: Callable[[Block], Block]) -> Design:
        """The same rows, changed on the fly."""
        return replace(self.with_blocks(self.blocks.view(change), self.rows), parent=(self, change))

    def with_blocks(self, blocks: Store[Block], rows: int) -> Design:
        """A design with these columns, of other blocks."""
        return Design(blocks, rows, self.p, self.intercept, self.zero_tolerance, self.seed, self.columns)

    def with_block(self, block: Block) -> Design:
        """A design with these columns, of rows in memory."""
        return self.with_blocks(LocalStore([block]), len(block.y))

    def with_cross_products(self, products: CrossProducts) -> Design:
        """With its cross products from a pass that had other work too, which saves theirs."""
        return replace(self, known_n=products.n, known_products=products)

    # Results of `reduce` that many steps need, kept once found.

    @cached_property
    def n(self) -> float:
        """The number of rows, each as often as it counts."""
        return self.known_n or self.reduce(lambda block: block.n)

    @cached_property
    def moments(self) -> tuple[Gram, Array]:
        """The means of x xᵀ and of y x."""
        rows = self.rows

        def summarise(block: Block) -> CrossProducts:
            return CrossProducts(block.gram_among(rows), block.total(block.scaled_y), block.n)

        return (self.known_products or self.reduce(summarise)).means

    @property
    def gram(self) -> Gram:
        """Q, the mean of x xᵀ."""
        return self.moments[0]

    @property
    def column_moments(self) -> tuple[Array, Array]:
        """The first row and the diagonal of Q."""
        return self.gram @ np.eye(1, self.p)[0], self.gram.diagonal()

    @property
    def is_small(self) -> bool:
        """Whether the sample is the whole table."""
        return sample_size(SAMPLE_ROWS, self.p) >= NEARLY_ALL * self.rows

    def _new_sample(self, size: int) -> Block:
        if self.parent:
            source, change = self.parent
            sample = change(source.sample(size))
            return sample if sample.counts.all() else sample.take(sample.counts > 0)
        if size < SAMPLE_ROWS:
            rows, leverage = self._distinct_sample
            rate = sample_size(size, self.p) / len(rows.y)
            return rows if rate >= NEARLY_ALL else subsample(rows, leverage, rate, self.seed, purpose=size)
        if self.is_small:
            return self.collect(lambda block: block.counts > 0).sorted()
        rate = sample_size(size, self.p) / self.rows
        return large_sample(self.blocks, rate, self.n / self.rows, self.seed, lambda: self.gram * self.n).sorted()

    @cached_property
    def _distinct_sample(self) -> tuple[Block, Array]:
        """What smaller samples are drawn from, and its leverages."""
        rows = self.sample().distinct()
        return rows, leverages(rows, rows.gram())


def in_memory(block: Block, zero_tolerance: float = 1e-12) -> Design:
    """A design of just these rows, whose first column is the intercept."""
    return Design(LocalStore([block]), len(block.y), block.x.width, zero_tolerance=zero_tolerance)
