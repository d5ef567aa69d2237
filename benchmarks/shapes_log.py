"""Times --link log beside its peers. A time counts only if the slopes are right.

    python benchmarks/shapes_log.py [--alone] [--shape ROWS COLUMNS]

The peers need glum, and Rscript with fixest. They are handed a ready matrix of clean rows, and the default spoilt ones.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from speed import line, slopes_of
from workloads import run, timed

import robreg

FEPOIS = """
shape <- as.integer(commandArgs(TRUE)[2:3])
table <- matrix(readBin(commandArgs(TRUE)[1], "double", prod(shape)), shape[1])
x <- cbind(1, table[, -shape[2]]); y <- table[, shape[2]]
fixest::setFixest_nthreads(2)
times <- replicate(3, system.time(fit <<- fixest::feglm.fit(y, x, family = "poisson"))[["elapsed"]])
cat(min(times), coef(fit)[-1])
"""
TOLERANCE = 0.05  # of a standard error, from the exact answer


def counts(rows, columns):
    """Overdispersed, on columns that are correlated and of unlike units."""
    rng = np.random.default_rng(0)
    z = 0.6 * rng.standard_normal(rows) + 0.8 * rng.standard_normal((columns, rows))
    y = rng.poisson(np.exp(0.3 * np.cos(np.arange(columns)) @ z / 2) * rng.gamma(2, 0.5, rows)).astype(float)
    return (z * np.geomspace(0.3, 3, columns)[:, None]).T, y


def peers_on(x, y, is_right):
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import PoissonRegressor

    estimators = {
        "glum": GeneralizedLinearRegressor(family="poisson", alpha=0),
        "PoissonRegressor, lbfgs": PoissonRegressor(alpha=0),
        "PoissonRegressor, Newton": PoissonRegressor(alpha=0, solver="newton-cholesky"),
    }
    found = {name: timed(lambda each=each: each.fit(x, y).coef_, 5) for name, each in estimators.items()}
    with tempfile.TemporaryDirectory() as folder:
        np.c_[x, y].T.tofile(file := Path(folder, "table.bin"))
        Path(folder, "peer.R").write_text(FEPOIS)
        seconds, *slopes = map(float, run("Rscript", Path(folder, "peer.R"), file, len(x), x.shape[1] + 1).split())
    found["fepois"] = seconds, np.array(slopes)
    print(
        ", ".join(
            f"{name} {seconds:.2f} s{'' if is_right(slopes) else ' (off)'}" for name, (seconds, slopes) in found.items()
        )
    )
    return {name: seconds for name, (seconds, slopes) in found.items() if is_right(slopes)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    parser.add_argument("--shape", nargs=2, type=int, default=[1_000_000, 20], metavar="N")
    args = parser.parse_args()
    x, y = counts(*args.shape)
    table = pl.DataFrame({f"x{j}": column for j, column in enumerate(x.T)} | {"y": y})
    plain, result = timed(lambda: robreg.fit(table, method="ols", link="log").to_dict(), 5)
    exact, errors = slopes_of(result), np.array([each["std_error"] for each in result["coefficients"][1:]])
    peers = {} if args.alone else peers_on(x, y, lambda slopes: (np.abs(slopes - exact) < TOLERANCE * errors).all())
    line("ols --link log, {:,} × {}".format(*args.shape), plain, peers)
    spoilt = table.with_columns(pl.col("y") + 9999 * (pl.int_range(pl.len()) % 50 == 0))
    seconds, result = timed(lambda: robreg.fit(spoilt, link="log").to_dict(), 5)
    assert (np.abs(slopes_of(result) - exact) < errors).all()
    line("truncated --link log, the same with gross errors", seconds, peers)


if __name__ == "__main__":
    main()
