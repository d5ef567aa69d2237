"""How each row fits: `robreg.outliers`, and the points of the plots."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block, draws
from robreg.errors import DataError, UsageError
from robreg.estimators.weighting import dominate
from robreg.evaluation.labelled import labelled_rows, opened_for
from robreg.inference.inspection import LISTED
from robreg.model.fitted import Fitted
from robreg.model.model import Model
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.linalg import squared_row_norms, whitener
from robreg.numerics.summaries import Top, merge
from robreg.stores.loading import Table
from robreg.tables.rows import Rows

FIELDS = ("row", "actual", "prediction", "residual", "weight", "leverage", "outlier", "set_aside", "x", "fit")
Points = dict[
    str, Array
]  # by the names in FIELDS; x is the only predictor, if there is just one, and fit is a position


@dataclass(frozen=True)
class Residuals:
    worst: Points  # by residual over scale, worst first
    sample: Points
    rows: int
    outliers: int
    predictor: str | None


def residuals(model: Model, table: Table, worst: int, sample: int = 0) -> Residuals:
    """Leverage is the hat value among these rows, within each group."""
    store, rate = labelled_rows(table, model.inputs, model.roles).view(model.with_members), sample / table.height
    only = model.inputs[0].name if [column.kind != "text" for column in model.inputs] == [True] else None

    def blocks(rows: Rows) -> Iterator[tuple[Fitted, Array, Block]]:
        return ((fit, index[at], block) for fit, index, part in model.parts(rows) for at, block in fit.blocks(part))

    def totals(rows: Rows) -> dict[tuple[str, ...], tuple[Array, float, float]]:
        """For each group: Σ x xᵀ, and the sums of squares of the rows that stand out and of all."""
        found: dict[tuple[str, ...], tuple[Array, float, float]] = {}
        for fit, _, block in blocks(rows):
            r = block.residuals(fit.theta)
            squares = block.counts * np.square(r / block.sqrt_weight)
            outlying = fit.weighting.stands_out(r, np.ones(len(r)))
            found = merge(found, {fit.group: (block.moments()[0], squares @ outlying, squares.sum())})
        return found

    sums = store.reduce(totals)
    white = {group: whitener(gram) for group, (gram, _, _) in sums.items()}
    dominated = {group: dominate(part, whole) for group, (_, part, whole) in sums.items()}
    positions = {fit.group: k for k, fit in enumerate(model.fits)}

    def summarise(rows: Rows) -> tuple[Top, list[Array], int, int]:
        found = [np.zeros((len(FIELDS) + 1, 0))]
        for fit, index, block in blocks(rows):
            x = rows.numbers[only][index] if only else np.zeros(len(index))
            found.append(
                np.array(
                    [*_judged(fit, block, white[fit.group], dominated[fit.group]), x, 0 * x + positions[fit.group]]
                )
            )
        badness, *points = np.hstack(found)
        drawn = draws(points[0], 0, 4) < rate
        return (
            Top.of(worst, badness, *points),
            [np.array([p[drawn] for p in points])],
            len(badness),
            int(points[6].sum()),
        )

    top, drawn, count, flagged = store.reduce(summarise)
    if not count:
        raise DataError("No row has both a response and a prediction.")
    named = (dict(zip(FIELDS, points, strict=True)) for points in (top.records, np.hstack(drawn)))
    return Residuals(next(named), next(named), count, flagged, only)


def _judged(fit: Fitted, block: Block, white: Array, dominated: bool) -> list[Array]:
    """Each row's badness, then FIELDS but for the last two."""
    r, kept, weighting = block.residuals(fit.theta), fit.weighting.keeps(block), fit.weighting
    weight, actual = weighting.of(block, r) * kept, block.y / block.sqrt_weight + fit.encoder.coordinates.level
    size = np.abs(r) / max(weighting.scale, 1e-300)
    outlier = weighting.stands_out(r, weight) & bool(weighting.loss or dominated)
    badness = np.arctan(np.log1p(size)) + 2 * outlier  # the outliers first, whatever their residuals
    leverage = np.minimum(squared_row_norms(block.x @ white), 1)
    return [
        badness,
        block.row,
        actual,
        actual - r / block.sqrt_weight,
        r / block.sqrt_weight,
        weight,
        leverage,
        outlier,
        ~kept,
    ]


def outliers(model: Model, data: Any, top: int | None = None, **reading: Any) -> dict[str, Any]:
    """The `top` rows that fit worst. By default: all the outliers up to 1,000, and at least 20 rows."""
    if top is not None and top < 1:
        raise UsageError("--top must be 1 or more.")
    with opened_for([model], data, reading) as table:
        found = residuals(model, table, top or LISTED)
    rows = listed(model, found.worst, top or max(20, found.outliers))
    return {"schema_version": SCHEMA_VERSION, "n": found.rows, "count": found.outliers, "rows": rows}


def listed(model: Model, points: Points, most: int) -> list[dict[str, Any]]:
    kinds: dict[str, Any] = {"row": int, "outlier": bool, "set_aside": bool}
    count = min(most, len(points["row"]))
    rows = [{name: kinds.get(name, finite)(points[name][i]) for name in FIELDS[:-2]} for i in range(count)]
    groups = (model.fits[int(k)].summary.group for k in points["fit"])
    return [row | {"group": group} for row, group in zip(rows, groups, strict=False)] if model.by else rows
