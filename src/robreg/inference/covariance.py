"""The sandwich covariance of any estimate, from its rows' scores."""

from dataclasses import dataclass
from functools import cached_property
from math import erfc
from typing import Any, Literal, NamedTuple, cast

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators import Estimate, Withheld
from robreg.inference.dependence import (
    BARTLETT_DF,
    Reliance,
    chosen_lags,
    cluster_pairs,
    missed_by_brief_terms,
    newey_west,
    repaired,
)
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import Matrix, outer, product_diagonal
from robreg.numerics.scales import gaussian_quantile
from robreg.numerics.summaries import Totals
from robreg.types import Array
from robreg.wording import counted

Errors = Literal["robust", "classical", "hc1", "hc3", "cluster", "hac"]

GREAT_LEVERAGE = 0.05
GAUSSIAN_DF = 2e5  # from here Student's t is Gaussian to five digits, which spares importing SciPy
FEW_CLUSTERS = "each rests on too few clusters, as a term does that only one cluster has"
BRIEF_TERMS = (
    "Some term rests on a short stretch of time, whose noise its residuals cannot show. Its standard error takes that "
    "noise to be like the rest of the series'."
)
STRETCHED = (
    "A few clusters have most of the say in some term, so the usual clustered errors would be too small. These are "
    "Bell and McCaffrey's (CR2), and each term has its own degrees of freedom."
)
REPAIRED = (
    "The two-way clustered variance came out negative or collapsed, as it can when little is shared within clusters. "
    "So no standard error is less than the larger one-way one."
)


type Meat = Gram | float | tuple[Totals, ...]  # Σ score²·x xᵀ; classically Σ score²; or Σ score·x by cluster or period


def _dependent_sets(block: Block) -> list[Array]:
    """The keys by which scores are added up before they are squared."""
    clusters = block.clusters
    return [*clusters, cluster_pairs(*clusters)] if len(clusters) == 2 else clusters


def meat_sums(block: Block, scores: Array, leverage: Array, kind: Errors, typical_score: Array) -> Meat:
    if kind == "classical":
        return cast(float, np.square(scores * (block.counts > 0)) @ block.counts)
    if kind == "hac" and block.time is not None:
        noise = Totals.of(block.time, block.counts * np.array([np.ones(len(scores)), scores, scores**2]))
        return block.totals_by(block.time, scores), noise
    if sets := _dependent_sets(block):
        return tuple(block.totals_by(keys, scores) for keys in sets)
    if kind != "hc1":
        alone = leverage > 1 - 1e-8  # the only row of a level has no residual to go by
        scores = np.where(alone, typical_score, scores / np.maximum(1 - leverage, 1e-8))
    if kind == "robust" and leverage.max(initial=0) > GREAT_LEVERAGE:
        # A row of great leverage that happens to lie on the fit is no proof that its direction is free of noise.
        scores = np.maximum(np.abs(scores), typical_score * np.sqrt(leverage * (leverage > GREAT_LEVERAGE)))
    return block.gram(scores * scores)


