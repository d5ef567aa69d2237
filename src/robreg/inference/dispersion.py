"""How the total of new rows varies about its mean. That rests on moments, where a row's interval rests on quantiles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import gammaincinv, ndtr

from robreg.design.block import Block
from robreg.estimators.noise import shrunk_slopes
from robreg.inference.covariance import student
from robreg.inference.dependence import chosen_lags, newey_west
from robreg.inference.fit import Fit
from robreg.numerics.linalg import TINY
from robreg.numerics.scales import gaussian_quantile
from robreg.numerics.summaries import Totals
from robreg.types import Array, Record

LEAST_FACTOR = 0.2  # of the usual variance
LEAST_DF = 3
KURTOSIS_UNDERSTATED = 2  # by the samples that lack their tail, whose intervals are those that miss
MOST_TRAINING_SKEWNESS = 1.0  # beyond it, Edgeworth's expansion says little
SYMMETRIC = 1e-3  # a skewness


class Dispersion(Record, frozen=True):
    """A row's variance is `variance` × (`base` + x·`slopes`) × that of its family, over any weight."""

    variance: float
    base: float
    slopes: Array
    skew: float  # the third cumulant for each unit of variance, as in a compound Poisson law
    training_skewness: float  # that of the training rows' total
    df: float  # of freedom, with which the variance is known
    shared: list[tuple[float, float]]  # for each clustering: see `_shared`
    serial: float  # how many times as much a total varies, because periods follow each other

    @classmethod
    def learn(cls, fit: Fit, sample: Block, weighted: bool) -> Dispersion:
        """The totals of the squares come from all the rows kept, since a sample would lack their tail."""
        problem, sums, theta = fit.problem, fit.raw_sums, fit.estimate.theta
        n, powers = fit.estimate.rows.n, sums.powers
        r = sample.residuals(theta)
        counts = sample.counts
        if not problem.family.is_linear:
            counts = counts * np.square(sample.as_read.unscaled(sample.scaled_ones))
            counts *= sample.n / counts.sum()
        squares = np.square(r if weighted else sample.as_read.unscaled(r))
        squares /= (squares @ counts / sample.n + TINY)[..., None]
        columns = sample.x.narrow_columns
        narrow = sample.selected(columns)._replace(counts=counts, sqrt_weight=None)
        slopes = np.zeros(theta.shape)
        slopes[..., columns] = shrunk_slopes(narrow, squares)

        unexplained = sums.kept_variation.unexplained if weighted else powers.squares
        units = n if problem.family.is_linear else powers.predictions
        skew = powers.cubes / (powers.squares + TINY)
        return cls(
            variance=unexplained / units * n / max(n - fit.dimension, 1),
            base=1 - narrow.x.times(slopes[..., columns]) @ counts / sample.n,
            slopes=slopes,
            skew=skew,
            training_skewness=skew / np.sqrt(powers.squares + TINY),
            df=np.maximum(2 * powers.squares**2 / (KURTOSIS_UNDERSTATED * powers.fourth_powers + TINY), LEAST_DF),
            shared=_shared(fit) if sample.clusters else [],
            serial=_serial(sums.meat[1].sums) if fit.errors == "hac" and isinstance(sums.meat, tuple) else 1.0,
        )

    def variances(self, products: Array) -> Array:
        """From x·`slopes`."""
        return np.asarray(self.variance * np.maximum(self.base + products, LEAST_FACTOR))


def _shared(fit: Fit) -> list[tuple[float, float]]:
    """For each clustering, the covariance of two rows of a cluster, and the size of the usual row's cluster. Under a
    log link, a cluster's effect multiplies, so that covariance is for each unit of the product of their means."""
    family, theta, columns = fit.problem.family, fit.estimate.theta, fit.problem.columns

    def summarise(block: Block) -> tuple[Array, tuple[Totals, ...]]:
        block = family.linearised(block, theta)
        misses = block.misses(block.residuals(theta)) * (block.counts > 0)
        parts = np.array([misses, family.variance(columns.response(block) - misses), np.ones(len(misses))])
        return np.square(parts) @ block.counts, tuple(Totals.of(keys, parts * block.counts) for keys in block.clusters)

    own, by_cluster = fit.estimate.rows.reduce(summarise)
    found = []
    for totals in (each.sums for each in by_cluster):
        covariances, loadings, pairs = np.square(totals).sum(0) - own
        covariance = covariances / (loadings + TINY) * len(totals) / max(len(totals) - 1, 1) if pairs else 0.0
        found.append((max(float(covariance), 0.0), float(1 + pairs / own[-1])))
    return found


def _serial(by_period: Array) -> float:
    """From each period's rows, the total of their scores, and that of the squares."""
    totals = by_period[:, 1:2]
    return max(float(newey_west(totals, chosen_lags(totals)).item() / (by_period[:, 2].sum() + TINY)), 1.0)


class Uncertainty(NamedTuple):
    """Of a total less its prediction."""

    of_estimate: float  # the variance that comes from the slopes
    of_noise: float  # and from the new rows
    third_cumulant: float  # of that noise
    understatement: float  # the first variance, times the skewness of the training total
    df: float

    @classmethod
    def of_independent(cls, parts: Sequence[Uncertainty]) -> Uncertainty:
        """With Satterthwaite's degrees of freedom. A sum of several estimates is less skewed than each."""
        estimates, noises, cumulants, understatements, dfs = np.transpose(parts)
        variances = estimates + noises
        df = (variances.sum() + TINY) ** 2 / (np.square(variances) @ (1 / dfs) + TINY)
        understatement = understatements @ np.sqrt(estimates / (estimates.sum() + TINY))
        return cls(estimates.sum(), noises.sum(), cumulants.sum(), understatement, max(df, dfs.min()))

    def offsets(self, confidence: float) -> Array:
        """Of the two ends. The noise is taken as a shifted gamma variable. And a skewed training sample that lacks its
        tail has both a low mean and a low variance, so the end on that side moves out, by Edgeworth's expansion."""
        variance = self.of_estimate + self.of_noise
        if not variance:
            return np.zeros(2)
        t, _ = student(self.df, confidence, np.zeros(0))
        ends = _gamma_quantiles(np.array([-t, t]), self.third_cumulant / variance**1.5)
        share = np.sqrt(self.of_estimate / variance)
        skewness = np.clip(
            self.understatement / (self.of_estimate + TINY), -MOST_TRAINING_SKEWNESS, MOST_TRAINING_SKEWNESS
        )
        z = gaussian_quantile((1 + confidence) / 2)
        shift = skewness * share * (3 * z * z - share**2 * (z * z - 1)) / 6
        return np.asarray(np.sqrt(variance) * (ends + np.sort([shift, 0])).clip([-np.inf, 0], [0, np.inf]))


def _gamma_quantiles(gaussian: Array, skewness: float) -> Array:
    """Of a standardised gamma variable, at the chances of these Gaussian ones."""
    if abs(skewness) < SYMMETRIC:
        return gaussian
    shape, side = 4 / skewness**2, np.sign(skewness)
    chances = ndtr(side * gaussian).clip(1e-12, 1 - 1e-12)
    return np.asarray(side * (gammaincinv(shape, chances) - shape) / np.sqrt(shape))
