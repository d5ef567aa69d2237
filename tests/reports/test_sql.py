"""The query's predictions, in three databases, against those of `predict`."""

from datetime import UTC, date, datetime, timedelta
from functools import partial

import numpy as np
import polars as pl
import pytest
from databases import in_duckdb, in_sqlite, postgres, postgres_programs

import robreg
from robreg.cli.examine import show
from robreg.features.featuremap import FeatureMap
from robreg.reports import sql as query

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


@pytest.fixture(scope="module", params=["duckdb", "sqlite", "postgres"])
def database(request):
    if request.param != "postgres":
        yield {"duckdb": in_duckdb, "sqlite": in_sqlite}[request.param]
    elif not postgres_programs():
        pytest.skip("PostgreSQL is not installed")
    else:
        with postgres() as in_postgres:
            yield in_postgres


def assert_agrees(database, model, rows, **request):
    expected = model.predict(rows, **request)
    assert np.isfinite(expected).any()
    found = database(robreg.table(model, "sql", table="people", **request), rows)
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
def test_formulas(database, formula):
    assert_agrees(database, robreg.fit(people(0), formula=formula, method="ols"), awkward())


@pytest.mark.parametrize("options", [{}, {"by": ["g", "side"]}, {"absorb": ["g", "m"]}])
def test_groups_and_absorbed_effects(database, options):
    assert_agrees(database, robreg.fit(people(0), formula="y ~ log(a) + k", **options), awkward())


@pytest.mark.parametrize("kind", ["select", "convex", "linear"])
def test_aggregates(database, kind):
    models = [robreg.fit(people(0), formula=formula, method="ols") for formula in ("y ~ log(a) + g", "y ~ k + day")]
    assert_agrees(database, robreg.aggregate(models, people(2), kind=kind), awkward())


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
def test_gaps_and_rare_levels(database, options):
    formula = "y ~ bs(a, 4) + I(k / a) + g*k + day" + ("" if "by" in options else " + side")
    model = robreg.fit(gappy(0), method="ols", **{"formula": formula} | options)
    rows = pl.concat([awkward(), gappy(3).head(30)])
    assert_agrees(database, model, rows.with_columns(rows["side"].scatter([40], [None])))


def test_an_aggregate_of_models_that_fill_gaps_differently(database):
    models = [robreg.fit(gappy(seed), formula="y ~ a + g", method="ols", missing="impute") for seed in (0, 1)]
    models.append(robreg.fit(gappy(0), formula="y ~ k + g", method="ols"))
    assert_agrees(database, robreg.aggregate(models, gappy(2)), awkward())


def test_a_part_with_no_translation_is_refused(monkeypatch):
    model = robreg.fit(people(0), formula="y ~ a", absorb=["g"], method="ols")
    monkeypatch.setitem(query.TRANSLATED, FeatureMap, {"intercept", "terms"})
    with pytest.raises(robreg.UsageError, match="'absorbed' cannot be written as SQL"):
        robreg.table(model, "sql", table="people")


def test_times_and_their_zones(database):
    model = robreg.fit(people(0), formula="y ~ day + trig(day, 1, 7)", method="ols")
    times = ["2024-02-29T09:30", "1900-03-01 23:59:58.25", "2100-01-31T01:02:03Z", "2000-02-29 10:00:00-03:30"]
    no_times = ["2023-02-29", "2024-13-01", "soon", "", "2024-01-01 25:00"]
    assert_agrees(database, model, pl.DataFrame({"day": [*times, "2024-06-01 10:00+02", *no_times]}))
    assert_agrees(database, model, pl.DataFrame({"day": [datetime(2024, 5, 6, 7, 8, 9, 500, UTC)]}))


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_text_is_no_zero_in_sqlite(missing):
    model = robreg.fit(gappy(0), formula="y ~ a", method="ols", missing=missing)
    assert_agrees(in_sqlite, model, pl.DataFrame({"a": ["1.5", "", "NA", "2", "3x4"]}))


def test_many_levels(database):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"firm": np.arange(6000) // 3, "a": rng.normal(size=6000), "y": rng.normal(size=6000)})
    model = robreg.fit(rows, formula="y ~ a", absorb=["firm"], method="ols")
    assert_agrees(database, model, pl.DataFrame({"firm": np.arange(-5.0, 2005), "a": 1}))


def test_many_terms():
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(1200, 1051)))
    assert_agrees(in_sqlite, robreg.fit(rows, formula="column_0 ~ .", method="ols"), rows.head(3))


def test_the_command_quotes_the_table(tmp_path, capsys):
    robreg.fit(people(0), formula="y ~ a", method="ols").save(tmp_path / "model.json")
    show([tmp_path / "model.json"], "sql", table='main.a"; b')
    assert 'FROM "main"."a""; b" AS t\n' in capsys.readouterr().out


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
def test_marks_of_missing_text(database, levels, missing):
    rows = pl.DataFrame({"g": [*levels, *levels, "N/A"] * 8, "y": np.sin(np.arange(40))})
    assert_agrees(
        database, robreg.fit(rows, method="ols", missing=missing), pl.DataFrame({"g": [*levels, "NA", "#N/A"]})
    )


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ a*g + cat(m):g"},
        {"formula": "y ~ a + cat(m)", "absorb": "g"},
        {"formula": "y ~ a + g", "missing": "impute", "min_level": 5},
    ],
)
def test_a_new_level_gets_the_average_and_a_gap_does_not(database, options):
    rows = awkward()
    rows = rows.with_columns(rows["g"].scatter([15, 50], ["new", "N/A"]))
    assert_agrees(database, robreg.fit(gappy(0), method="ols", **options), rows, unseen="average")


