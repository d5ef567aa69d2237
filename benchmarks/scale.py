"""Measures tables beyond the memory limit, the passes and traffic of each method, and the other commands.

python benchmarks/scale.py stream [--rows 30000000]    needs about 500 bytes of temporary disk for each row
python benchmarks/scale.py passes
python benchmarks/scale.py commands
"""

import argparse
import json
import pickle
import tempfile
from functools import reduce
from pathlib import Path

import numpy as np
import polars as pl
from workloads import ROBREG, measured, workload

import robreg
from robreg.numerics.summaries import merge
from robreg.stores import LocalStore


def estimates(output):
    return np.array([[c["estimate"], c["std_error"]] for c in json.loads(output)["coefficients"]]).T


def stream(folder, rows):
    (data := folder / "data").mkdir()
    print("| Rows | Where | Seconds | µs a row | Peak MB | Off by, in standard errors |\n" + "| --- " * 6 + "|")
    written = 0
    for size in (rows // 30, rows // 3, rows):
        while written < size:
            part = workload(min(size - written, 1_000_000), 20, seed=written)[0]
            part.write_parquet(data / f"{written:012}.parquet", compression="uncompressed")
            written += len(part)
        exact = None
        places = {"memory": ("--memory-limit", "1TB"), "500 MB limit": ("--memory-limit", "500MB")}
        for where, options in (
            places | {"2 Dask workers": ("--scheduler", "local")} if size < rows else places
        ).items():
            seconds, peak, output = measured(ROBREG, "fit", data, "--json", *options)
            found, errors = estimates(output)
            exact = found if exact is None else exact
            assert np.abs((found[1:] - np.cos(np.arange(20))) / errors[1:]).max() < 5
            off = np.abs((found - exact) / errors).max()
            print(
                f"| {size:,} | {where} | {seconds:.1f} | {1e6 * seconds / size:.2f} | {peak / 1e6:,.0f} | {off:.0e} |",
                flush=True,
            )


def passes(folder, rows):
    """Counts the sweeps over the stored parts, and the bytes that one partition on a cluster would send back."""
    log, sweep = [], LocalStore._map

    def logged(store, function):
        results = list(sweep(store, function))
        if len(results) > 1:
            kept = isinstance(results[0], list) and results[0] and type(results[0][0]).__name__ in ("Block", "Rows")
            derived = kept and sum(len(piece.row) for parts in results for piece in parts) == len(table)
            log.append(0 if derived else len(pickle.dumps(reduce(merge, results))))
        return iter(results)

    LocalStore._map = logged
    table = workload(2_000_000, 20)[0]
    print("| Method | Passes | MB sent back |\n| --- | --- | --- |")
    for method in (
        "truncated",
        "ols",
        "ridge",
        "lasso",
        "huber",
        "quantile",
        "mm",
        "lts",
        "projection",
        "kernel-ridge",
    ):
        log.clear()
        robreg.fit(table, method=method, input_law=table.head(1000) if method == "projection" else None)
        print(f"| {method} | {len(log)} | {sum(log) / 1e6:.1f} |", flush=True)


def commands(folder, rows):
    table = workload(200_000, 10, (12,))[0]
    table.write_parquet(data := folder / "data.parquet")
    table.with_columns(pl.selectors.float().round(3).cast(pl.String).str.replace(".", ",", literal=True)).write_csv(
        commas := folder / "commas.csv", separator=";"
    )
    first, second = folder / "first.json", folder / "second.json"
    jobs = {
        "fit": ("fit", data, "-o", first),
        "fit, from a CSV with decimal commas": ("fit", commas),
        "fit, with splines and interactions": ("fit", data, "-f", "y ~ . + bs(x0, 12) + x1:c0 - x0", "-o", second),
        "fit, with two constraints": ("fit", data, "--constraint", "nonneg", "--constraint", "sup<=6"),
        "fit --penalty l1 --lambda auto": ("fit", data, "--penalty", "l1", "--lambda", "auto"),
        "fit --alpha 0.05": ("fit", data, "--alpha", 0.05),
        "fit --bounds --report": ("fit", data, "--bounds", "--report", folder / "report.html"),
        "fit -m kernel-ridge": ("fit", data, "-m", "kernel-ridge"),
        "predict --interval 0.9": ("predict", first, data, "--interval", 0.9, "-o", folder / "out.parquet"),
        "score": ("score", first, data),
        "outliers": ("outliers", first, data),
        "compare (8 methods, 5 folds)": ("compare", data),
        "aggregate": ("aggregate", first, second, "--data", data),
    }
    print("| Command | Seconds | Peak MB |\n| --- | --- | --- |")
    for name, arguments in jobs.items():
        seconds, peak, _ = measured(ROBREG, *arguments)
        print(f"| {name} | {seconds:.1f} | {peak / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["stream", "passes", "commands"])
    parser.add_argument("--rows", type=int, default=30_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        {"stream": stream, "passes": passes, "commands": commands}[args.part](Path(name), args.rows)