class _Meat(NamedTuple):
    """The variance of the scores' sum, and what goes with it."""

    matrix: Matrix
    df: float
    name: str
    clusters: int | None = None
    one_ways: tuple[Matrix, ...] = ()  # of a two-way matrix
    term_df: Array | None = None  # where some reported coefficients have fewer
    withheld: tuple[Withheld, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sandwich:
    estimate: Estimate
    sums: Meat
    score: Array | None  # Σ score·x
    errors: Errors
    dimension: float
    lags: int | None
    to_user: Matrix  # takes θ to the coefficients as reported
    most_df: float

    @cached_property
    def meat(self) -> _Meat:
        rows, sums = self.estimate.rows, self.sums
        freedom = max(rows.n - self.dimension, 1e-9)
        if isinstance(sums, tuple) and self.errors == "hac":
            return _in_time(rows, sums, freedom, self.lags, self.to_user)
        if isinstance(sums, tuple):
            return _clustered(rows, sums, freedom, self.to_user)
        if isinstance(sums, Gram):
            return _Meat(sums.operator * (rows.n / freedom if self.errors == "hc1" else 1), freedom, self.errors)
        return _Meat(
            self.estimate.gram.operator * (np.asarray(sums)[..., None, None] * rows.n / freedom), freedom, self.errors
        )

    @property
    def df(self) -> float:
        """Of freedom, for Student's t."""
        return min(self.meat.df, self.estimate.influence.df, self.most_df)

    @property
    def df_of_terms(self) -> float | Array:
        return self.df if self.meat.term_df is None else np.minimum(self.meat.term_df, self.df)

    @property
    def notes(self) -> tuple[str, ...]:
        is_repaired = self.meat.one_ways and self._unregularised[1]
        return (*self.meat.notes, REPAIRED) if is_repaired else self.meat.notes

    @cached_property
    def of_fit(self) -> Matrix:
        """The covariance of θ̂ itself, penalty and active constraints included."""
        estimate = self.estimate
        if not estimate.regulariser:
            return self.of_unregularised
        return self._with_bread(estimate.regulariser.stiffened(estimate.influence.hessian, estimate.theta))[0]

    @property
    def of_unregularised(self) -> Matrix:
        """That of the fit without them."""
        return self._unregularised[0]

    @cached_property
    def _unregularised(self) -> tuple[Matrix, bool]:
        return self._with_bread(self.estimate.influence.hessian)

    @cached_property
    def unregularised(self) -> Array:
        """That fit."""
        estimate, influence = self.estimate, self.estimate.influence
        if not estimate.regulariser:
            return estimate.theta
        if influence.unregularised is not None:
            return influence.unregularised
        return np.asarray(estimate.theta + influence.hessian.inverse @ cast(Array, self.score) / estimate.rows.n)

    def for_intervals(self) -> tuple[Array, Matrix]:
        """A θ and its covariance. A penalty biases an estimate, so they are then those of the fit without it."""
        if self.estimate.regulariser.lam:
            return self.unregularised, self.of_unregularised
        return self.estimate.theta, self.of_fit

    def _with_bread(self, bread: Gram) -> tuple[Matrix, bool]:
        """And whether it had to be repaired."""
        influence, meat = self.estimate.influence, self.meat

        def sandwich(matrix: Matrix) -> Matrix:
            matrix = matrix * (influence.inflation / self.estimate.rows.n**2)
            if influence.squared_bias is not None:
                matrix = matrix + influence.hessian @ influence.squared_bias @ influence.hessian.operator
            return bread.sandwich(matrix)

        own = sandwich(meat.matrix)
        if not meat.one_ways:
            return own, False
        first, second = (np.asarray(sandwich(each)) for each in meat.one_ways)
        mended = repaired(np.asarray(own), first, second, np.asarray(self.to_user)[~meat.withheld[0].which])
        return (own, False) if mended is None else (mended, True)


def _in_time(rows: Problem, by_period: tuple[Totals, ...], freedom: float, lags: int | None, to_user: Matrix) -> _Meat:
    periods, totals = by_period[0].labelled
    used_lags = chosen_lags(totals) if lags is None else min(lags, len(totals))
    df = freedom
    if lags is None or len(totals) < rows.n / 2:
        df = min(freedom, len(totals) - 1, BARTLETT_DF * len(totals) / (used_lags + 1))
    sample = rows.sample()
    meat = newey_west(totals, used_lags) * (rows.n / freedom)
    positions = np.searchsorted(periods, cast(Array, sample.time))
    missed = missed_by_brief_terms(meat, sample, positions, by_period[1].sums, used_lags, to_user)
    name = f"Newey–West ({counted(used_lags, 'lag')})"
    return _Meat(meat, df, name) if missed is None else _Meat(meat + missed, df, name, notes=(BRIEF_TERMS,))


def _clustered(rows: Problem, by_cluster: tuple[Totals, ...], freedom: float, to_user: Matrix) -> _Meat:
    """`by_cluster` is for one kind of cluster, or for two and then their pairs."""
    keys, ways = zip(*(each.labelled for each in by_cluster[:2]), strict=True)
    sizes = [int(totals.any(1).sum()) or len(totals) for totals in ways]
    clusters = min(sizes)
    gram = rows.sample().gram()
    reliances = [
        Reliance(rows, gram, own, size, to_user) for own, size in zip(rows.sample().clusters, sizes, strict=True)
    ]
    is_stretched = any(each.understates for each in reliances)
    factor = (rows.n - 1) / freedom
    if is_stretched:
        ways, dfs = zip(*map(Reliance.stretched, reliances, keys, ways, strict=True), strict=True)
    else:
        factor *= clusters / max(clusters - 1, 1e-9)
    meats = [outer(totals) * factor for totals in (*ways, *(each.sums for each in by_cluster[2:]))]
    is_two_way = len(ways) == 2
    return _Meat(
        meats[0] + meats[1] + meats[2] * -1 if is_two_way else meats[0],
        df=clusters - 1,
        name=f"clustered ({' and '.join(counted(size, 'cluster') for size in sizes)}{', CR2' * is_stretched})",
        clusters=clusters,
        one_ways=tuple(meats[:2]) if is_two_way else (),
        term_df=np.min(dfs, axis=0) if is_stretched else None,
        withheld=(Withheld(np.any([each.is_inestimable for each in reliances], axis=0), FEW_CLUSTERS),),
        notes=(STRETCHED,) * is_stretched,
    )


def standard_errors(to_user: Matrix, covariance: Matrix) -> Array:
    return np.sqrt(product_diagonal(to_user @ covariance, to_user).clip(min=0))


def intervals(centres: Array, errors: Array, df: float | Array, confidence: float) -> Array:
    """Along the last axis: the standard error, the ends of the interval and the p-value; or None."""
    half_width, p_values = student(df, confidence, np.abs(centres / errors))
    found = np.stack([errors, centres - half_width * errors, centres + half_width * errors, p_values], axis=-1)
    return np.where(np.isfinite(found), found, cast(Any, None))


def student(df: float | Array, confidence: float, t: Array) -> tuple[Any, Array]:
    """The half-width of an interval in standard errors, and the two-sided p-value of each |t|."""
    if np.min(df) > GAUSSIAN_DF:
        return gaussian_quantile((1 + confidence) / 2), np.array([erfc(value / 2**0.5) for value in t])
    return stdtrit(df, (1 + confidence) / 2), 2 * stdtr(df, -t)
