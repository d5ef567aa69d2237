"""The figures of the web page."""

import io
import warnings
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.style import context
from scipy.special import ndtri

from robreg.arrays import Array
from robreg.evaluation.residuals import Points, Residuals
from robreg.model.summary import Summary
from robreg.reports.sketch import shown_points, window
from robreg.wording import printable

BLUE = "#3b6ea5"
ORANGE = "#d98200"
RED = "#c0392b"
INK = "#222222"
GAUSSIAN_IQR = 1.349  # in standard deviations
CROWDED = 300  # from so many points on, they are fainter
STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "svg.hashsalt": "robreg",  # the same input gives the same page
    "svg.fonttype": "none",
    "text.parse_math": False,
}


def figures(found: Residuals, summary: Summary) -> Iterator[tuple[str, bytes]]:
    """Each one's caption and SVG."""
    points = shown_points(found)
    edge = " Rows beyond the frame are drawn on its edge."
    with context(["default", STYLE]):
        if found.predictor:
            axes = _scatter(points, points["x"], points["actual"], found.predictor, summary.target)
            order = np.argsort(points["x"])
            axes.plot(points["x"][order], points["prediction"][order], color=INK, scalex=False, scaley=False)
            yield "The data and the fit." + edge, _svg(axes)
        axes = _scatter(points, points["prediction"], points["residual"], "fitted value", "residual")
        axes.axhline(0, color=INK, linewidth=0.8)
        yield "Residuals against fitted values. A bend means a missing term; a fan, unequal noise." + edge, _svg(axes)
        yield "The tails. Gaussian noise would follow the line; one heavy side is skew.", _svg(_tails(found.sample))
        axes = _scatter(points, points["leverage"], points["residual"], "leverage", "residual")
        yield "Residuals against leverage. Rows far to the right have unusual predictors." + edge, _svg(axes)
        if path := summary.lambda_path:
            axes = _axes("log10 λ", "held-out loss")
            axes.plot(np.log10(path.lambdas), path.losses, color=BLUE)
            axes.axvline(np.log10(summary.lam), color=INK, linewidth=0.8)
            yield "The path of λ. The line marks the one chosen.", _svg(axes)


def _axes(across: str, up: str) -> Axes:
    axes = Figure(figsize=(4.6, 3.2), layout="constrained").subplots()
    axes.set(xlabel=printable(across)[:60], ylabel=printable(up)[:40])
    return axes


def _scatter(points: Points, x: Array, y: Array, across: str, up: str) -> Axes:
    axes = _axes(across, up)
    outlier = points["outlier"] > 0
    set_aside = points["set_aside"] > 0
    x_limits = window(x, ~outlier)
    y_limits = window(y, ~outlier)
    x = np.clip(x, *x_limits)
    y = np.clip(y, *y_limits)
    opacity = 0.7 if len(x) < CROWDED else 0.3
    axes.scatter(x[~outlier], y[~outlier], s=9, color=BLUE, alpha=opacity, linewidths=0, rasterized=True)

    def mark(rows: Array, label: str, marker: str, colour: str) -> None:
        if rows.any():
            axes.scatter(
                x[rows], y[rows], s=22, color=colour, marker=marker, label=label, rasterized=True, clip_on=False
            )

    mark(outlier & ~set_aside, "outlier (used)", "+", ORANGE)
    mark(set_aside, "set aside", "x", RED)
    if outlier.any():
        axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0.2)
    axes.set(xlim=x_limits, ylim=y_limits)
    return axes


def _tails(sample: Points) -> Axes:
    r = np.sort(sample["residual"][sample["set_aside"] == 0])
    z = ndtri((np.arange(len(r)) + 0.5) / max(len(r), 1))
    axes = _axes("Gaussian quantile", "residual (rows used)")
    if len(r):
        low, middle, high = np.quantile(r, [0.25, 0.5, 0.75])
        axes.plot(z[[0, -1]], middle + z[[0, -1]] * (high - low) / GAUSSIAN_IQR, color=INK, linewidth=0.8)
    axes.scatter(z, r, s=9, color=BLUE, linewidths=0, rasterized=True)
    return axes


def _svg(axes: Axes) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        axes.figure.savefig(file, format="svg", dpi=130, metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return file.getvalue()
