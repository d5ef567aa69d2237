"""Bounds on the excess risk R(f̂) − R(f*): our headline estimate, and the fields that report it."""

from typing import Literal, NamedTuple, cast

import numpy as np
from msgspec import Struct, field

from robreg.inference.fit import Fit
from robreg.numerics.linalg import LARGE, Matrix, product_diagonal
from robreg.numerics.scales import gaussian_quantile
from robreg.types import Array

LARGE_UNDER_PENALTY = 1000  # columns; that bound is loose already, so its eigenvalues are found for longer


def laurent_massart(nu: Array, confidence: float) -> float:
    """Σν + 2√(t·Σν²) + 2t·max ν with t = log(1/ε): a sum of χ² variables with weights ν exceeds it with chance ≤ ε."""
    t = -np.log1p(-confidence)
    return cast(float, nu.sum(-1) + 2 * np.sqrt(t * np.vecdot(nu, nu)) + 2 * t * nu.max(-1, initial=0))


class ExcessRisk(NamedTuple):
    bound: float  # not exceeded with the probability asked for
    expected: float


def excess_risk(fit: Fit, confidence: float, sigma: float | None, kernel: bool) -> ExcessRisk:
    """The excess risk of an unpenalised fit is ‖θ̂ − θ*‖² in the norm of Q: about a sum of χ² variables, weighted by
    the eigenvalues ν of Q·Cov(θ̂). Projecting onto Θ cannot add to it. A penalised fit is no farther from θ* than the
    unpenalised one plus the distance between the two.
    """
    estimate = fit.estimate
    if estimate.exact:
        return ExcessRisk(0.0, 0.0)
    q = estimate.gram
    n = estimate.rows.n
    if estimate.subspace:  # columns chosen on these rows would flatter least squares
        return _held_out_risk(cast(Array, fit.sums.held_out), n, confidence)
    sandwich = fit.sandwich
    rank = q.rank

    def eigenvalues(matrix: Matrix) -> Array:
        root = np.asarray(q @ q.whitener)
        return np.linalg.eigvalsh(root.mT @ matrix @ root).clip(min=0)[..., root.shape[-1] - q.rank :]

    def deviation(nu: Array, dimension: float) -> float:
        if sigma is not None:  # a known bound on the noise: the variance is at most that of least squares
            nu = np.maximum(nu, sigma**2 / max(n - dimension - 1, 1) * (np.arange(rank) >= rank - dimension))
        uncertainty = (1 + fit.variance_error) * (1 + 4 / max(sandwich.df, 1))  # ν is an estimate
        return laurent_massart(nu, confidence) * uncertainty

    if sigma is None and len(q) >= (LARGE_UNDER_PENALTY if estimate.regulariser.lam else LARGE) and not kernel:
        nu = _like_the_eigenvalues(q @ sandwich.of_unregularised)
    else:
        nu = eigenvalues(sandwich.of_unregularised)
    nu = nu * estimate.influence.relative_risk
    if absorbed := estimate.rows.columns.absorbed:  # each effect adds the noise of a mean
        variance = fit.sums.kept_squares / max(n - fit.dimension, 1)
        nu = np.r_[np.full(absorbed.dimension, variance / n), nu]
        rank = len(nu)
    if not estimate.regulariser.lam:
        return ExcessRisk(deviation(nu, rank), cast(float, nu.sum(-1)))
    found = ExcessRisk(np.inf, np.inf)
    if kernel:
        nu = eigenvalues(sandwich.of_fit)
        bias = float(estimate.regulariser.penalty(estimate.theta))
        found = ExcessRisk((np.sqrt(deviation(nu, fit.dimension)) + np.sqrt(bias)) ** 2, nu.sum() + bias)
    elif n > rank + 2:
        nu /= estimate.influence.relative_risk  # the distance below is from least squares
        unpenalised = estimate.regulariser.at(0).step(
            estimate.influence.hessian, np.zeros(len(q)), sandwich.unregularised
        )
        shift = float((estimate.theta - unpenalised) @ q @ (estimate.theta - unpenalised))
        variance = product_diagonal(q.operator, sandwich.of_fit).sum()
        expected = variance + max(shift - nu.sum() + variance, 0)
        if estimate.influence.unregularised is None:  # the residuals are those of the penalised fit
            nu *= (n - fit.dimension) / (n - rank - 1)
        understated = 1 + np.sqrt((rank - 2 * np.log1p(-confidence)) / n)  # a length under the sample's Q, at most
        found = ExcessRisk((np.sqrt(deviation(nu, rank)) + understated * np.sqrt(shift)) ** 2, expected)
    risk = _held_out_risk(cast(Array, fit.sums.held_out), n, confidence)
    return ExcessRisk(float(min(found.bound, risk.bound)), float(min(found.expected, risk.expected)))


def _like_the_eigenvalues(matrix: Matrix) -> Array:
    """Values with their sum, of which one is their root sum of squares: the bound on these is a bound on those."""
    total = matrix.diagonal().sum()
    largest = min(np.sqrt(abs(product_diagonal(matrix, matrix.T).sum())), total)
    rest = 100 * len(matrix)  # so many that their squares add next to nothing
    return np.append(largest, np.full(rest, (total - largest) / rest))


def _held_out_risk(sums: Array, n: float, confidence: float) -> ExcessRisk:
    """The excess risk is at most the risk, which leaving out one row at a time measures."""
    risk, fourth_moment = sums / n
    standard_error = np.sqrt(max(fourth_moment - risk**2, 2 * risk**2) / n)
    bound = (risk + (gaussian_quantile(confidence) + 1) * standard_error) * (1 + 4 / n)
    return ExcessRisk(max(bound, risk), risk)


# The JSON of the bounds. theory.py fills in the papers' part.


class Assumption(Struct, forbid_unknown_fields=True):
    text: str
    looks_met: bool


class FixedDesign(Struct, forbid_unknown_fields=True):
    value: float
    rank: int
    assumptions: list[Assumption]
    holds: Literal["in expectation"] = "in expectation"


class Theorem1(Struct, forbid_unknown_fields=True):
    value: float
    bias: float
    variance: float
    radius_squared: float
    lam: float = field(name="lambda")
    d_lambda: float
    assumptions: list[Assumption]
    holds: Literal["in expectation"] = "in expectation"


class Lemma2(Struct, forbid_unknown_fields=True):
    low: float
    high: float
    assumptions: list[Assumption]
    holds: Literal["in expectation"] = "in expectation"


class Constants(Struct, forbid_unknown_fields=True):
    sigma: float | None
    chi: float | None
    kappa: float | None
    kappa_prime: float | None
    D: float
    T: float | None
    q_min: float | None
    q_max: float | None


class Bounds(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """`excess_risk` holds in probability. The fields from `noise_bound` on come with --bounds."""

    confidence: float
    excess_risk: float | None
    expected_excess_risk: float | None
    target: Literal["best linear predictor", "best multiplicative predictor", "the method's own target"]
    relative_error: float | None = None  # under a log link: √(excess_risk / mean prediction)
    noise_bound: float | None = None  # σ of (1.2) and Theorem 1, which bounds the noise's deviation at every x
    fixed_design: FixedDesign | None = None
    theorem_1: Theorem1 | None = None
    lemma_2: Lemma2 | None = None
    constants: Constants | None = None
