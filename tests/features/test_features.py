import contextlib

import numpy as np
import pytest
from helpers import LINEAR_METHODS, column, fit, named, with_ones
from scipy.interpolate import make_lsq_spline

import robreg

RNG = np.random.default_rng(0)
X, Z = RNG.uniform(0, 8, (2, 400))
GROUP = RNG.choice(["u", "v", "w"], 400)
Y = np.sin(X) + 0.3 * Z + RNG.normal(0, 0.1, 400)
TABLE = {"x": X, "z": Z, "g": GROUP, "zip": RNG.choice([9, 10, 200], 400), "my col": Z**2, "y": Y}
NEW = np.linspace(X.min(), X.max(), 50)


def curve(formula, at=NEW, **options):
    return robreg.fit(TABLE, formula=formula, **{"method": "ols"} | options).predict({"x": at})


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ x + log(z)", "intercept x log(z)"),
        ("Y ~ poly(X, 3)", "intercept x x^2 x^3"),
        ("y ~ cat(zip)", "intercept zip=10 zip=200"),
        ("y ~ x*g", "intercept x g=v g=w x:g=v x:g=w"),
        ("y ~ x:g", "intercept x:g=u x:g=v x:g=w"),
        ("y ~ 0 + g + cat(zip)", "g=u g=v g=w zip=10 zip=200"),
        ("y ~ (x + z):(x + z) - 1", "x x:z z"),
        ("y ~ . - `my col` - g", "intercept x z zip"),
        ("y ~ 1", "intercept"),
    ],
)
def test_terms_are_named_in_order(formula, terms):
    assert list(named(fit(TABLE, formula=formula, method="ols"))) == terms.split()


def test_terms_hold_the_right_columns():
    result = fit(TABLE, formula="y ~ sqrt(x) + 'my col' + x:z + z:g", method="ols")
    x = np.c_[np.sqrt(X), Z**2, X * Z, Z[:, None] * (GROUP[:, None] == np.array(["u", "v", "w"]))]
    assert np.allclose(column(result), np.linalg.lstsq(with_ones(x), Y)[0])


def test_poly_reports_raw_powers_and_keeps_its_digits_far_from_zero():
    assert np.allclose(column(fit(TABLE, formula="y ~ poly(x, 5)", method="ols")), np.polyfit(X, Y, 5)[::-1])
    far = robreg.fit({"x": X + 1e7, "y": Y}, formula="y ~ poly(x, 5)", method="ols").predict({"x": NEW + 1e7})
    assert np.allclose(far, curve("y ~ poly(x, 5)"), atol=1e-6)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_splines_match_scipy(degree):
    inner = np.quantile(X, np.linspace(0, 1, 9 - degree)[1:-1])
    knots, order = np.r_[[X.min()] * (degree + 1), inner, [X.max()] * (degree + 1)], np.argsort(X)
    assert np.allclose(curve(f"y ~ bs(x, 7, degree={degree})"), make_lsq_spline(X[order], Y[order], knots, degree)(NEW))


def cell(x, count):
    return np.minimum((x - X.min()) / np.ptp(X) * count, count - 1).astype(int)


def test_pieces_are_separate_polynomials():
    want = [
        np.polyval(np.polyfit(X[cell(X, 4) == k], Y[cell(X, 4) == k], 2), x)
        for x, k in zip(NEW, cell(NEW, 4), strict=True)
    ]
    assert np.allclose(curve("y ~ piecewise(x, 4, 2)"), want)


def test_haar_wavelets_give_the_means_of_dyadic_cells():
    assert np.allclose(curve("y ~ haar(x, 3)"), [Y[cell(X, 8) == k].mean() for k in cell(NEW, 8)])


def test_harmonics_of_dates_have_their_period_in_days():
    days = np.arange(19_000, 19_200)
    table = {"day": days.astype("datetime64[D]"), "y": 2 * np.sin(2 * np.pi * days / 7) - np.cos(4 * np.pi * days / 7)}
    assert np.allclose(column(fit(table, formula="y ~ trig(day, 2, 7)", method="ols")), [0, 2, 0, 0, -1], atol=1e-8)


