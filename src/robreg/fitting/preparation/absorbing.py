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
from robreg.design.family import Family
from robreg.design.matrix import FeatureMatrix
from robreg.design.problem import Absorbed, Columns, Coordinates, Penalty, Problem
from robreg.errors import DataError
from robreg.estimators.cross_validation import robustly_cross_validated
from robreg.estimators.huber import huber_effects, less_effects, pilot_effects
from robreg.estimators.log_link import chosen_penalty, with_effects
from robreg.estimators.outlier_rule import Verdict, Window
from robreg.estimators.screen import kept_by, screen
from robreg.estimators.screen.sample import Pilot, mm_pilot
from robreg.features.featuremap import FeatureMap
from robreg.fitting.preparation import Absorption, Prepared, Training, log_link, own_options
from robreg.fitting.preparation.linear import check_width, left_out
from robreg.fitting.preparation.weighting import with_fitted_weights
from robreg.inference.warnings import Caveat
from robreg.methods import METHODS
from robreg.model.encoder import Reporting
from robreg.numerics.losses import Huber
from robreg.numerics.regulariser import Regulariser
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
    """`verdict` is that of a screen that an earlier preparation has made."""
    method = METHODS[options.method]
    given = _as_given(training, options)
    features = given.encoder.features
    pilot = partial(absorbed_pilot, levels=features.effect_count)
    if training.fits_noise:
        given = with_fitted_weights(training, options, given, lambda rows: pilot(_without_singletons(rows)[0]))
    if options.link == "log":
        given = log_link.linked(
            training,
            options,
            given,
            lambda rows, weights: screen(_without_singletons(rows)[0], pilot, weights),
            verdict,
        )
    every_row = given.problem
    problem, levels = _without_singletons(every_row)
    dimension = sum(int(np.count_nonzero(each.rows)) - 1 for each in levels)
    if problem.n <= problem.p + max(np.count_nonzero(each.rows) for each in levels) - 1:
        raise DataError(
            f"Too few rows: {problem.n:,.0f} share a level with another, for {counted(dimension, 'absorbed effect')}."
        )
    screens = "keep_all" in method.options and not options.keep_all
    verdict = given.verdict or verdict or (screen(problem, pilot) if screens else Verdict())

    kept = kept_by(problem, verdict.windows)
    penalty = problem.penalty
    details: dict[str, Any] = {}
    if options.link == "log":
        kept, penalty, details = _at_maximum_likelihood(kept, features.effect_count)
    effects, gram = fit_effects(kept, _features_and_response)
    explained = _explained(problem, effects)
    variation = kept.reduce(partial(_squares_within, effects[-1])) if problem.family.is_linear else None
    if method.aims_at != "the mean":
        effects[-1], penalty, details = _robust_effects(_within(problem, effects[:-1], explained), effects.shape[1])
    within = _within(problem, effects[:-1], explained, effects[-1])
    nested = sum(int(np.count_nonzero(each.rows)) - 1 for each in levels if _is_nested(each))
    leverages = effect_leverages(gram) if options.se == "hc3" else None
    columns = Columns(absorbed=Absorbed(effects[-1], dimension, dimension - nested, leverages))
    within = replace(within, columns=columns, penalty=penalty)
    within = conditioned(within) if penalty.lam == 0 else _without(within, explained)
    coordinates = within.coordinates
    if len(coordinates.kept) == 1:
        raise DataError(f"No feature varies within the levels of {listing(training.formula.absorbed)}.")

    absorption = Absorption(effects[:-1], effects[-1], gram.null_effects(), variation)
    if problem is not every_row:
        absorption = replace(absorption, singletons=partial(_singleton_effects, every_row, problem))
    arguments = given.arguments
    if screens and problem.family.is_linear:
        arguments = arguments | {"verdict": verdict.changed(partial(_within_window, absorption, coordinates))}
    return replace(
        given,
        problem=within,
        reporting=Reporting(coordinates.kept[1:]),
        arguments=arguments,
        details=given.details | details,
        absorption=absorption,
        verdict=verdict,
        warnings=[*given.warnings, *_warnings(coordinates, features, explained, given.separation)],
        notes=[*given.notes, *_notes(features, round(every_row.n - problem.n))],
    )


def _squares_within(effects: Array, block: Block) -> float:
    return float(block.counts @ np.square(block.scaled(block.y - block.x.effects(effects))))


