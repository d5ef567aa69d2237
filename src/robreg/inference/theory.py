"""The papers' bounds and constants for one fit, each with its assumptions and whether they look met."""

import numpy as np
from msgspec import structs

from robreg.design.block import Block
from robreg.estimators import Estimate
from robreg.inference.bounds import Assumption, Bounds, Constants, FixedDesign, Lemma2, Theorem1
from robreg.inference.fit import Fit
from robreg.numerics.gram import Gram, Profiled
from robreg.numerics.linalg import squared_row_norms, weighted_square
from robreg.numerics.region import Region
from robreg.numerics.regulariser import effective_dimension
from robreg.numerics.scales import quantile, quantiles
from robreg.numerics.summaries import Extent
from robreg.types import Array

MOST_BANDS = 10
ROWS_PER_BAND = 100
BENT = 3.5  # standard errors of a band's mean residual


def fixed_design(noise_variance: float, rank: int, n: float) -> float:
    """Audibert and Catoni's (1.2): σ²·rank/n, in expectation at the observed inputs, with σ² ≥ Var(Y|X)."""
    return noise_variance * rank / n


def ridge_dimension(spectrum: Array, lam: float) -> float:
    """d_λ = Σ ν/(ν + λ)."""
    return float((spectrum / (spectrum + lam)).sum())


def theorem_1(
    spectrum: Array, theta: Array, lam: float, radius_squared: float, noise_variance: float, n: float
) -> tuple[float, float]:
    """The bias and the variance term of Mourtada and Rosasco's bound on the expected excess risk of ridge:

        (1 + R²/λn)² · inf{L(θ) + λ‖θ‖² − L(θ*)}   and   (1 + R²/λn) · σ²·d_λ/n.

    With θ* given in the eigenbasis of Q, the infimum is λ·Σ θ*²·ν/(ν + λ).
    """
    factor = 1 + radius_squared / (lam * n)
    infimum = lam * float(np.square(theta) @ (spectrum / (spectrum + lam)))
    return factor**2 * infimum, factor * noise_variance * ridge_dimension(spectrum, lam) / n


def lemma_2(spectrum: Array, lam: float, radius_squared: float, n: float) -> tuple[float, float]:
    """Mourtada and Rosasco's range for E Tr[(Σ̂ + λ)⁻¹Σ]: from d_λ to (1 + R²/λn)·d_λ."""
    dimension = ridge_dimension(spectrum, lam)
    return dimension, (1 + radius_squared / (lam * n)) * dimension


def with_theorems(found: Bounds, fit: Fit, sigma: float | None) -> Bounds:
    """(1.2) for any fit, and Theorem 1 and Lemma 2 for those with an l2 penalty."""
    estimate = fit.estimate
    rows = estimate.rows
    sample = rows.sample()
    rank = estimate.gram.rank
    if rows.n > 2 * rank:
        best, dimension = fit.sandwich.unregularised, float(rank)
    else:
        best, dimension = estimate.theta, fit.dimension
    r = sample.residuals(best) * np.sqrt(rows.n / max(rows.n - dimension, 1))
    greatest_variance, looks_linear = _conditional_moments(sample, best, r)
    variance = greatest_variance if sigma is None else sigma**2
    bounded_noise = Assumption(
        "the noise's variance is at most noise_bound² at every x", _looks_bounded(r, sample.counts, variance)
    )
    at_inputs = FixedDesign(fixed_design(variance, rank, rows.n), rank, [bounded_noise])
    found = structs.replace(found, noise_bound=float(np.sqrt(variance)), fixed_design=at_inputs)
    if not estimate.regulariser.curvature.any():
        return found
    assumptions = [Assumption("the mean of y is linear in φ(x)", looks_linear), bounded_noise]
    theorem, lemma = _ridge_theorems(estimate, best, variance, assumptions)
    return structs.replace(found, theorem_1=theorem, lemma_2=lemma)


def _ridge_theorems(
    estimate: Estimate, best: Array, variance: float, assumptions: list[Assumption]
) -> tuple[Theorem1, Lemma2]:
    """Theorem 1 penalises every coordinate. So centre the features, and add σ²/n for the free intercept."""
    rows = estimate.rows
    q = estimate.gram.matrix
    sizes = estimate.regulariser.sizes
    lam = estimate.regulariser.lam
    held = sizes > 0
    spectrum, vectors = np.linalg.eigh(Profiled.of(q, q @ best, sizes).q)
    spectrum = np.maximum(spectrum, 0)
    centre = q[0] / q[0, 0] * rows.intercept

    def squared_norms(block: Block) -> Array:
        centred = block.x.dense() - centre
        return block.at_weight(squared_row_norms(centred[:, held] / sizes[held])) * (block.counts > 0)

    radius = rows.reduce(lambda block: Extent.of(squared_norms(block))).high
    usual = quantile(squared_norms(rows.sample()), rows.sample().counts, 0.9)
    bounded = Assumption("‖φ(x)‖² is at most radius_squared", radius < 10 * usual)
    bias, noise = theorem_1(spectrum, (best * sizes)[held] @ vectors, lam, radius, variance, rows.n)
    noise += rows.intercept * variance / rows.n
    low, high = lemma_2(spectrum, lam, radius, rows.n)
    return Theorem1(bias + noise, bias, noise, radius, lam, low, [*assumptions, bounded]), Lemma2(low, high, [bounded])


