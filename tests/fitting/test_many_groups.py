"""Groups that are shared out among processes."""

import time

import numpy as np
import polars as pl
import pytest

import robreg
from robreg.fitting import groups


def test_each_group_gets_its_own_fit_in_whichever_process(monkeypatch):
    rng = np.random.default_rng(0)
    n = 1200
    table = pl.DataFrame({"g": np.arange(n) % 40, "c": rng.choice(["a", "b"], n), "y": rng.standard_normal(n)})
    fitted_here = []
    outcome_of = groups._outcome_of

    def after_the_others_have_started(group, *arguments):
        if not fitted_here:
            time.sleep(2)
        fitted_here.append(group)
        return outcome_of(group, *arguments)

    monkeypatch.setattr(groups, "_outcome_of", after_the_others_have_started)
    monkeypatch.setattr(groups, "MANY_GROUPS", 1)
    monkeypatch.setattr(groups, "processes", lambda: 2)
    fits = robreg.fit(table, "y", "ols", by="g").to_dict()["groups"]
    assert [fit["group"]["g"] for fit in fits] == [str(k) for k in range(40)]
    for k, fit in enumerate(fits):
        means = table.filter(g=k).group_by("c").mean().sort("c")["y"]
        assert [c["estimate"] for c in fit["coefficients"]] == pytest.approx([means[0], means[1] - means[0]])


def test_too_many_levels_point_to_absorb():
    table = {"firm": np.arange(12_000) % 6000, "y": np.arange(12_000.0)}
    with pytest.raises(robreg.DataError, match="--absorb"):
        robreg.fit(table, formula="y ~ cat(firm)")
