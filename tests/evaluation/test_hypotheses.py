import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import robreg

N = 240


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, noise = rng.standard_normal((3, N))
    return {
        "a": a,
        "b": b,
        "net-pay, $": rng.standard_normal(N),
        "year": rng.uniform(2000, 2020, N),
        "g": np.resize(["p", "q", "q-r"], N).tolist(),
        "site": np.repeat(["east", "west"], N // 2).tolist(),
        "y": 5 + a + 0.8 * b + noise,
    }


def one(model, hypothesis):
    (found,) = robreg.test(model, hypothesis)["tests"]
    return found


def classical(table, formula, **options):
    return robreg.fit(table, method="ols", formula=formula, se="classical", **options)


def nested_f(y, smaller, larger):
    """From the residual sums of squares of two lists of columns."""
    restricted, full = (np.linalg.lstsq(np.column_stack(columns), y)[1][0] for columns in (smaller, larger))
    degrees = len(larger) - len(smaller), N - len(larger)
    statistic = (restricted - full) / degrees[0] / (full / degrees[1])
    return pytest.approx((statistic, stats.f.sf(statistic, *degrees)), rel=1e-6)


def test_agrees_with_nested_least_squares(table):
    a, b, y, ones = table["a"], table["b"], table["y"], np.ones(N)
    levels = [np.equal(table["g"], level) * 1.0 for level in ("q", "q-r")]
    slopes = [a * level for level in levels]
    model = classical(table, "y ~ a*g + b")
    for hypothesis, response, smaller in [
        ("a:g", y, [ones, a, b, *levels]),
        ("g", y, [ones, a, b]),
        ("g, a:g", y, [ones, a, b]),
        ("2*a - b = 1.1", y + 1.1 * b, [ones, a + 2 * b, *levels, *slopes]),
        ("-b/2 + a == 0.55", y + 1.1 * b, [ones, a + 2 * b, *levels, *slopes]),
        ("g=q = g=q-r", y, [ones, a, b, sum(levels), *slopes]),
        ("intercept = 5, a = 1", y - 5 - a, [b, *levels, *slopes]),
    ]:
        found = one(model, hypothesis)
        assert (found["statistic"], found["p_value"]) == nested_f(response, smaller, [ones, a, b, *levels, *slopes])


def test_powers_of_a_year_keep_their_digits(table):
    powers = [(table["year"] / 10 - 201) ** k for k in range(6)]
    found = one(classical(table, "y ~ poly(year, 5)"), "poly(year,5)")
    assert (found["statistic"], found["p_value"]) == nested_f(table["y"], powers[:1], powers)


@pytest.mark.parametrize(
    "options",
    [{"method": method} for method in ("truncated", "ols", "ridge", "lasso", "huber", "mm", "lts", "quantile")]
    + [{"absorb": ["site"]}, {"cluster": "g"}, {"intercept": False}],
    ids=str,
)
def test_one_coefficient_has_the_p_value_of_the_fit(table, options):
    model = robreg.fit(table, "y", features=["a", "b", "net-pay, $"], **options)
    for coefficient in model.to_dict()["coefficients"]:
        found = one(model, coefficient["term"])
        assert (found["p_value"], found["std_error"]) == pytest.approx(
            (coefficient["p_value"], coefficient["std_error"]), rel=1e-6
        )


def test_a_note_says_when_the_estimates_are_not_the_fits(table):
    skewed = table | {"y": np.exp(table["y"] / 2)}
    assert robreg.test(robreg.fit(skewed, "y", features=["a"]), "a")["notes"] == []
    assert "penalty" in robreg.test(robreg.fit(table, "y", "ridge", features=["a"], lam=0.1), "a")["notes"][0]
    assert robreg.test(classical(table, "y ~ a"), "a")["notes"] == []


def test_a_variable_is_found_inside_arithmetic(table):
    model = classical(table, "y ~ a + I(b / year)")
    for name in ("b", "year", "I(b/year)"):
        assert one(model, name)["coefficients"] == ["I(b / year)"]


def test_each_group_is_tested_as_if_alone(table):
    _, west = robreg.test(classical(table, "y ~ a + g", by=["site"]), "g")["tests"]
    alone = classical({name: values[N // 2 :] for name, values in table.items()}, "y ~ a + g")
    assert west["group"] == {"site": "west"}
    assert west["statistic"] == pytest.approx(one(alone, "g")["statistic"])


def test_a_group_without_the_level_is_named(table):
    found = robreg.test(classical(table | {"g": ["p", "q"] * 60 + ["p", "z"] * 60}, "y ~ g", by=["site"]), "g=z")
    assert [test["group"] for test in found["tests"]] == [{"site": "west"}]
    assert "east" in found["warnings"][0]


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("yeer", "Did you mean 'year'"),
        ("a*b = 1", "linear equation"),
        ("a - a", "linear equation"),
        ("", "linear equation"),
        ("a = 1e999", "linear equation"),
        ("a/0", "divides by zero"),
        ("g = 1 + a", "not one of the coefficients"),
        ("a = 1, a = 2", "contradicts"),
        ("a = b = 0", "commas"),
    ],
)
def test_a_bad_hypothesis_is_explained(table, hypothesis, message):
    with pytest.raises(robreg.UsageError, match=message):
        robreg.test(classical(table, "y ~ a + b + g + year"), hypothesis)


def test_more_restrictions_than_clusters_are_refused(table):
    with pytest.raises(robreg.DataError, match="clusters"):
        robreg.test(robreg.fit(table, "y", "ols", features=["a", "b", "year"], cluster="g"), "a, b, year")


def test_kernels_and_aggregates_are_refused(table):
    with pytest.raises(robreg.UsageError, match="kernel"):
        robreg.test(robreg.fit(table, "y", "kernel", features=["a"]), "a")
    with pytest.raises(robreg.UsageError, match="aggregate"):
        robreg.test(robreg.aggregate([classical(table, "y ~ a"), classical(table, "y ~ b")], table), "a")


def test_the_command_gives_the_same_from_a_saved_model(table, tmp_path):
    model = classical(table, "y ~ bs(a, 5) + g")
    model.save(tmp_path / "model.json")
    command = [sys.executable, "-m", "robreg", "test", tmp_path / "model.json", "g", "bs(a)", "--json"]
    printed = json.loads(subprocess.check_output(command))["tests"]
    assert [test["statistic"] for test in printed] == pytest.approx([one(model, name)["statistic"] for name in "ga"])
