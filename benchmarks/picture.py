"""Draws the README's picture:  python benchmarks/picture.py docs/why.png"""

import sys
import warnings

import numpy as np
from matplotlib.figure import Figure

import robreg

warnings.filterwarnings("ignore", ".*far outside")  # the lines are drawn out to the cluster

STYLES = {"ols": ("least squares", "#d98200"), "mm": ("MM", "#8e44ad"), "truncated": ("robreg", "#0a7d4f")}

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 6000)
mean = 10 + 3 * x
noisy = mean + rng.normal(0, 3, 6000)
wrong = rng.random(6000) < 0.1
tables = {
    "10% of the rows are too high": (x, noisy + wrong * rng.uniform(30, 55, 6000)),
    "10% are a cluster far out": (
        np.where(wrong, rng.normal(14, 0.4, 6000), x),
        np.where(wrong, noisy - mean + 9, noisy),
    ),
    "All are right, and skewed": (x, mean * rng.lognormal(-0.5, 1, 6000)),
}
figure = Figure(figsize=(10, 2.9), layout="constrained")
for axes, (title, (x, y)) in zip(figure.subplots(1, 3, sharey=True), tables.items(), strict=True):
    ends = np.array([0, x.max()])
    axes.scatter(x[:700], y[:700], s=5, color="#9aa5b1", linewidths=0)
    for method, (label, colour) in STYLES.items():
        line = robreg.fit({"x": x, "y": y}, method=method).predict({"x": ends})
        axes.plot(ends, line, color=colour, label=label, linewidth=2 if method == "truncated" else 5, alpha=0.8)
    axes.plot(ends, 10 + 3 * ends, color="black", linestyle=":", label="true mean")
    axes.set(title=title, ylim=(0, 80), xticks=[], yticks=[])
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
figure.savefig(sys.argv[1], dpi=100)
