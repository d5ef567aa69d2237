import numpy as np
import polars as pl
import pytest

import robreg


def errors(model):
    return np.array([c["std_error"] for c in model.to_dict()["coefficients"]])


def series(seed, n=300, persistence=0.8):
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, n))
    for t in range(1, n):
        x[t] += persistence * x[t - 1]
        noise[t] += persistence * noise[t - 1]
    return pl.DataFrame({"month": np.arange(n) - 50.5, "x": x, "y": 1 + 2 * x + noise})


def sandwich(table, kernel):
    """By the definition: a weight for each pair of rows."""
    x = np.c_[np.ones(len(table)), table["x"]]
    y = table["y"].to_numpy()
    scores = x * (y - x @ np.linalg.lstsq(x, y)[0])[:, None]
    bread = np.linalg.inv(x.T @ x)
    return np.diag(bread @ scores.T @ kernel @ scores @ bread)


@pytest.mark.parametrize("lags", [0, 5])
def test_newey_west_follows_the_time_column_in_any_order_of_rows(lags):
    table = series(0)
    kernel = np.maximum(1 - np.abs(np.subtract.outer(range(300), range(300))) / (lags + 1), 0)
    shuffled = table.sample(fraction=1, shuffle=True, seed=1)
    model = robreg.fit(shuffled, formula="y ~ x", method="ols", se="hac", time="month", lags=lags)
    assert errors(model) == pytest.approx(np.sqrt(sandwich(table, kernel) * 300 / 298))


def test_two_way_clusters_count_a_pair_of_rows_once_on_several_files(tmp_path):
    a, b = np.arange(300) // 10, np.arange(300) % 12
    table = series(1).with_columns(a=a, b=b)
    table[:140].write_csv(tmp_path / "1.csv")
    table[140:].write_csv(tmp_path / "2.csv")
    kernel = np.equal.outer(a, a) | np.equal.outer(b, b)
    model = robreg.fit(tmp_path, formula="y ~ x", method="ols", cluster="a,b")
    assert errors(model) == pytest.approx(np.sqrt(sandwich(table, kernel) * 12 / 11 * 299 / 298))


@pytest.mark.parametrize("method", ["ols", "truncated"])
def test_the_default_interval_holds_on_a_time_series(method):
    slopes = [robreg.fit(series(k), formula="y ~ x", method=method).to_dict()["coefficients"][1] for k in range(100)]
    assert np.mean([c["ci_low"] < 2 < c["ci_high"] for c in slopes]) >= 0.87  # independent errors give 0.65


def test_errors_stay_independent_without_a_time_column_or_autocorrelation_or_on_request():
    def kind(table, **options):
        return robreg.fit(table, formula="y ~ x", **options).to_dict()["standard_errors"]

    assert kind(series(2)).startswith("Newey")
    assert kind(series(2), se="robust") == "robust"
    assert kind(series(2).drop("month")) == "robust"
    assert kind(series(2, persistence=0)) == "robust"
    assert kind(series(2, persistence=0).with_columns(pl.col("x").shuffle(0)).sort("y")) == "robust"


def test_r2_is_at_the_weights_and_over_all_rows_and_kept_ones():
    table = series(3, persistence=0).with_columns(w=np.linspace(1, 5, 300))
    x, y, w = (table[name].to_numpy() for name in "xyw")
    covariance = np.cov(x, y, aweights=w)
    found = robreg.fit(table, formula="y ~ x", method="ols", weights="w").to_dict()
    assert found["r2"] == pytest.approx(covariance[0, 1] ** 2 / covariance.diagonal().prod())
    spoilt = robreg.fit(table.with_columns(y=np.r_[1e6, y[1:]]), formula="y ~ x").to_dict()
    assert spoilt["r2"] < 0.01
    assert spoilt["r2_kept"] == pytest.approx(np.corrcoef(x[1:], y[1:])[0, 1] ** 2, abs=0.005)
