"""`robreg.score`."""

from typing import Any, NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.errors import DataError
from robreg.evaluation.labelled import labelled_rows, opened_for
from robreg.model.model import Model
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.summaries import Moments, Top
from robreg.tables.rows import Rows
from robreg.wording import counted


class _Sums(NamedTuple):
    rows: int
    actual: Moments
    errors: Array  # Σ r, Σ |r| and Σ r²
    worst: Top


def score(model: Model, data: Any, **reading: Any) -> dict[str, Any]:
    """The risk and other metrics of a model on labelled rows. Rows count as often as their counts say."""
    roles = model.roles

    def summarise(rows: Rows) -> _Sums:
        y = roles.target.values(rows)
        r = y - model.predict_rows(rows)[0]
        known = np.isfinite(r)
        w = rows.numbers[roles.counts][known] if roles.counts in rows.numbers else np.ones(known.sum())
        y, r = y[known], r[known]
        return _Sums(
            len(r), Moments.of(y, w), np.array([r, np.abs(r), r * r]) @ w, Top.of(5, w * r * r, rows.row[known])
        )

    with opened_for([model], data, reading) as table:
        sums = labelled_rows(table, model.inputs, roles).reduce(summarise)
    if not sums.rows:
        raise DataError("No row has both a response and a prediction.")
    (miss, size, squares), n, total = sums.errors, sums.actual.n, sums.actual.n * sums.actual.mean
    warnings = []
    if dropped := table.height - sums.rows:
        warnings.append(f"Left out {counted(dropped, 'row')} with no response or no prediction.")
    if sums.rows > 50 and sums.worst.keys.sum() > 0.6 * squares:
        share = sums.worst.keys.sum() / squares
        warnings.append(f"Five rows make {share:.0%} of the risk. `robreg outliers` lists them.")
    return {
        "schema_version": SCHEMA_VERSION,
        "target": roles.target.name,
        "n": round(n),
        "rows_dropped": dropped,
        "risk": finite(squares / n),
        "rmse": finite(np.sqrt(squares / n)),
        "mae": finite(size / n),
        "r2": finite(1 - squares / sums.actual.squares) if sums.actual.squares else None,
        "predicted_total": finite(total - miss),
        "actual_total": finite(total),
        "total_ratio": finite(1 - miss / total) if total else None,
        "warnings": warnings,
    }
