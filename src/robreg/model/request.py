"""What is asked of a prediction: which intervals, and on which scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import UNSET

from robreg.arrays import Array
from robreg.errors import DataError, UsageError
from robreg.inference.smearing import INVERTIBLE
from robreg.model.fitted import Fitted
from robreg.model.unknowns import predict_with_unknowns
from robreg.tables.rows import Rows

SCALES = ("fitted", "original")
UNSEEN = ("empty", "average")
MOST_COVERAGE = 0.999


@dataclass(frozen=True)
class Request:
    interval: float | None = None
    mean_interval: float | None = None
    scale: str = "fitted"
    unseen: str = "empty"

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
