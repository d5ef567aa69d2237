"""--plot: the fit, drawn in a terminal."""

from itertools import pairwise

import numpy as np
import plotille

from robreg.evaluation.effects import Entry
from robreg.evaluation.residuals import Points, Residuals, residuals
from robreg.model.model import Model
from robreg.reports.analyses import label
from robreg.stores.loading import Table
from robreg.types import Array
from robreg.wording import number, printable

HEIGHT = 18  # in lines
MARGIN = 11  # in characters, for the labels on the left
MIN_WIDTH = 20
DRAWN_OUTLIERS = 200
DRAWN_ROWS = 1500
REACH = 1.5  # how far an axis goes beyond the ordinary rows, in units of their range
PADDING = 0.02
LAST_DOT = 0.985  # of the unit square: the canvas drops a point on its far edges


def shown_points(found: Residuals) -> Points:
    """The sample, and the outliers that it missed."""
    extra = (found.worst["outlier"] > 0) & ~np.isin(found.worst["row"], found.sample["row"])
    return {name: np.concatenate([values, found.worst[name][extra]]) for name, values in found.sample.items()}


def window(values: Array, ordinary: Array) -> tuple[float, float]:
    """An axis on which the ordinary rows can be told apart. Wilder ones are drawn on its ends."""
    low, high = np.quantile(values[ordinary] if ordinary.any() else values, [0, 1])
    span = high - low or abs(high) or 1
    low = max(values.min(), low - REACH * span)
    high = min(values.max(), high + REACH * span)
    return float(low - PADDING * span), float(high + PADDING * span)


def sketch(model: Model, table: Table, width: int) -> str:
    """With one predictor, the data and the fit; otherwise residuals against fitted values."""
    found = residuals(model, table, worst=DRAWN_OUTLIERS, sample=DRAWN_ROWS)
    points = shown_points(found)
    if found.predictor:
        title = f"{model.roles.target.name} against {found.predictor}, and the fit"
        x = points["x"]
        y = points["actual"]
        fit = points["prediction"]
    else:
        title = "Residuals against fitted values"
        x = points["prediction"]
        y = points["residual"]
        fit = np.zeros(len(y))
    ordinary = points["outlier"] == 0
    x_limits = window(x, ordinary)
    y_limits = window(y, ordinary)
    across = _scaled(x, x_limits)
    up = _scaled(y, y_limits)

    canvas = _canvas(width)
    _draw_line(canvas, across, _scaled(fit, y_limits))
    _draw_points(canvas, across, up, points)
    framed = _framed(canvas.plot().splitlines(), x_limits, y_limits)
    return "\n".join([printable(title), *framed, _key(points, across, up)])


def curve_points(curve: Entry) -> Points:
    """Where there is no band, its ends are NaN."""
    keys = ("value", "estimate", "ci_low", "ci_high")
    return {key: np.array([point[key] for point in curve["points"]], float) for key in keys}


def sketch_curve(curve: Entry, target: str, width: int) -> str:
    """A variable's curve as a line, between the dots of its band."""
    points = curve_points(curve)
    x = points["value"]
    band = np.concatenate([points["ci_low"], points["ci_high"]])
    banded = np.isfinite(band)
    heights = np.concatenate([points["estimate"], band[banded]])
    x_limits = window(x, np.isfinite(x))
    y_limits = window(heights, np.isfinite(heights))
    across = _scaled(x, x_limits)

    canvas = _canvas(width)
    _draw_line(canvas, across, _scaled(points["estimate"], y_limits))
    for place in zip(np.tile(across, 2)[banded].tolist(), _scaled(band[banded], y_limits).tolist(), strict=True):
        canvas.point(*place)
    title = f"Mean prediction of {target} against {label(curve)}"
    key = [f"{'':{MARGIN}}the dots bound its confidence band"] if banded.any() else []
    return "\n".join([printable(title), *_framed(canvas.plot().splitlines(), x_limits, y_limits), *key])


def _canvas(width: int) -> plotille.Canvas:
    return plotille.Canvas(max(width - MARGIN - 1, MIN_WIDTH), HEIGHT, xmin=0, ymin=0, xmax=1, ymax=1)


def _scaled(values: Array, limits: tuple[float, float]) -> Array:
    """So that the frame runs from 0 to 1."""
    low, high = limits
    scaled: Array = (values - low) / (high - low)
    return scaled


def _draw_line(canvas: plotille.Canvas, across: Array, up: Array) -> None:
    inside = (across >= 0) & (across <= 1) & (up >= 0) & (up < 1)
    across = np.minimum(across, LAST_DOT)
    order = np.argsort(across)
    shown = order[inside[order]]
    for start, end in pairwise(zip(across[shown].tolist(), up[shown].tolist(), strict=True)):
        canvas.line(*start, *end)


def _draw_points(canvas: plotille.Canvas, across: Array, up: Array, points: Points) -> None:
    """A mark is drawn last, or a dot in the same cell would erase it."""
    places = np.clip(np.column_stack([across, up]), 0, LAST_DOT)
    outlier = points["outlier"] > 0
    set_aside = points["set_aside"] > 0
    for rows, marker in ((~outlier & ~set_aside, None), (outlier & ~set_aside, "o"), (set_aside, "x")):
        for x, y in places[rows].tolist():
            canvas.point(x, y, marker=marker)


def _framed(rows: list[str], x_limits: tuple[float, float], y_limits: tuple[float, float]) -> list[str]:
    left, right = (number(limit, 3) for limit in x_limits)
    bottom, top = y_limits
    labels = {0: number(top, 3), HEIGHT // 2: number((top + bottom) / 2, 3), HEIGHT - 1: number(bottom, 3)}
    width = len(rows[0])
    return [
        *(f"{labels.get(k, ''):>{MARGIN - 2}} │{row}" for k, row in enumerate(rows)),
        f"{'':{MARGIN - 1}}└{'─' * width}",
        f"{'':{MARGIN}}{left}{right:>{width - len(left)}}",
    ]


def _key(points: Points, across: Array, up: Array) -> str:
    entries = []
    if points["set_aside"].any():
        entries.append("x set aside")
    if (points["outlier"] > points["set_aside"]).any():
        entries.append("o outlier (used)")
    if min(across.min(), up.min()) < 0 or max(across.max(), up.max()) > 1:
        entries.append("rows beyond the frame are on its edge")
    return f"{'':{MARGIN}}{'; '.join(entries)}".rstrip()
