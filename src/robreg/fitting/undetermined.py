"""The combinations of levels that no training row bears on, such as an empty cell of an interaction."""

import numpy as np

from robreg.arrays import Array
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
