"""The preparation under --absorb: the effects are taken out of the features and the response (Frisch, Waugh and
Lovell), and the estimator fits what is left. A robust method first finds its own effects, or the rows to set aside.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from robreg import limits
from robreg.design.absorbed import EXPLAINED, AbsorbedGram, fit_effects
from robreg.design.block import Block
from robreg.design.conditioning import conditioned, with_columns
from robreg.design.matrix import FeatureMatrix
from robreg.design.problem import Absorbed, Columns, Coordinates, Penalty, Problem
from robreg.errors import DataError
from robreg.estimators.cross_validation import robustly_cross_validated
from robreg.estimators.huber import huber_effects, less_effects, pilot_effects
from robreg.estimators.outlier_rule import Verdict, Window
from robreg.estimators.screen import kept_by, screen
from robreg.estimators.screen.sample import Pilot, mm_pilot
from robreg.features.featuremap import FeatureMap
from robreg.fitting.preparation import Absorption, Prepared, Training, check_width, left_out, own_options
from robreg.inference.warnings import Caveat
from robreg.methods import METHODS
from robreg.model.encoder import Reporting
from robreg.numerics.losses import Huber
from robreg.options import Options
from robreg.types import Array
from robreg.wording import counted, listing

CLUSTER_HASH = 1009  # clusters are told apart by their keys modulo this


class _Levels(NamedTuple):
    """Sums over the rows of each level of one category."""

    rows: Array
    hashes: Array  # for each way of clustering, of a hash of the cluster
    squares: Array


def prepare(training: Training, options: Options, verdict: Verdict | None = None) -> Prepared:
    """`verdict` is that of a screen that has been made already."""
    method = METHODS[options.method]
    features = FeatureMap.learn(training.formula, training.profile, centre_powers=False)
    training.check_size(least_rows=2, p=len(features.names))
    check_width(training, len(features.names))
    encoder, spread = training.scaled(features, training.y_centre)
    every_row = training.problem(encoder, spread, options)
    problem, levels = _without_singletons(every_row)
    if training.roles.weights and problem is not every_row and problem.n:  # the rows left out set no mean weight
        encoder = structs.replace(encoder, mean_weight=float(encoder.mean_weight * problem.mean_weight()))
        every_row = training.problem(encoder, spread, options)
        problem, levels = _without_singletons(every_row)
    dimension = sum(int(np.count_nonzero(each.rows)) - 1 for each in levels)
    if problem.n <= problem.p + max(np.count_nonzero(each.rows) for each in levels) - 1:
        raise DataError(
            f"Too few rows: {problem.n:,.0f} share a level with another, for {counted(dimension, 'absorbed effect')}."
        )

    screens = "keep_all" in method.options and not options.keep_all
    if verdict is None:
        verdict = screen(problem, partial(_pilot, levels=features.effect_count)) if screens else Verdict()
    effects, gram = fit_effects(kept_by(problem, verdict.windows), _features_and_response)
    explained = _explained(problem, effects)
    penalty = problem.penalty
    details: dict[str, Any] = {}
    if method.aims_at != "the mean":
        effects[-1], penalty, details = _robust_effects(_within(problem, effects[:-1], explained), effects.shape[1])
    within = _within(problem, effects[:-1], explained, effects[-1])
    nested = sum(int(np.count_nonzero(each.rows)) - 1 for each in levels if _is_nested(each))
    leverages = _leverages(gram) if options.se == "hc3" else None
    columns = Columns(absorbed=Absorbed(effects[-1], dimension, dimension - nested, leverages))
    within = replace(within, columns=columns, penalty=penalty)
    within = conditioned(within) if penalty.lam == 0 else _without(within, explained)
    coordinates = within.coordinates
    if len(coordinates.kept) == 1:
        raise DataError(f"No feature varies within the levels of {listing(training.formula.absorbed)}.")

    absorption = Absorption(effects[:-1], effects[-1], verdict, gram.null_effects())
    if problem is not every_row:
        absorption = replace(absorption, singletons=partial(_singleton_effects, every_row, problem))
    arguments = own_options(options, method.own)
    if screens:
        arguments["verdict"] = verdict.changed(partial(_within_window, absorption, coordinates))
    return Prepared(
        within,
        encoder,
        Reporting(coordinates.kept[1:]),
        arguments=arguments,
        details=details,
        absorption=absorption,
        warnings=_warnings(coordinates, features, explained),
        notes=_notes(features, round(every_row.n - problem.n)),
    )


def _robust_effects(problem: Problem, levels: int) -> tuple[Array, Penalty, dict[str, Any]]:
    """They depend on the slopes, so any λ is chosen first, beside a pilot's effects. With it comes its path."""
    effects = pilot_effects(problem, levels)
    details = {}
    if problem.penalty.lam is None:
        choice = robustly_cross_validated(
            problem.view(partial(less_effects, effects=effects)), Huber(), problem.regulariser
        )
        problem = problem.under(replace(problem.penalty, lam=choice.lam))
        details["lambda_path"] = choice.path
    return huber_effects(problem, effects), problem.penalty, details


