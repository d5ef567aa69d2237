"""From a table's rows to the blocks of one fit, and from its slopes to the coefficients that users read."""

from functools import cached_property
from typing import Literal

import numpy as np

from robreg.design.block import Block
from robreg.design.family import FAMILIES, Family
from robreg.design.matrix import CodedMatrix, Codes, FeatureMatrix
from robreg.estimators.noise import NoiseCurve
from robreg.features import Recoding, Variable
from robreg.features.featuremap import FeatureMap
from robreg.tables.rows import MOMENT, Rows
from robreg.types import Array, Record, stacked_slices

BLOCK_CELLS = 2**19  # small enough to stay in the processor's cache
CACHED_ROWS = 2**15
LEAST_BLOCK_ROWS = 1024
ROWS_PER_LEVEL = 20


class Roles(Record, frozen=True):
    """The columns that are no features."""

    target: Variable
    weights: str | None = None
    counts: str | None = None
    cluster: str | None = None
    second_cluster: str | None = None
    time: str | None = None
    link: Literal["identity", "log"] = "identity"
    exposure: str | None = None

    @property
    def family(self) -> Family:
        return FAMILIES[self.link]

    @property
    def weight_columns(self) -> list[str]:
        """`weights` is a column, or an expression as `Variable` marks it."""
        return Variable(self.weights).columns if self.weights else []

    @property
    def weights_name(self) -> str | None:
        return self.weights and str(Variable(self.weights).expression or self.weights)

    def weights_in(self, rows: Rows) -> Array | None:
        """None unless the rows have all that they need."""
        has_columns = self.weights and all(name in rows.numbers for name in self.weight_columns)
        return Variable(self.weights).values(rows) if self.weights and has_columns else None

    def counts_in(self, rows: Rows) -> Array:
        return rows.numbers[self.counts] if self.counts in rows.numbers else np.ones(len(rows))

    def weighted_counts(self, rows: Rows) -> Array:
        weights = self.weights_in(rows)
        return self.counts_in(rows) * (1 if weights is None else weights)

    @property
    def clusters(self) -> list[str]:
        return [name for name in (self.cluster, self.second_cluster) if name is not None]


class Encoder(Record, frozen=True, dict=True):
    """Gives φ − centre, and the response less `y_centre`. Centring keeps the digits of columns far from zero."""

    roles: Roles
    features: FeatureMap
    centre: Array
    y_centre: float
    mean_weight: float
    recoding: Recoding = Recoding()
    noise: NoiseCurve | None = None  # gives the weights, under --weights auto

    @property
    def block_rows(self) -> int:
        """A block's sums by level cost the same however few its rows, so they must be many beside the levels."""
        narrow = max(len(self._narrow_columns), 1)
        levels = self.features.effect_count + len(self.centre) - narrow
        in_cache = min(BLOCK_CELLS // narrow, CACHED_ROWS)
        return max(LEAST_BLOCK_ROWS, in_cache, min(ROWS_PER_LEVEL * levels, 4 * BLOCK_CELLS // narrow))

    @cached_property
    def _coded_terms(self) -> dict[int, range]:
        return {k: columns for k, columns in self.features.coded_terms.items() if not self.centre[columns].any()}

    @cached_property
    def _narrow_columns(self) -> Array:
        return np.delete(np.arange(len(self.centre)), [j for columns in self._coded_terms.values() for j in columns])

    def matrix(self, rows: Rows, spread: Array | None = None) -> FeatureMatrix:
        """φ − centre, divided by any `spread`. A row that has no features holds NaN."""
        rows = self.recoding.apply(rows)
        coded = self._coded_terms
        narrow = self._narrow_columns if coded else slice(None)
        phi = self.features.inputs(rows, without=coded) if coded else self.features.matrix(rows)
        centre = self.centre[narrow]
        for some in stacked_slices(len(centre), len(rows)):
            phi[:, some] -= centre[some]
            if spread is not None:
                phi[:, some] *= np.reciprocal(spread[narrow][some])
        matrix = FeatureMatrix(phi, self._absorbed(rows))
        if not coded:
            return matrix
        terms = [Codes(*self.features.codes(k, rows), columns) for k, columns in coded.items()]
        if spread is not None:  # that of an indicator is 1
            terms = [term if term.values is None else term._replace(values=term.times(1 / spread)) for term in terms]
        return CodedMatrix(matrix, self._narrow_columns, tuple(terms))

    def products(self, rows: Rows, *vectors: Array) -> Array:
        """(vectors, n): φ − centre times each, found block by block."""
        with np.errstate(all="ignore"):
            matrices = map(self.matrix, rows.slices(self.block_rows))
            return np.hstack([np.array([x.times(vector) for vector in vectors]) for x in matrices])

    def _absorbed(self, rows: Rows) -> tuple[Codes, ...]:
        found = []
        start = 0
        for category in self.features.absorbed:
            positions = category.positions(rows)
            span = range(start, start + len(category.levels))
            unseen = np.where(positions < 0, np.nan, 1) if positions.min(initial=0) < 0 else None
            found.append(Codes(positions if unseen is None else positions.clip(min=0), unseen, span))
            start = span.stop
        return tuple(found)

    def block(self, rows: Rows, spread: Array | None = None) -> Block:
        """Weights, counts and clusters are used if the rows have them."""
        roles = self.roles
        weights = self.weights(rows)
        return Block(
            x=self.matrix(rows, spread),
            y=roles.target.values(rows) - self.y_centre,
            counts=roles.counts_in(rows),
            row=rows.row,
            sqrt_weight=None if weights is None else np.sqrt(weights),
            cluster=rows.keys.get(roles.cluster or ""),
            second_cluster=rows.keys.get(roles.second_cluster or ""),
            time=rows.keys.get(MOMENT),
            offset=self.offset(rows),
        )

    def weights(self, rows: Rows) -> Array | None:
        """Over the mean weight in training."""
        if self.noise:
            weights = self.noise.weights(self.products(rows, self.noise.slopes)[0] + self.y_centre)
        elif (given := self.roles.weights_in(rows)) is None:
            return None
        else:
            weights = given
        return np.asarray(weights / self.mean_weight)

    def offset(self, rows: Rows) -> Array | None:
        """The logarithm of any exposure; NaN unless that is positive."""
        if self.roles.exposure is None:
            return None
        exposure = rows.numbers[self.roles.exposure]
        return np.asarray(np.log(np.where(exposure > 0, exposure, np.nan)))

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
