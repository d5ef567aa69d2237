"""`robreg.effects`: each variable's average effect on the prediction, and its curve."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtr, stdtrit

from robreg.design.sampling import draws
from robreg.errors import DataError, UsageError
from robreg.evaluation import opened_for, roles_in
from robreg.features.bases import Levels, Plain
from robreg.fitting.profiling import counted_rows
from robreg.fitting.selection import role_columns
from robreg.model.fitted import Fitted
from robreg.model.model import Model
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.linalg import submatrix
from robreg.numerics.summaries import Top, merge
from robreg.stores import Store
from robreg.stores.loading import Table
from robreg.tables import match_name
from robreg.tables.dates import to_days
from robreg.tables.numbers import plain_number
from robreg.tables.rows import Labels, Rows
from robreg.types import Array
from robreg.wording import counted, listing

SAMPLE_ROWS = 2000  # set a variable's range, and stand for the variables with which it interacts in its curve
CURVE_POINTS = 60

Entry = dict[str, Any]
Group = tuple[str, ...]
Setting = tuple[str, str | None]  # a category and its level, or a number and None


class _Means(NamedTuple):
    features: Total
    predictions: float  # their weighted sum
    drawn: Top  # the numbers of some rows drawn at random


def effects(model: Model, data: Any, *, curves: bool = False, **reading: Any) -> dict[str, Any]:
    """Each variable's effect on the prediction, averaged over the rows of `data`, with its interval.

    That of a number is the mean derivative; that of a level, the mean difference from the reference level. `curves`
    adds, for each number, the mean prediction along its range, with a pointwise band.
    """
    with opened_for([model], data, reading) as table:
        averages = averages_in(model, table)
    found: dict[str, Any] = {
        "schema_version": SCHEMA_VERSION,
        "target": model.roles.target.name,
        "n": sum(each.rows for each in averages),
        "confidence": model.fits[0].summary.bounds.confidence,
        "effects": [effect for each in averages for effect in each.effects()],
        "notes": list(dict.fromkeys(note for each in averages for note in each.notes())),
    }
    if left_out := table.height - sum(each.rows for each in averages):
        found["notes"] = [f"Left out {counted(left_out, 'row')}: set aside, or with no prediction.", *found["notes"]]
    if curves:
        found["curves"] = [each.curve(name) for each in averages for name in each.variables.numbers]
    return found


@dataclass(frozen=True)
class _Variables:
    """What a fit reads. One that is a term by itself and in no other has its coefficients as its effects."""

    numbers: list[str]
    categories: dict[str, list[str]]  # their levels, the reference first
    coefficients: dict[Setting, int]  # columns of φ

    @classmethod
    def of(cls, model: Model, fit: Fitted) -> _Variables:
        features = fit.encoder.features
        bases = [factor.basis for term in features.terms for factor in term]
        categories = {basis.x.column: basis.levels for basis in bases if isinstance(basis, Levels)}
        columns = {column.name: features.columns_of(column.name) for column in model.inputs}
        labels = {*categories, *features.effect_positions}  # such a column cannot move by a little
        numbers = [c.name for c in model.inputs if c.kind != "text" and columns[c.name] and c.name not in labels]
        coefficients: dict[Setting, int] = {}
        for term, place in zip([] if features.kernel else features.terms, features.term_columns.values(), strict=False):
            basis = term[0].basis
            if len(term) > 1 or not isinstance(basis, Plain | Levels) or columns.get(basis.x.name) != list(place):
                continue
            if isinstance(basis, Plain):
                coefficients[basis.x.name, None] = place.start
            elif term[0].skip:
                coefficients |= {(basis.x.name, level): j for level, j in zip(basis.levels[1:], place, strict=True)}
        return cls(numbers, categories, coefficients)

    def totals(self, fit: Fitted, rows: Rows, sample: Rows) -> dict[Setting, Total]:
        """For the effects that are no coefficient."""
        found: dict[Setting, Total] = {}
        for name in self.numbers:
            if (name, None) not in self.coefficients:
                found[name, None] = derivative_total(fit, rows, name, sample.numbers[name])
        for name, levels in self.categories.items():
            if (name, levels[-1]) not in self.coefficients:
                found |= {(name, level): level_total(fit, rows, name, level) for level in levels}
        return found


@dataclass(frozen=True)
class Averages:
    """One fit over its rows."""

    fit: Fitted
    variables: _Variables
    means: _Means
    sample: Rows
    totals: dict[Setting, Total]

    @property
    def rows(self) -> int:
        return self.means.features.rows

    def effects(self) -> Iterator[Entry]:
        for name in self.variables.numbers:
            yield self._effect(name, None, None)
        for name, (reference, *levels) in self.variables.categories.items():
            yield from (self._effect(name, level, reference) for level in levels)

    def curve(self, name: str) -> Entry:
        """The mean prediction if every row had each value of the variable in turn."""
        fit = self.fit
        values = self.sample.numbers[name]
        grid = np.linspace(values.min(), values.max(), CURVE_POINTS)
        own = fit.encoder.features.columns_of(name)
        mean = self.means.features.mean
        mean_prediction = self.means.predictions / self.means.features.weight
        rows = self.sample.take(slice(1)) if (name, None) in self.variables.coefficients else self.sample
        points = []
        for value in grid.tolist():
            change = np.zeros(len(mean))
            with np.errstate(all="ignore"):
                change[own] = features_total(fit, at_value(rows, name, value)).mean[own] - mean[own]
            if np.isfinite(change).all():
                # Absorbed levels have no covariance, so the band is then that of the change alone.
                gradient = change if fit.encoder.features.absorbed else change + mean
                offset = mean_prediction + float((change - gradient) @ fit.slopes[: len(mean)])
                found = self._inference(np.flatnonzero(gradient), gradient[gradient != 0], offset, own)
                points.append({"value": value} | {key: found[key] for key in ("estimate", "ci_low", "ci_high")})
        return {"variable": name, **self._group, "points": points}

    def notes(self) -> Iterator[str]:
        try:
            self.fit.known_covariance()
        except DataError as error:
            yield str(error)
        features = self.fit.encoder.features
        for (name, level), total in self.totals.items():
            if total.rows < self.rows:
                yield f"The effect of {name} leaves out {counted(self.rows - total.rows, 'row')} with no finite slope."
            if level is None and not total.vector.any():
                yield f"The prediction moves with {name} only in jumps, which a slope does not count. See --plot."
        for name in features.effect_positions:
            if name in self.variables.categories:
                yield f"The effects of {name} include its absorbed ones, which have no standard errors."
            elif features.columns_of(name):
                yield f"{name} is absorbed as a category, so it has no slope of its own."
        if unknown := {name: None for (name, _), total in self.totals.items() if np.isnan(total.weight)}:
            yield f"Some effects of {listing(unknown)} need a combination of levels that no training row has."
        slopes = range(features.intercept, len(features.names))
        if left_out := [features.names[j] for j in slopes if j not in self._has_error]:
            yield f"The effects take as zero the collinear terms that the fit left out: {listing(left_out)}."

    @property
    def _group(self) -> Entry:
        return {"group": self.fit.summary.group} if self.fit.group else {}

    @cached_property
    def _has_error(self) -> dict[int, bool]:
        """For each column of φ that the fit kept."""
        features = self.fit.encoder.features
        kept = range(len(features.names)) if features.kernel else self.fit.reporting.columns
        errors = (bool(coefficient.std_error) for coefficient in self.fit.summary.coefficients)
        return dict.fromkeys(kept, False) | dict(zip(kept, errors, strict=False))

    def _effect(self, name: str, level: str | None, reference: str | None) -> Entry:
        if (name, level) in self.variables.coefficients:
            columns = np.array([self.variables.coefficients[name, level]])
            weights = np.ones(1)
        else:
            gradient = self.totals[name, level].mean
            if reference is not None:
                gradient = gradient - self.totals[name, reference].mean
            columns = np.intersect1d(np.flatnonzero(gradient), self.fit.encoder.features.columns_of(name)).astype(int)
            weights = gradient[columns]
        found = self._inference(columns, weights, 0.0, columns.tolist())
        if level is not None and name in self.fit.encoder.features.effect_positions:
            absorbed = self._absorbed(name, level) - self._absorbed(name, reference)
            found = dict.fromkeys(found) | {"estimate": finite(weights @ self.fit.slopes[columns] + absorbed)}
        elif self._has_error.keys().isdisjoint(columns.tolist()):
            found = dict.fromkeys(found)
        return {"variable": name, "level": level, "reference": reference, **self._group, **found}

    def _absorbed(self, name: str, level: str | None) -> float:
        features = self.fit.encoder.features
        (levels,) = (category.levels for category in features.absorbed if category.x.column == name)
        return float(self.fit.slopes[features.effect_positions[name][levels.index(level or "")]])

    def _inference(self, columns: Array, weights: Array, offset: float, own: list[int]) -> Entry:
        """For offset + weights·slopes[columns], by the rules of a coefficient. One of `own` with no error denies it."""
        fit = self.fit
        estimate = offset + weights @ fit.slopes[columns]
        found = {"estimate": finite(estimate), "std_error": None, "ci_low": None, "ci_high": None, "p_value": None}
        if fit.covariance is None or not all(self._has_error.get(j, True) for j in own):
            return found
        covariance = fit.known_covariance()
        variance = weights @ submatrix(covariance.matrix, np.asarray(columns, int), np.asarray(columns, int)) @ weights
        if not variance > 0:
            return found
        error = np.sqrt(variance)
        centre = offset + weights @ covariance.slopes[columns]
        df = covariance.df_of(columns)
        half_width = error * stdtrit(df, (1 + fit.summary.bounds.confidence) / 2)
        return found | {
            "std_error": finite(error),
            "ci_low": finite(centre - half_width),
            "ci_high": finite(centre + half_width),
            "p_value": finite(2 * stdtr(df, -abs(centre) / error)),
        }


def averages_in(model: Model, table: Table) -> list[Averages]:
    """For each fit that has rows in the table."""
    if model.members:
        raise UsageError("An aggregate has no effects of its own. Ask for those of each of its models.")
    store = _rows(model, table)

    def blocks(rows: Rows) -> Iterator[tuple[Fitted, Rows]]:
        for fit, _, part in model.parts(rows):
            yield from ((fit, block) for block in described_rows(fit, part))

    def by_group(summarise: Callable[[Fitted, Rows], Any]) -> dict[Group, Any]:
        def of_part(rows: Rows) -> dict[Group, Any]:
            found: dict[Group, Any] = {}
            with np.errstate(all="ignore"):
                for fit, block in blocks(rows):
                    found[fit.group] = merge(found.get(fit.group), summarise(fit, block))
            return found

        return store.reduce(of_part)

    means = by_group(_means)
    if not means:
        raise DataError("No row has a prediction.")
    drawn = by_group(lambda fit, rows: [rows.take(np.isin(rows.row, means[fit.group].drawn.records[0]))])
    samples = {group: Rows.join(parts) for group, parts in drawn.items()}
    fits = [fit for fit in model.fits if fit.group in means]
    variables = {fit.group: _Variables.of(model, fit) for fit in fits}
    totals = by_group(lambda fit, rows: variables[fit.group].totals(fit, rows, samples[fit.group]))
    return [Averages(model.by_group[key], variables[key], means[key], samples[key], totals[key]) for key in variables]


def _means(fit: Fitted, rows: Rows) -> _Means:
    predictions = weights_of(fit, rows) @ fit.predict(rows)[0]
    return _Means(features_total(fit, rows), predictions, Top.of(SAMPLE_ROWS, draws(rows.row, 0, 4), rows.row))


def _rows(model: Model, table: Table) -> Store[Rows]:
    """With the response, weights and counts if the table has them. A row counts even if its response is missing."""
    if absent := [column.name for column in model.inputs if match_name(column.name, table.evidence) is None]:
        raise DataError(f"The data lack columns that the model needs: {listing(absent)}.")
    roles = roles_in(table, model.roles)
    present = [column for column in role_columns(roles) if match_name(column.name, table.evidence)]
    needed = {column.name for column in [*model.inputs, *present] if not column.optional} - set(roles.target.columns)

    def usable(rows: Rows) -> Rows:
        known = [np.isfinite(values) for name, values in rows.numbers.items() if name in needed]
        return counted_rows(replace(rows, usable=np.all([np.ones(len(rows), bool), *known], axis=0)), roles)

    return table.rows([*model.inputs, *present]).view(usable)


# How the mean of φ over some rows moves with one variable. An average effect is this gradient times the slopes.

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
