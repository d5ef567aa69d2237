"""Holds a change that should keep every answer to the answers from before it.

    python benchmarks/snapshot.py write FILE      before the change
    python benchmarks/snapshot.py compare FILE    after it; lists what differs, and fails if anything does

It fits each shape of table with each method that takes it, saves and loads the model, and uses it in every command.
"""

import argparse
import json
import sys
import tempfile
import warnings
from math import isclose
from pathlib import Path

import numpy as np
import polars as pl

import robreg

RELATIVE_TOLERANCE = 1e-6
ABSOLUTE_TOLERANCE = 1e-9
SHOWN_DIFFERENCES = 3  # of each case
PREDICTED_ROWS = 40
METHODS = ("truncated", "ols", "ridge", "lasso", "huber", "mm", "lts", "quantile")
OF_THE_MEAN = ("truncated", "ols")

# For each shape: its rows, its methods and its options.
SHAPES = {
    "plain": (300, METHODS, {"formula": "y ~ a + b + side"}),
    "large": (30_000, METHODS, {"formula": "y ~ a + b + side"}),
    "streamed": (30_000, OF_THE_MEAN, {"formula": "y ~ a + b + cat(shop)", "memory_limit": "2MB"}),
    "bases": (600, METHODS, {"formula": "log(cost) ~ poly(a, 3) + bs(b, 5):side + I(a * b)"}),
    "collinear": (300, METHODS, {"formula": "y ~ a + b + I(a - b) + side"}),
    "weights": (400, METHODS, {"formula": "y ~ a + b", "weights": "weight"}),
    "counts": (400, METHODS, {"formula": "y ~ a + b", "counts": "count"}),
    "levels": (4000, METHODS, {"formula": "y ~ a + cat(shop)"}),
    "many levels": (6000, METHODS, {"formula": "y ~ a + cat(site) + cat(shop)"}),
    "many weighted levels": (6000, METHODS, {"formula": "y ~ a + cat(site)", "weights": "weight"}),
    "many nested levels": (6000, OF_THE_MEAN, {"formula": "y ~ a + cat(area) + cat(site) + side:cat(area)"}),
    "many clustered levels": (6000, OF_THE_MEAN, {"formula": "y ~ a + cat(site)", "cluster": "shop"}),
    "large weights": (30_000, METHODS, {"formula": "log(cost) ~ a + b + side", "weights": "weight"}),
    "absorbed weights": (
        4000,
        (*OF_THE_MEAN, "huber"),
        {"formula": "y ~ a + b", "absorb": "shop", "weights": "weight"},
    ),
    "wide weights": (
        60,
        ("truncated", "ridge", "lasso"),
        {"formula": "y ~ rff(a, b, 200)", "lam": 0.1, "weights": "weight"},
    ),
    "weighted bounds": (300, (*OF_THE_MEAN, "ridge"), {"formula": "y ~ a + b", "bounds": True, "weights": "weight"}),
    "weighted clusters": (300, OF_THE_MEAN, {"formula": "y ~ a + b", "cluster": "side", "weights": "weight"}),
    "absorbed": (4000, (*OF_THE_MEAN, "huber"), {"formula": "y ~ a + b", "absorb": "worker,shop"}),
    "clusters": (2000, METHODS, {"formula": "y ~ a + b", "cluster": "shop,worker"}),
    "series": (500, OF_THE_MEAN, {"formula": "y ~ a + b", "time": "day"}),
    "groups": (3000, (*OF_THE_MEAN, "huber"), {"formula": "y ~ a + b", "by": "shop"}),
    "gaps": (500, OF_THE_MEAN, {"formula": "y ~ gappy + side", "missing": "impute"}),
    "constrained": (300, OF_THE_MEAN, {"formula": "y ~ a + b + weight", "constraint": "nonneg"}),
    "bounds": (300, (*OF_THE_MEAN, "ridge"), {"formula": "y ~ a + b", "bounds": True}),
    "wide": (60, ("truncated", "ridge", "lasso"), {"formula": "y ~ a + rff(a, b, 200)", "lam": "auto"}),
    "kernel": (300, ("kernel-ridge",), {"target": "y", "features": "a,b"}),
}


def table(rows):
    """Skewed noise, and a wrong unit in 2% of the responses."""
    rng = np.random.default_rng(rows)
    a, b = rng.standard_normal((2, rows))
    shop = rng.integers(0, 50, rows)
    y = 5 + 2 * a - b + np.sin(shop) + rng.lognormal(0, 0.6, rows)
    columns = {
        "a": a,
        "b": b,
        "gappy": np.where(rng.random(rows) < 0.1, np.nan, a),
        "side": rng.choice(["east", "west", "north"], rows),
        "shop": shop,
        "worker": rng.integers(0, rows // 5, rows),
        "weight": rng.uniform(0.3, 3, rows),
        "count": rng.integers(1, 4, rows),
        "site": np.arange(rows) % 250,
        "area": np.arange(rows) % 250 // 25,
        "day": pl.Series(np.arange(rows)).cast(pl.Date),
        "cost": np.exp(y.clip(max=100) / 4),
        "y": np.where(rng.random(rows) < 0.02, 1000 * y, y),
    }
    return pl.DataFrame(columns)


def answers(rows, method, options, folder):
    data = table(rows)
    robreg.fit(data, method=method, **options).save(folder / "model.json")
    model = robreg.load(folder / "model.json")
    new = data.head(PREDICTED_ROWS)
    moved = data.with_columns(pl.col("a") + 1, pl.col("b") * 2)
    commands = {
        "fit": model.to_dict,
        "predict": lambda: model.predict(new, interval=0.8).tolist(),
        "mean interval": lambda: model.predict(new, mean_interval=0.9, scale="original").tolist(),
        "drift": lambda: _warnings_of(lambda: model.predict(moved)),
        "score": lambda: robreg.score(model, data),
        "outliers": lambda: robreg.outliers(model, data, 10),
        "effects": lambda: robreg.effects(model, new),
        "test": lambda: robreg.test(model, "a"),
    }
    return {name: _or_refusal(command) for name, command in commands.items()}


def _warnings_of(command):
    with warnings.catch_warnings(record=True, action="always") as caught:
        command()
    return [str(each.message) for each in caught]


def _or_refusal(command):
    try:
        return command()
    except robreg.RobregError as error:
        return f"refused: {error}"


def differences(old, new, path=""):
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        for key in old:
            yield from differences(old[key], new[key], f"{path}/{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for k, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}/{k}")
    elif not _is_same(old, new):
        yield f"{path}: {str(old)[:70]} -> {str(new)[:70]}"


def _is_same(old, new):
    if isinstance(old, float) and isinstance(new, float):
        are_gaps = np.isnan(old) and np.isnan(new)
        return are_gaps or isclose(old, new, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)
    return old == new


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["write", "compare"])
    parser.add_argument("file", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        found = {
            f"{shape} {method}": answers(rows, method, options, Path(folder))
            for shape, (rows, methods, options) in SHAPES.items()
            for method in methods
        }
    if args.action == "write":
        args.file.write_text(json.dumps(found))
        return
    old, new = json.loads(args.file.read_text()), json.loads(json.dumps(found))
    changed = {case: listed for case in new if (listed := list(differences(old.get(case), new[case])))}
    for case, listed in changed.items():
        print(f"{case}: {len(listed)} differ", *listed[:SHOWN_DIFFERENCES], sep="\n  ")
    print(f"{len(new) - len(changed)} of {len(new)} cases are unchanged.")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
