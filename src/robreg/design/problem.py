"""What is to be fitted, and the three operations through which an estimator sees its rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from robreg.design.block import Block, CrossProducts
from robreg.design.family import IDENTITY_LINK, Family
from robreg.design.matrix import FeatureMatrix
from robreg.design.sampling import NEARLY_ALL, SAMPLE_ROWS, large_sample, sample_size, subsample
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import LowRank, Matrix
from robreg.numerics.region import Region
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import order_statistic, quantiles
from robreg.stores import LocalStore, Store
from robreg.types import Array


@dataclass(frozen=True)
class Coordinates:
    """x = ((φ − centre)/spread)[kept] · rotation."""

    spread: Array
    kept: list[int]
    rotation: Array | None = None
    collinear: dict[int, Array] = field(default_factory=dict)  # each column left out, as a combination of those kept

    @classmethod
    def scaling(cls, spread: Array) -> Coordinates:
        return cls(spread, [*range(len(spread))])

    @property
    def p(self) -> int:
        return len(self.kept) if self.rotation is None else self.rotation.shape[1]

    @cached_property
    def unrotation(self) -> Array:
        return np.eye(self.p) if self.rotation is None else np.linalg.inv(self.rotation)

    def unrotated(self, block: Block) -> Block:
        """With each column one feature again."""
        return block if self.rotation is None else block.transformed(self.unrotation)

    def unit_vector(self, column: int) -> Array:
        """The θ for which x·θ is that one of the kept features."""
        return np.eye(1, self.p, column)[0] if self.rotation is None else self.unrotation[:, column]

    def slopes(self, theta: Array) -> Array:
        """The coefficients of φ − centre that match θ, which is (p,) or (p, k)."""
        slopes = np.zeros((len(self.spread), *theta.shape[1:]))
        slopes[self.kept] = theta if self.rotation is None else self.rotation @ theta
        slopes.T[...] /= self.spread
        return slopes

    def unscaled(self, theta: Array) -> Array:
        """The same for a θ of all the scaled features, and then any absorbed effects."""
        return np.concatenate([theta[: len(self.spread)] / self.spread, theta[len(self.spread) :]])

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


@dataclass(frozen=True)
class Absorbed:
    """What absorbing some categories has taken out of the rows."""

    response: Array  # the effects that were taken off y
    dimension: int  # how many effects the rows tell apart, beside the intercept
    df: int  # how many of them the standard errors count
    leverages: Callable[[FeatureMatrix], Array] | None = None  # what the effects add, if the errors need it


@dataclass(frozen=True)
class Columns:
    """What an estimator is told of them. Positions are those before any rotation, when each was still one feature."""

    indicators: tuple[int, ...] = ()  # those that mark a level, or otherwise take just two values
    measurements: tuple[int, ...] = ()  # those that are a numeric variable itself
    has_many_levels: bool = False  # so that rows × columns² is too much work
    absorbed: Absorbed | None = None

    def selected(self, kept: list[int] | Array) -> Columns:
        def positions(columns: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(np.flatnonzero(np.isin(kept, columns)).tolist())

        return replace(self, indicators=positions(self.indicators), measurements=positions(self.measurements))

    def response(self, block: Block) -> Array:
        """As it was read, before any effects were absorbed."""
        if block.source:
            return block.source.y
        return block.y if self.absorbed is None else block.y + block.x.effects(self.absorbed.response)


@dataclass(frozen=True)
class Penalty:
    """The penalty and the constraints that a user asks for, before they have met any rows."""

    lam: float | None = 0.0  # None: choose it
    l1: bool = False
    units: Array | None = None  # the penalty is on units·θ; None: on the standardised coefficients
    region: Region = field(default_factory=Region)
    shape: Literal["tall", "wide", "narrowed"] = "tall"  # of the design; estimators/narrowing.py narrows a wide one
    spanning: bool = False  # a narrowed design must keep the rank of the wide one, which the papers' bounds need


CONSTANT = 1e-7  # a column whose standard deviation is this share of its size does not vary
NO_PENALTY = Penalty()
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

    def stored(self) -> Problem:
        """A view whose change is made once, and not on each pass."""
        return replace(self, blocks=self.blocks.derive(lambda block: [block]))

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

    def linearised(self, theta: Array) -> Problem:
        """The least-squares problem that a link's is, near θ."""
        change = partial(self.family.linearised, theta=theta)
        return replace(self.view(change), family=IDENTITY_LINK, known_n=self.n)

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

    def mean_weight(self) -> float:
        return float(self.reduce(lambda block: block.at_weight(block.counts).sum()) / self.n)

    def _standard_deviations(self) -> Array:
        means, squares = self.column_moments
        if self.intercept:
            mean_weight = means[0]
        else:
            means = self.reduce(lambda block: block.total(block.scaled_ones)) / self.n
            mean_weight = self.mean_weight()
        deviations = np.sqrt((squares / mean_weight - np.square(means / mean_weight)).clip(min=0))
        return np.asarray(np.where(deviations > CONSTANT * np.sqrt(squares), deviations, 1))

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


# Exact order statistics of all the rows: a bracket from the sample, then one pass that collects what lies in it.


class _Bracketed(NamedTuple):
    """Counts of rows. Ties may pile up on the two ends, so those are not listed."""

    below: float
    at_low: float
    at_high: float
    inside: list[Array]  # each (2, rows): values and counts


def order_statistics(problem: Problem, values: Callable[[Block], Array], *ranks: float) -> list[float]:
    """For each rank, the least of the rows' `values` at or below which so many rows lie."""
    sample = problem.sample()
    sampled = values(sample)
    if problem.is_small:
        return [float(order_statistic(sampled, sample.counts, rank)) for rank in ranks]
    margin = 2 * float(np.linalg.norm(sample.counts)) / sample.n  # four standard errors of a share of the sample
    while True:
        shares = np.array([min(ranks) / problem.n - margin, max(ranks) / problem.n + margin])
        possible = (shares > 0) & (shares < 1)
        low, high = np.where(possible, quantiles(sampled, sample.counts, shares), [-np.inf, np.inf])
        found = problem.reduce(partial(_bracketed, values=values, low=low, high=high))
        near, counts = np.hstack([[[low, high], [found.at_low, found.at_high]], *found.inside])
        if found.below < min(ranks) and max(ranks) <= found.below + counts.sum() + 1e-9 * problem.n:
            return list(quantiles(near, counts, (np.array(ranks) - found.below) / counts.sum()))
        margin *= 4


def _bracketed(block: Block, values: Callable[[Block], Array], low: float, high: float) -> _Bracketed:
    every = values(block)
    below = every < low
    near = np.flatnonzero(~below & (every <= high))
    value, counts = every[near], block.counts[near]
    inside = (value > low) & (value < high)
    return _Bracketed(
        below=float(block.counts @ below),
        at_low=counts[value == low].sum(),
        at_high=counts[(value == high) & (value > low)].sum(),
        inside=[np.array([value[inside], counts[inside]])],
    )
