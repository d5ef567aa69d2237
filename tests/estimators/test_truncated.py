import numpy as np
import pytest
from helpers import SAMPLES, column, fit, heavy, problem, skewed, table_of, theta, with_ones
from populations import draw, excess_risk
from scipy.optimize import minimize

import robreg
from robreg.estimators.truncated.anchor import catoni_level
from robreg.estimators.truncated.valley import cuts, histogram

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
    played, kept = result["truncation"], np.delete(np.arange(n), np.array(result["truncation"]["set_aside"]) - 1)
    value, unit = brute_value(column(result), x[kept], y[kept], played["alpha"]), 0.3 / played["alpha"] * 2 / n
    assert value < 4 * unit and played["game_value"] == pytest.approx(value, abs=0.1 * unit, rel=0.15)


@pytest.mark.parametrize(
    ("scenario", "most"),
    [
        *[(name, 1.25) for name in ("normal", "curved", "student 2.5", "two scales", "counts", "85% zero", "costs")],
        *[(name, 1.25) for name in ("scattered 8%", "near shift 10%", "far shift 35%", "code 25%", "units in x 3%")],
        *[(name, 0.6) for name in ("lognormal", "left tail", "near x 8%", "code in x 20%", "skewed, typos 2%")],
    ],
)
def test_the_default_is_close_to_the_best_specialist(scenario, most):
    samples = [draw(scenario, 600, 5, repetition) for repetition in range(40)]
    ours, *others = (
        np.mean([excess_risk(scenario, 5, theta(x, y, method=method)) for x, y in samples])
        for method in ("truncated", "ols", "huber", "mm")
    )
    assert ours < most * min(others)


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


@pytest.mark.parametrize("law", ["lognormal", "pareto", "standard_t", "poisson"])
def test_a_genuine_tail_has_no_valley_and_a_cluster_has(law):
    size = np.abs(getattr(np.random.default_rng(0), law)(*{"lognormal": (0, 2)}.get(law, (2,)), size=100_000)) * 1.0
    step = float(law == "poisson")
    assert cuts(histogram(size, np.ones(100_000)), 1e5, step) == []
    top, size[:500] = np.sort(size)[-10], 1e6
    assert top < cuts(histogram(size, np.ones(100_000)), 1e5, step)[0] < 1e6


def test_catoni_level_solves_its_equation():
    r = np.random.default_rng(0).standard_cauchy(200)
    tau = catoni_level(r, np.ones(200), r @ r, 4)
    assert np.minimum(r * r, tau * tau).sum() == pytest.approx(4 * tau * tau)


RNG = np.random.default_rng(5)
X, NOISE, UNIFORM = RNG.standard_normal(30_000), RNG.standard_normal(30_000), RNG.random(30_000)
RARE = np.r_[1 + np.arange(200) // 10, np.zeros(29_800, int)]
SPARSE = RNG.lognormal(size=30_000) * (UNIFORM < 0.1)
GENUINE = {
    "noisy rare levels": ({"x": X, "g": RARE.astype(str) + "th level", "y": X + NOISE * np.where(RARE, 30, 1)}, {}),
    "a bend": ({"x": UNIFORM, "y": 100 * np.maximum(UNIFORM - 0.8, 0) + NOISE}, {}),
    "a mostly zero predictor": ({"x": SPARSE, "y": 100 * SPARSE * RNG.gamma(4, 0.25, 30_000) + NOISE}, {}),
    "weights that are sizes": ({"x": X, "w": np.where(UNIFORM < 0.1, 1000, 1), "y": X + NOISE}, {"weights": "w"}),
}


@pytest.mark.parametrize("name", GENUINE)
@pytest.mark.parametrize("n", [2000, 30_000])
def test_what_the_predictors_explain_is_no_error(name, n):
    table, options = {column: values[:n] for column, values in GENUINE[name][0].items()}, GENUINE[name][1]
    ours, plain = fit(table, **options), fit(table, method="ols", **options)
    assert ours["truncation"]["set_aside_count"] <= 5
    assert np.abs((column(ours) - column(plain)) / column(plain, "std_error")).max() < 3
    assert np.median(column(ours, "std_error") / column(plain, "std_error")) > 0.6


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
