"""`robreg.score`."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from robreg.design.family import poisson_deviance
from robreg.errors import DataError
from robreg.evaluation import (
    inputs_of,
    labelled_rows,
    listed_segments,
    opened_for,
    refuse_if_too_many,
    roles_in,
    segments_of,
)
from robreg.features import Variable
from robreg.model.encoder import Roles
from robreg.model.model import Model, Models, by_name
from robreg.model.predictor import Request
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.summaries import Moments, Top, merge
from robreg.options import Names, split_names
from robreg.tables import agreed
from robreg.tables.rows import Rows
from robreg.types import Array
from robreg.wording import counted, listing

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
    gap: float  # Σ w·(r² less that of the first model)
    gaps: Moments  # of those differences, each at its count times its squared weight


type Segments = dict[tuple[str, ...], tuple[_Sums, ...]]  # for each model


def score(models: Models, data: Any, by: Names = None, *, scale: str = "fitted", **reading: Any) -> dict[str, Any]:
    """The risk and other metrics of a model on labelled rows, and on each segment that the columns `by` make.

    Several models, in a list or by name, are scored on the rows that all can predict. Each row counts by the model's
    counts and weights, if the data have them. `scale="original"` undoes a transform of the target.
    """
    named = by_name(models)
    members = list(named.values())
    roles = _shared_roles(members, scale)
    requests = [_request(model, scale, members) for model in members]
    whole_names = [by] if isinstance(by, str) else list(map(str, by or ()))  # a comma may belong to a name
    with opened_for(members, data, reading, [*whole_names, *split_names(by)]) as table:
        names = list(dict.fromkeys(map(table.resolve, split_names(by, table.header))))
        store = labelled_rows(table, inputs_of(members), roles, names)
        segments = store.reduce(lambda rows: _segments(members, requests, roles, rows, names))
    if not segments:
        raise DataError("No row has both a response and a prediction.")
    refuse_if_too_many(len(segments))
    sums = reduce(merge, segments.values())

    def describe(each: tuple[_Sums, ...]) -> dict[str, Any]:
        if isinstance(models, Model):
            return _metrics(each[0])
        return {
            "models": [
                {"model": name} | _metrics(own) | _difference(own) for name, own in zip(named, each, strict=True)
            ]
        }

    dropped = table.height - sums[0].rows
    weights = roles_in(table, roles).weights_name
    warnings = _warnings(sums, dropped)
    if not weights and (lacking := next(filter(None, (model.roles.weights_name for model in members)), None)):
        cause = f"The data lack the model's weights, {lacking}" if roles.weights else "The models' weights differ"
        warnings.append(f"{cause}, so the scores are unweighted.")
    if len(members) > 1 and any(model.roles.clusters or model.roles.time for model in members):
        warnings.append("The standard errors of the differences take the rows as independent, so may be too small.")
    found = {
        "schema_version": SCHEMA_VERSION,
        "target": roles.target.name,
        "weights": weights,
        "rows_dropped": dropped,
        **describe(sums),
        "warnings": warnings,
    }
    return found | {"by": names, "segments": listed_segments(segments, names, describe)} if names else found


def _shared_roles(models: Sequence[Model], scale: str) -> Roles:
    roles = [model.roles for model in models]
    targets = dict.fromkeys(Variable(each.target.column) if scale == "original" else each.target for each in roles)
    if len(targets) > 1:
        hint = " --scale original undoes a transform." * (len({target.column for target in targets}) == 1)
        raise DataError(f"The models predict different targets: {listing(target.name for target in targets)}.{hint}")
    weights = {each.weights for each in roles}
    return Roles(
        next(iter(targets)), weights.pop() if len(weights) == 1 else None, agreed(*(each.counts for each in roles))
    )


def _request(model: Model, scale: str, models: Sequence[Model]) -> Request:
    """Beside a model whose transform is undone, one that has none is taken as it is."""
    is_beside = scale == "original" and any(each.roles.target.transforms for each in models)
    request = Request(scale="fitted" if is_beside and not model.roles.target.transforms else scale)
    request.check(model.fits, aggregate=bool(model.members))
    return request


def _difference(sums: _Sums) -> dict[str, float | None]:
    """Of the risk, from that of the first model."""
    weight, gaps = sums.actual.n, sums.gaps
    difference = sums.gap / weight
    squares = gaps.squares + gaps.n * (gaps.mean - difference) ** 2
    error = np.sqrt(squares * sums.n / (sums.n - 1)) / weight if sums.n > 1 else None
    return {"difference": finite(difference), "std_error": finite(error)}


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


def _segments(
    models: Sequence[Model], requests: Sequence[Request], roles: Roles, rows: Rows, by: Sequence[str]
) -> Segments:
    y = roles.target.values(rows)
    predicted = np.array(
        [model.predict_rows(rows, request)[0] for model, request in zip(models, requests, strict=True)]
    )
    counts = roles.counts_in(rows)
    weights = roles.weighted_counts(rows)

    def sums(model: Model, predictions: Array, at: Array) -> _Sums:
        r = y[at] - predictions[at]
        w = weights[at]
        gaps = r * r - np.square(y[at] - predicted[0, at])
        return _Sums(
            rows=len(r),
            n=counts[at].sum(),
            actual=Moments.of(y[at], w),
            residual=r @ w,
            absolute=np.abs(r) @ w,
            squares=(r * r) @ w,
            deviance=None if model.roles.family.is_linear else poisson_deviance(y[at], predictions[at]) @ w,
            worst=Top.of(WORST_ROWS, w * r * r, rows.row[at]),
            gap=gaps @ w,
            gaps=Moments.of(gaps, w * w / counts[at]),
        )

    known = np.flatnonzero(np.isfinite(y - predicted).all(0))
    return {
        labels: tuple(sums(model, own, known[positions]) for model, own in zip(models, predicted, strict=True))
        for labels, positions in segments_of(rows.take(known), by)
    }


def _warnings(each: Sequence[_Sums], dropped: int) -> list[str]:
    warnings = []
    if dropped:
        from_some = " from some model" * (len(each) > 1)
        warnings.append(f"Left out {counted(dropped, 'row')} with no response or no prediction{from_some}.")
    if not all(np.isfinite(sums.deviance or 0) for sums in each):
        warnings.append("The deviance is infinite: a row that is predicted as 0 has an event.")
    share = max(sums.worst.keys.sum() / (sums.squares or 1) for sums in each)
    if each[0].rows > MANY_ROWS and share > DOMINANT_SHARE:
        warnings.append(f"Five rows make {share:.0%} of the risk. `robreg outliers` lists them.")
    return warnings
