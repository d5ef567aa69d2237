"""Iteratively reweighted least squares: the one loop that minimises any loss under any regulariser."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from robreg.design.block import Block
from robreg.design.family import Family, deviance_gain
from robreg.design.problem import Problem
from robreg.errors import FitError
from robreg.numerics.gram import Gram
from robreg.numerics.losses import Loss
from robreg.numerics.regulariser import Regulariser
from robreg.types import Array

MAX_PASSES = 1000
FIRST_DAMPING = 0.02
LEAST_DAMPING = 1e-3
MOST_STALLS = 5  # passes in a row that gain next to nothing
FAST_CONTRACTION = 0.1  # while each step is this share of the one before, the Hessian is reused
SAMPLE_TOLERANCE = 0.3  # standard errors; a fit of a sample is only a start
FAR = 1e4  # scales; out there only a residual's sign matters, and one of 1e30 would drown the others


class IrlsFit(NamedTuple):
    theta: Array
    scale: float
    hessian: Gram | None  # the mean of ψ′·x xᵀ, at a point on the way


class _Point(NamedTuple):
    theta: Array
    scale: float


class _Sums(NamedTuple):
    gain: float  # how much the last step lowered the loss
    score: Array  # Σ s·ψ(r/s)·x
    hessian: Gram | None


def stages(problem: Problem, small_tolerance: float, large_tolerance: float) -> list[tuple[Problem, float]]:
    """The rows to run an iterative fit on, and a tolerance for each. A large table's sample goes first."""
    if problem.is_small:
        return [(problem, small_tolerance)]
    return [(problem.with_block(problem.sample()), max(large_tolerance, SAMPLE_TOLERANCE)), (problem, large_tolerance)]


def irls(
    problem: Problem,
    loss: Loss,
    theta: Array,
    scale: float,
    regulariser: Regulariser | None = None,
    rescale: Callable[[Array, float], float] | None = None,
    tolerance: float = 1e-4,
    passes: int | None = None,
    hessian: Gram | None = None,
) -> IrlsFit:
    """Minimises mean 2s²ρ(r/s) + penalty from θ, to within `tolerance` standard errors.

    Newton's curvature ψ′(u) is quick, and the weight ψ(u)/u is safe. Each step uses a mix of the two, with a share
    `damping` of the weight, which rises after a step that fails.
    Under a link the loss is its deviance, and a step that fails is halved.
    With `rescale`, the scale is estimated anew at each θ; the loop ends early if it vanishes, at an exact fit.
    A `hessian`, such as that of a sample, serves for as long as the steps shrink fast.
    """
    regulariser = regulariser or Regulariser.none(len(theta))
    n = problem.n
    here = start = _Point(theta, scale)
    last: _Point | None = None  # where the step to `here` began
    last_length = np.inf
    damping = FIRST_DAMPING
    needs_hessian = hessian is None
    is_borrowed = hessian is not None
    step_was_safe = False
    stalls = 0
    for _ in range(passes or MAX_PASSES):
        sums = problem.reduce(
            partial(
                _sums,
                family=problem.family,
                loss=loss,
                here=here,
                last=last,
                damping=damping if needs_hessian else None,
            )
        )
        if last:
            gain = sums.gain + n * float(regulariser.penalty(last.theta) - regulariser.penalty(here.theta))
            stalled = gain < 1e-3 * (tolerance * here.scale) ** 2 and abs(here.scale / last.scale - 1) < 1e-6
            stalls = stalls + 1 if stalled else 0
            if gain < -1e-13 * n * here.scale**2 and (last is not start or regulariser.region.contains(start.theta)):
                if not problem.family.is_linear:  # a link's step may overshoot
                    here = _Point((last.theta + here.theta) / 2, here.scale)
                    last_length = np.inf
                    needs_hessian = True
                    continue
                if step_was_safe:  # only rounding can spoil such a step
                    return IrlsFit(*last, hessian)
                here, last = last, None
                last_length = np.inf
                damping = min(1.0, max(5 * damping, 0.1))
                needs_hessian = True
                continue
        if sums.hessian is not None:
            hessian = sums.hessian / n
            if damping < 1 and not hessian.is_positive():
                damping = min(1.0, max(5 * damping, 0.2))
                continue
        assert hessian is not None
        step_was_safe = needs_hessian and damping == 1
        theta = regulariser.step(hessian, sums.score / n, here.theta)
        last, here = here, _Point(theta, rescale(theta, here.scale) if rescale else here.scale)
        if rescale and here.scale <= problem.zero_tolerance:
            return IrlsFit(*here, hessian)

        step = here.theta - last.theta
        length = np.sqrt(abs(step @ (hessian @ step)) + (here.scale - last.scale) ** 2)
        contraction = min(length / last_length, 0.9) if last_length < np.inf else 0.5
        remaining = length * contraction / (1 - contraction)  # if the steps go on shrinking like this
        if stalls > MOST_STALLS or remaining <= max(tolerance * here.scale / np.sqrt(n), 1e-3 * problem.zero_tolerance):
            return IrlsFit(*here, hessian)
        needs_hessian = contraction > FAST_CONTRACTION and (
            last_length < np.inf or (length > 0.1 * here.scale and not is_borrowed)
        )
        last_length = length
        damping = max(damping / 2, LEAST_DAMPING)
    raise FitError(f"The fit did not converge in {passes or MAX_PASSES} passes. Try fewer features, or another method.")


def _sums(block: Block, family: Family, loss: Loss, here: _Point, last: _Point | None, damping: float | None) -> _Sums:
    gain = deviance_gain(block, last.theta, here.theta) if last and not family.is_linear else 0.0
    block = family.linearised(block, here.theta)
    r = block.residuals(here.theta)
    if last and family.is_linear:
        moved = block.moves((here.theta - last.theta) / last.scale)
        reach = FAR + 2 * np.abs(moved)
        now = np.clip(r / last.scale, -reach, reach)
        gain = 2 * last.scale**2 * float(block.counts @ (loss.rho(now + moved) - loss.rho(now)))
    u = r / here.scale
    weight = loss.weight(u)
    score = block.total(weight * r)
    if damping is None:
        return _Sums(gain, score, None)
    curvature = damping * weight + (1 - damping) * loss.psi_prime(u)
    return _Sums(gain, score, block.gram(curvature))
