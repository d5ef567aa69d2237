import numpy as np
import polars as pl
import pytest
from helpers import column, fit, named, with_ones

import robreg
from robreg.features import Variable
from robreg.features.expression import OPERATORS, Binary, Name, Negated, Number

RNG = np.random.default_rng(0)
X, Z = RNG.uniform(1, 8, (2, 300))
G = RNG.choice(["u", "v", "w"], 300)
Y = X / Z + (Z > 4) + (G == "v") + RNG.normal(0, 0.1, 300)
TABLE = {"x": X, "z": Z, "g": G, "k": RNG.choice([-1, 9, 10], 300), "I(mA)": Z**2, "y": Y}


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(x / z)", X / Z),
        ("I(x - z - 1e1)", X - Z - 10),
        ("I(-x^2 + z**-1)", -(X**2) + 1 / Z),
        ("I(x^2^0.5)", X ** (2**0.5)),
        ("I(x > 4 & z <= 5 | x < 2)", (X > 4) & (Z <= 5) | (X < 2)),
        ("I((x > 4) + (z > 4))", 1.0 * (X > 4) + (Z > 4)),
        ("log(I(X + sqrt(`I(mA)`)))", np.log(X + Z)),
        ("`I(mA)`", Z**2),
    ],
)
def test_an_expression_is_the_column_made_by_hand(term, values):
    assert np.allclose(column(fit(TABLE, formula=f"y ~ {term}", method="ols")), np.polyfit(values * 1.0, Y, 1)[::-1])


def test_random_trees_survive_their_text():
    def tree(depth):
        if depth == 0:
            return [Name("x"), Name("2 b"), Number(1e-7), Number(3.0)][RNG.integers(4)]
        if RNG.random() < 0.2:
            return Negated(tree(depth - 1))
        return Binary(str(RNG.choice(list(OPERATORS))), tree(depth - 1), tree(RNG.integers(depth)))

    for _ in range(300):
        expression = Binary("+", Name("x"), tree(4))
        assert Variable.computed(expression).expression == expression


def test_several_files_are_fitted_saved_and_predicted(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, part in zip(paths, pl.DataFrame(TABLE).iter_slices(150), strict=True):
        part.write_csv(path)
    formula = 'y ~ cat(g, ref="v") + poly(I(x / z), 2) + I(z > 4)'
    robreg.fit(paths, formula=formula, method="ols").save(tmp_path / "model.json")
    model = robreg.load(tmp_path / "model.json")
    x = with_ones(np.c_[G == "u", G == "w", X / Z, (X / Z) ** 2, Z > 4])
    assert np.allclose(model.predict(TABLE), x @ np.linalg.lstsq(x, Y)[0])


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ factor(k)", "intercept k=9 k=10"),
        ("y ~ C(k, ref=10)", "intercept k=-1 k=9"),
        ("y ~ C(k, ref=-1)", "intercept k=9 k=10"),
        ("y ~ cat(g, ref='v') + x + x:g", "intercept g=u g=w x x:g=u x:g=w"),
    ],
)
def test_the_reference_is_left_out(formula, terms):
    assert list(named(fit(TABLE, formula=formula))) == terms.split()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lag(x)", "one row at a time"),
        ("y ~ x | g", "--absorb"),
        ("y ~ log(x + 1)", "inside I"),
        ("y ~ I(1 < x < 3)", "chained"),
        ("y ~ I(x > 2020-01-01)", "date"),
        ("y ~ I(g == 'u')", "not text"),
        ("y ~ I(x + g)", "g holds text"),
        ("y ~ I(g + x)", "g holds text"),
        ("y ~ I(x / y)", "is the target"),
        ("y ~ I(x / (z - z) > 1)", "Row 1.*undefined"),
        ("y ~ I(2)", "no column"),
        ("y ~ I(__import__('os'))", "cannot use"),
        ("y ~ I(" + "-" * 500 + "x)", "limit"),
        ("I(y / x) ~ z", "target cannot"),
        ("y ~ cat(g, ref='V')", "Did you mean 'v'"),
        ("y ~ cat(g, ref='u') + x:cat(g, ref='v')", "two reference"),
    ],
)
def test_the_message_fits_the_mistake(formula, message):
    with pytest.raises(robreg.RobregError, match=message):
        fit(TABLE, formula=formula)
