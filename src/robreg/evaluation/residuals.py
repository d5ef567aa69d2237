"""How each row fits: `robreg.outliers`, and the points of the plots."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.draws import draws
from robreg.errors import DataError, UsageError
from robreg.estimators.outlier_rule import dominate
from robreg.evaluation.descriptions import descriptions
from robreg.evaluation.labelled import labelled_rows, opened_for
from robreg.evaluation.leverage import LeverageSums
from robreg.inference.sums import LISTED_ROWS
from robreg.model.fitted import Fitted
from robreg.model.model import Model
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.summaries import Top, merge
from robreg.stores.loading import Table
from robreg.tables.rows import Rows

LEAST_LISTED = 20
LISTED_FIELDS = ("row", "actual", "prediction", "residual", "weight", "leverage", "outlier", "set_aside", "doubtful")
FIELDS = (*LISTED_FIELDS, "x", "fit")  # x is the only predictor, if there is just one; fit is a position in the model

Points = dict[str, Array]  # by the names in FIELDS
Group = tuple[str, ...]


@dataclass(frozen=True)
class Residuals:
    worst: Points  # by residual over scale, worst first
    sample: Points
    rows: int
    outliers: int
    predictor: str | None


class _GroupSums(NamedTuple):
    leverage: LeverageSums
    outlying_squares: float
    squares: float


class _Findings(NamedTuple):
    worst: Top
    drawn: list[Array]
    rows: int
    outliers: int


def residuals(model: Model, table: Table, worst: int, sample: int = 0) -> Residuals:
    """Leverage is the hat value among these rows, within each group."""
    store = labelled_rows(table, model.inputs, model.roles).view(model.with_members)
    height = table.height
    rate = sample / height
    only = model.inputs[0].name if [column.kind != "text" for column in model.inputs] == [True] else None
    fit_numbers = {fit.group: k for k, fit in enumerate(model.fits)}

    def blocks(rows: Rows) -> Iterator[tuple[Fitted, Array, Block]]:
        for fit, positions, part in model.parts(rows):
            yield from ((fit, positions[within], block) for within, block in fit.blocks(part))

    def group_sums(rows: Rows) -> dict[Group, _GroupSums]:
        found: dict[Group, Any] = {}
        for fit, _, block in blocks(rows):
            r = block.residuals(fit.slopes)
            kept = fit.rule.keeps(block)
            squares = block.counts * kept * np.square(block.unscaled(r))
            outlying = fit.rule.stands_out(r, np.ones(len(r)))
            own = _GroupSums(LeverageSums.of(block, height), squares @ outlying, squares.sum())
            found[fit.group] = merge(found.get(fit.group), own)
        return found

    sums = store.reduce(group_sums)
    leverages = {group: each.leverage.leverages() for group, each in sums.items()}
    dominated = {group: dominate(each.outlying_squares, each.squares) for group, each in sums.items()}

    def summarise(rows: Rows) -> _Findings:
        badness = [np.zeros(0)]
        parts = [np.zeros((len(FIELDS), 0))]
        for fit, positions, block in blocks(rows):
            points = _judged(fit, block, dominated[fit.group])
            (worst_here,) = Top.of(worst, points["badness"], np.arange(len(positions))).records
            shown = np.union1d(worst_here, np.flatnonzero(draws(block.row, 0, 4) < rate))
            points["leverage"] = np.zeros(len(positions))
            points["leverage"][shown] = np.minimum(leverages[fit.group](block.take(shown)), 1)
            points["x"] = rows.numbers[only][positions] if only else np.zeros(len(positions))
            points["fit"] = np.full(len(positions), fit_numbers[fit.group])
            badness.append(points["badness"])
            parts.append(np.array([points[name] for name in FIELDS]))
        records = np.hstack(parts)
        drawn = records[:, draws(records[FIELDS.index("row")], 0, 4) < rate]
        outliers = int(records[FIELDS.index("outlier")].sum())
        return _Findings(Top.of(worst, np.concatenate(badness), *records), [drawn], records.shape[1], outliers)

    found = store.reduce(summarise)
    if not found.rows:
        raise DataError("No row has both a response and a prediction.")
    worst_points = dict(zip(FIELDS, found.worst.records, strict=True))
    sample_points = dict(zip(FIELDS, np.hstack(found.drawn), strict=True))
    return Residuals(worst_points, sample_points, found.rows, found.outliers, only)


def _judged(fit: Fitted, block: Block, dominated: bool) -> Points:
    rule = fit.rule
    r = block.residuals(fit.slopes)
    kept = rule.keeps(block)
    weight = rule.weights(block, r) * kept
    doubtful = kept & rule.is_doubtful(block)
    outlier = ~kept | doubtful | rule.stands_out(r, weight) & bool(rule.loss or dominated)
    actual = block.y + fit.encoder.y_centre
    residual = block.unscaled(r)
    return {
        "badness": np.arctan(np.log1p(np.abs(r) / rule.scale)) + 2 * outlier,  # the outliers first, whatever their size
        "row": block.row,
        "actual": actual,
        "prediction": actual - residual,
        "residual": residual,
        "weight": weight,
        "outlier": outlier,
        "set_aside": ~kept,
        "doubtful": doubtful,
    }


def outliers(model: Model, data: Any, top: int | None = None, **reading: Any) -> dict[str, Any]:
    """The `top` rows that fit worst. By default: all the outliers up to 1,000, and at least 20 rows."""
    if top is not None and top < 1:
        raise UsageError("--top must be 1 or more.")
    with opened_for([model], data, reading, whole=True) as table:
        found = residuals(model, table, top or LISTED_ROWS)
        rows = listed(model, found.worst, top or max(LEAST_LISTED, found.outliers))
        described = descriptions(model, table, [row["row"] for row in rows])
    return {
        "schema_version": SCHEMA_VERSION,
        "target": model.roles.target.name,
        "n": found.rows,
        "count": found.outliers,
        "rows": [row | description for row, description in zip(rows, described, strict=True)],
    }


def listed(model: Model, points: Points, most: int) -> list[dict[str, Any]]:
    kinds: dict[str, Any] = {"row": int, "outlier": bool, "set_aside": bool, "doubtful": bool}
    count = min(most, len(points["row"]))
    rows = [{name: kinds.get(name, finite)(points[name][i]) for name in LISTED_FIELDS} for i in range(count)]
    groups = (model.fits[int(k)].summary.group for k in points["fit"])
    return [row | {"group": group} for row, group in zip(rows, groups, strict=False)] if model.by else rows
