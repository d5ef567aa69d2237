"""Tables that the default's screen must get right. test_evidence.py shows that it needs each piece for that."""

import accidents
import numpy as np
import problems
import pytest
from helpers import column, fit, problem, skewed, table_of, theta, with_ones
from populations import draw
from scipy.special import expit

import robreg
from robreg.design.block import Block
from robreg.design.problem import in_memory
from robreg.estimators.screen.sample import mm_pilot
from robreg.estimators.screen.score import REASONS


def set_aside(table, **options):
    found = fit(table, **options)["truncation"]
    return (
        sorted(row - 1 for row in found["set_aside"]) if found["set_aside_count"] < 1000 else found["set_aside_count"]
    )


def draws(n, seed=0):
    """A predictor, another, noise, and a uniform number for each row."""
    rng = np.random.default_rng(seed)
    return *rng.standard_normal((3, n)), rng.random(n)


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


@pytest.mark.parametrize("seed", range(5))
def test_the_textbook_cluster_of_bad_leverage(seed):
    x, z, e, u = draws(200, seed)
    moved = np.arange(200) < 20
    table = {"x": np.where(moved, 3 + 0.3 * z, x), "y": np.where(moved, u - 3.5, 1 + 2 * x + e)}
    assert set_aside(table) == list(range(20))


@pytest.mark.parametrize("n", [40, 200, 2000])
@pytest.mark.parametrize("kind", sorted(set(accidents.TEXTBOOK), key=str), ids=lambda kind: kind.__name__)
def test_on_textbook_errors_it_is_as_good_as_mm(kind, n):
    risks = []
    for seed in range(7 if n < 1000 else 3):
        rng = np.random.default_rng([n, seed])
        x, y = problem(2 * n, 2, rng)
        line = problems.Problem("", "", x, y + 7)
        x, y, _ = accidents.spoilt(rng, line, x[:n], y[:n] + 7, kind, 0.1)
        risks.append([np.square(theta(x, y, method=method) - [8, 1, 2]).sum() for method in ("truncated", "mm")])
        if kind is accidents.second_line and "doubtful_rows" in fit(table_of(x, y))["warning_codes"]:
            risks.pop()  # where it branches off the first, it tapers like a tail
    ours, peer = np.median(risks, axis=0)
    assert ours < 2.5 * peer


@pytest.mark.parametrize("n", [60, 500, 20_000])
@pytest.mark.parametrize("share", [0.25, 0.35])
def test_many_errors_beside_a_clean_line(n, share):
    table, count = spoilt(n, round(share * n), "y", lambda y, u: y + 20)
    assert fit(table)["truncation"]["set_aside_count"] == count


def test_nothing_jumps_with_the_size_of_the_table():
    table, _ = spoilt(13_000, 12, "y", lambda y, u: y + 25)
    for n in (60, 79, 80, 81, 82, 120, 1199, 1201, 11_999, 12_001):
        assert set_aside({name: values[:n] for name, values in table.items()}) == list(range(12))


@pytest.mark.parametrize("seed", range(4))
def test_huge_typos_beside_lesser_ones_among_nearly_exact_rows(seed):
    x, z, e, _ = draws(50_000, seed)
    y = x + z + 1e-3 * e
    y[:30] += np.r_[1e4, -3e3, 500, np.geomspace(0.05, 1e-3, 27)]
    result = fit({"x": x, "z": z, "y": y})
    assert {1, 2, 3} <= set(result["truncation"]["set_aside"]) and result["truncation"]["set_aside_count"] < 100
    assert np.abs(column(result) - [0, 1, 1]).max() < 2e-5


def standards(seed, copies):
    level = np.repeat([2.0, 10, 40, 200, 1000, 4000], copies)
    return {"x": level, "y": 3 * level * (1 + 0.04 * draws(len(level), seed)[2])}


def test_noise_that_grows_with_the_level_is_genuine():
    assert np.mean([len(set_aside(standards(seed, 3 + seed % 3))) > 0 for seed in range(40)]) <= 0.05


def test_a_row_that_is_far_off_only_for_its_level_is_set_aside_by_the_saved_model_too(tmp_path):
    _, _, e, u = draws(600)
    x = 1 + 100 * u**3
    wrong = np.flatnonzero(x < 3)[:25]
    table = {"x": x, "y": x * (1 + 0.1 * e) + 12 * np.isin(np.arange(600), wrong)}
    robreg.fit(table).save(tmp_path / "model.json")
    rows = robreg.outliers(robreg.load(tmp_path / "model.json"), table)["rows"]
    assert sorted(row["row"] - 1 for row in rows if row["set_aside"]) == set_aside(table) == list(wrong)


@pytest.mark.parametrize(("n", "count"), [(9000, 18), (200_000, 15), (200_000, 400)])
@pytest.mark.parametrize("sigma", [0, 1])
def test_rare_events_are_genuine(n, count, sigma):
    for seed in range(3):
        x, _, e, _ = draws(n, seed)
        assert set_aside({"x": x, "y": np.exp(sigma * e) * (np.arange(n) < count)}) == []


