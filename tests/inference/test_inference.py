import numpy as np
import pytest
import statsmodels.api as sm
from helpers import column, fit, heavy, problem, skewed, table_of, theta, with_ones
from scipy import stats

import robreg
from robreg.inference import bounds, theory
from robreg.inference.covariance import student

TRUTH = np.array([1, 1, 2, 3])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"se": "classical"}, {}),
        ({"se": "hc1"}, {"cov_type": "HC1"}),
        ({"se": "hc3"}, {"cov_type": "HC3"}),
        ({"cluster": "c"}, {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(200) % 17}}),
    ],
)
def test_least_squares_inference_matches_statsmodels(ours, theirs):
    x, y = problem(noise=lambda rng, n: 20 * heavy(rng, n))
    w = np.random.default_rng(1).uniform(0.5, 2, 200)
    table = table_of(x, y, w=w, c=np.arange(200) % 17)
    result = fit(table, method="ols", features="x0,x1,x2", weights="w", confidence=0.9, **ours)
    peer = sm.OLS(y * np.sqrt(w), with_ones(x) * np.sqrt(w)[:, None]).fit(use_t=True, **theirs)
    assert np.allclose(column(result, "std_error"), peer.bse)
    assert np.allclose(column(result, "p_value"), peer.pvalues)
    assert np.allclose(column(result, "ci_low"), peer.conf_int(0.1)[:, 0])
    assert result["empirical_risk"] == pytest.approx(np.average((y - with_ones(x) @ peer.params) ** 2, weights=w))


def simulate(method, noise, uneven=False, repetitions=120):
    """How often the intervals and the bound hold."""
    held = []
    for seed in range(repetitions):
        x, y = problem(250, seed=seed, noise=noise)
        y = y + (y - with_ones(x) @ TRUTH) * (np.exp(0.4 * x[:, 0]) - 1) * uneven
        result = fit(table_of(x, y), method=method)
        inside = (column(result, "ci_low") <= TRUTH) & (column(result, "ci_high") >= TRUTH)
        if result["bounds"]["excess_risk"] is not None:  # or else an interval is withheld
            held.append([inside.mean(), np.sum((column(result) - TRUTH) ** 2) <= result["bounds"]["excess_risk"]])
    assert len(held) > 0.8 * repetitions
    return np.mean(held, 0)


@pytest.mark.parametrize(
    ("method", "noise", "uneven"),
    [
        *[("truncated", noise, uneven) for noise in (heavy, skewed) for uneven in (False, True)],
        *[(method, heavy, True) for method in ("ols", "huber", "mm", "lts", "quantile")],
    ],
)
def test_intervals_and_bounds_cover(method, noise, uneven):
    intervals, bound = simulate(method, noise, uneven)
    assert 0.915 <= intervals <= 0.99 and bound >= 0.95


@pytest.mark.parametrize("method", ["ridge", "lasso"])
@pytest.mark.parametrize(("n", "lam"), [(100, "auto"), (100, 2), (8, 0.5)])
def test_penalised_bounds_include_the_bias(method, n, lam):
    results = [fit(table_of(*problem(n, 9, seed)), method=method, lam=lam) for seed in range(30)]
    assert np.mean([np.sum((column(r) - np.r_[1, 1:10]) ** 2) <= r["bounds"]["excess_risk"] for r in results]) >= 0.9


@pytest.mark.parametrize("method", ["truncated", "huber", "quantile"])
def test_clusters_of_copies_count_once(method):
    x, y = problem(300)
    once = fit(table_of(x, y), method=method)
    copied = fit(table_of(np.tile(x, (5, 1)), np.tile(y, 5), c=np.tile(np.arange(300), 5)), method=method, cluster="c")
    assert np.mean(column(copied, "std_error") / column(once, "std_error")) == pytest.approx(1, abs=0.3)  # not 1/√5


def test_laurent_massart_lies_above_the_chi_squared_quantile():
    for k in (1, 5, 100):
        assert 1 < bounds.laurent_massart(np.ones(k), 0.95) / stats.chi2.ppf(0.95, k) < 2.8


