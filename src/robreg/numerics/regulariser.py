"""A penalty and a constraint set: everything that holds the coefficients back, behind one step."""

from dataclasses import dataclass, field, replace

import numpy as np

from robreg.arrays import Array
from robreg.numerics.lasso import minimise_l1
from robreg.numerics.linalg import TINY, solve, whitener
from robreg.numerics.region import DEPENDENT_NORMALS, Region


@dataclass(frozen=True)
class Regulariser:
    """λ·Σ (sizes·θ)², or λ·Σ |sizes·θ| if `l1`, for θ in `region`. A size of zero leaves a coefficient free."""

    sizes: Array
    lam: float = 0.0
    l1: bool = False
    region: Region = field(default_factory=Region)

    @classmethod
    def none(cls, p: int) -> Regulariser:
        return cls(np.zeros(p))

    def __bool__(self) -> bool:
        return bool(self.lam or self.region)

    def at(self, lam: float) -> Regulariser:
        return replace(self, lam=lam)

    @property
    def curvature(self) -> Array:
        """The diagonal that an l2 penalty adds to a Gram matrix."""
        diagonal: Array = np.square(self.sizes) * (0.0 if self.l1 else self.lam)
        return diagonal

    @property
    def cost(self) -> Array:
        """The price of each |θ| under an l1 penalty."""
        return self.sizes * (self.lam if self.l1 else 0.0)

    def penalty(self, theta: Array) -> Array:
        """Of one θ (p,), or of each row of (k, p)."""
        total: Array = np.abs(theta) @ self.cost if self.l1 else np.square(theta) @ self.curvature
        return total

    def step(self, h: Array, score: Array, theta: Array) -> Array:
        """θ + δ, for the δ that minimises δᵀhδ − 2·scoreᵀδ + penalty(θ + δ) in the region. Rows (k, p) go at once."""
        if not self:
            return theta + solve(h, score.T).T
        penalised = h + np.diag(self.curvature)
        if not (self.region or self.l1):
            return theta + solve(penalised, (score - self.curvature * theta).T).T
        if theta.ndim == 2:
            return np.array([self.step(h, *pair) for pair in zip(score, theta, strict=True)])
        b = score + h @ theta
        best = minimise_l1(penalised, b, self.cost, theta) if self.cost.any() else solve(penalised, b)
        return best if self.region.contains(best) else self.region.minimise(penalised, b, self.cost, best)

    def free_directions(self, h: Array, theta: Array) -> Array:
        """W (p, k) such that a small score moves θ by W·Wᵀ·score: zeros and active constraints stay as they are."""
        if not self:
            return whitener(h)
        directions = np.eye(len(theta))[:, (self.cost == 0) | (theta != 0)]
        if len(normals := self.region.normals(theta) @ directions):
            unit_normals = normals / (np.linalg.norm(normals, axis=1, keepdims=True) + TINY)
            _, singular_values, vectors = np.linalg.svd(unit_normals)
            rank = (singular_values > DEPENDENT_NORMALS).sum()
            directions = directions @ vectors[rank:].T
        free: Array = directions @ whitener(directions.T @ (h + np.diag(self.curvature)) @ directions)
        return free
