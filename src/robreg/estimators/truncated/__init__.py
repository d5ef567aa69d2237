"""The min-max truncated estimator: the paper's game at a given α, or our default, which needs no α."""

from dataclasses import replace

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.estimate import Estimate, Influence, Settings
from robreg.estimators.paths import choose_lambda, robust_path
from robreg.estimators.truncated.anchor import Anchor
from robreg.estimators.truncated.blending import blend
from robreg.estimators.truncated.game import Game
from robreg.estimators.truncated.screening import closed, screened, start
from robreg.estimators.weighting import Screen, Weighting
from robreg.numerics.linalg import solve, whitener
from robreg.numerics.losses import Cauchy, Huber, Trim
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import typical_size

ALPHA = 0.3  # times 1/σ²: nearer to 1 the game cuts real tails, and nearer to 0.1 it lets gross errors in
LEEWAY = 3  # times σ²D/n: how much worse than the anchor the default may do in the game


def truncated(design: Design, settings: Settings) -> Estimate:
    if settings.alpha is None:
        return _default(design, settings)
    guide = _default(design, settings)
    regulariser = replace(settings, lam=guide.regulariser.lam).regulariser(design)
    return replace(_played(design, settings.alpha, regulariser, guide), path=guide.path)


def _played(design: Design, alpha: float, regulariser: Regulariser, guide: Estimate) -> Estimate:
    """The paper's estimator on all rows. The search sets out from between the default's fit and least squares."""
    q, xy = design.moments
    plain = regulariser.step(q, xy, np.zeros(design.p))
    rough = regulariser.step(q, np.zeros(design.p), start(design).theta) if design.n > 2 * design.p else guide.theta
    shares = np.array([0, 0.03, 0.15, 0.4, 0.7, 0.9, 1])[:, None]
    candidates = np.vstack([guide.theta + shares * (plain - guide.theta), rough])
    scale = max(guide.scale or 0, design.tiny)
    for rows, precision in design.stages(0.02, 1):
        noise = min(scale**2, 1 / alpha) * design.p / rows.n
        game, tolerance = Game(rows, rows.n, rows.gram, alpha, regulariser), max(precision * noise, design.tiny**2)
        theta, value = game.minimise(candidates, tolerance, starts=len(candidates) if rows.rows <= 500 else 1)
        candidates = np.array([theta, guide.theta, plain])
    # The challengers stand about √V away, so a residual counts until 2α·r·√V reaches 1.
    clip = max(1 / (2 * alpha * np.sqrt(value + noise)), scale)
    slack = value / design.p * (white := whitener(q)) @ white.T
    influence = Influence(q, lambda _, r: np.clip(r, -clip, clip)[None], slack=slack)
    weighting = Weighting(max(1 / np.sqrt(alpha), 2 * scale), Cauchy(0.88))  # a tenth where ψ(αr²) is a tenth of αr²
    return Estimate(theta, design, q, influence, regulariser, weighting, scale, alpha=alpha, game_value=value)


