"""Draws the README's picture:  python benchmarks/picture.py docs/why.png"""

import sys

import numpy as np
from matplotlib.figure import Figure

import robreg

STYLES = {"ols": ("least squares", "#d98200"), "mm": ("MM", "#8e44ad"), "truncated": ("robreg", "#0a7d4f")}

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 6000)
mean, ends = 10 + 3 * x, np.array([0.0, 10.0])
responses = {
    "8% of the rows are wrong": mean + rng.normal(0, 4, 6000) + (rng.random(6000) < 0.08) * rng.uniform(40, 70, 6000),
    "Every row is right, and the costs are skewed": mean * rng.lognormal(-0.5, 1, 6000),
}
figure = Figure(figsize=(9, 2.9), layout="constrained")
for axes, (title, y) in zip(figure.subplots(1, 2, sharey=True), responses.items(), strict=True):
    axes.scatter(x[:700], y[:700], s=5, color="#9aa5b1", linewidths=0)
    for method, (label, colour) in STYLES.items():
        line = robreg.fit({"x": x, "y": y}, method=method).predict({"x": ends})
        axes.plot(ends, line, color=colour, label=label, linewidth=2 if method == "truncated" else 5, alpha=0.8)
    axes.plot(ends, 10 + 3 * ends, color="black", linestyle=":", label="true mean")
    axes.set(title=title, ylim=(0, 80), xticks=[], yticks=[])
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
figure.savefig(sys.argv[1], dpi=100)
