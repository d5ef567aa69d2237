import numpy as np
import polars as pl

import robreg


def gappy(**shares):
    rng = np.random.default_rng(0)
    table = pl.DataFrame({name: rng.normal(size=1000) for name in ["y", "full", *shares]})
    table = table.with_columns(kind=pl.when(pl.col("kind") > 0).then(pl.lit("a")).otherwise(pl.lit("b")))
    return table.with_columns(pl.when(pl.Series(rng.random(1000) > shares[n])).then(n).alias(n) for n in shares)


def test_the_emptiest_default_features_go_until_half_the_rows_are_complete():
    table = gappy(few=0.05, some=0.3, more=0.4, kind=0.9)
    found = robreg.fit(table).to_dict()
    assert [c["term"] for c in found["coefficients"]] == ["intercept", "full", "few", "some"]
    assert found["n"] == len(table.select("few", "some").drop_nulls())
    assert any("more" in note and "kind" in note for note in found["notes"])


def test_named_features_stay_and_the_ways_out_are_given():
    table = gappy(kind=0.9)
    found = robreg.fit(table, features="full,kind").to_dict()
    assert found["n"] == table["kind"].count()
    assert any("kind (" in note and "--missing impute" in note for note in found["notes"])
    assert robreg.fit(table, missing="impute").to_dict()["n"] == 1000
