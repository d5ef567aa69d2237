"""The penalty and the constraints that a user asks for, before they have met any rows."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from robreg.arrays import Array
from robreg.design.design import Design
from robreg.numerics.region import Region
from robreg.numerics.regulariser import Regulariser

CONSTANT = 1e-7  # a column whose standard deviation is this share of its size does not vary


@dataclass(frozen=True)
class Regularisation:
    lam: float | None = 0.0  # None: choose it
    l1: bool = False
    units: Array | None = None  # the penalty is on units·θ; None: on the standardised coefficients
    region: Region = field(default_factory=Region)
    shape: Literal["tall", "wide", "narrowed"] = "tall"  # of the design; estimators/narrowing.py narrows a wide one
    spanning: bool = False  # a narrowed design must keep the rank of the wide one, which the papers' bounds need

    def regulariser(self, design: Design) -> Regulariser:
        """With the standard deviations of these rows. Its λ is 0 if that is yet to be chosen."""
        sizes = np.zeros(design.p)
        if self.lam != 0:
            sizes = _standard_deviations(design) if self.units is None else self.units.copy()
            sizes[: design.intercept] = 0
        return Regulariser(sizes, self.lam or 0.0, self.l1, self.region)

    def has_unpenalised_fit(self, design: Design) -> bool:
        """Whether there are rows enough for a fit without the penalty, from which alone an interval can be had."""
        return self.shape == "tall" and design.n >= 1.5 * design.p + 3


def _standard_deviations(design: Design) -> Array:
    means, squares = design.column_moments
    if design.intercept:
        mean_weight = means[0]
    else:
        means = design.reduce(lambda block: block.total(block.scaled_ones)) / design.n
        mean_weight = design.reduce(lambda block: block.at_weight(block.counts).sum()) / design.n
    deviations: Array = np.sqrt(np.maximum(squares / mean_weight - np.square(means / mean_weight), 0))
    return np.where(deviations > CONSTANT * np.sqrt(squares), deviations, 1)