@pytest.mark.parametrize(("n", "rate", "count"), [(300, 0.1, 30), (300, 0.03, 45), (200_000, 1e-4, 3)])
@pytest.mark.parametrize("code", [-999, 9999])
@pytest.mark.parametrize("sigma", [0, 0.7])
def test_codes_among_rare_events_are_set_aside(n, rate, count, code, sigma):
    table, _ = spoilt(n, count, "y", lambda y, u: code, lambda x, z, e, u: np.exp(sigma * e) * (u < rate))
    assert set_aside(table) == list(range(count))


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_a_code_in_a_predictor_costs_no_other_row_of_its_absorbed_level(rows):
    for seed in range(4):
        x, z, e, u = draws(600, seed)
        g = np.arange(600) // rows
        table = {"x": np.where(u < 0.05, -999, x), "g": g, "y": 4 * x + 5 * z[g] + e}
        assert set_aside(table, absorb="g") == list(np.flatnonzero(u < 0.05))


@pytest.mark.parametrize(("n", "most"), [(5, 6), (8, 2), (12, 2)])
def test_a_tiny_clean_table_seldom_loses_a_row(n, most):
    assert sum(bool(set_aside(table_of(*problem(n, 1, seed)))) for seed in range(100)) <= most


def test_a_sparse_column_with_no_intercept():
    assert column(fit({"x": np.eye(7)[4], "y": np.array([5, 4, 5, 3, 5, 1, 2.0])}, intercept=False)) == pytest.approx(5)


def test_a_cluster_that_is_set_aside_is_named_as_the_cause():
    table, _ = spoilt(40, 4, "y", lambda y, u: 9999)
    with pytest.raises(robreg.DataError, match="has one among the rows not set aside"):
        fit(table | {"k": np.arange(40) < 4}, cluster="k")


def test_a_light_second_line_beside_rows_that_count_for_many():
    _, _, e, u = draws(70)
    heavy = np.arange(70) < 25
    table = {"x": 10 * u, "k": np.where(heavy, 30, 1), "y": np.where(heavy, 30 * u, 45 - 10 * u) + 0.3 * e}
    assert column(fit(table, counts="k"))[1] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("options", [{"absorb": "g"}, {"formula": "y ~ x + cat(g)"}])
@pytest.mark.parametrize("rows", [2, 3, 6])
def test_levels_of_few_rows_do_not_make_errors_of_noise(rows, options):
    for seed in range(3):
        x, z, e, _ = draws(150 * rows, seed)
        g = np.arange(len(x)) % 150
        assert set_aside({"x": x, "g": g, "y": x + 3 * z[g] + e}, **options) == []


def test_an_offset_is_found_among_many_listed_levels():
    x, z, e, u = draws(2000)
    g = np.arange(2000) % 100
    table = {"x": x, "g": g, "y": 20 * x + 50 * z[g] + e + 15 * (u < 0.1)}
    assert set_aside(table, formula="y ~ x + cat(g)") == list(np.flatnonzero(u < 0.1))


def test_the_pilot_finds_a_line_among_errors_that_are_ordinary_in_every_column():
    def is_found(seed):
        x, y = problem(80, 3, seed, noise=lambda rng, n: 0.05 * rng.standard_normal(n))
        y[:30] = x[:30] @ [3, -2, 1] / 2
        return np.allclose(mm_pilot(in_memory(Block.of(with_ones(x), y))).theta, [1, 1, 2, 3], atol=0.1)

    assert sum(map(is_found, range(30))) >= 28


def test_an_offset_is_found_among_absorbed_effects_and_collinear_columns():
    x, z, e, _ = draws(3000)
    g = np.arange(3000) % 100
    table = {"x": x, "twice": 2 * x, "g": g, "y": 5 * x + 30 * z[g] + e + 10 * (np.arange(3000) < 200)}
    found = set_aside(table, absorb="g")
    assert set(range(200)) <= set(found) and len(found) < 205


@pytest.mark.parametrize("n", [120, 200])
def test_many_columns_do_not_make_errors_of_noise(n):
    assert [set_aside(table_of(*problem(n, 55, seed))) for seed in range(4)] == [[]] * 4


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
        "a mostly zero predictor": ({"x": sparse, "y": 100 * sparse * np.exp(0.4 * z) + e}, {}),
        "weights that are sizes": ({"x": x, "w": np.where(u < 0.1, 1000, 1), "y": x + e}, {"weights": "w"}),
        "giants that the others predict": ({"x": size, "y": size**1.03 * np.exp(0.01 * e)}, {}),
        "most rows exactly on a line": ({"x": x, "y": x + np.exp(z) * (u < 0.2)}, {}),
        "zeros beside values that are all far from zero": ({"x": x, "y": (u > 0.2) * (5 + np.tanh(e))}, {}),
        "delays": ({"x": x, "y": x + e - 6 * np.log(u / 0.2) * (u < 0.2)}, {}),
        "claims": ({"x": x, "y": claims(x, z, e, u)}, {}),
        "a few tiny claims": ({"x": x, "y": np.where(u < 0.1, 1 + u, 0) + 0.001 * (np.arange(n) < 2)}, {}),
        "clusters with a large effect": ({"x": x, "f": firm, "y": x + e + 9 * (firm < 3)}, {"cluster": "f"}),
    }


