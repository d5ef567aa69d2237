"""The model that users hold: one fit, a fit for each group, or a combination of other models."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from robreg.arrays import Array
from robreg.model.fitted import Fitted, Roles
from robreg.model.summary import Failure, Groups, Summary
from robreg.tables.chunk import Reading
from robreg.tables.rows import Column, Rows
from robreg.tables.writing import replacing

FORMAT = "robreg-model"
FORMAT_VERSION = 1


def member_name(number: int) -> str:
    return f"[model {number + 1}]"


class Model(Struct, frozen=True, kw_only=True, dict=True):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    roles: Roles
    inputs: list[Column]  # what a prediction needs
    by: list[str]
    fits: list[Fitted]
    failures: list[Failure]
    members: list["Model"]  # an aggregate's features are their predictions
    notes: list[str]  # of a model with groups; otherwise they are the fit's

    def to_dict(self) -> dict[str, Any]:
        """What `robreg fit --json` prints."""
        summary: Any = self.fits[0].summary
        if self.by:
            summary = Groups(
                method=summary.method, target=summary.target, by=self.by, groups=self.outcomes, notes=self.notes
            )
        described: dict[str, Any] = msgspec.json.decode(encode(summary))
        return described

    def predict(self, data: Any, *, interval: float | None = None, **reading: Any) -> Array:
        """A prediction for each row of `data`, or NaN; with `interval`, the columns prediction, lower and upper.

        The other keywords say how to read a file, as in `robreg.fit`.
        """
        from robreg.model.batch import Batch

        batch = Batch(self, Reading.of(reading), interval)
        found = np.hstack([predictions for _, predictions in batch.run(data)])
        for warning in batch.warnings():
            warnings.warn(warning, stacklevel=2)
        return found.T if interval else found[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as file:
            file.write(encode(self) + b"\n")

    def __repr__(self) -> str:
        summary = self.fits[0].summary
        return f"<robreg {summary.method} model of {summary.target}{f', by {self.by}' if self.by else ''}>"

    @property
    def outcomes(self) -> list[Summary | Failure]:
        """Of each group, in order."""
        outcomes: list[Summary | Failure] = [*(fit.summary for fit in self.fits), *self.failures]
        return sorted(outcomes, key=lambda outcome: [natural(label) for label in (outcome.group or {}).values()])

    @cached_property
    def by_group(self) -> dict[tuple[str, ...], Fitted]:
        return {fit.group: fit for fit in self.fits}

    def with_members(self, rows: Rows) -> Rows:
        return add_predictions(rows, self.members)

    def predict_rows(self, rows: Rows, level: float | None = None) -> Array:
        """As `Fitted.predict`, by each row's own group."""
        rows, found = self.with_members(rows), np.full((3 if level else 1, len(rows)), np.nan)
        for fit, index, part in self.parts(rows):
            found[:, index] = fit.predict(part, level)
        return np.where(rows.usable & np.isfinite(found), found, np.nan)

    def parts(self, rows: Rows) -> Iterator[tuple[Fitted, Array, Rows]]:
        """Each fit that has rows here, with their positions and themselves."""
        for group, index in rows.groups(self.by):
            if fit := self.by_group.get(group):
                yield fit, index, rows.take(index) if self.by else rows


def add_predictions(rows: Rows, models: list[Model]) -> Rows:
    """The rows with each model's predictions as a column; usable only where every model has one."""
    if not models:
        return rows
    predictions = {member_name(k): model.predict_rows(rows)[0] for k, model in enumerate(models)}
    usable = np.isfinite(np.array(list(predictions.values())).sum(0))
    return replace(rows, numbers=rows.numbers | predictions, usable=usable)


def natural(label: str) -> tuple[float, str]:
    """Sorts numbers by value, ahead of other text."""
    return (float(label) if label.removeprefix("-").replace(".", "", 1).isdecimal() else np.inf, label)


def encode(value: Any) -> bytes:
    """As strict JSON, in which whatever is not finite is null."""
    return msgspec.json.encode(value, enc_hook=lambda array: array.tolist())
