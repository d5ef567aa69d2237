"""More columns than rows."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Lasso, QuantileRegressor, Ridge

import robreg
from robreg import limits
from robreg.design.sampling import folds
from robreg.fitting.preparation import linear


def problem(n=50, p=200, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    y = 3 + z[:, :4] @ [4, -3, 3, 2] + 0.5 * rng.standard_normal(n)
    return z * rng.uniform(0.1, 10, p) + rng.uniform(-5, 5, p), y


def table_of(x, y, **others):
    return pl.DataFrame({f"x{j}": column for j, column in enumerate(x.T)} | {"y": y} | others)


def estimates(result):
    return np.array([coefficient["estimate"] for coefficient in result["coefficients"]])


def peer_fit(peer, x, y, sizes, weights=None):
    peer.fit(x / sizes, y, sample_weight=weights)
    return np.r_[peer.intercept_, peer.coef_ / sizes]


def peer_of(method, lam, n, intercept=True):
    if method == "ridge":
        return Ridge(n * lam, fit_intercept=intercept)
    return Lasso(lam / 2, fit_intercept=intercept, tol=1e-13, max_iter=10**6)


@pytest.mark.parametrize("method", ["ridge", "lasso"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("role", ["weights", "counts"])
def test_least_squares_matches_scikit_learn(method, standardize, intercept, role):
    x, y = problem()
    w = 1.0 + np.arange(len(y)) % 3
    options = {"standardize": standardize, "intercept": intercept, role: "w"}
    result = robreg.fit(table_of(x, y, w=w), method=method, lam=0.4, **options).to_dict()
    sizes = np.sqrt(np.cov(x.T, aweights=w, ddof=0).diagonal()) if standardize else 1
    expected = peer_fit(peer_of(method, 0.4, w.sum(), intercept), x, y, sizes, w)
    np.testing.assert_allclose(estimates(result), expected[not intercept :], atol=1e-6)
    assert all(coefficient["std_error"] is None for coefficient in result["coefficients"])


@pytest.mark.parametrize("method", ["ridge", "lasso"])
def test_the_held_out_loss_is_that_of_fits_that_never_saw_the_rows(method):
    x, y = problem()
    result = robreg.fit(table_of(x, y), method=method).to_dict()
    count = 5 if method == "lasso" else 10
    fold = folds(np.arange(1, len(y) + 1), 0, count)
    squares = 0
    for held in (fold == k for k in range(count)):
        theta = peer_fit(peer_of(method, result["lambda"], (~held).sum()), x[~held], y[~held], x.std(0))
        squares += np.square(y[held] - theta[0] - x[held] @ theta[1:]).sum()
    assert min(result["lambda_path"]["losses"]) == pytest.approx(squares / len(y), rel=1e-6)


@pytest.mark.parametrize("tau", [0.5, 0.8])
def test_quantile_matches_scikit_learn(tau):
    x, y = problem()
    result = robreg.fit(table_of(x, y), method="quantile", tau=tau, penalty="l1", lam=0.05).to_dict()
    expected = peer_fit(QuantileRegressor(quantile=tau, alpha=0.05), x, y, x.std(0))
    np.testing.assert_allclose(estimates(result), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["truncated", "huber", "quantile"])
@pytest.mark.parametrize(("penalty", "lam"), [("l1", 0.3), ("l2", 20)])
def test_a_narrowed_fit_is_the_fit_of_all_the_columns(method, penalty, lam, monkeypatch):
    x, y = problem(p=90)
    y[:2] += 900
    x[5, 7] = 1e5
    options = {"method": method, "penalty": penalty, "lam": lam, "bounds": True}
    narrowed = robreg.fit(table_of(x, y), **options).to_dict()
    monkeypatch.setattr(linear, "is_wide", lambda *_: False)
    whole = robreg.fit(table_of(x, y), **options).to_dict()
    np.testing.assert_allclose(estimates(narrowed), estimates(whole), atol=1e-4)
    assert narrowed["outliers"] == whole["outliers"]
    assert narrowed["warnings"] == whole["warnings"]
    assert narrowed["bounds"]["fixed_design"]["rank"] == whole["bounds"]["fixed_design"]["rank"]
    assert narrowed["bounds"]["excess_risk"] == pytest.approx(whole["bounds"]["excess_risk"], rel=1e-3)
    assert narrowed["bounds"]["constants"]["q_max"] == pytest.approx(whole["bounds"]["constants"]["q_max"])


def test_gross_errors_are_set_aside_and_the_saved_model_agrees(tmp_path):
    x, y = problem(n=80, p=400)
    dirty = y + 500 * (np.arange(len(y)) < 3)
    dirty_x = x.copy()
    dirty_x[10, 300] = 1e6
    table = table_of(dirty_x, dirty)
    robreg.fit(table, penalty="l1", lam="auto").save(tmp_path / "model.json")
    model = robreg.load(tmp_path / "model.json")
    assert sorted(model.to_dict()["truncation"]["set_aside"]) == [1, 2, 3, 11]
    assert np.abs(model.predict(table_of(x, y)) - y).max() < 2
    rows = robreg.outliers(model, table)["rows"]
    assert sorted(row["row"] for row in rows if row["set_aside"]) == [1, 2, 3, 11]
    assert [row["leverage"] for row in rows] == pytest.approx([1] * len(rows))


@pytest.mark.parametrize("options", [{"method": "ridge"}, {"penalty": "l1", "lam": "auto"}])
def test_no_matrix_of_columns_by_columns(options, monkeypatch):
    monkeypatch.setattr(limits, "GRAM_COLUMNS", 2500)
    p = limits.GRAM_COLUMNS + 1
    table = table_of(*problem(n=20, p=p))
    tracemalloc.start()
    try:
        robreg.outliers(robreg.fit(table, **options), table)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * p * p / 3


@pytest.mark.parametrize(("n", "options"), [(60, {}), (20, {"constraint": "nonneg"})])
def test_a_fit_that_needs_such_a_matrix_is_refused(n, options, monkeypatch):
    monkeypatch.setattr(limits, "GRAM_COLUMNS", 30)
    with pytest.raises(robreg.DataError, match="41 columns; the limit is 30"):
        robreg.fit(table_of(*problem(n, p=40)), method="ridge", **options)


@pytest.mark.parametrize("method", ["ridge", "lasso"])
def test_with_many_levels_and_repeated_rows_from_files(method, tmp_path):
    x, y = problem(n=60, p=50)
    x[1] = x[0]
    x[:, 9] = 7
    shop = np.arange(len(y)) % 40
    table = table_of(x, y, shop=[f"s{k:02}" for k in shop], town=shop % 7)
    table[:25].write_csv(tmp_path / "a.csv")
    table[25:].write_parquet(tmp_path / "b.parquet")
    files = [tmp_path / "a.csv", tmp_path / "b.parquet"]
    model = robreg.fit(files, "y", method=method, lam=0.3, cluster="town", memory_limit="1MB")
    phi = np.c_[x, shop[:, None] == np.arange(1, 40)]
    theta = peer_fit(peer_of(method, 0.3, len(y)), phi, y, np.where(phi.std(0) > 0, phi.std(0), 1))
    np.testing.assert_allclose(model.predict(table), theta[0] + phi @ theta[1:], atol=1e-6)


def test_a_wide_fit_that_cannot_keep_to_the_memory_limit_is_refused():
    a, y = np.random.default_rng(0).standard_normal((2, 100))
    options = {"method": "ridge", "lam": 1, "memory_limit": "500MB"}
    assert len(robreg.fit({"a": a, "y": y}, formula="y ~ rff(a, 300)", **options).to_dict()["coefficients"]) == 301
    with pytest.raises(robreg.DataError, match=r"need about 1,000 MB.*--memory-limit"):
        robreg.fit({"a": a, "y": y}, formula="y ~ rff(a, 40000)", **options)
