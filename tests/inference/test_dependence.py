import numpy as np
import polars as pl
import pytest
from scipy.linalg import sqrtm

import robreg
from robreg.inference import dependence as serial
from robreg.inference import fit as diagnostics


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


def panel(seed, units=8, n=150):
    parts = (series(seed * units + k, n).select("x", "y", store=k, day=np.arange(n)) for k in range(units))
    return pl.concat(parts).with_columns(pl.col("day").cast(pl.Date))


@pytest.mark.parametrize(
    "times",
    [
        {"sold": pl.col("day")},
        {"OrderDate": pl.col("day").dt.to_string("%d/%m/%Y")},
        {"when": pl.col("day").dt.to_string()},
        {"day": pl.col("day").dt.day(), "year": pl.col("day").dt.year(), "month": pl.col("day").dt.month()},
    ],
)
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_automatic_errors_depend_on_neither_the_order_of_rows_nor_the_spelling_of_options(tmp_path, times, kind):
    expected = errors(robreg.fit(panel(0), formula="y ~ x", method="ols", time="day"))
    shuffled = panel(0).select("x", "y", **times).sample(fraction=1, shuffle=True, seed=0)
    getattr(shuffled, f"write_{kind}")(path := tmp_path / f"t.{kind}")
    for options in ({"features": "x"}, {"features": "x", "target": "y"}, {"formula": "y ~ x", "memory_limit": "200kB"}):
        assert errors(robreg.fit(path, method="ols", **options)) == pytest.approx(expected)


def test_a_flaw_in_an_unused_time_column_stops_no_fit():
    table = series(0).with_columns(
        month=pl.Series(np.arange(300)).cast(pl.Date).cast(pl.String).scatter([5, 9], ["soon", None])
    )
    found = robreg.fit(table, formula="y ~ x", method="ols").to_dict()
    assert found["n"] == 300 and found["standard_errors"].startswith("Newey")


def test_a_long_series_is_added_up_in_runs(monkeypatch):
    table = series(0, 20_000, persistence=0.4)
    expected = errors(robreg.fit(table, formula="y ~ x", method="ols", time="month"))
    for module in (serial, diagnostics):
        monkeypatch.setattr(module, "MOST_PERIODS", 1500)
    assert errors(robreg.fit(table, formula="y ~ x", method="ols")) == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize("length", [1, 4, 20])
def test_a_term_of_a_short_stretch_of_time_has_the_noise_of_the_rest(length):
    event = pl.col("month").is_between(0, length).cast(pl.Int8)
    models = [robreg.fit(series(k).with_columns(event=event), formula="y ~ x + event", method="ols") for k in range(20)]
    lags = np.abs(np.subtract.outer(range(length), range(length)))
    deviation = np.sqrt(np.mean(0.8**lags) / (1 - 0.8**2))
    assert np.mean([errors(model)[2] for model in models]) == pytest.approx(deviation, rel=0.15)


def grid(seed, absorb=None):
    """Pure noise, and the variances of its slope by each kind of cluster and by both."""
    a, b = np.repeat(np.arange(12), 10), np.tile(np.arange(10), 12)
    x, y = np.random.default_rng(seed).normal(size=(2, 120))
    table = pl.DataFrame({"a": a, "b": b, "x": x, "y": y})
    x, y = table.select(pl.col("x", "y") - pl.col("x", "y").mean().over(absorb or pl.lit(0))).to_numpy().T
    scores = x * (y - x * (x @ y) / (x @ x)) / (x @ x)
    by_a, by_b = (np.square(np.bincount(keys, scores)).sum() for keys in (a, b))
    return table, np.array([by_a, by_b, by_a + by_b - scores @ scores]) * 10 / 9 * 119 / 118


