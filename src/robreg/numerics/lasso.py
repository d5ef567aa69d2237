"""A quadratic with an l1 penalty, minimised exactly."""

import numpy as np

from robreg.arrays import Array
from robreg.errors import FitError
from robreg.numerics.linalg import solve

KKT_TOLERANCE = 1e-10  # relative: a gradient may exceed its threshold by this much
BASE_STEPS = 200
STEPS_PER_COEFFICIENT = 50
ENTERING_AT_ONCE = 8  # coefficients, and a quarter as many as are active besides


def minimise_l1(h: Array, b: Array, cost: Array, start: Array) -> Array:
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
        solution = solve(h[active[:, None], active], b[active] - threshold[active] * signs[active])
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
    fractions = np.abs(start[crossing] / (start[crossing] - end[crossing]))
    first = fractions.min()
    return start + first * (end - start), crossing[fractions == first]
