"""Rows that may be errors are kept, but named, if the answer would be another without them."""

import numpy as np

from robreg.arrays import Array
from robreg.fitting.preparation import Training
from robreg.model.fitted import Fitted

LEAST_CHANGE = 1.0  # of the predictions, squared: in units of the excess risk to be expected without those rows


def changes_the_answer(training: Training, slopes: Array, without: Fitted) -> bool:
    """`slopes` are those of the fit that keeps the doubtful rows."""
    rows = without.encoder.block(training.profile.sample)
    rows = rows.weighted(without.rule.keeps(rows))
    change = rows.counts @ np.square(rows.moves(slopes - without.slopes)) / rows.n
    summary = without.summary
    by_chance = summary.kept_risk * summary.effective_dimension / summary.n
    if not summary.lam and summary.bounds.expected_excess_risk is not None:
        by_chance = summary.bounds.expected_excess_risk
    return bool(change > LEAST_CHANGE * by_chance)
