"""What predicts rows: one fit, a fit for each group, or a combination of other predictors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from msgspec import UNSET

from robreg.errors import DataError, UsageError
from robreg.features import GAP_MARK, MISSING_LEVEL, gaps_in
from robreg.features.bases import Levels
from robreg.features.featuremap import FeatureMap
from robreg.inference.covariance import student
from robreg.inference.prediction import INVERTIBLE
from robreg.model.encoder import Encoder, Roles
from robreg.model.fitted import NO_EVENTS, Fitted
from robreg.model.summary import Failure, Summary
from robreg.tables import Conventions
from robreg.tables.numbers import plain_number
from robreg.tables.rows import Column, Labels, Rows
from robreg.types import Array, Record

SCALES = ("fitted", "original")
UNSEEN = ("empty", "average")
MOST_COVERAGE = 0.999


@dataclass(frozen=True)
class Request:
    """What is asked of a prediction: which intervals, and on which scale."""

    interval: float | None = None
    mean_interval: float | None = None
    scale: str = "fitted"
    unseen: str = "empty"
    solve: str | None = None  # the column to find, from the target

    def __post_init__(self) -> None:
        for option, coverage in (("--interval", self.interval), ("--mean-interval", self.mean_interval)):
            if coverage is not None and not 0 < coverage <= MOST_COVERAGE:
                raise UsageError(f"{option} takes a probability such as 0.9, at most {MOST_COVERAGE}.")
        if self.scale not in SCALES:
            raise UsageError(f"--scale takes {' or '.join(SCALES)}, not {self.scale!r}.")
        if self.unseen not in UNSEEN:
            raise UsageError(f"--unseen takes {' or '.join(UNSEEN)}, not {self.unseen!r}.")

    @property
    def ends(self) -> list[str]:
        """The names of the columns that follow the prediction."""
        names = ["lower", "upper"] if self.interval else []
        return [*names, "mean_lower", "mean_upper"] if self.mean_interval else names

    def check(self, fits: Sequence[Fitted], aggregate: bool) -> None:
        """Refuses what these fits of one model cannot give."""
        first = fits[0]
        if self.unseen == "average" and self.mean_interval:
            raise UsageError("--unseen average takes no --mean-interval: a new level's own mean is not estimated.")
        if self.unseen == "average" and self.interval and aggregate:
            raise UsageError(
                "An aggregate has no --interval under --unseen average. Ask for that of one of its models."
            )
        if self.mean_interval:
            if aggregate:
                raise UsageError("An aggregate has no --mean-interval: the errors of its models are not known jointly.")
            if first.encoder.features.kernel:
                raise UsageError("A kernel fit has no --mean-interval: its bias is not known. Use --interval.")
            if first.encoder.features.absorbed:
                raise UsageError(
                    "--mean-interval would not hold under --absorb: a level's effect rests on its own few rows, so its "
                    "error is neither Gaussian nor measurable. Fit that column as a category, or use --interval."
                )
            if not any(fit.covariance for fit in fits):
                first.known_covariance()  # raises the reason
        target = first.encoder.roles.target
        if self.scale == "original" and target.name != target.column:
            if target.transforms not in INVERTIBLE:
                raise UsageError(f"--scale original undoes one log, log10, log1p or sqrt, and not {target.name}.")
            if any(fit.smearing is None for fit in fits):
                raise DataError("This model was saved by robreg 0.1, which lacks --scale original. Fit it again.")

    def answer(self, fit: Fitted, rows: Rows) -> Array:
        """The predictions and then the `ends`, each as a row."""
        found = predict_with_unknowns(fit, rows, self.interval, average_unseen=self.unseen == "average")
        if self.mean_interval:
            found = np.vstack([found, fit.mean_interval(rows, self.mean_interval)])
        found[:, ~fit.determines(rows)] = np.nan
        if self.scale == "fitted" or fit.smearing is None:
            return found
        transform = INVERTIBLE[fit.encoder.roles.target.transforms]
        with np.errstate(over="ignore"):
            plain = transform.inverse(found)
            if fit.summary.tau is not UNSET:  # a quantile passes through a transform as it is
                return plain
            means = transform.mean(found, fit.smearing)
        if self.interval:  # its ends are quantiles too
            means[1:3] = plain[1:3]
        return means


PREDICTIONS_ALONE = Request()


class Predictor(Record, frozen=True, kw_only=True, dict=True):
    options: dict[str, Any] | None  # those given to the fit; None: not recorded
    roles: Roles
    inputs: list[Column]  # what a prediction needs
    conventions: Conventions  # how they, and the columns of `roles`, are read
    by: list[str]
    fits: list[Fitted]
    failures: list[Failure]
    members: list[Predictor]  # an aggregate's features are their predictions
    notes: list[str]  # of a model with groups; otherwise they are the fit's

    @property
    def outcomes(self) -> list[Summary | Failure]:
        """Of each group, in order."""
        outcomes: list[Summary | Failure] = [*(fit.summary for fit in self.fits), *self.failures]
        return sorted(outcomes, key=lambda outcome: [natural_order(label) for label in (outcome.group or {}).values()])

    @cached_property
    def by_group(self) -> dict[tuple[str, ...], Fitted]:
        return {fit.group: fit for fit in self.fits}

    def with_members(self, rows: Rows, unseen: str = "empty") -> Rows:
        return add_predictions(rows, self.members, unseen)

    def predict_rows(self, rows: Rows, request: Request = PREDICTIONS_ALONE) -> Array:
        """As `Request.answer`, by each row's own group."""
        rows = self.with_members(rows, request.unseen)
        found = np.full((1 + len(request.ends), len(rows)), np.nan)
        for fit, positions, part in self.parts(rows):
            found[:, positions] = request.answer(fit, part)
        return np.where(rows.usable & np.isfinite(found), found, np.nan)

    def parts(self, rows: Rows) -> Iterator[tuple[Fitted, Array, Rows]]:
        """Each fit that has rows here, with their positions and themselves."""
        for group, positions in rows.groups(self.by):
            if fit := self.by_group.get(group):
                yield fit, positions, rows.take(positions) if self.by else rows


