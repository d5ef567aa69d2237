"""--plot: the fit, drawn in a terminal."""

from itertools import pairwise

import numpy as np
import plotille

from robreg.arrays import Array
from robreg.evaluation.residuals import Points, Residuals, residuals
from robreg.model.model import Model
from robreg.stores.loading import Table
from robreg.wording import number, printable

HEIGHT, MARGIN = 18, 11


def shown_points(found: Residuals) -> Points:
    """The sample, and the outliers that it missed."""
    extra = (found.worst["outlier"] > 0) & ~np.isin(found.worst["row"], found.sample["row"])
    return {name: np.concatenate([values, found.worst[name][extra]]) for name, values in found.sample.items()}


def window(values: Array, ordinary: Array) -> tuple[float, float]:
    """An axis on which the ordinary rows can be told apart. Wilder ones are drawn on its ends."""
    low, high = np.quantile(values[ordinary] if ordinary.any() else values, [0, 1])
    span = high - low or abs(high) or 1
    low, high = max(values.min(), low - 1.5 * span), min(values.max(), high + 1.5 * span)
    return float(low - 0.02 * span), float(high + 0.02 * span)


def sketch(model: Model, table: Table, width: int) -> str:
    """With one predictor, the data and the fit; otherwise residuals against fitted values."""
    found, target = residuals(model, table, worst=200, sample=1500), model.roles.target.name
    points = shown_points(found)
    x, y = (points["x"], points["actual"]) if found.predictor else (points["prediction"], points["residual"])
    odd = points["outlier"] > 0
    (left, right), (bottom, top) = window(x, ~odd), window(y, ~odd)
    across, up = np.clip((x - left) / (right - left), 0, 0.985), np.clip((y - bottom) / (top - bottom), 0, 0.985)
    canvas = plotille.Canvas(max(width - MARGIN - 1, 20), HEIGHT, xmin=0, ymin=0, xmax=1, ymax=1)
    order = np.argsort(across)
    line = ((points["prediction"] if found.predictor else 0 * y)[order] - bottom) / (top - bottom)
    inside = (line >= 0) & (line < 1) & (x[order] >= left) & (x[order] <= right)
    path = list(zip(across[order][inside].tolist(), line[inside].tolist(), strict=True))
    for start, end in pairwise(path):
        canvas.line(*start, *end)
    # A mark is drawn last, or a dot in the same cell would erase it.
    for outlier, aside, a, b in sorted(zip(odd, points["set_aside"], across.tolist(), up.tolist(), strict=True)):
        canvas.point(a, b, marker="x" if aside else "o" if outlier else None)

    labels = {0: number(top, 3), HEIGHT // 2: number((top + bottom) / 2, 3), HEIGHT - 1: number(bottom, 3)}
    rows = canvas.plot().splitlines()
    title = f"{target} against {found.predictor}, and the fit" if found.predictor else "Residuals against fitted values"
    key = ["x set aside"] * bool(points["set_aside"].any()) + ["o outlier"] * bool((odd > points["set_aside"]).any())
    key += ["rows beyond the frame are on its edge"] * bool(
        y.min() < bottom or y.max() > top or x.min() < left or x.max() > right
    )
    return "\n".join(
        [
            printable(title),
            *(f"{labels.get(k, ''):>{MARGIN - 2}} │{row}" for k, row in enumerate(rows)),
            f"{'':{MARGIN - 1}}└{'─' * len(rows[0])}",
            f"{'':{MARGIN}}{number(left, 3)}{number(right, 3):>{len(rows[0]) - len(number(left, 3))}}",
            f"{'':{MARGIN}}{'; '.join(key)}".rstrip(),
        ]
    )
