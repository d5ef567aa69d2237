"""`robreg.total`: the sum of the predictions, with intervals for its expectation and for the sum that will be seen."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec import structs

from robreg.errors import DataError, UsageError
from robreg.evaluation import Segment, listed_segments, refuse_if_too_many, segments_of
from robreg.inference.dispersion import Dispersion, Uncertainty
from robreg.inference.prediction import INVERTIBLE
from robreg.methods import METHODS
from robreg.model.fitted import Covariance, Fitted
from robreg.model.model import Model
from robreg.model.predictor import Request
from robreg.model.scoring import Batch
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.summaries import Totals, merge
from robreg.options import DECLARED, Names, split_names
from robreg.tables import Chunk, Reading, match_name
from robreg.tables.rows import Column, Labels, Rows
from robreg.types import Array
from robreg.wording import counted, percent, suggestion

ENDS = ("mean_lower", "mean_upper", "lower", "upper")


class _Sums(NamedTuple):
    """Over the rows of one fit. A loading is what a cluster's effect moves a row by, for each unit of it."""

    n: float
    total: float
    centre: float = 0.0  # of the intervals: under a penalty, the total of the fit without it
    gradient: Array | None = None  # of that, with respect to the slopes
    variance: float = 0.0  # of the noise, were the rows independent
    squared_loadings: float = 0.0
    loadings: tuple[Totals | None, ...] = ()  # by cluster, for each clustering that the rows have
    withheld: int = 0  # rows with a term that has no standard error
    zeros: int = 0  # rows like those that had no events


type _ByFit = dict[tuple[str, ...], _Sums]


def total(
    model: Model, data: Any, by: Names = None, *, confidence: float = 0.95, unseen: str = "empty", **reading: Any
) -> dict[str, Any]:
    """The predicted total of the rows of `data`, and of each segment that the columns `by` make.

    `mean_lower` to `mean_upper` holds the expected total, and `lower` to `upper` the one that will be seen.
    """
    DECLARED["confidence"].checked(confidence)
    roles = model.roles
    given = [by] if isinstance(by, str) else list(map(str, by or ()))  # a comma may belong to a name
    beside = [Column(name, "text", optional=True) for name in dict.fromkeys([*given, *split_names(by)])]
    beside += [Column(name, "key", optional=True) for name in roles.clusters]
    beside += [Column(name, "number", optional=True) for name in roles.weight_columns]
    beside += [Column(roles.counts, "number")] if roles.counts else []
    is_undone = roles.target.transforms in INVERTIBLE
    request = Request(scale="original" if is_undone else "fitted", unseen=unseen)
    batch = Batch(model, Reading.of(reading), request, beside=beside)
    obstacle = _obstacle(model, unseen)

    segments: dict[Segment, _ByFit] = {}
    names: list[str] = []
    lacks_counts = False
    for chunk, rows, (predictions,) in batch.scored(data):
        names = split_names(by, chunk.header)
        lacks_counts |= roles.counts is not None and roles.counts not in rows.numbers
        known = np.flatnonzero(np.isfinite(predictions))
        rows = _with_labels(rows, names, chunk).take(known)
        for labels, positions in segments_of(rows, names):
            found = _sums(model, rows.take(positions), predictions[known[positions]], has_intervals=not obstacle)
            segments[labels] = merge(segments.get(labels, {}), found)
        refuse_if_too_many(len(segments))
    batch.check_unscored(None)
    if not segments:
        raise DataError("There are no rows to add up.")

    whole = reduce(merge, segments.values())
    describe = partial(_described, model, confidence=confidence)
    summary: dict[str, Any] = {
        "schema_version": SCHEMA_VERSION,
        "target": roles.target.column if is_undone else roles.target.name,
        "confidence": confidence,
        "unscored": batch.empty,
        **describe(whole),
        "notes": [obstacle] if obstacle else list(_notes(model, whole)),
        "warnings": [*batch.warnings(), *_warnings(model, whole)],
    }
    if lacks_counts:
        summary["warnings"].append(f"The data lack the model's counts, {roles.counts}, so each row counts once.")
    return summary | {"by": names, "segments": listed_segments(segments, names, describe)} if names else summary


def _obstacle(model: Model, unseen: str) -> str | None:
    """Why there can be no intervals."""
    fit = model.fits[0]
    features = fit.encoder.features
    causes = {
        "the errors of an aggregate's models are not known jointly": model.members,
        "the bias of a kernel fit is not known": features.kernel,
        "absorbed effects have no standard errors. Fit those columns as categories": features.absorbed,
        f"a fit of {model.roles.target.name} does not tell how the total varies. Use --link log": (
            model.roles.target.transforms
        ),
        "under --unseen average, a new level's own mean is not estimated": unseen == "average",
        "the fit has no standard errors": not any(each.covariance for each in model.fits),
        "this model was saved by an earlier robreg. Fit it again": not any(each.dispersion for each in model.fits),
    }
    return next((f"There are no intervals: {cause}." for cause, holds in causes.items() if holds), None)


def _with_labels(rows: Rows, names: Sequence[str], chunk: Chunk) -> Rows:
    """Under the names that the user gave."""
    labels = dict(rows.labels)
    for name in names:
        if match_name(name, chunk.header) is None and not chunk.sparse:
            raise UsageError(f"There is no column '{name}'. {suggestion(name, chunk.header)}")
        labels.setdefault(name, Labels(pl.Series([None] * len(rows), dtype=pl.String)))
    return replace(rows, labels=labels)


