"""A last row labelled Total is left out only if it sums up the rows above."""

import numpy as np
import pytest
from helpers import fit

RNG = np.random.default_rng(0)
X = RNG.uniform(10, 90, 400)
Y = 2 * X + RNG.normal(size=400)


def table(last_x, last_y, spelt="{:.1f}".format):
    rows = [*zip(["none", "partial"] * 200, X, Y, strict=True), ("total", last_x, last_y)]
    return "surgery;x;y\n" + "".join(f"{label};{spelt(x)};{spelt(y)}\n" for label, x, y in rows)


@pytest.mark.parametrize("spelt", ["{:.1f}".format, lambda value: f"{value:.2f} €".replace(".", ",")])
@pytest.mark.parametrize("limit", [None, "100kB"])
@pytest.mark.parametrize(
    ("last", "rows"),
    [
        ((X.sum(), Y.sum()), 400),
        ((X.mean(), Y.mean()), 400),
        ((55.5, Y.sum()), 400),
        ((40, 81), 401),
        ((X.mean(), 81), 401),
    ],
)
def test_sums_and_means_are_left_out_and_other_rows_are_not(write, spelt, limit, last, rows):
    found = fit(write(table(*last, spelt)), method="ols", memory_limit=limit)
    assert found["n"] == rows
    assert any("line 402" in note and "--footer-rows" in note for note in found["notes"])


def test_the_option_settles_it(write):
    assert fit(write(table(X.sum(), Y.sum())), method="ols", footer_rows=0)["n"] == 401
    assert fit(write(table(40, 81)), method="ols", footer_rows=1)["n"] == 400


def test_each_file_is_judged_by_itself(write):
    files = [write(table(X.sum(), Y.sum()), "1.csv"), write(table(40, 81), "2.csv"), write(table(41, 1e4), "3.csv")]
    found = fit(files, features="x")
    assert (found["n"], found["outliers"]["rows"]) == (1202, [1202])


def test_a_row_of_totals_and_one_of_means(write):
    assert fit(write(table(X.sum(), Y.sum()) + f"Average;{X.mean():.1f};{Y.mean():.1f}\n"), method="ols")["n"] == 400
