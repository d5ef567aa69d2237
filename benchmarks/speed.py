"""Times robreg beside its peers, on the same data. A time counts only if the answer is right.

    python benchmarks/speed.py [--only WORD ...] [--alone]

The R peers need Rscript with MASS, robustbase, quantreg, glmnet and data.table. In memory, the peers are handed a
ready matrix and compute no standard errors; robreg is handed a table, and computes everything that it prints.
"""

import argparse
import json
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from workloads import ROBREG, SHAPES, measured, run, timed, workload

import robreg

R_PEERS = Path(__file__).with_name("peers.R")
JOBS = {
    "truncated": ("HuberRegressor", "rlm", "lmrob"),
    "ols": ("lstsq", "polars-ols"),
    "ridge": ("RidgeCV",),
    "lasso": ("LassoCV", "cv.glmnet"),
    "huber": ("HuberRegressor", "rlm"),
    "quantile": ("rq",),
    "mm": ("lmrob",),
    "lts": ("ltsReg",),
}
FROM_CSV = """
import sys, polars as pl
from sklearn.linear_model import HuberRegressor
table = pl.read_csv(sys.argv[1])
print(0, 0, *HuberRegressor().fit(table.drop("y").to_numpy(), table["y"].to_numpy()).coef_)
"""
BARE = "import numpy, scipy.special, polars, rich.console, typer; typer.run(lambda: print('hello'))"
COPY = "import sys, polars as pl; pl.read_csv(sys.argv[1]).write_csv(sys.argv[2])"


def slopes_of(result):
    return np.array([c["estimate"] for c in result["coefficients"][1:]])


def is_right(slopes, method, x, y, truth):
    """Least squares must match itself; a robust fit must be within noise of the truth; a penalised one may shrink."""
    centred, n, p = x - x.mean(0), *x.shape
    if method in ("ols", "ridge", "lasso"):
        truth = np.linalg.solve(centred.T @ centred, centred.T @ y)
    allowed = {"ols": 1e-12, "ridge": 10 * y.var() * p / n, "lasso": 10 * y.var() * p / n}.get(method, 50 * p / n)
    return np.mean(np.square(centred @ (slopes - truth))) < allowed


def in_r(peer, matrix, folder):
    np.asfortranarray(matrix).T.tofile(file := folder / "matrix.bin")
    seconds, _, *slopes = map(float, run("Rscript", R_PEERS, peer, file, *matrix.shape).split())
    return seconds, np.array(slopes)


def in_python(peer, x, y):
    from sklearn import linear_model

    if peer == "lstsq":
        ones = np.c_[np.ones(len(y)), x]
        return timed(lambda: np.linalg.lstsq(ones, y)[0][1:])
    if peer == "polars-ols":
        import polars_ols  # noqa: F401

        table = pl.DataFrame(x).with_columns(y=y)
        fit = pl.col("y").least_squares.ols(*table.columns[:-1], add_intercept=True, mode="coefficients")
        return timed(lambda: np.array([*table.select(fit).item().values()][:-1]))
    return timed(lambda: getattr(linear_model, peer)().fit(x, y).coef_)


def line(job, ours, peers):
    fastest = min(peers, key=peers.get, default=None)
    versus = f"{fastest} | {peers[fastest]:.3g} | {peers[fastest] / ours:.2g}×" if peers else "| |"
    print(f"| {job} | {ours:.3g} | {versus} |", flush=True)


def in_memory(shape, methods, folder, alone):
    table, x, truth = workload(*SHAPES[shape])
    y = table["y"].to_numpy()

    @cache
    def peer_result(peer):
        try:
            return in_r(peer, np.c_[x, y], folder) if f'"{peer}"' in R_PEERS.read_text() else in_python(peer, x, y)
        except Exception as error:
            print(f"{peer} failed on {shape}: {str(getattr(error, 'stderr', error))[-100:]!r}", file=sys.stderr)
            return np.inf, np.full(len(truth), np.nan)

    for method in methods:
        seconds, result = timed(lambda method=method: robreg.fit(table, method=method).to_dict())
        assert is_right(slopes_of(result), method, x, y, truth), f"{method} is wrong on {shape}"
        results = {} if alone else {peer: peer_result(peer) for peer in JOBS[method]}
        right = {peer: t for peer, (t, slopes) in results.items() if is_right(slopes, method, x, y, truth)}
        for peer in results.keys() - right:
            print(f"{peer} gave no right answer on {shape}, in {results[peer][0]:.3g} s", file=sys.stderr)
        line(f"{method}, {shape}", seconds, right)


