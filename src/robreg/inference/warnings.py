"""The signs that a fit may mislead. On clean data there are none."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from robreg.design.problem import Problem
from robreg.estimators import ON_THE_FIT
from robreg.features import Profile, Variable
from robreg.inference.fit import Fit
from robreg.inference.shape import Bend, lone_value, remote_rows
from robreg.inference.sums import RowSet
from robreg.methods import METHODS
from robreg.numerics.scales import quantile
from robreg.wording import counted, listing, number

GREAT_LEVERAGE = 0.25
SOLE_LEVERAGE = 0.9  # the fit all but passes through such a row
MISSED_SHARE = 0.08  # of the response's total
FEW_ROWS = 3
FEW_ROWS_SHARE = 0.7  # of the squared loss
FAR_BEYOND = 10  # times the other rows' residuals, by root mean square
FEW_CLUSTERS = 10
DISPROPORTION = 1.5  # between the rates at great and small exposures
CLEAR_GAP = 4  # standard errors


class Caveat(NamedTuple):
    code: str  # for programs; docs/commands.md lists them
    text: str


def share_of_total(fit: Fit) -> float | None:
    """The part of the response's total that the rows set aside hold."""
    sums = fit.sums
    return float(sums.set_aside.response / sums.response) if sums.response else None


def set_aside(fit: Fit, target: str, reasons: list[str]) -> Iterator[Caveat]:
    rows = fit.sums.set_aside
    if rows.size:
        share = share_of_total(fit)
        holding = f", holding {share:.1%} of the total of {target}" if share is not None and 0 <= share <= 1 else ""
        text = f"Set aside {_named(rows)}{holding}"
        yield Caveat("set_aside", f"{text}: {'; '.join(reasons)}. If every row is genuine, pass --keep-all.")


def doubtful_rows(fit: Fit, reasons: list[str]) -> Iterator[Caveat]:
    rows = fit.sums.doubtful
    if rows.size:
        text = f"Kept {_named(rows)}, which may be wrong, since {'; '.join(reasons)}"
        yield Caveat("doubtful_rows", f"{text}. The answer depends on that: --drop-doubtful gives the one without.")


def _named(rows: RowSet) -> str:
    return f"row {rows.rows[0]}" if rows.size == 1 else f"{counted(rows.size, 'row')} ({listing(rows.rows, 6)})"


def exact_fit(fit: Fit) -> Iterator[Caveat]:
    if fit.estimate.exact:
        others = fit.sums.outliers.size
        rows = f"all but {others:,} of the rows" if others else "all the rows"
        advice = "Check whether the response is computed from the features, or is mostly one value."
        yield Caveat("exact_fit", f"This is an exact fit: {rows} lie on it, so there are no standard errors. {advice}")


def zero_slopes(fit: Fit) -> Iterator[Caveat]:
    problem, estimate = fit.problem, fit.estimate
    slopes = estimate.theta[problem.intercept :]
    if len(slopes) and max(map(abs, slopes.tolist())) <= ON_THE_FIT * problem.zero_tolerance:
        if estimate.regulariser.region:
            cause = "a constraint holds them"
        elif estimate.regulariser.lam:
            cause = "the penalty is that strong"
        else:
            cause = "the response is mostly one value"
        yield Caveat("zero_slopes", f"Every slope is zero, so the fit predicts a constant: {cause}.")


def missed_total(fit: Fit, target: str, method: str) -> Iterator[Caveat]:
    """Only a miss that is large, and more than noise."""
    sums = fit.sums
    rows = fit.problem.n if fit.problem.family.is_linear else sums.magnitude
    if abs(sums.residual) <= max(MISSED_SHARE * sums.magnitude, 3 * fit.residual_scale * np.sqrt(rows)):
        return
    fitted = sums.response - sums.residual
    share = f" ({fitted / sums.response:.0%})" if fitted * sums.response >= 0 and sums.response else ""
    actual = f"a total of {number(sums.response, 5)} in {target}"
    text = f"The fitted values sum to {number(fitted, 5)}{share}, against {actual}."
    if sums.set_aside.size:
        yield Caveat("missed_total_set_aside", f"{text} The rows set aside are part of that total.")
    elif METHODS[method].aims_at != "the mean":
        cause = f"{method} follows the typical row; unless the rest are errors, -m truncated keeps the mean."
        yield Caveat("missed_total", f"{text} {cause}")
    else:
        remedy = ", or pass --keep-all" if "keep_all" in METHODS[method].options else ""
        yield Caveat("missed_total", f"{text} Look at the worst rows with `robreg outliers`{remedy}.")


