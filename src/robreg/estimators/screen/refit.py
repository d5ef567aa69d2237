"""Least squares on the rows that are not suspects, and what it makes of those that are."""

from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.matrix import FeatureMatrix
from robreg.estimators.screen.sample import PilotedSample
from robreg.numerics.linalg import jittered, squared_row_norms


class Refit(NamedTuple):
    residuals: Array  # of every row
    fitted: Array  # less the others' mean
    others: Array  # each row's share of them; zero for a suspect
    deviation: float  # of the others' residuals
    leverages: Array  # of the suspects, among the others
    sway: float  # how far the suspects would move the fit, squared, in standard errors a column

    @classmethod
    def of(cls, sample: PilotedSample, suspects: Array, column: int | None) -> Refit:
        """It corrects the pilot, which so stands wherever the others say nothing. `column` is surely refitted."""
        rows = sample.rows
        x = sample.regressors or _regressors(sample, column)
        w = sample.shares * ~suspects
        white = x.gram(w).whitener
        r = sample.residuals - x.times(white @ (x.total(w * sample.residuals) @ white))
        others = w / w.sum()
        witnesses = int(np.count_nonzero(w))
        free_share = max(witnesses - white.shape[1] - 2, 0.5) / witnesses  # as Student's t widens with few rows
        deviation = max(float(np.sqrt(others @ np.square(r) / free_share)), sample.least_noise)
        mean = others @ rows.at_weight(rows.y) / rows.at_weight(others).sum()

        z = x.take(np.flatnonzero(suspects)).dense() @ white
        weighted = z.T * sample.shares[suspects]
        shift = np.linalg.solve(jittered(np.eye(len(weighted)) + weighted @ z), weighted @ r[suspects]) / deviation
        fitted = rows.scaled(rows.y - mean) - r
        sway = float(shift @ shift) / x.width
        if deviation == sample.least_noise:  # otherwise a sample may have missed most of a long tail's variance
            sway *= sample.stands_for
        return cls(r, fitted, others, deviation, squared_row_norms(z), sway)


def _regressors(sample: PilotedSample, column: int | None) -> FeatureMatrix:
    """With many columns, only the pilot's level and slope are fitted again."""
    rows = sample.rows
    columns = [rows.scaled_ones, rows.scaled_y - sample.residuals]
    if column is not None:
        columns.append(rows.moves(sample.problem.coordinates.unit_vector(column)))
    return FeatureMatrix(np.array(columns).T)
