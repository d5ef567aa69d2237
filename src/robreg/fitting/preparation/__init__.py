"""What every method's preparation starts from, and what it gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from robreg import limits
from robreg.design.conditioning import centre_and_spread, conditioned, conditioned_on_all_rows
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
from robreg.stores.machine import free_memory
from robreg.tables.rows import Column, Rows
from robreg.types import Array
from robreg.wording import counted, listing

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
        y = np.sort(self.roles.target.values(self.typical_rows))
        return float(y[len(y) // 2]) if self.formula.intercept else 0.0

    @cached_property
    def zero_tolerance(self) -> float:
        return float(zero_tolerance_of(self.roles.target.values(self.typical_rows)))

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
    verdict: Verdict  # of the screen, for the rows as they were
    disconnection: Array  # effects that cancel in every row
    singletons: Callable[[Array], Array] | None = None  # from θ and the other effects, those of their levels

    def effects(self, theta: Array) -> Array:
        """Those that go with these coefficients of the scaled features."""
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


# The preparation of a linear method: its features, in coordinates that are safe to compute in.

# What a wide fit holds at its peak, as measured: the libraries, then for each column and each cell.
BASE_BYTES = 200e6
WIDE_COLUMN_BYTES = 7e3
WIDE_CELL_BYTES = 130
NAMED_COLLINEAR = 5  # so many columns get a warning each


def prepare(training: Training, options: Options) -> Prepared:
    method = METHODS[options.method]
    arguments = own_options(options, method.own)
    penalised = options.fixed_lambda != 0
    features = FeatureMap.learn(training.formula, training.profile, centre_powers=not penalised)
    p = len(features.names)
    training.check_size(least_rows=2 if penalised else p + 1, p=p)
    wide = is_wide(training, options, p)
    check_width(training, p, wide)
    encoder, spread = training.scaled(features, training.y_centre)
    problem = training.problem(encoder, spread, options)
    if wide:
        problem = problem.under(replace(problem.penalty, shape="wide", spanning=options.bounds))
    as_given = Prepared(problem, encoder, Reporting(problem.coordinates.kept), arguments)
    if penalised:
        return as_given
    problem = without_collinearity(problem, features)
    if problem.coordinates.collinear and options.constraint:  # leaving a column out would change Θ
        return as_given
    if not method.withstands_wild_predictors:
        problem = conditioned_on_all_rows(problem)
    warnings = list(left_out(problem.coordinates, features))
    return Prepared(problem, encoder, reporting(encoder, problem.coordinates), arguments, warnings=warnings)


def without_collinearity(problem: Problem, features: FeatureMap) -> Problem:
    problem = conditioned(problem)
    if problem.p <= features.intercept and features.terms:
        raise DataError(f"No feature varies: {listing(features.names[features.intercept :])}.")
    return problem


def reporting(encoder: Encoder, coordinates: Coordinates) -> Reporting:
    """With a null space only if a slope that is kept reaches a coefficient that is not."""
    if coordinates.collinear:
        slopes = np.zeros(len(encoder.centre))
        slopes[coordinates.kept] = np.cos(coordinates.kept)  # any that do not cancel
        if encoder.uncentred(slopes)[list(coordinates.collinear)].any():
            return Reporting(coordinates.kept, coordinates.null_space())
    return Reporting(coordinates.kept)


def left_out(coordinates: Coordinates, features: FeatureMap) -> Iterator[Caveat]:
    names = features.names
    constant = []
    combined = []
    for column, combination in coordinates.collinear.items():
        involved = np.array(coordinates.kept, int)[np.abs(combination) > 1e-6 * np.abs(combination).max(initial=0)]
        makers = [names[j] for j in involved if j >= features.intercept]
        if not makers:
            constant.append(names[column])
        elif names[column] not in makers:  # x beside poly(x, 2) is no loss
            combined.append((names[column], makers))
    if constant:
        yield Caveat("constant", f"Left out as constant: {listing(constant)}.")
    for name, makers in combined[:NAMED_COLLINEAR]:
        yield Caveat("collinear", f"{name} is left out: it is collinear with {listing(makers)}.")
    if others := combined[NAMED_COLLINEAR:]:
        yield Caveat("collinear", f"Also left out as collinear: {listing(name for name, _ in others)}.")


def is_wide(training: Training, options: Options, p: int) -> bool:
    """Constraints and the game at a given α need every column at once."""
    has_only_a_penalty = options.fixed_lambda != 0 and not options.constraint and options.alpha is None
    return has_only_a_penalty and training.data.n < p and training.data.rows <= limits.GRAM_COLUMNS


def check_width(training: Training, p: int, wide: bool = False) -> None:
    rows = training.data.rows
    if wide and rows * p <= limits.WIDE_CELLS:
        _check_memory(rows, p, training.memory_limit)
    if p <= limits.GRAM_COLUMNS:
        return
    if not wide:
        raise DataError(
            f"The features come to {p:,} columns; the limit is {limits.GRAM_COLUMNS:,}. More need a linear method with "
            f"a penalty, at most {limits.GRAM_COLUMNS:,} rows, and neither --constraint nor --alpha."
        )
    if rows * p > limits.WIDE_CELLS:
        raise DataError(f"{rows:,} rows of {p:,} features pass the limit of {limits.WIDE_CELLS:,} cells.")


def _check_memory(rows: int, p: int, limit: float | None) -> None:
    needed = WIDE_COLUMN_BYTES * p + WIDE_CELL_BYTES * rows * p
    if needed > BASE_BYTES and BASE_BYTES + needed > (limit or BASE_BYTES + free_memory()):
        room = "--memory-limit allows" if limit else "is free"
        raise DataError(
            f"A fit with more columns than rows cannot be streamed. {rows:,} rows of {p:,} features need about "
            f"{(BASE_BYTES + needed) / 1e6:,.0f} MB, which is more than {room}. Allow more, or use fewer features."
        )
