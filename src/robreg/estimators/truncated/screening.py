"""Step 1 of the default: which rows come from another process."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.truncated.masses import masses_in
from robreg.estimators.truncated.start import start
from robreg.estimators.truncated.state import Box, Screen
from robreg.estimators.truncated.valley import EDGES, alike, cuts, histogram
from robreg.numerics.linalg import solve

WILD = 30  # spreads; nearer than that, a cluster of predictors is suspect only while it is small


def screened(design: Design, screen: Screen) -> Screen:
    """The screen, closed at the valleys among the residuals of all rows, and against remote rows that misfit."""
    if screen.scale <= design.zero_tolerance and not screen.masses:
        return replace(screen, low=-100.0, high=100.0)
    box = Box.learn(design)
    reach, *residuals = design.reduce(
        lambda block: (histogram(box.reach(block), block.counts), *_histograms(screen, block))
    )
    suspect, wild = suspect_rows(design, box, reach)
    if suspect and (boxed := _without_remote_rows(design, suspect, wild)):
        return closed(design, boxed)
    return closed(design, screen, residuals)


def closed(design: Design, screen: Screen, residuals: Sequence[Array] = ()) -> Screen:
    """The screen, cut at the valleys of the negative and the positive residuals, whose histograms may be given."""
    negative, positive = residuals or design.reduce(lambda block: _histograms(screen, screen.apply(block)))
    step, n = masses_in(design.sample()).step / screen.scale, negative.sum() + positive.sum()
    skewed = min(negative[1:].sum(), positive[1:].sum()) < 0.02 * n  # one side ends within a scale

    def cut(counts: Array, *signs: int) -> float | None:
        found = [*cuts(counts, n, step, bool(screen.masses), skewed), np.inf]
        errors = (a for a, b in pairwise(found) if not any(_is_a_bend(design, screen, sign, a, b) for sign in signs))
        return next(errors, None)

    both = cut(negative + positive, -1, 1)
    inner = EDGES[:-1] < (both or np.inf)
    low, high = cut(negative[inner], -1) or both, cut(positive[inner], 1) or both
    if low != high and alike(negative, positive, min(low or np.inf, high or np.inf)):
        low = high = both  # cutting one of two like tails would skew them
    return replace(screen, low=low and -low, high=high)


def _histograms(screen: Screen, block: Block) -> tuple[Array, Array]:
    """Of the negative and of the positive residuals."""
    u, w = screen.scaled(block), block.counts * ~screen.is_mass(block) if screen.masses else block.counts
    return histogram(-u, w * (u < 0)), histogram(u, w * (u >= 0))


def _is_a_bend(design: Design, screen: Screen, sign: int, near: float, far: float) -> bool:
    """Whether the rows with residuals in this range only show that the mean is not linear: they have one end of the
    predictors' ordinary range to themselves, and their residuals grow out of the others' with no jump."""
    sample = design.sample(2000)
    u = sign * screen.scaled(sample)
    beyond, w = (u >= near) & (u < far), sample.counts * (u < far)
    if beyond.sum() < 10 or np.quantile(u[beyond], 0.1) > 1.7 * near:
        return False
    xx, xy = sample._replace(y=beyond * 1.0, counts=w).cross_products()[:2]
    outermost = np.argsort(-np.where(w > 0, sample.x.dense() @ solve(xx, xy), -np.inf))[: beyond.sum()]
    return bool(beyond[outermost].mean() > 0.75 and np.median(Box.learn(design).reach(sample.take(beyond))) < 3.5)


def suspect_rows(design: Design, box: Box, reach: Array | None = None) -> tuple[Box | None, bool]:
    """The box, closed at a valley among the predictors if few rows lie far beyond one; and whether those are wild.
    `reach` is the histogram of the rows' reach, if it is known."""
    reach = design.reduce(lambda block: histogram(box.reach(block), block.counts)) if reach is None else reach
    for limit in cuts(reach, reach.sum()):
        remote, far, wild = (reach[EDGES[:-1] >= max(limit, size)].sum() for size in (5, 8, WILD))
        is_wild = wild > 0.8 * remote
        if remote < 2 * far and remote < (0.35 if is_wild else 0.12) * reach.sum():
            return replace(box, limit=max(limit, 5.0)), is_wild
    return None, False


def _without_remote_rows(design: Design, box: Box, wild: bool) -> Screen | None:
    """A screen without the rows outside the box, unless the other rows predict them well.

    A few wild predictors can pin a slope near zero, and then have no large residuals to betray them.
    """
    inside = design.view(box.apply)
    if (rows := inside.sample().counts.sum()) <= 2 * design.p:
        return None
    screen = start(inside)

    def misfit(block: Block) -> Array:
        reach = box.reach(block)
        remote = block.take(reach >= box.limit)
        t = np.square(screen.scaled(remote)) / (1 + 2 * np.square(reach[reach >= box.limit]) / rows)
        return np.array([remote.counts @ np.minimum(t, 9), remote.counts.sum()])

    total, count = design.reduce(misfit)
    return replace(screen, box=box) if total > 3 * count or (wild and screen.masses) else None
