"""ols, ridge and lasso: min r(θ), plus λ‖θ‖² or λ‖θ‖₁, with r the mean squared residual."""

from collections.abc import Sequence

import numpy as np

from robreg.design.problem import Problem
from robreg.errors import DataError
from robreg.estimators import Estimate, Influence
from robreg.estimators.cross_validation import cross_validated, cross_validated_wide_lasso
from robreg.estimators.narrowing import narrowly
from robreg.numerics.linalg import outer
from robreg.types import Array

REFINED_CONDITION = 10  # beyond it, or in a small table, a pass to win back the last digits is worth its time


def least_squares(problem: Problem, carried: Sequence[Array] = ()) -> Estimate:
    """The subspace of a wide problem's fit holds each θ of `carried`."""
    if problem.penalty.shape == "wide":
        return _wide(problem, carried)
    problem, regulariser, path = cross_validated(problem)
    q, xy = problem.moments
    theta = first = regulariser.step(q, xy, np.zeros(problem.p))
    if not regulariser and (problem.is_small or q.condition() > REFINED_CONDITION):
        score = problem.reduce(lambda block: block.total(block.residuals(first)))
        theta = regulariser.step(q, score / problem.n, first)
    influence = Influence.of_squares(q)
    if regulariser.lam and problem.has_unpenalised_fit:
        influence = influence.at(q.shortest(xy))
    return Estimate(theta, problem, q, influence, regulariser).with_details(lambda_path=path)


def _wide(problem: Problem, carried: Sequence[Array]) -> Estimate:
    regulariser = problem.regulariser
    path = None
    if problem.penalty.lam is None and problem.penalty.l1:
        _, regulariser, path = cross_validated_wide_lasso(problem, regulariser)
    return narrowly(least_squares, problem, regulariser, carried).with_details(lambda_path=path)


# The projection estimator: the mean of y·φ, in a basis that is orthonormal under a known law of the inputs.


def projection(problem: Problem, input_law: Problem) -> Estimate:
    """With W orthonormalising φ, θ = W·mean(y·Wᵀφ), which is Q⁻¹·mean(y·φ) for the law's Gram matrix Q."""
    q = input_law.gram
    if q.rank < problem.p:
        raise DataError("The features are collinear under --input-law. It needs more rows, and every level.")
    theta = q.inverse @ problem.moments[1]
    # The scores are y itself. Their mean y·x is Qθ and not zero, so that part of their second moment comes off.
    influence = Influence(q, lambda block, _: block.y, squared_bias=outer(theta) * (-1 / problem.n))
    return Estimate(theta, problem, q, influence, problem.regulariser)
