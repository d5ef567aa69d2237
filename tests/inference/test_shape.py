import numpy as np
import pytest

import robreg

X = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]
LINE = {"x": X, "y": [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68]}
CURVE = {"x": X, "y": [9.14, 8.14, 8.74, 8.77, 9.26, 8.10, 6.13, 3.10, 9.13, 7.26, 4.74]}
LONE = {"x": [8] * 7 + [19] + [8] * 3, "y": [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89]}


def codes(table, **options):
    return robreg.fit(table, **options).to_dict()["warning_codes"]


@pytest.mark.parametrize("method", ["ols", "truncated", "huber"])
@pytest.mark.parametrize(("table", "expected"), [(LINE, []), (CURVE, ["curvature"]), (LONE, ["leverage"])])
def test_anscombes_tables_are_told_apart(table, expected, method):
    assert codes(table, method=method) == expected


def test_a_curve_is_named_and_the_advice_ends_the_warning():
    a, b, noise = np.random.default_rng(0).standard_normal((3, 300))
    table = {"a": a, "copy": a, "b": b, "y": a + b**2 + noise / 2}
    assert "poly(b, 2)" in " ".join(robreg.fit(table, method="ols").to_dict()["warnings"])
    assert codes(table, formula="y ~ a + poly(b, 2)", method="ols") == []


def test_the_tail_of_a_square_is_not_remote_but_a_slip_of_units_is():
    rng = np.random.default_rng(0)
    years = rng.gamma(2, 8, 4000).round()
    table = {"years": years, "squared": years**2, "y": years / 20 - years**2 / 1500 + rng.standard_normal(4000)}
    assert codes(table, method="ols") == []
    assert codes(table, formula="y ~ poly(years, 2)", method="ols") == []
    years[7] = 12_000
    assert "1 row of extreme leverage (8)" in " ".join(robreg.fit(table, method="ols").to_dict()["warnings"])


def test_a_dummy_for_one_row_is_meant():
    assert codes(LINE | {"strike": [1] + [0] * 10}, method="ols") == []


def test_small_clean_tables_seldom_get_a_warning():
    tables = np.random.default_rng(0).standard_normal((100, 3, 12))
    assert sum(bool(codes({"a": a, "b": b, "y": a + noise}, method="ols")) for a, b, noise in tables) <= 3


def test_one_stray_row_dominates_but_a_long_tail_does_not():
    stray = {"x": X, "y": [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73]}
    assert codes(stray, method="ols") == ["dominated"]
    x, noise = np.random.default_rng(0).standard_normal((2, 3000))
    assert codes({"x": x, "y": x + np.exp(noise)}, method="ols") == []
