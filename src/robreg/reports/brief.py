"""Which of many coefficients the terminal lists, and what it says of the others."""

from typing import NamedTuple

import numpy as np

from robreg.model.fitted import Fitted
from robreg.wording import counted, number

MOST_LINES = 25
MOST_LEVELS = 12  # in a longer list, a category with more coefficients than this gets one line


class Brief(NamedTuple):
    listed: list[int]  # positions among the coefficients
    remarks: list[str]


def in_brief(fit: Fitted) -> Brief:
    coefficients = fit.summary.coefficients
    if len(coefficients) <= MOST_LINES:
        return Brief([*range(len(coefficients))], [])
    features = fit.encoder.features
    columns = np.array(fit.reporting.columns)
    estimates = np.array([coefficient.estimate for coefficient in coefficients])
    is_intercept = columns < features.intercept
    listed = is_intercept | (estimates != 0) if fit.summary.penalty == "l1" else np.ones(len(columns), bool)
    remarks = [] if listed.all() else [f"{np.count_nonzero(~listed):,} that are zero"]

    indicators = set(features.indicator_columns)
    for label, place in features.term_columns.items():
        if len(place) > MOST_LEVELS and place.start in indicators and listed.sum() > MOST_LINES:
            levels = listed & (columns >= place.start) & (columns < place.stop)
            if levels.sum() > MOST_LEVELS:
                low, high = estimates[levels].min(), estimates[levels].max()
                remarks.append(
                    f"{counted(int(levels.sum()), 'level')} of {label}, from {number(low)} to {number(high)}"
                )
                listed &= ~levels

    if (excess := listed.sum() - MOST_LINES) > 0:
        has_errors = all(coefficients[j].std_error for j in np.flatnonzero(listed))
        sizes = np.abs(estimates) * (_precisions(fit) if has_errors else _widths(fit))
        sizes[is_intercept] = np.inf
        candidates = np.flatnonzero(listed)
        listed[candidates[np.argsort(sizes[candidates], kind="stable")[:excess]]] = False
        measure = "in standard errors" if has_errors else "over their variable's range"
        remarks.append(f"{excess:,} with the least effect {measure}")
    return Brief(np.flatnonzero(listed).tolist(), remarks)


def _precisions(fit: Fitted) -> list[float]:
    return [1 / (coefficient.std_error or np.inf) for coefficient in fit.summary.coefficients]


def _widths(fit: Fitted) -> list[float]:
    """Of each variable's range, so that its unit does not decide. That of a level or a basis function is 1."""
    ranges = (fit.ranges.get(coefficient.term, (0.0, 1.0)) for coefficient in fit.summary.coefficients)
    return [high - low for low, high in ranges]
