"""Times robreg beside its peers on tables with more columns than rows. A time counts only if the answer is right.

    python benchmarks/shapes_wide.py [--alone]

cv.glmnet needs Rscript with glmnet.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from speed import in_r, line, slopes_of
from workloads import ROBREG, run, timed

import robreg

SHAPES = ((250, 3000), (250, 30_000), (500, 50_000))
TRUE_SLOPES = 10
GROSS_ERRORS = 5
RIDGE_FROM_PARQUET = """
import sys, polars as pl
from sklearn.linear_model import RidgeCV
table = pl.read_parquet(sys.argv[1])
print(*RidgeCV().fit(table.drop("y").to_numpy(), table["y"].to_numpy()).coef_)
"""


def sparse_workload(rows, columns):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((columns, rows)).T
    slopes = 2.0 * (np.arange(columns) < TRUE_SLOPES)
    y = 1 + x @ slopes + rng.standard_normal(rows)
    return pl.DataFrame({f"x{j}": column for j, column in enumerate(x.T)} | {"y": y}), x, slopes


def finds_the_truth(slopes, truth):
    return np.square(slopes - truth).sum() < 0.05 * np.square(truth).sum()


def ridge(table, x, name, folder, alone):
    from sklearn.linear_model import Ridge, RidgeCV

    y = table["y"].to_numpy()
    seconds, result = timed(lambda: robreg.fit(table, method="ridge").to_dict())
    expected = Ridge(len(y) * result["lambda"]).fit(x / x.std(0), y).coef_ / x.std(0)
    assert np.allclose(slopes_of(result), expected), f"ridge is wrong on {name}"
    line(f"ridge, {name}", seconds, {} if alone else {"RidgeCV": timed(lambda: RidgeCV().fit(x, y))[0]})

    table.write_parquet(file := folder / "wide.parquet")
    seconds, output = timed(lambda: run(ROBREG, "fit", file, "-m", "ridge", "--json"), 5)
    assert np.allclose(slopes_of(json.loads(output)), expected)
    command = (sys.executable, "-c", RIDGE_FROM_PARQUET, file)
    peers = {} if alone else {"polars + RidgeCV": timed(lambda: run(*command), 5)[0]}
    line(f"ridge, {name}, whole process", seconds, peers)


def sparse(table, x, truth, name, folder, alone):
    """Only truncated is given gross errors, which the others would not survive."""
    peers = {}
    if not alone:
        peers["cv.glmnet"], slopes = in_r("cv.glmnet", np.c_[x, table["y"]], folder)
        assert finds_the_truth(slopes, truth)
    dirty = table.with_columns(y=table["y"] + 500.0 * (np.arange(len(x)) < GROSS_ERRORS))
    jobs = {
        "lasso": lambda: robreg.fit(table, method="lasso").to_dict(),
        "truncated, l1, λ auto": lambda: robreg.fit(dirty, penalty="l1", lam="auto").to_dict(),
    }
    for job, call in jobs.items():
        seconds, result = timed(call)
        assert finds_the_truth(slopes_of(result), truth), f"{job} is wrong on {name}"
        line(f"{job}, {name}", seconds, peers)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    alone = parser.parse_args().alone
    print("| Job | robreg, s | Fastest peer | Its time, s | Ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for rows, columns in SHAPES:
            table, x, truth = sparse_workload(rows, columns)
            name = f"{rows} × {columns:,}"
            ridge(table, x, name, Path(folder), alone)
            sparse(table, x, truth, name, Path(folder), alone)


if __name__ == "__main__":
    main()
