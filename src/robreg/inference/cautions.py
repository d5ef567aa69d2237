"""The signs that a fit may mislead. On clean data there are none."""

from collections.abc import Iterator

import numpy as np

from robreg.design.design import Design
from robreg.estimators.weighting import Box
from robreg.inference.inspection import Inspection, Tally
from robreg.wording import counted, listing, number

REMOTE = 8  # spreads from the centre of a predictor


def share_of_total(seen: Inspection) -> float | None:
    """The part of the response's total that the rows set aside hold."""
    return float(seen.sums.set_aside.response / seen.sums.response) if seen.sums.response else None


def set_aside(seen: Inspection, target: str) -> Iterator[str]:
    if count := seen.sums.set_aside.count:
        share = share_of_total(seen)
        holding = f", holding {share:.1%} of the total of {target}" if share is not None else ""
        yield (
            f"Set aside {counted(count, 'row')} as gross errors ({listing(seen.sums.set_aside.rows, 6)}){holding}. "
            "If every row is genuine, pass --keep-all."
        )


def exact_fit(seen: Inspection) -> Iterator[str]:
    others = seen.sums.outliers.count
    yield (
        f"This is an exact fit: {f'all but {others:,} of the rows' if others else 'all the rows'} lie on it, so there "
        "are no standard errors. Check whether the response is computed from the features, or is mostly one value."
    )


def missed_total(seen: Inspection, n: float, target: str, method: str) -> Iterator[str]:
    """Only a miss that is large, and more than noise."""
    sums = seen.sums
    if abs(sums.residual) <= max(0.08 * sums.magnitude, 3 * seen.typical * np.sqrt(n)):
        return
    fitted = sums.response - sums.residual
    share = f" ({fitted / sums.response:.0%})" if fitted * sums.response >= 0 and sums.response else ""
    if sums.set_aside.count:
        cause = "The rows set aside are part of that total."
    elif method in ("huber", "mm", "lts", "quantile"):
        cause = f"{method} follows the typical row; unless the rest are errors, -m truncated keeps the mean."
    else:
        cause = "Look at the worst rows with `robreg outliers`" + (
            ", or pass --keep-all." * (method == "truncated") or "."
        )
    against = f"against a total of {number(sums.response, 5)} in {target}"
    yield f"The fitted values sum to {number(fitted, 5)}{share}, {against}. {cause}"


def dominated(seen: Inspection) -> Iterator[str]:
    few = seen.sums.outliers
    if few.count:
        yield (
            f"{few.squares / seen.sums.squares:.0%} of the squared loss comes from {counted(few.count, 'row')} "
            f"({listing(few.rows, 6)}), which dominate the fit. -m truncated is not swayed by them."
        )


def extreme_leverage(design: Design, seen: Inspection, method: str) -> Iterator[str]:
    """One row with a great say, or a few that hold most of a predictor's variance. A rare level is neither."""
    box, q = Box.learn(design), design.gram
    mean = q[0, box.columns] if design.intercept else box.centre
    about_centre = q.diagonal()[box.columns] - 2 * box.centre * mean + box.centre**2
    stretched = (about_centre > 9 * box.spread**2).any() and seen.sums.leverage.high > 3 * seen.dimension / design.n
    if stretched or seen.sums.leverage.high > 0.25:
        remote = design.reduce(lambda b: Tally.of(b, reach := box.reach(b), reach > REMOTE, 0))
        if remote.count:
            yield (
                f"{counted(remote.count, 'row')} of extreme leverage ({listing(remote.rows, 6)}): a predictor lies far "
                f"from its other values, which can break {method}. -m truncated and -m mm withstand that."
            )
