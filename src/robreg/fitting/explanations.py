"""What is odd about some rows: those set aside or in doubt, those that fit badly, and those that hold a code."""

import re
from collections.abc import Iterator

import numpy as np

from robreg.estimators import Estimate
from robreg.estimators.outlier_rule import Window
from robreg.estimators.screen.score import strongest_reason
from robreg.features import Profile
from robreg.fitting.preparation import Prepared, Training
from robreg.inference.sums import Cause
from robreg.inference.warnings import Caveat
from robreg.model.summary import Suspects
from robreg.types import Array
from robreg.wording import counted, listing, number
lazy from robreg.fitting.result import Result

LEAST_SHARING = 3  # rows; a value that fewer have may be one person's own, and is not told
BADLY = 4  # scales
LEAST_GROUP = 5  # rows
MOST_COMPANY = 3  # rows that share the trait, for each that fits badly
MOST_TRAIT_SHARE = 0.35  # of all the rows


def suspects_of(result: Result) -> Iterator[Suspects]:
    """One for each window that sets rows aside, or puts them in doubt."""
    fit = result.fit
    errors, doubts = fit.estimate.verdict
    windows = result.rule.windows + result.rule.doubts if errors or doubts else ()
    for k, (finding, window, cause) in enumerate(zip(errors + doubts, windows, fit.sums.causes, strict=True)):
        if cause.size:
            yield Suspects(
                verdict="set_aside" if k < len(errors) else "doubtful",
                count=cause.size,
                reason=f"{_observation(result, window, cause)}, and {strongest_reason(finding.points)}",
                probability=round(finding.probability, 4),
                evidence={name: round(points, 2) for name, points in finding.points.items()},
            )


def _observation(result: Result, window: Window, cause: Cause) -> str:
    """What is odd about the rows."""
    estimate = result.estimate
    name, value = _column_and_value(result, window, cause.values.low)
    rows = counted(cause.size, "row")
    if cause.size >= LEAST_SHARING and np.isclose(cause.values.low, cause.values.high, rtol=1e-9, atol=0):
        return f"{rows} have {name} = {value:.10g}"
    if not window.of_residual:
        side = "above" if window.low is None else "below" if window.high is None else "from"
        return f"in {rows}, {name} lies far {side} its other values"
    if estimate.exact:
        return f"in {rows}, {name} is off the fit that all the others lie on"
    miss = np.exp(cause.log_misses / cause.size) / (estimate.scale or result.rule.scale)
    if miss < BADLY:  # the fit has bent to them, or the noise is smaller at their level
        return f"in {rows}, {name} is out of line"
    return f"in {rows}, {name} misses the fit by about {_roughly(miss)} times the noise"


def _column_and_value(result: Result, window: Window, value: float) -> tuple[str, float]:
    """The column that a window is about, and one of its values in the user's units."""
    encoder, coordinates = result.prepared.encoder, result.coordinates
    if window.of_residual:
        return encoder.roles.target.name, value + encoder.y_centre
    spread = coordinates.spread
    column = int(np.abs(window.theta[: len(spread)] * spread).argmax())
    feature = value * spread[column] + encoder.centre[column]
    return encoder.features.names[column], encoder.features.variable_value(column, feature)


def _roughly(ratio: float) -> str:
    return number(float(f"{ratio:.1g}"), 3)


def badly_fitting_group(training: Training, prepared: Prepared, estimate: Estimate) -> Iterator[str]:
    """A note, if the rows that miss the fit by far all lie at one end of a predictor, or in one level."""
    rows = training.profile.sample
    sample = estimate.rows.sample()
    far_rows = sample.row[np.abs(sample.residuals(estimate.theta)) > BADLY * (estimate.scale or np.inf)]
    if len(far_rows) < LEAST_GROUP:
        return
    known = np.isin(rows.row, sample.row)
    rows = rows.take(known)
    far = np.isin(rows.row, far_rows)
    if far.sum() < LEAST_GROUP:
        return
    traits = [*_ends(prepared, training, known, far), *_levels(training, known, far)]
    company, trait, advice = min(traits, default=(np.inf, "", ""))
    if company <= min(MOST_COMPANY * int(far.sum()), MOST_TRAIT_SHARE * len(far)):
        yield f"The rows that fit worst are kept, since they are no accident: nearly all have {trait}. Try {advice}."


def _ends(prepared: Prepared, training: Training, known: Array, far: Array) -> Iterator[tuple[int, str, str]]:
    """Each end of each predictor that holds nine in ten of the far rows: all its rows, the trait, and a remedy."""
    for x in prepared.encoder.features.variables():
        values = x.values(training.profile.sample)[known]
        low, high = training.profile.ranges[x.name]
        advice = f"log({x.name}) or bs({x.name})" if low > 0 and not x.transforms else f"bs({x.name})"
        if np.isin(values, (low, high)).all():
            advice = f"--by {x.column}"
        start = np.quantile(values[far], 0.1, method="lower")
        end = np.quantile(values[far], 0.9, method="higher")
        yield int((values >= start).sum()), f"{x.name} ≥ {number(start, 3)}", advice
        yield int((values <= end).sum()), f"{x.name} ≤ {number(end, 3)}", advice


def _levels(training: Training, known: Array, far: Array) -> Iterator[tuple[int, str, str]]:
    for name in training.profile.levels.keys() - set(training.formula.absorbed):
        codes, levels = training.profile.sample.labels[name].coded()
        counts = np.bincount(codes[known][far])
        if counts.max() >= 0.9 * far.sum():
            yield (
                int((codes[known] == counts.argmax()).sum()),
                f"{name} = {levels[int(counts.argmax())]}",
                f"--by {name}",
            )


# Numbers that probably stand for a missing value, as −200 or 9999 may.

LEAST_SIZE = 9  # of a code; smaller numbers are too often real
LARGE_CODE = re.compile(r"9+\d|(\d)\1{2,}")  # as 99, 9998 or 777
LEAST_REPEATS = 3
LEAST_SHARE = 0.005
LEAST_OTHER_VALUES = 10


def missing_codes(profile: Profile) -> Iterator[Caveat]:
    columns: dict[float, list[str]] = {}
    for name, values in profile.sample.numbers.items():
        for end in profile.ranges.get(name, ()):
            if end % 1 == 0 and abs(end) >= LEAST_SIZE and _is_code(end, values):
                columns.setdefault(end, []).append(name)
    for code, names in columns.items():
        text = f"Many rows of {listing(names)} hold {code:.0f}, apart from all other values."
        yield Caveat("missing_code", f"{text} If it means missing, pass --na {code:.0f}.")


def _is_code(end: float, values: Array) -> bool:
    """An end of the range that repeats, and is the only negative value, or farther from the rest than they spread."""
    repeats = values == end
    if repeats.sum() < max(LEAST_REPEATS, LEAST_SHARE * len(values)):
        return False
    others = np.unique(values[~repeats])
    if len(others) < LEAST_OTHER_VALUES:
        return False
    gap = max(others[0] - end, end - others[-1])
    only_negative = end < 0 <= others[0]
    looks_made_up = end < 0 or LARGE_CODE.fullmatch(f"{end:.0f}")
    return bool(only_negative or (looks_made_up and gap > others[-1] - others[0]))
