"""Tables for the speed benchmarks, and ways to time a call or a process."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

ROBREG = Path(sys.executable).with_name("robreg")
SHAPES = {  # rows, numeric columns, levels of each category
    "tall": (1_000_000, 20, ()),
    "wide": (100_000, 100, ()),
    "categories": (300_000, 10, (12, 20)),
    "small": (1000, 5, ()),
}


def workload(rows, columns, levels=(), seed=0):
    """A table with Student t₃ noise and 2% gross errors, its matrix of features, and the true slopes."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((columns, rows))
    table = {f"x{j}": column for j, column in enumerate(x)}
    for j, count in enumerate(levels):
        codes = rng.choice(count, rows, p=(shares := np.geomspace(1, 0.1, count)) / shares.sum())
        table[f"c{j}"] = pl.Series([f"level {k:02}" for k in range(count)]).gather(codes)
        x = np.vstack([x, codes == np.arange(1, count)[:, None]])
    slopes = np.cos(np.arange(len(x)))
    y = 1 + slopes @ x + rng.standard_t(3, rows)
    wrong = rng.random(rows) < 0.02
    y[wrong] += rng.uniform(50, 500, wrong.sum())
    return pl.DataFrame(table | {"y": y}), x.T, slopes


def timed(call, patience=2.0):
    """The best time of up to five calls, and the result."""
    times = []
    while len(times) < 5 and sum(times) < patience:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def run(*command):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, check=True).stdout


def measured(*command):
    """The seconds, the peak resident bytes and the output of a process. A fresh parent keeps our own size out of it."""
    watcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    *output, peak = run(sys.executable, "-S", "-c", watcher, *command).splitlines()
    return time.perf_counter() - start, int(peak) * (1 if os.uname().sysname == "Darwin" else 1024), "\n".join(output)
