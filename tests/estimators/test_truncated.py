import numpy as np
import pytest
import statsmodels.api as sm
from helpers import SAMPLES, column, fit, heavy, problem, skewed, table_of, theta, with_ones
from populations import draw, excess_risk
from scipy import stats
from scipy.optimize import minimize

import robreg
from robreg.design.block import Block
from robreg.design.problem import in_memory
from robreg.estimators.truncated import game as games
from robreg.estimators.truncated import shrinkage
from robreg.estimators.truncated.game import Game
from robreg.estimators.truncated.shrinkage import winsorised_fit
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import catoni_level

GRID = np.array([[r * np.cos(a), r * np.sin(a)] for r in np.geomspace(1e-3, 20, 90) for a in np.arange(0, 6.28, 0.05)])


def brute_value(t, x, y, alpha, lam=0, lowest_slope=-np.inf):
    """V(θ) for a line, with the challengers on a polar grid."""
    rivals = t + GRID
    rivals[:, 1] = np.maximum(rivals[:, 1], lowest_slope)
    gain = np.clip(alpha * ((y - with_ones(x) @ t) ** 2 - (y - rivals @ with_ones(x).T) ** 2), -1, 1)
    psi = -np.sign(gain) * np.log(1 - np.abs(gain) + gain**2 / 2)
    return max(0, (psi.mean(1) / alpha + lam * (t[1] ** 2 - rivals[:, 1] ** 2)).max())


@pytest.mark.parametrize(
    ("alpha", "errors", "lam", "lowest"),
    [(0.1, 0, 0, -9), (0.02, 0.1, 0, -9), (0.4, 0.2, 0, -9), (0.1, 0.1, 0.5, -9), (0.1, 0.1, 0, 1.5)],
)
def test_alpha_solves_the_game(alpha, errors, lam, lowest):
    x, y = problem(30, 1, errors=errors)
    result = fit(table_of(x, y), alpha=alpha, lam=lam, standardize=False, constraint=f"x0>={lowest}")
    value = brute_value(column(result), x, y, alpha, lam, lowest)

    def constrained(t):
        return brute_value(np.array([t[0], max(t[1], lowest)]), x, y, alpha, lam, lowest)

    best = min(
        minimize(constrained, s, method="Nelder-Mead", options={"maxfev": 50}).fun for s in ([1.5, 1], column(result))
    )
    assert value <= best + 0.3 * 2 / 30
    assert result["truncation"]["game_value"] == pytest.approx(value, abs=0.01, rel=0.05)
    assert result["truncation"]["set_aside"] == []


def test_a_vanishing_alpha_gives_least_squares():
    x, y = problem(errors=0.05)
    assert np.allclose(theta(x, y, alpha=1e-9), theta(x, y, method="ols"), atol=0.02)


@pytest.mark.parametrize(("n", "noise"), [(60, heavy), (300, skewed), (4000, skewed)])
def test_the_default_nearly_solves_the_game_and_reports_its_value(n, noise):
    x, y = problem(n, 1, errors=0.1, noise=noise)
    result = fit(table_of(x, y))
    challenged, kept = result["truncation"], np.delete(np.arange(n), np.array(result["truncation"]["set_aside"]) - 1)
    value, unit = brute_value(column(result), x[kept], y[kept], challenged["alpha"]), 0.3 / challenged["alpha"] * 2 / n
    assert value < 4 * unit and challenged["game_value"] == pytest.approx(value, abs=0.1 * unit, rel=0.15)


@pytest.mark.parametrize(
    ("scenario", "most"),
    [
        *[(name, 1.25) for name in ("normal", "curved", "student 2.5", "counts", "85% zero", "costs")],
        *[(name, 1.25) for name in ("scattered 8%", "near x 8%", "units in x 3%")],
        *[(name, 0.6) for name in ("lognormal", "code in x 20%", "skewed, typos 2%")],
        ("left tail", 0.85),
        ("two scales", 1.6),  # a redescending loss does better there than any Huber fit
    ],
)
def test_the_default_is_close_to_the_best_specialist(scenario, most):
    samples = [draw(scenario, 600, 5, repetition) for repetition in range(24)]
    ours, *others = (
        np.mean([excess_risk(scenario, 5, theta(x, y, method=method)) for x, y in samples])
        for method in ("truncated", "ols", "huber", "mm")
    )
    assert ours < most * min(others)


