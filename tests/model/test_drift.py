import json

import numpy as np
import polars as pl
import pytest

import robreg
from robreg.model.scoring import Batch
from robreg.tables import Reading


def trips(rows, seed):
    rng = np.random.default_rng(seed)
    miles = rng.gamma(6, 2, rows)
    balance = rng.normal(size=rows)
    zone = rng.choice(["city", "suburb", "airport"], rows, p=[0.6, 0.3, 0.1])
    fare = 2 * miles + balance + 20 * (zone == "airport") + rng.normal(size=rows)
    return pl.DataFrame({"miles": miles, "balance": balance, "zone": zone, "fare": fare})


@pytest.fixture(scope="module")
def model():
    return robreg.fit(trips(2000, 0), target="fare", method="ols")


def drift(model, data, **settings):
    batch = Batch(model, Reading.of({}), **settings)
    list(batch.run(data))
    return batch.summary()["drift"]


@pytest.mark.parametrize("rows", [1, 10, 40, 300, 30_000])
def test_fresh_rows_have_not_drifted(model, rows):
    assert not any(drift(model, trips(rows, seed)) for seed in range(1, 9))


def test_a_change_of_unit_is_named_with_its_effect(model):
    batch = trips(3000, 1).with_columns(pl.col("miles") * 1.6)
    (found,) = drift(model, batch)
    assert (found["column"], found["kind"]) == ("miles", "centre")
    assert found["effect"] == pytest.approx(2 * 12 * 0.6, rel=0.05)
    with pytest.warns(UserWarning, match=r"Drift in 'miles': .* raises the mean prediction by about 1[45]\."):
        model.predict(batch.filter(pl.col("miles") < 60))


def test_a_wider_spread(model):
    (found,) = drift(model, trips(3000, 1).with_columns(pl.col("balance") * 2))
    assert (found["column"], found["kind"]) == ("balance", "spread")
    assert found["batch"] / found["training"] == pytest.approx(2, rel=0.1)


def test_another_mix_of_levels(model):
    (found,) = drift(model, trips(3000, 1).with_columns(zone=pl.lit("airport")))
    assert (found["kind"], found["level"], found["batch"]) == ("levels", "airport", 1)
    assert found["effect"] == pytest.approx(20 * 0.9, rel=0.05)


def test_missing_values_count_against_their_share_in_training(model):
    holes = pl.when(pl.int_range(pl.len()) % 4 > 0).then("miles")
    batch = trips(1000, 1).with_columns(holes)
    (found,) = drift(model, batch)
    assert (found["kind"], found["training"], found["batch"]) == ("missing", 0, 0.25)
    assert not drift(robreg.fit(trips(1000, 0).with_columns(holes), target="fare", method="ols"), batch)


def test_each_group_is_held_to_its_own_baseline():
    grouped = robreg.fit(trips(3000, 0), target="fare", method="ols", by="zone")
    moved = pl.when(zone="suburb").then(pl.col("miles") * 1.6).otherwise("miles")
    (found,) = drift(grouped, trips(3000, 1).with_columns(moved))
    assert (found["column"], found["group"], found["groups"]) == ("miles", {"zone": "suburb"}, 1)


def test_late_rows_count_however_the_batch_is_cut(model, tmp_path):
    path = tmp_path / "batch.csv"
    pl.concat([trips(10_000, 1), trips(10_000, 2).with_columns(pl.col("miles") * 1.6)]).write_csv(path)
    (found,) = drift(model, path)
    assert drift(model, path, block_bytes=2**16) == [found]
    assert found["effect"] == pytest.approx(12 * 0.6, rel=0.1)


def test_the_baseline_holds_no_value_of_a_row(model, tmp_path):
    model.save(tmp_path / "model.json")
    saved = json.loads((tmp_path / "model.json").read_text())["model"]["fits"][0]["baseline"]["numbers"]["miles"]
    assert not {saved["centre"], *saved["edges"]} & {*trips(2000, 0)["miles"]}
    assert robreg.fit(trips(19, 0), formula="fare ~ miles", method="ols").fits[0].baseline is None
