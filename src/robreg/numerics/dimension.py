"""The effective dimension of a regularised fit."""

import numpy as np

from robreg.arrays import Array
from robreg.numerics.linalg import whitener


def effective_dimension(gram: Array, directions: Array) -> float:
    """Tr(WᵀQW), for a fit that a small score g moves by WWᵀg. Unregularised, it is the rank of Q."""
    return float(np.sum(directions * (gram @ directions)))


def ridge_dimension(gram: Array, ridge: Array | float) -> float:
    """D = d_λ = Tr[(Q + λ)⁻¹Q]. `ridge` is λ, or one for each coefficient."""
    return effective_dimension(gram, whitener(gram + np.eye(len(gram)) * ridge))
