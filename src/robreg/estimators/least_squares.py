"""ols, ridge and lasso: min r(θ), plus λ‖θ‖² or λ‖θ‖₁, with r the mean squared residual."""

from collections.abc import Sequence

import numpy as np

from robreg.arrays import Array
from robreg.design.design import Design
from robreg.estimators.cross_validation import cross_validated, cross_validated_wide_lasso
from robreg.estimators.estimate import Estimate, Influence
from robreg.estimators.narrowing import narrowly
from robreg.estimators.regularisation import Regularisation

REFINED_CONDITION = 10  # beyond it, or in a small table, a pass to win back the last digits is worth its time


def least_squares(design: Design, regularisation: Regularisation, carried: Sequence[Array] = ()) -> Estimate:
    """The subspace of a wide design's fit holds each θ of `carried`."""
    if regularisation.shape == "wide":
        return _wide(design, regularisation, carried)
    design, regulariser, path = cross_validated(design, regularisation)
    q, xy = design.moments
    theta = first = regulariser.step(q, xy, np.zeros(design.p))
    if not regulariser and (design.is_small or q.condition() > REFINED_CONDITION):
        score = design.reduce(lambda block: block.total(block.residuals(first)))
        theta = regulariser.step(q, score / design.n, first)
    influence = Influence.of_squares(q)
    if regulariser.lam and regularisation.has_unpenalised_fit(design):
        influence = influence.at(q.inverse @ xy)
    return Estimate(theta, design, q, influence, regulariser).with_details(lambda_path=path)


def _wide(design: Design, regularisation: Regularisation, carried: Sequence[Array]) -> Estimate:
    regulariser = regularisation.regulariser(design)
    path = None
    if regularisation.lam is None and regularisation.l1:
        _, regulariser, path = cross_validated_wide_lasso(design, regulariser)
    return narrowly(least_squares, design, regulariser, regularisation.spanning, carried).with_details(lambda_path=path)
