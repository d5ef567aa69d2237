"""What a prediction needs beside θ: its interval, and its mean on the original scale."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators import Estimate
from robreg.estimators.noise import log_spread_slopes
from robreg.estimators.outlier_rule import OUTLIER_WEIGHT
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import TINY
from robreg.numerics.scales import quantiles
from robreg.types import Array, Record
from robreg.wording import counted, percent

# Prediction intervals, calibrated on leave-one-out residuals and kept as a few numbers.
# A residual is divided by a fitted spread exp(x·γ). The quantiles of these ratios are kept apart for each band of
# the fitted values, so that an interval is asymmetric where the noise is, and widens where the spread falls short.

TAILS = np.array([0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.35, 0.5])
ROWS_PER_BAND = 250
MOST_BANDS = 12
CLEAR_LOG_LIKELIHOOD = 2.0
POWERS = np.linspace(0, 0.5, 6)  # of the mean, in the size of a Pearson residual: from Poisson's law to the gamma
MOST_LEVERAGE = 0.99  # a row that the fit passes through has no leave-one-out residual


class Calibration(Record, frozen=True):
    log_spread: Array
    log_range: tuple[float, float]  # x·γ is held within what was seen
    edges: Array  # between the bands, in fitted values
    tails: Array  # the tail chances that the rows of a band can resolve
    lower: Array  # (bands, tails)
    upper: Array
    powers: tuple[float, float] = (0, 0)  # under a link, the spreads below and above also grow as these of the mean

    @classmethod
    def learn(cls, problem: Problem, sample: Block, theta: Array, gram: Gram, weighted: bool) -> Calibration:
        """If `weighted`, the offsets are those of a row of the mean weight. Otherwise they are for typical rows."""
        zero_tolerance = problem.zero_tolerance
        absorbed = problem.columns.absorbed
        leverage = (sample.leverages(gram) + (absorbed.dimension if absorbed else 0)) / problem.n
        usable = leverage < MOST_LEVERAGE
        if usable.any() and not usable.all():
            sample, leverage = sample.take(usable), leverage[usable]
        columns = np.zeros(1, int) if absorbed else sample.x.narrow_columns  # those that the spread may follow
        narrow = sample.selected(columns)._replace(sqrt_weight=None)
        r = sample.residuals(theta)
        fitted = problem.columns.response(sample) - sample.misses(r)
        if not weighted:
            r = sample.as_read.unscaled(r)
        if usable.any():
            r /= 1 - leverage
        powers = 0.0, 0.0
        if sample.source:  # under a link
            means = fitted.clip(min=TINY)
            powers = _likeliest_power(-r, means, sample.counts), _likeliest_power(r, means, sample.counts)
            r /= means ** np.where(r < 0, *powers)
        gamma = np.zeros(theta.shape)
        gamma[..., columns] = log_spread_slopes(narrow, r, zero_tolerance)
        log_spread = narrow.x.times(gamma[..., columns])
        least, greatest = log_spread.min(-1), log_spread.max(-1)
        ratio = r * np.exp(least[..., None] - log_spread)
        edges = _band_edges(fitted, sample.counts, zero_tolerance)
        tails = TAILS[(len(sample.counts) + 1) * TAILS >= 1]
        overall = _ends(ratio, sample.counts, tails)
        ends = [overall] * (len(edges) + 1)
        if len(edges):
            band = np.searchsorted(edges, fitted + zero_tolerance)
            for k, rows in enumerate(band == np.arange(len(ends))[:, None]):
                own = _ends(ratio[rows], sample.counts[rows], tails)
                ends[k] = np.where((rows.sum() + 1) * tails >= 1, own, overall)
            edges -= 2 * zero_tolerance
        lower, upper = np.moveaxis(np.stack(ends, axis=-2), -3, 0)
        return cls(gamma, cast(Any, (least, greatest)), edges, tails, lower, upper, powers)

    def resolves(self, coverage: float) -> bool:
        """Whether there were enough rows to tell where such an interval ends."""
        return bool(len(self.tails) and (1 - coverage) / 2 >= self.tails[0] * (1 - 1e-9))

    def offsets(self, fitted: Array, log_spread: Array, coverage: float) -> tuple[Array, Array]:
        """What to add to a prediction for each end of its interval; at most for the coverage that it `resolves`."""
        if not len(self.tails):
            return np.zeros(len(fitted)), np.zeros(len(fitted))
        tail = (1 - coverage) / 2
        band = np.searchsorted(self.edges, fitted)
        spread = np.exp(np.clip(log_spread, *self.log_range) - self.log_range[0])
        lower, upper = (
            np.array([np.interp(np.log(tail), np.log(self.tails), ends) for ends in side])[band] * spread
            for side in (self.lower, self.upper)
        )
        below, above = (fitted**power for power in self.powers)
        return lower * np.where(lower < 0, below, above), upper * np.where(upper < 0, below, above)


def are_inverse_variances(sample: Block, theta: Array) -> bool:
    """Unless, as under survey weights, the residuals clearly have one size without them: by Laplace's likelihood."""
    sizes = np.abs(sample.residuals(theta))
    with_weights = sample.counts @ sizes / np.exp(sample.counts @ np.log(sample.as_read.scaled_ones) / sample.n)
    without = sample.counts @ sample.as_read.unscaled(sizes)
    return bool(with_weights <= without * np.exp(CLEAR_LOG_LIKELIHOOD / sample.n))


