"""Each estimator against an independent solution."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import SAMPLES, column, fit, heavy, named, problem, table_of, theta, with_ones
from scipy import optimize
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, QuantileRegressor, Ridge

import robreg


def exact_least_squares(x, y):
    """Gauss–Jordan on the normal equations, in rational numbers."""
    x = np.vectorize(Fraction, otypes=[object])(np.c_[x, y])
    system = (x.T @ x)[:-1]
    for j in range(len(system)):
        system[j] /= system[j, j]
        for i in set(range(len(system))) - {j}:
            system[i] -= system[i, j] * system[j]
    return system[:, -1].astype(float)


@pytest.mark.parametrize("trouble", ["none", "offset", "nearly collinear", "wild row"])
def test_ols_is_as_accurate_as_exact_arithmetic(trouble):
    x, y = problem(60)
    x[:, 0] += 1.7e12 * (trouble == "offset")
    x[:, 1] = x[:, 2] + 1e-6 * x[:, 1] if trouble == "nearly collinear" else x[:, 1]
    x[0] += 1e7 * (trouble == "wild row")
    assert np.allclose(theta(x, y, method="ols"), exact_least_squares(with_ones(x), y), rtol=1e-8, atol=0)


def test_a_collinear_column_is_left_out_and_named():
    x, y = problem()
    result = fit(table_of(x, y, total=x[:, 0] + x[:, 2], one=np.ones(200)), method="ols")
    assert np.allclose(column(result), np.linalg.lstsq(with_ones(x), y)[0])
    assert result["warnings"] == ["Left out as constant: one.", "total is left out: it is collinear with x0, x2."]


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("n", "p"), [(100, 6), (15, 40)])
def test_ridge_and_lasso_match_scikit_learn(standardize, n, p):
    x, y = problem(n, p)
    x *= np.geomspace(0.3, 5, p)
    sd = x.std(0) if standardize else 1
    for method, peer in (("ridge", Ridge(n * 2.0)), ("lasso", Lasso(2.0 / 2, tol=1e-14, max_iter=10**6))):
        peer.fit(x / sd, y)
        got = theta(x, y, method=method, lam=2, standardize=standardize)
        assert np.allclose(got, [peer.intercept_, *peer.coef_ / sd], atol=1e-6)


@pytest.mark.parametrize("method", ["ridge", "lasso"])
def test_the_chosen_lambda_is_nearly_the_best(method):
    rng, truth = np.random.default_rng(0), np.r_[0, 1, -1, 0.5, np.zeros(57)]
    chosen, best = [], []
    for _ in range(10):
        x = rng.standard_normal((100, 60))
        y = with_ones(x) @ truth + rng.standard_normal(100)
        risks = [
            np.sum((theta(x, y, method=method, lam=lam) - truth) ** 2) for lam in ["auto", *np.geomspace(0.01, 3, 9)]
        ]
        chosen.append(risks[0])
        best.append(min(risks[1:]))
    assert sum(chosen) < 1.3 * sum(best)


@pytest.mark.parametrize("n", [80, 30_000])
def test_huber_matches_statsmodels(n):
    x, y = problem(n, errors=0.05, noise=heavy)
    peer = sm.RLM(y, with_ones(x)).fit(scale_est=lambda _, r: np.median(np.abs(r)) / 0.6745, conv="coefs", tol=1e-12)
    assert np.abs((theta(x, y, method="huber") - peer.params) / peer.bse).max() < 0.01


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_penalised_huber_minimises_its_objective(penalty):
    x, y = problem(errors=0.05)
    result = fit(table_of(x, y), method="huber", lam=0.5, penalty=penalty)
    k = 1.345 * result["scale"]

    def objective(t):
        r, size = np.abs(y - with_ones(x) @ t), np.abs(t[1:] * x.std(0))
        return np.where(r < k, r * r, 2 * k * r - k * k).mean() + 0.5 * np.sum(size ** int(penalty[1]))

    assert objective(column(result)) <= optimize.minimize(objective, np.ones(4), method="Powell", tol=1e-12).fun + 1e-9


@pytest.mark.parametrize("n", [60, 20_000])
def test_mm_matches_a_general_optimiser(n):
    x, y = problem(n, 2, errors=0.2)
    x[: n // 10, 0] += 10

    def rho(u, k):
        return 1 - np.maximum(1 - (u / k) ** 2, 0) ** 3

    def scale(t):
        r = y - with_ones(x) @ t
        return optimize.brentq(lambda s: rho(r / s, 1.54764).sum() - (n - 3) / 2, 0.01, 1e3)

    start = optimize.minimize(scale, [1, 1, 2], method="Nelder-Mead", options={"xatol": 1e-4, "fatol": 1e-8})
    final = optimize.minimize(lambda t: rho((y - with_ones(x) @ t) / start.fun, 4.685061).sum(), start.x)
    result = fit(table_of(x, y), method="mm")
    assert result["scale"] == pytest.approx(start.fun, rel=1e-3)
    assert np.abs((column(result) - final.x) / column(result, "std_error")).max() < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_lts_finds_the_best_subset(seed):
    x, y = problem(14, 2, seed, errors=0.2)
    best = min(np.linalg.lstsq(with_ones(x[[*rows]]), y[[*rows]])[1][0] for rows in combinations(range(14), 9))
    assert fit(table_of(x, y), method="lts")["objective"] == pytest.approx(best)


def test_reweighted_lts_matches_r_on_stack_loss():
    """coef(robustbase::ltsReg(stack.loss ~ ., stackloss)): least squares without rows 1, 3, 4 and 21."""
    result = fit(SAMPLES / "stack_loss.csv", method="lts")
    assert np.allclose(column(result), [-37.65246, 0.79769, 0.57734, -0.06706], atol=1e-5)
    assert sorted(result["outliers"]["rows"]) == [1, 3, 4, 21]


@pytest.mark.parametrize(("n", "tau", "lam"), [(60, 0.5, 0), (60, 0.9, 0.05), (6000, 0.03, 0), (6000, 0.6, 0.2)])
@pytest.mark.parametrize("rounded", [False, True])
def test_quantile_matches_a_linear_program(n, tau, lam, rounded):
    x, y = problem(n, errors=0.05, noise=heavy)
    x, y = (x.round(), y.round()) if rounded else (x, y)
    peer = QuantileRegressor(quantile=tau, alpha=lam, solver="highs-ipm").fit(x, y)
    result = fit(table_of(x, y), method="quantile", tau=tau, lam=lam, penalty="l1", standardize=False)

    def objective(t):
        r = y - with_ones(x) @ t
        return r @ (tau - (r < 0)) + n * lam * np.abs(t[1:]).sum()

    assert objective(column(result)) == pytest.approx(objective(np.r_[peer.intercept_, peer.coef_]), rel=1e-9)
    assert result["objective"] + n * lam * np.abs(column(result)[1:]).sum() == pytest.approx(objective(column(result)))


def test_quantile_with_an_l2_penalty_cannot_be_improved():
    x, y = problem(100)

    def objective(t):
        r = y - with_ones(x) @ t
        return r @ (0.3 - (r < 0)) / 100 + 0.1 * np.sum((t[1:] * x.std(0)) ** 2)

    best = theta(x, y, method="quantile", tau=0.3, lam=0.1)
    assert min(objective(best + step) for step in np.random.default_rng(0).normal(0, 1e-3, (500, 4))) > objective(best)


def test_projection_is_the_mean_in_an_orthonormal_basis():
    (x, y), (law, _) = problem(), problem(5000, seed=1)
    basis = np.linalg.inv(np.linalg.qr(with_ones(law) / np.sqrt(5000))[1])
    got = theta(x, y, method="projection", input_law={f"x{j}": law[:, j] for j in range(3)})
    assert np.allclose(got, basis @ (y @ with_ones(x) @ basis / len(y)))


@pytest.mark.parametrize(
    ("kernel", "peer"),
    [
        ("rbf", {"kernel": "rbf", "gamma": 1 / (2 * 1.5**2)}),
        ("matern", {"kernel": Matern(1.5, nu=1.5)}),
        ("polynomial", {"kernel": "poly", "gamma": 1 / 1.5**2, "degree": 3, "coef0": 1}),
    ],
)
def test_kernel_ridge_matches_scikit_learn(kernel, peer):
    (x, y), (new, _) = problem(150), problem(30, seed=1)
    options = {"kernel": kernel, "bandwidth": 1.5, "lam": 0.01, "intercept": False, "standardize": False}
    got = robreg.fit(table_of(x, y), method="kernel-ridge", **options).predict(table_of(new, new[:, 0]))
    assert np.allclose(got, KernelRidge(alpha=150 * 0.01, **peer).fit(x, y).predict(new), atol=1e-6)


@pytest.mark.parametrize("n", [400, 8000])
def test_kernel_ridge_tunes_itself(n):
    x, noise = np.random.default_rng(0).uniform(-1, 1, (n, 2)), np.random.default_rng(1).normal(0, 0.3, n)
    truth = np.sin(4 * x[:, 0]) * x[:, 1]
    model = robreg.fit(table_of(100 * x, 50 + truth + noise), method="kernel-ridge")
    excess, result = np.mean((model.predict(table_of(100 * x, noise)) - 50 - truth) ** 2), model.to_dict()
    assert (
        excess < 60 * 0.09 / n
        and excess < result["bounds"]["excess_risk"]
        and excess < result["bounds"]["theorem_1"]["value"]
    )
    assert result["kernel"]["exact"] == (n == 400) and "training rows" in result["notes"][0]


@pytest.mark.parametrize("method", ["truncated", "huber", "mm", "lts", "quantile"])
def test_rare_levels_and_errors_together(method):
    x, y = problem(3000, errors=0.1)
    level = np.zeros(3000, int)
    level[-30:] = np.repeat(np.arange(1, 11), 3)
    got = named(fit(table_of(x, y + 20 * level, g=level), formula="y ~ x0 + x1 + x2 + cat(g)", method=method))
    assert np.allclose([got[f"g={k}"] for k in range(1, 11)], 20 * np.arange(1, 11), atol=2.5)


def test_a_fit_that_does_not_converge_says_so(monkeypatch):
    monkeypatch.setattr("robreg.estimators.irls.MAX_PASSES", 1)
    with pytest.raises(robreg.FitError, match="did not converge") as failure:
        theta(*problem(errors=0.1), method="mm")
    assert failure.value.exit_code == 4
