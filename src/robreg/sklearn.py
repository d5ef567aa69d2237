"""robreg as a scikit-learn estimator."""

import warnings
from typing import Any, Self

import numpy as np

from robreg.arrays import Array
from robreg.fitting.fit import fit

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "robreg.sklearn needs scikit-learn. Install robreg with its extra: pip install '.[sklearn]'"
    ) from error


class RobustRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Any of robreg's methods, on a matrix of numbers. The parameters are the options of `robreg.fit`.

    After `fit` it has `coef_` and `intercept_` (except under kernel-ridge), and the whole robreg model in `model_`.
    """

    def __init__(
        self,
        method: str = "truncated",
        *,
        lam: float | str | None = None,
        penalty: str | None = None,
        keep_all: bool = False,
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
        self.tau = tau
        self.constraint = constraint
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Whole-number weights are repeat counts, as scikit-learn defines them; others are inverse variances."""
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        options, table = self.get_params(), self._table(X)
        options |= {"intercept": options.pop("fit_intercept"), "features": list(table)}
        w = _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        if sample_weight is not None:
            options["weights" if (w % 1).any() else "counts"] = "(weight)"
            table["(weight)"] = w
        if np.ptp(y[w > 0]) == 0 or not np.ptp(X[w > 0], axis=0).any():  # as can happen in one fold
            self.model_, self.coef_, self.intercept_ = None, np.zeros(X.shape[1]), float(np.average(y, weights=w))
            return self
        if (
            np.count_nonzero(w) <= X.shape[1] + 1
            and not self.lam
            and self.method not in ("ridge", "lasso", "kernel-ridge")
        ):
            warnings.warn("Too few rows: the fit passes through them all, with the least norm. Set lam.", stacklevel=2)
            options |= dict.fromkeys(("penalty", "tau"), None) | {
                "method": "ridge",
                "lam": 1e-4,
                "keep_all": False,
            }
        self.model_ = fit(table | {"(target)": y.astype(float)}, "(target)", **options)
        if not self.model_.fits[0].summary.kernel:
            estimates = {c.term: c.estimate for c in self.model_.fits[0].summary.coefficients}
            self.coef_ = np.array([estimates.get(name, 0.0) for name in self._table(X)])
            self.intercept_ = estimates["intercept"] if self.fit_intercept else 0.0
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        if self.model_ and not hasattr(self, "coef_"):
            return self.model_.predict(self._table(X))
        predictions: Array = X @ self.coef_ + self.intercept_
        return predictions

    def _table(self, X: Array) -> dict[str, Array]:
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        return dict(zip((name.strip() for name in names), X.T, strict=True))
