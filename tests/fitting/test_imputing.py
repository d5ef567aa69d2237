"""--missing impute and --min-level, against tables that were filled and pooled by hand."""

import numpy as np
import polars as pl
import pytest

import robreg
from robreg.errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def table(n=400, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 9, n)
    z = rng.normal(size=n)
    g = rng.choice(4, n, p=[0.5, 0.3, 0.1, 0.1])
    y = 20 + 2 * x + 3 * z + 2 * g + rng.normal(size=n)
    return pl.DataFrame({"x": x, "z": z, "g": np.array([*"abcd"])[g], "shop": rng.choice([*"pq"], n), "y": y})


def holed(frame, **every):
    return frame.with_columns(
        pl.when(pl.int_range(pl.len()) % k > 0).then(name).alias(name) for name, k in every.items()
    )


def test_imputing_is_filling_by_hand(tmp_path):
    holes = holed(table(), x=3, g=7, y=50)
    median = holes.drop_nulls("y")["x"].median()
    by_hand = holes.with_columns(
        pl.col("x").fill_null(median), pl.col("g").fill_null("none"), gap=pl.col("x").is_null().cast(int)
    )
    robreg.fit(holes, formula="y ~ log(x) + z*g", method="ols", missing="impute").save(tmp_path / "m.json")
    model = robreg.load(tmp_path / "m.json")
    expected = robreg.fit(by_hand, formula="y ~ log(x) + z*g + gap", method="ols")
    assert model.to_dict()["n"] == 392
    assert model.predict(holes) == pytest.approx(expected.predict(by_hand))
    assert robreg.score(model, holes)["risk"] == pytest.approx(robreg.score(expected, by_hand)["risk"])
    found, wanted = (robreg.effects(*pair)["effects"][0] for pair in ((model, holes), (expected, by_hand)))
    assert found["estimate"] == pytest.approx(wanted["estimate"])


def test_a_column_with_no_gap_in_training_takes_its_median_or_commonest_level():
    rows = table()
    model = robreg.fit(rows, missing="impute")
    holes = holed(rows, x=2, g=3)
    filled = holes.with_columns(pl.col("x").fill_null(rows["x"].median()), pl.col("g").fill_null("a"))
    assert model.predict(holes) == pytest.approx(robreg.fit(rows).predict(filled))


def test_stray_text_is_not_imputed():
    model = robreg.fit(table(), missing="impute")
    batch = table(3).with_columns(x=pl.Series(["1", None, "many"]))
    assert np.isnan(model.predict(batch)).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "lasso"},
        {"method": "kernel-ridge", "lam": 0.1, "bandwidth": 3},
        {"by": "shop"},
        {"absorb": "g"},
        {"formula": "y ~ bs(x) + I(x * z) + g", "method": "huber"},
    ],
    ids=str,
)
def test_every_row_is_scored_ranked_and_explained(options):
    holes = holed(table(), x=3, g=7)
    model = robreg.fit(holes, missing="impute", min_level=40, **options)
    assert np.isfinite(model.predict(holed(holes, z=5), interval=0.8)).all()
    assert sum(segment["n"] for segment in robreg.score(model, holes, by="g")["segments"]) == 400
    assert len(robreg.outliers(model, holes, 400)["rows"]) == 400
    assert robreg.effects(model, holes, curves=True)["n"] > 380


def test_files_and_counts_give_the_same_fit(tmp_path):
    holes = holed(table(), x=3, g=7)
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path in paths:
        holes.write_csv(path)
    options = {"method": "ols", "missing": "impute", "min_level": 110}
    counted = robreg.fit(holes.with_columns(k=2), counts="k", **options)
    assert counted.fits[0].encoder.recoding.pooled == {"g": ["c", "d"]}
    assert robreg.fit(paths, **options).predict(holes) == pytest.approx(counted.predict(holes))


def test_rare_levels_are_pooled():
    rows = table()
    by_hand = rows.with_columns(pl.col("g").replace(["c", "d"], "rare"))
    model = robreg.fit(rows, method="ols", min_level=60)
    assert model.predict(rows) == pytest.approx(robreg.fit(by_hand, method="ols").predict(by_hand))
    assert np.isnan(model.predict(rows.with_columns(g=pl.lit("new")))).all()
    with pytest.raises(UsageError, match="--min-level"):
        robreg.fit(rows, min_level=0)


def test_a_made_level_is_no_reference():
    terms = robreg.fit(holed(table(), g=3), "y", features="g", missing="impute", min_level=50).to_dict()["coefficients"]
    assert [each["term"] for each in terms] == ["intercept", "g=b", "g=(missing)", "g=(other)"]


@pytest.mark.filterwarnings("error")
def test_gaps_and_pooled_levels_are_neither_new_levels_nor_drift():
    holes = holed(table(2000), x=3, g=7)
    assert np.isfinite(robreg.fit(holes, missing="impute", min_level=250).predict(holes, unseen="average")).all()
