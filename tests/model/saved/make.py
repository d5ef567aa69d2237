"""Saves a model of each kind, with its predictions. Run it when the format version rises; keep the older files."""

import json
from pathlib import Path

import numpy as np
import polars as pl

import robreg
from robreg.model.schema import VERSION

HERE = Path(__file__).parent
if not (HERE / "rows.csv").exists():
    rng = np.random.default_rng(0)
    x, z, g = rng.uniform(1, 9, 80).round(2), rng.normal(size=80).round(2), rng.choice(["a", "b"], 80)
    y = (x + z + rng.lognormal(size=80) + 900 * (np.arange(80) < 4)).round(2)
    day = np.datetime64("2024-01-01") + np.arange(80)
    pl.DataFrame({"x": x, "z": z, "g": g, "day": day, "w": rng.integers(1, 4, 80), "y": y}).write_csv(HERE / "rows.csv")

ROWS, FOLDER = HERE / "rows.csv", HERE / f"version-{VERSION}"
BASES = "y ~ log(x) + poly(z, 2):g + bs(x, 4) + piecewise(z, 2) + haar(x, 1) + trig(day, 1, 7) + rff(x, z, 3) + cat(w)"
KINDS = {
    **{method: {"method": method} for method in ("truncated", "ols", "lasso", "huber", "mm", "lts", "quantile")},
    "ridge": {"method": "ridge", "bounds": True, "lam": 0.1},
    "game": {"alpha": 0.1, "counts": "w"},
    "projection": {"method": "projection", "input_law": ROWS},
    "kernel-ridge": {"method": "kernel-ridge", "features": "x", "lam": 0.1},
    "bases": {"method": "huber", "formula": BASES},
    "constrained": {"constraint": "simplex", "weights": "w", "formula": "y ~ poly(x, 2) + z"},
    "groups": {"by": "g,w"},
}
models = {name: robreg.fit(ROWS, **options) for name, options in KINDS.items()}
models["aggregate"] = robreg.aggregate([models["ols"], models["mm"]], ROWS)
FOLDER.mkdir(exist_ok=True)
for name, model in models.items():
    model.save(FOLDER / f"{name}.json")


def expected(model):
    rows = sorted(robreg.outliers(model, ROWS, 999)["rows"], key=lambda row: row["row"])
    return {
        "rows": ROWS.name,
        "predictions": np.nan_to_num(model.predict(ROWS, interval=0.5)[::4]).tolist(),
        "set_aside": [row["row"] for row in rows if row["set_aside"]],
        "weights": [round(row["weight"], 6) for row in rows],
    }


(FOLDER / "expected").write_text(json.dumps({name: expected(model) for name, model in models.items()}) + "\n")
