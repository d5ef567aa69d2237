import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit

import robreg
from robreg.errors import DataError


def series(n=120):
    rng = np.random.default_rng(0)
    x = np.cumsum(rng.normal(size=n))
    return pl.DataFrame({"t": np.arange(n), "x": x, "y": x + np.cumsum(rng.normal(size=n))})


def compared(data, **options):
    return robreg.compare(data, "ols,huber", formula="y ~ x", time="t", keep_all=True, **options)


@pytest.mark.parametrize("dates", [False, True])
def test_shuffled_rows_in_two_files_are_held_out_as_scikit_learn_does_in_order(tmp_path, dates):
    table = series()
    x, y = table.select("x").to_numpy(), table["y"].to_numpy()
    errors = [
        y[new] - LinearRegression().fit(x[old], y[old]).predict(x[new]) for old, new in TimeSeriesSplit().split(x)
    ]
    if dates:
        table = table.with_columns(pl.col("t").cast(pl.Date).dt.strftime("%d/%m/%Y"))
    table = table.sample(fraction=1, shuffle=True, seed=1)
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    table[:50].write_csv(paths[0])
    table[50:].write_csv(paths[1])
    found = compared(paths, memory_limit="1MB")
    ols = next(row for row in found["methods"] if row["method"] == "ols")
    assert ols["mae"] == pytest.approx(np.abs(errors).mean())
    assert (found["n"], found["folds"], found["time"]) == (100, 5, "t")
    assert not any("Not scored" in note for note in found["notes"])


def test_rows_of_one_time_stay_together():
    found = compared(series().with_columns(pl.col("t") // 40))
    assert (found["n"], found["folds"]) == (80, 2)
    with pytest.raises(DataError, match="two different times"):
        compared(series().with_columns(t=1))


def test_two_cluster_columns_are_folded_by_the_first():
    table = series().with_columns(a=pl.col("t") % 30, b=pl.col("t") // 6)
    one, two = (robreg.compare(table, "ols,ridge", formula="y ~ x", cluster=names) for names in ("a", "a,b"))
    maes = [next(row["mae"] for row in found["methods"] if row["method"] == "ols") for found in (one, two)]
    assert maes[0] == pytest.approx(maes[1])
