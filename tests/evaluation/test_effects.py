import json

import numpy as np
import polars as pl
import pytest
from helpers import cli

import robreg
from robreg import effects

N = 400


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.integers(20, 60, N).astype(float)
    z = rng.lognormal(0, 2, N)
    g = rng.choice(["a", "b", "c"], N)
    y = 3 * x - 0.02 * x**2 + np.log(z) + (g == "b") * 0.1 * x + rng.normal(size=N)
    return pl.DataFrame({"x": x, "z": z, "g": g, "w": rng.integers(1, 4, N), "y": y})


def by_name(found):
    return {effect["level"] or effect["variable"]: effect for effect in found["effects"]}


def test_effects_and_curve_match_the_closed_form(data):
    model = robreg.fit(data, method="ols", se="classical", formula="y ~ poly(x, 2) + log(z) + g + x:g")
    x, z, g, y = (data[name].to_numpy() for name in "xzgy")
    b, c = g == "b", g == "c"

    def phi(x):
        return np.column_stack([np.ones(N), x, x**2, np.log(z), b, c, x * b, x * c])

    theta, (squares,), *_ = np.linalg.lstsq(phi(x), y)
    covariance = np.linalg.inv(phi(x).T @ phi(x)) * squares / (N - 8)
    gradients = {
        "x": np.array([0, 1, 2 * x.mean(), 0, 0, 0, b.mean(), c.mean()]),
        "z": np.eye(8)[3] * np.mean(1 / z),
        "b": np.array([0, 0, 0, 0, 1, 0, x.mean(), 0]),
    }
    found = effects(model, data.drop("y"), curves=True)
    for name, gradient in gradients.items():
        assert by_name(found)[name]["estimate"] == pytest.approx(gradient @ theta, rel=1e-6)
        assert by_name(found)[name]["std_error"] == pytest.approx(np.sqrt(gradient @ covariance @ gradient), rel=1e-6)
    point = found["curves"][0]["points"][7]
    mean = phi(np.full(N, point["value"])).mean(0)
    assert point["estimate"] == pytest.approx(mean @ theta)
    assert point["ci_high"] - point["estimate"] == pytest.approx(1.966 * np.sqrt(mean @ covariance @ mean), rel=1e-3)


@pytest.mark.parametrize("method", ["truncated", "ols", "ridge", "huber", "mm", "quantile"])
def test_the_effect_of_a_plain_term_is_its_coefficient(data, method):
    model = robreg.fit(data, method=method, formula="y ~ x + g")
    found = by_name(effects(model, data))
    for name, coefficient in zip("xbc", model.to_dict()["coefficients"][1:], strict=True):
        for key in ("estimate", "std_error", "ci_low", "ci_high"):
            assert found[name][key] == pytest.approx(coefficient[key])


def test_a_row_set_aside_does_not_move_the_average(data):
    spoilt = pl.concat([data, data[:1].with_columns(x=pl.lit(-9999.0))])
    model = robreg.fit(spoilt, formula="y ~ poly(x, 2) + log(z) + g")
    assert by_name(effects(model, spoilt))["x"] == pytest.approx(by_name(effects(model, data))["x"])


def test_counts_are_copies_in_groups_and_several_files(data, tmp_path):
    model = robreg.fit(data, method="ols", formula="y ~ bs(x, 5) + log(z)", counts="w", by="g")
    copies = data[np.repeat(np.arange(N), data["w"])].drop("w")
    copies[:300].write_csv(tmp_path / "a.csv")
    copies[300:].write_csv(tmp_path / "b.csv")
    counted = effects(model, data)["effects"]
    copied = effects(model, [tmp_path / "a.csv", tmp_path / "b.csv"])["effects"]
    assert len(counted) == 6
    assert [each["estimate"] for each in copied] == pytest.approx([each["estimate"] for each in counted], rel=1e-6)


def test_the_page_leads_with_the_average_slope_and_changes_no_output(data, tmp_path):
    data.write_csv(path := tmp_path / "data.csv")
    arguments = ["fit", path, "-f", "y ~ poly(x, 2)", "--json"]
    printed = cli(*arguments, "--report", tmp_path / "fit.html").stdout
    assert printed == cli(*arguments).stdout
    _, linear, square = (coefficient["estimate"] for coefficient in json.loads(printed)["coefficients"])
    page = (tmp_path / "fit.html").read_text()
    slope = f"y is {linear + 2 * square * data['x'].mean():.3g} higher for each unit of x"
    places = [page.index(words) for words in (slope, "y ≈ ", "<img", "The rows that fit worst", "χ", "<dt>Game")]
    assert places == sorted(places)


def test_the_command_differentiates_expressions_and_counts_no_jump(data, tmp_path):
    data.write_csv(path := tmp_path / "data.csv")
    model = robreg.fit(data, method="ols", formula='y ~ I(z / x) + I(x > 40) + cat(g, ref="b")')
    model.save(saved := tmp_path / "model.json")
    ratio = next(each["estimate"] for each in model.to_dict()["coefficients"] if "/" in each["term"])
    found = by_name(json.loads(cli("effects", saved, path, "--json", "--plot").stdout))
    assert found["x"]["estimate"] == pytest.approx(-ratio * (data["z"] / data["x"] ** 2).mean(), rel=1e-6)
    assert found["z"]["estimate"] == pytest.approx(ratio * (1 / data["x"]).mean(), rel=1e-6)
    assert found["a"]["reference"] == "b"
    printed = cli("effects", saved, path, "--plot").stdout
    assert "g=a vs b" in printed and "Mean prediction of y against z" in printed


def test_a_kernel_fit_has_effects_but_no_intervals(data):
    model = robreg.fit(data, method="kernel-ridge", formula="y ~ x")
    above, below = (model.predict(data.with_columns(pl.col("x") + step)) for step in (1e-3, -1e-3))
    (effect,) = effects(model, data)["effects"]
    assert effect["estimate"] == pytest.approx(np.mean(above - below) / 2e-3, rel=1e-4)
    assert effect["std_error"] is None
