"""Warnings of what a plot of a linear fit would show: far points, and a curve."""

from collections.abc import Iterator

from robreg.estimators.estimate import Estimate
from robreg.features.bases import Plain
from robreg.fitting.preparation import Prepared, Training
from robreg.inference import warnings
from robreg.inference.curvature import sharpest_bend
from robreg.inference.diagnostics import Diagnostics
from robreg.inference.warnings import Caveat
from robreg.methods import METHODS


def shape_warnings(
    training: Training, prepared: Prepared, method: str, estimate: Estimate, diagnostics: Diagnostics
) -> Iterator[Caveat]:
    features = prepared.encoder.features
    variables = features.variable_columns
    remote = []
    if not METHODS[method].withstands_wild_predictors:
        remote = list(warnings.extreme_leverage(prepared.wide or prepared.design, diagnostics, method))
    yield from remote
    if prepared.wide:
        return
    if not remote:
        yield from warnings.lone_point(training.profile, variables.values(), diagnostics)
    if not estimate.exact and (bend := sharpest_bend(estimate.rows, estimate.theta)):
        x = variables[prepared.coordinates.kept[bend.column]]
        if all(isinstance(basis, Plain) for basis in features.bases() if x in basis.variables):
            yield warnings.curvature(bend, x.name)
