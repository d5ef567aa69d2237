"""An interval holds, or is withheld with a reason."""

import numpy as np
import pytest
from helpers import fit, named, problem, table_of


def outcomes(make, term, truth, repetitions=100, **options):
    """The shares of samples in which the interval is given, and in which it is given and misses."""
    results = [fit(make(np.random.default_rng(seed)), **options) for seed in range(repetitions)]
    ends = np.array([[named(result, end)[term] for end in ("ci_low", "ci_high")] for result in results], float)
    for result, low in zip(results, ends[:, 0], strict=True):
        assert np.isfinite(low) or "No standard errors" in " ".join(result["warnings"] + result["notes"])
    return np.isfinite(ends[:, 0]).mean(), ((ends[:, 0] > truth) | (ends[:, 1] < truth)).mean()


@pytest.mark.parametrize(("n", "tau", "given"), [(60, 0.99, 0), (200, 0.01, 0), (150, 0.9, 1), (1000, 0.99, 1)])
def test_tail_quantiles(n, tau, given):
    def make(rng):
        x = rng.standard_normal(n)
        return {"x": x, "y": x + rng.lognormal(size=n)}

    found, missed = outcomes(make, "x", 1, method="quantile", tau=tau)
    assert found == pytest.approx(given, abs=0.05) and missed <= 0.1


def test_a_quantile_with_half_as_many_coefficients_as_rows():
    assert outcomes(lambda rng: table_of(*problem(60, 30, rng)), "x0", 1, 20, method="quantile")[1] <= 0.1


@pytest.mark.parametrize("method", ["mm", "lts"])
@pytest.mark.parametrize(("noisier", "given"), [(1, 1), (2, None), (4, 0), (20, 0), (1000, 0)])
def test_a_noisy_group(method, noisier, given):
    def make(rng):
        x, noise = rng.standard_normal((2, 1200))
        group = np.arange(1200) < 150
        return {"g": 1.0 * group, "x": x, "y": x + noise * np.where(group, noisier, 1)}

    found, missed = outcomes(make, "g", 0, 30, method=method)
    assert missed <= 0.1 and given in (None, found)


@pytest.mark.parametrize("method", ["mm", "lts"])
def test_wild_predictors_cost_no_interval(method):
    x, y = problem(300)
    x[:60, 0] = 999
    assert None not in named(fit(table_of(x, y), method=method), "std_error").values()


@pytest.mark.parametrize("method", ["mm", "lts"])
@pytest.mark.parametrize("n", [80, 1000])
def test_a_rejected_cluster_of_bad_leverage_costs_no_interval(method, n):
    def make(rng):
        x, noise = rng.standard_normal((2, n))
        moved = np.arange(n) < n // 10
        return {"x": np.where(moved, 3 + 0.3 * x, x), "y": np.where(moved, -5, 1 + 2 * x) + noise}

    found, missed = outcomes(make, "x", 2, 30, method=method)
    assert found >= 0.9 and missed <= 0.15


@pytest.mark.parametrize("method", ["ridge", "lasso", "huber", "truncated", "quantile"])
@pytest.mark.parametrize(("n", "given"), [(100, 1), (60, None), (35, 0)])
def test_a_large_coefficient_under_a_penalty(method, n, given):
    def make(rng):
        x = rng.standard_normal((n, 30))
        return table_of(x, 3 * x[:, 0] + rng.standard_normal(n))

    found, missed = outcomes(make, "x0", 3, 15, method=method, lam=0.3)
    assert missed <= 2 / 15 and given in (None, found)


def test_the_interval_under_a_penalty_is_that_of_least_squares():
    table = table_of(*problem(60, 20))
    for key in ("ci_low", "std_error", "p_value"):
        assert named(fit(table, method="ridge", lam=1), key) == pytest.approx(named(fit(table, method="ols"), key))


@pytest.mark.parametrize("method", ["ols", "truncated", "huber"])
@pytest.mark.parametrize("rows", [10, 1000])
def test_terms_that_rest_on_one_cluster(method, rows):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(20), rows)
    x, z, noise = rng.standard_normal((3, len(site)))
    table = {"x": x, "z": z, "site": site, "lone": 1.0 * (site == 3), "half": site % 2, "y": x + noise}

    def without_errors(formula):
        errors = named(fit(table, formula=formula, cluster="site", method=method), "std_error")
        return {term for term, error in errors.items() if error is None}

    assert without_errors("y ~ x + half + lone") == {"lone"}
    assert without_errors("y ~ x + cat(site)") == {"intercept", *(f"site={k}" for k in range(1, 20))}
    assert without_errors("y ~ z + x:cat(site)") == {f"x:site={k}" for k in range(20)}
