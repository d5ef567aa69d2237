"""Weights that follow the level, and reading a curve backward."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import LINEAR_METHODS, cli, column, fit, problem, standards, table_of
from scipy.optimize import brentq

import robreg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_an_expression_weighs_as_its_column_would(tmp_path):
    table = standards()
    with_column = table.assign(w=table.conc**-2)
    robreg.fit(table, "area", weights="1 / Conc^2").save(tmp_path / "model.json")
    model, want = robreg.load(tmp_path / "model.json"), robreg.fit(with_column, "area", weights="w")
    assert np.allclose(model.predict(table[["conc"]], interval=0.9), want.predict(with_column, interval=0.9))
    assert robreg.score(model, table)["risk"] == pytest.approx(robreg.score(want, with_column)["risk"])
    peer = smf.wls("area ~ conc", table, weights=with_column.w).fit()
    assert np.allclose(
        column(fit(table, target="area", method="ols", weights="1/conc^2", se="classical"), "std_error"), peer.bse
    )


def test_a_blank_has_no_weight_of_that_kind():
    with pytest.raises(robreg.DataError, match=r"Row 1, .*--weights auto"):
        fit(standards().assign(conc=lambda own: own.conc - 1), target="area", weights="1/conc")


def test_a_column_of_that_name_goes_first():
    table = standards().assign(auto=2.0, **{"1/conc": 3.0})
    plain = column(fit(table, formula="area ~ conc", method="ols"))
    for name in ("auto", "1/conc"):
        assert np.allclose(column(fit(table, formula="area ~ conc", method="ols", weights=name)), plain)


@pytest.mark.parametrize(("floor", "power"), [(0, 1), (2, 1), (0.1, 0.5)])
def test_auto_finds_the_noise_in_spite_of_errors(floor, power):
    table = standards(300, floor=floor, power=power)
    table.loc[::50, "area"] *= 30
    found = fit(table, target="area", weights="auto")
    curve, levels = found["noise_curve"], np.array([2, 50, 4000])
    fitted = np.hypot(curve["floor"], curve["factor"] * levels ** curve["power"])
    assert np.allclose(fitted, np.hypot(floor, 0.05 * levels**power), rtol=0.3) and curve["power"] == power
    assert set(found["truncation"]["set_aside"]) == set(range(1, 1800, 50))


def test_even_noise_gets_even_weights_and_no_hint():
    table = table_of(*problem(300))
    found, plain = fit(table, weights="auto"), fit(table)
    assert found["coefficients"] == plain["coefficients"] and "same weight" in found["notes"][0] and not plain["notes"]
    assert "--weights auto" in fit(standards(), target="area")["notes"][-1]


@pytest.mark.parametrize("options", [*({"method": name} for name in LINEAR_METHODS), {"absorb": "day"}, {"by": "day"}])
def test_the_model_remembers_the_noise(options, tmp_path):
    table, new = (standards(copies, seed).assign(day=lambda own: own.index % 2) for copies, seed in ((40, 0), (200, 1)))
    robreg.fit(table, formula="area ~ conc", weights="auto", **options).save(tmp_path / "model.json")
    model = robreg.load(tmp_path / "model.json")
    _, lower, upper = model.predict(new[["conc", "day"]], interval=0.9).T
    assert ((lower <= new.area) & (new.area <= upper)).groupby(new.conc).mean().min() > 0.7
    assert np.median((upper - lower) / new.area) < 0.25
    new.loc[0, "area"] *= 2
    assert robreg.outliers(model, new, 1)["rows"][0]["row"] == 1


CURVES = {
    "area ~ conc": {},
    "log(area) ~ log(conc)": {},
    "area ~ poly(conc, 2) + day": {"weights": "1/conc^2"},
    "area ~ bs(conc, 4) + conc:cat(day)": {},
    "area ~ log(conc)": {"link": "log"},
    "area ~ I(sqrt(conc)) + conc": {"by": "day", "weights": "auto"},
}


@pytest.mark.parametrize("formula", CURVES)
def test_solving_undoes_a_prediction_and_inverts_its_bands(formula):
    table = standards(20).assign(day=lambda own: own.index % 2)
    model = robreg.fit(table, formula=formula, **CURVES[formula])
    wanted = pd.DataFrame({"conc": [300, 700, 1500.0], "day": [0, 1, 1]})
    undo = np.exp if formula.startswith("log") else np.asarray
    readings = wanted[["day"]].assign(area=undo(model.predict(wanted)))
    found = model.predict(readings, solve="conc", interval=0.8, mean_interval=0.9)
    assert np.allclose(found[:, 0], wanted.conc)

    def gap(conc, end):
        rows = pd.DataFrame({"conc": [conc], "day": [1]})
        return undo(model.predict(rows, interval=0.8, mean_interval=0.9)[0, end]) - readings.area[1]

    ends = [brentq(gap, 400, 1200, args=(end,)) for end in (2, 1, 4, 3)]
    assert np.allclose(found[1, 1:], ends, rtol=1e-4)


def test_a_reading_with_no_solution_or_two_has_a_cause(tmp_path):
    x = np.linspace(-1, 3, 41)
    robreg.fit({"x": x, "y": x * x + 0.01 * np.cos(99 * x)}, formula="y ~ poly(x, 2)").save(tmp_path / "model.json")
    (tmp_path / "new.csv").write_text("id,y\na,4\nb,0.25\nc,-1\nd,25\ne,NA\n")
    done = cli("predict", tmp_path / "model.json", tmp_path / "new.csv", "--solve", "X")
    found = [float(line.split(",")[2] or "nan") for line in done.stdout.splitlines()[1:]]
    assert np.allclose(found, [2, np.nan, np.nan, np.nan, np.nan], atol=0.01, equal_nan=True)
    assert all(
        words in done.stderr
        for words in ("'0.25' is a reading that the curve reaches more", "does not reach", "missing")
    )


def test_a_reading_beyond_the_standards_gets_a_caution():
    model = robreg.fit(standards(), "area", weights="auto")
    with pytest.warns(UserWarning, match=r"beyond the training range of conc \(2 rows"):
        found = model.predict({"area": [0.5, 10, 9000]}, solve="conc")
    assert np.allclose(found, [0.25, 5, 4500], rtol=0.2)
    with pytest.raises(robreg.UsageError, match="Did you mean 'conc'"):
        model.predict({"area": [1.0]}, solve="cons")


def test_a_flat_curve_has_no_bounded_interval():
    x, y = problem(60, 1)
    model = robreg.fit(table_of(x, y - x[:, 0] * 0.98), method="ols")
    with pytest.warns(UserWarning, match="too flat"):
        assert np.isnan(model.predict({"y": [1.0]}, solve="x0", mean_interval=0.999)[0, 1:]).any()


@pytest.mark.parametrize(("blank", "slope"), [(1000, 2.4), (3000, -2.4)])
def test_noise_may_grow_from_a_baseline_or_as_the_signal_falls(blank, slope):
    conc = np.repeat([0, 1, 5, 10, 50, 100, 500, 1000], 30)
    noise = np.hypot(0.3, 0.1 * conc)
    model = robreg.fit(
        {"conc": conc, "y": np.random.default_rng(1).normal(blank + slope * conc, noise)}, weights="auto"
    )
    assert model.to_dict()["noise_curve"]["origin"] == pytest.approx(blank, abs=1)
    _, lower, upper = model.predict({"conc": conc}, interval=0.9).T
    assert np.allclose(upper - lower, 2 * 1.645 * noise, rtol=0.35)


def test_a_reading_of_zero_has_an_interval_about_its_solution():
    conc = np.repeat([3.0, 5, 10, 20], 10)
    model = robreg.fit({"conc": conc, "y": np.random.default_rng(0).normal(2 * conc - 2, 0.5)})
    for solution, lower, upper in model.predict({"y": [0.0, -1.0]}, solve="conc", interval=0.9):
        assert lower + 0.2 < solution < upper - 0.2
