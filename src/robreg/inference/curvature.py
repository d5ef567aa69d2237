"""Whether the residuals bend with a predictor, by Tukey's test: add its square to the fit."""

from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.problem import Problem
from robreg.inference.covariance import student

SAMPLE_ROWS = 1000
MOST_COLUMNS = 30  # with more, the test would be a noticeable part of the fit's time
LEAST_SHARE = 0.4  # of the squared residuals; in a large table, a bend too slight to matter is significant
SIGNIFICANCE = 1e-4
LEAST_DEGREES = 3
NEGLIGIBLE = 1e-8


class Bend(NamedTuple):
    column: int  # of the design, before any rotation
    share: float  # of the squared residuals, which its square would remove


def sharpest_bend(problem: Problem, theta: Array) -> Bend | None:
    """Only one that is large, beyond chance, and not the work of a single row."""
    columns = problem.columns
    if not columns.measurements or not problem.intercept or columns.absorbed or problem.p > MOST_COLUMNS:
        return None
    sample = problem.sample(SAMPLE_ROWS)
    degrees = sample.n - problem.p - 1
    if degrees < LEAST_DEGREES:
        return None
    root_counts = np.sqrt(sample.counts)
    basis = root_counts[:, None] * sample.moves(sample.gram().whitener.T).T

    def unexplained(values: Array) -> Array:
        rest: Array = values - basis @ (basis.T @ values)
        return rest

    r = unexplained(root_counts * sample.residuals(theta))
    predictors = problem.coordinates.unrotated(sample).x.dense()[:, list(columns.measurements)]
    predictors /= np.abs(predictors).max(0) + NEGLIGIBLE
    squares = np.square(predictors) * sample.scaled(root_counts)[:, None]
    bends = unexplained(squares)
    lengths = np.linalg.norm(bends, axis=0)
    is_new = lengths > NEGLIGIBLE**0.5 * np.linalg.norm(squares, axis=0)  # or the fit has that square already
    bends /= np.where(is_new, lengths, np.inf)
    slopes = r @ bends
    best = int(np.abs(slopes).argmax())
    if slopes[best] ** 2 <= LEAST_SHARE * (r @ r):
        return None

    bend = bends[:, best]
    leverage = (np.square(basis).sum(1) + np.square(bend)) / sample.counts
    held_out = (r - slopes[best] * bend) / np.maximum(1 - leverage, NEGLIGIBLE)
    error = np.sqrt(np.square(bend * held_out) @ (1 / sample.counts))  # HC3
    _, p_values = student(degrees, 1 - SIGNIFICANCE, np.array([abs(slopes[best]) / (error or NEGLIGIBLE)]))
    if p_values[0] > SIGNIFICANCE:
        return None
    return Bend(columns.measurements[best], float(slopes[best] ** 2 / (r @ r)))
