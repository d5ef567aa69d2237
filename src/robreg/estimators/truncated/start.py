"""Where the default begins: an MM fit of the sample and its scales, as a screen that still keeps every row."""

import numpy as np
from msgspec.structs import replace

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design, in_memory
from robreg.estimators.irls import irls
from robreg.estimators.starts import SEARCH_ROWS, Effort, s_criterion, search, with_levels_recentred
from robreg.estimators.truncated.masses import masses_in
from robreg.estimators.truncated.state import Noise, Screen
from robreg.numerics.losses import Bisquare, Huber
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import mad_scale


def start(design: Design, keep_all: bool = False) -> Screen:
    sample = design.sample()
    masses, n = masses_in(sample), sample.counts.sum()
    if (screen := masses.majority_screen(design)) is None:
        unmuted = masses.muted is sample or masses.muted.counts.sum() <= 2 * design.p
        theta, scale = _mm_fit(design if unmuted else design.with_block(masses.muted))
        if scale <= design.zero_tolerance and len(
            (off := sample.take(np.abs(sample.residuals(theta)) > 100 * scale)).y
        ):
            # Rows off an exact fit are errors, unless they are many, or the nearest values that counts can take.
            size = mad_scale(off.residuals(theta), off.counts)
            counts = size < 3 * masses.step and len(np.unique(sample.y)) < n / 3
            scale = size if keep_all or 3 * off.counts.sum() > n or counts else scale
        screen = Screen(theta, max(scale, masses.least_scale), masses=masses.genuine)
    return replace(screen, noise=_noise(design, screen))


def _mm_fit(rows: Design) -> tuple[Array, float]:
    share = 1 - rows.p / min(rows.n, max(SEARCH_ROWS, 10 * rows.p))
    fits, scales = search(rows, s_criterion, max(share, 0.05), Effort(40, (6, 2)))
    if scales[0] <= rows.zero_tolerance:
        return fits[0], rows.zero_tolerance
    # An S-scale is too small when p/n is not (Maronna and Yohai), and its fit hugs half of the rows.
    scale = float(scales[0]) / max(share, 0.4)
    theta = with_levels_recentred(rows, fits[0], scale)
    return irls(rows.with_block(rows.sample()), Bisquare(), theta, scale, tolerance=0.3).theta, scale


def _noise(design: Design, screen: Screen) -> Noise | None:
    """A level that is noisier than the others is no cluster of errors, so it gets a scale of its own."""
    sample = design.sample(4000)
    x = sample.x.dense() / sample.sqrt_weight[:, None]
    dummies, some = np.array(design.indicators, int), np.sort(x[:: len(x) // 200 + 1], axis=0)
    usual = some[len(some) // 2]
    sparse = np.setdiff1d(np.flatnonzero((np.abs(some - usual) < 1e-9).mean(0) > 0.5)[1:], dummies)
    if (
        not design.intercept
        or screen.scale <= design.zero_tolerance
        or not (len(dummies) or len(sparse) or np.ptp(sample.sqrt_weight))
    ):
        return None
    departs = ~np.isclose(x[:, sparse], usual[sparse], rtol=1e-9, atol=1e-12)
    traits, sizes = np.c_[x[:, np.r_[0, dummies]], departs, np.log(sample.sqrt_weight)], np.abs(screen.scaled(sample))
    # A rare level's rows count for little in a sample, but each is evidence about its own level.
    logs = Block.of(traits, np.log(np.maximum(sizes, 0.2)), np.maximum(sample.counts, 1)).take(~screen.is_mass(sample))
    if len(logs.y) < traits.shape[1]:
        return None
    prior = Regulariser(np.r_[0, np.maximum(np.ptp(traits[:, 1:], axis=0), 1)], 1 / logs.counts.sum())  # a row's worth
    effects = irls(in_memory(logs), Huber(), np.zeros(traits.shape[1]), 1.0, prior, tolerance=0.1).theta
    if (traits @ effects).max() < 0.2:
        return None
    by_level = np.zeros(design.p)
    by_level[np.r_[0, dummies]] = effects[: 1 + len(dummies)]
    departures = zip(sparse.tolist(), usual[sparse].tolist(), effects[1 + len(dummies) : -1].tolist(), strict=True)
    return Noise(by_level, list(departures), float(effects[-1]))
