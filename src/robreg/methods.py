"""Each method, described once. The command line reads this, so it imports none of the code that it names."""

from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any, Literal

PENALISED = ("lam", "standardize")
OF_THE_MEAN = ("constraint", "absorb", "link", "exposure")

_imported = cache(resolve_name)


@dataclass(frozen=True)
class Method:
    estimator: str  # module:function in `estimators`. It takes a `Problem` and its `own` options
    aims_at: Literal["the mean", "the typical row", "a quantile"]
    own: tuple[str, ...] = ()  # options that only its estimator or its preparation takes
    shared: tuple[str, ...] = ()  # options that apply, and that the steps around the estimator take
    penalty: Literal["l1", "l2"] | None = None  # one that is part of the method; its λ is `auto` by default
    withstands_wild_predictors: bool = False
    preparation: str = (
        "preparation.linear:prepare"  # module:function in `fitting`, which turns the rows into its problem
    )
    in_compare: bool = True  # by default

    @property
    def options(self) -> tuple[str, ...]:
        """Beyond those that apply to every method."""
        return self.own + self.shared

    def load_estimator(self) -> Any:
        return _imported(f"robreg.estimators.{self.estimator}")

    def load_preparation(self) -> Any:
        return _imported(f"robreg.fitting.{self.preparation}")


METHODS = {
    "truncated": Method(
        "truncated:truncated",
        "the mean",
        own=("alpha", "keep_all"),
        shared=(*PENALISED, *OF_THE_MEAN, "penalty", "drop_doubtful"),
        withstands_wild_predictors=True,
    ),
    "ols": Method("least_squares:least_squares", "the mean", shared=OF_THE_MEAN),
    "ridge": Method("least_squares:least_squares", "the mean", shared=(*PENALISED, *OF_THE_MEAN), penalty="l2"),
    "lasso": Method("least_squares:least_squares", "the mean", shared=(*PENALISED, *OF_THE_MEAN), penalty="l1"),
    "huber": Method("huber:huber", "the typical row", shared=(*PENALISED, "penalty", "constraint", "absorb")),
    "mm": Method("high_breakdown:mm", "the typical row", withstands_wild_predictors=True),
    "lts": Method("high_breakdown:lts", "the typical row", withstands_wild_predictors=True),
    "quantile": Method("quantile:quantile", "a quantile", own=("tau",), shared=(*PENALISED, "penalty")),
    "projection": Method(
        "least_squares:projection",
        "the mean",
        own=("input_law",),
        preparation="preparation.projection:prepare",
        in_compare=False,
    ),
    "kernel-ridge": Method(
        "least_squares:least_squares",
        "the mean",
        own=("kernel", "bandwidth", "degree"),
        shared=PENALISED,
        penalty="l2",
        preparation="preparation.kernel_ridge:prepare",
        in_compare=False,
    ),
}
