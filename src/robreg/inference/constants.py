"""The constants (3.4) to (3.8) of Audibert and Catoni, with the sample in place of the distribution."""

import numpy as np

from robreg.arrays import Array
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import squared_row_norms, weighted_square
from robreg.numerics.region import Region


def root_mean_square(r: Array, w: Array) -> float:
    """σ = √E r². The weights w sum to one, here and below."""
    return float(np.sqrt(w @ np.square(r)))


def kurtosis_root(squares: Array, w: Array) -> float:
    """√E v⁴ / E v², from the squares v²."""
    return float(np.sqrt(w @ np.square(squares)) / (w @ squares or np.nan))


def kappa(x: Array, w: Array, q_lambda: Gram) -> float:
    """κ = √E (φᵀQ_λ⁻¹φ)² / E φᵀQ_λ⁻¹φ."""
    return kurtosis_root(squared_row_norms(x @ q_lambda.whitener), w)


def kappa_prime(r: Array, w: Array) -> float:
    """κ′ = √E r⁴ / E r²."""
    return kurtosis_root(np.square(r), w)


def chi(x: Array, w: Array) -> float:
    """χ = max of √E f⁴ over the linear f with E f² = 1.

    E f⁴ is convex, so each step of f ← E[f³·φ], normalised, raises it. The steps start from each axis and from the
    most remote rows; the result is the best local maximum.
    """
    z = x @ Gram(weighted_square(x, w)).whitener
    directions = np.vstack([np.eye(z.shape[1])[:30], z[np.argsort(-squared_row_norms(z))[:10]]]).T
    best = 0.0
    for _ in range(100):
        f = z @ (directions / (np.linalg.norm(directions, axis=0) + 1e-300))
        cube = f * f * f * w[:, None]
        best, before = float((cube * f).sum(0).max()), best
        if best - before < 1e-6 * best:
            break
        directions = z.T @ cube
    return float(np.sqrt(best))


def region_diameter(region: Region, q_lambda: Array, inside: Array) -> float | None:
    """T = max of ‖θ − θ′‖ over Θ in the norm of Q_λ, or None if Θ is unbounded.

    From each axis and each of the longest principal ones, alternate between a direction and Θ's ends along it.
    """
    unit = 1 / np.sqrt(np.where(q_lambda.diagonal() > 1e-12, q_lambda.diagonal(), 1))
    unit *= np.linalg.norm(inside / unit) or 1
    axes = [axis for axis in q_lambda if np.abs(axis).max() > 1e-12]
    longest = 0.0
    for direction in [*np.linalg.eigh(q_lambda)[1].T[::-1][: min(3, len(axes))], *axes[:40]] if region else ():
        length = 0.0
        for _ in range(30):
            ends = [region.farthest(sign * direction, unit, inside) for sign in (1, -1)]
            if ends[0] is None or ends[1] is None:
                return None
            direction = q_lambda @ (ends[0] - ends[1])
            length, before = float(np.sqrt(max((ends[0] - ends[1]) @ direction, 0))), length
            if length <= before * (1 + 1e-6):
                break
        longest = max(longest, length)
    return longest if region else None