def with_heavy_predictors(seed, n):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(1.5, (n, 1))
    return x, 1 + x[:, 0] + np.abs(x[:, 0]) ** 1.3 * 0.1 + rng.standard_t(3, n)


def distance_from_the_min_max(x, y):
    """V of the default's answer less the least V, both by brute force, in units of σ²D/n."""
    result = fit(table_of(x, y), keep_all=True)
    alpha = result["truncation"]["alpha"]
    value = brute_value(column(result), x, y, alpha)
    unit = 0.3 / alpha * 2 / len(y)
    if value > 4 * unit:
        value -= minimize(brute_value, column(result), (x, y, alpha), "Nelder-Mead", options={"maxfev": 40}).fun
    return value / unit


def test_the_game_is_played_where_the_shrunk_fit_is_too_far_from_the_min_max(monkeypatch):
    tables = [with_heavy_predictors(seed, 100) for seed in range(25)]
    assert max(distance_from_the_min_max(*table) for table in tables) < 4.3
    monkeypatch.setattr(games, "TOLERANCE", np.inf)
    assert any(distance_from_the_min_max(*table) > 6 for table in tables)


def test_the_answer_stops_at_the_edge_of_the_tolerance():
    x, y = problem(400, 1)
    rows = in_memory(Block.of(with_ones(x), y))
    game = Game(rows, 400, rows.gram, 0.3, Regulariser.none(2))
    best = np.linalg.lstsq(with_ones(x), y)[0]
    unit = 2 / 400

    def units_after(units):
        start = best + np.array([(units * unit) ** 0.5, 0])
        return brute_value(games.within_tolerance(game, start, best[None], unit).theta, x, y, 0.3) / unit

    assert units_after(3) == pytest.approx(3, abs=0.3) and 2.8 < units_after(8) < 4


@pytest.mark.parametrize("p", [1, 60])
def test_a_large_table_plays_its_rows_of_great_leverage_one_by_one(p):
    x, y = problem(20_000, p)
    x[0, 0], y[0] = x[0, 0] + 500, y[0] + 500
    tail = winsorised_fit(in_memory(Block.of(with_ones(x), y))).tail
    assert 1 in tail.row and 1000 < len(tail.y) < 2000


@pytest.mark.parametrize(("n", "clipped"), [(50, 3), (1000, 9)])
def test_the_anchor_clips_at_catonis_level(n, clipped):
    x, y = problem(n, noise=skewed)
    clip = winsorised_fit(in_memory(Block.of(with_ones(x), y))).clip
    squares = np.square(sm.OLS(y, with_ones(x)).fit().resid)
    assert np.minimum(squares, clip**2).sum() == pytest.approx(clipped * clip**2)


@pytest.mark.parametrize("noise", [heavy, skewed])
def test_the_interval_and_p_come_from_the_estimate_and_its_error(noise):
    x, y = problem(150, 2, noise=noise)
    table = table_of(x, y - 0.8 * x[:, 0])
    model = robreg.fit(table)
    (test,) = robreg.test(model, "x0")["tests"]
    law = stats.t(test["df_residual"])
    coefficient = model.to_dict()["coefficients"][1]
    estimate, error = coefficient["estimate"], coefficient["std_error"]
    for found in (coefficient, robreg.effects(model, table)["effects"][0], test):
        assert (found["estimate"], found["std_error"]) == pytest.approx((estimate, error))
        assert found["p_value"] == pytest.approx(2 * law.sf(abs(estimate) / error))
        if found is not test:
            assert (found["ci_low"], found["ci_high"]) == pytest.approx(estimate + error * np.array(law.interval(0.95)))


@pytest.mark.parametrize("uneven", [0, 0.4])
def test_under_symmetric_heavy_tails_the_error_is_the_estimates_own(uneven):
    results = []
    for seed in range(250):
        x, y = problem(300, 3, seed, noise=lambda rng, n: 0)
        results.append(fit(table_of(x, y + heavy(np.random.default_rng([seed, 1]), 300) * np.exp(uneven * x[:, 0]))))
    deviations = np.std([*map(column, results)], axis=0)[1:]
    errors = np.mean([column(result, "std_error") for result in results], axis=0)[1:]
    assert np.mean(errors / deviations) == pytest.approx(1, abs=0.15)
    assert np.mean(["least_squares" in result for result in results]) < 0.05


