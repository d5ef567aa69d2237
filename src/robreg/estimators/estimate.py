"""What an estimator gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.design.subspace import Subspace
from robreg.estimators.outlier_rule import OutlierRule
from robreg.estimators.screen.verdict import Verdict
from robreg.numerics.gram import Gram
from robreg.numerics.losses import Loss, Trim
from robreg.numerics.lowrank import Matrix, product_diagonal
from robreg.numerics.regulariser import Regulariser

ON_THE_FIT = 100  # zero tolerances: a row this near an exact fit lies on it
FLAT = 1e4  # a Hessian this many times less than the weighted Gram matrix, in some direction, is no guide
LEAST_CURVATURE = 0.3  # of that matrix, when it stands in


class Withheld(NamedTuple):
    """Coefficients whose intervals would not hold."""

    which: Array  # a mask
    reason: str  # completes "No standard errors for a, b: "


@dataclass(frozen=True)
class Influence:
    """How the rows move an unregularised fit: θ̂ − θ ≈ hessian⁻¹ · mean(score · x)."""

    hessian: Gram
    scores: Callable[[Block, Array], Array]  # one for each row, from the block and its residuals
    squared_bias: Matrix | None = None  # a matrix in the coefficients' units, which the scores cannot show
    unregularised: Array | None = None  # that fit; None: one Newton step away
    allows_for_skew: bool = False  # whether robust intervals have fewer degrees of freedom under skewed scores
    relative_risk: float = 1.0  # the estimate's excess risk, over that of the fit which these scores describe
    inflation: float = 1.0  # of the covariance, for a doubt that the scores cannot show
    df: float = np.inf  # of freedom, if fewer than the rows allow
    check: Callable[[Matrix], Withheld] | None = None  # from the matrix that takes θ to the reported coefficients

    @classmethod
    def of_squares(cls, gram: Gram) -> Influence:
        return cls(gram, lambda _, r: r)

    def at(self, theta: Array) -> Influence:
        """With its scores taken at this unregularised fit, whichever is reported."""
        scores = self.scores
        return replace(self, scores=lambda block, _: scores(block, block.residuals(theta)), unregularised=theta)


@dataclass(frozen=True)
class Estimate:
    theta: Array
    rows: Problem  # those that the fit describes: all but the ones set aside
    gram: Gram  # their mean x xᵀ; under a robust loss, with each row at its weight
    influence: Influence
    regulariser: Regulariser
    rule: OutlierRule | None = None  # None: least squares, which gives every row full weight
    scale: float | None = None  # of the noise; None: the root mean squared residual
    exact: bool = False
    verdict: Verdict = field(default_factory=Verdict)  # of the screen, in the coordinates of the whole design
    details: dict[str, Any] = field(default_factory=dict)  # the method's own fields of the summary
    subspace: Subspace | None = None  # of a wide design; all else here is in its coordinates

    @classmethod
    def of_loss(cls, problem: Problem, loss: Loss, theta: Array, scale: float, regulariser: Regulariser) -> Estimate:
        """The estimate of an M-estimator that has converged."""
        scale = max(scale, problem.zero_tolerance)

        def curvatures(block: Block) -> tuple[Gram, Gram]:
            u = block.residuals(theta) / scale
            weight = loss.weight(u)
            # A level whose rows all lie where ψ is flat has no curvature, yet is no freer than they allow.
            return block.gram(loss.psi_prime(u) + 1e-6 * weight), block.gram(weight)

        hessian, gram = (total / problem.n for total in problem.reduce(curvatures))
        if not hessian.is_positive() or (product_diagonal(hessian.inverse, gram.operator) > FLAT).any():
            hessian = gram * max(hessian.diagonal().sum() / gram.diagonal().sum(), LEAST_CURVATURE)
        influence = Influence(hessian, lambda _, r: r * loss.weight(r / scale))
        estimate = cls(theta, problem, gram, influence, regulariser, OutlierRule(scale, loss), scale)
        return estimate.as_exact() if scale <= problem.zero_tolerance else estimate

    def with_details(self, **details: Any) -> Estimate:
        """With more fields for the summary. Those that are None are left out."""
        given = {name: value for name, value in details.items() if value is not None}
        return replace(self, details=self.details | given)

    def checked_by(self, check: Callable[[Matrix], Withheld]) -> Estimate:
        return replace(self, influence=replace(self.influence, check=check))

    def with_influence_of(self, unpenalised: Estimate) -> Estimate:
        return replace(self, influence=unpenalised.influence.at(unpenalised.theta))

    def as_exact(self) -> Estimate:
        """The outcome when most rows lie on the fit: they have full weight, and the others none."""
        return replace(self, exact=True, scale=0.0, rule=OutlierRule(ON_THE_FIT * self.rows.zero_tolerance, Trim()))
