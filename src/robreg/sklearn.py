"""robreg as a scikit-learn estimator."""

import warnings
from collections import Counter
from typing import Any, Self

import numpy as np

from robreg.fitting import fit
from robreg.methods import METHODS, Method
from robreg.options import DEFAULT_METHOD, sorted_out
from robreg.types import Array

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "robreg.sklearn needs scikit-learn. Install robreg with its extra: pip install '.[sklearn]'"
    ) from error

TARGET = "(target)"
WEIGHT = "(weight)"
RESERVED = ("", "intercept", TARGET, WEIGHT)
NUDGE = 1e-12  # relative; robreg.fit takes a constant target for a mistake, but one fold may well have it
LEAST_NORM = {"method": "ridge", "lam": 1e-4, "keep_all": False, "drop_doubtful": False, "penalty": None, "tau": None}


class RobustRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Any of robreg's methods, on a matrix of numbers. The parameters are the options of `robreg.fit`.

    After `fit` it has `coef_` and `intercept_` (except under kernel-ridge), and the whole robreg model in `model_`.
    """

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        lam: float | str | None = None,
        penalty: str | None = None,
        keep_all: bool = False,
        drop_doubtful: bool = False,
        tau: float | None = None,
        constraint: str | list[str] | None = None,
        kernel: str | None = None,
        bandwidth: float | None = None,
        fit_intercept: bool = True,
        standardize: bool = True,
        seed: int = 0,
    ) -> None:
        self.method = method
        self.lam = lam
        self.penalty = penalty
        self.keep_all = keep_all
        self.drop_doubtful = drop_doubtful
        self.tau = tau
        self.constraint = constraint
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Whole-number weights are repeat counts, as scikit-learn defines them; others are inverse variances."""
        for stale in ("coef_", "intercept_", "model_"):
            self.__dict__.pop(stale, None)
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        weights = _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        options = self.get_params()
        options["intercept"] = options.pop("fit_intercept")
        checked, _, _ = sorted_out(options)  # a wrong parameter is an error whatever the data
        y = y.astype(float)
        used = weights > 0
        if (intercept := self._flat_fit(X[used], y[used])) is not None:
            self.model_ = None
            self.coef_ = np.zeros(X.shape[1])
            self.intercept_ = intercept
            return self
        if np.ptp(y[used]) == 0:
            y[used.argmax()] += NUDGE * (abs(y[used][0]) or 1)
        features = self._table(X)
        table = features | {TARGET: y}
        if sample_weight is not None:
            options["weights" if (weights % 1).any() else "counts"] = WEIGHT
            table[WEIGHT] = weights
        options |= self._terms(X[used], list(features), METHODS[checked.method])
        self.model_ = fit(table, **options)
        summary = self.model_.fits[0].summary
        if not summary.kernel:
            estimates = {coefficient.term: coefficient.estimate for coefficient in summary.coefficients}
            self.coef_ = np.array([estimates.get(name, 0.0) for name in features])
            self.intercept_ = estimates["intercept"] if self.fit_intercept else 0.0
        return self

    def _terms(self, X: Array, names: list[str], method: Method) -> dict[str, Any]:
        """The options that choose the columns, and that get a fit where `robreg.fit` would refuse these rows."""
        all_constant = not np.ptp(X, axis=0).any()
        if all_constant and self.fit_intercept and "kernel" not in method.options:
            return {"formula": f"`{TARGET}` ~ 1"}
        columns: dict[str, Any] = {"target": TARGET, "features": names}
        penalised = self.lam or method.penalty
        if len(X) <= len(names) + 1 and not penalised:
            warnings.warn("Too few rows: the fit passes through them all, with the least norm. Set lam.", stacklevel=3)
            return columns | LEAST_NORM
        return columns

    def _flat_fit(self, X: Array, y: Array) -> float | None:
        """The intercept, if every method would give that and no slopes."""
        if self.constraint:
            return None
        if self.fit_intercept:
            return float(y[0]) if np.ptp(y) == 0 else None
        return None if X.any() and y.any() else 0.0

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        if self.model_ and not hasattr(self, "coef_"):
            return self.model_.predict(self._table(X))
        predictions: Array = X @ self.coef_ + self.intercept_
        return predictions

    def _table(self, X: Array) -> dict[str, Array]:
        """By the columns' own names, numbered where robreg would take two for one, or one for a name of its own."""
        names = [name.strip() for name in getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])]
        uses = Counter([*names, *RESERVED])
        table = {}
        for j, name in enumerate(names):
            if uses[name] > 1:
                while name in uses:
                    name = f"{name}[{j}]"
            table[name] = X[:, j]
        return table
