"""Losses of a scaled residual u. Each is ρ(u) ≈ u²/2 near zero, its weight ψ(u)/u, and its derivative ψ′(u)."""

import numpy as np

from robreg.types import Array, Record


class Huber(Record, frozen=True, tag="huber"):
    """ψ(u) = u, clipped to [−k·(1 − tilt), k·(1 + tilt)]. A tilt of 2τ − 1 makes it a smooth check loss."""

    k: float = 1.345
    tilt: float = 0.0

    def psi(self, u: Array) -> Array:
        clipped: Array = np.minimum(np.maximum(u, self.k * (self.tilt - 1)), self.k * (self.tilt + 1))
        return clipped

    def rho(self, u: Array) -> Array:
        psi = self.psi(u)
        rho: Array = psi * (u - psi / 2)
        return rho

    def weight(self, u: Array) -> Array:
        corner = self.k * (1 + self.tilt * np.sign(u)) if self.tilt else self.k
        size: Array = np.maximum(abs(u), corner)
        return np.asarray(corner / size)

    def psi_prime(self, u: Array) -> Array:
        inside: Array = (np.abs(u - self.k * self.tilt) <= self.k).astype(float)
        return inside


class Cauchy(Record, frozen=True, tag="cauchy"):
    """ρ(u) = k²/2 · log(1 + (u/k)²), the likelihood of Student's t."""

    k: float = 2.385

    def rho(self, u: Array) -> Array:
        rho: Array = self.k**2 / 2 * np.log1p(np.square(u / self.k))
        return rho

    def weight(self, u: Array) -> Array:
        weight: Array = self.k**2 / (self.k**2 + u * u)
        return weight

    def psi_prime(self, u: Array) -> Array:
        weight = self.weight(u)
        derivative: Array = weight * (2 * weight - 1)
        return derivative


class Bisquare(Record, frozen=True, tag="bisquare"):
    """ρ(u) = k²/6 · (1 − (1 − (u/k)²)³), flat beyond k."""

    k: float = 4.685061

    def sqrt_weight(self, u: Array) -> Array:
        """1 − (u/k)², or 0 beyond k."""
        sqrt_weight: Array = np.maximum(1 - np.square(u / self.k), 0)
        return sqrt_weight

    def rho(self, u: Array) -> Array:
        sqrt_weight = self.sqrt_weight(u)
        rho: Array = self.k**2 / 6 * (1 - sqrt_weight * sqrt_weight * sqrt_weight)
        return rho

    def weight(self, u: Array) -> Array:
        weight: Array = np.square(self.sqrt_weight(u))
        return weight

    def psi_prime(self, u: Array) -> Array:
        sqrt_weight = self.sqrt_weight(u)
        derivative: Array = sqrt_weight * (5 * sqrt_weight - 4)
        return derivative


class Trim(Record, frozen=True, tag="trim"):
    """ρ(u) = min(u², k²)/2: least squares on the rows within k."""

    k: float = 1.0

    def rho(self, u: Array) -> Array:
        rho: Array = np.minimum(u * u, self.k**2) / 2
        return rho

    def weight(self, u: Array) -> Array:
        inside: Array = (np.abs(u) <= self.k).astype(float)
        return inside

    def psi_prime(self, u: Array) -> Array:
        return self.weight(u)


Loss = Huber | Cauchy | Bisquare | Trim

SQUARES = Trim(np.inf)
BREAKDOWN = Bisquare(1.54764)  # its mean ρ is half its maximum at a standard Gaussian


def check_loss(r: Array, tau: float) -> Array:
    """r·(τ − 1{r < 0}), which the τ-quantile minimises."""
    loss: Array = r * (tau - (r < 0))
    return loss


def truncation(x: Array) -> Array:
    """Audibert and Catoni's ψ: −log(1 − x + x²/2) on [0, 1], log 2 beyond, and odd."""
    a = np.minimum(np.abs(x), 1)
    psi: Array = np.copysign(np.log1p(a * (a / 2 - 1)), x)
    return psi


def truncation_prime(x: Array) -> Array:
    """ψ′(x) = (1 − |x|) / (1 − |x| + x²/2), and 0 beyond 1."""
    a = np.minimum(np.abs(x), 1)
    derivative: Array = (1 - a) / (1 - a + a * a / 2)
    return derivative
