"""Models side by side and over time."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import cli, fit, named

import robreg
from robreg.reports.documents import latex


def rows(seed=0, slope=2.0):
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal((2, 200))
    firm = np.arange(200) % 10
    return pd.DataFrame({"x": x, "z": z, "firm": firm, "y": slope * x + z + firm + rng.standard_normal(200)})


def test_the_difference_of_two_risks_is_paired():
    table = rows().assign(z=lambda own: own.z.mask(own.index < 20))
    models = {name: robreg.fit(rows(1), "y", features=name) for name in "xz"}
    both = table.dropna()
    gaps = (both.y - models["z"].predict(both)) ** 2 - (both.y - models["x"].predict(both)) ** 2
    found = robreg.score(models, table, by="firm")
    first, second = found["models"]
    assert (first["model"], first["n"], first["difference"]) == ("x", 180, 0)
    assert (second["difference"], second["std_error"]) == pytest.approx((gaps.mean(), gaps.sem()))
    assert found["segments"][3]["models"][1]["std_error"] == pytest.approx(gaps[both.firm == 3].sem())


def test_a_transformed_target_is_scored_beside_a_plain_one():
    table = rows().assign(y=lambda own: np.exp(own.y / 9))
    models = [robreg.fit(table, formula=formula) for formula in ("y ~ x", "log(y) ~ x")]
    with pytest.raises(robreg.DataError, match="--scale original"):
        robreg.score(models, table)
    found = robreg.score(models, table, scale="original")["models"]
    assert found[1]["risk"] == robreg.score(models[1], table, scale="original")["risk"]


def test_a_refit_keeps_the_columns_and_says_what_moved():
    old = robreg.fit(rows(), method="quantile", tau=0.6, absorb=None, exclude="firm")
    new = rows(1, slope=6).assign(prediction=lambda own: own.y + own.x)
    found = fit(new, like=old)
    assert named(found) == named(fit(new, formula="y ~ x + z", method="quantile", tau=0.6))
    assert [each["term"] for each in found["changes"] if each["moved"]] == ["x"]
    assert [*named(fit(new, like=old, method="ols", formula="y ~ z"))] == ["intercept", "z"]


def test_a_new_kind_of_errors_replaces_the_saved_one():
    old = robreg.fit(rows(), formula="y ~ x", cluster="firm")
    assert fit(rows(), like=old, se="classical")["standard_errors"] == "classical"
    with pytest.raises(robreg.UsageError, match="--like has the formula"):
        fit(rows(), like=old, features="z")


def test_the_commands_name_models_by_their_files(tmp_path):
    rows().to_csv(tmp_path / "t.csv", index=False)
    robreg.fit(rows(1, slope=9), formula="y ~ x", method="huber").save(tmp_path / "old.json")
    shown = cli("fit", "t.csv", "--like", "old.json", "-m", "truncated", "-o", "new.json", cwd=tmp_path).stdout
    assert shown.startswith("truncated") and "x from" in shown
    assert "\nnew " in cli("score", "old.json", "new.json", "t.csv", cwd=tmp_path).stdout
    cli("aggregate", "old.json", "new.json", "--data", "t.csv", "-o", "both.json", cwd=tmp_path)
    both = robreg.load(tmp_path / "both.json")
    assert [*named(both.to_dict())] == ["old", "new"] and np.isfinite(both.predict(rows())).all()


@pytest.mark.parametrize("method", ["ols", "truncated", "huber"])
def test_the_within_r2(method):
    table = rows().assign(w=np.arange(200) % 3 + 1.0)
    model = robreg.fit(table, formula="y ~ x + z", method=method, absorb="firm", weights="w")
    squares = table.w @ (table.y - model.predict(table)) ** 2
    within = smf.wls("y ~ C(firm)", table, weights=table.w).fit().ssr
    assert model.to_dict()["r2_within"] == pytest.approx(1 - squares / within)


def test_a_table_says_what_was_fitted():
    plain = robreg.fit(rows(), formula="y ~ x*z")
    within = robreg.fit(rows(), formula="y ~ z*x", absorb="firm", cluster="firm")
    text = robreg.table([plain, within], stars=True)
    lines = {line.split("|")[1].strip(): line.split("|")[2:4] for line in text.splitlines() if "|" in line}
    assert "z:x" not in lines and all(cell.strip() for cell in lines["x:z"])
    assert lines["absorbed"] == lines["clustered by"] == ["  ", " firm "]
    assert lines["x"][1].endswith(r"\*\*\* ") and "*" not in lines["x:z"][1]
    assert len({len(lines[term][1].strip(r" \*)").partition(".")[2]) for term in ("x", "z", "x:z", "")}) == 1
    assert (
        robreg.test(plain, "z:x = 1")["tests"][0]["statistic"] == robreg.test(plain, "x:z = 1")["tests"][0]["statistic"]
    )


def test_latex_has_only_what_pdflatex_reads():
    assert r"$\beta$$_{1}$ $\geq$ a-{}-{}-b $\Delta$$A$" in latex(["β₁ ≥ a---b ΔΑ"])
