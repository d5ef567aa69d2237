"""--absorb gives the answers of a fit with an indicator for each level."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from helpers import column, fit, named

import robreg
from robreg.design import absorbed


def panel(workers=150, years=6, moving=0.3, seed=0):
    """Workers who change firm with this chance a year. The slopes are 2 and −1."""
    rng, n = np.random.default_rng(seed), workers * years
    worker, year = np.divmod(np.arange(n), years)
    spell = np.cumsum((year == 0) | (rng.random(n) < moving))
    firm = rng.integers(max(workers // 10, 2), size=n + 1)[spell]
    effect = 5 * np.cos(worker) + 3 * np.sin(firm) + 0.3 * year
    x, z, noise = rng.standard_normal((3, n))
    table = {"worker": worker, "firm": firm, "year": year, "x": x + effect / 3, "z": z, "w": rng.uniform(1, 3, n)}
    return pl.DataFrame(table | {"y": 2 * table["x"] - z + effect + noise})


@pytest.mark.parametrize("absorb", ["worker", "worker,firm", "firm,year,worker"])
@pytest.mark.parametrize("moving", [0.3, 0.03])
@pytest.mark.parametrize("weights", [None, "w"])
def test_least_squares_is_that_with_indicators(tmp_path, absorb, moving, weights):
    table = panel(moving=moving)
    robreg.fit(table, "y", "ols", features="x,z", absorb=absorb, weights=weights).save(tmp_path / "model.json")
    model = robreg.load(tmp_path / "model.json")
    indicators = [np.eye(table[name].max() + 1)[table[name]] for name in absorb.split(",")]
    root = np.sqrt(table["w"].to_numpy())[:, None] if weights else 1
    phi = np.hstack([table["x", "z"].to_numpy(), *indicators])
    theta = np.linalg.lstsq(phi * root, table[["y"]].to_numpy() * root)[0][:, 0]
    assert np.allclose(column(model.to_dict()), theta[:2], atol=1e-7)
    assert np.allclose(model.predict(table), phi @ theta, atol=1e-4)


@pytest.mark.parametrize("cluster", [None, "worker", "firm"])
def test_degrees_of_freedom_count_the_effects_that_are_not_nested_in_clusters(cluster):
    table = panel()
    phi = np.c_[table["x", "z"].to_numpy(), np.eye(150)[table["worker"]], np.eye(6)[table["year"]][:, 1:]]
    kind = (
        {"cov_type": "cluster", "cov_kwds": {"groups": table[cluster].to_numpy()}} if cluster else {"cov_type": "HC1"}
    )
    want = sm.OLS(table["y"].to_numpy(), phi).fit(**kind).bse[:2]
    want *= np.sqrt((900 - 157) / (900 - 8)) if cluster == "worker" else 1
    assert np.allclose(
        column(fit(table, method="ols", formula="y ~ x + z", absorb="worker,year", cluster=cluster), "std_error"), want
    )


def test_huber_is_that_with_indicators():
    table = panel().with_columns(pl.col("y") + 50 * (pl.int_range(pl.len()) % 37 == 0))
    absorbed = fit(table, method="huber", formula="y ~ x + z", absorb="worker,year")
    listed = fit(table, method="huber", formula="y ~ x + z + cat(worker) + cat(year)")
    assert np.allclose(column(absorbed), column(listed)[1:3], atol=2e-3)


@pytest.mark.parametrize("years", [2, 3, 8])
@pytest.mark.parametrize("workers", [300, 8000])
@pytest.mark.parametrize(("spoilt", "code"), [("y", 9999), ("x", -999)])
def test_one_error_among_a_levels_few_rows(tmp_path, years, workers, spoilt, code):
    clean = panel(workers, years)
    wrong = np.arange(len(clean)) % 41 == 0
    table = clean.with_columns(pl.when(pl.Series(wrong)).then(code).otherwise(spoilt).alias(spoilt))
    options = {"formula": "y ~ x + z", "absorb": "worker,firm"}
    robreg.fit(table, **options).save(tmp_path / "model.json")
    model = robreg.load(tmp_path / "model.json")
    result, want = model.to_dict(), fit(clean, method="ols", **options)
    assert np.abs((column(result) - column(want)) / column(want, "std_error")).max() < 1.5
    assert result["truncation"]["set_aside_count"] == pytest.approx(wrong.sum(), rel=0.05)
    assert any(f"rows have {spoilt} = {code}, and " in reason for reason in result["truncation"]["reasons"])
    assert np.abs(model.predict(clean) - clean["y"].to_numpy())[~wrong].max() < 6
    assert robreg.outliers(model, table)["count"] >= result["outliers"]["count"] >= 0.9 * wrong.sum()


def test_singletons_are_left_out_and_still_predicted():
    table = panel()
    lone = table.head(3).with_columns(worker=pl.Series([900, 901, 902]))
    model = robreg.fit(pl.concat([table, lone]), method="ols", formula="y ~ x + z", absorb="worker,year")
    result, without = model.to_dict(), fit(table, method="ols", formula="y ~ x + z", absorb="worker,year")
    assert (result["n"], result["rows_dropped"]) == (900, 3)
    assert np.allclose(column(result, "std_error"), column(without, "std_error"))
    assert np.allclose(model.predict(lone), lone["y"])
    with pytest.warns(UserWarning, match="never saw"):
        assert np.isnan(model.predict(lone.with_columns(worker=999))).all()


@pytest.mark.parametrize("method", ["ols", "huber", "truncated"])
def test_a_variable_that_the_effects_explain_is_named_and_left_out(method):
    table = panel(moving=0.03).with_columns(age=pl.col("worker") % 40 + pl.col("year") + pl.col("firm") / 7)
    result = fit(table, method=method, formula="y ~ age + x", absorb="worker,firm,year")
    assert list(named(result)) == ["x"] and "age" in result["warnings"][0]


@pytest.mark.parametrize("method", ["ols", "huber", "truncated"])
@pytest.mark.parametrize("place", [{"memory_limit": "1MB"}, {"by": "side"}])
def test_streamed_and_by_group(tmp_path, method, place):
    table = panel(400).with_columns(side=pl.lit("one"))
    table[:1000].write_csv(tmp_path / "1.csv")
    table[1000:].write_parquet(tmp_path / "2.parquet")
    options = {"method": method, "formula": "y ~ x + z", "absorb": "worker,firm", "cluster": "firm", "weights": "w"}
    got, want = fit(tmp_path, **options, **place), fit(table, **options)
    for key in ("estimate", "std_error"):
        assert np.allclose(column(got.get("groups", [got])[0], key), column(want, key), rtol=1e-3)


@pytest.mark.parametrize("reach", [2, 4])
@pytest.mark.parametrize("absorb", ["worker,firm", "worker,firm,year"])
def test_a_chain_of_levels_takes_few_steps(monkeypatch, reach, absorb):
    """Worker i is at firms i, i + 1, ..., in two chains that no row connects."""
    monkeypatch.setattr(absorbed, "MOST_STEPS", 30)
    rng = np.random.default_rng(0)
    worker = np.repeat(np.arange(300), 8)
    firm = worker + np.arange(2400) % reach + 10 * (worker >= 150)
    x, noise, weight = rng.uniform(0.5, 2, (3, 2400))
    table = {
        "worker": worker,
        "firm": firm,
        "year": rng.integers(0, 3, 2400),
        "x": x,
        "w": weight,
        "y": x + firm + noise,
    }
    dummies = [table[name][:, None] == np.unique(table[name]) for name in absorb.split(",")]
    columns = np.column_stack([x, *dummies])
    theta = np.linalg.lstsq(columns * np.sqrt(weight)[:, None], table["y"] * np.sqrt(weight))[0]
    model = robreg.fit(table, formula="y ~ x", method="ols", absorb=absorb, weights="w")
    np.testing.assert_allclose(model.predict(table), columns @ theta, atol=1e-4)


@pytest.mark.parametrize("absorb", ["worker", "worker,year"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_hc3_is_that_with_indicators(absorb, weights):
    options = {"method": "ols", "se": "hc3", "weights": weights}
    listed = fit(panel(), formula=f"y ~ x + z + cat({absorb.replace(',', ') + cat(')})", **options)
    absorbed = fit(panel(), formula="y ~ x + z", absorb=absorb, **options)
    assert np.allclose(column(absorbed, "std_error"), column(listed, "std_error")[1:3])


@pytest.mark.parametrize("method", ["ridge", "lasso", "huber"])
def test_a_penalty_holds_the_slopes_back_and_leaves_the_effects_free(method):
    table, lam = panel(workers=30), 0.4
    formula = "y ~ x + I(worker / 7) + z"  # the effects explain the second
    model = robreg.fit(table, method=method, formula=formula, absorb="worker", lam=lam, standardize=False)
    found = model.to_dict()
    slopes, r = column(found), table["y"].to_numpy() - model.predict(table)
    scores = np.clip(r, -1.345 * found["scale"], 1.345 * found["scale"]) if method == "huber" else r
    gradient = lam * np.sign(slopes) / 2 if method == "lasso" else lam * slopes
    assert np.allclose(scores @ table["x", "z"].to_numpy() / len(r), gradient, atol=0.01)
    assert np.allclose(np.bincount(table["worker"], scores), 0, atol=0.02)


@pytest.mark.parametrize("method", ["ridge", "lasso", "huber", "truncated"])
def test_lambda_is_chosen_on_whole_levels(method):
    """With two rows a level, each is the other's negative, and folds of rows would favour fitting the noise."""
    worker = np.arange(200) // 2
    kept = {"keep_all": True} if method == "truncated" else {}
    squares = {method: 0.0, "ols": 0.0}
    for rng in map(np.random.default_rng, range(4)):
        noise = {f"x{j}": rng.standard_normal(200) for j in range(40)}
        table = pl.DataFrame(noise | {"worker": worker, "y": np.cos(worker) + rng.standard_normal(200)})
        squares[method] += np.square(column(fit(table, method=method, absorb="worker", lam="auto", **kept))).sum()
        squares["ols"] += np.square(column(fit(table, method="ols", absorb="worker"))).sum()
    assert squares[method] < 0.15 * squares["ols"]


def test_the_weight_of_a_row_that_is_left_out_changes_nothing():
    table = panel(workers=20)
    alone = table.head(1).with_columns(worker=pl.lit(99, pl.Int64), w=1e4)
    options = {"method": "ridge", "lam": 0.3, "formula": "y ~ x + z", "absorb": "worker", "weights": "w"}
    assert np.allclose(column(fit(pl.concat([table, alone]), **options)), column(fit(table, **options)))
