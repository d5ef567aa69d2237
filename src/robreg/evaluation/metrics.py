"""`robreg.score`."""

from typing import Any, NamedTuple

import numpy as np

from robreg.errors import DataError
from robreg.evaluation.labelled import labelled_rows, opened_for
from robreg.model.model import Model
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.summaries import Moments, Top
from robreg.tables.rows import Rows
from robreg.wording import counted

# A warning says when so few rows, among more than so many, make more than this share of the risk.
WORST_ROWS = 5
MANY_ROWS = 50
DOMINANT_SHARE = 0.6


class _Sums(NamedTuple):
    rows: int
    actual: Moments
    residual: float  # Σ r
    absolute: float  # Σ |r|
    squares: float  # Σ r²
    worst: Top


def score(model: Model, data: Any, **reading: Any) -> dict[str, Any]:
    """The risk and other metrics of a model on labelled rows. Rows count as often as their counts say."""
    with opened_for([model], data, reading) as table:
        sums = labelled_rows(table, model.inputs, model.roles).reduce(lambda rows: _sums(model, rows))
    if not sums.rows:
        raise DataError("No row has both a response and a prediction.")
    n = sums.actual.n
    total = n * sums.actual.mean
    dropped = table.height - sums.rows
    return {
        "schema_version": SCHEMA_VERSION,
        "target": model.roles.target.name,
        "n": round(n),
        "rows_dropped": dropped,
        "risk": finite(sums.squares / n),
        "rmse": finite(np.sqrt(sums.squares / n)),
        "mae": finite(sums.absolute / n),
        "r2": finite(1 - sums.squares / sums.actual.squares) if sums.actual.squares else None,
        "predicted_total": finite(total - sums.residual),
        "actual_total": finite(total),
        "total_ratio": finite(1 - sums.residual / total) if total else None,
        "warnings": _warnings(sums, dropped),
    }


def _sums(model: Model, rows: Rows) -> _Sums:
    roles = model.roles
    y = roles.target.values(rows)
    residuals = y - model.predict_rows(rows)[0]
    known = np.isfinite(residuals)
    counts = rows.numbers[roles.counts][known] if roles.counts in rows.numbers else np.ones(known.sum())
    r = residuals[known]
    return _Sums(
        rows=len(r),
        actual=Moments.of(y[known], counts),
        residual=r @ counts,
        absolute=np.abs(r) @ counts,
        squares=(r * r) @ counts,
        worst=Top.of(WORST_ROWS, counts * r * r, rows.row[known]),
    )


def _warnings(sums: _Sums, dropped: int) -> list[str]:
    warnings = []
    if dropped:
        warnings.append(f"Left out {counted(dropped, 'row')} with no response or no prediction.")
    worst = sums.worst.keys.sum()
    if sums.rows > MANY_ROWS and worst > DOMINANT_SHARE * sums.squares:
        warnings.append(f"Five rows make {worst / sums.squares:.0%} of the risk. `robreg outliers` lists them.")
    return warnings