def _leverages(gram: AbsorbedGram) -> Callable[[FeatureMatrix], Array]:
    if len(gram.others) > limits.GRAM_COLUMNS:
        raise DataError(
            f"--se hc3 needs each row's leverage, and so at most {limits.GRAM_COLUMNS:,} absorbed levels beside those "
            "of the largest column. Use --cluster, or the default errors."
        )
    among_levels = gram.leverages()
    of_intercept = 1 / gram.crossings.weights[0].sum()  # which the features have too
    return lambda x: among_levels(x) - of_intercept


def _without(problem: Problem, explained: Array) -> Problem:
    """Under a penalty, no other column need be left out."""
    if not len(explained):
        return problem
    kept = np.delete(np.arange(problem.p), explained).tolist()
    units = problem.penalty.units
    problem = problem.under(replace(problem.penalty, units=None if units is None else units[kept]))
    return with_columns(problem, kept, dict.fromkeys(explained.tolist(), np.zeros(len(kept))))


def _without_singletons(problem: Problem) -> tuple[Problem, tuple[_Levels, ...]]:
    """A row that is alone in its level says nothing of the slopes. Without it, others may be alone in theirs."""

    def summarise(block: Block) -> tuple[_Levels, ...]:
        hashes = [(keys % CLUSTER_HASH).astype(float) for keys in block.clusters]
        columns = np.array([np.ones(len(block.y)), *hashes, *(each * each for each in hashes)]) * block.counts
        totals = (category.totals(columns) for category in block.x.absorbed)
        return tuple(_Levels(each[0], *np.split(each[1:], 2)) for each in totals)

    rows = problem
    while True:
        levels = rows.reduce(summarise)
        if not any((each.rows == 1).any() for each in levels):
            return (problem if rows is problem else replace(rows, known_n=float(levels[0].rows.sum()) or None)), levels
        rows = problem.view(partial(_in_shared_levels, shared=[each.rows > 1 for each in levels]))


def _in_shared_levels(block: Block, shared: list[Array]) -> Block:
    pairs = zip(shared, block.x.absorbed, strict=True)
    return block.weighted(np.logical_and.reduce([is_shared[category.codes] for is_shared, category in pairs]))


def _is_nested(levels: _Levels) -> bool:
    """Whether each level lies in one cluster. Its effect then costs no degree of freedom, as fixest counts them."""
    return bool(np.isclose(levels.squares * levels.rows, levels.hashes**2, rtol=1e-12, atol=0).all(1).any())


def _features_and_response(block: Block) -> list[Array]:
    return [*_features(block), block.y]


def _features(block: Block) -> list[Array]:
    return [*block.x.dense().T[1:]]


def _partialled(block: Block, of_features: Array, explained: Array, of_response: Array | None = None) -> Block:
    x = np.empty((block.x.width, len(block.y)))
    x[0] = 1
    for j, effects in enumerate(of_features, 1):  # a column at a time stays in the cache
        np.subtract(block.x.column(j), block.x.effects(effects), out=x[j])
    x[explained] = 0
    block = block._replace(x=FeatureMatrix(x.T, block.x.absorbed))
    return block if of_response is None else less_effects(block, of_response)


