"""What the screen has found: sets of rows that are errors, and one that may be."""

from collections.abc import Callable
from typing import NamedTuple

from robreg.estimators.outlier_rule import Window

LIKELY = 0.5  # the probability from which rows are set aside
MOST_SWAY = 1.5  # that the errors allow for; more would make them far wider than MM's on plain textbook errors


class Finding(NamedTuple):
    """The rows outside a window may be errors."""

    window: Window
    probability: float
    points: dict[str, float]
    sway: float  # how far the rows would move the fit, squared, in standard errors a column

    @property
    def inflation(self) -> float:
        """What the chance that the rows are genuine adds to the fit's variance. A user who drops rows is sure."""
        return min(self.sway, MOST_SWAY) * (1 - self.probability) if self.probability >= LIKELY else 0.0


class Verdict(NamedTuple):
    errors: tuple[Finding, ...] = ()
    doubts: tuple[Finding, ...] = ()  # at most one

    @property
    def windows(self) -> tuple[Window, ...]:
        """Outside which rows are set aside."""
        return tuple(finding.window for finding in self.errors)

    @property
    def doubtful_windows(self) -> tuple[Window, ...]:
        return tuple(finding.window for finding in self.doubts)

    @property
    def inflation(self) -> float:
        """Of the fit's variance, for the chance that the rows set aside are genuine."""
        return 1 + sum(each.inflation for each in self.errors)

    def changed(self, change: Callable[[Window], Window]) -> Verdict:
        return Verdict(*(tuple(each._replace(window=change(each.window)) for each in part) for part in self))

    def dropping_doubts(self) -> Verdict:
        return Verdict(self.errors + self.doubts)
