"""Data and shortcuts that the tests share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import robreg

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_data"
COMMAND = [sys.executable, "-m", "robreg"]
LINEAR_METHODS = ("truncated", "ols", "ridge", "lasso", "huber", "mm", "lts", "quantile")


def table_of(x, y, **more):
    return {f"x{j}": column for j, column in enumerate(np.asarray(x).T)} | more | {"y": y}


def problem(n=200, p=3, seed=0, errors=0.0, noise=lambda rng, n: rng.standard_normal(n)):
    """x and y = 1 + x·(1, 2, ...) + noise, with the first rows shifted far up."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    y = 1 + x @ np.arange(1, p + 1) + noise(rng, n)
    y[: round(errors * n)] += 80
    return x, y


def heavy(rng, n):
    return rng.standard_t(3, n)


def skewed(rng, n):
    return rng.lognormal(0, 1, n) - np.exp(0.5)


def with_ones(x):
    return np.c_[np.ones(len(x)), x]


def fit(data, **options):
    return robreg.fit(data, **options).to_dict()


def column(result, key="estimate"):
    return np.array([c[key] for c in result["coefficients"]], float)


def named(result, key="estimate"):
    return {c["term"]: c[key] for c in result["coefficients"]}


def theta(x, y, **options):
    return column(fit(table_of(x, y), **options))


def cli(*arguments, code=0, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr and "Unexpected" not in done.stderr
    return done


def policies(n=1500, seed=0):
    """Costs that are mostly zero and skewed, and in `expected` their mean."""
    rng = np.random.default_rng(seed)
    age, zone, years = rng.standard_normal(n), rng.choice(list("abc"), n), rng.uniform(0.1, 2, n)
    rate = years * np.exp(-0.5 + 0.3 * age + 0.5 * (zone == "c"))
    claims = rng.poisson(rate)
    cost = np.bincount(np.arange(n).repeat(claims), rng.lognormal(5.5, 1, claims.sum()), n)
    more = {"broker": rng.integers(30, size=n), "month": rng.integers(12, size=n), "k": rng.integers(1, 4, n)}
    return pd.DataFrame({"age": age, "zone": zone, "years": years, "cost": cost, "expected": rate * np.exp(6)} | more)


RATES = {"formula": "cost ~ age + zone", "link": "log", "exposure": "years"}


def standards(copies=8, seed=0, floor=0.0, power=1.0):
    """Of a calibration curve, whose noise grows with the level."""
    rng = np.random.default_rng(seed)
    conc = np.repeat([1, 5, 25, 100, 500, 2000.0], copies)
    noise = np.hypot(floor, 0.05 * (2 * conc) ** power)
    return pd.DataFrame({"conc": conc, "area": 2 * conc + noise * rng.standard_normal(len(conc))})