def member_name(number: int) -> str:
    return f"[model {number + 1}]"


def add_predictions(rows: Rows, models: Sequence[Predictor], unseen: str = "empty") -> Rows:
    """The rows with each model's predictions as a column; usable only where every model has one."""
    if not models:
        return rows
    request = Request(unseen=unseen)
    predictions = {member_name(k): model.predict_rows(rows, request)[0] for k, model in enumerate(models)}
    usable = np.isfinite(np.array(list(predictions.values())).sum(0))
    return replace(rows, numbers=rows.numbers | predictions, usable=usable)


def natural_order(label: str) -> tuple[float, str]:
    """Sorts numbers by value, ahead of other text."""
    number = plain_number(label)
    return np.inf if number is None else number, label


# Predicting rows with a cell that the fit cannot know: a new level, or a gap.
# Such a cell could hide any of the training values. How far the prediction moves among them is added to the interval,
# in quadrature with the noise. The moves of several cells add up, which holds however their columns are correlated.


@dataclass(frozen=True)
class _Unknown:
    """Some rows' cells in one column, and what they may hide."""

    column: str
    where: Array  # true for those rows
    values: Sequence[float] | Sequence[str]
    shares: Array
    effects: Array | None = None  # what each value adds to a prediction, if that is the same in every row

    def take(self, index: Array) -> _Unknown:
        return replace(self, where=self.where[index])

    def set_to(self, rows: Rows, k: int) -> Rows:
        value = self.values[k]
        if isinstance(value, str):
            text = rows.labels[self.column].text.set(pl.Series(self.where), value)
            return replace(rows, labels=rows.labels | {self.column: Labels(text)})
        numbers = np.where(self.where, value, rows.numbers[self.column])
        return replace(rows, numbers=rows.numbers | {self.column: numbers})

    @property
    def commonest(self) -> int:
        """Of those with a mean above zero."""
        return int((self.shares * (self.effects is None or np.isfinite(self.effects))).argmax())


