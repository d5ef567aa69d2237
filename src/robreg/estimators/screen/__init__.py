"""Sets the likeliest errors aside, one candidate after another, and names one more that is in doubt."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import log

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators.outlier_rule import LIKELY, Finding, Verdict, Window, inside
from robreg.estimators.screen.candidates import MARGIN
from robreg.estimators.screen.sample import Pilot, PilotedSample, column_gauges
from robreg.estimators.screen.score import ADDITIVE, Scored, Weights, scored
from robreg.numerics.scales import order_statistic
from robreg.types import Array

DOUBTFUL = log(0.02 / 0.98)  # the log odds from which rows are in doubt, if they sway the fit
GAUSSIAN_SHARE = 0.002  # of the rows: so many lie beyond a cut in the bulk by chance
RARE = 2  # rows of a sample: so few are better judged with their like in the whole table
TELLING_COUNT = 50  # of suspects, to compare the two sides
ALIKE = 0.7  # the lesser side over the greater
MOST_SHARE = 0.42  # of the rows, in all


def screen(problem: Problem, pilot_of: Callable[[Problem], Pilot], weights: Weights = ADDITIVE) -> Verdict:
    def piloted(errors: tuple[Finding, ...]) -> PilotedSample:
        rows = kept_by(problem, Verdict(errors).windows)
        return PilotedSample.of(rows, pilot_of(rows))

    sample = piloted(())
    verdict, sample = _peeled(sample, (1 - MOST_SHARE) * sample.rows.n, weights, piloted)
    if problem.is_small or not (widened := _with_extremes(sample, problem, verdict.windows)):
        return verdict
    rare, _ = _peeled(widened, (1 - MOST_SHARE) * widened.rows.n, weights, None)
    return Verdict(verdict.errors + rare.errors, verdict.doubts or rare.doubts)


def kept_by(problem: Problem, windows: tuple[Window, ...]) -> Problem:
    return problem.view(lambda block: block.weighted(inside(windows, block))) if windows else problem


def _peeled(
    sample: PilotedSample,
    least: float,
    weights: Weights,
    piloted: Callable[[tuple[Finding, ...]], PilotedSample] | None,
) -> tuple[Verdict, PilotedSample]:
    """And the rows left, whose counts sum to `least` or more. After a wild predictor, the pilot is fitted again."""
    errors: tuple[Finding, ...] = ()
    while True:
        found = scored(sample, sample.rows.n - least, DOUBTFUL, weights)
        ranked = sorted((each for each in found if not _is_half(sample, each)), key=lambda each: -each.log_odds)
        if not (likely := [each for each in ranked if each.probability >= LIKELY]):
            doubts = [_finding(sample, each) for each in ranked if each.log_odds > DOUBTFUL and each.sway > 1]
            return Verdict(errors, tuple(doubts[:1])), sample
        chosen = _first_to_go(sample, likely)
        errors += (_finding(sample, chosen),)
        is_of_predictor = not errors[-1].window.of_residual
        sample = piloted(errors) if piloted and is_of_predictor else sample.without(chosen.candidate.suspects)


def _is_half(sample: PilotedSample, found: Scored) -> bool:
    """Whether it is one side of a tail that is about as long on the other. Without just that, the mean would move."""
    candidate = found.candidate
    count = np.count_nonzero(candidate.suspects)
    if sample.gauges[candidate.gauge].column is not None or count < TELLING_COUNT:
        return False
    opposite = np.count_nonzero(-candidate.side * sample.offsets[candidate.gauge] > candidate.cut)
    return bool(ALIKE * count < opposite < count / ALIKE)


def _finding(sample: PilotedSample, found: Scored) -> Finding:
    return Finding(found.candidate.window(sample), found.probability, found.points, found.sway)


def _first_to_go(sample: PilotedSample, likely: list[Scored]) -> Scored:
    """A wild predictor, if the pilot may have bent to it. Otherwise the likeliest, less any rows of the bulk's own
    tail that lie before a wider gap."""
    for each in likely:
        if not sample.pilot.withstands_leverage and sample.gauges[each.candidate.gauge].column is not None:
            return each
    best = likely[0].candidate

    def is_alike(each: Scored) -> bool:
        differing = best.distances[best.suspects != each.candidate.suspects]
        return len(differing) <= GAUSSIAN_SHARE * len(best.suspects) and bool((differing < MARGIN * best.cut).all())

    return max(filter(is_alike, likely), key=lambda each: each.candidate.gap)


def _with_extremes(sample: PilotedSample, problem: Problem, windows: tuple[Window, ...]) -> PilotedSample | None:
    """Errors too rare for the sample are found among the rows that lie well beyond nearly all of it, if any do."""
    each_once = np.ones(len(sample.shares))
    reaches = order_statistic(np.abs(sample.offsets), each_once, len(each_once) - RARE)
    has_rare_events = reaches[0] <= problem.zero_tolerance  # every departure of the response is then an extreme
    gauges = list(sample.gauges)
    if has_rare_events:
        gauges[0] = gauges[0]._replace(scale=problem.zero_tolerance)
    gauges = [
        gauge._replace(floor=MARGIN * max(reach, gauge.scale))
        for gauge, reach in zip(gauges, reaches, strict=True)
        if gauge.kind != "evened residual"
    ]
    within = [sample.window(gauge, gauge.floor) for gauge in gauges]
    extremes = kept_by(problem, windows).collect(partial(_is_outside, within))
    if not len(extremes.y):
        return None
    ordinary = sample.rows.take(inside(within, sample.rows))
    stands_for = problem.n / problem.sample().n
    rows = Block.join([ordinary.weighted(np.array(stands_for)), extremes.sorted().distinct()])
    if has_rare_events:
        gauges[0] = column_gauges(problem, rows, rows)[0]
    return replace(sample, rows=rows, gauges=gauges, stands_for=stands_for)


def _is_outside(windows: list[Window], block: Block) -> Array:
    """Most windows on predictors hold the block's whole range, which is quickly found."""
    reaches = block.x.reaches()
    narrow = block.x.narrow_columns

    def may_be_left(window: Window) -> bool:
        reach = np.abs(window.theta[narrow]) @ reaches
        return window.of_residual or not window.holds(np.array([-reach, reach])).all()

    return ~inside(filter(may_be_left, windows), block)
