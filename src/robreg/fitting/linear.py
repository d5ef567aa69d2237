"""The preparation of a linear method: its features, in coordinates that are safe to compute in."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robreg import limits
from robreg.design.conditioning import conditioned, conditioned_on_all_rows
from robreg.design.coordinates import Coordinates
from robreg.design.problem import Problem
from robreg.errors import DataError
from robreg.features.featuremap import FeatureMap
from robreg.fitting.preparation import Prepared, Training, own_options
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
    encoder, spread = training.scaled(features, training.y_centre)
    problem = training.problem(encoder, spread, options)
    if wide:
        problem = problem.under(replace(problem.penalty, shape="wide", spanning=options.bounds))
    as_given = Prepared(problem, encoder, Reporting(problem.coordinates.kept), arguments)
    if penalised:
        return as_given
    problem = without_collinearity(problem, features)
    if problem.coordinates.collinear and options.constraint:  # leaving a column out would change Θ
        return as_given
    if not method.withstands_wild_predictors:
        problem = conditioned_on_all_rows(problem)
    warnings = list(left_out(problem.coordinates, features))
    return Prepared(problem, encoder, reporting(encoder, problem.coordinates), arguments, warnings=warnings)


def without_collinearity(problem: Problem, features: FeatureMap) -> Problem:
    problem = conditioned(problem)
    if problem.p <= features.intercept and features.terms:
        raise DataError(f"No feature varies: {listing(features.names[features.intercept :])}.")
    return problem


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


def is_wide(training: Training, options: Options, p: int) -> bool:
    """Constraints and the game at a given α need every column at once."""
    has_only_a_penalty = options.fixed_lambda != 0 and not options.constraint and options.alpha is None
    return has_only_a_penalty and training.data.n < p and training.data.rows <= limits.GRAM_COLUMNS


def check_width(training: Training, p: int, wide: bool = False) -> None:
    rows = training.data.rows
    if p <= limits.GRAM_COLUMNS:
        return
    if not wide:
        raise DataError(
            f"The features come to {p:,} columns; the limit is {limits.GRAM_COLUMNS:,}. More need a linear method with "
            f"a penalty, at most {limits.GRAM_COLUMNS:,} rows, and neither --constraint nor --alpha."
        )
    if rows * p > limits.WIDE_CELLS:
        raise DataError(f"{rows:,} rows of {p:,} features pass the limit of {limits.WIDE_CELLS:,} cells.")
