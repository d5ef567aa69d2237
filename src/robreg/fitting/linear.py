"""The preparation of a linear method: its features, in coordinates that are safe to compute in."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robreg.design.coordinates import Coordinates, conditioned, conditioned_on_all_rows
from robreg.design.design import Design
from robreg.errors import DataError
from robreg.features.featuremap import FeatureMap
from robreg.fitting.preparation import Prepared, Training, own_options
from robreg.fitting.wide import check_width, is_wide
from robreg.inference.warnings import Caveat
from robreg.methods import METHODS
from robreg.model.encoder import Encoder, Reporting
from robreg.options import Options
from robreg.wording import listing

NAMED_COLLINEAR = 5  # so many columns get a warning each


def prepare(training: Training, options: Options) -> Prepared:
    method = METHODS[options.method]
    arguments = own_options(options, method.own)
    penalised = options.fixed_lambda != 0
    features = FeatureMap.learn(training.formula, training.profile, centre_powers=not penalised)
    p = len(features.names)
    training.check_size(least_rows=2 if penalised else p + 1, p=p)
    wide = is_wide(training, options, p)
    check_width(training, p, wide)
    encoder, coordinates = training.scaled(features, training.y_centre)
    design = training.design(encoder, coordinates.spread)
    units = None if options.standardize else 1 / coordinates.spread
    as_given = Prepared(design, encoder, coordinates, Reporting(coordinates.kept), units, arguments)
    if penalised:
        return replace(as_given, wide=design) if wide else as_given

    design, coordinates = without_collinearity(design, encoder, coordinates)
    if coordinates.collinear and options.constraint:  # leaving a column out would change Θ
        return as_given
    if not method.withstands_wild_predictors:
        design, coordinates = conditioned_on_all_rows(design, coordinates)
    warnings = list(left_out(coordinates, features))
    return Prepared(design, encoder, coordinates, reporting(encoder, coordinates), None, arguments, warnings=warnings)


def without_collinearity(design: Design, encoder: Encoder, coordinates: Coordinates) -> tuple[Design, Coordinates]:
    features = encoder.features
    design, coordinates = conditioned(design, coordinates)
    if len(coordinates.kept) <= features.intercept and features.terms:
        raise DataError(f"No feature varies: {listing(features.names[features.intercept :])}.")
    return design, coordinates


def reporting(encoder: Encoder, coordinates: Coordinates) -> Reporting:
    """With a null space only if a slope that is kept reaches a coefficient that is not."""
    if coordinates.collinear:
        slopes = np.zeros(len(encoder.centre))
        slopes[coordinates.kept] = np.cos(coordinates.kept)  # any that do not cancel
        if encoder.uncentred(slopes)[list(coordinates.collinear)].any():
            return Reporting(coordinates.kept, coordinates.null_space())
    return Reporting(coordinates.kept)


def left_out(coordinates: Coordinates, features: FeatureMap) -> Iterator[Caveat]:
    names = features.names
    constant = []
    combined = []
    for column, combination in coordinates.collinear.items():
        involved = np.array(coordinates.kept, int)[np.abs(combination) > 1e-6 * np.abs(combination).max(initial=0)]
        makers = [names[j] for j in involved if j >= features.intercept]
        if not makers:
            constant.append(names[column])
        elif names[column] not in makers:  # x beside poly(x, 2) is no loss
            combined.append((names[column], makers))
    if constant:
        yield Caveat("constant", f"Left out as constant: {listing(constant)}.")
    for name, makers in combined[:NAMED_COLLINEAR]:
        yield Caveat("collinear", f"{name} is left out: it is collinear with {listing(makers)}.")
    if others := combined[NAMED_COLLINEAR:]:
        yield Caveat("collinear", f"Also left out as collinear: {listing(name for name, _ in others)}.")
