"""`robreg.effects`: each variable's average effect on the prediction, and its curve."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from robreg.design.sampling import draws
from robreg.errors import DataError, UsageError
from robreg.evaluation import opened_for, roles_in
from robreg.features.bases import Levels, Plain
from robreg.fitting.profiling import counted_rows
from robreg.fitting.selection import role_columns
from robreg.inference.covariance import intervals
from robreg.model.fitted import NO_EVENTS, Fitted
from robreg.model.model import Model
from robreg.model.summary import SCHEMA_VERSION, finite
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
INFERENCES = ("std_error", "ci_low", "ci_high", "p_value")

Entry = dict[str, Any]
Group = tuple[str, ...]
Setting = tuple[str, str | None]  # a category and its level, or a number and None


class _Means(NamedTuple):
    total: Total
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
        if fit.encoder.roles.exposure:
            columns[fit.encoder.roles.exposure].pop()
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
            if (name, None) not in self.coefficients or not fit.family.is_linear:
                found[name, None] = derivative_total(fit, rows, name, sample.numbers[name])
        for name, levels in self.categories.items():
            if (name, levels[-1]) not in self.coefficients or fit.zero_slopes is not None:
                found |= {(name, level): level_total(fit, rows, name, level) for level in levels}
            elif not fit.family.is_linear:  # the other levels' are multiples of it
                found[name, levels[0]] = level_total(fit, rows, name, levels[0])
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
        return self.means.total.rows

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
        is_alone = (name, None) in self.variables.coefficients and fit.family.is_linear
        rows = self.sample.take(slice(1)) if is_alone else self.sample
        overall, as_sampled = self.means.total.mean, features_total(fit, rows).mean
        points = []
        for value in grid.tolist():
            with np.errstate(all="ignore"):
                moved = features_total(fit, at_value(rows, name, value)).mean
            if np.isfinite(moved).all():
                mean = self._on_all_rows(moved, overall, as_sampled, own)
                if fit.encoder.features.absorbed:  # which have no covariance, so the band is that of the change alone
                    growth = 1.0 if fit.family.is_linear else float(mean[0] / overall[0])
                    mean[1:] -= overall[1:] * growth
                found = self._inference(mean, own)
                points.append({"value": value} | {key: found[key] for key in ("estimate", "ci_low", "ci_high")})
        return {"variable": name, **self._group, "points": points}

    def _on_all_rows(self, moved: Array, overall: Array, as_sampled: Array, own: list[int]) -> Array:
        """A mean that was found on a sample, with what the sample lacks of the whole table made up."""
        if not self.fit.family.is_linear:
            return np.asarray(moved * overall[0] / as_sampled[0])
        mean = overall.copy()
        columns = np.add(own, 1)
        mean[columns] = moved[columns]
        mean[0] += (moved - overall)[columns] @ self.fit.slopes[own]
        return mean

    def notes(self) -> Iterator[str]:
        try:
            self.fit.known_covariance()
        except DataError as error:
            yield str(error)
        features = self.fit.encoder.features
        for (name, level), total in self.totals.items():
            if total.rows < self.rows:
                yield f"The effect of {name} leaves out {counted(self.rows - total.rows, 'row')} with no finite slope."
            if level is None and not total.vector[1:].any():
                yield f"The prediction moves with {name} only in jumps, which a slope does not count. See --plot."
        for name in features.effect_positions:
            if name in self.variables.categories:
                yield f"The effects of {name} include its absorbed ones, which have no standard errors."
            elif features.columns_of(name):
                yield f"{name} is absorbed as a category, so it has no slope of its own."
        if unknown := {name: None for (name, _), total in self.totals.items() if np.isnan(total.weight)}:
            yield f"Some effects of {listing(unknown)} need a combination of levels that no training row has."
        slopes: Iterable[int] = range(features.intercept, len(features.names) - bool(self.fit.encoder.roles.exposure))
        if self.fit.zero_slopes is not None:
            slopes = [j for j in slopes if self.fit.zero_slopes[j] > NO_EVENTS]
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
        fit = self.fit
        effect = self._difference(name, level, reference)
        own = [j for j in fit.encoder.features.columns_of(name) if effect[1 + j]]
        if fit.family.is_linear:  # the other columns have only rounding
            effect = np.where(np.isin(np.arange(-1, len(effect) - 1), own), effect, 0)
            effect[0] = effect[1:][own] @ fit.slopes[own]
        found = self._inference(effect, own)
        if level is not None and name in fit.encoder.features.effect_positions:
            absorbed = (self._absorbed(name, level) - self._absorbed(name, reference)) * fit.family.is_linear
            found = dict.fromkeys(found) | {"estimate": finite(effect[0] + absorbed)}
        elif self._has_error.keys().isdisjoint(own):
            found = dict.fromkeys(found)
        return {"variable": name, "level": level, "reference": reference, **self._group, **found}

    def _difference(self, name: str, level: str | None, reference: str | None) -> Array:
        """An effect, and then its gradient."""
        if (name, level) in self.totals:
            return self.totals[name, level].mean - (0 if reference is None else self.totals[name, reference].mean)
        column = self.variables.coefficients[name, level]
        own = np.eye(1, 1 + len(self.fit.encoder.centre), 1 + column)[0]
        if self.fit.family.is_linear:
            return own
        at_reference = self.totals[name, reference].mean
        return np.asarray(np.exp(self.fit.slopes[column]) * (at_reference + at_reference[0] * own) - at_reference)

    def _absorbed(self, name: str, level: str | None) -> float:
        features = self.fit.encoder.features
        (levels,) = (category.levels for category in features.absorbed if category.x.column == name)
        return float(self.fit.slopes[features.effect_positions[name][levels.index(level or "")]])

    def _inference(self, mean: Array, own: list[int]) -> Entry:
        """For a value and its gradient, by the rules of a coefficient. One of `own` with no error denies it."""
        fit = self.fit
        estimate, gradient = mean[0], mean[1:]
        found = {"estimate": finite(estimate)} | dict.fromkeys(INFERENCES)
        if fit.covariance is None or not all(self._has_error.get(j, True) for j in own):
            return found
        variance = gradient @ (fit.covariance.matrix @ gradient)
        if not variance > 0:
            return found
        centre = estimate + gradient @ (fit.covariance.slopes - fit.slopes[: len(gradient)])
        df = fit.covariance.df_of(np.flatnonzero(gradient))
        (inferences,) = intervals(np.array([centre]), np.sqrt([variance]), df, fit.summary.bounds.confidence).tolist()
        return found | dict(zip(INFERENCES, inferences, strict=True))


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
    return _Means(features_total(fit, rows), Top.of(SAMPLE_ROWS, draws(rows.row, 0, 4), rows.row))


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


# How the mean prediction of some rows moves with one variable.

STEP = 1e-5  # of a value's size: about the cube root of the precision of a float
LEAST_SIZE = 1e-3  # of the variable's spread, for values near zero
BEND = 0.01  # the share by which the slopes over two neighbouring steps may differ
ROUNDING = 1e-3  # a smaller difference, in predictions per spread of the variable, is none


class Total(NamedTuple):
    """Σ w·v over some rows, for a vector v: a prediction, and then its gradient with respect to the slopes."""

    vector: Array
    weight: float
    rows: int

    @property
    def mean(self) -> Array:
        return self.vector / (self.weight or np.nan)


def described_rows(fit: Fitted, rows: Rows) -> Iterator[Rows]:
    """In blocks and filled, those that have a prediction, less any whose response would have them set aside."""
    target = fit.encoder.roles.target
    for part in map(fit.encoder.recoding.apply, rows.slices(fit.encoder.block_rows)):
        wanted = np.isfinite(fit.values(part)) & fit.determines(part)
        if all(name in part.numbers for name in target.columns):
            for positions, block in fit.blocks(part):
                weights = fit.rule.weights(block, block.residuals(fit.slopes))
                wanted[positions] &= fit.rule.keeps(block) & (weights > 0)
        if wanted.any():
            yield part.take(wanted)


def features_total(fit: Fitted, rows: Rows) -> Total:
    weights = fit.encoder.roles.weighted_counts(rows)
    return Total(fit.total(rows, weights), weights.sum(), len(rows))


def at_value(rows: Rows, name: str, value: float | Array) -> Rows:
    return replace(rows, numbers=rows.numbers | {name: np.full(len(rows), value)})


def level_total(fit: Fitted, rows: Rows, name: str, level: str) -> Total:
    """Had every row this level, in the terms that take it as a number too. NaN if that is undetermined."""
    rows = replace(rows, labels=rows.labels | {name: Labels(pl.repeat(level, len(rows), eager=True))})
    if name in rows.numbers:
        rows = at_value(rows, name, _value_of(level))
    total = features_total(fit, rows)
    return total if fit.determines(rows).all() else total._replace(weight=np.nan)


def _value_of(level: str) -> float:
    value = plain_number(level)
    return float(to_days(pl.Series([level]), "dmy").to_numpy()[0]) if value is None else value


def derivative_total(fit: Fitted, rows: Rows, name: str, typical: Array) -> Total:
    """Σ w·∂v/∂x, from the parabola through v at one, two and three small steps from x.

    The steps go toward the middle of the `typical` values. So they stay where a logarithm or a spline is defined, and
    do not cross a jump at x itself. A row is left out if its slope does not settle, as that of √x at 0.
    """
    x = rows.numbers[name]
    distinct = np.unique(typical)
    middle = np.median(distinct)
    spread = np.median(np.abs(distinct - middle)) or abs(middle) or 1.0
    size = np.maximum(STEP * np.clip(np.abs(x), LEAST_SIZE * spread, spread), np.spacing(np.abs(x)))
    step = np.where(x > middle, -1, 1) * 2 ** np.ceil(np.log2(size))  # a power of two adds without rounding

    moved = [at_value(rows, name, x + k * step) for k in (1, 2, 3)]
    predictions = np.array([fit.means(each, fit.encoder.products(each, fit.slopes)[0]) for each in moved])
    near, far = np.diff(predictions, axis=0) / step
    rounding = ROUNDING * (fit.summary.scale + np.abs(predictions[0])) / spread
    smooth = np.flatnonzero(np.abs(near - far) <= BEND * np.abs(near) + rounding)

    weights = fit.encoder.roles.weighted_counts(rows)[smooth]
    first, second, third = (fit.total(each.take(smooth), weights / step[smooth]) for each in moved)
    return Total(2.5 * (second - first) - 1.5 * (third - second), weights.sum(), len(smooth))