def _default(design: Design, settings: Settings) -> Estimate:
    if settings.lam != 0 and design.n < 3 * design.p:
        return _wide(design, settings)
    screen = start(design, settings.keep_all)
    screen = screen if settings.keep_all else screened(design, screen)
    rows = design if screen.is_open else design.view(screen.apply)
    if rows.sample().w.sum() <= design.p:
        screen, rows = Screen(screen.theta, screen.scale), design
    anchor = Anchor.fit(rows, screen.theta, 1.5 if settings.keep_all else min(4, 1 + design.n / 20))
    sample, q = rows.sample(), rows.gram
    if (
        max(np.abs(block.residuals(anchor.unclipped)).max(initial=0) for block in (sample, anchor.tail))
        <= 100 * rows.tiny
    ):
        theta, influence = anchor.unclipped, Influence.of_squares(q)
        weighting, scale = Weighting(100 * rows.tiny, Trim(), screen=screen), 0.0
    else:
        origin, scale = screen.theta, max(screen.scale, 1e-6 * np.sqrt(anchor.variance))
        if screen.masses:
            origin, scale = anchor.theta, max(scale, typical_size(sample.residuals(anchor.theta), sample.w))
        theta, loss, toward_mean, influence = blend(rows, anchor, screen, origin, scale, settings.keep_all)
        weighting = Weighting(scale, loss, toward_mean, anchor.clip, screen)

    # The risk is a constant plus ‖· − θ‖² in the norm of Q, so penalties and constraints come down to one step.
    regulariser, path = choose_lambda(rows if settings.lam is not None else _tamed(rows, theta, weighting), settings)
    goals = np.array([theta, anchor.theta, anchor.unclipped, screen.theta])
    goals = regulariser.step(q, np.zeros_like(goals), goals) if regulariser else goals
    variance = anchor.variance + (goals[1] - anchor.theta) @ q @ (goals[1] - anchor.theta)
    theta, value = _near_minimiser(_game(rows, anchor, ALPHA / variance, regulariser), goals)
    found = Estimate(theta, rows, q, influence, regulariser, weighting, scale, alpha=ALPHA / variance, path=path)
    return replace(found, game_value=value, exact=scale == 0 and np.allclose(theta, anchor.theta))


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
    if tail.w.sum() >= rows.n * (1 - 1e-12) or not len(tail.y):
        return Game(rows.holding(rows.sample()) if rows.is_small else rows, rows.n, q, alpha, regulariser)
    tail_q, tail_xy = tail.moments()
    return Game(rows.holding(tail), rows.n, q, alpha, regulariser, (rows.n * q - tail_q, rows.n * xy - tail_xy))


def _near_minimiser(game: Game, fits: Array) -> tuple[Array, float]:
    """fits[0], drawn toward the anchor fits[1] until it does nearly as well in the game; and its value."""
    dimension = np.trace(solve(game.gram + np.diag(game.regulariser.curvature), game.gram))
    leeway = LEEWAY * ALPHA / game.alpha * dimension / game.n
    theta, value = fits[0], game.value(fits[0], fits[1:])
    limit = leeway + (game.value(fits[1], fits) if value > leeway else 0)
    for share in (0.25, 0.5, 0.75, 1):
        if value > limit:
            theta = fits[0] + share * (fits[1] - fits[0])
            value = game.value(theta, fits)
    return theta, value


def _wide(design: Design, settings: Settings) -> Estimate:
    """With too few rows for a high-breakdown start: screen the residuals of a penalised Huber fit, on the scale
    of its held-out residuals. Then fit the mean of the rows kept."""
    pilot = robust_path(design, Huber(), settings.regulariser(design))
    screen = Screen(pilot.theta, pilot.scale)
    screen = screen if settings.keep_all else closed(design, screen)
    rows = design.view(screen.apply)
    anchor = Anchor.fit(rows, screen.theta, 1.5)
    clip = max(anchor.clip, 3 * pilot.scale)

    def clipped(block: Block) -> Block:
        r = block.residuals(screen.theta)
        return block._replace(y=block.y - r + np.clip(r, -clip, clip))

    tamed = rows.view(clipped)
    regulariser, path = choose_lambda(tamed, settings)
    q, xy = tamed.moments
    theta, alpha = regulariser.step(q, xy, np.zeros(design.p)), ALPHA / pilot.scale**2
    value = Game(rows, rows.n, q, alpha, regulariser).value(theta, regulariser.step(q, 0 * xy, screen.theta)[None])
    influence = Influence(q, lambda _, r: np.clip(r, -clip, clip)[None])
    weighting = Weighting(clip, Huber(1), screen=screen)
    return Estimate(
        theta, rows, q, influence, regulariser, weighting, pilot.scale, alpha=alpha, game_value=value, path=path
    )
