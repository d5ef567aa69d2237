"""The papers' bounds and constants for one fit, each with its assumptions and whether they look met."""

from typing import Literal

import numpy as np
from msgspec import Struct, field

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.estimators.estimate import Estimate
from robreg.estimators.paths import profiled
from robreg.inference import bounds, constants
from robreg.inference.inspection import Inspection
from robreg.numerics.linalg import squared_row_norms, whitener
from robreg.numerics.scales import quantile, quantiles
from robreg.numerics.summaries import Extent


class Assumption(Struct):
    text: str
    looks_met: bool


class FixedDesign(Struct):
    value: float
    rank: int
    assumptions: list[Assumption]
    holds: Literal["in expectation"] = "in expectation"


class Theorem1(Struct):
    value: float
    bias: float
    variance: float
    radius_squared: float
    lam: float = field(name="lambda")
    d_lambda: float
    assumptions: list[Assumption]
    holds: Literal["in expectation"] = "in expectation"


class Lemma2(Struct):
    low: float
    high: float
    assumptions: list[Assumption]
    holds: Literal["in expectation"] = "in expectation"


class Constants(Struct):
    sigma: float | None
    chi: float | None
    kappa: float | None
    kappa_prime: float | None
    D: float
    T: float | None
    q_min: float | None
    q_max: float | None


class Bounds(Struct, omit_defaults=True):
    """`excess_risk` holds in probability. The fields after `target` come with --bounds."""

    confidence: float
    excess_risk: float | None
    expected_excess_risk: float | None
    target: Literal["best linear predictor", "the method's own target"]
    noise_bound: float | None = None  # σ of (1.2) and Theorem 1, which bounds the noise's deviation at every x
    fixed_design: FixedDesign | None = None
    theorem_1: Theorem1 | None = None
    lemma_2: Lemma2 | None = None
    constants: Constants | None = None


def add_theorems(found: Bounds, estimate: Estimate, seen: Inspection, sigma: float | None) -> None:
    """(1.2) for any fit, and Theorem 1 and Lemma 2 for those with an l2 penalty."""
    rows, regulariser, q = estimate.rows, estimate.regulariser, estimate.gram
    sample, rank = rows.sample(), whitener(q).shape[1]
    well_posed = rows.n > 2 * rank
    best = seen.covariance.free if well_posed else estimate.theta
    r = sample.residuals(best) * np.sqrt(rows.n / max(rows.n - (rank if well_posed else seen.dimension), 1))
    variance, linear = _conditional_moments(sample, best, r)
    variance = variance if sigma is None else sigma**2
    finite = Assumption(
        "the noise's variance is at most noise_bound² at every x", _looks_bounded(r, sample.counts, variance)
    )
    found.noise_bound = float(np.sqrt(variance))
    found.fixed_design = FixedDesign(bounds.fixed_design(variance, rank, rows.n), rank, [finite])
    if not regulariser.curvature.any():
        return

    # Theorem 1 penalises every coordinate. So centre the features, and add σ²/n for the free intercept.
    sizes, lam = regulariser.sizes, regulariser.lam
    spectrum, vectors = np.linalg.eigh(profiled(q, q @ best, sizes)[0])
    spectrum, centre = np.maximum(spectrum, 0), q[0] / q[0, 0] * rows.intercept

    def norms(block: Block) -> Array:
        return squared_row_norms((block.x - np.outer(block.sqrt_weight, centre))[:, sizes > 0] / sizes[sizes > 0]) * (
            block.counts > 0
        )

    radius = rows.reduce(lambda block: Extent.of(norms(block))).high
    bounded = Assumption("‖φ(x)‖² is at most radius_squared", radius < 10 * quantile(norms(sample), sample.counts, 0.9))
    bias, noise = bounds.theorem_1(spectrum, (best * sizes)[sizes > 0] @ vectors, lam, radius, variance, rows.n)
    noise += rows.intercept * variance / rows.n
    assumptions = [Assumption("the mean of y is linear in φ(x)", linear), finite, bounded]
    low, high = bounds.lemma_2(spectrum, lam, radius, rows.n)
    found.theorem_1 = Theorem1(bias + noise, bias, noise, radius, lam, low, assumptions)
    found.lemma_2 = Lemma2(low, high, [bounded])


def add_constants(found: Bounds, estimate: Estimate, to_user: Array) -> None:
    """`to_user` takes θ to the coefficients as reported, whose Gram matrix gives q_min and q_max."""
    sample, q, regulariser = estimate.rows.sample(), estimate.rows.gram, estimate.regulariser
    x, w, r = sample.x, sample.counts / sample.counts.sum(), sample.residuals(estimate.theta)
    q_lambda, white, back = q + np.diag(regulariser.curvature), whitener(q), np.linalg.inv(to_user)
    diameter = constants.diameter(regulariser.region, q_lambda, estimate.theta)
    if diameter is None and estimate.rows.intercept:  # a free intercept is left to follow the slopes
        diameter = constants.diameter(regulariser.region, q_lambda - np.outer(q[0], q[0]) / q[0, 0], estimate.theta)
    found.constants = Constants(
        sigma=constants.sigma(r, w),
        chi=constants.chi(x, w),
        kappa=constants.kappa(x, w, q_lambda),
        kappa_prime=constants.kappa_prime(r, w),
        D=_trace(q, q_lambda),
        T=diameter,
        q_min=float(np.linalg.norm(to_user @ white, 2) ** -2) if white.shape[1] == len(q) else 0.0,
        q_max=float(np.linalg.eigvalsh(back.T @ q @ back)[-1]),
    )


def _trace(q: Array, q_lambda: Array) -> float:
    white = whitener(q_lambda)
    return float(np.sum(white * (q @ white)))


def _conditional_moments(sample: Block, theta: Array, r: Array) -> tuple[float, bool]:
    """Within bands of the fitted value and of the fitted size of the noise: the greatest mean squared residual, and
    whether the mean residuals look like zero."""
    w, x = sample.counts, sample.x
    white = whitener(sample.moments()[0])
    count = int(np.clip(len(w) // 100, 1, 10))
    variance, worst = 0.0, 0.0
    for key in (x @ theta, x @ (white @ ((w * np.abs(r)) @ x @ white))):
        band = np.searchsorted(quantiles(key, w, np.arange(1, count) / count), key)
        mass, total, squares = (np.bincount(band, w * r**k)[np.bincount(band) > 0] for k in range(3))
        variance = max(variance, float((squares / mass).max()))
        worst = max(worst, float((total**2 / (squares + 1e-300)).max()))
    return variance, worst < 3.5**2


def _looks_bounded(r: Array, w: Array, variance: float) -> bool:
    """No single row holds much of the variance, and the bound is not below the average."""
    total = float(w @ np.square(r))
    return bool(np.square(r).max() <= max(0.2, 10 / len(r)) * total and total <= 1.3 * variance * w.sum())
