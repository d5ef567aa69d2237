"""Groups that are shared out among processes."""

import json
import time
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

import robreg
from robreg import fitting


def test_each_group_gets_its_own_fit_in_whichever_process(monkeypatch):
    rng = np.random.default_rng(0)
    n = 1200
    table = pl.DataFrame({"g": np.arange(n) % 40, "c": rng.choice(["a", "b"], n), "y": rng.standard_normal(n)})
    fitted_here = []
    outcome_of = fitting._outcome_of

    def after_the_others_have_started(group, *arguments):
        if not fitted_here:
            time.sleep(2)
        fitted_here.append(group)
        return outcome_of(group, *arguments)

    monkeypatch.setattr(fitting, "_outcome_of", after_the_others_have_started)
    monkeypatch.setattr(fitting, "MANY_GROUPS", 1)
    monkeypatch.setattr(fitting, "processes", lambda: 2)
    fits = robreg.fit(table, "y", "ols", by="g").to_dict()["groups"]
    assert [fit["group"]["g"] for fit in fits] == [str(k) for k in range(40)]
    for k, fit in enumerate(fits):
        means = table.filter(g=k).group_by("c").mean().sort("c")["y"]
        assert [c["estimate"] for c in fit["coefficients"]] == pytest.approx([means[0], means[1] - means[0]])


def test_too_many_levels_point_to_absorb():
    table = {"firm": np.arange(12_000) % 6000, "y": np.arange(12_000.0)}
    with pytest.raises(robreg.DataError, match="--absorb"):
        robreg.fit(table, formula="y ~ cat(firm)")


def assert_alike(found, right, path=""):
    if isinstance(right, dict):
        assert found.keys() == right.keys(), path
        for key in right.keys() - {"correlations"}:
            assert_alike(found[key], right[key], f"{path}/{key}")
    elif isinstance(right, list):
        for k, pair in enumerate(zip(found, right, strict=True)):
            assert_alike(*pair, f"{path}/{k}")
    else:
        assert found == right or found == pytest.approx(right, rel=1e-6, abs=1e-7), path


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ x + z + flag"},
        {"formula": "log(cost) ~ log(size) + I(x * z)", "se": "classical", "confidence": 0.8},
        {"formula": "y ~ x + size", "se": "hc1"},
    ],
)
def test_a_stack_gives_the_models_that_its_groups_get_one_by_one(monkeypatch, tmp_path, options):
    """Each tenth group has a trait that earns a warning, a note or a failure."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(120), np.resize([12, 30, 60], 120))
    n, trait, year = len(group), group % 10, np.arange(len(group)) - np.searchsorted(group, group)
    x, z, noise = rng.standard_normal((3, n))
    x[(trait == 1) & (year == 0)] = 12
    z[trait == 2] = x[trait == 2]
    size = np.where((trait == 3) & (year == 1), -1, rng.lognormal(size=n))
    y = x + noise * (trait != 4) + 3 * x * x * (trait == 5) + 80 * (trait == 6) * (year == 2)
    y += 5 * np.sin(year / 5) * (trait == 7)
    z[(trait == 8) & (year < 2)] = np.nan
    table = {"x": x, "z": z, "size": size, "flag": year % 2, "y": y, "cost": np.exp(y / 99), "year": year, "g": group}

    def saved():
        robreg.fit(table, method="ols", by="g", **options).save(tmp_path / "model.json")
        return json.loads((tmp_path / "model.json").read_text())["model"]

    monkeypatch.setattr(fitting, "fit_rows", one_by_one := Mock(wraps=fitting.fit_rows))
    stacked = saved()
    assert one_by_one.call_count < 40
    monkeypatch.setattr(fitting, "plain_features", lambda *_: None)
    assert_alike(stacked, saved())
    if "flag" in options["formula"]:
        codes = {code for fit in stacked["fits"] for code in fit["summary"]["warning_codes"]}
        assert codes >= {"leverage", "collinear", "exact_fit", "curvature", "dominated"}
        assert any("Newey" in fit["summary"]["standard_errors"] for fit in stacked["fits"])