def _sums(model: Model, rows: Rows, predictions: Array, has_intervals: bool) -> _ByFit:
    counts = model.roles.counts_in(rows)
    if (counts < 0).any():
        raise DataError(f"Row {rows.row[counts.argmin()]}, column '{model.roles.counts}': a count must be 0 or more.")
    found = {}
    for fit, positions, part in model.parts(rows):
        sums = _Sums(counts[positions].sum(), counts[positions] @ predictions[positions])
        if has_intervals and fit.covariance and fit.dispersion:
            pieces = (
                _moments(fit, fit.covariance, fit.dispersion, each) for each in part.slices(fit.encoder.block_rows)
            )
            sums = reduce(merge, pieces)
        found[fit.group] = sums._replace(zeros=int(fit.is_zero(part).sum()))
    return found


def _moments(fit: Fitted, covariance: Covariance, dispersion: Dispersion, rows: Rows) -> _Sums:
    roles = fit.encoder.roles
    counts = roles.counts_in(rows)
    means = fit.values(rows)
    loadings = fit.family.variance(means)
    (products,) = fit.encoder.products(rows, dispersion.slopes)
    variances = dispersion.variances(products) * loadings * np.nan_to_num(fit.relative_noise(rows), nan=1) ** 2
    summed = structs.replace(fit, slopes=covariance.slopes).total(rows, counts)

    def by_cluster(name: str) -> Totals | None:
        if name not in rows.keys:
            return None
        return Totals.of(np.where(rows.keys[name] < 0, -rows.row, rows.keys[name]), [counts * loadings])

    return _Sums(
        n=counts.sum(),
        total=counts @ means,
        centre=summed[0],
        gradient=summed[1:],
        variance=counts @ variances,
        squared_loadings=counts @ np.square(loadings),
        loadings=tuple(map(by_cluster, roles.clusters)),
        withheld=int(fit.rests_on_withheld(rows).sum()),
    )


def _described(model: Model, by_fit: _ByFit, confidence: float) -> dict[str, Any]:
    predicted = sum(sums.total for sums in by_fit.values())
    found = {"n": round(sum(sums.n for sums in by_fit.values())), "total": finite(predicted)}
    if any(sums.gradient is None or sums.withheld for sums in by_fit.values()) or _has_no_events(by_fit):
        return found | dict.fromkeys(ENDS)
    fits = [model.by_group[group] for group in by_fit]
    with np.errstate(all="ignore"):
        seen = Uncertainty.of_independent([*map(_uncertainty, fits, by_fit.values(), strict=True)])
    if not np.isfinite(seen).all():
        return found | dict.fromkeys(ENDS)
    expected = seen._replace(of_noise=0, third_cumulant=0)
    of_mean, of_seen = (each.offsets(confidence) for each in (expected, seen))
    of_seen = np.array([min(of_seen[0], of_mean[0]), max(of_seen[1], of_mean[1])])
    ends = sum(sums.centre for sums in by_fit.values()) + np.concatenate([of_mean, of_seen])
    if all(fit.nonnegative for fit in fits):
        ends = ends.clip(min=min(predicted, 0))
    return found | dict(zip(ENDS, map(finite, ends), strict=True))


def _has_no_events(by_fit: _ByFit) -> bool:
    return all(sums.zeros and not sums.total for sums in by_fit.values())


def _uncertainty(fit: Fitted, sums: _Sums) -> Uncertainty:
    covariance, dispersion, gradient = fit.covariance, fit.dispersion, sums.gradient
    assert covariance is not None and dispersion is not None and gradient is not None
    of_estimate = float(np.maximum(gradient @ (covariance.matrix @ gradient), 0))
    of_noise = sums.variance * dispersion.serial
    for (shared, usual_size), totals in zip(dispersion.shared, sums.loadings, strict=True):
        by_cluster = sums.squared_loadings * min(usual_size, sums.n) if totals is None else np.square(totals.sums).sum()
        of_noise += shared * max(by_cluster - sums.squared_loadings, 0)
    return Uncertainty(
        of_estimate,
        of_noise,
        third_cumulant=dispersion.skew * sums.variance,
        understatement=of_estimate * dispersion.training_skewness,
        df=min(covariance.df_of(np.flatnonzero(gradient)), dispersion.df),
    )


def _notes(model: Model, whole: _ByFit) -> Iterator[str]:
    if any(sums.gradient is None or sums.withheld for sums in whole.values()):
        yield "A total has no intervals if some of its rows rest on a term or a group that has no standard errors."
    for k, name in enumerate(model.roles.clusters):
        if any(sums.loadings and sums.loadings[k] is None for sums in whole.values()):
            yield f"The data lack {name}, so the rows are taken to come in clusters as large as those in training."
    if model.roles.clusters and len(whole) > 1:
        yield "The fits of the groups are taken as independent, even if they share clusters."
    if any(fit.summary.lam for fit in model.fits):
        yield "A penalty biases the total, so the intervals are those of the fit without it."


def _warnings(model: Model, whole: _ByFit) -> Iterator[str]:
    if zeros := sum(sums.zeros for sums in whole.values()):
        yield (
            f"The fit predicts 0 for {counted(zeros, 'row')}, since those like them had no events in training. "
            "No interval allows for their true mean."
        )
    method = model.fits[0].summary.method
    if (aim := METHODS[method].aims_at) != "the mean":
        yield f"{method} predicts {aim}, and not the mean, so under skew it misses the total. -m truncated keeps it."
    truncations = [each for fit in model.fits if (each := fit.summary.truncation) and each.set_aside_count]
    if not truncations:
        return
    rows = counted(sum(each.set_aside_count for each in truncations), "row")
    share = max((each.set_aside_share or 0 for each in truncations), key=abs)
    held = f"up to {percent(share)} of a group's" if model.by else f"{percent(share)} of the"
    yield f"The fit set aside {rows}, which held {held} training total. This total has no place for rows like them."
