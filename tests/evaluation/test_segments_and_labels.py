import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import robreg
from robreg.errors import UsageError
from robreg.reports.analyses import of_outliers, of_score


def policies(n=300):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(size=(2, n))
    return pl.DataFrame(
        {
            "name": [f"firm {i}" for i in range(n)],
            "region": [("10", "9", None)[i % 3] for i in range(n)],
            "w": rng.uniform(0.5, 4, n),
            "x": x,
            "z": z,
            "y": 5 + x + z + rng.normal(0, 0.1, n),
        }
    )


def in_two_files(table, folder):
    paths = [folder / "a.csv", folder / "b.csv"]
    table[:100].write_csv(paths[0])
    table[100:].write_csv(paths[1])
    return paths


def test_weighted_segments_match_scikit_learn(tmp_path):
    table = policies()
    model = robreg.fit(table, formula="y ~ x", weights="w")
    found = robreg.score(model, in_two_files(table, tmp_path), by="Region", memory_limit="1MB")
    table = table.with_columns(p=model.predict(table))
    assert [each["segment"]["region"] for each in found["segments"]] == ["9", "10", None]
    parts = [table.filter(pl.col("region").eq_missing(label)) for label in ("9", "10", None)]
    for scores, part in zip([found, *found["segments"]], [table, *parts], strict=True):
        y, p, w = part.select("y", "p", "w").to_numpy().T
        peers = (metrics.mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
        want = [*(peer(y, p, sample_weight=w) for peer in peers), w @ p / (w @ y), len(y)]
        assert [scores[k] for k in ("risk", "mae", "r2", "total_ratio", "n")] == pytest.approx(want)
    assert of_score(found)[-1].rows[-1][0] == "(missing)"
    assert "unweighted" in robreg.score(model, table.drop("w"))["warnings"][0]
    with pytest.raises(UsageError, match="Did you mean 'region'"):
        robreg.score(model, table, by="regoin")


@pytest.mark.parametrize("column, pattern", [("name", "firm {}"), ("day", "2{:03}-03-01")])
def test_an_outlier_has_its_label_and_the_value_that_is_wrong(tmp_path, column, pattern):
    table = policies().drop("name").with_columns(pl.Series(column, [pattern.format(i) for i in range(300)]))
    model = robreg.fit(table, formula="log(y) ~ x + z")
    table[150, "z"] = 40.0
    found = robreg.outliers(model, in_two_files(table, tmp_path), memory_limit="1MB")
    worst, *others = found["rows"]
    assert (worst["row"], worst["label"], worst["unusual"]) == (151, pattern.format(150), {"z": "high"})
    assert worst["values"] == pytest.approx({"y": table[150, "y"], "z": 40, "x": table[150, "x"]})
    assert not any(row["unusual"] for row in others)
    assert "z = 40 (high)" in of_outliers(found)[-1].rows[0][1]
    assert robreg.outliers(model, table.drop(column))["rows"][0]["label"] is None
