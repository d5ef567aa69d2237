"""--alpha: the paper's estimator itself, on all rows."""

import numpy as np

from robreg.design.problem import Problem
from robreg.estimators.estimate import Estimate, Influence
from robreg.estimators.irls import stages
from robreg.estimators.outlier_rule import OutlierRule
from robreg.estimators.screen.pilot import mm_pilot
from robreg.estimators.truncated.game import Game
from robreg.numerics.losses import Cauchy
from robreg.numerics.regulariser import Regulariser


def play(problem: Problem, alpha: float, regulariser: Regulariser, guide: Estimate) -> Estimate:
    """The search sets out from between the default's fit, `guide`, and least squares."""
    q, xy = problem.moments
    plain = regulariser.step(q, xy, np.zeros(problem.p))
    rough = (
        regulariser.step(q, np.zeros(problem.p), mm_pilot(problem).theta) if problem.n > 2 * problem.p else guide.theta
    )
    shares = np.array([0, 0.03, 0.15, 0.4, 0.7, 0.9, 1])[:, None]
    candidates = np.vstack([guide.theta + shares * (plain - guide.theta), rough])
    scale = max(guide.scale or 0, problem.zero_tolerance)
    for rows, precision in stages(problem, small_tolerance=0.02, large_tolerance=1):
        noise = min(scale**2, 1 / alpha) * problem.p / rows.n
        game = Game(rows, rows.n, rows.gram, alpha, regulariser)
        tolerance = max(precision * noise, problem.zero_tolerance**2)
        theta, value = game.minimise(candidates, tolerance, starts=len(candidates) if rows.rows <= 500 else 1)
        candidates = np.array([theta, guide.theta, plain])
    # The challengers stand about √V away, so a residual counts until 2α·r·√V reaches 1.
    clip = max(1 / (2 * alpha * np.sqrt(value + noise)), scale)
    influence = Influence(q, lambda _, r: np.clip(r, -clip, clip), squared_bias=q.inverse * (value / problem.p))
    rule = OutlierRule(max(alpha**-0.5, 2 * scale), Cauchy(0.88))  # a tenth where ψ(αr²) is a tenth of αr²
    estimate = Estimate(theta, problem, q, influence, regulariser, rule, scale)
    return estimate.with_details(truncation={"alpha": float(alpha), "game_value": value})
