"""The preparation of a linear method: its features, in coordinates that are safe to compute in."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from robreg import limits
from robreg.design.conditioning import conditioned, conditioned_on_all_rows
from robreg.design.problem import Coordinates, Problem
from robreg.errors import DataError
from robreg.estimators.outlier_rule import Verdict
from robreg.estimators.screen import screen
from robreg.estimators.screen.sample import pilot_for
from robreg.features.featuremap import FeatureMap
from robreg.fitting.preparation import Prepared, Training, log_link, own_options
from robreg.fitting.preparation.weighting import with_fitted_weights
from robreg.inference.warnings import Caveat
from robreg.methods import METHODS
from robreg.model.encoder import Encoder, Reporting
from robreg.model.fitted import NO_EVENTS
from robreg.options import Options
from robreg.stores.machine import free_memory
from robreg.types import Array
from robreg.wording import listing

# What a wide fit holds at its peak, as measured: the libraries, then for each column and each cell.
BASE_BYTES = 200e6
WIDE_COLUMN_BYTES = 7e3
WIDE_CELL_BYTES = 130
NAMED_COLLINEAR = 5  # so many columns get a warning each


def prepare(training: Training, options: Options, verdict: Verdict | None = None) -> Prepared:
    """`verdict` is that of a screen that an earlier preparation has made."""
    penalised = options.fixed_lambda != 0
    features = FeatureMap.learn(log_link.with_references(training), training.profile, centre_powers=not penalised)
    p = len(features.names) - bool(training.roles.exposure)
    training.check_size(least_rows=2 if penalised else p + 1, p=p)
    wide = is_wide(training, options, p)
    check_width(training, p, wide)
    encoder, spread = training.scaled(features, training.y_centre)
    problem = training.problem(encoder, spread, options)
    if wide:
        problem = problem.under(replace(problem.penalty, shape="wide", spanning=options.bounds))
    prepared = Prepared(problem, encoder, Reporting([*range(p)]), own_options(options, METHODS[options.method].own))
    if training.fits_noise:
        prepared = with_fitted_weights(training, options, prepared, pilot_for(problem))
    if options.link == "log":
        prepared = log_link.linked(training, options, prepared, partial(screen, pilot_of=pilot_for(problem)), verdict)
    return prepared if penalised else _conditioned(prepared, training, options)


def _conditioned(prepared: Prepared, training: Training, options: Options) -> Prepared:
    encoder = prepared.encoder
    problem = without_collinearity(prepared.problem, encoder.features, training)
    if problem.coordinates.collinear and options.constraint:  # leaving a column out would change Θ
        return prepared
    if not METHODS[options.method].withstands_wild_predictors and problem.family.is_linear:
        problem = conditioned_on_all_rows(problem)
    warnings = [*prepared.warnings, *left_out(problem.coordinates, encoder.features, prepared.separation)]
    return replace(prepared, problem=problem, reporting=reporting(encoder, problem.coordinates), warnings=warnings)


def without_collinearity(problem: Problem, features: FeatureMap, training: Training) -> Problem:
    problem = conditioned(problem)
    if problem.p <= features.intercept and training.formula.terms and problem.family.is_linear:
        raise DataError(f"No feature varies: {listing(features.names[features.intercept :])}.")
    return problem


def reporting(encoder: Encoder, coordinates: Coordinates) -> Reporting:
    """With a null space only if a slope that is kept reaches a coefficient that is not."""
    if coordinates.collinear:
        slopes = np.zeros(len(encoder.centre))
        slopes[coordinates.kept] = np.cos(coordinates.kept)  # any that do not cancel
        if encoder.uncentred(slopes)[list(coordinates.collinear)].any():
            of_exposure = np.eye(len(slopes), int(bool(encoder.roles.exposure)), 1 - len(slopes))
            return Reporting(coordinates.kept, np.c_[coordinates.null_space(), of_exposure])
    return Reporting(coordinates.kept)


def left_out(coordinates: Coordinates, features: FeatureMap, separation: Array | None = None) -> Iterator[Caveat]:
    """A column that sets apart rows with no events has a warning of its own."""
    names = features.names
    constant = []
    combined = []
    for column, combination in coordinates.collinear.items():
        involved = np.array(coordinates.kept, int)[np.abs(combination) > 1e-6 * np.abs(combination).max(initial=0)]
        makers = [names[j] for j in involved if j >= features.intercept]
        if not makers and separation is not None and separation[column] < NO_EVENTS:
            continue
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
    if wide and rows * p <= limits.WIDE_CELLS:
        _check_memory(rows, p, training.memory_limit)
    if p <= limits.GRAM_COLUMNS:
        return
    if not wide:
        raise DataError(
            f"The features come to {p:,} columns; the limit is {limits.GRAM_COLUMNS:,}. More need a linear method with "
            f"a penalty, at most {limits.GRAM_COLUMNS:,} rows, and neither --constraint nor --alpha."
        )
    if rows * p > limits.WIDE_CELLS:
        raise DataError(f"{rows:,} rows of {p:,} features pass the limit of {limits.WIDE_CELLS:,} cells.")


def _check_memory(rows: int, p: int, limit: float | None) -> None:
    needed = WIDE_COLUMN_BYTES * p + WIDE_CELL_BYTES * rows * p
    if needed > BASE_BYTES and BASE_BYTES + needed > (limit or BASE_BYTES + free_memory()):
        room = "--memory-limit allows" if limit else "is free"
        raise DataError(
            f"A fit with more columns than rows cannot be streamed. {rows:,} rows of {p:,} features need about "
            f"{(BASE_BYTES + needed) / 1e6:,.0f} MB, which is more than {room}. Allow more, or use fewer features."
        )