def test_random_features_approximate_the_gaussian_kernel_fit():
    from sklearn.kernel_ridge import KernelRidge

    width = np.diff(np.quantile(X, [0.16, 0.84]))[0] / 2 * 0.5
    exact = KernelRidge(alpha=400 * 0.01, kernel="rbf", gamma=0.5 / width**2).fit(X[:, None], Y).predict(NEW[:, None])
    ours = curve("y ~ 0 + rff(x, 1000, bandwidth=0.5)", method="ridge", lam=1000 * 0.01, standardize=False)
    assert np.abs(ours - exact).max() < 0.03


@pytest.mark.parametrize("term", ["bs(x)", "piecewise(x, 3)", "haar(x, 2)"])
def test_local_bases_stay_level_outside_their_range_and_warn(term):
    with pytest.warns(UserWarning, match="outside the training range"):
        outside = curve(f"y ~ {term}", np.array([-1.0, 8.5]))
    assert np.allclose(outside, curve(f"y ~ {term}", NEW[[0, -1]]))


@pytest.mark.parametrize("method", LINEAR_METHODS)
@pytest.mark.parametrize("term", ["bs(x, 8)", "piecewise(x, 5, 2)", "trig(x, 1, 6.2832)", "haar(x, 5)", "rff(x, 12)"])
def test_every_basis_works_with_every_method_and_survives_saving(tmp_path, method, term):
    model = robreg.fit(TABLE, formula=f"y ~ z + {term}", method=method)
    model.save(tmp_path / "model.json")
    assert np.abs(model.predict(TABLE) - np.sin(X) - 0.3 * Z).mean() < 0.08
    assert np.array_equal(robreg.load(tmp_path / "model.json").predict(TABLE), model.predict(TABLE))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ haar(x, 40)", r"haar\(x, 40\).*limit"),
        ("y ~ bs(x, 400):bs(z, 400)", r"bs\(x, 400, 3\):bs\(z, 400, 3\)"),
        ("y ~ " + "*".join(f"c{j}" for j in range(40)), "limit"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nests"),
        ("y ~ x" + " + x" * 30_000, "characters"),
        ("y ~ poly(x, 99)", "degree 20"),
        ("y ~ x^2", r"poly\(x, 2\)"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ __import__('os')", "cannot use __import__"),
        ("y ~ poly(x)", r"poly\(x, degree\)"),
    ],
    ids=range(10),
)
def test_bad_formulas_are_refused_before_any_data_is_read(formula, message):
    with pytest.raises(robreg.UsageError, match=message):
        fit("no such file.csv", formula=formula)


def test_too_many_levels_are_refused():
    with pytest.raises(robreg.DataError, match="5,000 levels"):
        fit({"g": "level " + (np.arange(30_000) % 6000).astype(str), "y": np.arange(30_000)})


def test_a_transform_outside_its_domain_names_the_row():
    with pytest.raises(robreg.DataError, match=r"Row 3, column 'x': log\(x\)"):
        fit({"x": [1, 2, 0, 4], "y": [1, 2, 3, 5]}, formula="y ~ log(x)")


def test_random_formulas_give_a_result_or_a_clean_error():
    rng, fitted = np.random.default_rng(1), 0
    atoms = [
        "x",
        "z",
        "g",
        "y",
        ".",
        "1",
        "0",
        "cat(zip)",
        "log(x)",
        "poly(z, 2)",
        "bs(x, 4)",
        "haar(z, 2)",
        "`my col`",
    ]
    scraps = [*"+-*:(),~=`'^", "poly(", "trig(x,", "2", "1e9", "nan", "0.5", "df=", "cat(", "exp(exp(", "rff(x,", "é"]
    for _ in range(500):
        words = [word for _ in range(rng.integers(1, 4)) for word in (rng.choice([*"++*:-"]), rng.choice(atoms))][1:]
        for _ in range(rng.choice([0, 0, 1, 3])):
            words.insert(rng.integers(len(words) + 1), rng.choice(scraps))
        with contextlib.suppress(robreg.RobregError):
            fitted += fit(TABLE, formula="y ~ " + " ".join(words), method="ols")["n"] == 400
    assert fitted > 100
