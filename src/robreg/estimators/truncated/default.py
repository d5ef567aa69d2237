"""The default: screen, anchor, blend, and a check in the game. docs/truncated.md explains it."""

from dataclasses import replace

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.cross_validation import cross_validated
from robreg.estimators.estimate import Estimate, Influence
from robreg.estimators.regularisation import Regularisation
from robreg.estimators.truncated.anchor import Anchor
from robreg.estimators.truncated.blending import blend
from robreg.estimators.truncated.game import ALPHA, Game
from robreg.estimators.truncated.screening import screened
from robreg.estimators.truncated.start import start
from robreg.estimators.truncated.state import Screen, Weighting
from robreg.numerics.dimension import ridge_dimension
from robreg.numerics.losses import Trim
from robreg.numerics.regulariser import Regulariser

LEEWAY = 3  # times σ²D/n: how much worse than the anchor the default may do in the game


def default(design: Design, regularisation: Regularisation, keep_all: bool) -> Estimate:
    screen = start(design, keep_all)
    screen = screen if keep_all else screened(design, screen)
    rows = design if screen.is_open else design.view(screen.apply)
    if rows.sample().counts.sum() <= design.p:
        screen, rows = Screen(screen.theta, screen.scale), design
    anchor = Anchor.fit(rows, screen.theta, 1.5 if keep_all else min(4, 1 + design.n / 20))
    rows = rows.with_cross_products(anchor.products)
    q, misses = rows.gram, (np.abs(block.residuals(anchor.unclipped)) for block in (rows.sample(), anchor.tail))
    if exact := all((miss <= 100 * rows.zero_tolerance).all() for miss in misses):
        theta, influence = anchor.unclipped, Influence.of_squares(q)
        weighting = Weighting(100 * rows.zero_tolerance, Trim(), screen=screen)
    else:
        theta, influence, weighting = blend(rows, anchor, screen, keep_all)

    # The risk is a constant plus ‖· − θ‖² in the norm of Q, so penalties and constraints come down to one step.
    _, regulariser, path = cross_validated(
        rows if regularisation.lam is not None else _tamed(rows, theta, weighting), regularisation
    )
    goals = np.array([theta, anchor.theta, anchor.unclipped, screen.theta])
    goals = regulariser.step(q, np.zeros_like(goals), goals) if regulariser else goals
    variance = anchor.variance + (goals[1] - anchor.theta) @ q @ (goals[1] - anchor.theta)
    theta, value = _near_minimiser(_game(rows, anchor, ALPHA / variance, regulariser), goals)
    found = Estimate(theta, rows, q, influence, regulariser, weighting.rule(), 0.0 if exact else weighting.scale)
    found = found.with_details(lambda_path=path, truncation={"alpha": float(ALPHA / variance), "game_value": value})
    return replace(found, exact=exact and np.allclose(theta, anchor.theta))


def _tamed(rows: Design, theta: Array, weighting: Weighting) -> Design:
    """Rows whose least-squares fit is about as noisy as θ, so that cross-validation shrinks θ by the right amount."""
    steady = Weighting(weighting.scale, weighting.loss, screen=weighting.screen)

    def change(block: Block) -> Block:
        r = block.residuals(theta)
        return block._replace(y=block.y - r + 1.3 * r * steady.of(block, r))

    return rows.view(change)


def _game(rows: Design, anchor: Anchor, alpha: float, regulariser: Regulariser) -> Game:
    """ψ is linear on the bulk of a large table, so only the tail is played row by row."""
    tail, (q, xy) = anchor.tail, rows.moments
    if tail.counts.sum() >= rows.n * (1 - 1e-12) or not len(tail.y):
        return Game(rows.with_block(rows.sample()) if rows.is_small else rows, rows.n, q, alpha, regulariser)
    tail_q, tail_xy = tail.cross_products()[:2]
    return Game(rows.with_block(tail), rows.n, q, alpha, regulariser, (rows.n * q - tail_q, rows.n * xy - tail_xy))


def _near_minimiser(game: Game, fits: Array) -> tuple[Array, float]:
    """fits[0], drawn toward the anchor fits[1] until it does nearly as well in the game; and its value."""
    dimension = ridge_dimension(game.gram, game.regulariser.curvature)
    leeway = LEEWAY * ALPHA / game.alpha * dimension / game.n
    theta, value = fits[0], game.value(fits[0], fits[1:])
    limit = leeway + (game.value(fits[1], fits) if value > leeway else 0)
    for share in (0.25, 0.5, 0.75, 1):
        if value > limit:
            theta = fits[0] + share * (fits[1] - fits[0])
            value = game.value(theta, fits)
    return theta, value
