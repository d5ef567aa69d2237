"""Times `influence` on one term of 1,000,000 × 10, as a multiple of one fit of the same table in memory.

    python benchmarks/influence.py

A strong term has no set to find, and a weak one has both.
"""

import time

import numpy as np
import polars as pl

import robreg

ROWS = 1_000_000
JOBS = {
    "ols": {"method": "ols"},
    "truncated": {},
    "huber": {"method": "huber"},
    "log link": {"link": "log"},
    "ols, 5,000 levels absorbed": {"method": "ols", "absorb": "firm"},
    "ols, 5,000 clusters": {"method": "ols", "cluster": "firm"},
    "truncated, 5,000 clusters": {"cluster": "firm"},
}


def seconds(job, *arguments, **options):
    times = []
    for _ in range(2):
        start = time.perf_counter()
        job(*arguments, **options)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, 10))
    names = [f"x{j}" for j in range(10)]
    y = rng.gamma(4, np.exp(0.3 * x[:, 0] + 0.005 * x[:, 1]))
    table = pl.DataFrame(x, schema=names).with_columns(y=y, firm=rng.integers(5000, size=ROWS))
    print("| Fit | Seconds | A strong term, in fits | A weak one |\n| --- | --- | --- | --- |")
    for name, options in JOBS.items():
        model = robreg.fit(table, "y", features=names, **options)
        once = seconds(robreg.fit, table, "y", features=names, **options)
        strong, weak = (seconds(robreg.influence, model, table, term) / once for term in names[:2])
        print(f"| {name} | {once:.2f} | {strong:.1f} | {weak:.1f} |", flush=True)


if __name__ == "__main__":
    main()
