"""ols, ridge and lasso: min r(θ), plus λ‖θ‖² or λ‖θ‖₁, with r the mean squared residual."""

import numpy as np

from robreg.design.design import Design
from robreg.estimators.estimate import Estimate, Influence, Settings, has_unpenalised_fit
from robreg.estimators.paths import choose_lambda
from robreg.numerics.linalg import condition, whitener


def least_squares(design: Design, settings: Settings) -> Estimate:
    regulariser, path = choose_lambda(design, settings)
    q, xy = design.moments
    theta = first = regulariser.step(q, xy, np.zeros(design.p))
    if not regulariser and (design.is_small or condition(q) > 10):
        # One refinement against the rows themselves wins back the digits that the Gram matrix lost.
        pull = design.reduce(lambda block: (block.counts * block.residuals(first)) @ block.x)
        theta = regulariser.step(q, pull / design.n, first)
    influence = Influence.of_squares(q)
    if regulariser.lam and has_unpenalised_fit(design):
        white = whitener(q)
        influence = influence.at(white @ (xy @ white))
    return Estimate(theta, design, q, influence, regulariser, path=path)
