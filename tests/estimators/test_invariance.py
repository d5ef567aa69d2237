"""What must hold for every method."""

import numpy as np
import pytest
from helpers import LINEAR_METHODS, column, fit, heavy, problem, skewed, table_of, theta, with_ones

import robreg

ROBUST = ("truncated", "huber", "mm", "lts", "quantile")


def fixed(method):
    """Options under which the folds play no part."""
    return {"method": method} | ({"lam": 0.1} if method in ("ridge", "lasso") else {})


@pytest.mark.parametrize("method", [*LINEAR_METHODS, "kernel-ridge"])
@pytest.mark.parametrize("seed", range(3))
def test_units_and_offsets(method, seed):
    x, y = problem(121, seed=seed, errors=0.05, noise=(heavy, skewed)[seed % 2])
    rng = np.random.default_rng(seed)
    units, unit = 10.0 ** rng.uniform(-8, 8, 3), 10.0 ** rng.uniform(-8, 8)
    tables = table_of(x, y), table_of((x + rng.uniform(-1e4, 1e4, 3)) * units, (y + 1e4) * unit)
    plain, moved = (robreg.fit(table, method=method) for table in tables)
    assert np.allclose(moved.predict(tables[1]) / unit - 1e4, plain.predict(tables[0]), atol=1e-4)
    assert moved.to_dict()["bounds"]["excess_risk"] / unit**2 == pytest.approx(
        plain.to_dict()["bounds"]["excess_risk"], rel=0.01
    )


@pytest.mark.parametrize("method", LINEAR_METHODS)
@pytest.mark.parametrize(("n", "share"), [(151, 1e-4), (20_001, 0.5)])
def test_row_order(method, n, share):
    x, y = problem(n, errors=0.1, noise=heavy)
    order, result = np.random.default_rng(0).permutation(n), fit(table_of(x, y), **fixed(method))
    assert (
        np.abs((theta(x[order], y[order], **fixed(method)) - column(result)) / column(result, "std_error")).max()
        < share
    )


@pytest.mark.parametrize("method", LINEAR_METHODS)
def test_counts_give_the_answer_of_the_repeated_rows(method):
    x, y = problem(61, errors=0.1)
    counts = np.random.default_rng(0).integers(0, 5, 61)
    counted = fit(table_of(x, y, k=counts), counts="k", **fixed(method))
    repeated = fit(table_of(np.repeat(x, counts, 0), np.repeat(y, counts)), **fixed(method))
    assert counted["n"] == repeated["n"] and counted["empirical_risk"] == pytest.approx(
        repeated["empirical_risk"], rel=1e-3
    )
    assert np.allclose(column(counted), column(repeated), atol=1e-3)
    assert np.allclose(column(counted, "std_error"), column(repeated, "std_error"), rtol=0.01)


@pytest.mark.parametrize("method", ["ols", "huber", "mm", "quantile"])
def test_weights_are_inverse_variances(method):
    x, y = problem(101, errors=0.05)
    root = np.random.default_rng(0).uniform(0.3, 3, 101)
    scaled = theta(np.c_[root, x * root[:, None]], y * root, method=method, intercept=False)
    assert np.allclose(column(fit(table_of(x, y, w=7 * root**2), weights="w", method=method)), scaled, atol=1e-4)


@pytest.mark.parametrize("method", LINEAR_METHODS)
def test_weights_make_every_method_more_precise(method):
    sd = np.random.default_rng(0).choice([0.01, 3], 300)
    x, y = problem(300, noise=lambda rng, n: sd * rng.standard_normal(n))
    assert np.allclose(column(fit(table_of(x, y, w=sd**-2), weights="w", method=method)), [1, 1, 2, 3], atol=0.01)


@pytest.mark.parametrize("method", ROBUST)
@pytest.mark.parametrize("n", [40, 15_000])
def test_an_exact_fit_is_an_outcome_of_its_own(method, n):
    x, y = problem(n, 1, errors=0.1, noise=lambda rng, n: 0)
    result = fit(table_of(x, y), method=method)
    assert result["status"] == "exact_fit" and np.allclose(column(result), [1, 1], atol=1e-7)
    assert result["outliers"]["count"] == n // 10 and np.isnan(column(result, "std_error")).all()


@pytest.mark.parametrize("method", LINEAR_METHODS)
def test_clean_data_gets_no_warning_and_the_same_answer_twice(method):
    for seed in range(8):
        table = table_of(*problem(40 + 30 * seed, seed=seed))
        result = fit(table, method=method)
        assert result["warnings"] == [] and result == fit(table, method=method)


