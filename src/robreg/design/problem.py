"""The three operations through which every estimator sees its data: reduce, collect and sample."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block, CrossProducts
from robreg.design.columns import Columns
from robreg.design.coordinates import Coordinates
from robreg.design.family import Family
from robreg.design.penalty import Penalty
from robreg.design.sampling import NEARLY_ALL, SAMPLE_ROWS, large_sample, sample_size, subsample
from robreg.numerics.gram import Gram
from robreg.numerics.regulariser import Regulariser
from robreg.stores.local import LocalStore
from robreg.stores.store import Store

CONSTANT = 1e-7  # a column whose standard deviation is this share of its size does not vary
NO_PENALTY = Penalty()
IDENTITY_LINK = Family()
ROWLESS_FIELDS = ("coordinates", "intercept", "zero_tolerance", "seed", "columns", "penalty", "family")


@dataclass(frozen=True)
class Problem:
    """The rows of one fit, wherever they are stored, and what is to be fitted. With an intercept, it is column 0."""

    blocks: Store[Block]
    rows: int  # an upper limit, in a view that leaves rows out
    coordinates: Coordinates  # from θ to the slopes of the features
    intercept: bool = True
    zero_tolerance: float = 1e-12  # a residual this small is rounding error
    seed: int = 0
    columns: Columns = field(default_factory=Columns)
    penalty: Penalty = NO_PENALTY
    family: Family = IDENTITY_LINK
    known_n: float | None = None
    known_products: CrossProducts | None = None
    parent: tuple[Problem, Callable[[Block], Block]] | None = None  # a view's samples are its parent's, changed
    samples: dict[int, Block] = field(default_factory=dict)  # those drawn so far, by size

    @cached_property
    def p(self) -> int:
        return self.coordinates.p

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

    # Other problems.

    def view(self, change: Callable[[Block], Block]) -> Problem:
        """The same rows, changed on the fly."""
        return self.with_blocks(self.blocks.view(change), self.rows, parent=(self, change))

    def derived(self, change: Callable[[Block], Block], **fields: Any) -> Problem:
        """The same rows, changed once and stored."""
        blocks = self.blocks.derive(lambda block: [change(block)])
        return self.with_blocks(blocks, self.rows, known_n=self.n, **fields)

    def with_blocks(self, blocks: Store[Block], rows: int, **fields: Any) -> Problem:
        """One like this but for `fields`, of other blocks."""
        kept = {name: getattr(self, name) for name in ROWLESS_FIELDS}
        return Problem(blocks, rows, **kept | fields)

    def with_block(self, block: Block, **fields: Any) -> Problem:
        """The same, of rows in memory."""
        return self.with_blocks(LocalStore([block]), len(block.y), **fields)

    def with_cross_products(self, products: CrossProducts) -> Problem:
        """With its cross products from a pass that had other work too, which saves theirs."""
        return replace(self, known_n=products.n, known_products=products)

    def under(self, penalty: Penalty) -> Problem:
        return replace(self, penalty=penalty, known_n=self.n, known_products=vars(self).get("products"))

    # Results of `reduce` that many steps need, kept once found.

    @cached_property
    def n(self) -> float:
        """The number of rows, each as often as it counts."""
        return self.known_n or self.reduce(lambda block: block.n)

    @cached_property
    def products(self) -> CrossProducts:
        rows = self.rows

        def summarise(block: Block) -> CrossProducts:
            return CrossProducts(block.gram_among(rows), block.total(block.scaled_y), block.n)

        return self.known_products or self.reduce(summarise)

    @cached_property
    def moments(self) -> tuple[Gram, Array]:
        """The means of x xᵀ and of y x."""
        return self.products.means

    @property
    def gram(self) -> Gram:
        """Q, the mean of x xᵀ."""
        return self.moments[0]

    @property
    def column_moments(self) -> tuple[Array, Array]:
        """The first row and the diagonal of Q."""
        return self.gram @ np.eye(1, self.p)[0], self.gram.diagonal()

    @cached_property
    def regulariser(self) -> Regulariser:
        """The penalty, with the standard deviations of these rows. Its λ is 0 if that is yet to be chosen."""
        penalty = self.penalty
        sizes = np.zeros(self.p)
        if penalty.lam != 0:
            sizes = self._standard_deviations() if penalty.units is None else penalty.units.copy()
            sizes[: self.intercept] = 0
        return Regulariser(sizes, penalty.lam or 0.0, penalty.l1, penalty.region)

    def _standard_deviations(self) -> Array:
        means, squares = self.column_moments
        if self.intercept:
            mean_weight = means[0]
        else:
            means = self.reduce(lambda block: block.total(block.scaled_ones)) / self.n
            mean_weight = self.reduce(lambda block: block.at_weight(block.counts).sum()) / self.n
        deviations = np.sqrt((squares / mean_weight - np.square(means / mean_weight)).clip(min=0))
        return np.where(deviations > CONSTANT * np.sqrt(squares), deviations, 1)

    @property
    def has_unpenalised_fit(self) -> bool:
        """Whether there are rows enough for a fit without the penalty, from which alone an interval can be had."""
        return self.penalty.shape == "tall" and self.n >= 1.5 * self.p + 3

    @cached_property
    def is_small(self) -> bool:
        """Whether the sample is the whole table."""
        return sample_size(SAMPLE_ROWS, self.p) >= NEARLY_ALL * self.rows

    def _new_sample(self, size: int) -> Block:
        if self.parent:
            source, change = self.parent
            sample = change(source.sample(size))
            return sample if sample.counts.all() else sample.take(sample.counts > 0)
        if size < SAMPLE_ROWS:
            rows, gram = self._distinct_sample
            rate = sample_size(size, self.p) / len(rows.y)
            return rows if rate >= NEARLY_ALL else subsample(rows, gram, rate, self.seed, purpose=size)
        if self.is_small:
            return self.collect(lambda block: block.counts > 0).sorted()
        rate = sample_size(size, self.p) / self.rows
        return large_sample(self.blocks, rate, self.n / self.rows, self.seed, lambda: self.products.xx).sorted()

    @cached_property
    def _distinct_sample(self) -> tuple[Block, Gram]:
        """What smaller samples are drawn from, and its Gram matrix."""
        rows = self.sample().distinct()
        return rows, rows.gram()


def in_memory(block: Block, zero_tolerance: float = 1e-12) -> Problem:
    """A design of just these rows, whose first column is the intercept."""
    coordinates = Coordinates.scaling(np.ones(block.x.width))
    return Problem(LocalStore([block]), len(block.y), coordinates, zero_tolerance=zero_tolerance)