def test_under_light_tails_the_errors_are_hc3():
    x, y = problem(400, 8, noise=lambda rng, n: rng.choice([-1, 1], n))
    result = fit(table_of(x, y))
    assert np.allclose(column(result, "std_error"), sm.OLS(y, with_ones(x)).fit(cov_type="HC3").bse, rtol=0.004)


def test_skew_costs_degrees_of_freedom():
    x, y = problem(400, 1, noise=lambda rng, n: rng.exponential(size=n))
    model = robreg.fit(table_of(x, y))
    skewness = stats.skew(y - model.predict(table_of(x, y)))
    assert robreg.test(model, "x0")["tests"][0]["df_residual"] == pytest.approx(400 / (4 * skewness**2), rel=0.02)


@pytest.mark.parametrize("noise", [heavy, skewed])
@pytest.mark.parametrize(("n", "options"), [(300, {}), (20_000, {}), (8, {"lam": 0.5})])
def test_keep_all_changes_nothing_when_nothing_is_set_aside(noise, n, options):
    table = table_of(*problem(n, noise=noise))
    result = fit(table, **options)
    assert result["truncation"]["set_aside"] == []
    assert fit(table, keep_all=True, **options)["coefficients"] == result["coefficients"]


def test_many_columns_with_a_cluster_of_leverage():
    x, y = problem(1500, 100)
    x[:300, 0] += 10
    y[:300] -= 30
    result = fit(table_of(x, y))
    assert sorted(result["truncation"]["set_aside"]) == list(range(1, 301))
    assert np.sum((column(result) - np.r_[1, 1:101]) ** 2) < 0.15


def test_rows_set_aside_are_reported_and_keep_all_keeps_their_mean():
    x, y = problem(1000, errors=0.02)
    result = fit(table_of(x, y))
    assert sorted(result["truncation"]["set_aside"]) == list(range(1, 21))
    assert result["truncation"]["set_aside_share"] == pytest.approx(y[:20].sum() / y.sum())
    assert "--keep-all" in result["warnings"][0] and "total" in result["warnings"][1]
    kept = robreg.fit(table_of(x, y), keep_all=True)
    assert kept.predict(table_of(x, y)).sum() == pytest.approx(y.sum(), rel=0.02)


@pytest.mark.parametrize("name", ["doctor_visits", "seattle_rain"])
def test_real_skewed_tables_keep_their_total(name):
    model = robreg.fit(SAMPLES / f"{name}.csv")
    assert robreg.score(model, SAMPLES / f"{name}.csv")["total_ratio"] == pytest.approx(1, abs=0.03)


def test_catoni_level_solves_its_equation():
    r = np.random.default_rng(0).standard_cauchy(200)
    tau = catoni_level(r, np.ones(200), r @ r, 4)
    assert np.minimum(r * r, tau * tau).sum() == pytest.approx(4 * tau * tau)


RNG = np.random.default_rng(5)
NOISE, UNIFORM = RNG.standard_normal(30_000), RNG.random(30_000)


def test_with_few_rows_for_each_column_zeros_keep_their_mean_and_wild_predictors_are_screened():
    x, y = problem(150, 70)
    claims = table_of(x, np.exp(4 + NOISE[:150]) * (UNIFORM[:150] < 0.3))
    assert robreg.fit(claims, lam="auto").predict(claims).sum() == pytest.approx(claims["y"].sum(), rel=0.1)
    y, x[:3, 0] = 3 * x[:, 0] + NOISE[:150], 999
    result = fit(table_of(x, y), lam="auto", penalty="l1")
    assert sorted(result["truncation"]["set_aside"]) == [1, 2, 3] and column(result)[1] == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize("n", [300, 3000])
def test_a_very_wide_lognormal_is_not_cut_down(n):
    tables = (table_of(*problem(n, 2, seed, noise=lambda rng, n: rng.lognormal(0, 2, n))) for seed in range(20))
    assert np.mean([fit(table)["truncation"]["set_aside_count"] > n / 50 for table in tables]) <= 0.1