@pytest.mark.parametrize("method", ["truncated", "huber", "quantile"])
@pytest.mark.parametrize("n", [40, 200])
def test_gross_errors_do_not_sway_the_choice_of_lambda(method, n):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((n, 50))
    y = 3 * x[:, 0] - 2 * x[:, 1] + rng.normal(0, 0.5, n) + 500 * (np.arange(n) < n // 12)
    assert np.sum((theta(x, y, method=method, lam="auto", penalty="l1")[1:] - np.r_[3, -2, np.zeros(48)]) ** 2) < 30 / n


@pytest.mark.filterwarnings("ignore:.*far outside")
@pytest.mark.parametrize("method", [*LINEAR_METHODS, "kernel-ridge"])
def test_odd_little_tables_give_a_result_or_a_clean_error(method):
    rng, fitted = np.random.default_rng(2), 0
    kinds = [
        lambda n: rng.standard_normal(n),
        lambda n: rng.integers(3, size=n),
        lambda n: rng.random(n) < 0.1,
        lambda n: rng.standard_cauchy(n) ** 3,
        lambda n: np.where(rng.random(n) < 0.1, 1e30, rng.random(n)),
        lambda n: np.arange(n),
    ]
    for _ in range(50):
        n, p = rng.choice([2, 3, 5, 8, 20, 60]), rng.integers(1, 4)
        *x, y = (1.0 * kinds[k](n) for k in rng.integers(len(kinds), size=p + 1))
        try:
            model = robreg.fit(table := table_of(np.transpose(x), y), method=method, bounds=True)
        except robreg.DataError:
            continue
        fitted += 1
        assert np.isfinite(model.predict(table)).all()
    assert fitted > 20


@pytest.mark.parametrize("method", ["truncated", "mm", "lts"])
@pytest.mark.parametrize("others", [0, 20_000])
def test_an_error_does_not_take_over_its_small_level(method, others):
    level = np.r_[np.arange(125) % 25, np.full(others, 25)]
    for seed in range(2 if others else 8):
        x, y = problem(len(level), 1, seed)
        truth = 1 + x[:, 0] + 5 * np.cos(level)
        table = table_of(x, y + 5 * np.cos(level) + 1000 * (np.arange(len(y)) < 8), g=level)
        model = robreg.fit(table, formula="y ~ x0 + cat(g)", method=method)
        assert np.abs(model.predict(table) - truth).max() < 4


def test_the_choice_of_lambda_does_not_depend_on_a_sort_by_the_response():
    x, y = problem(100_000, 1)
    y = np.exp(0.3 * y) * (np.arange(100_000) % 100 == 0)
    order = np.argsort(y)
    assert theta(x[order], y[order], method="ridge")[1] == pytest.approx(theta(x, y, method="ols")[1], rel=0.1)


@pytest.mark.parametrize("code", [999_999_999, 1e30])
@pytest.mark.parametrize("n", [200, 15_000])
@pytest.mark.parametrize(
    ("method", "spoilt"),
    [*[(m, "y") for m in ROBUST], *[(m, name) for m in ("truncated", "mm", "lts") for name in ("x0", "x1")]],
)
def test_the_size_of_one_error_does_not_matter(method, spoilt, n, code):
    x, _ = problem(n, 2)
    x[n // 3 :, 1] = 0  # a column whose median deviation is zero
    table = table_of(x, 1 + x @ [1, 2] + 0.3 * problem(n, 0, seed=1)[1] - 0.3)
    table[spoilt][17] = code
    assert np.allclose(column(fit(table, method=method)), [1, 1, 2], atol=0.25)


@pytest.mark.parametrize("seed", range(6))
def test_ordinary_tables_converge(seed):
    x, y = problem(3000, 1, seed, noise=lambda rng, n: rng.exponential(size=n))
    assert theta(x, y, method="lts")[1] == pytest.approx(1, abs=0.1)
    for n in range(8, 40, 4):
        table = table_of(x[:n], 1.0 * (y[:n] > np.quantile(y[:n], 0.7)))
        result = fit(table, method="huber")
        r = table["y"] - with_ones(x[:n]) @ column(result)
        assert result["scale"] == pytest.approx(np.median(np.abs(r)) / 0.6745, abs=1e-5)
        assert np.allclose(
            np.clip(r, -1.345 * result["scale"], 1.345 * result["scale"]) @ with_ones(x[:n]), 0, atol=1e-3
        )


@pytest.mark.parametrize("method", LINEAR_METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_large_and_uneven_counts_give_nearly_the_answer_of_the_repeated_rows(method, seed):
    x, y = problem(150, 8, seed, errors=0.05, noise=skewed)
    counts = np.random.default_rng(seed).geometric(0.04, 150)
    options = {"method": method, "formula": "y ~ bs(x0, 4) + " + " + ".join(f"x{j}" for j in range(1, 8))}
    counted = fit(table_of(x, y, k=counts), counts="k", **options)
    repeated = fit(table_of(np.repeat(x, counts, 0), np.repeat(y, counts)), **options)
    errors = column(fit(table_of(x, y, k=counts), counts="k", **options | {"method": "huber"}), "std_error")
    errors = np.fmax(errors, column(counted, "std_error"))
    assert np.abs((column(counted) - column(repeated)) / errors).max() < 0.5


@pytest.mark.parametrize("method", LINEAR_METHODS)
def test_a_response_too_small_to_square_is_refused_and_a_few_such_values_are_not(method, tmp_path):
    x, y = problem(60)
    with pytest.raises(robreg.DataError, match="smaller units"):
        fit(table_of(x, y * 1e-200), method=method)
    robreg.fit(table_of(x, np.where(np.arange(60) < 40, 1e-200 * y, y)), method=method).save(tmp_path / "model.json")
    assert np.isfinite(robreg.load(tmp_path / "model.json").predict(table_of(x, y))).all()
