"""The penalty and the constraints that a user asks for, before they have met any rows."""

from dataclasses import dataclass, field
from typing import Literal

from robreg.arrays import Array
from robreg.numerics.region import Region


@dataclass(frozen=True)
class Penalty:
    lam: float | None = 0.0  # None: choose it
    l1: bool = False
    units: Array | None = None  # the penalty is on units·θ; None: on the standardised coefficients
    region: Region = field(default_factory=Region)
    shape: Literal["tall", "wide", "narrowed"] = "tall"  # of the design; estimators/narrowing.py narrows a wide one
    spanning: bool = False  # a narrowed design must keep the rank of the wide one, which the papers' bounds need
