"""The combinations of levels that no training row bears on, such as an empty cell of an interaction."""

from itertools import combinations

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.features.featuremap import FeatureMap
from robreg.fitting.preparation import Prepared, Training
from robreg.numerics.summaries import Extent

RANDOM_FACTORS = (1.0, 2.0)  # of the null vectors, so that a row's parts in several do not cancel
ROUNDING_MARGIN = 1000  # over the most that the null slopes give a training row
LEAST_TOLERANCE = 1e-8


def null_slopes(training: Training, prepared: Prepared) -> Array | None:
    """Slopes that give every training row zero, and a row that the fit cannot determine over 1 in size.

    A number that was left out as collinear is no part of them: the fit says that it takes its slope as zero.
    """
    coordinates = prepared.problem.coordinates
    absorption = prepared.absorption
    if not (coordinates.collinear or absorption):
        return None
    of_levels = np.isin(list(coordinates.collinear), prepared.encoder.features.level_columns)
    factors = np.random.default_rng(0).uniform(*RANDOM_FACTORS, len(of_levels))
    slopes = coordinates.null_space() @ (factors * of_levels)
    if absorption:
        effects = absorption.disconnection
        if of_levels.any():
            effects = effects + absorption.effects(slopes * coordinates.spread) - absorption.effects(0 * slopes)
        slopes = np.concatenate([slopes, effects])
    if not slopes.any():
        return None
    encoder = prepared.encoder
    rounding = training.rows.reduce(lambda rows: Extent.of(np.abs(encoder.products(rows, slopes)[0])))
    tolerance = max(ROUNDING_MARGIN * rounding.high, LEAST_TOLERANCE)
    return np.asarray(slopes / tolerance)


def disconnection(problem: Problem, features: FeatureMap) -> Array:
    """Absorbed effects that cancel in every row, but not between two levels that no chain of rows connects."""
    levels = features.effect_count
    effects = np.zeros(levels)
    if len(features.absorbed) < 2:
        return effects
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    def positions(block: Block) -> list[Array]:
        return [np.array([each.codes + each.span.start for each in block.x.absorbed], np.int32)]

    rng = np.random.default_rng(0)
    for first, second in combinations(np.hstack(problem.reduce(positions)), 2):
        links = coo_array((np.ones(len(first), bool), (first, second)), (levels, levels))
        count, component = connected_components(links, directed=False)
        shifts = (rng.permutation(count) * rng.uniform(*RANDOM_FACTORS))[component]
        shifts -= shifts[first[0]]
        effects[first] += shifts[first]
        effects[second] -= shifts[second]
    return effects
