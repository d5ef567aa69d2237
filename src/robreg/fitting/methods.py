"""The methods: each one's estimator, and the options that apply to it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from robreg.design.design import Design
from robreg.estimators.estimate import Estimate, Settings
from robreg.estimators.huber import huber
from robreg.estimators.least_squares import least_squares
from robreg.estimators.lts import lts
from robreg.estimators.mm import mm
from robreg.estimators.projection import projection
from robreg.estimators.quantile import quantile
from robreg.estimators.truncated import truncated


class Method(NamedTuple):
    estimator: Callable[[Design, Settings], Estimate]
    options: tuple[str, ...] = ()  # beyond those that apply to all
    penalty: Literal["l1", "l2"] | None = None  # one that is part of the method; its λ is `auto` by default
    high_breakdown: bool = False  # withstands wild predictors


PENALISED = ("lam", "standardize")

METHODS = {
    "truncated": Method(truncated, (*PENALISED, "penalty", "constraint", "alpha", "keep_all"), high_breakdown=True),
    "ols": Method(least_squares, ("constraint",)),
    "ridge": Method(least_squares, (*PENALISED, "constraint"), "l2"),
    "lasso": Method(least_squares, (*PENALISED, "constraint"), "l1"),
    "huber": Method(huber, (*PENALISED, "penalty", "constraint")),
    "mm": Method(mm, high_breakdown=True),
    "lts": Method(lts, high_breakdown=True),
    "quantile": Method(quantile, (*PENALISED, "penalty", "tau")),
    "projection": Method(projection, ("input_law",)),
    "kernel-ridge": Method(least_squares, (*PENALISED, "kernel", "bandwidth", "degree"), "l2"),
}
