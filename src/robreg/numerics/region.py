"""Θ, a closed convex set of coefficients, and optimisation over it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from robreg.arrays import Array
from robreg.errors import FitError, UsageError
from robreg.wording import listing

TOUCHING = 1e-6  # relative slack within which a constraint counts as active


@dataclass(frozen=True)
class Constraint:
    """With v = matrix·θ + offset: v ≤ 0, v = 0, ‖v‖₁ ≤ 1 or ‖v‖₂ ≤ 1."""

    label: str
    kind: Literal["below", "equal", "l1", "l2"]
    matrix: Array
    offset: Array

    def excess(self, theta: Array) -> Array:
        """How far θ is outside, relative to the sizes involved: positive when violated, zero when active."""
        v: Array = self.matrix @ theta + self.offset
        if self.kind in ("l1", "l2"):
            return np.array([np.linalg.norm(v, int(self.kind[1])) - 1])
        size = np.linalg.norm(self.matrix, axis=1) * np.linalg.norm(theta) + np.abs(self.offset) + 1e-300
        relative: Array = (np.abs(v) if self.kind == "equal" else v) / size
        return relative

    def normals(self, theta: Array) -> Array:
        """The directions, as rows, in which the constraint holds θ back."""
        held = self.excess(theta) > -TOUCHING
        if self.kind in ("below", "equal") or not held[0]:
            normals: Array = self.matrix[np.flatnonzero(held)]
            return normals
        v = self.matrix @ theta + self.offset
        if self.kind == "l2":
            return np.array([v @ self.matrix])
        zero = np.abs(v) < TOUCHING
        return np.vstack([np.sign(v) * ~zero @ self.matrix, self.matrix[zero]])


@dataclass(frozen=True)
class Region:
    """The intersection of some constraints; of none, the whole space."""

    constraints: tuple[Constraint, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.constraints)

    def contains(self, theta: Array) -> bool:
        return all(c.excess(theta).max(initial=0) <= 1e-12 for c in self.constraints)

    def active(self, theta: Array) -> list[str]:
        return list(dict.fromkeys(c.label for c in self.constraints if len(c.normals(theta))))

    def normals(self, theta: Array) -> Array:
        return np.vstack([np.zeros((0, len(theta))), *(c.normals(theta) for c in self.constraints)])

    def minimise(self, h: Array, b: Array, cost: Array, guess: Array) -> Array:
        """argmin θᵀhθ − 2bᵀθ + Σ cost·|θ| over the region. `guess` is the minimiser over the whole space."""
        # The solver's tolerances are absolute, so pose the problem around the guess, in units of the step.
        spread = np.sqrt(np.where(h.diagonal() > 0, h.diagonal(), 1))
        theta, size = guess, float(np.linalg.norm(guess * spread)) + self._gap(guess, spread)
        for _ in range(2):
            unit = size / spread
            p, q = 2 * h * np.outer(unit, unit) / size**2, 2 * (h @ guess - b) * unit / size**2
            step = self._solve(p, q, cost / size**2, guess, unit)
            if step is None:
                raise FitError("The constrained fit has no finite solution.")
            theta, length = guess + unit * step, float(np.linalg.norm(step))
            if 0.01 < length < 100 or length == 0:
                break
            size *= max(length, 1e-6)
        return self._snapped(theta, cost, spread)

    def farthest(self, direction: Array, unit: Array, inside: Array) -> Array | None:
        """The point of the region that lies farthest in `direction`, or None if there is no end to it."""
        q = -direction * unit / np.linalg.norm(direction * unit)
        step = self._solve(np.zeros((len(q), len(q))), q, np.zeros(len(q)), inside, unit)
        return None if step is None else inside + unit * step

    def _gap(self, theta: Array, spread: Array) -> float:
        """Roughly how far θ is from the region, with its coordinates scaled by `spread`."""
        gaps = (
            np.abs(c.matrix @ theta + c.offset) / (np.linalg.norm(c.matrix / spread, axis=1) + 1e-300)
            for c in self.constraints
            if c.excess(theta).max(initial=0) > 0
        )
        return max((float(gap.max()) for gap in gaps), default=0.0) or 1e-300

    def _snapped(self, theta: Array, cost: Array, spread: Array) -> Array:
        """θ moved onto the faces that it all but touches, so that zeros and bounds come out exact."""
        size = np.linalg.norm(theta * spread)
        vanishing = (cost > 0) & (np.abs(theta * spread) < 1e-8 * size)
        faces = [(np.eye(len(theta))[vanishing], theta[vanishing])]
        for c in self.constraints:
            v = c.matrix @ theta + c.offset
            on = np.abs(v) < 1e-8 if c.kind in ("l1", "l2") else c.excess(theta) > -1e-8
            faces.append((c.matrix[on], v[on]))
        normals, gaps = (np.concatenate(part) for part in zip(*faces, strict=True))
        lengths = np.linalg.norm(normals / spread, axis=1) + 1e-300
        move = np.linalg.lstsq(normals / spread / lengths[:, None], gaps / lengths, rcond=1e-9)[0]
        return np.where(vanishing, 0, theta - move / spread)

    def _solve(self, p: Array, q: Array, cost: Array, origin: Array, unit: Array) -> Array | None:
        """argmin zᵀpz/2 + qᵀz + Σ cost·|θ| with θ = origin + unit·z in the region, as a conic program."""
        import clarabel
        from scipy import sparse

        # Each sum of absolute values gets variables t ≥ |v| of its own.
        pieces: list[tuple[str, Array, Array]]
        pieces = [(c.kind, c.matrix * unit, c.matrix @ origin + c.offset) for c in self.constraints]
        pieces += [("cost", np.diag(cost * unit)[cost > 0], (cost * origin)[cost > 0])] if cost.any() else []
        width = len(q) + sum(len(v) for kind, _, v in pieces if kind in ("l1", "cost"))
        linear, free = np.r_[q, np.zeros(width - len(q))], len(q)
        blocks: list[tuple[Array, Array, Any]] = []  # rows·z + s = limits, with s in the cone
        for kind, matrix, v in pieces:
            rows = np.pad(matrix, ((0, 0), (0, width - len(q))))
            if kind in ("below", "equal"):
                size = np.linalg.norm(rows, axis=1) + np.abs(v) + 1e-300
                cone = clarabel.NonnegativeConeT if kind == "below" else clarabel.ZeroConeT
                blocks.append((rows / size[:, None], -v / size, cone))
            elif kind == "l2":
                blocks.append((np.vstack([np.zeros(width), -rows]), np.r_[1, v], clarabel.SecondOrderConeT))
            else:
                t, free = np.eye(len(v), width, free), free + len(v)
                blocks.append((np.vstack([rows - t, -rows - t]), np.r_[-v, v], clarabel.NonnegativeConeT))
                if kind == "l1":
                    blocks.append((t.sum(0, keepdims=True), np.ones(1), clarabel.NonnegativeConeT))
                else:
                    linear += t.sum(0)
        problem = (
            sparse.csc_matrix(np.triu(np.pad(p, (0, width - len(q))))),
            linear,
            sparse.csc_matrix(np.vstack([rows for rows, _, _ in blocks])),
            np.concatenate([limits for _, limits, _ in blocks]),
            [cone(len(limits)) for _, limits, cone in blocks if len(limits)],
        )
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        for tolerance in (1e-12, 1e-8, 1e-6):  # a region with no interior allows fewer digits
            settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tolerance
            solution = clarabel.DefaultSolver(*problem, settings).solve()
            status = str(solution.status)
            if "Solved" in status or "DualInfeasible" in status:
                return np.array(solution.x[: len(q)]) if "Solved" in status else None
        if "PrimalInfeasible" in status:
            labels = dict.fromkeys(c.label for c in self.constraints)
            raise UsageError(f"No coefficients satisfy {listing(labels)} together: the constraint set is empty.")
        raise FitError(f"The constrained fit did not converge ({status}).")
