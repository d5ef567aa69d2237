"""A quadratic with an l1 penalty, minimised exactly."""

import numpy as np

from robreg.arrays import Array
from robreg.errors import FitError
from robreg.numerics.linalg import solve


def minimise_l1(h: Array, b: Array, cost: Array, start: Array) -> Array:
    """argmin θᵀhθ − 2bᵀθ + Σ cost·|θ|, by an active set.

    With the signs of the non-zero coefficients fixed, the problem is a linear system. Move toward its solution
    until a coefficient reaches zero and leaves; at the solution, let in those whose gradient exceeds their cost.
    """
    theta, half = start.copy(), cost / 2
    signs = np.sign(theta)
    slack, seen = 1e-10 * (half + np.abs(b)), set()
    for _ in range(200 + 50 * len(b)):
        active = np.flatnonzero((signs != 0) | (cost == 0))
        goal = solve(h[active[:, None], active], b[active] - half[active] * signs[active])
        crossing = (goal * signs[active] < 0) & (cost[active] > 0)
        if crossing.any():
            now = theta[active]
            reach = np.abs(now[crossing] / (now[crossing] - goal[crossing]))
            theta[active] = now + reach.min() * (goal - now)
            leaving = active[crossing][reach == reach.min()]
            theta[leaving] = signs[leaving] = 0
            continue
        theta[active] = goal
        pull = b - h @ theta
        excess = np.abs(pull) - half - slack
        excess[active] = 0
        if excess.max() <= 0 or signs.tobytes() in seen:  # only rounding can bring the same signs back
            return theta
        seen.add(signs.tobytes())
        entering = np.argsort(-excess)[: min((excess > 0).sum(), 8 + len(active) // 4)]
        signs[entering] = np.sign(pull[entering])
    raise FitError("The l1-penalised fit did not converge. Try a larger --lambda.")
