"""The figures of the web page, and of --figure."""

import io
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.style import context
lazy from scipy.special import ndtri

from robreg.evaluation.effects import Entry, averages_in
from robreg.evaluation.residuals import Points, Residuals, residuals
from robreg.model.model import Model
from robreg.model.summary import Summary
from robreg.reports.analyses import label, left_out, shift
from robreg.reports.sketch import curve_points, shown_points, window
from robreg.stores.loading import Table
from robreg.types import Array
from robreg.wording import printable

DRAWN_OUTLIERS = 300
DRAWN_ROWS = 4000
DRAWN_CURVES = 6
MOST_LINES = 20
LONGEST_NAME = 32
PANEL = 4.6, 3.2  # inches
PAGE_DPI = 130
PRINT_DPI = 300
MAKER = "robreg --figure"  # by which an earlier figure is known
UNDATED = {
    "svg": {"Date": None, "Creator": MAKER},
    "pdf": {"CreationDate": None, "Creator": MAKER},
    "png": {"Software": MAKER},
}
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


class Drawing(NamedTuple):
    caption: str
    axes: Axes

    def saved(self, kind: str) -> bytes:
        """As png, svg or pdf. The same input gives the same bytes."""
        file = io.BytesIO()
        dpi = PAGE_DPI if kind == "svg" else PRINT_DPI
        with context(["default", FIGURE_STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # a browser draws the text of an SVG, in its own fonts
            cast(Figure, self.axes.figure).savefig(file, format=kind, dpi=dpi, metadata=UNDATED[kind])
        return file.getvalue()


def drawn_rows(model: Model, table: Table) -> Residuals:
    return residuals(model, table, worst=DRAWN_OUTLIERS, sample=DRAWN_ROWS)


def fit_figure(model: Model, table: Table, found: Residuals) -> Drawing:
    """With one predictor and one fit, the data, the fit and its band; otherwise actual against fitted values."""
    points = shown_points(found)
    alone = found.predictor if np.ptp(points["fit"]) == 0 else None
    x = points["x"] if alone else points["prediction"]
    caption = "The data and the fit." if alone else "Actual against fitted values. On the line, they are equal."
    with context(["default", FIGURE_STYLE]):
        axes = _scatter(points, x, points["actual"], alone or "fitted value", model.roles.target.name)
        order = np.argsort(x)
        axes.plot(x[order], points["prediction"][order], color=INK, linewidth=0.9, zorder=BEHIND_POINTS)
        if alone and model.fits[0].covariance and not (model.roles.exposure or model.fits[0].summary.kernel):
            _band(axes, curve_points(averages_in(model, table)[0].curve(alone)))
            caption = "The data, the fit and its confidence band."
        return Drawing(caption + EDGE, axes)


def curve_figure(curve: Entry, target: str, axes: Axes | None = None) -> Drawing:
    points = curve_points(curve)
    with context(["default", FIGURE_STYLE]):
        axes = _axes(label(curve), target, axes)
        _band(axes, points)
        axes.plot(points["value"], points["estimate"], color=BLUE)
        band = ", and its confidence band" if np.isfinite(points["ci_low"]).any() else ""
        return Drawing(printable(f"The mean prediction at each value of {curve['variable']}{band}."), axes)


def _band(axes: Axes, curve: Points) -> None:
    low, high = curve["ci_low"], curve["ci_high"]
    axes.fill_between(curve["value"], low, high, color=BLUE, alpha=0.25, linewidth=0, zorder=BEHIND_POINTS / 2)


def effects_figure(found: Entry) -> Drawing:
    """A panel for each of the first curves, and one for the differences between levels."""
    curves = found["curves"][:DRAWN_CURVES]
    levels = [effect for effect in found["effects"] if effect["level"] is not None][:MOST_LINES]
    panels = max(len(curves) + bool(levels), 1)
    across = min(panels, 2)
    down = -(-panels // across)
    with context(["default", FIGURE_STYLE]):
        figure = Figure(figsize=(across * PANEL[0], down * PANEL[1]), layout="constrained")
        grid = [figure.add_subplot(down, across, k + 1) for k in range(panels)]
        for curve, axes in zip(curves, grid, strict=False):
            curve_figure(curve, found["target"], axes)
        if levels:
            axes = _lines(_axes(f"difference in {found['target']}", "", grid[-1]), [*map(label, levels)])
            estimate, low, high = (
                np.array([each[key] for each in levels], float) for key in ("estimate", "ci_low", "ci_high")
            )
            axes.hlines(np.arange(len(levels)), low, high, color=BLUE)
            axes.scatter(estimate, np.arange(len(levels)), s=16, color=BLUE)
    return Drawing("The average effects.", grid[0])


def influence_figure(terms: Sequence[Entry]) -> Drawing:
    terms = terms[:MOST_LINES]
    with context(["default", FIGURE_STYLE]):
        axes = _lines(_axes("change without it, in standard errors", ""), [term["term"] for term in terms])
        for line, term in enumerate(terms):
            shifts = np.array([shift(term, each) for each in term["most"]], float)
            axes.scatter(shifts, np.full(len(shifts), line), s=16, color=BLUE, alpha=0.7, linewidths=0)
            if np.isfinite(shifts[:1]).any():
                name = printable(left_out(term["most"][0]))[:LONGEST_NAME]
                axes.annotate(name, (shifts[0], line), (0, 4), textcoords="offset points", ha="center", fontsize=7)
        axes.margins(x=0.15)
    return Drawing("The rows that move each coefficient most. `robreg influence` says how few can undo it.", axes)


def _lines(axes: Axes, names: Sequence[str]) -> Axes:
    """With a line for each name, from the top."""
    axes.set_yticks(range(len(names)), [printable(name)[:LONGEST_NAME] for name in names])
    axes.set_ylim(len(names) - 0.5, -0.8)
    axes.axvline(0, color=INK, linewidth=0.8)
    return axes


def residual_figures(found: Residuals, summary: Summary) -> Iterator[Drawing]:
    points = shown_points(found)
    with context(["default", FIGURE_STYLE]):
        axes = _scatter(points, points["prediction"], points["residual"], "fitted value", "residual")
        axes.axhline(0, color=INK, linewidth=0.8, zorder=BEHIND_POINTS)
        yield Drawing(
            "Residuals against fitted values. A bend means a missing term; a fan, unequal noise." + EDGE, axes
        )
        yield Drawing("The tails. Gaussian noise would follow the line; one heavy side is skew.", _tails(found.sample))
        axes = _scatter(points, points["leverage"], points["residual"], "leverage", "residual")
        yield Drawing("Residuals against leverage. Rows far to the right have unusual predictors." + EDGE, axes)
        if path := summary.lambda_path:
            axes = _axes("log10 λ", "held-out loss")
            axes.plot(np.log10(path.lambdas), path.losses, color=BLUE)
            axes.axvline(np.log10(summary.lam), color=INK, linewidth=0.8)
            yield Drawing("The path of λ. The line marks the one chosen.", axes)


def _axes(across: str, up: str, axes: Axes | None = None) -> Axes:
    axes = axes or Figure(figsize=PANEL, layout="constrained").subplots()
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
