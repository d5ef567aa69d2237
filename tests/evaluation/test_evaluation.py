import numpy as np
import pytest
import statsmodels.api as sm
from helpers import problem, skewed, table_of, with_ones
from scipy.optimize import minimize
from sklearn import metrics

import robreg


def test_score_matches_scikit_learn():
    model, (x, y) = robreg.fit(table_of(*problem())), problem(seed=1)
    predicted, found = model.predict(table_of(x, y)), robreg.score(model, table_of(np.r_[x, x[:1]], np.r_[y, np.nan]))
    want = [f(y, predicted) for f in (metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)]
    assert [found[k] for k in ("risk", "mae", "r2", "total_ratio")] == pytest.approx([*want, predicted.sum() / y.sum()])
    assert (found["n"], found["rows_dropped"]) == (200, 1)


def test_outliers_are_ranked_with_their_weight_and_leverage():
    x, y = problem(errors=0.03)
    model, leverage = robreg.fit(table_of(x, y)), sm.OLS(y, with_ones(x)).fit().get_influence().hat_matrix_diag
    found, r = robreg.outliers(model, table_of(x, y)), y - model.predict(table_of(x, y))
    rows = np.array([row["row"] for row in found["rows"]]) - 1
    assert found["count"] == 6 and list(rows) == list(np.argsort(-np.abs(r))[:20])
    assert np.allclose([[row["residual"], row["leverage"]] for row in found["rows"]], np.c_[r, leverage][rows])
    assert [row["weight"] == 0 for row in found["rows"]] == [row["set_aside"] for row in found["rows"]] == [*(rows < 6)]


def ranking(x, y, methods):
    found = robreg.compare(table_of(x, y), methods)
    return found, {row["method"]: row for row in found["methods"]}


def test_compare_does_not_reward_missing_the_mean():
    found, by_name = ranking(*problem(3000, noise=skewed), "mm,quantile,ols")
    assert found["recommended"] == "ols" and by_name["mm"]["mae"] < by_name["ols"]["mae"]
    assert by_name["mm"]["difference"] > 3 * by_name["mm"]["std_error"]


def test_gross_errors_do_not_decide_the_ranking():
    """Plain held-out squared error would favour ols, which leans toward the errors."""
    found, by_name = ranking(*problem(600, errors=0.1), "ols,mm,truncated")
    assert found["recommended"] == "truncated" and found["methods"][-1]["method"] == "ols"
    assert found["set_aside_count"] == 60 and by_name["mm"]["risk"] == pytest.approx(1, abs=0.2)


def test_compare_reports_a_method_that_cannot_run():
    found, by_name = ranking(*problem(20, 25), "ols,ridge,lasso")
    assert by_name["ols"]["status"] == "failed" and found["recommended"] in ("ridge", "lasso")


@pytest.fixture(scope="module")
def members():
    train = table_of(*problem())
    return [robreg.fit(train, features=features, target="y") for features in ("x0,x1", "x1,x2", "x0,x2")]


@pytest.mark.parametrize("kind", ["select", "convex", "linear"])
def test_aggregates_match_direct_solutions_and_withstand_errors(members, kind, tmp_path):
    x, y = problem(600, seed=1)
    f = np.array([model.predict(table_of(x, y)) for model in members]).T
    simplex = {"bounds": [(0, 1)] * 3, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}, "tol": 1e-12}
    want = {
        "select": np.eye(3)[((f.T - y) ** 2).sum(1).argmin()],
        "convex": minimize(lambda w: np.mean((y - f @ w) ** 2), np.ones(3) / 3, **simplex).x,
        "linear": np.linalg.lstsq(f, y)[0],
    }[kind]
    assert np.allclose(robreg.aggregate(members, table_of(x, y), kind, "ols").to_dict()["weights"], want, atol=1e-5)

    robreg.aggregate(members, table_of(x, y + 500 * (np.arange(600) < 20)), kind).save(tmp_path / "model.json")
    model = robreg.load(tmp_path / "model.json")
    assert np.allclose(model.to_dict()["weights"], want, atol=0.02)
    assert np.allclose(model.predict(table_of(x, y)), f @ model.to_dict()["weights"])


def test_an_aggregate_is_a_model_like_any_other(members):
    table = table_of(*problem(seed=2))
    inner = robreg.aggregate(members, table, "linear")
    outer = robreg.aggregate([members[0], inner, members[0]], table, "select")
    assert outer.to_dict()["weights"] == [0, 1, 0]
    assert robreg.score(outer, table)["risk"] == pytest.approx(robreg.score(inner, table)["risk"])
    assert len(robreg.outliers(outer, table)["rows"]) == 20
