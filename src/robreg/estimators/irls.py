"""The one reweighting loop, which minimises any loss under any regulariser."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.errors import FitError
from robreg.numerics.linalg import gram, is_positive, total
from robreg.numerics.losses import Loss
from robreg.numerics.regulariser import Regulariser

MAX_PASSES = 1000


class IrlsFit(NamedTuple):
    theta: Array
    scale: float
    hessian: Array  # the mean of ψ′·x xᵀ, at a point on the way


class _Sums(NamedTuple):
    gain: float  # how much the last step lowered the loss
    pull: Array
    hessian: Array | None


def irls(
    design: Design,
    loss: Loss,
    theta: Array,
    scale: float,
    regulariser: Regulariser | None = None,
    rescale: Callable[[Array, float], float] | None = None,
    tolerance: float = 1e-4,
    passes: int | None = None,
) -> IrlsFit:
    """Minimises mean 2s²ρ(r/s) + penalty from θ, to within `tolerance` standard errors.

    Newton's curvature ψ′(u) is quick and the weight ψ(u)/u is safe. Each step uses a mix of the two, which moves
    toward the weight after a step that fails. A Hessian is reused for as long as the steps shrink tenfold.
    With `rescale`, the scale is estimated anew at each θ; the loop ends early if it vanishes, at an exact fit.
    """
    regulariser = regulariser or Regulariser.none(design.p)
    n, caution, fresh, safe, stalls, hessian = design.n, 0.02, True, False, 0, np.eye(design.p)
    start, last, last_scale, stride = theta, None, scale, np.inf  # where the last step began, and how long it was
    for _ in range(passes or MAX_PASSES):
        sums = design.reduce(_summing(loss, theta, scale, last, last_scale, caution if fresh else None))
        if last is not None:
            gain = sums.gain + n * float(regulariser.penalty(last) - regulariser.penalty(theta))
            stalls = stalls + 1 if gain < 1e-3 * (tolerance * scale) ** 2 and abs(scale / last_scale - 1) < 1e-6 else 0
            if gain < -1e-13 * n * scale**2 and (last is not start or regulariser.region.contains(last)):
                if safe:  # only rounding can spoil that step
                    return IrlsFit(last, last_scale, hessian)
                theta, scale, last, stride, fresh = last, last_scale, None, np.inf, True
                caution = min(1.0, max(5 * caution, 0.1))
                continue
        if sums.hessian is not None:
            hessian = sums.hessian / n
            if caution < 1 and not is_positive(hessian):
                caution = min(1.0, max(5 * caution, 0.2))
                continue
        safe = fresh and caution == 1
        last, last_scale, theta = theta, scale, regulariser.step(hessian, sums.pull / n, theta)
        if rescale:
            scale = rescale(theta, scale)
            if scale <= design.zero_tolerance:
                return IrlsFit(theta, scale, hessian)
        length = np.sqrt(abs((theta - last) @ hessian @ (theta - last)) + (scale - last_scale) ** 2)
        shrinkage = min(length / stride, 0.9) if stride < np.inf else 0.5
        if stalls > 5 or length * shrinkage / (1 - shrinkage) <= max(
            tolerance * scale / np.sqrt(n), 1e-3 * design.zero_tolerance
        ):
            return IrlsFit(theta, scale, hessian)
        fresh = shrinkage > 0.1 and (stride < np.inf or length > 0.1 * scale)
        stride, caution = length, max(caution / 2, 1e-3)
    raise FitError(f"The fit did not converge in {MAX_PASSES} passes. Try fewer features, or another method.")


def _summing(
    loss: Loss, theta: Array, scale: float, last: Array | None, last_scale: float, caution: float | None
) -> Callable[[Block], _Sums]:
    def summarise(block: Block) -> _Sums:
        r, gain = block.residuals(theta), 0.0
        if last is not None:
            # A residual of 1e30 would drown the difference, and out there only its sign matters.
            moved = block.x @ ((theta - last) / last_scale)
            reach = 1e4 + 2 * np.abs(moved)
            now = np.minimum(np.maximum(r / last_scale, -reach), reach)
            gain = 2 * last_scale**2 * float(block.counts @ (loss.rho(now + moved) - loss.rho(now)))
        u = r / scale
        weight = loss.weight(u)
        curvature = None if caution is None else block.counts * (caution * weight + (1 - caution) * loss.psi_prime(u))
        return _Sums(
            gain, total(block.x, block.counts * weight * r), None if curvature is None else gram(block.x, curvature)
        )

    return summarise