def _within(problem: Problem, of_features: Array, explained: Array, of_response: Array | None = None) -> Problem:
    change = partial(_partialled, of_features=of_features, explained=explained, of_response=of_response)
    return problem.derived(change, columns=Columns())


def _explained(problem: Problem, effects: Array) -> Array:
    """The columns of which the effects leave nothing. Values are capped, so that a wild one cannot hide the rest."""
    sample = problem.sample()
    before = sample.x.dense()
    after = _partialled(sample, effects[: problem.p - 1], np.zeros(0, int)).x.dense()
    size = np.minimum(np.square(before), 1).sum(0)
    return np.flatnonzero(np.minimum(np.square(after), 1).sum(0) < EXPLAINED * size)


def _pilot(problem: Problem, levels: int) -> Pilot:
    """A robust fit of the rows as they are. Its θ goes on with the effects."""
    of_features, _ = fit_effects(problem, _features, tolerance=1e-6)
    within = _within(problem, of_features, _explained(problem, of_features))
    effects = pilot_effects(within, levels)
    theta, scale, _ = mm_pilot(within.view(partial(less_effects, effects=effects)))
    return Pilot(np.r_[theta, effects - theta[1:] @ of_features], scale)


def _within_window(absorption: Absorption, coordinates: Coordinates, window: Window) -> Window:
    """The same window, for rows that the effects have been taken out of."""
    p = len(coordinates.spread)

    def within(whole: Array) -> Array:
        theta, effects = np.split(whole, [p])
        kept = theta[coordinates.kept] + sum(theta[j] * makers for j, makers in coordinates.collinear.items())
        effects = theta[1:] @ absorption.of_features + (effects if len(effects) else 0)
        return np.concatenate([coordinates.unrotation @ kept, effects])

    window = window.mapped(within)
    of_response = np.r_[np.zeros(len(coordinates.kept)), absorption.of_response]
    return structs.replace(window, theta=window.theta - of_response * window.of_residual)


def _singleton_effects(every_row: Problem, shared: Problem, theta: Array) -> Array:
    """What the effects of the levels that only singletons have must be, for those rows to be fitted exactly."""
    assert shared.parent is not None
    keep: Callable[[Block], Block] = shared.parent[1]
    used = (
        np.concatenate(shared.reduce(lambda block: tuple(each.totals(block.counts) for each in block.x.absorbed))) > 0
    )

    singles = every_row.collect(lambda block: keep(block).counts == 0)
    left = np.ones(len(singles.y), bool)
    peeled = []
    while left.any():
        for category in singles.x.absorbed:
            is_alone = np.bincount(category.codes[left], minlength=len(category.span)) == 1
            rows = np.flatnonzero(left & (is_alone & ~used[category.columns])[category.codes])
            peeled.append((category, rows))
            left[rows] = False
    # No row that was peeled later has the level in which this one was alone.
    r = singles.y - singles.x.times(theta)
    effects = np.zeros(len(used))
    for category, rows in reversed(peeled):
        unexplained = r[rows] - singles.x.take(rows).effects(effects)
        effects[category.span.start + category.codes[rows]] = unexplained
    return effects


def _warnings(coordinates: Coordinates, features: FeatureMap, explained: Array) -> list[Caveat]:
    others = {column: makers for column, makers in coordinates.collinear.items() if column not in explained}
    found = list(left_out(replace(coordinates, collinear=others), features))
    if len(explained):
        names = listing(features.names[j] for j in explained)
        found.append(Caveat("absorbed", f"Left out, since the absorbed effects explain all of it: {names}."))
    return found


def _notes(features: FeatureMap, singletons: int) -> list[str]:
    categories = (f"{each.x.name} ({counted(len(each.levels), 'level')})" for each in features.absorbed)
    notes = [f"Absorbed the effects of {listing(categories)}."]
    if singletons:
        notes.append(f"Left out {counted(singletons, 'row')} alone in a level, which can say nothing of the slopes.")
    return notes
