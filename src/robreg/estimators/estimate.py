"""What an estimator is given besides its rows, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.weighting import Weighting
from robreg.numerics.linalg import gram, is_positive, solve
from robreg.numerics.losses import Loss, Trim
from robreg.numerics.region import Region
from robreg.numerics.regulariser import Regulariser


@dataclass(frozen=True)
class Settings:
    lam: float | None = 0.0  # None: choose it
    l1: bool = False
    units: Array | None = None  # the penalty is on units·θ; None: on the standardised coefficients
    region: Region = field(default_factory=Region)
    alpha: float | None = None
    keep_all: bool = False
    tau: float = 0.5
    law: Design | None = None  # unlabelled rows that stand for the law of the inputs

    def regulariser(self, design: Design) -> Regulariser:
        """With the standard deviations of these rows. Its λ is 0 if that is yet to be chosen."""
        sizes = np.zeros(design.p)
        if self.lam != 0:
            sizes = _standard_deviations(design) if self.units is None else self.units.copy()
            sizes[: design.intercept] = 0
        return Regulariser(sizes, self.lam or 0.0, self.l1, self.region)


def _standard_deviations(design: Design) -> Array:
    if design.intercept:
        mean, mass = design.gram[0], design.gram[0, 0]
    else:
        mean, mass = design.reduce(lambda b: ((b.counts * b.sqrt_weight) @ b.x, b.counts @ np.square(b.sqrt_weight)))
        mean, mass = mean / design.n, mass / design.n
    spread: Array = np.sqrt(np.maximum(design.gram.diagonal() / mass - np.square(mean / mass), 0))
    return np.where(spread > 1e-7 * np.sqrt(design.gram.diagonal()), spread, 1)


def has_unpenalised_fit(design: Design) -> bool:
    """Whether there are rows enough for a fit without the penalty, from which alone an interval can be had."""
    return design.n >= 1.5 * design.p + 3


@dataclass(frozen=True)
class Influence:
    """How the rows move an unregularised fit: θ̂ − θ ≈ hessian⁻¹ · mix · mean(scores ⊗ x).

    `scores` gives k values (k, n) for each row, from the block and its residuals. `mix` is (p, k·p), or None for
    the identity. `slack` is a matrix of squared bias, in the coefficients' units, that the scores cannot show.
    """

    hessian: Array
    scores: Callable[[Block, Array], Array]
    mix: Array | None = None
    slack: Array | None = None
    free: Array | None = None  # the unregularised fit; None: one Newton step away

    @classmethod
    def of_squares(cls, gram: Array) -> "Influence":
        return cls(gram, lambda _, r: r[None])

    def at(self, free: Array) -> "Influence":
        """With its scores taken at that fit, whichever is reported."""
        scores = self.scores
        return replace(self, scores=lambda block, _: scores(block, block.residuals(free)), free=free)


@dataclass(frozen=True)
class Estimate:
    theta: Array
    rows: Design  # those that the fit describes: all but the ones set aside
    gram: Array  # their mean x xᵀ; if `targets_mean` is false, with each row at its robust weight
    influence: Influence
    regulariser: Regulariser
    weighting: Weighting | None = None  # None: least squares, which gives every row full weight
    scale: float | None = None  # of the noise; None: the root mean squared residual
    targets_mean: bool = True
    exact: bool = False
    objective: float | None = None
    alpha: float | None = None
    game_value: float | None = None
    path: tuple[Array, Array] | None = None  # each λ tried, and its cross-validated loss
    tail_share: float | None = None  # of the rows that lie beyond a quantile
    degrees: float = np.inf  # of freedom, if fewer than the rows allow
    rejects: bool = False  # it gives no weight to rows beyond one scale for all

    @classmethod
    def of_loss(cls, design: Design, loss: Loss, theta: Array, scale: float, regulariser: Regulariser) -> "Estimate":
        """The estimate of an M-estimator that has converged."""
        scale = max(scale, design.zero_tolerance)

        def curvatures(block: Block) -> tuple[Array, Array]:
            u = block.residuals(theta) / scale
            weight = block.counts * loss.weight(u)
            # A level whose rows all lie in a flat part of the loss has no slope, yet is no freer than they allow.
            return gram(block.x, block.counts * loss.psi_prime(u) + 1e-6 * weight), gram(block.x, weight)

        hessian, weighted = (total / design.n for total in design.reduce(curvatures))
        if not is_positive(hessian) or (np.diag(solve(hessian, weighted)) > 1e4).any():
            hessian = weighted * max(np.trace(hessian) / np.trace(weighted), 0.3)
        influence = Influence(hessian, lambda _, r: (r * loss.weight(r / scale))[None])
        found = cls(theta, design, weighted, influence, regulariser, Weighting(scale, loss), scale, targets_mean=False)
        return found.as_exact() if scale <= design.zero_tolerance else found

    def inferred_from(self, unpenalised: "Estimate") -> "Estimate":
        return replace(self, influence=unpenalised.influence.at(unpenalised.theta))

    def as_exact(self) -> "Estimate":
        """The outcome when most rows lie on the fit: they have full weight, and the others none."""
        return replace(self, exact=True, scale=0.0, weighting=Weighting(100 * self.rows.zero_tolerance, Trim()))
