"""`robreg.score`."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from robreg.design.family import poisson_deviance
from robreg.errors import DataError
from robreg.evaluation import (
    labelled_rows,
    listed_segments,
    opened_for,
    refuse_if_too_many,
    roles_in,
    segments_of,
)
from robreg.features import Variable
from robreg.model.model import Model
from robreg.model.predictor import Request
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.summaries import Moments, Top, merge
from robreg.options import Names, split_names
from robreg.tables.rows import Rows
from robreg.types import Array
from robreg.wording import counted

# A warning says when so few rows, among more than so many, make more than this share of the risk.
WORST_ROWS = 5
MANY_ROWS = 50
DOMINANT_SHARE = 0.6


class _Sums(NamedTuple):
    """Below, w is a row's count times its weight."""

    rows: int
    n: float  # Σ counts
    actual: Moments
    residual: float  # Σ w·r
    absolute: float  # Σ w·|r|
    squares: float  # Σ w·r²
    deviance: float | None  # Σ w·Poisson's, under a log link
    worst: Top


Segments = dict[tuple[str, ...], _Sums]


def score(model: Model, data: Any, by: Names = None, *, scale: str = "fitted", **reading: Any) -> dict[str, Any]:
    """The risk and other metrics of a model on labelled rows, and on each segment that the columns `by` make.

    Each row counts by the model's counts and weights, if the data have them. `scale="original"` undoes a transform of
    the target.
    """
    request = Request(scale=scale)
    request.check(model.fits, aggregate=bool(model.members))
    target = Variable(model.roles.target.column) if scale == "original" else model.roles.target
    whole_names = [by] if isinstance(by, str) else list(map(str, by or ()))  # a comma may belong to a name
    with opened_for([model], data, reading, [*whole_names, *split_names(by)]) as table:
        names = list(dict.fromkeys(map(table.resolve, split_names(by, table.header))))
        store = labelled_rows(table, model.inputs, model.roles, names)
        segments = store.reduce(lambda rows: _segments(model, rows, names, target, request))
    if not segments:
        raise DataError("No row has both a response and a prediction.")
    refuse_if_too_many(len(segments))
    sums = reduce(merge, segments.values())
    dropped = table.height - sums.rows
    weights = roles_in(table, model.roles).weights_name
    warnings = _warnings(sums, dropped)
    if model.roles.weights and not weights:
        warnings.append(f"The data lack the model's weights, {model.roles.weights_name}, so the scores are unweighted.")
    found = {
        "schema_version": SCHEMA_VERSION,
        "target": target.name,
        "weights": weights,
        "rows_dropped": dropped,
        **_metrics(sums),
        "warnings": warnings,
    }
    return found | {"by": names, "segments": listed_segments(segments, names, _metrics)} if names else found


def _metrics(sums: _Sums) -> dict[str, Any]:
    weight = sums.actual.n
    total = weight * sums.actual.mean
    return {
        "n": round(sums.n),
        "risk": finite(sums.squares / weight),
        "rmse": finite(np.sqrt(sums.squares / weight)),
        "mae": finite(sums.absolute / weight),
        **({} if sums.deviance is None else {"deviance": finite(sums.deviance / weight)}),
        "r2": finite(1 - sums.squares / sums.actual.squares) if sums.actual.squares and sums.rows > 1 else None,
        "predicted_total": finite(total - sums.residual),
        "actual_total": finite(total),
        "total_ratio": finite(1 - sums.residual / total) if total else None,
    }


def _segments(model: Model, rows: Rows, by: Sequence[str], target: Variable, request: Request) -> Segments:
    roles = model.roles
    y = target.values(rows)
    (predictions,) = model.predict_rows(rows, request)
    residuals = y - predictions
    counts = roles.counts_in(rows)
    weights = roles.weighted_counts(rows)

    def sums(at: Array) -> _Sums:
        r = residuals[at]
        w = weights[at]
        return _Sums(
            rows=len(r),
            n=counts[at].sum(),
            actual=Moments.of(y[at], w),
            residual=r @ w,
            absolute=np.abs(r) @ w,
            squares=(r * r) @ w,
            deviance=None if roles.family.is_linear else poisson_deviance(y[at], predictions[at]) @ w,
            worst=Top.of(WORST_ROWS, w * r * r, rows.row[at]),
        )

    known = np.flatnonzero(np.isfinite(residuals))
    return {labels: sums(known[positions]) for labels, positions in segments_of(rows.take(known), by)}


def _warnings(sums: _Sums, dropped: int) -> list[str]:
    warnings = []
    if dropped:
        warnings.append(f"Left out {counted(dropped, 'row')} with no response or no prediction.")
    if sums.deviance is not None and not np.isfinite(sums.deviance):
        warnings.append("The deviance is infinite: a row that is predicted as 0 has an event.")
    worst = sums.worst.keys.sum()
    if sums.rows > MANY_ROWS and worst > DOMINANT_SHARE * sums.squares:
        warnings.append(f"Five rows make {worst / sums.squares:.0%} of the risk. `robreg outliers` lists them.")
    return warnings
