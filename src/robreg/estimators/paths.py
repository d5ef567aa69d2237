"""Ridge and lasso fits along a path of λ, from the means `q` of x xᵀ and `xy` of y x."""

from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.numerics.gram import RANK_TOLERANCE
from robreg.numerics.lasso import minimise_l1
from robreg.numerics.linalg import solve
from robreg.numerics.regulariser import Regulariser

NEAR_INTERPOLATION = 0.05  # of the least eigenvalue: a smaller λ moves no direction of the fit by more than this share


class Profiled(NamedTuple):
    """Least squares in the penalised coefficients alone, scaled by their sizes, with the others at their best."""

    q: Array
    xy: Array
    sizes: Array
    free_fits: Array  # the free columns' fits of each penalised column, and last of y

    @classmethod
    def of(cls, q: Array, xy: Array, sizes: Array) -> Profiled:
        held, free = np.flatnonzero(sizes), np.flatnonzero(sizes == 0)
        cross = q[free[:, None], held] / sizes[held]
        free_fits = solve(q[free[:, None], free], np.c_[cross, xy[free]])
        scaled = q[held[:, None], held] / np.outer(sizes[held], sizes[held])
        return cls(
            scaled - cross.T @ free_fits[:, :-1], xy[held] / sizes[held] - cross.T @ free_fits[:, -1], sizes, free_fits
        )

    def restored(self, fits: Array) -> Array:
        """All the coefficients, for each row of `fits`."""
        held = self.sizes != 0
        theta = np.empty((len(fits), len(held)))
        theta[:, held] = fits / self.sizes[held]
        theta[:, ~held] = self.free_fits[:, -1] - fits @ self.free_fits[:, :-1].T
        return theta


def lambda_grid(q: Array, xy: Array, regulariser: Regulariser, n: float, count: int) -> Array:
    """From a λ that leaves next to nothing of the fit down to one that changes next to nothing."""
    profiled = Profiled.of(q, xy, regulariser.sizes)
    if regulariser.l1:
        return lasso_grid(2 * np.abs(profiled.xy).max(initial=0), n <= len(xy), count)
    variances = profiled.q.diagonal()[profiled.q.diagonal() > 0]
    total, least = (variances.sum(), variances.min()) if len(variances) else (1.0, 1.0)
    bottom = 1e-4 * least / n
    if n <= len(xy):  # the fit nears the one through every row, whose residuals say nothing of its errors
        spectrum = np.linalg.eigvalsh(profiled.q)
        bottom = NEAR_INTERPOLATION * spectrum[spectrum > RANK_TOLERANCE * total].min(initial=total)
    return np.geomspace(100 * total, max(bottom, 1e-13 * total), count)


def lasso_grid(top: float, wide: bool, count: int) -> Array:
    """From `top`, the λ at which the first column enters."""
    return (top or 1.0) * np.geomspace(1, 1e-2 if wide else 1e-4, count)


def ridge_path(q: Array, xy: Array, sizes: Array, lams: Array) -> Array:
    profiled = Profiled.of(q, xy, sizes)
    values, vectors = np.linalg.eigh(profiled.q)
    return profiled.restored(profiled.xy @ vectors / (np.maximum(values, 0) + lams[:, None]) @ vectors.T)


def lasso_path(q: Array, xy: Array, sizes: Array, lams: Array) -> Array:
    """While the signs stay as they are, the fit is a straight line in λ, so only a change of sign needs a solve."""
    fits = np.zeros((len(lams), len(xy)))
    theta = np.zeros(len(xy))
    done = 0
    while done < len(lams):
        theta = minimise_l1(q, xy, lams[done] * sizes, theta)
        active = np.flatnonzero((theta != 0) | (sizes == 0))
        signs = np.sign(theta) * (sizes > 0)
        slope = np.zeros(len(xy))
        slope[active] = solve(q[active[:, None], active], (signs * sizes / 2)[active])
        fits[done:] = line = theta + (lams[done] - lams[done:, None]) * slope
        changes = np.abs(xy - line @ q) > lams[done:, None] * sizes / 2
        changes[:, active] = line[:, active] * signs[active] < 0
        done += 1 + int(np.append(changes[1:].any(1), True).argmax())
        theta = fits[done - 1].copy()
    return fits
