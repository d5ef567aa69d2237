import numpy as np

import robreg
from robreg.reports.content import of_model


def listed_and_remarks(table, **options):
    _, grid, remarks, *_ = of_model(robreg.fit(table, "y", **options))
    return [row[0] for row in grid.rows], [text for _, text in remarks.rows]


def columns(n, p):
    rng = np.random.default_rng(0)
    table = {f"x{j}": rng.standard_normal(n) for j in range(p)}
    return table | {"y": 5 * table["x0"] - 5 * table["x1"] + rng.standard_normal(n)}


def test_a_lasso_lists_what_is_not_zero():
    listed, remarks = listed_and_remarks(columns(60, 100), method="lasso", lam=4)
    assert listed == ["intercept", "x0", "x1"]
    assert remarks == ["98 that are zero", "--json has all 101 coefficients"]


def test_a_category_of_many_levels_gets_one_line():
    listed, remarks = listed_and_remarks(columns(400, 2) | {"shop": [f"s{k % 40}" for k in range(400)]}, method="ols")
    assert listed == ["intercept", "x0", "x1"]
    assert remarks[0].startswith("39 levels of shop, from ")


def test_the_greatest_effects_are_listed_whatever_their_units():
    for n, method in ((200, "ols"), (40, "ridge")):
        table = columns(n, 50)
        table["x1"] *= 1e9
        listed, remarks = listed_and_remarks(table, method=method)
        assert listed[:3] == ["intercept", "x0", "x1"]
        assert len(listed) == 25
        assert remarks[0].startswith("26 with the least effect")