def predict_with_unknowns(fit: Fitted, rows: Rows, coverage: float | None, average_unseen: bool) -> Array:
    """As `Fitted.predict`."""
    gaps = list(_gaps(fit, rows)) if coverage else []
    rows = fit.encoder.recoding.apply(rows)
    unseen = list(_unseen(fit, rows)) if average_unseen else []
    for unknown in unseen:
        rows = unknown.set_to(rows, unknown.commonest)
    found = fit.predict(rows, coverage)
    if not (gaps or unseen):
        return found
    centre = _averaged(fit, rows, unseen)
    if not coverage:
        return centre[None]
    reach = np.zeros(len(rows))
    for unknown in gaps:
        reach[unknown.where] += _reach_of_gap(fit, rows, unknown, coverage)
    for unknown in unseen:
        reach[unknown.where] += _reach_of_new_level(fit, rows, unknown, coverage)
    noise = _noise(fit, rows, gaps, coverage) if gaps else found[1:] - found[0]
    sides = np.array([[-1], [1]])
    reach = fit.family.shifted(centre, sides * reach) - centre
    lower, upper = noise + sides * (np.hypot(noise, reach) - np.abs(noise))
    # Gaps may go with more noise than complete rows have, and then the calibration knows it.
    calibrated_lower, calibrated_upper = found[1:] - found[0]
    ends = centre + np.array([lower.clip(max=calibrated_lower), upper.clip(min=calibrated_upper)])
    if fit.nonnegative:
        ends = np.maximum(ends, np.minimum(centre, 0))
    return np.vstack([centre, ends])


def _categories(features: FeatureMap) -> dict[str, Levels]:
    return {basis.x.column: basis for basis in features.bases() if isinstance(basis, Levels)}


def _unseen(fit: Fitted, rows: Rows) -> Iterator[_Unknown]:
    for category in _categories(fit.encoder.features).values():
        if (where := (category.positions(rows) < 0) & rows.usable).any():
            yield _unknown_level(fit, category, where)


def _gaps(fit: Fitted, rows: Rows) -> Iterator[_Unknown]:
    recoding = fit.encoder.recoding
    for name, fill in recoding.numbers.items():
        if (where := gaps_in(rows, name)).any():
            yield _Unknown(name, where, fill.typical, np.full(len(fill.typical), 1 / len(fill.typical)))
    for name, category in _categories(fit.encoder.features).items():
        if name in recoding.texts and len(category.levels) > 1 and (where := rows.labels[name].missing()).any():
            unknown = _unknown_level(fit, category, where)
            shares = np.where(np.array(category.levels) == MISSING_LEVEL, 0, unknown.shares)
            yield replace(unknown, shares=shares / shares.sum())


def _noise(fit: Fitted, rows: Rows, gaps: Sequence[_Unknown], coverage: float) -> Array:
    """(2, n) offsets of the intervals' ends, had the rows been complete."""
    for unknown in gaps:
        if unknown.column in fit.encoder.recoding.texts:
            rows = unknown.set_to(rows, unknown.commonest)
    unflagged = {GAP_MARK + name: np.zeros(len(rows), bool) for name in fit.encoder.recoding.flagged}
    found = fit.predict(replace(rows, numbers=rows.numbers | unflagged), coverage)
    return np.asarray(found[1:] - found[0])


def _unknown_level(fit: Fitted, category: Levels, where: Array) -> _Unknown:
    return _Unknown(category.x.column, where, category.levels, category.shares, _additive_effects(fit, category))


def _additive_effects(fit: Fitted, category: Levels) -> Array | None:
    """Those of its levels, unless it interacts with something."""
    features, positions = fit.encoder.features.part_reading(category.x.column)
    if features.kernel or len(list(features.bases())) > 1:
        return None
    reference = np.zeros(len(category.levels) - len(positions))
    effects: Array = np.r_[reference, fit.slopes[positions]]
    if fit.zero_slopes is not None:
        events = np.r_[reference, fit.zero_slopes[positions]]
        effects[events - events.max() < NO_EVENTS] = -np.inf
    return effects


