"""Times --by on many small groups beside loops in R, and on ten times the groups. A time counts only if it is right.

    python benchmarks/shapes_groups.py [--alone] [--groups N ...]

The peers need Rscript with MASS and data.table. Each side starts from a table in memory, and gives standard errors.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from speed import line
from workloads import run, timed, workload

import robreg

R_LOOP = Path(__file__).with_name("groups.R")
PEERS = {"ols": "lm", "truncated": "rlm"}
ROWS_PER_GROUP = 60
COLUMNS = 3


def mean_least_squares(x, y):
    """The slopes of each run of ROWS_PER_GROUP rows, averaged."""
    x = np.c_[np.ones(len(y)), x].reshape(-1, ROWS_PER_GROUP, COLUMNS + 1)
    return (np.linalg.pinv(x) @ y.reshape(-1, ROWS_PER_GROUP, 1)).mean(0)[1:, 0]


def by_group(groups, folder, alone):
    table, x, truth = workload(groups * ROWS_PER_GROUP, COLUMNS)
    table = table.with_columns(group=np.arange(len(x)) // ROWS_PER_GROUP)
    table.write_csv(file := folder / "groups.csv")
    wanted = {"ols": (mean_least_squares(x, table["y"].to_numpy()), 1e-8), "truncated": (truth, 3 / np.sqrt(groups))}
    for method, peer in PEERS.items():
        slopes, tolerance = wanted[method]
        seconds, model = timed(partial(robreg.fit, table, "y", method, by="group"), 5)
        found = np.array([[c["estimate"] for c in fit["coefficients"][1:]] for fit in model.to_dict()["groups"]])
        assert np.abs(found.mean(0) - slopes).max() < tolerance, f"{method} is wrong"
        peers = {}
        if not alone:
            peers[f"{peer} loop"], _, *theirs = map(float, run("Rscript", R_LOOP, peer, file).split())
            assert np.abs(theirs - slopes).max() < tolerance, f"{peer} is wrong"
        line(f"{method}, `--by`, {groups:,} groups of {ROWS_PER_GROUP}", seconds, peers)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--groups", nargs="+", type=int, default=[4000, 40_000], help="how many, in each table")
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    args = parser.parse_args()
    print("| Job | robreg, s | Fastest peer | Its time, s | Ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        for groups in args.groups:
            by_group(groups, Path(name), args.alone)


if __name__ == "__main__":
    main()
