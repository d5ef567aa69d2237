"""What every method's preparation starts from, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from robreg import limits
from robreg.design.conditioning import centre_and_spread
from robreg.design.problem import Columns, Coordinates, Penalty, Problem
from robreg.errors import DataError
from robreg.estimators.outlier_rule import Verdict
from robreg.features import Profile, Recoding, columns_of
from robreg.features.featuremap import FeatureMap
from robreg.features.formula import Formula
from robreg.fitting.profiling import (
    WAYS_OUT,
    DataSummary,
    counted_rows,
    gaps_of,
    learn_recoding,
    profile_of,
    summarise_data,
)
from robreg.fitting.selection import Selection
from robreg.inference.warnings import Caveat
from robreg.methods import METHODS
from robreg.model.encoder import Encoder, Reporting, Roles
from robreg.numerics.linalg import Matrix, low_rank
from robreg.options import Options
from robreg.stores import Store
from robreg.tables.rows import Column, Rows, Tally
from robreg.types import Array
from robreg.wording import counted

NO_RECODING = Recoding()
CENTRING_ROWS = 256


@dataclass(frozen=True)
class Training:
    """The rows of one fit, after a first pass over them."""

    rows: Store[Rows]
    formula: Formula
    roles: Roles
    data: DataSummary
    profile: Profile
    unlabelled: Store[Rows] | None  # the unlabelled rows of --input-law
    clock: list[Column]  # those that order the rows in time
    recoding: Recoding  # `rows` have been through it
    as_read: Store[Rows]
    memory_limit: float | None = None
    fits_noise: bool = False

    @classmethod
    def of(
        cls, store: Store[Rows], height: int, selection: Selection, options: Options, unlabelled: Store[Rows] | None
    ) -> Training:
        """`height` is about the number of rows."""
        roles = selection.roles
        recoding = learn_recoding(store, selection, options)
        recoded = store.view(recoding.apply)
        unlabelled = unlabelled and unlabelled.view(recoding.apply)
        data = summarise_data(recoded, height, selection.formula, roles, options.seed)
        profile = profile_of(data, roles, options.seed, recoding.flagged)
        rows = recoded.view(partial(counted_rows, roles=roles))
        return cls(
            rows,
            selection.formula,
            roles,
            data,
            profile,
            unlabelled,
            selection.clock,
            recoding,
            store,
            selection.memory_limit,
            selection.fits_noise,
        )

    @cached_property
    def sample_as_read(self) -> Rows:
        """The profile's sample, with its gaps and rare levels."""
        if self.recoding == NO_RECODING:
            return self.profile.sample
        sampled = self.profile.sample.row
        return Rows.join(self.as_read.reduce(lambda rows: [rows.take(np.isin(rows.row, sampled))]))

    @cached_property
    def typical_rows(self) -> Rows:
        return self.profile.spaced(self.roles.target, CENTRING_ROWS)

    @cached_property
    def y_centre(self) -> float:
        """The median response, if an intercept can stand for it."""
        return self.median_response if self.roles.family.is_linear else 0.0

    @cached_property
    def median_response(self) -> float:
        """Or 0, if there is no intercept."""
        y = np.sort(self.roles.target.values(self.typical_rows))
        return float(y[len(y) // 2]) if self.formula.intercept else 0.0

    @cached_property
    def zero_tolerance(self) -> float:
        return float(zero_tolerance_of(self.roles.target.values(self.typical_rows)))

    @cached_property
    def eventless(self) -> dict[str, list[str]]:
        """Under a log link, the levels in which every response is 0, by column."""
        if self.roles.family.is_linear or not (names := [*self.profile.levels]):
            return {}
        target = self.roles.target

        def with_events(rows: Rows) -> dict[str, Tally]:
            events = np.flatnonzero(target.values(rows))
            return {name: Tally.of(rows.labels[name].take(events)) for name in names}

        seen = {name: set(tally.counts["label"].cast(str)) for name, tally in self.rows.reduce(with_events).items()}
        empty = {name: [level for level in self.profile.levels[name] if level not in seen[name]] for name in names}
        return {name: levels for name, levels in empty.items() if levels and seen[name]}

    def check_size(self, least_rows: int, p: int) -> None:
        data = self.data
        if data.n < least_rows or data.rows < 2:
            sentences = [f"Too few rows: {data.n:,.0f} for {counted(p, 'coefficient')}."]
            if data.dropped:
                sentences.append(f"{counted(data.dropped, 'more row')} lack values in: {gaps_of(data)}. {WAYS_OUT}")
            if data.rows > 1:
                sentences.append("Use fewer features, or a penalty: -m ridge, -m lasso or --lambda auto.")
            raise DataError(" ".join(sentences))
        target = self.roles.target.name
        low, high = self.profile.ranges[target]
        if low == high:
            raise DataError(f"The target {target} is constant: it is {low:g} in every row, so there is nothing to fit.")

    def encoder(self, features: FeatureMap, centre: Array, y_centre: float) -> Encoder:
        return Encoder(self.roles, features, centre, y_centre, self.data.weight / self.data.n, self.recoding)

    def scaled(self, features: FeatureMap, y_centre: float) -> tuple[Encoder, Array]:
        """With each column centred; and the spreads that scale them to about unit size."""
        centre, spread = centre_and_spread(features.matrix(self.typical_rows), features.intercept)
        for columns in features.coded_terms.values():  # or their zeros would be zeros no more
            centre[columns] = 0
        return self.encoder(features, centre, y_centre), spread

    def problem(self, encoder: Encoder, spread: Array, options: Options, stored: bool = True) -> Problem:
        """Unless `stored`, its blocks are made anew on each pass."""
        size = encoder.block_rows
        block_of = partial(encoder.block, spread=spread)
        if stored:
            blocks = self.rows.derive(lambda rows: map(block_of, rows.slices(size)))
        else:
            blocks = self.rows.derive(lambda rows: rows.slices(size)).view(block_of)
        l1 = (options.penalty or METHODS[options.method].penalty) == "l1"
        return Problem(
            blocks,
            rows=self.data.rows,
            coordinates=Coordinates.scaling(spread),
            intercept=encoder.features.intercept,
            zero_tolerance=self.zero_tolerance,
            seed=self.profile.seed,
            columns=self._columns(encoder.features),
            penalty=Penalty(options.fixed_lambda, l1, None if options.standardize else 1 / spread),
            known_n=self.data.n,
        )

    def _columns(self, features: FeatureMap) -> Columns:
        """A number that takes two values, as 0 and 1 do, counts as an indicator."""
        variables = features.variable_columns
        indicators = features.indicator_columns
        measurements = []
        for (column, x), values in zip(
            variables.items(), columns_of(variables.values(), self.profile.sample), strict=True
        ):
            low, high = self.profile.ranges[x.name]
            if values[0] not in (low, high) or not ((values == low) | (values == high)).all():
                measurements.append(column)
            elif low < high:
                indicators.append(column)
        return Columns(tuple(sorted(indicators)), tuple(measurements), has_many_levels=bool(features.coded_terms))


def zero_tolerance_of(y: Array) -> Array:
    """Of sorted responses. Rounding errors grow with their spread, and with their distance from zero."""
    middle = y[..., y.shape[-1] // 2]
    deviations = np.sort(abs(y - np.expand_dims(middle, -1)))
    ties = np.count_nonzero(deviations == 0, axis=-1, keepdims=True)
    spread = np.take_along_axis(deviations, (ties + y.shape[-1] - 1) // 2, -1)[..., 0]  # the median of the others
    spread = np.where(spread > 0, spread, np.abs(middle) + (middle == 0))
    return np.asarray(1e-11 * spread.clip(min=1 / limits.MAGNITUDE) + 1e-15 * np.abs(middle))


@dataclass(frozen=True)
class Absorption:
    """The effects that were taken out of the scaled features, less the intercept, and of the response."""

    of_features: Array  # (features, levels)
    of_response: Array
    disconnection: Array  # effects that cancel in every row
    variation: float | None = None  # the squares that the effects alone leave, of a fit that is additive
    singletons: Callable[[Array], Array] | None = None  # from θ and the other effects, those of their levels

    def effects(self, theta: Array) -> Array:
        """Those that go with these coefficients of the scaled features."""
        theta = theta[: 1 + len(self.of_features)]  # without any exposure
        effects: Array = self.of_response - theta[1:] @ self.of_features
        return effects + self.singletons(np.r_[theta, effects]) if self.singletons else effects


@dataclass(frozen=True)
class Prepared:
    """A problem, and the way back from its θ to the user's terms."""

    problem: Problem
    encoder: Encoder
    reporting: Reporting
    arguments: dict[str, Any] = field(default_factory=dict)  # the estimator's own
    details: dict[str, Any] = field(default_factory=dict)  # the method's own fields of the summary
    absorption: Absorption | None = None
    verdict: Verdict | None = None  # of a screen that the preparation has made, for the scaled features as they were
    separation: Array | None = None  # for those features and any effects: as `Function.zero_slopes`
    warnings: list[Caveat] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def terms(self) -> list[str]:
        return self.reporting.names(self.encoder)

    @cached_property
    def to_user(self) -> Matrix:
        """The coefficients of `terms` are to_user·θ + `offset`."""
        p = self.problem.p
        coordinates = self.problem.coordinates
        narrow = self.problem.sample().x.narrow_columns
        picked = (np.arange(p)[:, None] == narrow).astype(float)
        columns = self.reporting.coefficients(self.encoder, coordinates.slopes(picked))
        if len(narrow) == p:
            return columns
        of_levels = 1 / coordinates.spread[coordinates.kept]  # which are not centred
        of_levels[narrow] = 0
        return low_rank(of_levels, columns, picked)

    @property
    def offset(self) -> Array:
        offset = np.zeros(len(self.terms))
        if self.problem.intercept and not self.absorption:
            offset[0] = self.encoder.y_centre
        return offset


def own_options(options: Options, names: tuple[str, ...]) -> dict[str, Any]:
    """Those of them that have a value."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}
