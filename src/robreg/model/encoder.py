"""From a table's rows to the blocks of one fit, and from its slopes to the coefficients that users read."""

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.matrix import FeatureMatrix
from robreg.features.featuremap import FeatureMap
from robreg.features.variable import Variable
from robreg.record import Record
from robreg.tables.rows import Rows

BLOCK_CELLS = 2**19  # small enough to stay in the processor's cache


class Roles(Record, frozen=True):
    """The columns that are no features."""

    target: Variable
    weights: str | None = None
    counts: str | None = None
    cluster: str | None = None


class Encoder(Record, frozen=True):
    """Gives φ − centre, and the response less `y_centre`. Centring keeps the digits of columns far from zero."""

    roles: Roles
    features: FeatureMap
    centre: Array
    y_centre: float
    mean_weight: float

    @property
    def block_rows(self) -> int:
        return max(1024, min(BLOCK_CELLS // len(self.centre), 2**15))

    def matrix(self, rows: Rows, spread: Array | None = None) -> FeatureMatrix:
        """φ − centre, divided by any `spread`. A row that has no features holds NaN."""
        phi = self.features.matrix(rows)
        phi -= self.centre
        if spread is not None:
            phi *= 1 / spread
        return FeatureMatrix(phi)

    def block(self, rows: Rows, spread: Array | None = None) -> Block:
        """Weights, counts and clusters are used if the rows have them."""
        roles = self.roles
        x = self.matrix(rows, spread)
        y = roles.target.values(rows) - self.y_centre
        counts = sqrt_weight = np.ones(len(rows))
        if roles.weights in rows.numbers:
            sqrt_weight = np.sqrt(rows.numbers[roles.weights] / self.mean_weight)
            x = x.scaled(sqrt_weight)
            y = y * sqrt_weight
        if roles.counts in rows.numbers:
            counts = rows.numbers[roles.counts]
        return Block(x, y, counts, rows.row, sqrt_weight, rows.keys.get(roles.cluster or "", rows.row))

    def uncentred(self, slopes: Array) -> Array:
        """Slopes (p, ...) of φ − centre as coefficients of the named terms, but for `y_centre`."""
        coefficients = slopes.copy()
        coefficients[: self.features.intercept] -= self.centre @ slopes
        return self.features.reported(coefficients)


class Reporting(Record, frozen=True):
    """Which columns of φ are reported, and how slopes become their coefficients.

    A power of x − centre holds the lower powers of x. If one of those is left out as collinear, its part must go to
    the columns that make it: `null_space` then has, for each column left out, slopes that predict zero.
    """

    columns: list[int]
    null_space: Array | None = None

    def names(self, encoder: Encoder) -> list[str]:
        return [encoder.features.names[j] for j in self.columns]

    def coefficients(self, encoder: Encoder, slopes: Array) -> Array:
        """Those of `columns`, for slopes (p, ...). The intercept's lacks `y_centre`, so that this is linear."""
        coefficients = encoder.uncentred(slopes)
        if self.null_space is not None:
            left_out = np.delete(np.arange(len(slopes)), self.columns)
            null = encoder.uncentred(self.null_space)
            coefficients -= null @ np.linalg.solve(null[left_out], coefficients[left_out])
        return coefficients[self.columns]
