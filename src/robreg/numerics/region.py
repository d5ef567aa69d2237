"""Θ, a closed convex set of coefficients, and optimisation over it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
lazy import clarabel
lazy from scipy import sparse

from robreg.errors import FitError, UsageError
from robreg.numerics.linalg import TINY
from robreg.types import Array
from robreg.wording import listing

TOUCHING = 1e-6  # relative slack within which a constraint counts as active
SNAPPING = 1e-8  # relative slack within which a solution is moved onto a constraint, or to zero
FEASIBLE = 1e-12  # relative violation that is only rounding
DEPENDENT_NORMALS = 1e-9  # a singular value of unit normals below this is zero
WELL_SCALED = (0.01, 100)  # a step of a length outside this range is solved for again, in better units
LEAST_RESCALING = 1e-6


@dataclass(frozen=True)
class Constraint:
    """With v = matrix·θ + offset: v ≤ 0, v = 0, ‖v‖₁ ≤ 1 or ‖v‖₂ ≤ 1."""

    label: str
    kind: Literal["below", "equal", "l1", "l2"]
    matrix: Array
    offset: Array

    def value(self, theta: Array) -> Array:
        v: Array = self.matrix @ theta + self.offset
        return v

    def excess(self, theta: Array) -> Array:
        """How far θ is outside, relative to the sizes involved: positive when violated, zero when active."""
        v = self.value(theta)
        if self.kind in ("l1", "l2"):
            return np.array([np.linalg.norm(v, 1 if self.kind == "l1" else 2) - 1])
        size = np.linalg.norm(self.matrix, axis=1) * np.linalg.norm(theta) + np.abs(self.offset) + TINY
        relative: Array = (np.abs(v) if self.kind == "equal" else v) / size
        return relative

    def normals(self, theta: Array) -> Array:
        """The directions, as rows, in which the constraint holds θ back."""
        active = self.excess(theta) > -TOUCHING
        if self.kind in ("below", "equal") or not active[0]:
            normals: Array = self.matrix[np.flatnonzero(active)]
            return normals
        v = self.value(theta)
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
        return all(c.excess(theta).max(initial=0) <= FEASIBLE for c in self.constraints)

    def active(self, theta: Array) -> list[str]:
        return list(dict.fromkeys(c.label for c in self.constraints if len(c.normals(theta))))

    def normals(self, theta: Array) -> Array:
        return np.vstack([np.zeros((0, len(theta))), *(c.normals(theta) for c in self.constraints)])

    def minimise(self, h: Array, b: Array, cost: Array, guess: Array) -> Array:
        """argmin θᵀhθ − 2bᵀθ + Σ cost·|θ| over the region. `guess` is the minimiser over the whole space."""
        # The solver's tolerances are absolute, so pose the problem around the guess, in units of the step.
        column_norms = np.sqrt(np.where(h.diagonal() > 0, h.diagonal(), 1))
        step_size = float(np.linalg.norm(guess * column_norms)) + self._distance(guess, column_norms)
        for _ in range(2):
            unit = step_size / column_norms
            hessian = 2 * h * np.outer(unit, unit) / step_size**2
            gradient = 2 * (h @ guess - b) * unit / step_size**2
            step = self._solve(hessian, gradient, cost / step_size**2, guess, unit)
            if step is None:
                raise FitError("The constrained fit has no finite solution.")
            theta = guess + unit * step
            length = float(np.linalg.norm(step))
            if WELL_SCALED[0] < length < WELL_SCALED[1] or length == 0:
                break
            step_size *= max(length, LEAST_RESCALING)
        return self._snapped(theta, cost, column_norms)

    def farthest(self, direction: Array, unit: Array, inside: Array) -> Array | None:
        """The point of the region that lies farthest in `direction`, or None if there is no end to it."""
        gradient = -direction * unit / np.linalg.norm(direction * unit)
        p = len(gradient)
        step = self._solve(np.zeros((p, p)), gradient, np.zeros(p), inside, unit)
        return None if step is None else inside + unit * step

    def _distance(self, theta: Array, column_norms: Array) -> float:
        """Roughly how far θ is from the region, with its coordinates scaled by `column_norms`."""
        distances = (
            np.abs(c.value(theta)) / (np.linalg.norm(c.matrix / column_norms, axis=1) + TINY)
            for c in self.constraints
            if c.excess(theta).max(initial=0) > 0
        )
        return max((float(distance.max()) for distance in distances), default=0.0) or TINY

    def _snapped(self, theta: Array, cost: Array, column_norms: Array) -> Array:
        """θ moved onto the faces that it all but touches, so that zeros and bounds come out exact."""
        scaled = theta * column_norms
        vanishing = (cost > 0) & (np.abs(scaled) < SNAPPING * np.linalg.norm(scaled))
        faces = [(np.eye(len(theta))[vanishing], theta[vanishing])]
        for c in self.constraints:
            v = c.value(theta)
            touched = np.abs(v) < SNAPPING if c.kind in ("l1", "l2") else c.excess(theta) > -SNAPPING
            faces.append((c.matrix[touched], v[touched]))
        normals, gaps = (np.concatenate(part) for part in zip(*faces, strict=True))
        normals = normals / column_norms
        lengths = np.linalg.norm(normals, axis=1) + TINY
        move = np.linalg.lstsq(normals / lengths[:, None], gaps / lengths, rcond=DEPENDENT_NORMALS)[0]
        moved: Array = np.where(vanishing, 0, theta - move / column_norms)
        return moved

    def _solve(self, hessian: Array, gradient: Array, cost: Array, origin: Array, unit: Array) -> Array | None:
        """argmin zᵀ·hessian·z/2 + gradientᵀz + Σ cost·|θ| with θ = origin + unit·z in the region; None if unbounded."""
        program = ConicProgram(hessian, gradient)
        require = {
            "below": program.require_nonpositive,
            "equal": program.require_zero,
            "l1": program.require_in_l1_ball,
            "l2": program.require_in_l2_ball,
        }
        for c in self.constraints:
            require[c.kind](c.matrix * unit, c.value(origin))
        if cost.any():
            program.add_l1_penalty(np.diag(cost * unit)[cost > 0], (cost * origin)[cost > 0])
        try:
            return program.solve()
        except InfeasibleError:
            labels = listing(dict.fromkeys(c.label for c in self.constraints))
            raise UsageError(f"No coefficients satisfy {labels} together: the constraint set is empty.") from None


# A quadratic program with linear, l1 and l2 constraints, in the form that the solver Clarabel takes.

TOLERANCES = (1e-12, 1e-8, 1e-6)  # tried in turn: a region with no interior allows fewer digits

Cone = Literal["zero", "nonnegative", "second order"]


class InfeasibleError(Exception):
    """No point satisfies the constraints."""


class _ConeConstraint(NamedTuple):
    """bound − matrix·z lies in the cone. The matrix is zero for variables that were added after it."""

    matrix: Array
    bound: Array
    cone: Cone


class ConicProgram:
    """argmin zᵀ·hessian·z/2 + gradientᵀz. Each constraint or penalty is on some v = matrix·z + offset."""

    def __init__(self, hessian: Array, gradient: Array) -> None:
        self.hessian = hessian
        self.gradient = gradient  # grows with each auxiliary variable
        self.constraints: list[_ConeConstraint] = []

    def require_nonpositive(self, matrix: Array, offset: Array) -> None:
        self._require_linear(matrix, offset, "nonnegative")

    def require_zero(self, matrix: Array, offset: Array) -> None:
        self._require_linear(matrix, offset, "zero")

    def require_in_l2_ball(self, matrix: Array, offset: Array) -> None:
        rows = np.vstack([np.zeros(matrix.shape[1]), -matrix])
        self.constraints.append(_ConeConstraint(rows, np.r_[1, offset], "second order"))

    def require_in_l1_ball(self, matrix: Array, offset: Array) -> None:
        norm = self._l1_norm(matrix, offset)
        self.constraints.append(_ConeConstraint(norm[None], np.ones(1), "nonnegative"))

    def add_l1_penalty(self, matrix: Array, offset: Array) -> None:
        norm = self._l1_norm(matrix, offset)
        self.gradient = self.gradient + norm

    def _require_linear(self, matrix: Array, offset: Array, cone: Cone) -> None:
        size = np.linalg.norm(matrix, axis=1) + np.abs(offset) + TINY
        self.constraints.append(_ConeConstraint(matrix / size[:, None], -offset / size, cone))

    def _l1_norm(self, matrix: Array, offset: Array) -> Array:
        """Adds auxiliary variables t ≥ |v|, and gives the coefficients of Σ t."""
        first = len(self.gradient)
        self.gradient = np.r_[self.gradient, np.zeros(len(offset))]
        t = np.eye(len(offset), len(self.gradient), first)
        v = self._widened(matrix)
        self.constraints.append(_ConeConstraint(np.vstack([v - t, -v - t]), np.r_[-offset, offset], "nonnegative"))
        coefficients: Array = t.sum(0)
        return coefficients

    def _widened(self, matrix: Array) -> Array:
        """With a column for every variable."""
        return np.pad(matrix, ((0, 0), (0, len(self.gradient) - matrix.shape[1])))

    def solve(self) -> Array | None:
        """z, or None if the objective is unbounded."""
        cone_types = {
            "zero": clarabel.ZeroConeT,
            "nonnegative": clarabel.NonnegativeConeT,
            "second order": clarabel.SecondOrderConeT,
        }
        p = len(self.hessian)
        hessian = sparse.csc_matrix(np.triu(np.pad(self.hessian, (0, len(self.gradient) - p))))
        matrix = sparse.csc_matrix(np.vstack([self._widened(c.matrix) for c in self.constraints]))
        bounds = np.concatenate([c.bound for c in self.constraints])
        cones = [cone_types[c.cone](len(c.bound)) for c in self.constraints if len(c.bound)]
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        for tolerance in TOLERANCES:
            settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tolerance
            solution = clarabel.DefaultSolver(hessian, self.gradient, matrix, bounds, cones, settings).solve()
            status = str(solution.status)
            if "Solved" in status:
                return np.array(solution.x[:p])
            if "DualInfeasible" in status:
                return None
        if "PrimalInfeasible" in status:
            raise InfeasibleError
        raise FitError(f"The constrained fit did not converge ({status}).")
