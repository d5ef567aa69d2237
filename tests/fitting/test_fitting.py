import numpy as np
import pytest
from helpers import column, fit, problem, table_of, theta, with_ones
from scipy.optimize import minimize

import robreg

X, Y = problem(120)
X = X * [1, -2, 4] + [0, 3, -1]
CONSTRAINTS = {
    "nonneg": lambda t: t[1:],
    "simplex": lambda t: np.r_[t[1:], 1 - t[1:].sum(), t[1:].sum() - 1],
    "l2<=0.8": lambda t: 0.64 - t[1:] @ t[1:],
    "l1<=1.2": lambda t: 1.2 - np.array([[a, b, c] for a in (1, -1) for b in (1, -1) for c in (1, -1)]) @ t[1:],
    "x0<=0.25": lambda t: 0.25 - t[1],
    "intercept>=6": lambda t: t[0] - 6,
    "sup<=6": lambda t: np.r_[6 - with_ones(X) @ t, 6 + with_ones(X) @ t],
}


@pytest.mark.parametrize("chosen", [*([name] for name in CONSTRAINTS), ["nonneg", "l2<=0.8", "sup<=6"]], ids=str)
@pytest.mark.parametrize("lam", [0, 0.5])
def test_constrained_least_squares_matches_scipy(chosen, lam):
    def objective(t):
        return np.mean((Y - with_ones(X) @ t) ** 2) + lam * np.sum((t[1:] * X.std(0)) ** 2)

    limits = [{"type": "ineq", "fun": CONSTRAINTS[name]} for name in chosen]
    want = minimize(objective, np.full(4, 0.3), method="SLSQP", constraints=limits, tol=1e-13).x
    result = fit(table_of(X, Y), method="ridge", lam=lam, constraint=chosen)
    assert np.allclose(column(result), want, atol=1e-4)
    assert result["active_constraints"] == [name for name in chosen if np.min(CONSTRAINTS[name](want)) < 1e-6]


@pytest.mark.parametrize("method", ["truncated", "huber"])
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_robust_fits_keep_to_constraints_and_withstand_errors(method, name):
    got = theta(X, Y + 90 * (np.arange(120) < 3), method=method, constraint=name)
    assert np.min(CONSTRAINTS[name](got)) > -1e-7
    assert np.std(with_ones(X) @ (got - theta(X, Y, method="ols", constraint=name))) < 0.5


@pytest.mark.parametrize("unit", [1e-8, 1e9])
def test_a_coefficient_on_its_bound_is_exact_in_any_units_and_has_no_standard_error(unit):
    result = fit(table_of(X, Y * unit), method="ols", constraint="nonneg")
    assert result["coefficients"][2]["estimate"] == 0 and result["coefficients"][2]["std_error"] is None
    assert np.allclose(column(result)[[0, 1, 3]], unit * theta(X[:, [0, 2]], Y, method="ols"), rtol=1e-7, atol=0)


def test_sup_holds_on_every_row_of_a_large_table():
    table = table_of(*problem(30_000))
    assert np.abs(robreg.fit(table, constraint="sup<=5").predict(table)).max() == pytest.approx(5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraint": ["x0>=2", "l2<=1"]}, "empty"),
        ({"constraint": "x9>=2"}, "no term"),
        ({"constraint": "l2>=2"}, "not convex"),
        ({"method": "hubber"}, "Did you mean 'huber'"),
        ({"target": "yy"}, "no column 'yy'"),
        ({"method": "ols", "lam": 1}, "--lambda does not apply to ols"),
        ({"method": "mm", "tau": 0.5}, "--tau does not apply"),
        ({"method": "ridge", "penalty": "l1"}, "--penalty does not apply"),
        ({"penalty": "l1"}, "needs --lambda"),
        ({"lam": -1}, "--lambda"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"alpha": float("nan")}, "positive"),
        ({"formula": "y ~ x0", "target": "y"}, "--formula"),
        ({"features": "x0,y", "target": "y"}, "is the target"),
        ({"method": "projection"}, "--input-law"),
        ({"memory_limit": "lots"}, "500MB"),
        ({"lamda": 1}, "Did you mean 'lam'"),
    ],
)
def test_wrong_usage(options, message):
    with pytest.raises(robreg.UsageError, match=message):
        fit(table_of(X, Y), **options)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"x": [1, 2, 3], "y": [5, 5, 5]}, {}, "constant"),
        ({"a": [1, 2], "b": [3, 1], "y": [1, 2]}, {}, "Too few rows: 2 for 3.*ridge"),
        ({"x": [1, 1, 1], "y": [1, 2, 3]}, {}, "No feature varies"),
        ({"x": [1, 2, 3], "y": ["a", "b", "a"]}, {}, "must hold numbers"),
        ({"x": [1, 2, 3], "y": [1, 2]}, {}, "Cannot read"),
        ({"x": [1, 2, 3], "w": [1, -1, 1], "y": [1, 2, 4]}, {"weights": "w"}, "Row 2"),
        ({"x": [1, 2, 3], "w": [1, 1.5, 1], "y": [1, 2, 4]}, {"counts": "w"}, "whole number"),
    ],
)
def test_unusable_data(table, options, message):
    with pytest.raises(robreg.DataError, match=message):
        fit(table, **options)


@pytest.mark.parametrize("count", [3, 320])
def test_each_group_gets_the_fit_it_would_get_alone(tmp_path, count):
    x, y = problem(30 * count + 1, 1)
    group = np.r_[np.arange(30 * count) % count, -1]
    table = table_of(x, y + group * x[:, 0], g=group)
    robreg.fit(table, by="g").save(tmp_path / "model.json")
    model = robreg.load(tmp_path / "model.json")
    failed, *groups = model.to_dict()["groups"]
    assert (failed["group"], failed["status"]) == ({"g": "-1"}, "failed") and "Too few rows" in failed["reason"]
    with pytest.warns(UserWarning, match="a group that has no fit"):
        predictions = model.predict(table)
    for k in (0, count - 1):
        alone = theta(x[group == k], table["y"][group == k])
        assert groups[k]["group"] == {"g": str(k)} and np.allclose(column(groups[k]), alone)
        assert np.allclose(predictions[group == k], with_ones(x[group == k]) @ alone)
    assert np.isnan(predictions[-1])