def dominated(fit: Fit) -> Iterator[Caveat]:
    """A handful of rows, or more that are far beyond the rest. An ordinary long tail is neither."""
    few = fit.sums.outliers
    if not few.size or fit.rule.loss is not None:
        return
    share = few.squares / fit.sums.squares
    are_few = few.size <= FEW_ROWS and share > FEW_ROWS_SHARE
    is_far = share * (fit.problem.n - few.size) > FAR_BEYOND**2 * (1 - share) * few.size
    if are_few or is_far:
        text = f"{share:.0%} of the squared loss comes from {counted(few.size, 'row')} ({listing(few.rows, 6)})"
        yield Caveat("dominated", f"{text}, which dominate the fit. -m truncated is not swayed by them.")


def extreme_leverage(problem: Problem, fit: Fit, method: str) -> Iterator[Caveat]:
    has_a_say = fit.sums.leverage.high > min(3 * fit.dimension / problem.n, GREAT_LEVERAGE)
    if has_a_say and (remote := remote_rows(problem)):
        yield Caveat(
            "leverage",
            f"{counted(remote.size, 'row')} of extreme leverage ({listing(remote.rows, 6)}): a predictor lies far "
            f"from its other values, which can break {method}. -m truncated and -m mm withstand that.",
        )


def lone_point(profile: Profile, variables: Iterable[Variable], fit: Fit) -> Iterator[Caveat]:
    """No method can check a row that alone sets a slope."""
    sums = fit.sums
    if sums.leverage.high < SOLE_LEVERAGE:
        return
    for x in variables:
        values = x.values(profile.sample)
        far = lone_value(values, profile.counts)
        if far is not None and (row := int(profile.sample.row[far])) not in sums.outliers.rows + sums.set_aside.rows:
            yield Caveat(
                "leverage",
                f"Row {row} has extreme leverage: its {x.name} of {number(values[far], 5)} lies far from all the "
                "others, so it alone sets that slope. Check it, or get more rows near it.",
            )
            return


def curvature(bend: Bend, name: str) -> Caveat:
    text = f"The residuals follow a curve in {name}: its square would remove {bend.share:.0%} of their variance."
    return Caveat("curvature", f"{text} Try poly({name}, 2) or bs({name}) in a formula.")


def disproportion(fit: Fit, target: str, exposure: str) -> Iterator[Caveat]:
    """The rows of greatest exposure that hold half of the predicted total, against the others."""
    sample = fit.linearised(fit.estimate.rows.sample())
    y, counts = sample.as_read.y, sample.as_read.at_weight(sample.counts)
    misses = sample.misses(sample.residuals(fit.estimate.theta))
    exposures = sample.as_read.x.column(sample.as_read.x.width - 1)
    is_great = exposures >= quantile(exposures, counts * (y - misses))
    if is_great.all():
        return
    halves = np.array([is_great, ~is_great]) * counts
    ratios = halves @ y / (halves @ (y - misses))
    variances = np.square(halves * (y - np.outer(ratios, y - misses))).sum(1) / np.square(halves @ (y - misses))
    is_clear = abs(ratios[0] - ratios[1]) > CLEAR_GAP * np.sqrt(variances.sum())
    if is_clear and ratios.max() > DISPROPORTION * ratios.min():
        yield Caveat(
            "exposure",
            f"{target} is not proportional to {exposure}: where that is greatest it is {ratios[0]:.0%} of its "
            f"prediction, and elsewhere {ratios[1]:.0%}. Check its units, or add log({exposure}) as a term.",
        )


def few_clusters(fit: Fit) -> Iterator[Caveat]:
    clusters = fit.sandwich.meat.clusters
    if clusters and clusters < FEW_CLUSTERS:
        yield Caveat("few_clusters", f"With only {clusters} clusters, the standard errors are rough.")
