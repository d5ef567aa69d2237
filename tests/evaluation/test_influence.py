"""robreg.influence, against refits by statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import RATES, cli, fit, named, policies

import robreg


def panel(n=120, slope=1.0):
    rng = np.random.default_rng(5)
    x = rng.standard_t(5, n)
    table = pd.DataFrame({"x": x, "z": rng.standard_normal(n), "w": rng.uniform(0.5, 2, n)})
    return table.assign(firm=np.arange(n) % 12, year=np.arange(n) // 12 % 10, y=slope * x + rng.standard_t(3, n))


def on_x(model, table, **options):
    (found,) = robreg.influence(model, table, "x", **options)["terms"]
    return found


@pytest.mark.parametrize("absorbed", [[], ["firm"], ["firm", "year"]])
def test_least_squares_is_exact(absorbed):
    table = panel()
    formula = "y ~ x + z" + "".join(f" + C({name})" for name in absorbed)
    model = robreg.fit(table, formula="y ~ x + z", method="ols", weights="w", absorb=absorbed, cluster="firm")

    def slope(rows):
        return smf.wls(formula, rows, weights=rows.w).fit().params["x"]

    for entry in on_x(model, table, rows=True)["most"]:
        assert entry["estimate"] == pytest.approx(slope(table.drop(entry["row"] - 1)))
    without = pd.Series({str(firm): slope(table[table.firm != firm]) for firm in range(12)})
    strongest = without[(without - slope(table)).abs().nlargest(5).index]
    found = on_x(model, table)["most"]
    assert [each["level"] for each in found] == [*strongest.index]
    assert np.allclose([each["estimate"] for each in found], strongest)


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in ("truncated", "ols", "huber", "mm", "lts", "quantile")]
    + [{"method": "ridge", "lam": 0.1}],
)
def test_a_refit_confirms_each_set(options):
    table, options = panel(600, slope=0.2), options | {"formula": "y ~ x + z"}
    found = on_x(robreg.fit(table, **options), table)

    def without(rows, key="estimate"):
        return named(fit(table.drop(np.subtract(rows, 1)), **options), key)["x"]

    assert without(found["to_lose_significance"]["rows"], "p_value") > 0.05
    assert without([found["most"][0]["row"]]) == pytest.approx(found["most"][0]["estimate"])
    if flipped := found["to_change_sign"]:
        assert without(flipped["rows"]) < 0 and flipped["share"] < 0.1


def test_a_strong_result_has_no_set():
    table = panel(slope=10)
    found = on_x(robreg.fit(table, formula="y ~ x"), table)
    assert found["significant"] and found["to_lose_significance"] is found["to_change_sign"] is None


@pytest.mark.parametrize("absorb", [None, "month"])
def test_a_large_log_link(absorb):
    table = policies(22_000)
    options = RATES | {"absorb": absorb}
    model = robreg.fit(table, **options)
    (found,) = robreg.influence(model, table, "age")["terms"]
    first = found["most"][0]
    change = named(fit(table.drop(first["row"] - 1), **options))["age"] - found["estimate"]
    assert first["estimate"] - found["estimate"] == pytest.approx(change, rel=0.1)
    assert named(fit(table.drop(np.subtract(found["to_change_sign"]["rows"], 1)), **options))["age"] < 0


def test_a_level_that_a_term_needs_gives_no_estimate():
    table = panel().assign(group=lambda own: np.array(list("abc"))[own.firm % 3])
    (found,) = robreg.influence(robreg.fit(table, formula="y ~ x + group"), table, "group=b", by="group")["terms"]
    assert {each["level"] for each in found["most"] if each["estimate"] is None} == {"a", "b"}


def test_other_rows_are_said_to_be_so():
    table = panel()
    model = robreg.fit(table, formula="y ~ x")
    assert not robreg.influence(model, table)["warnings"] and robreg.influence(model, table[:60])["warnings"]


def test_the_command_and_its_figure(tmp_path):
    panel().assign(name=[f"$plot {k}" for k in range(120)]).to_csv(tmp_path / "t.csv", index=False)
    robreg.fit(tmp_path / "t.csv", formula="y ~ x + z").save(tmp_path / "m.json")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG of something else")
    cli("influence", "m.json", "t.csv", "--figure", "photo.png", cwd=tmp_path, code=2)
    shown = cli("influence", "m.json", "t.csv", "--figure", "f.svg", cwd=tmp_path).stdout
    assert "not significant" in shown and "$plot" in shown and "$plot" in (tmp_path / "f.svg").read_text()


@pytest.mark.parametrize("absorb", [None, "firm", "firm,year"])
def test_levels_of_a_large_table_are_exact_too(absorb):
    table = panel(21_000)
    options = {"formula": "y ~ x + z", "method": "ols", "weights": "w", "absorb": absorb}
    first = on_x(robreg.fit(table, **options), table, by="firm")["most"][0]
    assert first["estimate"] == pytest.approx(
        named(fit(table[table.firm != int(first["level"])], **options))["x"], abs=1e-9
    )


@pytest.mark.parametrize("method", ["ols", "truncated"])
def test_the_only_row_of_a_level_comes_first(method):
    table = panel().assign(group=lambda own: np.where(own.index == 7, "rare", "common"))
    terms = robreg.influence(robreg.fit(table, formula="y ~ group + x", method=method), table)["terms"]
    assert terms[0]["most"][0] == {"row": 8, "estimate": None, "label": None}
    assert terms[1]["most"][0]["estimate"] is not None
