"""Times --link log beside its peers. A time counts only if the slopes are right.

    python benchmarks/shapes_log.py [--alone] [--shape ROWS COLUMNS] [--glum PYTHON]

The peers need glum, and Rscript with fixest. They are handed a ready matrix of clean rows, and the default spoilt ones.
"""

import argparse
import sys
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
GLUM = """
import sys, timeit, numpy as np
from glum import GeneralizedLinearRegressor
table = np.fromfile(sys.argv[1]).reshape(int(sys.argv[3]), -1)
estimator = GeneralizedLinearRegressor(family="poisson", alpha=0)
print(min(timeit.repeat(lambda: estimator.fit(table[:-1].T, table[-1]), number=1, repeat=4)), *estimator.coef_)
"""
TOLERANCE = 0.05  # of a standard error, from the exact answer


def counts(rows, columns):
    """Overdispersed, on columns that are correlated and of unlike units."""
    rng = np.random.default_rng(0)
    z = 0.6 * rng.standard_normal(rows) + 0.8 * rng.standard_normal((columns, rows))
    y = rng.poisson(np.exp(0.3 * np.cos(np.arange(columns)) @ z / 2) * rng.gamma(2, 0.5, rows)).astype(float)
    return (z * np.geomspace(0.3, 3, columns)[:, None]).T, y


def peers_on(x, y, is_right, glum_python):
    from sklearn.linear_model import PoissonRegressor

    found = {}
    for solver in ("lbfgs", "newton-cholesky"):
        estimator = PoissonRegressor(alpha=0, solver=solver)
        found[f"PoissonRegressor, {solver}"] = timed(lambda each=estimator: each.fit(x, y).coef_, 5)
    with tempfile.TemporaryDirectory() as folder:
        np.c_[x, y].T.tofile(file := Path(folder, "table.bin"))
        for name, program, script in (("fepois", "Rscript", FEPOIS), ("glum", glum_python, GLUM)):
            Path(folder, "peer").write_text(script)
            seconds, *slopes = map(float, run(program, Path(folder, "peer"), file, len(x), x.shape[1] + 1).split())
            found[name] = seconds, np.array(slopes)
    for name, (seconds, slopes) in found.items():
        print(f"{name}: {seconds:.2f} s{'' if is_right(slopes) else ', and too far from the answer'}")
    return {name: seconds for name, (seconds, slopes) in found.items() if is_right(slopes)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    parser.add_argument("--shape", nargs=2, type=int, default=[1_000_000, 20], metavar="N")
    parser.add_argument("--glum", default=sys.executable, metavar="PYTHON", help="an interpreter that has glum")
    args = parser.parse_args()
    x, y = counts(*args.shape)
    table = pl.DataFrame({f"x{j}": column for j, column in enumerate(x.T)} | {"y": y})
    plain, result = timed(lambda: robreg.fit(table, method="ols", link="log").to_dict(), 5)
    exact, errors = slopes_of(result), np.array([each["std_error"] for each in result["coefficients"][1:]])
    peers = (
        {}
        if args.alone
        else peers_on(x, y, lambda slopes: (np.abs(slopes - exact) < TOLERANCE * errors).all(), args.glum)
    )
    line("ols --link log, {:,} × {}".format(*args.shape), plain, peers)
    spoilt = table.with_columns(pl.col("y") + 9999 * (pl.int_range(pl.len()) % 50 == 0))
    seconds, result = timed(lambda: robreg.fit(spoilt, link="log").to_dict(), 5)
    assert (np.abs(slopes_of(result) - exact) < errors).all()
    line("truncated --link log, the same with gross errors", seconds, peers)


if __name__ == "__main__":
    main()
