"""Step 1 of the default: a high-breakdown start, and the rows that come from another process."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.reweighting import descend
from robreg.estimators.starts import SEARCH_ROWS, s_criterion, search
from robreg.estimators.truncated.valley import EDGES, alike, cut, histogram
from robreg.estimators.weighting import Box, Screen
from robreg.numerics.linalg import solve
from robreg.numerics.losses import Bisquare, Huber
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import quantile, typical_size

MASS = 0.2  # a value of y with this share of the rows is a point mass
WILD = 30  # spreads; nearer than that, a cluster of predictors is suspect only while it is small


def start(design: Design, keep_all: bool = False) -> Screen:
    """An MM fit of the sample and its scales, as a screen that keeps every row."""
    return _with_level_scales(design, _first_fit(design, keep_all))


def _first_fit(design: Design, keep_all: bool) -> Screen:
    """A point mass of the response (no claim, no rain) would draw the fit to itself with a scale of zero. So the
    fit is made with little weight on it, and a majority is itself the start.
    """
    sample = design.sample()
    values, index, shares = _values(sample)
    n, p = sample.w.sum(), design.p
    common = (shares >= MASS) & (shares * n > 2.5)
    if not common.any():
        theta, scale = _mm_start(design, sample)
        off = sample.take(np.abs(sample.residuals(theta)) > 100 * design.tiny)
        if scale <= design.tiny and len(off.y):
            # Rows off an exact fit are errors, unless they are many, or the nearest values that y can take.
            size = typical_size(off.residuals(theta), off.w)
            scale = (
                size if keep_all or 3 * off.w.sum() > n or size < 3 * _step(values) * (len(values) < n / 3) else scale
            )
        return Screen(theta, scale)
    if shares.max() >= 0.5:
        mass = values[shares.argmax()]
        rest = design.view(lambda b: b.weighted(np.abs(b.y / b.root - mass) > 1e-12 * abs(mass))).own_sample()
        xx, xy = sample._replace(y=mass * sample.root).moments()
        theta = solve(xx, xy)
        scale = typical_size(rest.residuals(theta), rest.w) if len(rest.y) else 0.0
        return Screen(theta, max(scale, design.tiny), masses=(float(mass),))
    muted = sample.weighted(np.where(common, MASS / 4 / shares, 1)[index])
    theta, scale = _mm_start(design, muted) if muted.w.sum() > 2 * p else _mm_start(design, sample)
    centre = quantile(values[index], muted.w)
    near = np.abs(values - centre) <= 10 * typical_size(values[index] - centre, muted.w)  # unlike a code such as −999
    return Screen(theta, max(scale, _step(values)), masses=tuple(values[common & near].tolist()))


def screened(design: Design, screen: Screen) -> Screen:
    """The screen, closed at the valleys among the residuals of all rows, and against remote rows that misfit."""
    if screen.scale <= design.tiny and not screen.masses:
        return replace(screen, low=-100.0, high=100.0)
    box = Box.learn(design)
    reach, *residuals = design.reduce(lambda b: (histogram(box.reach(b), b.w), *_histograms(screen, b)))
    if limit := cut(reach, reach.sum()):
        limit = max(limit, 5.0)
        remote, far, wild = (reach[EDGES[:-1] >= max(limit, size)].sum() for size in (0, 8, WILD))
        is_wild = wild > 0.8 * remote
        suspect = 0.5 * remote < far and remote < (0.35 if is_wild else 0.12) * reach.sum()
        if suspect and (boxed := _without_remote_rows(design, replace(box, limit=limit), is_wild)):
            return closed(design, boxed)
    return closed(design, screen, residuals)


def closed(design: Design, screen: Screen, residuals: Sequence[Array] = ()) -> Screen:
    """The screen, cut at the valleys of the negative and the positive residuals, whose histograms may be given."""
    residuals = residuals or design.reduce(lambda block: _histograms(screen, screen.apply(block)))
    step = _step(_values(design.sample())[0]) / screen.scale
    n = sum(counts.sum() for counts in residuals)
    both = cut(residuals[0] + residuals[1], n, step, bool(screen.masses))
    low, high = (
        cut(counts[EDGES[:-1] < (both or np.inf)], n, step, bool(screen.masses)) or both for counts in residuals
    )
    if low != high and alike(residuals[0], residuals[1], min(low or np.inf, high or np.inf)):
        low = high = both  # cutting one of two like tails would skew them
    return replace(screen, low=low and -low, high=high)


def _with_level_scales(design: Design, screen: Screen) -> Screen:
    """A level that is noisier than the others is no cluster of errors: measure its rows on a scale of its own."""
    sample = design.sample(4000)
    x = sample.x / sample.root[:, None]
    low, high, some = x.min(0), x.max(0), x[:: len(x) // 200 + 1]
    dummies = np.flatnonzero((np.minimum(some - low, high - some).max(0) <= 1e-9 * (high - low)) & (high > low))
    if not len(dummies) or not design.intercept or screen.scale <= design.tiny:
        return screen
    sizes = np.log(np.maximum(np.abs(screen.scaled(sample)), 0.2))
    logs = Block.of(x[:, np.r_[0, dummies]], sizes, sample.w).take(~screen.is_mass(sample))
    if len(logs.y) <= len(dummies):
        return screen
    prior = Regulariser(np.r_[0, 1 / (high - low)[dummies]], 2 / logs.w.sum())  # two rows' worth, toward no effect
    fit = descend(Design.of(logs), Huber(), np.zeros(len(dummies) + 1), 1.0, prior, tolerance=0.1).theta
    log_spread = np.zeros(design.p)
    log_spread[np.r_[0, dummies]] = fit
    return replace(screen, log_spread=log_spread)


def _mm_start(design: Design, sample: Block) -> tuple[Array, float]:
    n, p, rows = sample.w.sum(), design.p, design if sample is design.sample() else design.holding(sample)
    share = 1 - p / min(n, rows.sample(SEARCH_ROWS).w.sum())
    fits, scales = search(rows, s_criterion, max(share, 0.05), (40, 6, 2))
    if scales[0] <= design.tiny:
        return fits[0], design.tiny
    # An S-scale is too small when p/n is not (Maronna and Yohai), and its fit hugs half of the rows.
    scale = float(scales[0]) / max(share, 0.4)
    theta = descend(design.holding(sample), Bisquare(), fits[0], scale, tolerance=0.3).theta
    return theta, scale


def _values(sample: Block) -> tuple[Array, Array, Array]:
    """The distinct values of the response, each row's, and their shares."""
    values, index = np.unique(sample.y / sample.root, return_inverse=True)
    return values, index, np.bincount(index, sample.w) / sample.w.sum()


