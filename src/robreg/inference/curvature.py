"""Whether the residuals bend with a predictor, by Tukey's test: add its square to the fit."""

from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.inference.covariance import student

MOST_COLUMNS = 30  # with more, the test would be a noticeable part of the fit's time
LEAST_SHARE = 0.4  # of the squared residuals; in a large table, a bend too slight to matter is significant
SIGNIFICANCE = 1e-4
LEAST_DF = 3
NEGLIGIBLE = 1e-8


class Bend(NamedTuple):
    column: int  # of the design, before any rotation
    share: float  # of the squared residuals, which its square would remove


class Bends(NamedTuple):
    """What a fit leaves of the residuals, and of each predictor's square. Each row is scaled by its count's root."""

    residuals: Array
    squares: Array  # (predictors, rows), of unit length
    basis: Array  # (rank, rows), orthonormal

    @classmethod
    def of(cls, rows: Block, theta: Array, predictors: Array) -> Bends:
        root_counts = np.sqrt(rows.counts)
        basis = rows.gram().whitener.mT @ rows.scaled(rows.x.dense().mT) * root_counts

        def unexplained(values: Array) -> Array:
            return np.asarray(values - values @ basis.mT @ basis)

        r = unexplained((root_counts * rows.residuals(theta))[..., None, :])[..., 0, :]
        squares = np.square(predictors / (np.abs(predictors).max(-1, keepdims=True) + NEGLIGIBLE))
        squares *= rows.scaled(root_counts)
        bends = unexplained(squares)
        lengths = np.vecdot(bends, bends)
        is_new = lengths > NEGLIGIBLE * np.vecdot(squares, squares)  # or the fit has that square already
        return cls(r, bends / np.where(is_new, np.sqrt(lengths), np.inf)[..., None], basis)

    @property
    def slopes(self) -> Array:
        return np.asarray(np.matvec(self.squares, self.residuals))

    def are_large(self) -> Array:
        return np.asarray(np.square(self.slopes).max(-1) > LEAST_SHARE * np.vecdot(self.residuals, self.residuals))


def sharpest_bend(problem: Problem, theta: Array) -> Bend | None:
    """Only one that is large, beyond chance, and not the work of a single row."""
    columns = problem.columns
    if not columns.measurements or not problem.intercept or columns.absorbed or problem.p > MOST_COLUMNS:
        return None
    sample = problem.sample(SAMPLE_ROWS)
    df = sample.n - problem.p - 1
    if df < LEAST_DF:
        return None
    bends = Bends.of(sample, theta, problem.coordinates.unrotated(sample).x.dense().T[list(columns.measurements)])
    if not bends.are_large():
        return None
    r, slopes = bends.residuals, bends.slopes
    best = int(np.abs(slopes).argmax())
    bend = bends.squares[best]
    leverage = (np.square(bends.basis).sum(0) + np.square(bend)) / sample.counts
    held_out = (r - slopes[best] * bend) / np.maximum(1 - leverage, NEGLIGIBLE)
    error = np.sqrt(np.square(bend * held_out) @ (1 / sample.counts))  # HC3
    _, p_values = student(df, 1 - SIGNIFICANCE, np.array([abs(slopes[best]) / (error or NEGLIGIBLE)]))
    if p_values[0] > SIGNIFICANCE:
        return None
    return Bend(columns.measurements[best], float(slopes[best] ** 2 / (r @ r)))
