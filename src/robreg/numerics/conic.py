"""A quadratic program with linear, l1 and l2 constraints, in the form that the solver Clarabel takes."""

from typing import Literal, NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.errors import FitError
from robreg.numerics.linalg import TINY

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
        import clarabel
        from scipy import sparse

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
