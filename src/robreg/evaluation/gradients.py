"""How the mean of φ over some rows moves with one variable. An average effect is this gradient times the slopes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from robreg.arrays import Array
from robreg.model.fitted import Fitted
from robreg.tables.dates import to_days
from robreg.tables.labels import Labels
from robreg.tables.numbers import plain_number
from robreg.tables.rows import Rows

STEP = 1e-5  # of a value's size: about the cube root of the precision of a float
LEAST_SIZE = 1e-3  # of the variable's spread, for values near zero
BEND = 0.01  # the share by which the slopes over two neighbouring steps may differ
ROUNDING = 1e-3  # a smaller difference, in predictions per spread of the variable, is none


class Total(NamedTuple):
    """Σ w·v over some rows, for a vector v with an entry for each column of φ."""

    vector: Array
    weight: float
    rows: int

    @property
    def mean(self) -> Array:
        return self.vector / (self.weight or np.nan)


def weights_of(fit: Fitted, rows: Rows) -> Array:
    roles = fit.encoder.roles
    weights = np.ones(len(rows))
    for name in (roles.weights, roles.counts):
        if name in rows.numbers:
            weights = weights * rows.numbers[name]
    return weights


def described_rows(fit: Fitted, rows: Rows) -> Iterator[Rows]:
    """In blocks and filled, those that have a prediction, less any whose response would have them set aside."""
    target = fit.encoder.roles.target
    for part in map(fit.encoder.recoding.apply, rows.slices(fit.encoder.block_rows)):
        wanted = np.isfinite(fit.predict(part)[0]) & fit.determines(part)
        if all(name in part.numbers for name in target.columns):
            for positions, block in fit.blocks(part):
                weights = fit.rule.weights(block, block.residuals(fit.slopes))
                wanted[positions] &= fit.rule.keeps(block) & (weights > 0)
        if wanted.any():
            yield part.take(wanted)


def features_total(fit: Fitted, rows: Rows) -> Total:
    weights = weights_of(fit, rows)
    return Total(fit.encoder.matrix(rows).total(weights), weights.sum(), len(rows))


def at_value(rows: Rows, name: str, value: float | Array) -> Rows:
    return replace(rows, numbers=rows.numbers | {name: np.full(len(rows), value)})


def level_total(fit: Fitted, rows: Rows, name: str, level: str) -> Total:
    """That of φ, had every row this level, in the terms that take it as a number too. NaN if that is undetermined."""
    rows = replace(rows, labels=rows.labels | {name: Labels(pl.repeat(level, len(rows), eager=True))})
    if name in rows.numbers:
        rows = at_value(rows, name, _value_of(level))
    total = features_total(fit, rows)
    return total if fit.determines(rows).all() else total._replace(weight=np.nan)


def _value_of(level: str) -> float:
    value = plain_number(level)
    return float(to_days(pl.Series([level]), "dmy").to_numpy()[0]) if value is None else value


def derivative_total(fit: Fitted, rows: Rows, name: str, typical: Array) -> Total:
    """Σ w·∂φ/∂x, from the parabola through φ at one, two and three small steps from x.

    The steps go toward the middle of the `typical` values. So they stay where a logarithm or a spline is defined, and
    do not cross a jump at x itself. A row is left out if its slope does not settle, as that of √x at 0.
    """
    x = rows.numbers[name]
    distinct = np.unique(typical)
    middle = np.median(distinct)
    spread = np.median(np.abs(distinct - middle)) or abs(middle) or 1.0
    size = np.maximum(STEP * np.clip(np.abs(x), LEAST_SIZE * spread, spread), np.spacing(np.abs(x)))
    step = np.where(x > middle, -1, 1) * 2 ** np.ceil(np.log2(size))  # a power of two adds without rounding

    matrices = [fit.encoder.matrix(at_value(rows, name, x + k * step)) for k in (1, 2, 3)]
    predictions = np.array([matrix.times(fit.slopes) for matrix in matrices])
    near, far = np.diff(predictions, axis=0) / step
    rounding = ROUNDING * (fit.summary.scale + np.abs(predictions[0])) / spread
    smooth = np.flatnonzero(np.abs(near - far) <= BEND * np.abs(near) + rounding)

    weights = weights_of(fit, rows)[smooth]
    first, second, third = (matrix.take(smooth).total(weights / step[smooth]) for matrix in matrices)
    return Total(2.5 * (second - first) - 1.5 * (third - second), weights.sum(), len(smooth))
