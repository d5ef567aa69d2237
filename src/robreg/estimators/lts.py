"""Least trimmed squares, then least squares on the rows that it leaves within 2.24 scales."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.estimate import Estimate, Influence, Settings
from robreg.estimators.reweighting import descend
from robreg.estimators.starts import SEARCH_ROWS, recentred, search, trimmed_criterion
from robreg.estimators.weighting import Weighting
from robreg.numerics.linalg import solve
from robreg.numerics.losses import Trim
from robreg.numerics.scales import gaussian_quantile

CUT = 2.241402727604947  # the Gaussian's 98.75% point


def lts(design: Design, settings: Settings) -> Estimate:
    n, p = design.n, design.p
    h = (n + p + 1) // 2
    raw, edge = _trimmed_fit(design, h / n)
    squares = design.reduce(lambda b: b.w @ np.square(np.minimum(np.abs(b.residuals(raw)), edge)))
    objective = max(squares - (n - h) * edge**2, 0)
    scale = np.sqrt(objective / h / _kept_variance(h / n)) / _small_sample_factor(n, p, design.intercept)
    cut = max(CUT * scale, 100 * design.tiny)
    raw = recentred(design, raw, cut / CUT)

    rows = design.view(lambda block: block.weighted(np.abs(block.residuals(raw)) <= cut))
    q, xy = rows.moments
    theta = raw + solve(q, xy - q @ raw)
    squares = rows.reduce(lambda block: block.w @ np.square(block.residuals(theta)))
    scale = float(np.sqrt(squares / max(rows.n - p, 1) / _kept_variance(max(rows.n / n, 0.975))))
    q = q * rows.n / n
    influence = Influence(q, _scores(design.sample(), raw, max(edge, design.tiny), cut))
    weighting = Weighting(max(scale, design.tiny), Trim(CUT))
    found = Estimate(theta, design, q, influence, settings.regulariser(design), weighting, scale, targets_mean=False)
    found = replace(found, objective=float(objective))
    return found.as_exact() if edge <= design.tiny else found


def _trimmed_fit(design: Design, share: float) -> tuple[Array, float]:
    """The θ with the least sum of the smallest share·n squared residuals, and the largest of those residuals."""
    thorough = design.rows <= SEARCH_ROWS
    rounds = (min(3000, 200_000 // design.rows), 200, 60, 30, *[10] * 8) if thorough else (200, 20, 10, 4, 2)
    fits, edges = search(design, trimmed_criterion, share, rounds)
    theta, edge = fits[0], float(edges[0])
    for rows, tolerance in design.stages(1e-6, 1.5):

        def rescale(theta: Array, _: float, rows: Design = rows) -> float:
            edge = rows.ranked(lambda block: np.abs(block.residuals(theta)), share * rows.n * (1 - 1e-12))[0]
            return edge * (1 + 1e-9)

        if (edge := rescale(theta, edge)) > design.tiny:
            theta, edge, _ = descend(rows, Trim(), theta, edge, rescale=rescale, tolerance=tolerance)
    return theta, edge


def _scores(sample: Block, raw: Array, edge: float, cut: float) -> Callable[[Block, Array], Array]:
    """The final fit moves with the rows it keeps, and with the raw fit, which shifts the cut across other rows."""
    size, w = np.abs(sample.residuals(raw)), sample.w / sample.w.sum()

    def crossing(at: float) -> float:
        """at × the density of |r| there."""
        return float(w @ (np.abs(size - at) < at / 3)) * 1.5

    inside = float(w @ (size <= edge))
    leak = crossing(cut) / np.clip(inside - crossing(edge), 0.1 * inside, 0.2 * inside)

    def scores(block: Block, r: Array) -> Array:
        from_raw = block.residuals(raw)
        both: Array = r * (np.abs(from_raw) <= cut) + leak * from_raw * (np.abs(from_raw) <= edge)
        return both[None]

    return scores


def _kept_variance(share: float) -> float:
    """The variance of the middle `share` of a standard Gaussian."""
    z = gaussian_quantile((1 + share) / 2) if share < 1 else 0.0
    return float(1 - 2 * z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / share)


def _small_sample_factor(n: float, p: int, intercept: bool) -> float:
    """How far the raw scale falls short in small samples: 1 − a/n^b, as fitted by Pison, Van Aelst and Willems."""
    k = p - intercept
    if k == 0:
        return float(np.sqrt(max(1 - 1.299558 / n**0.604757, 0.01)))
    if k == 1:
        shortfall = 1.879243 / n**0.650789 if intercept else 0.981986 / n**0.697630
    else:  # a power law through their shortfalls at n = 3k² and n = 5k²
        at_3, at_5 = (
            (0.746946 / k**0.562649, 0.535478 / k**0.543323)
            if intercept
            else (0.487338 / k**0.405511, 0.340762 / k**0.379724)
        )
        shortfall = at_3 * (n / (3 * k * k)) ** (np.log(at_5 / at_3) / np.log(5 / 3))
    return float(max(1 - shortfall, 0.1))
