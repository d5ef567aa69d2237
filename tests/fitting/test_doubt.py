"""Rows that may be errors are kept and named, with the answer that there would be without them."""

import numpy as np
import polars as pl
import pytest
from helpers import cli, column, fit, problem, table_of

import robreg
from robreg.estimators import screen


def doubtful_table(n=300, **more):
    """A shift that is ambiguous beside such skewed noise."""
    x, y = problem(n, 2, noise=lambda rng, n: rng.exponential(size=n))
    y[: n // 12] += 5
    return pl.DataFrame(table_of(x, y, **more))


@pytest.fixture
def never_sure(monkeypatch):
    """The screen doubts what it would set aside."""
    monkeypatch.setattr(screen, "LIKELY", 2)


def test_the_fit_keeps_them_and_shows_the_answer_without_them():
    table = doubtful_table()
    result = fit(table)
    rows = result["truncation"]["doubtful"]
    assert result["warning_codes"] == ["doubtful_rows"] and result["truncation"]["set_aside"] == []
    assert len(set(rows) & set(range(1, 26))) > 0.8 * len(rows) == 0.8 * result["truncation"]["doubtful_count"]
    assert set(rows) <= set(result["outliers"]["rows"])
    assert result["coefficients"] == fit(table, keep_all=True)["coefficients"]
    without = fit(table.filter(~pl.int_range(1, 301).is_in(rows)), keep_all=True)
    assert np.allclose(result["without_doubtful"], column(without), atol=1e-3)


@pytest.mark.usefixtures("never_sure")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "k"},
        {"counts": "k"},
        {"cluster": "g"},
        {"absorb": "g"},
        {"lam": 0.01, "penalty": "l1"},
        {"constraint": "x0<=0.5"},
        {"by": "side"},
        {"memory_limit": "40kB"},
    ],
    ids=str,
)
def test_drop_doubtful_takes_that_answer(options):
    x, y = problem(600, 2, errors=0.05)
    row = np.arange(600)
    table = table_of(x, y, k=1 + row % 3, g=row % 40, side=row // 7 % 2)
    both = (fit(table, features="x0,x1", drop_doubtful=drop, **options) for drop in (False, True))
    for kept, dropped in zip(*(result.get("groups", [result]) for result in both), strict=True):
        assert kept["without_doubtful"] == column(dropped).tolist()
        assert set(kept["truncation"]["doubtful"]) == set(dropped["truncation"]["set_aside"]) <= set(range(1, 31))
        assert "doubtful_rows" in kept["warning_codes"] and "doubtful_rows" not in dropped["warning_codes"]


@pytest.mark.usefixtures("never_sure")
def test_a_wide_table_has_doubts_too():
    x, y = problem(80, 200, errors=0.1)
    table = table_of(x, y - x[:, 2:] @ np.arange(3, 201))
    kept, dropped = (fit(table, lam="auto", penalty="l1", drop_doubtful=drop) for drop in (False, True))
    assert sorted(kept["truncation"]["doubtful"]) == list(range(1, 9))
    assert kept["without_doubtful"] == column(dropped).tolist()


@pytest.mark.usefixtures("never_sure")
def test_rows_that_would_not_change_the_answer_are_not_named(monkeypatch):
    x, y = problem(2000, noise=lambda rng, n: rng.standard_t(4, n))
    y[:20] += 60 * np.resize([1, -1], 20)
    table = table_of(x, y)
    assert fit(table) == fit(table, drop_doubtful=True) and fit(table)["warnings"] == []
    monkeypatch.setattr("robreg.fitting.result.LEAST_CHANGE", 0)
    assert fit(table)["warning_codes"] == ["doubtful_rows"]


def test_the_terminal_outliers_and_the_report_list_them(tmp_path):
    doubtful_table().write_csv(data := tmp_path / "data.csv")
    done = cli("fit", data, "-o", tmp_path / "model.json", "--report", tmp_path / "report.html")
    assert "without doubtful" in done.stdout and "--drop-doubtful" in done.stderr
    assert "in doubt (used)" in (tmp_path / "report.html").read_text()
    assert "in doubt" in cli("outliers", tmp_path / "model.json", data).stdout
    model = robreg.load(tmp_path / "model.json")
    listed = {row["row"] for row in robreg.outliers(model, data)["rows"] if row["doubtful"]}
    assert listed == set(model.to_dict()["truncation"]["doubtful"])


@pytest.mark.parametrize("options", [{"keep_all": True}, {"alpha": 0.1}, {"method": "mm"}])
def test_drop_doubtful_needs_the_screen(options):
    with pytest.raises(robreg.UsageError, match="--drop-doubtful"):
        fit(doubtful_table(), drop_doubtful=True, **options)