def _averaged(fit: Fitted, rows: Rows, unseen: Sequence[_Unknown]) -> Array:
    """The mean prediction over the training levels, for rows that hold the commonest in place of a new one."""
    if not unseen:
        return np.asarray(fit.predict(rows)[0])
    first, *rest = unseen
    found = _averaged(fit, rows, rest)
    if first.effects is not None:
        average = fit.family.predictor(first.shares @ fit.family.mean(first.effects - first.effects[first.commonest]))
        found[first.where] = fit.family.shifted(found[first.where], average)
    elif len(index := np.flatnonzero(first.where)):
        part = rows.take(index)
        first, *rest = (unknown.take(index) for unknown in unseen)
        found[index] = sum(share * _averaged(fit, first.set_to(part, k), rest) for k, share in enumerate(first.shares))
    return found


def _moves(fit: Fitted, rows: Rows, unknown: _Unknown) -> Iterator[tuple[Array, Array]]:
    """In pieces, the shares of some values, and how far each moves the predictions: (values, rows or 1)."""
    features, positions = fit.encoder.features.part_reading(unknown.column)
    index = np.flatnonzero(unknown.where)
    part = _only(rows, features.table_columns).take(index)
    if unknown.effects is not None:
        (held,) = _categories(features)[unknown.column].positions(part.take(slice(1)))
        with np.errstate(invalid="ignore"):
            moves = unknown.effects - unknown.effects[held]
        yield unknown.shares, np.where(np.isfinite(moves), moves, 0)[:, None]
        return
    encoder = Encoder(fit.encoder.roles, features, np.zeros(len(features.names)), y_centre=0, mean_weight=1)
    slopes = fit.slopes[positions]
    unknown = unknown.take(index)
    as_held = encoder.products(part, slopes)
    for k in range(len(unknown.values)):
        yield unknown.shares[k : k + 1], np.nan_to_num(encoder.products(unknown.set_to(part, k), slopes) - as_held)


def _only(rows: Rows, columns: set[str]) -> Rows:
    names = [*columns, *(GAP_MARK + name for name in columns)]
    numbers = {name: rows.numbers[name] for name in names if name in rows.numbers}
    return Rows(rows.row, numbers, {name: rows.labels[name] for name in names if name in rows.labels}, rows.usable)


def _reach_of_gap(fit: Fitted, rows: Rows, unknown: _Unknown, coverage: float) -> Array:
    """The Gaussian quantile of the moves; or if larger, the move to any one value too common to leave uncovered."""
    mean_square = farthest = np.zeros(1)
    for shares, moves in _moves(fit, rows, unknown):
        mean_square = mean_square + shares @ moves**2
        farthest = np.maximum(farthest, np.abs(moves[shares > (1 - coverage) / 2]).max(0, initial=0))
    gaussian, _ = student(np.inf, coverage, np.zeros(0))
    return np.asarray(np.maximum(gaussian * np.sqrt(mean_square), farthest))


def _reach_of_new_level(fit: Fitted, rows: Rows, unknown: _Unknown, coverage: float) -> Array:
    """t·s·√(1 + 1/L): Student's prediction interval for one more level like the L known, about their average."""
    average = total = squares = np.zeros(1)
    for shares, moves in _moves(fit, rows, unknown):
        average = average + shares @ moves
        total = total + moves.sum(0)
        squares = squares + np.square(moves).sum(0)
    count = len(unknown.values)
    if count == 1:
        return np.full(1, np.nan)  # one level shows nothing of how levels differ
    variance = np.maximum(squares - 2 * average * total + count * average**2, 0) / (count - 1)
    quantile, _ = student(count - 1, coverage, np.zeros(0))
    return np.asarray(quantile * np.sqrt(variance * (1 + 1 / count)))
