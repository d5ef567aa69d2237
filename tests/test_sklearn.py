import numpy as np
import pandas as pd
import pytest
from helpers import problem, theta
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from robreg.sklearn import RobustRegressor


@pytest.mark.filterwarnings("ignore:Too few rows")
@pytest.mark.parametrize("method", ["truncated", "ols", "huber"])
def test_check_estimator(method):
    results = check_estimator(RobustRegressor(method), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_it_is_the_same_fit():
    x, y = problem(errors=0.1)
    fitted = RobustRegressor().fit(x, y)
    assert np.allclose([fitted.intercept_, *fitted.coef_], theta(x, y))


def test_in_a_pipeline_and_a_grid_search():
    grid = {"robustregressor__method": ["ols", "kernel-ridge", "truncated"]}
    search = GridSearchCV(make_pipeline(StandardScaler(), RobustRegressor()), grid, scoring="neg_median_absolute_error")
    assert search.fit(*problem(errors=0.1)).best_params_ == {"robustregressor__method": "truncated"}


def test_a_refit_forgets_the_fit_before():
    x, y = problem()
    refitted = RobustRegressor("ols").fit(x, -y).set_params(method="kernel-ridge").fit(x, y)
    assert not hasattr(refitted, "coef_") and not hasattr(refitted, "intercept_")
    assert np.array_equal(refitted.predict(x), RobustRegressor("kernel-ridge").fit(x, y).predict(x))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "names", [["intercept", "intercept[0]", "b"], ["a", " a", "a "], ["(target)", "(weight)", ""], ["a", "A", "a, b"]]
)
def test_the_names_of_columns_do_not_matter(names, fit_intercept):
    x, y = problem()
    weights = np.linspace(1, 2, len(y))
    want = RobustRegressor("ols", fit_intercept=fit_intercept).fit(x, y, weights)
    got = RobustRegressor("ols", fit_intercept=fit_intercept).fit(pd.DataFrame(x, columns=names), y, weights)
    assert np.allclose([got.intercept_, *got.coef_], [want.intercept_, *want.coef_])


def test_constant_features_leave_the_methods_own_fit():
    x, y = np.full((21, 1), 2.0), np.arange(21.0) ** 2
    assert RobustRegressor("quantile", tau=0.9).fit(x, y).intercept_ == pytest.approx(18**2)
    assert RobustRegressor("ols", constraint="nonneg").fit(x, y).intercept_ == pytest.approx(y.mean())
    through_origin = RobustRegressor("ols", fit_intercept=False).fit(x, y)
    assert through_origin.intercept_ == 0 and through_origin.coef_ == pytest.approx([y.mean() / 2])
    assert not RobustRegressor(fit_intercept=False).fit(0 * x, y).predict(x).any()


def test_a_constant_target_obeys_the_parameters():
    x, y = np.arange(1.0, 22)[:, None], np.full(21, 3.0)
    assert RobustRegressor().fit(x, y).predict(x) == pytest.approx(y)
    through_origin = RobustRegressor("ols", fit_intercept=False).fit(x, y)
    assert through_origin.intercept_ == 0 and through_origin.coef_ == pytest.approx(np.linalg.lstsq(x, y)[0])
    slope = min(3 / x[:, 0], key=lambda b: np.maximum(0.8 * (3 - b * x), -0.2 * (3 - b * x)).sum())
    assert RobustRegressor("quantile", tau=0.8, fit_intercept=False).fit(x, y).coef_ == pytest.approx([slope])
    assert RobustRegressor("ols", constraint="x0>=1").fit(x, y).coef_ == pytest.approx([1])
    with pytest.raises(ValueError, match="tau"):
        RobustRegressor("quantile", tau=2).fit(x, y)
