"""Standard errors for rows that are not independent."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators import directions_of, says
from robreg.numerics.gram import Gram, orthonormal_basis
from robreg.numerics.linalg import TINY, Matrix, squared_row_norms
from robreg.numerics.summaries import Totals
from robreg.types import Array

# Standard errors for rows that come in one or two kinds of cluster.
# With H a cluster's block of the hat matrix, and a its rows' say in a coefficient, the residuals show only a share
# 1 − Σ aᵀHa of that coefficient's variance. Where that is too little, each cluster's residuals are multiplied by
# (I − H)^−½, and t gets Satterthwaite's degrees of freedom: Bell and McCaffrey's CR2.

PAIR_MULTIPLIER = np.int64(-7046029254386353131)  # odd, and its multiples scatter over all 64 bits
SLIGHT_LEVERAGE = 0.05  # a cluster with less hides less than that share of any variance
LEAST_VISIBLE_VARIANCE = 0.7  # where simulated 95% intervals begin to cover less than 90%
SLIGHT_SAY = 0.01
ALONE = 1 - 1e-8  # an eigenvalue of H: no other cluster has that direction
ALONE_BESIDE_EFFECTS = 0.9  # absorbed effects that cross the clusters spread it a little over the others
COLLAPSED = 0.25  # a two-way variance under this share of a one-way one


def cluster_pairs(first: Array, second: Array) -> Array:
    """A key for each combination of the two clusters."""
    pairs: Array = first.astype(np.int64) * PAIR_MULTIPLIER + second
    return pairs


class _Heavy(NamedTuple):
    """A cluster of some leverage."""

    key: int
    leverages: Array  # the eigenvalues of its H
    axes: Array  # (k, p), in whitened coordinates
    is_alone: Array  # for each axis

    @property
    def stretches(self) -> Array:
        """Of its residuals along each axis."""
        return np.asarray(np.where(self.is_alone, 1, 1 - self.leverages) ** -0.5)


@dataclass(frozen=True)
class Reliance:
    """How the coefficients rest on one kind of cluster, as a sample shows it."""

    clusters: int
    heavy: list[_Heavy]
    white: Array
    gram: Gram
    directions: Array  # of the coefficients, in whitened coordinates

    @classmethod
    def of(cls, problem: Problem, keys: Array, clusters: int, to_user: Matrix) -> Reliance:
        """`keys` are those of the design's sample."""
        sample = problem.sample()
        gram = sample.gram()
        white, directions = directions_of(gram, to_user)
        distinct, cluster = np.unique(keys, return_inverse=True)
        leverage = np.bincount(cluster, sample.counts * sample.leverages(gram))
        has_crossing_effects = bool(problem.columns.absorbed and problem.columns.absorbed.df)
        heavy = []
        for k in np.flatnonzero(leverage > SLIGHT_LEVERAGE):
            rows = sample.take(cluster == k)
            leverages, axes = _spectrum(rows.moves(white.T).T * np.sqrt(rows.counts)[:, None])
            most = ALONE_BESIDE_EFFECTS * (1 - rows.n / sample.n) if has_crossing_effects else ALONE
            heavy.append(_Heavy(distinct[k], leverages, axes, leverages > most))
        return cls(clusters, heavy, white, gram, directions)

    @cached_property
    def _says(self) -> list[Array]:
        """For each heavy cluster (coefficients, axes): the shares of the variances that come from there."""
        return [np.square(self.directions @ each.axes.T) * each.leverages for each in self.heavy]

    def _total(self, factors: list[Array]) -> Array:
        return sum(map(np.matmul, self._says, factors, strict=True), np.zeros(len(self.directions)))

    @cached_property
    def is_inestimable(self) -> Array:
        """For each coefficient: whether much of its variance lies where a single cluster does."""
        return self._total([each.is_alone for each in self.heavy]) > 1 - LEAST_VISIBLE_VARIANCE

    @property
    def understates(self) -> bool:
        """Whether the usual error of some other coefficient would be too small."""
        visible = 1 - self._total([each.leverages for each in self.heavy])
        is_low = visible * self.clusters < LEAST_VISIBLE_VARIANCE * (self.clusters - 1)
        return bool((is_low & ~self.is_inestimable).any())

    def stretched(self, keys: Array, totals: Array) -> Array:
        """The scores' totals by these sorted keys, as the stretched residuals would give them."""
        totals = totals.copy()
        unwhite = self.white.T @ self.gram
        for each in self.heavy:
            at = np.searchsorted(keys, each.key)
            totals[at] += (each.axes @ (totals[at] @ self.white) * (each.stretches - 1)) @ each.axes @ unwhite
        return totals

    def df(self) -> Array:
        """For each coefficient, (tr Ω)²/tr Ω², where Ω is the covariance of the clusters' stretched totals."""
        says = np.array([say.sum(1) for say in self._says]).reshape(-1, len(self.directions))
        df = np.full(len(self.directions), np.inf)
        for j in np.flatnonzero(~self.is_inestimable & (says > SLIGHT_SAY).any(0)).tolist():
            main = np.flatnonzero(says[:, j] > SLIGHT_SAY)
            fitted = np.array([self._fitted_part(self.heavy[k], j) for k in main.tolist()])
            omega = fitted @ fitted.T
            np.fill_diagonal(omega, says[main, j])
            rest = 1 - says[main, j].sum()  # is taken to be even among the other clusters
            df[j] = 1 / (np.square(omega).sum() + rest**2 / max(self.clusters - len(main), 1))
        return df.clip(min=1)

    def _fitted_part(self, cluster: _Heavy, j: int) -> Array:
        along = cluster.axes @ self.directions[j]
        return np.asarray((along * cluster.leverages * cluster.stretches * ~cluster.is_alone) @ cluster.axes)


