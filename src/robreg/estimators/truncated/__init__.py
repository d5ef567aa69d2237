"""The min-max truncated estimator: the paper's game at a given α, or our default, which needs no α."""

from dataclasses import replace

from robreg.design.design import Design
from robreg.estimators.estimate import Estimate, Settings
from robreg.estimators.truncated.default import default
from robreg.estimators.truncated.plain import play
from robreg.estimators.truncated.wide import wide


def truncated(design: Design, settings: Settings) -> Estimate:
    guide = (wide if settings.lam != 0 and design.n < 3 * design.p else default)(design, settings)
    if settings.alpha is None:
        return guide
    regulariser = replace(settings, lam=guide.regulariser.lam).regulariser(design)
    return replace(play(design, settings.alpha, regulariser, guide), path=guide.path)
