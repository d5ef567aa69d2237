import numpy as np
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
