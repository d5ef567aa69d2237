"""Times robreg beside fixest on tables with many levels, listed and absorbed.

    python benchmarks/shapes_levels.py [--alone] [--growth]

It needs Rscript with fixest. A time counts only if the slopes are right. --growth takes ten times the absorbed levels,
and listed ones from 300 to 3,000.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from speed import line
from workloads import run, timed

import robreg

FIXEST = """
shape <- as.integer(commandArgs(TRUE)[2:3]); listed <- commandArgs(TRUE)[4] == "True"
table <- as.data.frame(matrix(readBin(commandArgs(TRUE)[1], "double", prod(shape)), shape[1]))
names(table) <- c("a", "b", "y", paste0("x", seq_len(shape[2] - 3)))
table$a <- as.integer(table$a); table$b <- as.integer(table$b)
model <- as.formula(paste("y ~", paste(names(table)[-(1:3)], collapse = "+"), "| a + b"))
fixest::setFixest_nthreads(2)
fit <- function() if (listed) fixest::fixef(fixest::feols(model, table)) else fixest::feols(model, table, cluster = ~a)
cat(min(replicate(4, system.time(suppressMessages(fit()))[["elapsed"]])))
"""


def levelled(rows, columns, levels):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(count, size=rows) for count in levels)
    x = rng.standard_normal((columns, rows)) + np.cos(a) / 2
    slopes = np.cos(np.arange(columns))
    y = slopes @ x + 2 * np.cos(a) + np.sin(b) + rng.standard_t(3, rows)
    return pl.DataFrame({"a": a, "b": b, "y": y} | {f"x{j}": column for j, column in enumerate(x)}), slopes


def in_fixest(table, listed):
    with tempfile.TemporaryDirectory() as folder:
        table.to_numpy().astype(float).T.tofile(file := Path(folder, "table.bin"))
        Path(folder, "peer.R").write_text(FIXEST)
        return float(run("Rscript", Path(folder, "peer.R"), file, *table.shape, listed))


def measure(rows, columns, levels, listed):
    table, slopes = levelled(rows, columns, levels)
    formula = "y ~ " + " + ".join(table.columns[3:])
    options = (
        {"formula": formula + " + cat(a) + cat(b)"} if listed else {"formula": formula, "absorb": "a,b", "cluster": "a"}
    )
    peers = {} if "--alone" in sys.argv else {"fixest": in_fixest(table, listed)}
    spoilt = table.with_columns(pl.col("y") + 500 * (pl.int_range(pl.len()) % 50 == 0))
    for method, data in (("ols", table), ("truncated", spoilt)):
        seconds, result = timed(lambda m=method, d=data: robreg.fit(d, method=m, **options).to_dict(), 3)
        found = [c["estimate"] for c in result["coefficients"] if c["term"].startswith("x")]
        assert np.allclose(found, slopes, atol=0.02)
        how = "listed" if listed else "absorbed, clustered"
        line(f"{method}, {rows:,} × {columns}, {levels[0]:,} and {levels[1]:,} levels {how}", seconds, peers)


if __name__ == "__main__":
    growth = "--growth" in sys.argv
    for levels in [(300, 40), (3000, 40)] if growth else [(700, 40)]:
        measure(400_000, 6, levels, listed=True)
    measure(1_500_000, 8, (600_000, 9000) if growth else (60_000, 900), listed=False)
