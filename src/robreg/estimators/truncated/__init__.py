"""The min-max truncated estimator: the paper's game at a given α, or our default, which needs no α."""

from robreg.design.problem import Problem
from robreg.estimators.estimate import Estimate
from robreg.estimators.screen.verdict import Verdict
from robreg.estimators.truncated.default import default
from robreg.estimators.truncated.plain import play
from robreg.estimators.truncated.wide import wide

WIDE_ROWS_PER_COLUMN = 3


def truncated(
    problem: Problem,
    alpha: float | None = None,
    keep_all: bool = False,
    verdict: Verdict | None = None,
) -> Estimate:
    """`verdict` is that of a screen that has been made already."""
    verdict = Verdict() if keep_all else verdict
    is_wide = problem.penalty.lam != 0 and problem.n < WIDE_ROWS_PER_COLUMN * problem.p
    guide = (wide if is_wide else default)(problem, verdict)
    if alpha is None:
        return guide
    regulariser = problem.regulariser.at(guide.regulariser.lam)
    return play(problem, alpha, regulariser, guide).with_details(lambda_path=guide.details.get("lambda_path"))
