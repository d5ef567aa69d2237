"""The signs that a fit may mislead. On clean data there are none."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.estimate import ON_THE_FIT, Estimate
from robreg.inference.diagnostics import Diagnostics, RowSet
from robreg.methods import METHODS
from robreg.numerics.scales import order_statistic
from robreg.wording import counted, listing, number

REMOTE = 8  # spreads from the centre of a predictor
MISSED_SHARE = 0.08  # of the response's total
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
        holding = f", holding {share:.1%} of the total of {target}" if share is not None else ""
        text = f"Set aside {counted(rows.size, 'row')} as gross errors ({listing(rows.rows, 6)}){holding}"
        yield Caveat("set_aside", f"{text}: {'; '.join(reasons)}. If every row is genuine, pass --keep-all.")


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


def dominated(diagnostics: Diagnostics) -> Iterator[Caveat]:
    few = diagnostics.sums.outliers
    if few.size and diagnostics.rule.loss is None:
        share = few.squares / diagnostics.sums.squares
        text = f"{share:.0%} of the squared loss comes from {counted(few.size, 'row')} ({listing(few.rows, 6)})"
        yield Caveat("dominated", f"{text}, which dominate the fit. -m truncated is not swayed by them.")


def extreme_leverage(design: Design, diagnostics: Diagnostics, method: str) -> Iterator[Caveat]:
    """One row with a great say, or a few that hold most of a predictor's variance. A rare level is neither."""
    sample = design.sample(1000)
    narrow = sample.x.narrow_columns
    x = sample.x.selected(narrow).dense().T
    centre = order_statistic(x, sample.counts, sample.n / 2)
    deviations = np.abs(x - centre[:, None])
    columns = np.flatnonzero((deviations > 0) @ sample.counts > 0.55 * sample.n)
    columns = columns[narrow[columns] >= design.intercept]
    centre = centre[columns]
    spread = order_statistic(deviations[columns], sample.counts, 0.65 * sample.n) / 0.9346  # σ, for a Gaussian
    columns = narrow[columns]
    means, squares = design.column_moments
    mean = means[columns] if design.intercept else centre
    about_centre = squares[columns] - 2 * centre * mean + centre**2
    greatest = diagnostics.sums.leverage.high
    stretched = (about_centre > 9 * spread**2).any() and greatest > 3 * diagnostics.dimension / design.n

    def remote_rows(block: Block) -> RowSet:
        reach = (np.abs(block.x.selected(columns.tolist()).dense() - centre) / spread).max(1, initial=0)
        return RowSet.of(block, reach, reach > REMOTE, block.y)

    if (stretched or greatest > 0.25) and (remote := design.reduce(remote_rows)).size:
        yield Caveat(
            "leverage",
            f"{counted(remote.size, 'row')} of extreme leverage ({listing(remote.rows, 6)}): a predictor lies far "
            f"from its other values, which can break {method}. -m truncated and -m mm withstand that.",
        )


def few_clusters(diagnostics: Diagnostics) -> Iterator[Caveat]:
    clusters = diagnostics.covariance.clusters
    if clusters and clusters < FEW_CLUSTERS:
        yield Caveat("few_clusters", f"With only {clusters} clusters, the standard errors are rough.")
