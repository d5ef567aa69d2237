"""Bounds on the excess risk R(f̂) − R(f*): our headline estimate, and the papers' formulas."""

import numpy as np

from robreg.arrays import Array
from robreg.estimators.estimate import Estimate
from robreg.inference.inspection import Inspection
from robreg.numerics.linalg import whitener
from robreg.numerics.scales import gaussian_quantile


def laurent_massart(nu: Array, confidence: float) -> float:
    """Σν + 2√(t·Σν²) + 2t·max ν with t = log(1/ε): a sum of χ² variables with weights ν exceeds it with chance ≤ ε."""
    t = -np.log1p(-confidence)
    return float(nu.sum() + 2 * np.sqrt(t * (nu @ nu)) + 2 * t * nu.max(initial=0))


def excess_risk(
    estimate: Estimate, seen: Inspection, confidence: float, sigma: float | None, kernel: bool
) -> tuple[float, float]:
    """The excess risk that is not exceeded with probability `confidence`, and its expectation.

    The excess risk of an unpenalised fit is ‖θ̂ − θ*‖² in the norm of Q: about a sum of χ² variables, weighted by the
    eigenvalues ν of Q·Cov(θ̂). Projecting onto Θ cannot add to it. A penalised fit is no farther from θ* than the
    unpenalised one plus the distance between the two.
    """
    if estimate.exact:
        return 0.0, 0.0
    q, n, spread = estimate.gram, estimate.rows.n, seen.covariance
    root = q @ whitener(q)
    rank = root.shape[1]

    def weights(covariance: Array) -> Array:
        nu: Array = np.maximum(np.linalg.eigvalsh(root.T @ covariance @ root), 0)
        return nu

    def deviation(nu: Array, dimension: float) -> float:
        if sigma is not None:  # a known bound on the noise: the variance is at most that of least squares
            nu = np.maximum(nu, sigma**2 / max(n - dimension - 1, 1) * (np.arange(rank) >= rank - dimension))
        few = 1 + 4 / max(spread.degrees, 1)  # the variance is itself an estimate
        return laurent_massart(nu, confidence) * (1 + seen.wobble) * few

    nu = weights(spread.of_free)
    if not estimate.regulariser.lam:
        return deviation(nu, rank), float(nu.sum())
    if kernel:
        nu, bias = weights(spread.of_fit), float(estimate.regulariser.penalty(estimate.theta))
        bound = (np.sqrt(deviation(nu, seen.dimension)) + np.sqrt(bias)) ** 2
    elif n > rank + 2:
        free = estimate.regulariser.at(0).step(estimate.influence.hessian, np.zeros(len(q)), spread.free)
        shift = float((estimate.theta - free) @ q @ (estimate.theta - free))
        if estimate.influence.free is None:  # the residuals are those of the penalised fit
            nu *= (n - seen.dimension) / (n - rank - 1)
        understated = 1 + np.sqrt((rank - 2 * np.log1p(-confidence)) / n)  # a length under the sample's Q, at most
        bound = (np.sqrt(deviation(nu, rank)) + understated * np.sqrt(shift)) ** 2
        nu, bias = weights(spread.of_fit), max(shift - weights(spread.of_free).sum() + weights(spread.of_fit).sum(), 0)
    else:
        bound, bias = np.inf, np.inf
    # The excess risk is at most the risk, which leaving out one row at a time measures.
    risk, fourth = seen.sums.held_out / n
    ceiling = (risk + (gaussian_quantile(confidence) + 1) * np.sqrt(max(fourth - risk**2, 2 * risk**2) / n)) * (
        1 + 4 / n
    )
    return float(min(bound, max(ceiling, risk))), float(min(nu.sum() + bias, risk))


def fixed_design(noise_variance: float, rank: int, n: float) -> float:
    """Audibert and Catoni's (1.2): σ²·rank/n, in expectation at the observed inputs, with σ² ≥ Var(Y|X)."""
    return noise_variance * rank / n


def effective_dimension(spectrum: Array, lam: float) -> float:
    """D = d_λ = Σ ν/(ν + λ) over the positive eigenvalues ν of Q."""
    positive = spectrum[spectrum > 1e-12 * spectrum.max(initial=0)]
    return float(np.sum(positive / (positive + lam)))


def theorem_1(
    spectrum: Array, theta: Array, lam: float, radius_squared: float, noise_variance: float, n: float
) -> tuple[float, float]:
    """The bias and the variance term of Mourtada and Rosasco's bound on the expected excess risk of ridge:

        (1 + R²/λn)² · inf{L(θ) + λ‖θ‖² − L(θ*)}   and   (1 + R²/λn) · σ²·d_λ/n.

    With θ* given in the eigenbasis of Q, the infimum is λ·Σ θ*²·ν/(ν + λ).
    """
    factor = 1 + radius_squared / (lam * n)
    infimum = lam * float(np.square(theta) @ (spectrum / (spectrum + lam)))
    return factor**2 * infimum, factor * noise_variance * effective_dimension(spectrum, lam) / n


def lemma_2(spectrum: Array, lam: float, radius_squared: float, n: float) -> tuple[float, float]:
    """Mourtada and Rosasco's range for E Tr[(Σ̂ + λ)⁻¹Σ]: from d_λ to (1 + R²/λn)·d_λ."""
    dimension = effective_dimension(spectrum, lam)
    return dimension, (1 + radius_squared / (lam * n)) * dimension
