"""The query's predictions, in two databases, against those of `predict`."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import duckdb
import numpy as np
import polars as pl
import pytest

import robreg
from robreg.cli.show import show
from robreg.features.featuremap import FeatureMap
from robreg.reports import sql

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LEVELS = ["north", "O'Hara", "x'); DROP TABLE people; --", "back\\", "é", "two\nlines"]
ODD_NAME = 'say "when"'


def people(seed, n=400):
    rng = np.random.default_rng(seed)
    a = rng.uniform(1, 9, n)
    k = rng.integers(1, 10, n)
    level = rng.integers(len(LEVELS), size=n)
    day = rng.integers(0, 20_000, n)
    columns = {
        "y": np.sin(a) + k / 3 + level + day / 9000 + rng.normal(size=n),
        "a": a,
        "k": k,
        "m": rng.integers(1, 5, n),
        "g": [LEVELS[each] for each in level],
        "side": rng.choice(["true", "false"], n),
        "day": [date(1960, 1, 1) + timedelta(int(each)) for each in day],
        ODD_NAME: rng.normal(size=n),
    }
    return pl.DataFrame(columns)


def awkward():
    """Fresh rows, among them missing values, new levels, and numbers outside every range and domain."""
    rows = people(1, 120)
    return rows.with_columns(
        rows["a"].scatter(range(7), [None, 0.0, -1.0, -2.5, 30.0, float("inf"), float("nan")]),
        rows["k"].scatter([10, 11, 12], [None, 0, -3]),
        rows["m"].scatter([15, 16], [0, None]),
        rows["g"].scatter(range(20, 25), [None, "new", " north ", "", "e\u0301"]),
        rows["side"].scatter([26], ["TRUE"]),
        rows["day"].scatter([30], [None]),
    )


def in_duckdb(query, rows):
    with duckdb.connect() as base:
        base.from_arrow(rows.to_arrow()).to_table("people")
        return base.sql(query).pl().rows()


def in_sqlite(query, rows):
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in rows.columns)
    with closing(sqlite3.connect(":memory:")) as base:
        base.execute(f"CREATE TABLE people ({names})")
        cells = rows.with_columns(pl.selectors.temporal().cast(pl.String)).rows()
        base.executemany(f"INSERT INTO people VALUES ({', '.join('?' * rows.width)})", cells)
        return base.execute(query).fetchall()


def assert_agrees(model, rows, databases=(in_duckdb, in_sqlite)):
    expected = model.predict(rows)
    assert np.isfinite(expected).any()
    for run in databases:
        found = run(robreg.table(model, "sql", table="people"), rows)
        assert {len(row) for row in found} == {rows.width + 1}
        assert [row[-1] is None for row in found] == np.isnan(expected).tolist()
        np.testing.assert_allclose(np.array([row[-1] for row in found], float), expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    "formula",
    [
        f"y ~ a + g + side + cat(m) + `{ODD_NAME}`",
        "log(a) ~ 0 + g:side + k",
        "y ~ log(a) + log10(k) + log1p(a) + sqrt(a) + exp(m) + abs(log(a))",
        "y ~ I(k / m) + I(1 / 2 * a - (k - -m)) + I(k^-1) + I(a^0.5) + I(-m^2) + log(I(k + 1))",
        "y ~ I(k > 3 & m != 2 | a <= 2) + I(k == m) + I(k > 2 | log(a) > 1)",
        f"y ~ I({' + '.join(['a'] * 99)})",
        "y ~ poly(a, 8) + poly(k, 2):g",
        "y ~ bs(a, 7)*side + bs(k, 3, 0)",
        "y ~ bs(a, 4):bs(k, 3, 1) + g:k",
        "y ~ piecewise(k, 4) + piecewise(a, 3, 2):side",
        "y ~ haar(a, 6) + haar(k, 2):side",
        "y ~ trig(k, 2, 4):side + rff(a, m, features=40)",
        "y ~ bs(day, 4) + trig(day, 1, 7)",
    ],
)
def test_formulas(formula):
    assert_agrees(robreg.fit(people(0), formula=formula, method="ols"), awkward())


@pytest.mark.parametrize("options", [{}, {"by": ["g", "side"]}, {"absorb": ["g", "m"]}])
def test_groups_and_absorbed_effects(options):
    assert_agrees(robreg.fit(people(0), formula="y ~ log(a) + k", **options), awkward())


@pytest.mark.parametrize("kind", ["select", "convex", "linear"])
def test_aggregates(kind):
    models = [robreg.fit(people(0), formula=formula, method="ols") for formula in ("y ~ log(a) + g", "y ~ k + day")]
    assert_agrees(robreg.aggregate(models, people(2), kind=kind), awkward())


def gappy(seed):
    """With gaps in a, day and g, but none in k and side; and with two rare levels."""
    rows = people(seed)
    return rows.with_columns(
        rows["a"].scatter(range(0, 400, 7), None),
        rows["day"].scatter(range(1, 400, 11), None),
        rows["g"].scatter(range(2, 400, 9), None).scatter([3, 4, 5, 6], ["rare", "rare", "scarce", "scarce"]),
    )


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "impute"},
        {"min_level": 5},
        {"missing": "impute", "min_level": 60},
        {"missing": "impute", "min_level": 5, "by": ["side"]},
        {"missing": "impute", "min_level": 5, "absorb": ["g"], "formula": "y ~ log(a) + k"},
    ],
)
def test_gaps_and_rare_levels(options):
    formula = "y ~ bs(a, 4) + I(k / a) + g*k + day" + ("" if "by" in options else " + side")
    model = robreg.fit(gappy(0), method="ols", **{"formula": formula} | options)
    rows = pl.concat([awkward(), gappy(3).head(30)])
    assert_agrees(model, rows.with_columns(rows["side"].scatter([40], [None])))


def test_an_aggregate_of_models_that_fill_gaps_differently():
    models = [robreg.fit(gappy(seed), formula="y ~ a + g", method="ols", missing="impute") for seed in (0, 1)]
    models.append(robreg.fit(gappy(0), formula="y ~ k + g", method="ols"))
    assert_agrees(robreg.aggregate(models, gappy(2)), awkward())


def test_a_part_with_no_translation_is_refused(monkeypatch):
    model = robreg.fit(people(0), formula="y ~ a", absorb=["g"], method="ols")
    monkeypatch.setitem(sql.TRANSLATED, FeatureMap, {"intercept", "terms"})
    with pytest.raises(robreg.UsageError, match="'absorbed' cannot be written as SQL"):
        robreg.table(model, "sql", table="people")


def test_times_and_their_zones():
    model = robreg.fit(people(0), formula="y ~ day + trig(day, 1, 7)", method="ols")
    times = ["2024-02-29T09:30", "1900-03-01 23:59:58.25", "2100-01-31T01:02:03Z", "2000-02-29 10:00:00-03:30"]
    no_times = ["2023-02-29", "2024-13-01", "soon", "", "2024-01-01 25:00"]
    assert_agrees(model, pl.DataFrame({"day": [*times, "2024-06-01 10:00+02", *no_times]}))
    assert_agrees(model, pl.DataFrame({"day": [datetime(2024, 5, 6, 7, 8, 9, 500, UTC)]}))


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_text_is_no_zero_in_sqlite(missing):
    model = robreg.fit(gappy(0), formula="y ~ a", method="ols", missing=missing)
    assert_agrees(model, pl.DataFrame({"a": ["1.5", "", "NA", "2", "3x4"]}), [in_sqlite])


def test_many_levels():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"firm": np.arange(6000) // 3, "a": rng.normal(size=6000), "y": rng.normal(size=6000)})
    model = robreg.fit(rows, formula="y ~ a", absorb=["firm"], method="ols")
    assert_agrees(model, pl.DataFrame({"firm": np.arange(-5.0, 2005), "a": 1}))


def test_many_terms():
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(1200, 1051)))
    assert_agrees(robreg.fit(rows, formula="column_0 ~ .", method="ols"), rows.head(3), [in_sqlite])


def test_the_command_quotes_the_table(tmp_path, capsys):
    robreg.fit(people(0), formula="y ~ a", method="ols").save(tmp_path / "model.json")
    show([tmp_path / "model.json"], "sql", 'main.a"; b')
    assert capsys.readouterr().out.endswith('FROM "main"."a""; b" AS t;\n')


def test_refusals():
    model = robreg.fit(people(0), formula="y ~ a", method="ols")
    with pytest.raises(robreg.UsageError, match="--table"):
        robreg.table(model, "sql")
    with pytest.raises(robreg.UsageError, match="one model"):
        robreg.table([model, model], "sql", table="people")
    with pytest.raises(robreg.UsageError, match="kernel"):
        robreg.table(robreg.fit(people(0, 60), formula="y ~ a", kernel="rbf"), "sql", table="people")


@pytest.mark.parametrize("missing", ["drop", "impute"])
@pytest.mark.parametrize("levels", [["male", "female"], ["EU", "APAC"]])
def test_marks_of_missing_text(levels, missing):
    rows = pl.DataFrame({"g": [*levels, *levels, "N/A"] * 8, "y": np.sin(np.arange(40))})
    assert_agrees(robreg.fit(rows, method="ols", missing=missing), pl.DataFrame({"g": [*levels, "NA", "#N/A"]}))
