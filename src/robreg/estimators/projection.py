"""The projection estimator: the mean of y·φ, in a basis that is orthonormal under a known law of the inputs."""

from robreg.design.problem import Problem
from robreg.errors import DataError
from robreg.estimators.estimate import Estimate, Influence
from robreg.numerics.lowrank import outer


def projection(problem: Problem, input_law: Problem) -> Estimate:
    """With W orthonormalising φ, θ = W·mean(y·Wᵀφ), which is Q⁻¹·mean(y·φ) for the law's Gram matrix Q."""
    q = input_law.gram
    if q.rank < problem.p:
        raise DataError("The features are collinear under --input-law. It needs more rows, and every level.")
    theta = q.inverse @ problem.moments[1]
    # The scores are y itself. Their mean y·x is Qθ and not zero, so that part of their second moment comes off.
    influence = Influence(q, lambda block, _: block.y, squared_bias=outer(theta) * (-1 / problem.n))
    return Estimate(theta, problem, q, influence, problem.regulariser)