def _step(values: Array) -> float:
    """The usual gap between neighbouring values: 1 for counts, next to nothing for measurements."""
    gaps = np.sort(np.diff(values))
    return float(gaps[len(gaps) // 4]) if len(gaps) else 0.0


def _histograms(screen: Screen, block: Block) -> tuple[Array, Array]:
    """Of the negative and of the positive residuals."""
    u, w = screen.scaled(block), block.w * ~screen.is_mass(block) if screen.masses else block.w
    return histogram(-u, w * (u < 0)), histogram(u, w * (u >= 0))


def _without_remote_rows(design: Design, box: Box, wild: bool) -> Screen | None:
    """A screen without the rows outside the box, unless the other rows predict them well.

    A few wild predictors can pin a slope near zero, and then have no large residuals to betray them.
    """
    inside = design.view(lambda b: b.weighted(box.reach(b) < box.limit))
    if inside.sample().w.sum() <= 2 * design.p:
        return None
    screen, rows = start(inside), inside.sample().w.sum()

    def misfit(block: Block) -> Array:
        reach = box.reach(block)
        remote = block.take(reach >= box.limit)
        t = np.square(screen.scaled(remote)) / (1 + 2 * np.square(reach[reach >= box.limit]) / rows)
        return np.array([remote.w @ np.minimum(t, 9), remote.w.sum()])

    total, count = design.reduce(misfit)
    return replace(screen, box=box) if total > 3 * count or (wild and screen.masses) else None
