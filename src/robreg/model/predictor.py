"""What predicts rows: one fit, a fit for each group, or a combination of other predictors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from robreg.arrays import Array
from robreg.model.encoder import Roles
from robreg.model.fitted import Fitted
from robreg.model.request import Request
from robreg.model.summary import Failure, Summary
from robreg.record import Record
from robreg.tables.notation import Conventions
from robreg.tables.numbers import plain_number
from robreg.tables.rows import Column, Rows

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
