"""Predictions and intervals for new levels and imputed rows."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import robreg
from robreg.errors import DataError, UsageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAVED = Path(__file__).parent / "saved"


def table(n, seed, levels=6):
    """Each seed has levels of its own."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    g = rng.integers(levels, size=n)
    y = 3 * x + z + 3 * rng.normal(size=levels)[g] + rng.normal(size=n)
    names = [f"{seed}-{k}" for k in g]
    return pl.DataFrame({"x": x, "z": z, "g": names, "h": rng.choice([*"pq"], n, p=[0.7, 0.3]), "y": y})


def holed(frame, name, share):
    gaps = np.random.default_rng(9).random(len(frame)) < share
    return frame.with_columns(pl.when(pl.Series(~gaps)).then(name).alias(name))


def coverage(model, rows, **options):
    _, lower, upper = model.predict(rows, interval=0.9, **options).T
    return np.mean((lower <= rows["y"].to_numpy()) & (rows["y"].to_numpy() <= upper))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"formula": "y ~ x*g*h"},
        {"absorb": "h,g"},
        {"intercept": False},
        {"method": "kernel-ridge", "lam": 0.1, "bandwidth": 3},
    ],
    ids=str,
)
def test_a_new_level_gets_the_mean_prediction_of_the_known_ones(options):
    rows = table(300, 0)
    model = robreg.fit(rows, **options)
    batch = rows.head(5)
    expected = sum(
        g_rows * h_rows * model.predict(batch.with_columns(g=pl.lit(g), h=pl.lit(h))) / len(rows) ** 2
        for g, g_rows in rows["g"].value_counts().rows()
        for h, h_rows in rows["h"].value_counts().rows()
    )
    mixed = pl.concat([batch.with_columns(g=pl.lit("new"), h=pl.lit("new")), batch])
    assert model.predict(mixed, unseen="average") == pytest.approx(np.r_[expected, model.predict(batch)])
    assert model.predict(mixed, unseen="average", interval=0.8)[5:] == pytest.approx(model.predict(batch, interval=0.8))


@pytest.mark.parametrize("options", [{}, {"absorb": "g"}, {"formula": "y ~ x + z*g"}], ids=str)
def test_intervals_hold_on_new_levels(options):
    fresh = table(4000, 99, levels=1000)
    models = (robreg.fit(table(600, seed, levels=25), method="ols", **options) for seed in range(8))
    assert 0.86 < np.mean([coverage(model, fresh, unseen="average") for model in models]) < 0.96


@pytest.mark.parametrize("options", [{}, {"method": "ols"}, {"absorb": "h"}], ids=str)
@pytest.mark.parametrize("share", [0, 0.02, 0.3])
@pytest.mark.parametrize("name", ["x", "g"])
def test_intervals_hold_on_imputed_rows(name, share, options):
    rows = table(7000, 1, levels=12)
    model = robreg.fit(holed(rows.head(3000), name, share), missing="impute", **options)
    fresh = rows.tail(4000)
    imputed, complete = coverage(model, holed(fresh, name, 1)), coverage(model, fresh)
    assert imputed > 0.88
    assert complete > 0.86


def test_what_cannot_be_averaged_is_refused():
    rows = table(100, 0)
    with pytest.raises(UsageError, match="--mean-interval"):
        robreg.fit(rows).predict(rows, unseen="average", mean_interval=0.9)
    new = pl.read_csv(SAVED / "rows.csv").with_columns(g=pl.lit("new"))
    with pytest.raises(DataError, match="Fit it again"):
        robreg.load(SAVED / "version-1" / "ols.json").predict(new, unseen="average")