def test_constants_of_gaussian_data():
    x, y = problem(10_000, noise=lambda rng, n: 2 * rng.standard_normal(n))
    found = fit(table_of(x * [0.5, 1, 3], y), bounds=True)["bounds"]
    kappa = np.sqrt(4**2 + 2 * 3) / 4  # ‖φ‖² is 1 + χ²₃
    want = {"sigma": 2, "chi": 3**0.5, "kappa": kappa, "kappa_prime": 3**0.5, "D": 4, "q_min": 0.25, "q_max": 9}
    assert found["constants"].pop("T") is None
    assert found["constants"] == pytest.approx(want, rel=0.05)
    assert found["expected_excess_risk"] == pytest.approx(4 * 4 / 10_000, rel=0.1)


def test_chi_finds_a_heavy_direction_that_is_no_axis():
    rng = np.random.default_rng(0)
    z = np.c_[rng.choice([0, -2, 2], 9000, p=[0.75, 0.125, 0.125]), rng.uniform(-1, 1, 9000)]  # kurtosis 4 and 1.8
    found = fit(table_of(z @ [[1, 1], [1, -1]], rng.standard_normal(9000)), method="ols", intercept=False, bounds=True)
    assert found["bounds"]["constants"]["chi"] == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize("constraint", ["l2<=2", "l1<=2", "simplex", "nonneg"])
def test_the_diameter_of_a_region(constraint):
    x, y = problem()
    x = x * [1, 2, 3]
    q = x.T @ x / 200 + 0.5 * np.eye(3)
    edges = q.diagonal()[:, None] + q.diagonal() - 2 * q
    want = {"l2<=2": 4 * np.linalg.eigvalsh(q)[-1] ** 0.5, "l1<=2": 4 * q.max() ** 0.5, "simplex": edges.max() ** 0.5}
    options = {"lam": 0.5, "standardize": False, "intercept": False, "bounds": True, "constraint": constraint}
    found = fit(table_of(x, y), **options)["bounds"]["constants"]["T"]
    assert found == (pytest.approx(want[constraint], rel=1e-4) if constraint in want else None)


def test_the_theorems_are_their_formulas():
    x, y = problem()
    result = fit(table_of(x, y), method="ridge", lam=0.3, standardize=False, intercept=False, bounds=True, sigma=2)
    found, q, best = result["bounds"], x.T @ x / 200, np.linalg.lstsq(x, y)[0]
    dimension, factor = np.trace(np.linalg.solve(q + 0.3 * np.eye(3), q)), 1 + (x * x).sum(1).max() / (0.3 * 200)
    ridge = np.linalg.solve(q + 0.3 * np.eye(3), q @ best)
    assert result["effective_dimension"] == pytest.approx(dimension) == found["constants"]["D"]
    assert found["theorem_1"]["bias"] == pytest.approx(
        factor**2 * ((ridge - best) @ q @ (ridge - best) + 0.3 * ridge @ ridge)
    )
    assert found["theorem_1"]["variance"] == pytest.approx(factor * 4 * dimension / 200)
    assert [found["lemma_2"]["low"], found["lemma_2"]["high"]] == pytest.approx([dimension, factor * dimension])
    assert found["fixed_design"]["value"] == pytest.approx(4 * 3 / 200)


@pytest.mark.parametrize("lam", [0.02, 0.5])
def test_theorem_1_with_the_true_quantities_lies_above_the_mean_excess_risk(lam):
    rng, sd, best = np.random.default_rng(0), np.array([1, 0.5, 0.2, 0.1]), np.array([0.3, -0.3, 1, 1])
    excess, traces = [], []
    for _ in range(150):
        x = rng.choice([-1, 1], (40, 4)) * sd
        got = theta(x, x @ best + rng.standard_normal(40), method="ridge", lam=lam, standardize=False, intercept=False)
        excess.append(np.sum(((got - best) * sd) ** 2))
        traces.append(np.trace(np.linalg.solve(x.T @ x / 40 + lam * np.eye(4), np.diag(sd**2))))
    assert np.mean(excess) < sum(theory.theorem_1(sd**2, best, lam, sd @ sd, 1, 40)) < 6 * np.mean(excess)
    low, high = theory.lemma_2(sd**2, lam, sd @ sd, 40)
    assert low < np.mean(traces) < high


