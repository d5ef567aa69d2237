"""The sandwich covariance of any estimate, from its rows' scores."""

from dataclasses import dataclass
from math import erfc
from typing import Literal, NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.estimators.estimate import Estimate, Influence
from robreg.numerics.linalg import gram, total, whitener
from robreg.numerics.scales import gaussian_quantile
from robreg.numerics.summaries import Totals

Kind = Literal["robust", "classical", "hc1", "hc3", "cluster"]


class ScoreSums(NamedTuple):
    meat: Array | Totals  # Σ of the outer products; for `classical` of the scores alone; for `cluster` their totals
    pull: Array  # Σ scores ⊗ x


def score_sums(block: Block, scores: Array, leverage: Array, kind: Kind, pooled: Array) -> ScoreSums:
    """`pooled` is the typical size of each score."""
    pull = total(block.x, scores * block.counts).ravel()
    if kind == "classical":
        return ScoreSums(gram(scores.T, block.counts), pull)
    if kind in ("robust", "hc3"):
        alone = leverage > 1 - 1e-8  # the only row of a level has no residual to go by
        scores = np.where(alone, pooled[:, None], scores / np.maximum(1 - leverage, 1e-8))
    if kind == "robust" and leverage.max(initial=0) > 0.05:
        # A row of great leverage that happens to lie on the fit is no proof that its direction is free of noise.
        floor = pooled[:, None] * np.sqrt(leverage * (leverage > 0.05))
        scores = np.where(np.abs(scores[0]) < floor[0], floor, scores)
    factor = block.counts if kind == "cluster" else np.sqrt(block.counts)
    rows = ((scores * factor)[:, None] * block.x.T).reshape(len(pull), len(block.y))
    return ScoreSums(Totals.of(block.cluster, rows.T) if kind == "cluster" else np.dot(rows, rows.T), pull)


@dataclass(frozen=True)
class Covariance:
    of_fit: Array  # of θ̂ itself, penalty and active constraints included
    of_free: Array  # of the fit without them
    free: Array  # that fit
    degrees: float  # of freedom, for Student's t
    clusters: int | None


def covariance(estimate: Estimate, sums: ScoreSums, kind: Kind, dimension: float) -> Covariance:
    influence, n = estimate.influence, estimate.rows.n
    degrees, clusters = max(n - dimension, 1e-9), None
    if isinstance(sums.meat, Totals):
        totals = sums.meat.sums
        clusters = int(totals.any(1).sum()) or len(totals)
        meat = totals.T @ totals * clusters / max(clusters - 1, 1e-9) * (n - 1) / degrees
        degrees = clusters - 1
    elif kind == "classical":
        meat = np.kron(sums.meat, estimate.gram) * n / degrees
    else:
        meat = sums.meat * (n / degrees if kind == "hc1" else 1)
    degrees = min(degrees, estimate.degrees)
    spread = _mixed(influence, _mixed(influence, meat).T) / n**2
    if influence.slack is not None:
        spread += influence.hessian @ influence.slack @ influence.hessian
    white = whitener(influence.hessian)
    of_free = white @ (white.T @ spread @ white) @ white.T
    if not estimate.regulariser:
        return Covariance(of_free, of_free, estimate.theta, degrees, clusters)
    free = estimate.theta + white @ (sums.pull @ white) / n if influence.free is None else influence.free
    moving = estimate.regulariser.free_directions(influence.hessian, estimate.theta)
    return Covariance(moving @ (moving.T @ spread @ moving) @ moving.T, of_free, free, degrees, clusters)


def _mixed(influence: Influence, matrix: Array) -> Array:
    return matrix if influence.mix is None else influence.mix @ matrix


def student(degrees: float, confidence: float, t: Array) -> tuple[float, Array]:
    """The half-width of an interval in standard errors, and the two-sided p-value of each |t|."""
    if degrees > 2e5:  # Gaussian to five digits, which spares a tenth of a second of importing SciPy
        return gaussian_quantile((1 + confidence) / 2), np.array([erfc(value / 2**0.5) for value in t])
    from scipy.special import stdtr, stdtrit

    return float(stdtrit(degrees, (1 + confidence) / 2)), 2 * stdtr(degrees, -t)