def test_a_collapsed_two_way_variance_is_the_larger_one_way_one():
    collapsed = [(table, variances) for table, variances in map(grid, range(60)) if variances[2] < variances.max() / 5]
    assert min(variances[2] for _, variances in collapsed) < 0 < max(variances[2] for _, variances in collapsed)
    for table, variances in collapsed:
        model = robreg.fit(table, formula="y ~ x", method="ols", cluster="a,b")
        assert errors(model)[1] ** 2 == pytest.approx(variances.max())
        assert any("one-way" in note for note in model.to_dict()["notes"])


def test_the_absorbed_intercept_causes_no_repair():
    sound = [(table, own) for table, own in (grid(seed, "a") for seed in range(9)) if own[2] > own.max() / 3]
    assert len(sound) > 4
    for table, variances in sound:
        model = robreg.fit(table, formula="y ~ x", method="ols", cluster="a,b", absorb="a")
        assert errors(model)[0] ** 2 == pytest.approx(variances[2])


def firms(seed):
    rng = np.random.default_rng(seed)
    firm = np.repeat(np.arange(10), 12)
    return pl.DataFrame({"firm": firm, "x": 2.0**firm * rng.normal(size=120), "y": 1.4**firm * rng.normal(size=120)})


def test_uneven_clusters_get_bell_and_mccaffreys_errors():
    table = firms(0)
    x = np.c_[np.ones(120), table["x"]]
    residual_maker = np.eye(120) - x @ np.linalg.pinv(x)
    says = np.zeros((120, 10))
    for k in range(10):
        own = slice(12 * k, 12 * k + 12)
        says[:, k] = residual_maker[:, own] @ np.linalg.inv(sqrtm(residual_maker[own, own])) @ np.linalg.pinv(x)[1, own]
    omega = says.T @ says
    model = robreg.fit(table, formula="y ~ x", method="ols", cluster="firm")
    (test,) = robreg.test(model, "x")["tests"]
    assert errors(model)[1] == pytest.approx(np.linalg.norm(table["y"].to_numpy() @ says), rel=0.01)
    assert test["df_residual"] == pytest.approx(np.trace(omega) ** 2 / np.square(omega).sum(), rel=0.03)
    (effect,) = robreg.effects(model, table)["effects"]
    assert model.to_dict()["coefficients"][1]["p_value"] == pytest.approx(test["p_value"]) == effect["p_value"]


@pytest.mark.parametrize("method", ["ols", "truncated"])
def test_the_interval_holds_with_uneven_clusters(method):
    models = (
        robreg.fit(firms(seed), formula="y ~ x", method=method, cluster="firm", absorb="firm") for seed in range(40)
    )
    assert np.mean([model.to_dict()["coefficients"][0]["p_value"] < 0.05 for model in models]) <= 0.1


@pytest.mark.parametrize(("treated", "is_given"), [(1, False), (2, True)])
def test_one_treated_cluster_gets_no_error_beside_absorbed_periods(treated, is_given):
    table, _ = grid(0)
    table = table.with_columns(x=((pl.col("a") < treated) & (pl.col("b") > 4)).cast(pl.Int8))
    (found,) = robreg.fit(table, formula="y ~ x", method="ols", cluster="a", absorb="a,b").to_dict()["coefficients"]
    assert bool(found["std_error"]) == is_given


@pytest.mark.parametrize(
    "other",
    [
        {"export_date": pl.lit(0).cast(pl.Date)},
        {"day_of_week": pl.int_range(300) % 7},
        {"year_built": pl.int_range(300) * 7 % 50},
    ],
)
def test_another_column_does_not_hide_the_time(other):
    table = series(0).rename({"month": "time"})
    expected = errors(robreg.fit(table, formula="y ~ x", method="ols", time="time"))
    assert errors(robreg.fit(table.with_columns(**other), formula="y ~ x", method="ols")) == pytest.approx(expected)


def test_counts_give_the_automatic_errors_of_repeated_rows():
    counted = robreg.fit(series(0).with_columns(k=3), formula="y ~ x", method="ols", counts="k")
    assert errors(counted) == pytest.approx(
        errors(robreg.fit(pl.concat([series(0)] * 3), formula="y ~ x", method="ols"))
    )
