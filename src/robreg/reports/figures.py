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
from robreg.evaluation.effects import Entry
from robreg.evaluation.residuals import Points, Residuals
from robreg.model.summary import Summary
from robreg.reports.sketch import curve_points, shown_points, window
from robreg.wording import printable

BLUE = "#3b6ea5"
ORANGE = "#d98200"
RED = "#c0392b"
INK = "#222222"
GAUSSIAN_IQR = 1.349  # in standard deviations
CROWDED = 300  # from so many points on, they are fainter
BEHIND_POINTS = 0.5  # matplotlib draws points at 1, and lines at 2
EDGE = " Rows beyond the frame are drawn on its edge."
FIGURE_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "svg.hashsalt": "robreg",  # the same input gives the same page
    "svg.fonttype": "none",
    "text.parse_math": False,
}


Drawing = tuple[str, bytes]  # a caption and an SVG


def fit_figure(found: Residuals, target: str) -> Drawing:
    """With one predictor and one fit, the data and the fit; otherwise actual against fitted values."""
    points = shown_points(found)
    alone = found.predictor if np.ptp(points["fit"]) == 0 else None
    x = points["x"] if alone else points["prediction"]
    caption = "The data and the fit." if alone else "Actual against fitted values. On the line, they are equal."
    with context(["default", FIGURE_STYLE]):
        axes = _scatter(points, x, points["actual"], alone or "fitted value", target)
        order = np.argsort(x)
        axes.plot(x[order], points["prediction"][order], color=INK, linewidth=0.9, zorder=BEHIND_POINTS)
        return caption + EDGE, _svg(axes)


def curve_figure(curve: Entry, target: str) -> Drawing:
    points = curve_points(curve)
    with context(["default", FIGURE_STYLE]):
        axes = _axes(curve["variable"], target)
        axes.fill_between(points["value"], points["ci_low"], points["ci_high"], color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(points["value"], points["estimate"], color=BLUE)
        band = ", and its confidence band" if np.isfinite(points["ci_low"]).any() else ""
        return printable(f"The mean prediction at each value of {curve['variable']}{band}."), _svg(axes)


def residual_figures(found: Residuals, summary: Summary) -> Iterator[Drawing]:
    points = shown_points(found)
    with context(["default", FIGURE_STYLE]):
        axes = _scatter(points, points["prediction"], points["residual"], "fitted value", "residual")
        axes.axhline(0, color=INK, linewidth=0.8, zorder=BEHIND_POINTS)
        yield "Residuals against fitted values. A bend means a missing term; a fan, unequal noise." + EDGE, _svg(axes)
        yield "The tails. Gaussian noise would follow the line; one heavy side is skew.", _svg(_tails(found.sample))
        axes = _scatter(points, points["leverage"], points["residual"], "leverage", "residual")
        yield "Residuals against leverage. Rows far to the right have unusual predictors." + EDGE, _svg(axes)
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

    doubtful = points["doubtful"] > 0
    mark(outlier & ~set_aside & ~doubtful, "outlier (used)", "+", ORANGE)
    mark(doubtful, "in doubt (used)", "d", ORANGE)
    mark(set_aside, "set aside", "x", RED)
    if outlier.any():
        axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0.2)
    axes.set(xlim=x_limits, ylim=y_limits)
    return axes


def _tails(sample: Points) -> Axes:
    r = np.sort(sample["residual"][sample["set_aside"] == 0])
    z = ndtri((np.arange(len(r)) + 0.5) / max(len(r), 1))
    axes = _axes("Gaussian quantile", "residual (rows used)")
    if len(r):
        low, middle, high = np.quantile(r, [0.25, 0.5, 0.75])
        axes.plot(
            z[[0, -1]],
            middle + z[[0, -1]] * (high - low) / GAUSSIAN_IQR,
            color=INK,
            linewidth=0.8,
            zorder=BEHIND_POINTS,
        )
    axes.scatter(z, r, s=9, color=BLUE, linewidths=0, rasterized=True)
    return axes


def _svg(axes: Axes) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        axes.figure.savefig(file, format="svg", dpi=130, metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return file.getvalue()