def _as_given(training: Training, options: Options) -> Prepared:
    """Before any effects are taken out."""
    features = FeatureMap.learn(log_link.with_references(training), training.profile, centre_powers=False)
    training.check_size(least_rows=2, p=len(features.names))
    check_width(training, len(features.names))
    encoder, spread = training.scaled(features, training.y_centre)
    problem = training.problem(encoder, spread, options)
    if training.roles.weights and (shared := _without_singletons(problem)[0]) is not problem and shared.n:
        mean_weight = float(encoder.mean_weight * shared.mean_weight())  # the rows left out have no part in it
        encoder = structs.replace(encoder, mean_weight=mean_weight)
        problem = training.problem(encoder, spread, options)
    return Prepared(problem, encoder, Reporting([]), own_options(options, METHODS[options.method].own))


def _at_maximum_likelihood(problem: Problem, levels: int) -> tuple[Problem, Penalty, dict[str, Any]]:
    """The rows of a link, linearised there. Any λ is chosen beside the effects of the fit without it."""
    regulariser = Regulariser.none(problem.p)

    def absorbed(rows: Problem, like: Problem) -> tuple[Problem, Array]:
        effects, _ = fit_effects(rows, _features_and_response)
        explained = _explained(problem, effects)
        return like.view(partial(_partialled, like.family, effects[:-1], explained, effects[-1])), effects

    def least_squares(rows: Problem) -> Array:
        within, effects = absorbed(rows, rows)
        theta = regulariser.step(*within.moments, np.zeros(problem.p))
        return np.concatenate([theta, effects[-1] - theta[1:] @ effects[:-1]])

    whole = np.zeros(problem.p + levels)
    whole[0] = problem.family.level(problem.sample())
    whole = with_effects(problem, whole, least_squares, regulariser)
    if problem.penalty.lam == 0:
        return problem.linearised(whole), problem.penalty, {}
    regulariser, path = chosen_penalty(absorbed(problem.linearised(whole), problem)[0])
    whole = with_effects(problem, whole, least_squares, regulariser)
    penalty = replace(problem.penalty, lam=regulariser.lam, units=regulariser.sizes)
    return problem.linearised(whole), penalty, {"lambda_path": path} if path else {}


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


def effect_leverages(gram: AbsorbedGram) -> Callable[[FeatureMatrix], Array]:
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


def _partialled(family: Family, of_features: Array, explained: Array, of_response: Array | None, block: Block) -> Block:
    x = np.empty((block.x.width, len(block.y)))
    x[0] = 1
    for j, effects in enumerate(of_features, 1):  # a column at a time stays in the cache
        np.subtract(block.x.column(j), block.x.effects(effects), out=x[j])
    x[explained] = 0
    block = block._replace(x=FeatureMatrix(x.T, block.x.absorbed))
    return block if of_response is None else less_effects(block, of_response, family)


def _within(problem: Problem, of_features: Array, explained: Array, of_response: Array | None = None) -> Problem:
    return problem.derived(partial(_partialled, problem.family, of_features, explained, of_response), columns=Columns())


def _explained(problem: Problem, effects: Array) -> Array:
    """The columns of which the effects leave nothing. Values are capped, so that a wild one cannot hide the rest."""
    sample = problem.sample()
    before = sample.x.dense()
    after = _partialled(problem.family, effects[: problem.p - 1], np.zeros(0, int), None, sample).x.dense()
    size = np.minimum(np.square(before), 1).sum(0)
    return np.flatnonzero(np.minimum(np.square(after), 1).sum(0) < EXPLAINED * size)


def absorbed_pilot(problem: Problem, levels: int) -> Pilot:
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
    r = every_row.family.meeting(singles) - singles.x.times(theta)
    effects = np.zeros(len(used))
    for category, rows in reversed(peeled):
        unexplained = r[rows] - singles.x.take(rows).effects(effects)
        effects[category.span.start + category.codes[rows]] = unexplained
    return effects


def _warnings(
    coordinates: Coordinates, features: FeatureMap, explained: Array, separation: Array | None
) -> list[Caveat]:
    others = {column: makers for column, makers in coordinates.collinear.items() if column not in explained}
    found = list(left_out(replace(coordinates, collinear=others), features, separation))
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
