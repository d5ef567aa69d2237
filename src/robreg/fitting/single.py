"""One fit, from rows to a fitted function: design, estimator, inference."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.errors import DataError, FitError
from robreg.estimators.estimate import Estimate, Settings
from robreg.estimators.weighting import SLIGHT
from robreg.fitting.constraints import Constraints
from robreg.fitting.preparation import Prepared, prepare
from robreg.fitting.selection import Selection
from robreg.fitting.summarising import summarise
from robreg.inference.conformal import Calibration
from robreg.inference.inspection import inspect
from robreg.methods import METHODS
from robreg.model.fitted import Encoder, Fitted
from robreg.options import Options
from robreg.stores.store import Store
from robreg.tables.rows import Rows

CALIBRATION_ROWS = 6000


def fit_rows(
    store: Store[Rows], height: int, selection: Selection, options: Options, law: Store[Rows] | None = None
) -> Fitted:
    """`height` is about the number of rows. `law` holds the unlabelled rows of a projection."""
    try:
        prepared = prepare(store, height, selection, options)
        design, encoder = prepared.design, prepared.encoder
        constraints = Constraints.parse(options.constraint or (), prepared.terms, design.intercept, *prepared.to_user)
        settings, estimator = _settings(prepared, options, law), METHODS[options.method].load_estimator()
        level = encoder.coordinates.level
        estimate = constraints.fit(lambda region: estimator(design, replace(settings, region=region)), design, level)
        if not np.isfinite(estimate.theta).all():
            raise FitError("The fit overflowed. Rescale the largest columns.")
        seen = inspect(design, estimate, "cluster" if options.cluster else options.se or "robust", level)  # type: ignore[arg-type]
        if seen.covariance.clusters == 1:
            raise DataError(f"--cluster needs at least two clusters, and {options.cluster} has one.")
        if estimate.weighting is None and seen.sums.kept_squares <= design.n * (10 * design.zero_tolerance) ** 2:
            estimate = estimate.as_exact()
        summary = summarise(prepared, options, constraints, estimate, seen)
        calibration = Calibration.learn(
            estimate.rows.sample(CALIBRATION_ROWS), estimate.theta, seen.white, design.zero_tolerance
        )
    except np.linalg.LinAlgError as error:
        raise FitError(f"The fit broke down ({error}). Try fewer features, or a penalty.") from error
    fitted = Fitted(
        encoder,
        estimate.theta,
        estimate.weighting or seen.weighting,
        calibration,
        summary,
    )
    fitted = _with_rough_ranges(fitted, prepared.profile.sample, prepared.census.rows)
    return _compact(fitted, estimate) if encoder.features.kernel else fitted


def _with_rough_ranges(fitted: Fitted, sample: Rows, rows: int) -> Fitted:
    """An extreme is one row's own value, so it is rounded outward. Of the response, only its sign is kept.
    An outlier's −999 is no part of the range that the fit knows."""
    features, target = fitted.encoder.features, fitted.encoder.roles.target.name
    heeded = np.zeros(len(sample), bool)
    if fitted.summary.outliers.count and not features.kernel:
        block = fitted.encoder.block(sample)
        heeded = (fitted.weighting.of(block, block.residuals(fitted.theta)) >= SLIGHT) & fitted.weighting.keeps(block)
    ranges = {target: (-1.0 if features.ranges[target][0] < 0 else 0.0, 0.0)}
    for x in features.variables():
        low, high = features.ranges[x.name]
        if heeded.any():
            values = x.values(sample)[heeded]
            unseen = 2 * np.ptp(values) * (len(sample) < rows)
            low, high = max(low, values.min() - unseen), min(high, values.max() + unseen)
        step = 10 ** np.floor(np.log10((high - low or abs(high) or 1) / 5))
        ranges[x.name] = float(np.floor(low / step) * step), float(np.ceil(high / step) * step)
    encoder = structs.replace(fitted.encoder, features=structs.replace(features, ranges=ranges))
    return structs.replace(fitted, encoder=encoder)


def _settings(prepared: Prepared, options: Options, law: Store[Rows] | None) -> Settings:
    encoder, units = prepared.encoder, None
    if encoder.features.kernel:
        units = np.ones(prepared.design.p)
    elif not options.standardize:
        units = 1 / encoder.coordinates.spread
    l1 = (options.penalty or METHODS[options.method].penalty) == "l1"
    settings = Settings(options.fixed_lambda, l1, units, alpha=options.alpha, keep_all=options.keep_all)
    return replace(settings, tau=options.tau or 0.5, law=_unlabelled(law, encoder, prepared.design) if law else None)


def _unlabelled(law: Store[Rows], encoder: Encoder, like: Design) -> Design:
    def block(rows: Rows) -> Block:
        found = encoder.block(replace(rows, numbers=rows.numbers | {encoder.roles.target.column: np.ones(len(rows))}))
        if not (known := np.isfinite(found.x.sum(1))).all():
            raise DataError(f"Row {rows.row[known.argmin()]} of --input-law has a level or a value that the data lack.")
        return found

    blocks = law.derive(lambda rows: rows.complete().slices(encoder.block_rows)).view(block)
    if not (rows := blocks.reduce(lambda found: len(found.y))):
        raise DataError("--input-law has no complete row.")
    return replace(like, blocks=blocks, rows=rows, count=None, parent=None)


def _compact(fitted: Fitted, estimate: Estimate) -> Fitted:
    """A kernel fit needs only three directions of its whitener: the constant, the fit, and the noise's spread."""
    directions: Array = np.column_stack([np.eye(len(estimate.theta))[0], estimate.theta, fitted.calibration.log_spread])
    encoder = structs.replace(fitted.encoder, coordinates=fitted.encoder.coordinates.rotated(directions))
    calibration = structs.replace(fitted.calibration, log_spread=np.eye(3)[2])
    return structs.replace(fitted, encoder=encoder, theta=np.eye(3)[1], calibration=calibration)
