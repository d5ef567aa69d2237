"""The one reweighting loop, which minimises any loss under any regulariser."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.errors import FitError
from robreg.numerics.linalg import gram, is_positive
from robreg.numerics.losses import Loss
from robreg.numerics.regulariser import Regulariser

MAX_PASSES = 1000


class Descent(NamedTuple):
    theta: Array
    scale: float
    hessian: Array  # the mean of ψ′·x xᵀ, at a point on the way


class _Sums(NamedTuple):
    loss: float
    loss_before: float  # at the scale of the pass before, to compare with
    pull: Array
    hessian: Array | None


def descend(
    design: Design,
    loss: Loss,
    theta: Array,
    scale: float,
    regulariser: Regulariser | None = None,
    rescale: Callable[[Array, float], float] | None = None,
    tolerance: float = 1e-4,
) -> Descent:
    """Minimises mean 2s²ρ(r/s) + penalty from θ, to within `tolerance` standard errors.

    Newton's curvature ψ′(u) is quick and the weight ψ(u)/u is safe. Each step uses a mix of the two, which moves
    toward the weight after a step that fails. A Hessian is reused for as long as the steps shrink tenfold.
    With `rescale`, the scale is estimated anew at each θ; the loop ends early if it vanishes, at an exact fit.
    """
    regulariser = regulariser or Regulariser.none(design.p)
    n, caution, fresh = design.n, 0.02, True
    accepted, objective, scale_before, stride = theta, np.inf, scale, np.inf
    hessian = np.eye(design.p)
    for _ in range(MAX_PASSES):
        sums = design.reduce(_summing(loss, theta, scale, scale_before, caution if fresh else None))
        penalty = float(regulariser.penalty(theta)) if regulariser.lam else 0.0
        if sums.loss_before / n + penalty > objective * (1 + 1e-13):
            theta, scale, objective, stride, fresh = accepted, scale_before, np.inf, np.inf, True
            caution = min(1.0, max(5 * caution, 0.1))
            continue
        if sums.hessian is not None:
            hessian = sums.hessian / n
            if caution < 1 and not is_positive(hessian):
                caution = min(1.0, max(5 * caution, 0.2))
                continue
        accepted, scale_before = theta, scale
        feasible = regulariser.region.contains(theta) or objective < np.inf
        objective = sums.loss / n + penalty if feasible else np.finfo(float).max / 2
        theta = regulariser.step(hessian, sums.pull / n, theta)
        if rescale:
            scale = rescale(theta, scale)
            if scale <= design.tiny:
                return Descent(theta, scale, hessian)
        step = theta - accepted
        length = np.sqrt(abs(step @ hessian @ step) + (scale - scale_before) ** 2)
        shrinkage = min(length / stride, 0.9) if stride < np.inf else 0.5
        if length * shrinkage / (1 - shrinkage) <= max(tolerance * scale / np.sqrt(n), 1e-3 * design.tiny):
            return Descent(theta, scale, hessian)
        fresh = shrinkage > 0.1 and (stride < np.inf or length > 0.1 * scale)
        stride, caution = length, max(caution / 2, 1e-3)
    raise FitError(f"The fit did not converge in {MAX_PASSES} passes. Try fewer features, or another method.")


def _summing(loss: Loss, theta: Array, scale: float, before: float, caution: float | None) -> Callable[[Block], _Sums]:
    def summarise(block: Block) -> _Sums:
        r = block.residuals(theta)
        u = r / scale
        weight = loss.weight(u)
        total = 2 * scale**2 * (block.w @ loss.rho(u))
        return _Sums(
            total,
            total if before == scale else 2 * before**2 * (block.w @ loss.rho(r / before)),
            (block.w * weight * r) @ block.x,
            None if caution is None else gram(block.x, block.w * (caution * weight + (1 - caution) * loss.slope(u))),
        )

    return summarise
