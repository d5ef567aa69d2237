"""Standard errors for rows that follow each other in time."""

from typing import NamedTuple, cast

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.estimators.reliability import directions_of, says
from robreg.numerics.gram import Gram, orthonormal_basis
from robreg.numerics.lowrank import Matrix
from robreg.numerics.summaries import Totals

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
        return np.asarray((shares * (running[:, stops] - running[:, starts])).sum(1))

    shares = np.concatenate([share_in_a_window(a * a * sample.counts) for a in says(sample, gram, to_user)])
    (even,) = share_in_a_window(sample.counts[None] / sample.n)
    return np.asarray(shares > max(BRIEF * even, LEAST_BRIEF_SHARE))
