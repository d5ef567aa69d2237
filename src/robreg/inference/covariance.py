"""The sandwich covariance of any estimate, from its rows' scores."""

from dataclasses import dataclass
from math import erfc
from typing import Literal, NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.estimators.estimate import Estimate
from robreg.inference.dependence import chosen_lags, cluster_pairs, newey_west, two_way
from robreg.numerics.linalg import whitener
from robreg.numerics.scales import gaussian_quantile
from robreg.numerics.summaries import Totals
from robreg.wording import counted

Kind = Literal["robust", "classical", "hc1", "hc3", "cluster", "two-way", "hac", "serial"]  # serial: hac in file order

GREAT_LEVERAGE = 0.05
MOST_PERIODS = 50_000  # in file order, more rows than this are added up in runs, to keep memory flat
BARTLETT_DEGREES = 1.5  # of freedom, for each window's length of the series
GAUSSIAN_DEGREES = 2e5  # from here Student's t is Gaussian to five digits, which spares importing SciPy


class ScoreSums(NamedTuple):
    meat: Array | tuple[Totals, ...]  # Σ score²·x xᵀ; for `classical` Σ score²; else Σ score·x by cluster or period
    total: Array  # Σ score·x


def _dependent_sets(block: Block, kind: Kind, rows: int) -> list[Array]:
    """The keys by which scores are added up before they are squared."""
    if kind == "two-way":
        return [block.cluster, block.crossing, cluster_pairs(block)]
    if kind == "serial":
        return [block.row // (1 + rows // MOST_PERIODS)]
    return {"cluster": [block.cluster], "hac": [block.crossing]}.get(kind, [])


def score_sums(block: Block, scores: Array, leverage: Array, kind: Kind, typical_score: float, rows: int) -> ScoreSums:
    total = block.x.total(scores * block.counts)
    if kind == "classical":
        return ScoreSums(np.asarray(block.counts @ np.square(scores * (block.counts > 0))), total)
    if sets := _dependent_sets(block, kind, rows):
        return ScoreSums(tuple(block.x.totals_by(keys, scores * block.counts) for keys in sets), total)
    if kind != "hc1":
        alone = leverage > 1 - 1e-8  # the only row of a level has no residual to go by
        scores = np.where(alone, typical_score, scores / np.maximum(1 - leverage, 1e-8))
    if kind == "robust" and leverage.max(initial=0) > GREAT_LEVERAGE:
        # A row of great leverage that happens to lie on the fit is no proof that its direction is free of noise.
        scores = np.maximum(np.abs(scores), typical_score * np.sqrt(leverage * (leverage > GREAT_LEVERAGE)))
    return ScoreSums(block.x.gram(block.counts * scores * scores), total)


@dataclass(frozen=True)
class Covariance:
    of_fit: Array  # of θ̂ itself, penalty and active constraints included
    of_unregularised: Array  # of the fit without them
    unregularised: Array  # that fit
    degrees: float  # of freedom, for Student's t
    clusters: int | None
    name: str

    def for_intervals(self, estimate: Estimate) -> tuple[Array, Array]:
        """A θ and its covariance. A penalty biases an estimate, so they are then those of the fit without it."""
        if estimate.regulariser.lam:
            return self.unregularised, self.of_unregularised
        return estimate.theta, self.of_fit


def covariance(estimate: Estimate, sums: ScoreSums, kind: Kind, dimension: float, lags: int | None) -> Covariance:
    influence = estimate.influence
    n = estimate.rows.n
    degrees = max(n - dimension, 1e-9)
    clusters = None
    name: str = kind
    if isinstance(sums.meat, tuple) and kind in ("hac", "serial"):
        totals = sums.meat[0].sums
        used_lags = chosen_lags(totals) if lags is None else min(lags, len(totals))
        meat = newey_west(totals, used_lags) * n / degrees
        name = f"Newey–West ({counted(used_lags, 'lag')})"
        if lags is None or len(totals) < n / 2:
            degrees = min(degrees, len(totals) - 1, BARTLETT_DEGREES * len(totals) / (used_lags + 1))
    elif isinstance(sums.meat, tuple):
        ways = [each.sums for each in sums.meat]
        sizes = [int(totals.any(1).sum()) or len(totals) for totals in ways[:2]]
        clusters = min(sizes)
        meat = two_way(*ways) if kind == "two-way" else ways[0].T @ ways[0]
        meat *= clusters / max(clusters - 1, 1e-9) * (n - 1) / degrees
        name = f"clustered ({' and '.join(counted(size, 'cluster') for size in sizes)})"
        degrees = clusters - 1
    elif kind == "classical":
        meat = sums.meat * estimate.gram * n / degrees
    else:
        meat = np.asarray(sums.meat) * (n / degrees if kind == "hc1" else 1)
    degrees = min(degrees, influence.degrees)
    of_score = meat
    of_score *= influence.inflation / n**2
    if influence.squared_bias is not None:
        of_score += influence.hessian @ influence.squared_bias @ influence.hessian

    white = whitener(influence.hessian)
    of_unregularised = _sandwich(white, of_score)
    if not estimate.regulariser:
        return Covariance(of_unregularised, of_unregularised, estimate.theta, degrees, clusters, name)
    unregularised = influence.unregularised
    if unregularised is None:
        unregularised = estimate.theta + white @ (sums.total @ white) / n
    of_fit = _sandwich(estimate.regulariser.free_directions(influence.hessian, estimate.theta), of_score)
    return Covariance(of_fit, of_unregularised, unregularised, degrees, clusters, name)


def _sandwich(root: Array, meat: Array) -> Array:
    """With root·rootᵀ for its bread."""
    bread = root @ root.T
    sandwich: Array = bread @ meat @ bread
    return sandwich


def student(degrees: float, confidence: float, t: Array) -> tuple[float, Array]:
    """The half-width of an interval in standard errors, and the two-sided p-value of each |t|."""
    if degrees > GAUSSIAN_DEGREES:
        return gaussian_quantile((1 + confidence) / 2), np.array([erfc(value / 2**0.5) for value in t])
    from scipy.special import stdtr, stdtrit

    return float(stdtrit(degrees, (1 + confidence) / 2)), 2 * stdtr(degrees, -t)
