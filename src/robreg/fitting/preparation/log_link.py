"""What --link log adds to a preparation: the screen, and leaving out the rows that have no events to go by.

The screen looks at the additive fit, with the exposure as one more predictor: codes and wrong units stand out there.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from msgspec import structs

from robreg.design.absorbed import level_totals
from robreg.design.family import LOG_LINK
from robreg.design.problem import Problem
from robreg.errors import DataError
from robreg.estimators.log_link import separation
from robreg.estimators.outlier_rule import Verdict, Window
from robreg.estimators.screen import kept_by, log_weights
from robreg.features.featuremap import INTERCEPT, FeatureMap
from robreg.features.formula import Formula
from robreg.fitting.preparation import Prepared, Training
from robreg.inference.warnings import Caveat
from robreg.methods import METHODS
from robreg.model.fitted import NO_EVENTS
from robreg.numerics.summaries import Extent
from robreg.options import Options
from robreg.types import Array
from robreg.wording import counted, listing

type Screen = Callable[..., Verdict]  # of a problem, with these `weights`


def with_references(training: Training) -> Formula:
    """Under a log link, a level with no events is no reference."""
    firsts = {}
    for name, empty in training.eventless.items():
        others = [level for level in training.profile.levels[name] if level not in empty]
        firsts[name] = others[0]
    return replace(training.formula, references=firsts | training.formula.references) if firsts else training.formula


def linked(
    training: Training, options: Options, additive: Prepared, screen: Screen, verdict: Verdict | None
) -> Prepared:
    """From the preparation of the same rows for an additive fit. `verdict` is that of a screen made already."""
    problem = additive.problem
    arguments = {}
    if "keep_all" in METHODS[options.method].options:
        verdict = verdict or (Verdict() if options.keep_all else _screened(problem, screen, training.median_response))
        arguments["verdict"] = verdict
    problem = _multiplicative(problem, problem.p - bool(training.roles.exposure))
    kept = kept_by(problem, verdict.windows) if verdict else problem
    if not kept.sample().y.any() and not kept.reduce(lambda block: block.counts @ block.y):
        raise DataError("Every row with a response above 0 is set aside. If they are genuine, pass --keep-all.")

    direction = _without_events(kept)
    if direction is None:
        return replace(additive, problem=problem, arguments=arguments, verdict=verdict)
    rows = problem.view(lambda block: block.weighted((block.x.times(direction) > NO_EVENTS) | (block.y > 0)))
    first = problem.reduce(lambda block: Extent.of(block.row[(block.x.times(direction) < NO_EVENTS) & (block.y == 0)]))
    whole = np.insert(direction, [problem.p] * bool(training.roles.exposure), 0)
    warning = _no_events(training, additive.encoder.features, whole, round(problem.n - rows.n), first.low)
    return replace(additive, problem=rows, arguments=arguments, verdict=verdict, separation=whole, warnings=[warning])


def _screened(problem: Problem, screen: Screen, median: float) -> Verdict:
    def uncentred(window: Window) -> Window:
        return structs.replace(
            window, theta=window.theta + np.eye(1, len(window.theta))[0] * median * window.of_residual
        )

    return screen(problem.view(lambda block: block._replace(y=block.y - median)), weights=log_weights).changed(
        uncentred
    )


def _multiplicative(problem: Problem, p: int) -> Problem:
    """Of its first p columns."""
    columns = [*range(p)]
    sample = problem.sample()
    units = problem.penalty.units
    rows = problem.view(lambda block: block.selected(columns)._replace(source=block))
    return replace(
        rows,
        known_n=problem.n,
        family=LOG_LINK,
        coordinates=replace(problem.coordinates, kept=columns),
        columns=problem.columns.selected(columns),
        penalty=replace(problem.penalty, units=None if units is None else units[:p]),
        zero_tolerance=problem.zero_tolerance / np.sqrt(sample.counts @ sample.y / sample.n or 1),  # as Pearson's
    )


def _without_events(problem: Problem) -> Array | None:
    """Slopes, and then any effects, that set apart the rows whose mean is zero. A penalty keeps a slope finite."""
    is_held = problem.penalty.lam != 0
    slopes = None if is_held else separation(problem)
    effects = np.zeros(0)
    if problem.sample().x.absorbed:
        rows, events = np.hstack(problem.reduce(lambda block: level_totals(block, [block.y * 0 + 1, block.y])))
        effects = -1.0 * ((rows > 0) & (events == 0))
    if slopes is None and not effects.any():
        return None
    return np.concatenate([np.zeros(problem.p) if slopes is None else slopes, effects])


def _no_events(training: Training, features: FeatureMap, direction: Array, rows: int, first_row: int) -> Caveat:
    levels = [f"{name}={level}" for name, empty in training.eventless.items() for level in empty]
    terms = [name for name, slope in zip(features.names, direction, strict=False) if slope < NO_EVENTS]
    is_of_those_alone = (direction[features.intercept :] < -NO_EVENTS).all() and INTERCEPT not in terms
    named = listing(dict.fromkeys([*levels, *terms * bool(is_of_those_alone)])) or "some combination of values"
    return Caveat(
        "no_events",
        f"No events in {named}: {training.roles.target.name} is 0 in all of {counted(rows, 'row')}, such as row "
        f"{first_row}, which are left out. Rows like them are predicted as 0. --min-level pools small levels.",
    )