def from_csv(folder, alone):
    table, x, truth = workload(*SHAPES["tall"])
    table.write_csv(file := folder / "tall.csv", float_precision=6)
    y, model = table["y"].to_numpy(), folder / "model.json"
    seconds, output = timed(lambda: run(ROBREG, "fit", file, "--json", "-o", model), 5)
    assert is_right(slopes_of(json.loads(output)), "truncated", x, y, truth)
    commands = {
        "polars + HuberRegressor": (sys.executable, "-c", FROM_CSV, file),
        "fread + rlm": ("Rscript", R_PEERS, "fread + rlm", file),
    }
    peers = {name: timed(lambda c=command: run(*c), 5) for name, command in commands.items() if not alone}
    assert all(is_right(np.array(out.split()[2:], float), "huber", x, y, truth) for _, out in peers.values())
    line("truncated, whole process from a tall CSV", seconds, {name: t for name, (t, _) in peers.items()})

    scored = folder / "scored.csv"
    seconds, _ = timed(lambda: run(ROBREG, "predict", model, file, "-o", scored), 5)
    assert np.allclose(pl.read_csv(scored)["prediction"], robreg.load(model).predict(table), atol=1e-4)
    copying, _ = timed(lambda: run(sys.executable, "-c", COPY, file, scored), 5)
    line("predict, whole process", seconds, {"polars read and write": copying})

    table.head(100).write_csv(small := folder / "small.csv")
    seconds, _ = timed(lambda: run(ROBREG, "fit", small, "-x", "x0,x1"), 5)
    line(
        "a small file, whole process",
        seconds,
        {"a bare typer command": timed(lambda: run(sys.executable, "-c", BARE), 5)[0]},
    )
    extra = measured(ROBREG, "fit", file, "--json")[1] - measured(ROBREG, "fit", small, "--json")[1]
    print(
        f"Peak memory beyond the imports, over the design matrix: {extra / (x.nbytes + y.nbytes):.1f}", file=sys.stderr
    )


def by_group(folder, alone):
    table, x, truth = workload(400_000, 2)
    group = np.arange(len(x)) % 2000
    table = table.with_columns(group=group)
    table.write_parquet(file := folder / "groups.parquet")
    seconds, output = timed(lambda: run(ROBREG, "fit", file, "-y", "y", "--by", "group", "--json"), 10)
    assert np.abs(np.mean([slopes_of(fit) for fit in json.loads(output)["groups"]], axis=0) - truth).max() < 0.01
    peers = {} if alone else {"lmrob loop": in_r("lmrob loop", np.c_[group, x, table["y"]], folder)}
    assert all(np.abs(slopes - truth).max() < 0.01 for _, slopes in peers.values())
    line("`--by`, 2,000 groups of 200, whole process", seconds, {name: t for name, (t, _) in peers.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[], help=f"of: {', '.join([*SHAPES, 'csv', 'by', *JOBS])}")
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    parser.add_argument("--shape", nargs=2, type=int, metavar="N", help="rows and columns, instead of the others")
    args = parser.parse_args()
    if args.shape:
        SHAPES[name := "{:,} × {}".format(*args.shape)] = (*args.shape, ())
        args.only.append(name)
    methods = [method for method in JOBS if method in args.only] or list(JOBS)
    parts = [part for part in (*SHAPES, "csv", "by") if part in args.only] or [*SHAPES, "csv", "by"]
    print("| Job | robreg, s | Fastest peer | Its time, s | Ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        for part in parts:
            if part in SHAPES:
                in_memory(part, methods, Path(name), args.alone)
            else:
                {"csv": from_csv, "by": by_group}[part](Path(name), args.alone)


if __name__ == "__main__":
    main()
