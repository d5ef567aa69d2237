"""No answer that the training rows cannot give."""

import numpy as np
import polars as pl
import pytest

import robreg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CELLS = pl.DataFrame(
    [(soil, water) for soil in ("clay", "sand") for water in ("dry", "wet")], ["soil", "water"], orient="row"
)


@pytest.mark.parametrize("empty", range(4))
@pytest.mark.parametrize("options", [{}, {"method": "ols"}, {"absorb": "soil"}, {"formula": "y ~ x + soil:water"}])
def test_an_empty_cell_gets_no_prediction(tmp_path, empty, options):
    rng = np.random.default_rng(0)
    cell = np.tile(np.delete(np.arange(4), empty), 30)
    x = rng.normal(size=90)
    rows = CELLS[cell].with_columns(x=x, y=10 * cell**2 + x + 0.01 * rng.normal(size=90))
    robreg.fit(rows, **{"formula": "y ~ x + soil*water"} | options).save(tmp_path / "model.json")
    model = robreg.load(tmp_path / "model.json")
    with pytest.warns(UserWarning, match="combination of levels"):
        found = model.predict(CELLS.with_columns(x=0))
    np.testing.assert_allclose(found, np.where(np.arange(4) == empty, np.nan, 10 * np.arange(4) ** 2), atol=0.02)
    estimates = {effect["variable"]: effect["estimate"] for effect in robreg.effects(model, rows)["effects"]}
    assert estimates == {"x": pytest.approx(1, abs=0.01), "soil": None, "water": None}


@pytest.mark.parametrize(
    "options", [{"absorb": "w,f"}, {"formula": "y ~ x + cat(w) + cat(f)"}, {"formula": "y ~ x + cat(f)", "absorb": "w"}]
)
def test_levels_that_no_rows_connect(options):
    rng = np.random.default_rng(0)
    worker = np.r_[np.repeat(np.arange(60), 8), 60]  # the last has one row
    firm = worker // 20 * 2 + np.arange(len(worker)) % 2 - 2 * (worker == 60)
    x = rng.normal(size=len(worker))
    rows = pl.DataFrame({"w": worker, "f": firm, "x": x, "y": x + 100 * firm + worker + 0.01 * rng.normal(size=len(x))})
    model = robreg.fit(rows, method="ols", **options)
    assert np.isfinite(model.predict(rows)).all()
    pairs = pl.DataFrame({"w": [0, 0, 25, 25, 60, 60], "f": [1, 2, 3, 5, 5, 0], "x": 0})
    np.testing.assert_allclose(model.predict(pairs), [100, np.nan, 325, np.nan, 560, np.nan], atol=0.05)


def test_a_collinear_number_costs_no_prediction():
    x = np.arange(9.0)
    model = robreg.fit({"x": x, "twice": 2 * x, "unit": ["m"] * 9, "y": x + x % 2}, method="ols")
    assert np.isfinite(model.predict({"x": [1], "twice": [7], "unit": ["m"]})).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("formula", ["y ~ a*b", "y ~ constant + a:b"])
def test_empty_cells_among_many_levels(seed, formula):
    rng = np.random.default_rng(seed)
    cells = pl.DataFrame(
        [(f"a{i}", f"b{j}", 3) for i in range(7) for j in range(9)], ["a", "b", "constant"], orient="row"
    )
    filled = rng.random(63) < 0.85
    means = rng.normal(size=63)
    rows = pl.concat([cells.with_columns(y=means + noise).filter(filled) for noise in (-0.1, 0, 0.1)])
    found = robreg.fit(rows, formula=formula, method="ols").predict(cells)
    np.testing.assert_allclose(found, np.where(filled, means, np.nan), atol=1e-8)


@pytest.mark.parametrize("offset", [0, 20_000])
def test_a_level_seen_at_one_value_has_no_slope(offset):
    level = np.tile(list("abc"), 40)
    x = np.where(level == "c", 2, np.arange(120) % 5)
    model = robreg.fit({"a": level, "x": x + offset, "y": x + np.sin(np.arange(120))}, formula="y ~ x*a", method="ols")
    found = model.predict({"a": list("ccca"), "x": np.array([1, 2, 3, 900]) + offset})
    assert np.isfinite(found).tolist() == [False, True, False, True]


def test_a_chain_of_singletons_predicts_as_listed_levels_do():
    pairs = [(f"w{i}", f"f{j}") for i in range(6) for j in range(3)] * 2 + [
        ("w0", "g"),
        *((f"v{i}", "g") for i in range(30)),
    ]
    x, noise, w = np.random.default_rng(0).uniform(1, 2, (3, len(pairs)))
    rows = pl.DataFrame(pairs, ["u", "f"], orient="row").with_columns(
        x=x, w=w, y=x + noise + 10 * (np.arange(len(x)) > 35)
    )
    new = pl.DataFrame({"u": ["w0", "w1", "v0"], "f": ["g", "g", "f0"], "x": 1.5})
    absorbing = robreg.fit(rows, formula="y ~ x", absorb="u,f", method="ols", weights="w")
    listing = robreg.fit(rows, formula="y ~ x + u + f", method="ols", weights="w")
    assert absorbing.predict(new) == pytest.approx(listing.predict(new))
