"""What an estimator gives back. Each file here has one method, or a step that several share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from robreg.design.block import Block
from robreg.design.conditioning import Subspace
from robreg.design.problem import Problem
from robreg.estimators.outlier_rule import OutlierRule, Verdict
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import TINY, Matrix, length_capping_weights, product_diagonal, submatrix
from robreg.numerics.losses import Bisquare, Loss, Trim
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import order_statistic
from robreg.types import Array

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
    verdict: Verdict = field(default_factory=Verdict)  # of the screen, in the coordinates of the whole problem
    details: dict[str, Any] = field(default_factory=dict)  # the method's own fields of the summary
    subspace: Subspace | None = None  # of a wide problem; all else here is in its coordinates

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


# Which coefficients' intervals would not hold, judged by the rows that bear on each.
# `to_user` takes θ to the coefficients as reported. Each limit is where simulated 95% intervals begin to cover less
# than 90%: see tests/inference/test_withholding.py.

SAMPLE_ROWS = 2000
LEAST_TAIL_ROWS = 1.5
MOST_EXCESS_REJECTION = 0.15
SAYS_AT_ONCE = 2**18
FAR = 2.5  # scales


def thin_tailed_coefficients(problem: Problem, tail_share: float, to_user: Matrix) -> Withheld:
    """For a quantile. A coefficient is pinned down as by (Σa²)²/Σa⁴ rows of equal say, and few may be in the tail."""
    sample = problem.sample(SAMPLE_ROWS)
    lengths = sample.squared_lengths()
    usual = float(order_statistic(lengths, sample.counts, sample.n / 2))
    capped = sample._replace(sqrt_weight=sample.scaled(np.sqrt(length_capping_weights(lengths, usual))))
    fourth_powers = np.concatenate([np.square(a * a) @ sample.counts for a in says(capped, capped.gram(), to_user)])
    rows = problem.n / sample.n / (fourth_powers + TINY)
    reason = "too few of the rows that bear on them lie beyond this quantile"
    return Withheld(tail_share * rows < LEAST_TAIL_ROWS, reason)


def noisy_coefficients(problem: Problem, theta: Array, scale: float, to_user: Matrix) -> Withheld:
    """For a fit that rejects rows by one scale for all: those whose rows are far off more often than the rest."""
    sample = problem.sample(SAMPLE_ROWS)
    u = sample.residuals(theta) / scale
    far = np.abs(u) > FAR
    gram = sample.gram(~far)
    leverage = sample.leverages(gram)
    counts = sample.counts * (leverage <= 1.5 * leverage[~far].max(initial=0))  # a wild predictor is no noise
    rejected = np.flatnonzero(np.abs(u) > Bisquare().k)

    def excess(a: Array) -> Array:
        pulls = a.take(rejected, axis=1) * u.take(rejected)
        pulls = np.sign(pulls)

        def far_share(say: Array) -> Array:
            """Noise pulls a coefficient both ways. Rejected rows that all pull it one way are errors: no noise."""
            errors = abs(np.vecdot(say.take(rejected, axis=-1), pulls))
            return np.asarray((say @ far - errors) / (say.sum(-1) - errors + TINY))

        return far_share(np.square(a) * counts) - far_share(counts)

    reason = "their rows are far noisier than the rest, so many are rejected. Use -m truncated, or --weights"
    return Withheld(np.concatenate([*map(excess, says(sample, gram, to_user))]) > MOST_EXCESS_REJECTION, reason)


def says(rows: Block, gram: Gram, to_user: Matrix) -> Iterator[Array]:
    """a (coefficients, rows), a few coefficients at a time. Least squares with this Gram matrix gives each as
    Σ counts·a·y, up to a factor that makes Σ counts·a² = 1."""
    to_says = Says.of(gram, to_user)
    count = len(to_says.lengths)
    for some in np.array_split(np.arange(count), 1 + count * len(rows.y) // SAYS_AT_ONCE):
        yield rows.moves(to_says.part(some, np.arange(rows.x.width)))


class Says(NamedTuple):
    """What takes a row's x to its a."""

    matrix: Matrix
    lengths: Array

    @classmethod
    def of(cls, gram: Gram, to_user: Matrix) -> Says:
        matrix = to_user @ gram.inverse
        return cls(matrix, np.sqrt(abs(product_diagonal(matrix, to_user))) + TINY)

    def part(self, coefficients: Array, columns: Array) -> Array:
        return np.asarray(submatrix(self.matrix, coefficients, columns) / self.lengths[coefficients, None])
