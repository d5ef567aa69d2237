"""A penalty and a constraint set: everything that holds the coefficients back, behind one step."""

from dataclasses import dataclass, field, replace

import numpy as np

from robreg.errors import FitError
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import TINY, product_diagonal
from robreg.numerics.region import DEPENDENT_NORMALS, Region
from robreg.types import Array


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

    def step(self, h: Gram, score: Array, theta: Array) -> Array:
        """θ + δ, for the δ that minimises δᵀhδ − 2·scoreᵀδ + penalty(θ + δ) in the region. Rows (k, p) go at once."""
        if not self:
            return theta + h.solve(score)
        penalised = h if self.l1 else h.plus_diagonal(self.curvature)
        if not (self.region or self.l1):
            return theta + penalised.solve(score - self.curvature * theta)
        if theta.ndim == 2:
            return np.array([self.step(h, *pair) for pair in zip(score, theta, strict=True)])
        b = score + h @ theta
        best = minimise_l1(penalised, b, self.cost, theta) if self.cost.any() else penalised.solve(b)
        return best if self.region.contains(best) else self.region.minimise(penalised.matrix, b, self.cost, best)

    def stiffened(self, h: Gram, theta: Array) -> Gram:
        """That by whose inverse a small score moves θ: zeros and active constraints stay as they are."""
        if not self:
            return h
        penalised = h.plus_diagonal(self.curvature)
        if not (self.region or self.l1):
            return penalised
        free = np.flatnonzero((self.cost == 0) | (theta != 0))
        if not self.region:
            return penalised.only(free)
        directions = np.eye(len(theta))[:, free]
        if len(normals := self.region.normals(theta) @ directions):
            unit_normals = normals / (np.linalg.norm(normals, axis=1, keepdims=True) + TINY)
            _, singular_values, vectors = np.linalg.svd(unit_normals)
            rank = (singular_values > DEPENDENT_NORMALS).sum()
            directions = directions @ vectors[rank:].T
        return penalised.restricted(directions)


def effective_dimension(gram: Gram, stiffened: Gram) -> float:
    """Tr[(Q + λ)⁻¹Q], which is D or d_λ in the papers. Unregularised, it is the rank of Q."""
    return float(gram.rank if stiffened is gram else product_diagonal(stiffened.inverse, gram.operator).sum())


# A quadratic with an l1 penalty, minimised exactly.

KKT_TOLERANCE = 1e-10  # relative: a gradient may exceed its threshold by this much
BASE_STEPS = 200
STEPS_PER_COEFFICIENT = 50
ENTERING_AT_ONCE = 8  # coefficients, and a quarter as many as are active besides


def minimise_l1(h: Gram, b: Array, cost: Array, start: Array) -> Array:
    """argmin θᵀhθ − 2bᵀθ + Σ cost·|θ|, by an active set.

    With the signs of the non-zero coefficients fixed, the problem is a linear system. Move toward its solution
    until a coefficient reaches zero and leaves; at the solution, let in those whose gradient exceeds their cost.
    """
    theta = start.copy()
    signs = np.sign(theta)
    threshold = cost / 2
    tolerance = KKT_TOLERANCE * (threshold + np.abs(b))
    visited_signs = set()
    for _ in range(BASE_STEPS + STEPS_PER_COEFFICIENT * len(b)):
        active = np.flatnonzero((signs != 0) | (cost == 0))
        solution = h.selected(active).solve(b[active] - threshold[active] * signs[active])
        changes_sign = (solution * signs[active] < 0) & (cost[active] > 0)
        if changes_sign.any():
            theta[active], reached_zero = _until_first_zero(theta[active], solution, changes_sign)
            leaving = active[reached_zero]
            theta[leaving] = 0
            signs[leaving] = 0
            continue
        theta[active] = solution
        score = b - h @ theta
        violation = np.abs(score) - threshold - tolerance
        violation[active] = 0
        if violation.max() <= 0 or signs.tobytes() in visited_signs:  # only rounding can bring the same signs back
            return theta
        visited_signs.add(signs.tobytes())
        count = min((violation > 0).sum(), ENTERING_AT_ONCE + len(active) // 4)
        entering = np.argsort(-violation)[:count]
        signs[entering] = np.sign(score[entering])
    raise FitError("The l1-penalised fit did not converge. Try a larger --lambda.")


def _until_first_zero(start: Array, end: Array, changes_sign: Array) -> tuple[Array, Array]:
    """The first point on the way from start to end where one of these coefficients is zero, and which are."""
    crossing = changes_sign.nonzero()[0]
    before, after = start.take(crossing), end.take(crossing)
    fractions = abs(before / (before - after))
    first = fractions.min()
    return start + first * (end - start), crossing[fractions == first]
