"""The min-max truncated estimator: the paper's game at a given α, or our default, which needs no α."""

from dataclasses import replace

from robreg.design.design import Design
from robreg.estimators.estimate import Estimate
from robreg.estimators.regularisation import Regularisation
from robreg.estimators.screen.verdict import Verdict
from robreg.estimators.truncated.default import default
from robreg.estimators.truncated.plain import play
from robreg.estimators.truncated.wide import wide

WIDE_ROWS_PER_COLUMN = 3


def truncated(
    design: Design,
    regularisation: Regularisation,
    alpha: float | None = None,
    keep_all: bool = False,
    verdict: Verdict | None = None,
) -> Estimate:
    """`verdict` is that of a screen that has been made already."""
    verdict = Verdict() if keep_all else verdict
    is_wide = regularisation.lam != 0 and design.n < WIDE_ROWS_PER_COLUMN * design.p
    guide = (wide if is_wide else default)(design, regularisation, verdict)
    if alpha is None:
        return guide
    regulariser = replace(regularisation, lam=guide.regulariser.lam).regulariser(design)
    return play(design, alpha, regulariser, guide).with_details(lambda_path=guide.details.get("lambda_path"))
