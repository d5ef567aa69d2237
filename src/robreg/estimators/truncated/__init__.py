"""The min-max truncated estimator: the paper's game at a given α, or our default, which needs no α."""

from dataclasses import replace

from robreg.design.design import Design
from robreg.estimators.estimate import Estimate
from robreg.estimators.outlier_rule import Window
from robreg.estimators.regularisation import Regularisation
from robreg.estimators.truncated.default import default
from robreg.estimators.truncated.plain import play
from robreg.estimators.truncated.wide import wide


def truncated(
    design: Design,
    regularisation: Regularisation,
    alpha: float | None = None,
    keep_all: bool = False,
    windows: tuple[Window, ...] | None = None,
) -> Estimate:
    """`windows` are those of a screen that has been made already."""
    is_wide = regularisation.lam != 0 and design.n < 3 * design.p
    guide = wide(design, regularisation, keep_all) if is_wide else default(design, regularisation, keep_all, windows)
    if alpha is None:
        return guide
    regulariser = replace(regularisation, lam=guide.regulariser.lam).regulariser(design)
    return play(design, alpha, regulariser, guide).with_details(lambda_path=guide.details.get("lambda_path"))