@pytest.mark.parametrize("target", ["log(a)", "log10(a)", "log1p(a)", "sqrt(a)", "a"])
@pytest.mark.parametrize("method", ["ols", "quantile"])
def test_the_original_scale(database, target, method):
    assert_agrees(
        database, robreg.fit(people(0), formula=f"{target} ~ y + g", method=method), awkward(), scale="original"
    )


def test_a_column_of_the_new_name_is_never_shadowed(database):
    model = robreg.fit(people(0), formula="y ~ a", method="ols")
    rows = pl.DataFrame({"a": [1.0], "prediction": [-1.0]})
    with pytest.raises(Exception, match=r"(?i)ambiguous"):
        database(robreg.table(model, "sql", table="people"), rows)
    (row,) = database(robreg.table(model, "sql", table="people", name="again"), rows)
    assert row == pytest.approx((1, -1, *model.predict(rows)))


@pytest.mark.parametrize("stored", [pl.String, pl.Float64, pl.Float32, pl.Decimal(12, 3)])
def test_levels_that_are_numbers(database, write, stored):
    rates = ["0.10", "1.25", "2.00", "-0.00", *(f"{k}.70" for k in range(3, 40))]
    model = robreg.fit(
        write("rate,y\n" + "".join(f"{rate},{k % 37}\n" for k, rate in enumerate(rates * 2))),
        formula="y ~ cat(rate)",
        method="ols",
    )
    rows = pl.DataFrame({"rate": ["0.1", "1.250", "2", "0", "39.7", "0.11", None]}).cast(stored)
    assert np.isfinite(model.predict(rows)).sum() == 5
    assert_agrees(database, model, rows)
    assert_agrees(database, model, pl.DataFrame({"rate": ["1e-1", "02", "2x", "2-1", "e", ".", "-"]}))


def test_levels_that_are_times(database):
    hours = pl.Series([datetime(2024, 1, 1) + timedelta(hours=8 * k, milliseconds=k // 39) for k in range(40)])
    rows = pl.DataFrame({"at": pl.concat([hours] * 3), "a": np.sin(np.arange(120)), "y": np.cos(np.arange(120))})
    model = robreg.fit(rows, formula="y ~ a", absorb="at", method="ols")
    at = pl.col("at")
    for stored in (at, at.cast(pl.Date), at.dt.replace_time_zone("UTC"), at.dt.to_string("%Y-%m-%dT%H:%M:%S")):
        assert_agrees(database, model, rows.head(40).with_columns(stored))


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y-%m", "%Y%m", "%Y-Q%q", "%Y/%m/%d", "%d.%m.%Y %H:%M", "%-m/%-d/%Y"])
def test_dates_as_people_write_them(database, form):
    rows = people(0, 60).select("y", date=pl.col("day").cast(pl.Datetime).dt.to_string(form))
    model = robreg.fit(rows, method="ols")
    assert_agrees(database, model, rows)
    if form in ("%Y%m%d", "%Y%m"):
        assert_agrees(database, model, rows.cast({"date": pl.Int64}))


def test_dates_that_sql_cannot_read_are_refused():
    model = robreg.fit(people(0).select("y", pl.col("day").dt.to_string("%d %b %Y")), method="ols")
    with pytest.raises(robreg.UsageError, match="cannot read dates"):
        robreg.table(model, "sql", table="people")


def test_any_collation(database):
    shops = [f"{letter}{k}" for letter in "aABé" for k in range(30)]
    rows = pl.DataFrame({"shop": shops * 3, "a": np.sin(np.arange(360)), "y": np.cos(np.arange(360))})
    model = robreg.fit(rows, formula="y ~ a", absorb="shop", method="ols")
    assert_agrees(partial(database, ignoring_case=True), model, pl.DataFrame({"shop": [*shops, "b1"], "a": 1.0}))


def test_large_integers(database):
    rows = pl.DataFrame({"at": 2**60 + 1 + 2**40 * np.arange(30), "y": np.sin(np.arange(30))})
    assert_agrees(database, robreg.fit(rows, formula="y ~ at", method="ols"), rows)


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_the_missing_codes_of_the_fit(database, missing):
    model = robreg.fit(people(0), formula="y ~ k + cat(m)", method="ols", na=["9", "4"], missing=missing)
    assert_agrees(database, model, awkward())


def test_text_is_no_number_where_a_point_groups_thousands(write):
    model = robreg.fit(write("a;y\n1.200,5;1\n900;2\n1.400;4\n2.000;3\n"), method="ols")
    found = in_sqlite(robreg.table(model, "sql", table="people"), pl.DataFrame({"a": ["1.400"]}))
    assert found == [("1.400", None)]


def test_what_the_training_rows_do_not_determine(database):
    rows = people(0).filter((pl.col("g") != "north") | (pl.col("side") == "true"))
    assert_agrees(database, robreg.fit(rows, formula="y ~ g*side + a", method="ols"), awkward())


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_nan_is_a_gap_and_no_new_level(database, missing):
    model = robreg.fit(people(0), formula="y ~ cat(m)", method="ols", missing=missing)
    assert_agrees(database, model, pl.DataFrame({"m": [1.0, np.nan, 7.0]}), unseen="average")