def _spectrum(z: Array) -> tuple[Array, Array]:
    """The eigenvalues of zᵀz and its eigenvectors as rows, by way of the smaller side of z."""
    if len(z) > len(z.T):
        values, vectors = np.linalg.eigh(z.T @ z)
        return values.clip(0, 1), vectors.T
    values, vectors = np.linalg.eigh(z @ z.T)
    axes = vectors.T @ z
    return values.clip(0, 1), axes / (np.sqrt(squared_row_norms(axes))[:, None] + TINY)


def repaired(two_way: Array, first: Array, second: Array, to_user: Array) -> Array | None:
    """Cameron, Gelbach and Miller's covariance is a difference, which may collapse or be negative.

    Then each coefficient gets the largest of its three variances, and the correlations are those of `first` + `second`.
    None: nothing is wrong.
    """
    own, by_first, by_second = (to_user @ each @ to_user.T for each in (two_way, first, second))
    one_way = np.maximum(by_first.diagonal(), by_second.diagonal())
    unit = np.sqrt((by_first + by_second).diagonal().clip(min=TINY))
    least = np.linalg.eigvalsh(own / np.outer(unit, unit)).min(initial=0)
    if least > -1e-9 and (own.diagonal() >= COLLAPSED * one_way).all():
        return None
    factors = np.sqrt(np.maximum(own.diagonal(), one_way).clip(min=0)) / unit
    rows = to_user / np.sqrt(squared_row_norms(to_user))[:, None]
    scaling = np.eye(len(first)) + np.linalg.pinv(rows) @ ((factors - 1)[:, None] * rows)
    return np.asarray(scaling @ (first + second) @ scaling.T)


# Standard errors for rows that follow each other in time.

ANDREWS_CONSTANT = 1.1447  # of Bartlett's kernel
BARTLETT_DF = 1.5  # of freedom, for each window's length of the series
MOST_PERSISTENCE = 0.97
MOST_PERIODS = 50_000  # unless --time asks for them all, more are added up in runs, to keep memory flat
MANY_PERIODS = 1000
CLIPPED_SCALES = 2.0
CLEAR_CORRELATION = 0.2
CLEAR_EVIDENCE = 3.0  # standard errors
BRIEF = 2.0  # a term is so if it rests on this many times fewer windows than one that all rows bear on
LEAST_BRIEF_SHARE = 0.1  # of its variance, in one window


def in_runs(times: Array, sampled: Array) -> Array:
    """At most MOST_PERIODS keys in the same order, about evenly filled. `sampled` has some distinct times, sorted."""
    return np.interp(times, sampled, np.linspace(0, MOST_PERIODS, len(sampled))).astype(np.int64)


