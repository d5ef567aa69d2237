"""The model that users hold."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from robreg.errors import UsageError
from robreg.model import file
from robreg.model.predictor import Predictor, Request
from robreg.model.scoring import Batch
from robreg.model.summary import Groups, Summary
from robreg.tables import Reading
from robreg.types import Array


class Model(Predictor, frozen=True, kw_only=True):
    def to_dict(self) -> dict[str, Any]:
        """What `robreg fit --json` prints."""
        first = self.fits[0].summary
        summary: Summary | Groups = first
        if self.by:
            summary = Groups(
                method=first.method, target=first.target, by=self.by, groups=self.outcomes, notes=self.notes
            )
        text = msgspec.json.encode(summary, enc_hook=float)  # whatever is not finite becomes null
        described: dict[str, Any] = msgspec.json.decode(text)
        return described

    def predict(
        self,
        data: Any,
        *,
        interval: float | None = None,
        mean_interval: float | None = None,
        scale: str = "fitted",
        unseen: str = "empty",
        solve: str | None = None,
        **reading: Any,
    ) -> Array:
        """A prediction for each row of `data`, or NaN; with `interval`, the columns prediction, lower and upper.

        `mean_interval` adds the columns mean_lower and mean_upper. `scale="original"` undoes a transform of the target.
        `unseen="average"` gives a new level the average effect of the training rows.
        `solve` names a column to find, from the target in `data`.
        The other keywords say how to read a file, as in `robreg.fit`.
        """
        batch = Batch(self, Reading.of(reading), Request(interval, mean_interval, scale, unseen, solve))
        found = np.hstack([predictions for _, predictions in batch.run(data)])
        for warning in batch.warnings():
            warnings.warn(warning, stacklevel=2)
        return found.T if batch.request.ends else found[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        file.write(self, Path(path))

    def __repr__(self) -> str:
        summary = self.fits[0].summary
        return f"<robreg {summary.method} model of {summary.target}{f', by {self.by}' if self.by else ''}>"


type Models = Model | Sequence[Model] | Mapping[str, Model]


def by_name(models: Models, default: Callable[[int], str] = lambda k: f"({k + 1})") -> dict[str, Model]:
    """Those that have no name get one from their position."""
    if not isinstance(models, Mapping):
        models = {default(k): model for k, model in enumerate([models] if isinstance(models, Model) else models)}
    if not models or not all(isinstance(model, Model) for model in models.values()):
        raise UsageError("Give one or more models, from robreg.fit or robreg.load.")
    return {str(name): model for name, model in models.items()}


def load(path: str | os.PathLike[str]) -> Model:
    """The model that `Model.save` or `robreg fit -o` wrote."""
    return Model(**msgspec.structs.asdict(file.read(Path(path))))