@pytest.mark.parametrize("name", genuine(300))
@pytest.mark.parametrize("n", [2000, 30_000])
def test_structure_is_kept(name, n):
    table, options = genuine(n)[name]
    ours, plain = fit(table, **options), fit(table, method="ols", **options)
    errors = np.maximum(column(ours, "std_error"), column(plain, "std_error"))
    assert ours["truncation"]["set_aside_count"] == 0
    assert np.abs((column(ours) - column(plain)) / errors).max() < 3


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


@pytest.mark.parametrize(("n", "most"), [(40, 0.2), (100, 0.05)])
def test_the_long_side_of_a_small_skewed_table_is_seldom_cut_and_at_no_cost_in_risk(n, most):
    tables = [table_of(*problem(n, 1, seed, noise=skewed)) for seed in range(100)]
    ours, plain = ([fit(table, method=method) for table in tables] for method in ("truncated", "ols"))
    assert np.mean([result["truncation"]["set_aside_count"] > 0 for result in ours]) <= most
    assert np.square([column(each) - 1 for each in ours]).sum() < np.square([column(each) - 1 for each in plain]).sum()


def test_the_output_says_why_and_what_changed():
    x, z, e, _ = draws(500)
    y = 1 + x + e
    y[:12], z[20:23] = 9999, 1000 * z[20:23]
    result = fit({"x": x, "z": z, "y": y})
    response, predictor = sorted(result["truncation"]["reasons"])
    assert response.startswith("12 rows have y = 9999, and ") and predictor.startswith("in 3 rows, ")
    for suspects in result["truncation"]["suspects"]:
        evidence = suspects["evidence"]
        assert suspects["probability"] == pytest.approx(expit(sum(evidence.values())), abs=0.01)
        assert suspects["reason"].endswith(REASONS[max(evidence, key=evidence.get)])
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


@pytest.mark.parametrize(("times", "options"), [(2, {}), (4.5, {"cluster": "country"})])
def test_two_giants_in_a_panel_of_countries_are_kept(times, options):
    sizes = np.r_[np.exp(2 * np.sort(draws(98)[0])), 0, 0]
    sizes[-2:] = times * sizes.max()
    year = np.repeat(np.arange(10.0), 100)
    table = {"year": year, "country": np.arange(1000) % 100, "y": np.tile(sizes, 10) * (1 + year / 100)}
    assert set_aside(table, features=["year"], **options) == []


def test_a_predictor_in_other_units_is_found_beside_its_own_powers():
    table, count = spoilt(500, 10, "x", lambda x, u: 1000 * (1 + u))
    assert set_aside(table, formula="y ~ poly(x, 3) + z") == list(range(count))


def test_a_sparse_column_with_a_few_tiny_values_is_kept():
    x, z, _, u = draws(1000)
    y = np.where(u < 0.012, np.exp(2 * np.abs(z)), 0)
    y[np.flatnonzero(y == 0)[:8]] = 0.05
    assert set_aside({"x": x, "y": y}) == []


@pytest.mark.parametrize(("n", "most"), [(200, 0.08), (1000, 0)])
def test_waits_that_start_from_a_clean_line_are_genuine(n, most):
    assert np.mean([bool(set_aside(table_of(*draw("delays", n, 4, seed)))) for seed in range(25)]) <= most


@pytest.mark.parametrize("law", ["lognormal", "pareto"])
def test_the_extremes_of_a_long_tail_in_a_large_table_are_genuine(law):
    for seed in range(4):
        noise = getattr(np.random.default_rng(seed), law)(*{"lognormal": (0, 1.5), "pareto": (2.5,)}[law], 200_000)
        assert set_aside({"x": draws(200_000, seed + 9)[0], "y": noise}) == []


def test_one_side_of_a_symmetric_tail_is_never_cut_alone():
    levels = [theta(*draw("two scales", 10_000, 10, seed))[0] for seed in range(9)]
    assert np.abs(np.subtract(levels, 3)).max() < 0.08


def test_a_run_of_errors_in_a_short_series():
    year, noise = np.arange(24.0), 0.1 * draws(24)[2]
    assert set_aside({"year": year, "y": year / 10 + noise + 12 * (np.abs(year - 17) <= 2.5 + (year < 17))}) == [
        *range(14, 20)
    ]


def test_errors_that_happen_to_lie_at_one_end_are_set_aside_if_they_are_far_enough():
    x, _, e, _ = draws(1000)
    x, wrong = np.sort(x), np.arange(0, 100, 10)
    e[wrong] += 1e4
    assert set_aside({"x": x, "y": x + e}) == list(wrong)