def _likeliest_power(r: Array, means: Array, counts: Array) -> float:
    """For the positive residuals, by the Gaussian pseudo-likelihood."""
    counts = counts * (r > 0)
    logs = np.log(means) - counts @ np.log(means) / (counts.sum() + TINY)
    return float(POWERS[(np.exp(-2 * POWERS[:, None] * logs) @ (counts * r * r)).argmin()])


def _band_edges(fitted: Array, counts: Array, zero_tolerance: float) -> Array:
    """At quantiles of the fitted values, less those that ties would leave with few rows on a side."""
    bands = min(len(counts) // ROWS_PER_BAND, MOST_BANDS)
    if bands < 2:
        return np.zeros(0)
    edges = np.unique(quantiles(fitted, counts, np.arange(1, bands) / bands))
    sizes = np.bincount(np.searchsorted(edges, fitted + zero_tolerance), minlength=len(edges) + 1)
    above = np.cumsum(sizes[::-1])[-2::-1]
    kept: Array = edges[(sizes[:-1] >= ROWS_PER_BAND / 4) & (above >= ROWS_PER_BAND / 4)]
    return kept


def _ends(ratio: Array, counts: Array, tails: Array) -> Array:
    """The points (..., 2, tails) that a new ratio falls beyond with these chances: rank k of m is at k/(m + 1)."""
    m = len(counts)
    counts = counts[ratio.argsort()] if np.ptp(counts) else counts
    chance = ((counts.cumsum() - counts / 2) * m / counts.sum() + 0.5) / (m + 1)
    fraction, whole = np.modf(np.interp([tails, 1 - tails], chance, np.arange(m)))
    ordered = np.sort(ratio)
    below, above = (ordered.take(whole.astype(int) + step, axis=-1, mode="clip") for step in (0, 1))
    return np.asarray(below + fraction * (above - below))


# From a prediction of a transformed response to the mean of the response itself (Duan's smearing, 1983).
# Under a logarithm, the mean is exp(prediction) times a factor, Σy / Σexp(prediction). That is the mean of
# exp(residual) with each row weighted by its size, which keeps the total even if the noise changes with the prediction.
# Under a square root, the mean is the square plus a constant.

FENCE = 1.5  # interdecile ranges beyond a decile, where gross errors start: 5.1 deviations of Gaussian noise
FENCE_ROWS = 6000
NOTABLE_SHARE = 0.05  # of the total, in the rows that are left out


@dataclass(frozen=True)
class Logarithm:
    """Of y + `shift`. Times `unit`, it is the natural one."""

    unit: float = 1.0
    shift: float = 0.0

    def inverse(self, values: Array) -> Array:
        return np.asarray(np.exp(self.unit * values) - self.shift)

    def mean(self, fitted: Array, smearing: float) -> Array:
        return np.asarray(smearing * np.exp(self.unit * fitted) - self.shift)

    def corrections(self, fitted: Array, r: Array) -> Array:
        """The smearing that would make each row's mean its response."""
        return np.asarray(np.exp(self.unit * r))

    def weights(self, fitted: Array) -> Array:
        return np.asarray(np.exp(self.unit * fitted))


class SquareRoot:
    def inverse(self, values: Array) -> Array:
        return np.asarray(np.square(np.maximum(values, 0)))

    def mean(self, fitted: Array, smearing: float) -> Array:
        return np.maximum(self.inverse(fitted) + smearing, 0)

    def corrections(self, fitted: Array, r: Array) -> Array:
        corrections: Array = self.inverse(fitted + r) - self.inverse(fitted)
        return corrections

    def weights(self, fitted: Array) -> Array:
        return np.ones(len(fitted))


Transform = Logarithm | SquareRoot
INVERTIBLE: dict[tuple[str, ...], Transform] = {
    ("log",): Logarithm(),
    ("log10",): Logarithm(unit=np.log(10)),
    ("log1p",): Logarithm(shift=1),
    ("sqrt",): SquareRoot(),
}


class Smearing(NamedTuple):
    correction: float
    left_out: float  # rows
    share: float  # theirs, of the response's total

    def notes(self) -> Iterator[str]:
        if self.share > NOTABLE_SHARE:
            yield (
                f"--scale original keeps the total without {counted(self.left_out, 'row')} far from the fit, "
                f"which hold {percent(self.share)} of it."
            )


class _Sums(NamedTuple):
    corrections: float
    weight: float
    left_out: float
    left_out_size: float
    size: float


def smearing(transform: Transform, problem: Problem, estimate: Estimate, y_centre: float) -> Smearing:
    """Over all rows but the gross errors, whose residuals lie beyond the fences of the rows that the fit heeds.

    A response of zero is no error and sets no fence: where most are zero, the others would all look gross.
    """
    zero_stays_zero = not transform.inverse(np.zeros(1)).any()

    def parts(block: Block) -> tuple[Array, Array, Array]:
        """The predictions, the residuals, and where the response is zero."""
        response = problem.columns.response(block) + y_centre
        r = block.y - block.x.times(estimate.theta)
        return response - r, r, zero_stays_zero & (np.abs(response) <= problem.zero_tolerance)

    sample = problem.sample(FENCE_ROWS)
    _, r, zero = parts(sample)
    usual = next(rows for rows in (~zero & _heeded(estimate, sample), ~zero, zero) if rows.any())

    def fences(residuals: Array) -> tuple[float, float]:
        low, high = quantiles(residuals[usual], sample.counts[usual], np.array([0.1, 0.9]))
        reach = FENCE * (high - low) + problem.zero_tolerance
        return low - reach, high + reach

    plain = fences(r)
    weighted = fences(sample.scaled(r))  # a row of little weight may be far off and no error

    def sums(block: Block) -> _Sums:
        fitted, r, zero = parts(block)
        inside = zero | _within(r, *plain) | _within(block.scaled(r), *weighted)
        weights = block.counts[inside] * transform.weights(fitted[inside])
        sizes = block.counts * np.abs(transform.inverse(fitted + r))
        return _Sums(
            corrections=weights @ transform.corrections(fitted[inside], r[inside]),
            weight=weights.sum(),
            left_out=block.counts @ ~inside,
            left_out_size=sizes @ ~inside,
            size=sizes.sum(),
        )

    found = problem.reduce(sums)
    return Smearing(float(found.corrections / found.weight), found.left_out, found.left_out_size / found.size)


def _within(values: Array, low: float, high: float) -> Array:
    return np.asarray((values >= low) & (values <= high))


def _heeded(estimate: Estimate, block: Block) -> Array:
    rule = estimate.rule
    if rule is None:
        return np.ones(len(block.y), bool)
    return rule.keeps(block) & (rule.weights(block, block.residuals(estimate.theta)) >= OUTLIER_WEIGHT)
