"""One table for each rule of the default's screen, which the screen gets wrong without that rule."""

import numpy as np
import pytest
from helpers import column, fit, problem, table_of

from robreg.estimators.truncated.valley import valleys


def set_aside(table, **options):
    found = fit(table, **options)["truncation"]
    return (
        sorted(row - 1 for row in found["set_aside"]) if found["set_aside_count"] < 1000 else found["set_aside_count"]
    )


def draws(n, seed=0):
    """A predictor, another, noise, and a uniform number for each row."""
    rng = np.random.default_rng(seed)
    return *rng.standard_normal((3, n)), rng.random(n)


@pytest.mark.parametrize("law", ["lognormal", "pareto", "standard_t", "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_a_genuine_tail_has_no_valley_and_a_cluster_has(law, seed):
    size = np.abs(getattr(np.random.default_rng(seed), law)(*{"lognormal": (0, 2)}.get(law, (2,)), size=5000)) * 1.0
    assert valleys(size, np.ones(5000), 3.5, 1000) == []
    top, size[:50] = size[50:].max(), 1e6
    assert top < valleys(size, np.ones(5000), 3.5, 1000)[0].cut < 1e6


def spoilt(n, k, column, change, response=lambda x, z, e, u: 1 + 2 * x + z + e):
    x, z, e, u = draws(n)
    table = {"x": x, "z": z, "y": response(x, z, e, u)}
    table[column][:k] = change(table[column][:k], u[:k])
    return table, k


def claims(x, z, e, u):
    return np.exp(e) * (u < 0.2)


ERRORS = {
    "one code": spoilt(500, 1, "y", lambda y, u: 9999),
    "a fifth of the rows are codes": spoilt(500, 100, "y", lambda y, u: -999),
    "a third are": spoilt(500, 170, "y", lambda y, u: 9999),
    "more codes than claims": spoilt(500, 110, "y", lambda y, u: 9999, claims),
    "a predictor in other units": spoilt(500, 10, "x", lambda x, u: 1000 * (1 + u)),
    "a code in a predictor that has no effect": spoilt(500, 10, "z", lambda z, u: -999, lambda x, z, e, u: x + e),
    "a code in a predictor of claims": spoilt(500, 10, "x", lambda x, u: -999, claims),
    "far only from the fit": spoilt(500, 20, "y", lambda y, u: y + 20, lambda x, z, e, u: 30 * x + e),
    "off an exact fit": spoilt(200, 10, "y", lambda y, u: y + 0.5, lambda x, z, e, u: x + z),
    "too rare for the sample": spoilt(200_000, 2, "x", lambda x, u: 1e6),
    "too rare for the sample, in the response": spoilt(200_000, 2, "y", lambda y, u: 1e4),
}


@pytest.mark.parametrize("name", ERRORS)
def test_errors_are_set_aside(name):
    table, count = ERRORS[name]
    assert set_aside(table) == list(range(count))


def test_garbage_that_reaches_into_the_bulk_is_mostly_set_aside():
    table, count = spoilt(1000, 50, "y", lambda y, u: 200 * (u - 0.5))
    assert set(np.flatnonzero(np.abs(table["y"]) > 30)) <= set(set_aside(table)) <= set(range(count))


def test_wrong_units_in_a_very_wide_response_are_mostly_set_aside():
    table, count = spoilt(1000, 50, "y", lambda y, u: 1000 * y, lambda x, z, e, u: np.exp(1.7 * e))
    found = set_aside(table)
    assert len(set(found) & set(range(count))) >= 35 and len(found) < 60


def test_a_cluster_of_bad_leverage_needs_another_predictor_to_show_that_it_is_scattered():
    x, z, e, _ = draws(500)
    moved = np.arange(500) < 90
    assert set_aside({"x": x + 10 * moved, "z": z, "y": x + e - 30 * moved}) == list(range(90))
    assert set_aside({"x": x + 10 * moved, "y": x + e - 30 * moved}) == []


def test_a_handful_in_a_small_table_need_not_be_scattered():
    x, _, e, _ = draws(45)
    x, giants = np.sort(x), np.arange(45) < 4
    assert set_aside({"x": x - 4 * giants, "y": 2 * x + 0.5 * e + 6 * giants}) == [0, 1, 2, 3]


def test_an_error_in_every_column_at_once():
    x, y = problem(300)
    x[:2], y[:2] = 9999, 9999
    assert set_aside(table_of(x, y)) == [0, 1]


def genuine(n):
    x, z, e, u = draws(n)
    rare = np.r_[1 + np.arange(200) // 10, np.zeros(n - 200, int)]
    sparse = np.exp(x) * (u < 0.1)
    size = np.exp(x) * np.where(np.arange(n) < 2, 300 / np.exp(x), 1)
    firm = np.arange(n) // 10
    return {
        "noisy rare levels": ({"x": x, "g": rare.astype(str) + "th", "y": x + e * np.where(rare, 30, 1)}, {}),
        "a bend": ({"x": u, "y": 100 * np.maximum(u - 0.8, 0) + e}, {}),
        "a burst in the middle of a range": ({"x": u, "y": 30 * (np.abs(u - 0.5) < 0.04) + e}, {}),
        "a noisy end": ({"x": u, "z": z, "y": e + 25 * np.sign(x) * (u > 0.9) * (np.arange(n) % 5 == 0)}, {}),
        "a mostly zero predictor": ({"x": sparse, "y": 100 * sparse * np.exp(0.4 * z) + e}, {}),
        "weights that are sizes": ({"x": x, "w": np.where(u < 0.1, 1000, 1), "y": x + e}, {"weights": "w"}),
        "giants that the others predict": ({"x": size, "y": size**1.03 * np.exp(0.01 * e)}, {}),
        "a third of the rows far off": ({"x": x, "y": x + e + 50 * (u < 0.33)}, {}),
        "most rows exactly on a line": ({"x": x, "y": x + np.exp(z) * (u < 0.2)}, {}),
        "zeros beside values that are all far from zero": ({"x": x, "y": (u > 0.2) * (5 + np.tanh(e))}, {}),
        "claims": ({"x": x, "y": claims(x, z, e, u)}, {}),
        "a few tiny claims": ({"x": x, "y": np.where(u < 0.1, 1 + u, 0) + 0.001 * (np.arange(n) < 2)}, {}),
        "a cluster with a large effect": ({"x": x, "f": firm, "y": x + e + 25 * (firm < 3)}, {"cluster": "f"}),
    }


@pytest.mark.parametrize("name", genuine(300))
@pytest.mark.parametrize("n", [2000, 30_000])
def test_structure_is_kept(name, n):
    table, options = genuine(n)[name]
    ours, plain = fit(table, **options), fit(table, method="ols", **options)
    assert ours["truncation"]["set_aside_count"] == 0
    assert np.abs((column(ours) - column(plain)) / column(plain, "std_error")).max() < 3


def test_a_broken_cluster_is_set_aside():
    x, _, e, _ = draws(500)
    firm = np.arange(500) // 10
    assert set_aside({"x": x, "f": firm, "y": np.where(firm, x + e, 9999)}, cluster="f") == list(range(10))


@pytest.mark.parametrize("seed", range(4))
def test_copies_are_no_more_evidence_than_the_row_itself(seed):
    x, y = problem(150, 2, seed, noise=lambda rng, n: rng.lognormal(0, 1.5, n))
    copied = fit(table_of(np.repeat(x, 20, 0), np.repeat(y, 20)))["truncation"]["set_aside_count"]
    assert (
        copied
        == 20 * len(set_aside(table_of(x, y, k=np.full(150, 20)), counts="k"))
        == 20 * len(set_aside(table_of(x, y)))
    )


def test_the_long_side_of_a_small_skewed_table_is_seldom_cut():
    tables = (table_of(*problem(40, 1, seed, noise=lambda rng, n: rng.lognormal(0, 1, n))) for seed in range(100))
    assert np.mean([len(set_aside(table)) > 0 for table in tables]) <= 0.12


def test_the_output_says_why_and_what_changed():
    x, z, e, _ = draws(500)
    y = 1 + x + e
    y[:12], z[20:23] = 9999, 1000 * z[20:23]
    result = fit({"x": x, "z": z, "y": y})
    predictor, response = result["truncation"]["reasons"]
    assert response == "12 rows have y = 9999" and predictor.startswith("z is about")
    assert np.allclose(result["least_squares"], np.linalg.lstsq(np.c_[np.ones(500), x, z], y)[0])
    assert "least_squares" not in fit({"x": x, "y": x + e})


def test_a_kept_group_that_fits_badly_is_described():
    _, z, e, u = draws(1000)
    (note,) = fit({"age": 200 * u, "z": z, "y": e + 3 * np.maximum(200 * u - 180, 0)})["notes"]
    assert "age ≥ 19" in note and "bs(age)" in note


def wide_tail(seed, n=300, sigma=2.0):
    return table_of(*problem(n, 1, seed, noise=lambda rng, n: rng.lognormal(0, sigma, n)))


def test_a_wide_tail_is_seldom_cut():
    assert np.mean([len(set_aside(wide_tail(seed))) > 0 for seed in range(60)]) <= 0.05


def test_two_giants_in_a_panel_of_countries_are_kept():
    sizes = np.r_[np.exp(2 * np.sort(draws(98)[0])), 0, 0]
    sizes[-2:] = 4.5 * sizes.max()
    year = np.repeat(np.arange(10.0), 100)
    assert set_aside({"year": year, "y": np.tile(sizes, 10) * (1 + year / 100)}) == []


def test_a_second_series_of_moderate_size_in_a_predictor_is_kept():
    x, _, e, u = draws(500)
    assert set_aside({"x": np.where(u < 0.05, 12 + u, x / 3), "y": e}) == []


def test_a_common_far_value_of_a_predictor_that_the_others_cannot_fault_is_kept():
    x, _, e, u = draws(500)
    assert set_aside({"x": np.where(u < 0.15, 1000, x), "y": e}) == []


def test_a_predictor_in_other_units_is_found_beside_its_own_powers():
    table, count = spoilt(500, 10, "x", lambda x, u: 1000 * (1 + u))
    assert set_aside(table, formula="y ~ poly(x, 3) + z") == list(range(count))


def test_a_sparse_column_with_a_few_tiny_values_is_kept():
    x, z, _, u = draws(1000)
    y = np.where(u < 0.012, np.exp(2 * np.abs(z)), 0)
    y[np.flatnonzero(y == 0)[:8]] = 0.05
    assert set_aside({"x": x, "y": y}) == []


def test_a_run_of_errors_in_a_short_series():
    year, noise = np.arange(24.0), 0.1 * draws(24)[2]
    assert set_aside({"year": year, "y": year / 10 + noise + 12 * (np.abs(year - 17) <= 2.5 + (year < 17))}) == [
        *range(14, 20)
    ]


def test_a_small_table_keeps_a_second_series_of_over_ten_rows():
    x = np.linspace(0, 1, 75)
    assert set_aside({"x": x, "y": draws(75)[2] + 12 * (np.abs(x - 0.5) < 0.1)}) == []


def test_errors_that_happen_to_lie_at_one_end_are_set_aside_if_they_are_far_enough():
    x, _, e, _ = draws(1000)
    x, wrong = np.sort(x), np.arange(0, 100, 10)
    e[wrong] += 1e4
    assert set_aside({"x": x, "y": x + e}) == list(wrong)


def test_far_residuals_beyond_a_long_tail_of_residuals_are_kept():
    x, z, e, u = draws(1000)
    noise = np.where(u < 0.2, 15 * np.tanh(z), e) + 70 * (np.arange(1000) < 8)
    assert set_aside({"x": x, "y": 100 * x + noise}) == []


def test_giants_at_the_end_of_a_skewed_predictor_are_kept():
    x, z, e, _ = draws(500)
    size, giants = np.exp(x), np.arange(500) < 10
    assert set_aside({"x": np.where(giants, 60 + z, size), "z": z, "y": np.where(giants, 20, size) + e}) == []


def test_a_small_table_needs_a_narrower_valley_but_only_beside_light_tails():
    x = np.linspace(0, 1, 60)
    noise = np.tile([-1, 1, 0.3, -0.3, -0.6, 0.6], 10)
    run = (np.arange(60) >= 30) & (np.arange(60) < 36)
    assert set_aside({"x": x, "y": 9 * x + np.where(run, 3.55, noise)}) == list(range(30, 36))
    noise[[3, 9, 45, 51]] = 2, -3, -4, 5
    assert set_aside({"x": x, "y": 9 * x + np.where(np.abs(x - 0.55) < 0.08, 30, noise)}) == []
