"""Standard errors for rows that are not independent."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators import Says, says
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import TINY, Matrix, QRFactor, outer, reciprocal, squared_row_norms, submatrix
from robreg.numerics.summaries import Totals, coded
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
    """A cluster of some leverage, in just the columns that its rows have."""

    key: int
    columns: Array
    leverages: Array  # the eigenvalues of its H
    axes: Array  # (k, columns): its rows, combined by each eigenvector
    is_alone: Array  # for each axis

    @property
    def stretches(self) -> Array:
        """Of its residuals along each axis."""
        return np.asarray(np.where(self.is_alone, 1, 1 - self.leverages) ** -0.5)


class Reliance:
    """How the coefficients rest on one kind of cluster, as a sample shows it. `keys` are those of that sample."""

    def __init__(self, problem: Problem, gram: Gram, keys: Array, clusters: int, to_user: Matrix) -> None:
        self.sample = problem.sample()
        self.gram = gram
        self.keys = keys
        self.clusters = clusters
        self.says = Says.of(gram, to_user)
        self.has_crossing_effects = bool(problem.columns.absorbed and problem.columns.absorbed.df)
        self.coefficients = np.arange(len(to_user))
        shares = np.zeros((len(to_user), 2))
        for each in self._heavy():
            shares += np.square(self._along(each, self.coefficients)) @ np.transpose([each.is_alone, each.leverages])
        alone, hidden = shares.T
        self.is_inestimable = alone > 1 - LEAST_VISIBLE_VARIANCE  # much of its variance lies where one cluster does
        is_low = (1 - hidden) * clusters < LEAST_VISIBLE_VARIANCE * (clusters - 1)
        self.understates = bool((is_low & ~self.is_inestimable).any())  # the usual error of another coefficient

    def _heavy(self) -> Iterator[_Heavy]:
        """One at a time, since together they may be larger than the sample."""
        sample = self.sample
        distinct, cluster = coded(self.keys)
        leverage = np.bincount(cluster, sample.counts * sample.leverages(self.gram))
        for k in np.flatnonzero(leverage > SLIGHT_LEVERAGE):
            rows = sample.take(cluster == k)
            columns = rows.x.used_columns()
            x = rows.selected(columns).gram_root()
            x = QRFactor.of(x).r if len(x) > len(columns) else x
            leverages, vectors = np.linalg.eigh(x @ submatrix(self.gram.inverse, columns, columns) @ x.T)
            most = ALONE_BESIDE_EFFECTS * (1 - rows.n / sample.n) if self.has_crossing_effects else ALONE
            yield _Heavy(distinct[k], columns, leverages.clip(0, 1), vectors.T @ x, leverages > most)

    def _along(self, cluster: _Heavy, coefficients: Array) -> Array:
        """(coefficients, axes). Its squares are the shares of the variances that come from there."""
        return np.asarray(self.says.part(coefficients, cluster.columns) @ cluster.axes.T)

    def stretched(self, keys: Array, totals: Array) -> tuple[Array, Array]:
        """The scores' totals by these sorted keys, as the stretched residuals would give them. And each coefficient's
        degrees of freedom: (tr Ω)²/tr Ω², where Ω is the covariance of those totals."""
        totals = totals.copy()
        estimable = self.coefficients[~self.is_inestimable]
        main = defaultdict(list)
        for each in self._heavy():
            at = np.searchsorted(keys, each.key)
            growth = (each.stretches - 1) * reciprocal(each.leverages)
            totals[at, each.columns] += (each.axes @ self.gram.shortest(totals[at])[each.columns] * growth) @ each.axes
            along = self._along(each, estimable)
            shares = np.square(along).sum(1)
            is_main = shares > SLIGHT_SAY
            fitted = along[is_main] * each.stretches * ~each.is_alone @ each.axes
            for j, share, own in zip(estimable[is_main].tolist(), shares[is_main], fitted, strict=True):
                main[j].append((share, each.columns, own))
        df = np.full(len(self.coefficients), np.inf)
        for j, parts in main.items():
            df[j] = max(self._df(parts), 1)
        return totals, df

    def _df(self, main: list[tuple[float, Array, Array]]) -> float:
        """From each main cluster's share of a variance, and the part of its total that the fit takes up."""
        shares = np.array([share for share, _, _ in main])
        fitted = np.zeros((len(main), len(self.gram)))
        for row, (_, columns, own) in zip(fitted, main, strict=True):
            row[columns] = own
        omega = self.gram.shortest(fitted) @ fitted.T
        np.fill_diagonal(omega, shares)
        rest = 1 - shares.sum()  # is taken to be even among the other clusters
        return float(1 / (np.square(omega).sum() + rest**2 / max(self.clusters - len(main), 1)))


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


def newey_west(totals: Array, lags: int) -> Matrix:
    """The meat, from the scores' totals in order of time. Bartlett's weights are the overlaps of moving sums."""
    width = min(lags, len(totals)) + 1
    running = np.cumsum(np.pad(totals, ((width, width - 1), (0, 0))), axis=0)
    moving = running[width:] - running[:-width]
    return outer(moving) * (1 / width)


def chosen_lags(totals: Array) -> int:
    """Andrews's rule, for the most persistent of the scores taken as an AR(1)."""
    correlations = (totals[1:] * totals[:-1]).sum(0) / np.maximum(np.square(totals).sum(0), 1e-300)
    rho = min(float(np.abs(correlations).max()), MOST_PERSISTENCE)
    width = ANDREWS_CONSTANT * (len(totals) * (2 * rho / (1 - rho**2)) ** 2) ** (1 / 3)
    return min(int(width), len(totals) // 2)


def missed_by_brief_terms(
    meat: Matrix, sample: Block, periods: Array, noise: Array, lags: int, to_user: Matrix
) -> Matrix | None:
    """What must be added to the meat, if some coefficient rests on few windows of time.

    A term's residuals sum to zero, so within a window they show nothing of its variance. It gets at least that of the
    same pattern at all other times. `periods` has the position in time of each row of the sample, and `noise` each
    period's rows, their scores' total, and the total of their squares.
    """
    gram = sample.gram()
    is_brief = _is_brief(sample, gram, periods, lags, to_user)
    if not is_brief.any():
        return None
    brief = Says.of(gram, to_user).part(np.flatnonzero(is_brief), np.arange(len(gram)))
    rows, totals, squares = noise.T
    spectrum = np.abs(np.fft.fft(totals / rows.clip(min=1))) ** 2 / len(rows) ** 2

    def variance_elsewhere(direction: Array) -> float:
        pattern = np.bincount(periods, sample.moves(direction) * sample.counts, len(rows))
        return float(max(np.abs(np.fft.fft(pattern)) ** 2 @ spectrum, squares.sum() / rows.sum()))

    shown = np.vecdot(brief @ meat, brief)
    shortfall = max(np.array([*map(variance_elsewhere, brief)]) - shown)
    scores = brief @ gram
    return outer(Gram(scores @ brief.T).whitener.T @ scores) * shortfall if shortfall > 0 else None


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