def extreme_eigenvalues(q: Gram, to_user: Array) -> tuple[float, float]:
    """q_min and q_max, of the Gram matrix of the terms as reported. `to_user` takes θ to their coefficients."""
    from_user = np.linalg.inv(to_user)
    least = float(np.linalg.norm(to_user @ q.whitener, 2) ** -2) if q.rank == len(q) else 0.0
    return least, float(np.linalg.eigvalsh(from_user.T @ q @ from_user)[-1])


def estimated_constants(estimate: Estimate, q_min: float, q_max: float) -> Constants:
    sample = estimate.rows.sample()
    x = sample.scaled_x.dense()
    shares = sample.counts / sample.n
    r = sample.residuals(estimate.theta)
    q = estimate.rows.gram.matrix
    regulariser = estimate.regulariser
    q_lambda = q + np.diag(regulariser.curvature)
    diameter = region_diameter(regulariser.region, q_lambda, estimate.theta)
    if diameter is None and estimate.rows.intercept:  # a free intercept is left to follow the slopes
        diameter = region_diameter(regulariser.region, q_lambda - np.outer(q[0], q[0]) / q[0, 0], estimate.theta)
    return Constants(
        sigma=root_mean_square(r, shares),
        chi=chi(x, shares),
        kappa=kappa(x, shares, Gram(q_lambda)),
        kappa_prime=kappa_prime(r, shares),
        D=effective_dimension(Gram(q), Gram(q_lambda)),
        T=diameter,
        q_min=q_min,
        q_max=q_max,
    )


def _conditional_moments(sample: Block, theta: Array, r: Array) -> tuple[float, bool]:
    """Within bands of the fitted value and of the fitted size of the noise: the greatest mean squared residual, and
    whether the mean residuals look like zero."""
    counts = sample.counts
    size_fit = sample.gram().inverse @ sample.total(np.abs(r))
    bands = int(np.clip(len(r) // ROWS_PER_BAND, 1, MOST_BANDS))
    variance = worst = 0.0
    for key in sample.moves(np.array([theta, size_fit])):
        band = np.searchsorted(quantiles(key, counts, np.arange(1, bands) / bands), key)
        rows, total, squares = (np.bincount(band, counts * r**k)[np.bincount(band) > 0] for k in range(3))
        variance = max(variance, float((squares / rows).max()))
        worst = max(worst, float((total**2 / (squares + 1e-300)).max()))
    return variance, worst < BENT**2


def _looks_bounded(r: Array, counts: Array, variance: float) -> bool:
    """No single row holds much of the variance, and the bound is not below the average."""
    total = float(counts @ np.square(r))
    return bool(np.square(r).max() <= max(0.2, 10 / len(r)) * total and total <= 1.3 * variance * counts.sum())


# The constants (3.4) to (3.8) of Audibert and Catoni, with the sample in place of the distribution.


def root_mean_square(r: Array, w: Array) -> float:
    """σ = √E r². The weights w sum to one, here and below."""
    return float(np.sqrt(w @ np.square(r)))


def kurtosis_root(squares: Array, w: Array) -> float:
    """√E v⁴ / E v², from the squares v²."""
    return float(np.sqrt(w @ np.square(squares)) / (w @ squares or np.nan))


def kappa(x: Array, w: Array, q_lambda: Gram) -> float:
    """κ = √E (φᵀQ_λ⁻¹φ)² / E φᵀQ_λ⁻¹φ."""
    return kurtosis_root(squared_row_norms(x @ q_lambda.whitener), w)


def kappa_prime(r: Array, w: Array) -> float:
    """κ′ = √E r⁴ / E r²."""
    return kurtosis_root(np.square(r), w)


def chi(x: Array, w: Array) -> float:
    """χ = max of √E f⁴ over the linear f with E f² = 1.

    E f⁴ is convex, so each step of f ← E[f³·φ], normalised, raises it. The steps start from each axis and from the
    most remote rows; the result is the best local maximum.
    """
    z = x @ Gram(weighted_square(x, w)).whitener
    directions = np.vstack([np.eye(z.shape[1])[:30], z[np.argsort(-squared_row_norms(z))[:10]]]).T
    best = 0.0
    for _ in range(100):
        f = z @ (directions / (np.linalg.norm(directions, axis=0) + 1e-300))
        cube = f * f * f * w[:, None]
        best, before = float((cube * f).sum(0).max()), best
        if best - before < 1e-6 * best:
            break
        directions = z.T @ cube
    return float(np.sqrt(best))


def region_diameter(region: Region, q_lambda: Array, inside: Array) -> float | None:
    """T = max of ‖θ − θ′‖ over Θ in the norm of Q_λ, or None if Θ is unbounded.

    From each axis and each of the longest principal ones, alternate between a direction and Θ's ends along it.
    """
    unit = 1 / np.sqrt(np.where(q_lambda.diagonal() > 1e-12, q_lambda.diagonal(), 1))
    unit *= np.linalg.norm(inside / unit) or 1
    axes = [axis for axis in q_lambda if np.abs(axis).max() > 1e-12]
    longest = 0.0
    for direction in [*np.linalg.eigh(q_lambda)[1].T[::-1][: min(3, len(axes))], *axes[:40]] if region else ():
        length = 0.0
        for _ in range(30):
            ends = [region.farthest(sign * direction, unit, inside) for sign in (1, -1)]
            if ends[0] is None or ends[1] is None:
                return None
            direction = q_lambda @ (ends[0] - ends[1])
            length, before = float(np.sqrt(max((ends[0] - ends[1]) @ direction, 0))), length
            if length <= before * (1 + 1e-6):
                break
        longest = max(longest, length)
    return longest if region else None