def test_assumptions_are_doubted_when_they_fail_and_sigma_bounds_the_greatest_variance():
    x, y = problem(3000)
    met, bent, fanned = (
        fit(table_of(x, response), method="ridge", lam=0.01, bounds=True)["bounds"]
        for response in (y, y + y**2 / 5, y + 3 * (x[:, 0] > 1) * np.random.default_rng(1).standard_normal(3000))
    )
    assert (
        all(a["looks_met"] for a in met["theorem_1"]["assumptions"])
        and not bent["theorem_1"]["assumptions"][0]["looks_met"]
    )
    assert fanned["noise_bound"] == pytest.approx(10**0.5, rel=0.15) and fanned["constants"]["sigma"] < 2


def test_sigma_and_confidence_move_the_bound():
    table = table_of(*problem())
    plain, surer, noisier = (
        fit(table, **o)["bounds"]["excess_risk"] for o in ({}, {"confidence": 0.999}, {"sigma": 10})
    )
    assert plain < surer and noisier == pytest.approx(100 * plain, rel=0.4)


@pytest.mark.parametrize("method", ["truncated", "mm"])
def test_prediction_intervals_cover_in_every_third_of_skewed_uneven_data(method):
    x, y = problem(25_000, noise=skewed)
    y += (y - with_ones(x) @ TRUTH) * (np.exp(0.6 * x[:, 2]) - 1)
    model = robreg.fit(table_of(x[:3000], y[:3000]), method=method)
    prediction, lower, upper = model.predict(table_of(x[3000:], y[3000:]), interval=0.9).T
    inside = (lower <= y[3000:]) & (y[3000:] <= upper)
    thirds = np.array_split(np.argsort(prediction), 3)
    assert abs(inside.mean() - 0.9) < 0.02 and all(abs(inside[rows].mean() - 0.9) < 0.05 for rows in thirds)
    assert np.median(upper - prediction) > 1.5 * np.median(prediction - lower)
    assert np.median((upper - lower)[thirds[2]]) > 2 * np.median((upper - lower)[thirds[0]])


@pytest.mark.parametrize(
    ("method", "fault", "word"),
    [
        *[(method, "skew", "total") for method in ("huber", "mm", "lts", "quantile")],
        *[(method, "wild x", "leverage") for method in ("ols", "ridge", "huber", "quantile")],
        ("ols", "wild y", "dominate"),
        ("mm", "zeros", "Every slope is zero"),
    ],
)
def test_a_fit_that_may_mislead_says_so(method, fault, word):
    x, y = problem(300)
    y = {"skew": np.exp(y / 2), "wild y": y + 900 * (np.arange(300) == 5), "zeros": y * (np.arange(300) % 4 == 0)}.get(
        fault, y
    )
    x[:12, 0] += 999 * (fault == "wild x")
    assert word in " ".join(fit(table_of(x, y), method=method)["warnings"])


@pytest.mark.parametrize("method", ["truncated", "huber", "quantile"])
def test_standard_errors_follow_a_noisy_group(method):
    group, results = np.arange(1500) < 200, []
    for seed in range(40):
        x, noise = np.random.default_rng(seed).standard_normal((2, 1500))
        results.append(fit({"g": group * 1.0, "x": x, "y": noise * np.where(group, 20, 1)}, method=method))
    held = [abs(column(result)[1]) < 2 * column(result, "std_error")[1] for result in results]
    assert np.mean(held) >= 0.85


@pytest.mark.parametrize("degrees", [3, 200_001])
def test_intervals_and_p_values_are_students(degrees):
    reach, p_values = student(degrees, 0.9, np.array([0.5, 2]))
    assert [reach, *p_values] == pytest.approx(
        [stats.t.ppf(0.95, degrees), *2 * stats.t.sf([0.5, 2], degrees)], rel=1e-4
    )