def errors_and_intervals(make, truth, repetitions):
    """The default's errors and those of least squares (repetitions, terms), and how often each interval holds."""
    tables = [make(np.random.default_rng(seed)) for seed in range(repetitions)]
    ours = [fit(table) for table in tables]
    held = [(column(r, "ci_low") <= truth) & (truth <= column(r, "ci_high")) for r in ours]
    plain = [column(fit(table, method="ols")) for table in tables]
    return np.array([*map(column, ours)]) - truth, np.array(plain) - truth, np.mean(held, 0)


def test_a_group_with_a_longer_tail_keeps_its_total_and_its_interval():
    def make(rng):
        men = np.arange(600) % 2
        sigma = np.where(men, 1.4, 0.7)
        return table_of(rng.standard_normal((600, 4)), rng.lognormal(-(sigma**2) / 2, sigma), men=men)

    ours, plain, held = errors_and_intervals(make, [1, 0, 0, 0, 0, 0], 100)
    assert abs(ours[:, 5].mean()) < 0.35 * plain[:, 5].std() and held.min() >= 0.88
    assert np.square(ours[:, 1:5]).mean() < 0.7 * np.square(plain[:, 1:5]).mean()


@pytest.mark.parametrize(("n", "least"), [(20, 0.8), (50, 0.88)])
def test_intervals_on_few_skewed_rows(n, least):
    def make(rng):
        x = rng.standard_normal((n, 1))
        return table_of(x, np.exp(0.3 * x[:, 0]) * rng.lognormal(-0.5, 1, n))

    assert errors_and_intervals(make, np.exp(0.045) * np.array([1, 0.3]), 200)[2].min() >= least


def test_skew_that_changes_sides_along_a_predictor_does_not_bias_its_slope():
    def slope(rng):
        x = rng.standard_normal((3000, 2))
        return theta(x, np.sign(x[:, 0]) * skewed(rng, 3000))[1]

    assert abs(np.mean([slope(np.random.default_rng(seed)) for seed in range(10)])) < 0.04


def test_light_noise_keeps_its_total_even_when_its_skew_is_too_slight_to_see():
    tables = (table_of(*problem(150, 1, seed, noise=lambda rng, n: rng.gamma(12, 1, n))) for seed in range(40))
    assert np.mean([np.isclose(robreg.fit(table).predict(table).sum(), table["y"].sum()) for table in tables]) > 0.7


def test_under_skew_the_bound_allows_for_a_bias_that_is_lost_in_the_noise(monkeypatch):
    table = table_of(*problem(500, 5, noise=skewed))
    bound = fit(table)["bounds"]["excess_risk"]
    monkeypatch.setattr(shrinkage, "HIDDEN_BIAS", 0)
    assert bound > 1.02 * fit(table)["bounds"]["excess_risk"]


def test_a_wide_fit_keeps_the_total_of_skewed_rows():
    x, _ = problem(90, 40)
    table = table_of(x, np.exp(1.5 * NOISE[:90]))
    assert robreg.fit(table, lam=1, keep_all=True).predict(table).sum() == pytest.approx(table["y"].sum(), rel=0.05)


def test_a_wide_fit_that_passes_through_its_rows_still_knows_their_noise():
    x, _ = problem(40, 300)
    model = robreg.fit(table_of(x, x @ np.ones(300) / 17), lam=1e-4)
    assert model.fits[0].rule.scale >= 2.9 * model.to_dict()["scale"]


def test_under_symmetric_tails_the_level_is_shrunk_too():
    ours, plain, _ = errors_and_intervals(lambda rng: table_of(*problem(300, 1, rng, noise=heavy)), [1, 1], 80)
    assert np.square(ours[:, 0]).mean() < 0.75 * np.square(plain[:, 0]).mean()


@pytest.mark.parametrize("seed", range(3))
def test_row_order_moves_a_large_skewed_fit_by_a_small_fraction_of_a_standard_error(seed):
    x, y = problem(40_000, 4, seed, errors=0.01, noise=skewed)
    result = fit(table_of(x, y))
    for order in (np.argsort(y), np.random.default_rng(seed).permutation(len(y))):
        assert np.abs((theta(x[order], y[order]) - column(result)) / column(result, "std_error")).max() < 0.4
