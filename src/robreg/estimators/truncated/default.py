"""The default: screen, anchor, shrink. docs/truncated.md explains it."""

from dataclasses import replace
from functools import partial

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block, CrossProducts
from robreg.design.design import Design
from robreg.estimators.cross_validation import cross_validated
from robreg.estimators.estimate import ON_THE_FIT, Estimate, Influence
from robreg.estimators.outlier_rule import OutlierRule, Window
from robreg.estimators.regularisation import Regularisation
from robreg.estimators.truncated.game import ALPHA, Game
from robreg.estimators.truncated.pilot import mm_pilot
from robreg.estimators.truncated.screen import kept_by, screen
from robreg.estimators.truncated.shrinkage import Anchor, Shrunk, anchored, shrunk
from robreg.numerics.linalg import solve
from robreg.numerics.losses import Huber
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import mad_scale

CLIPPED_ROWS = 9.0
ROWS_PER_CLIPPED_ROW = 25  # in a small table, where clipping more would miss the mean
CLIPPED_ROWS_OF_ALL = 1.5  # under --keep-all


def default(
    design: Design, regularisation: Regularisation, keep_all: bool, windows: tuple[Window, ...] | None
) -> Estimate:
    if windows is None:
        windows = () if keep_all else screen(design, mm_pilot)
    rows, of_all_rows = _kept_rows(design, windows)
    clipped_rows = CLIPPED_ROWS_OF_ALL if keep_all else min(CLIPPED_ROWS, 1 + rows.n / ROWS_PER_CLIPPED_ROW)
    anchor = anchored(rows, clipped_rows)
    zero = ON_THE_FIT * design.zero_tolerance
    exact = anchor.variance <= zero**2
    fit = Shrunk(anchor.least_squares, zero, 1.0) if exact else shrunk(rows, anchor)

    # The risk is a constant plus ‖· − θ‖² in the norm of Q, so penalties and constraints come down to one step.
    tamed = rows.view(partial(_tamed, fit=fit, anchor=anchor)) if regularisation.lam is None else rows
    _, regulariser, path = cross_validated(tamed, regularisation)
    fits = np.array([fit.theta, anchor.theta, anchor.least_squares])
    if regulariser:
        fits = regulariser.step(rows.gram, np.zeros_like(fits), fits)
    theta = fits[0]
    exact = exact and np.allclose(theta, fit.theta)

    influence = Influence.of_squares(rows.gram).at(anchor.least_squares)
    influence = replace(influence, interval_centre=fits[2], relative_risk=fit.relative_risk)
    rule = OutlierRule(max(anchor.clip, zero), Huber(1.0), windows)
    estimate = Estimate(theta, rows, rows.gram, influence, regulariser, rule, _scale(rows, theta, anchor, exact), exact)
    return estimate.with_details(
        lambda_path=path,
        truncation=_played(rows, anchor, regulariser, fits),
        least_squares=None if regulariser or design.columns.absorbed else solve(of_all_rows.xx, of_all_rows.xy),
    )


def _kept_rows(design: Design, windows: tuple[Window, ...]) -> tuple[Design, CrossProducts]:
    """And the cross products of all the rows, from the same pass."""
    keeps = OutlierRule(1.0, windows=windows).keeps

    def summarise(block: Block) -> tuple[CrossProducts, CrossProducts]:
        kept = keeps(block)
        return block.weighted(kept).cross_products(), block.take(~kept).cross_products()

    kept, aside = design.reduce(summarise)
    every = CrossProducts(kept.xx + aside.xx, kept.xy + aside.xy, design.n)
    return kept_by(design, windows).with_cross_products(kept), every


def _tamed(block: Block, fit: Shrunk, anchor: Anchor) -> Block:
    """Rows whose least-squares fit is about as noisy as `fit`, so that cross-validation shrinks it rightly."""
    r = block.residuals(fit.theta)
    return block._replace(y=block.y - r + np.clip(r, -anchor.clip, anchor.clip) * np.sqrt(min(fit.relative_risk, 1)))


def _scale(rows: Design, theta: Array, anchor: Anchor, exact: bool) -> float:
    """A robust size of the residuals, but no more than their root mean square."""
    sample = rows.sample()
    return 0.0 if exact else min(mad_scale(sample.residuals(theta), sample.counts) or np.inf, anchor.variance**0.5)


def _played(rows: Design, anchor: Anchor, regulariser: Regulariser, fits: Array) -> dict[str, float]:
    """The value of fits[0] in the paper's game. ψ is linear on the bulk of a large table, so only the tail is played
    row by row."""
    q, xy = rows.moments
    shift = fits[1] - anchor.theta
    alpha = ALPHA / float(anchor.variance + shift @ (q @ shift))
    bulk = None
    if not rows.is_small and len(anchor.tail.y):
        tail = anchor.tail.cross_products()
        bulk = rows.n * q - tail.xx, rows.n * xy - tail.xy
    played = rows.with_block(anchor.tail) if len(anchor.tail.y) else rows
    return {"alpha": alpha, "game_value": Game(played, rows.n, q, alpha, regulariser, bulk).value(fits[0], fits[1:])}