class Succession(NamedTuple):
    """Sums of the clipped residuals."""

    by_period: Totals  # and of the rows
    squares: float

    @classmethod
    def of(cls, block: Block, r: Array, scale: float) -> Succession:
        clipped = np.clip(r, -CLIPPED_SCALES * scale, CLIPPED_SCALES * scale)
        counted = block.counts * clipped
        return cls(Totals.of(cast(Array, block.time), np.array([counted, block.counts])), float(counted @ clipped))

    @property
    def is_serial(self) -> bool:
        """Whether each period's total clearly follows the last. Among many short ones, so may a period's own rows."""
        totals, rows = self.by_period.sums.T
        mean = totals.sum() / rows.sum()
        totals = totals - mean * rows
        products = totals[1:] @ totals[:-1]
        if len(totals) >= MANY_PERIODS:
            products += max(totals @ totals - (self.squares - mean**2 * rows.sum()), 0) / 2
        least = max(CLEAR_CORRELATION, CLEAR_EVIDENCE / len(totals) ** 0.5)
        return bool(products > least * (totals @ totals))


def newey_west(totals: Array, lags: int) -> Array:
    """The meat, from the scores' totals in order of time. Bartlett's weights are the overlaps of moving sums."""
    width = min(lags, len(totals)) + 1
    running = np.cumsum(np.pad(totals, ((width, width - 1), (0, 0))), axis=0)
    moving = running[width:] - running[:-width]
    meat: Array = moving.T @ moving / width
    return meat


def chosen_lags(totals: Array) -> int:
    """Andrews's rule, for the most persistent of the scores taken as an AR(1)."""
    correlations = (totals[1:] * totals[:-1]).sum(0) / np.maximum(np.square(totals).sum(0), 1e-300)
    rho = min(float(np.abs(correlations).max()), MOST_PERSISTENCE)
    width = ANDREWS_CONSTANT * (len(totals) * (2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
    return min(int(width), len(totals) // 2)


def missed_by_brief_terms(
    meat: Array, sample: Block, periods: Array, noise: Array, lags: int, to_user: Matrix
) -> Array | None:
    """What must be added to the meat, if some coefficient rests on few windows of time.

    A term's residuals sum to zero, so within a window they show nothing of its variance. It gets at least that of the
    same pattern at all other times. `periods` has the position in time of each row of the sample, and `noise` each
    period's rows, their scores' total, and the total of their squares.
    """
    gram = sample.gram()
    is_brief = _is_brief(sample, gram, periods, lags, to_user)
    if not is_brief.any():
        return None
    white, directions = directions_of(gram, to_user)
    brief = directions[is_brief]
    rows, totals, squares = noise.T
    spectrum = np.abs(np.fft.fft(totals / rows.clip(min=1))) ** 2 / len(rows) ** 2

    def variance_elsewhere(direction: Array) -> float:
        pattern = np.bincount(periods, sample.moves(white @ direction) * sample.counts, len(rows))
        return float(max(np.abs(np.fft.fft(pattern)) ** 2 @ spectrum, squares.sum() / rows.sum()))

    shown = (brief @ (white.T @ meat @ white) * brief).sum(1)
    shortfall = max(np.array([*map(variance_elsewhere, brief)]) - shown)
    span = gram @ white @ orthonormal_basis(brief.T)
    return np.asarray(shortfall * span @ span.T) if shortfall > 0 else None


def _is_brief(sample: Block, gram: Gram, periods: Array, lags: int, to_user: Matrix) -> Array:
    """For each coefficient."""
    order = np.argsort(periods)
    sample, periods = sample.take(order), periods[order]
    starts = np.searchsorted(periods, periods - lags // 2)
    stops = np.searchsorted(periods, periods + (lags + 1) // 2, "right")

    def share_in_a_window(shares: Array) -> Array:
        running = np.cumsum(np.pad(shares, ((0, 0), (1, 0))), axis=1)
        within = running.take(stops, axis=1) - running.take(starts, axis=1)
        return np.asarray(np.vecdot(shares, within))

    shares = np.concatenate([share_in_a_window(a * a * sample.counts) for a in says(sample, gram, to_user)])
    (even,) = share_in_a_window(sample.counts[None] / sample.n)
    return np.asarray(shares > max(BRIEF * even, LEAST_BRIEF_SHARE))
