"""The signs that a fit may mislead. On clean data there are none."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from robreg.design.design import Design
from robreg.estimators.estimate import ON_THE_FIT, Estimate
from robreg.features.variable import Profile, Variable
from robreg.inference.curvature import Bend
from robreg.inference.diagnostics import Diagnostics, RowSet
from robreg.inference.remoteness import lone_value, remote_rows
from robreg.methods import METHODS
from robreg.wording import counted, listing, number

GREAT_LEVERAGE = 0.25
SOLE_LEVERAGE = 0.9  # the fit all but passes through such a row
MISSED_SHARE = 0.08  # of the response's total
HANDFUL = 3
HANDFUL_SHARE = 0.7  # of the squared loss
FAR_BEYOND = 10  # times the other rows' residuals, by root mean square
FEW_CLUSTERS = 10


class Caveat(NamedTuple):
    code: str  # for programs; docs/commands.md lists them
    text: str


def share_of_total(diagnostics: Diagnostics) -> float | None:
    """The part of the response's total that the rows set aside hold."""
    sums = diagnostics.sums
    return float(sums.set_aside.response / sums.response) if sums.response else None


def set_aside(diagnostics: Diagnostics, target: str, reasons: list[str]) -> Iterator[Caveat]:
    rows = diagnostics.sums.set_aside
    if rows.size:
        share = share_of_total(diagnostics)
        holding = f", holding {share:.1%} of the total of {target}" if share is not None and 0 <= share <= 1 else ""
        text = f"Set aside {_named(rows)}{holding}"
        yield Caveat("set_aside", f"{text}: {'; '.join(reasons)}. If every row is genuine, pass --keep-all.")


def doubtful_rows(diagnostics: Diagnostics, reasons: list[str]) -> Iterator[Caveat]:
    rows = diagnostics.sums.doubtful
    if rows.size:
        text = f"Kept {_named(rows)}, which may be wrong, since {'; '.join(reasons)}"
        yield Caveat("doubtful_rows", f"{text}. The answer depends on that: --drop-doubtful gives the one without.")


def _named(rows: RowSet) -> str:
    return f"row {rows.rows[0]}" if rows.size == 1 else f"{counted(rows.size, 'row')} ({listing(rows.rows, 6)})"


def exact_fit(estimate: Estimate, diagnostics: Diagnostics) -> Iterator[Caveat]:
    if estimate.exact:
        others = diagnostics.sums.outliers.size
        rows = f"all but {others:,} of the rows" if others else "all the rows"
        advice = "Check whether the response is computed from the features, or is mostly one value."
        yield Caveat("exact_fit", f"This is an exact fit: {rows} lie on it, so there are no standard errors. {advice}")


def zero_slopes(design: Design, estimate: Estimate) -> Iterator[Caveat]:
    slopes = estimate.theta[design.intercept :]
    if len(slopes) and np.abs(slopes).max() <= ON_THE_FIT * design.zero_tolerance:
        if estimate.regulariser.region:
            cause = "a constraint holds them"
        elif estimate.regulariser.lam:
            cause = "the penalty is that strong"
        else:
            cause = "the response is mostly one value"
        yield Caveat("zero_slopes", f"Every slope is zero, so the fit predicts a constant: {cause}.")


def missed_total(diagnostics: Diagnostics, n: float, target: str, method: str) -> Iterator[Caveat]:
    """Only a miss that is large, and more than noise."""
    sums = diagnostics.sums
    if abs(sums.residual) <= max(MISSED_SHARE * sums.magnitude, 3 * diagnostics.residual_scale * np.sqrt(n)):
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


def dominated(diagnostics: Diagnostics, n: float) -> Iterator[Caveat]:
    """A handful of rows, or more that are far beyond the rest. An ordinary long tail is neither."""
    few = diagnostics.sums.outliers
    if not few.size or diagnostics.rule.loss is not None:
        return
    share = few.squares / diagnostics.sums.squares
    is_handful = few.size <= HANDFUL and share > HANDFUL_SHARE
    is_far = share * (n - few.size) > FAR_BEYOND**2 * (1 - share) * few.size
    if is_handful or is_far:
        text = f"{share:.0%} of the squared loss comes from {counted(few.size, 'row')} ({listing(few.rows, 6)})"
        yield Caveat("dominated", f"{text}, which dominate the fit. -m truncated is not swayed by them.")


def extreme_leverage(design: Design, diagnostics: Diagnostics, method: str) -> Iterator[Caveat]:
    has_a_say = diagnostics.sums.leverage.high > min(3 * diagnostics.dimension / design.n, GREAT_LEVERAGE)
    if has_a_say and (remote := remote_rows(design)):
        yield Caveat(
            "leverage",
            f"{counted(remote.size, 'row')} of extreme leverage ({listing(remote.rows, 6)}): a predictor lies far "
            f"from its other values, which can break {method}. -m truncated and -m mm withstand that.",
        )


def lone_point(profile: Profile, variables: Iterable[Variable], diagnostics: Diagnostics) -> Iterator[Caveat]:
    """No method can check a row that alone sets a slope."""
    sums = diagnostics.sums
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


def few_clusters(diagnostics: Diagnostics) -> Iterator[Caveat]:
    clusters = diagnostics.covariance.clusters
    if clusters and clusters < FEW_CLUSTERS:
        yield Caveat("few_clusters", f"With only {clusters} clusters, the standard errors are rough.")
