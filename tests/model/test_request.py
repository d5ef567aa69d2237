from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import robreg
from robreg.errors import DataError, UsageError
from robreg.model.predictor import Request
from robreg.model.scoring import Batch
from robreg.tables import Reading

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(n, inverse=lambda z: z):
    rng = np.random.default_rng(n)
    x = rng.uniform(0, 2, n)
    return {"x": x, "g": rng.choice(["a", "b"], n), "y": inverse(3 + x + 0.6 * rng.normal(size=n))}


def test_few_rows_get_the_textbook_intervals():
    data = table(12)
    model = robreg.fit(data, formula="y ~ x", method="ols", se="classical")
    with pytest.warns(UserWarning, match="t interval.*12 rows"):
        found = model.predict(data, interval=0.95, mean_interval=0.95)
    peer = sm.OLS(data["y"], sm.add_constant(data["x"])).fit().get_prediction().summary_frame(0.05)
    assert np.allclose(found, peer[["mean", "obs_ci_lower", "obs_ci_upper", "mean_ci_lower", "mean_ci_upper"]])


@pytest.mark.parametrize("method", ["ols", "truncated", "huber"])
@pytest.mark.parametrize(
    ("name", "inverse"), [("log", np.exp), ("log10", lambda z: 10 ** (z / 2)), ("log1p", np.expm1), ("sqrt", np.square)]
)
def test_the_original_scale_keeps_the_total_despite_a_gross_error(method, name, inverse):
    data = table(1000, inverse)
    total = data["y"].sum()
    data["y"][0] *= 1e4
    found = robreg.fit(data, formula=f"{name}(y) ~ x", method=method).predict(data, scale="original", interval=0.9)
    assert found[:, 0].sum() == pytest.approx(total, rel=0.01)
    assert np.mean((found[:, 1] < data["y"]) & (data["y"] < found[:, 2])) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("method", ["ols", "truncated"])
def test_the_total_is_kept_where_most_responses_are_zero(method):
    data = table(1000, np.exp)
    data["y"][60:] = 0
    found = robreg.fit(data, formula="log1p(y) ~ x", method=method).predict(data, scale="original")
    assert found.sum() == pytest.approx(data["y"].sum(), rel=0.01)


def test_the_total_is_that_of_the_clean_rows_when_a_fifth_are_in_other_units():
    data = table(1000, np.exp)
    total = data["y"].sum()
    data["y"][:200] *= 1000
    found = robreg.fit(data, formula="log(y) ~ x", method="mm").predict(data, scale="original")
    assert found.sum() == pytest.approx(total, rel=0.03)


def test_a_quantile_is_not_smeared():
    data = table(200, np.exp)
    model = robreg.fit(data, formula="log(y) ~ x", method="quantile", tau=0.9)
    assert np.allclose(model.predict(data, scale="original"), np.exp(model.predict(data)))


def test_all_together_by_group_saved_and_streamed(tmp_path):
    data = pl.DataFrame(table(600, np.exp))
    files = [tmp_path / "1.csv", tmp_path / "2.csv"]
    data[:300].write_csv(files[0])
    data[300:].write_csv(files[1])
    model = robreg.fit(data, formula="log(y) ~ x", by="g")
    model.save(tmp_path / "model.json")
    batch = Batch(robreg.load(tmp_path / "model.json"), Reading(), Request(0.9, 0.8, "original"), block_bytes=4096)
    found = pl.concat(batch.frames(files, "p", "csv")).drop(data.columns)
    assert found.columns == ["p", "p_lower", "p_upper", "p_mean_lower", "p_mean_upper"]
    assert np.allclose(found.to_numpy(), model.predict(data, interval=0.9, mean_interval=0.8, scale="original"))
    assert (np.diff(found.to_numpy()[:, [1, 3, 0, 4, 2]]) > 0).all()


def test_absorbed_levels_keep_the_total_and_refuse_a_mean_interval():
    data = table(300, np.exp)
    data["y"] *= np.where(data["g"] == "a", 5, 1)
    model = robreg.fit(data, formula="log(y) ~ x", absorb="g", method="ols")
    assert model.predict(data, scale="original").sum() == pytest.approx(data["y"].sum(), rel=0.005)
    with pytest.raises(UsageError, match="--absorb"):
        model.predict(data, mean_interval=0.9)


def test_refusals():
    data = table(60)
    with pytest.raises(UsageError, match="kernel"):
        robreg.fit(data, formula="y ~ x", method="kernel").predict(data, mean_interval=0.9)
    model = robreg.fit(data, formula="abs(y) ~ x")
    with pytest.raises(UsageError, match=r"not abs\(y\)"):
        model.predict(data, scale="original")
    with pytest.raises(UsageError, match="aggregate"):
        Request(mean_interval=0.9).check(model.fits, aggregate=True)
    with pytest.raises(UsageError, match="probability"):
        model.predict(data, mean_interval=90)
    with pytest.raises(DataError, match="Fit it again"):
        robreg.load(Path(__file__).with_name("saved") / "version-1/ols.json").predict(data, mean_interval=0.9)


def standards(copies, seed=0):
    x = np.repeat([1, 5, 25, 100, 500, 2000.0], copies)
    return {"x": x, "w": x**-2, "y": 2 * x * np.random.default_rng(seed).normal(1, 0.05, len(x))}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("copies", [2, 4, 10, 100])
def test_intervals_follow_inverse_variances_and_widen_with_their_level(copies):
    new = standards(200, seed=99)
    held = []
    for seed in range(12):
        model = robreg.fit(standards(copies, seed), method="ols", weights="w")
        _, lower, upper = np.transpose([model.predict(new, interval=level) for level in (0.8, 0.9, 0.95, 0.999)])
        assert (np.diff(upper) >= 0).all() and (np.diff(lower) <= 0).all()
        held.append(((lower[:, 1] < new["y"]) & (new["y"] < upper[:, 1])).reshape(6, -1).mean(1))
    assert np.mean(held, axis=0) == pytest.approx([0.9] * 6, abs=0.07)


def test_rows_that_lack_their_weight_are_told_so():
    with pytest.warns(UserWarning, match="weights, w, which 1 row lack"):
        robreg.fit(standards(20), method="ols", weights="w").predict({"x": [5.0]}, interval=0.9)


def test_survey_weights_do_not_set_the_width():
    x, noise, log_weight = np.random.default_rng(0).normal(size=(3, 2000))
    model = robreg.fit({"x": x, "w": np.exp(log_weight), "y": x + noise}, method="ols", weights="w")
    _, lower, upper = model.predict({"x": [0, 0], "w": [0.1, 10]}, interval=0.9).T
    assert upper - lower == pytest.approx([3.29, 3.29], rel=0.15)


@pytest.mark.parametrize("method", ["ols", "truncated"])
def test_the_original_scale_keeps_a_total_that_a_few_rows_hold(method):
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    data = {"x": x, "y": np.exp(3 * x + noise)}
    total = robreg.fit(data, formula="log(y) ~ x", method=method).predict(data, scale="original").sum()
    assert total == pytest.approx(data["y"].sum())


def test_the_original_scale_keeps_the_rows_of_little_weight():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    deviation = np.where(np.arange(2000) % 10, 0.1, 1.5)
    data = {"x": x, "w": deviation**-2, "y": np.exp(x + deviation * noise)}
    model = robreg.fit(data, formula="log(y) ~ x", method="ols", weights="w")
    assert model.predict(data, scale="original").sum() == pytest.approx(data["y"].sum())
