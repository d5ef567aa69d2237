"""The min-max truncated estimator: the paper's game at a given α, or our default, which needs no α."""

from dataclasses import replace
from functools import partial

import numpy as np

from robreg.design.block import Block, CrossProducts
from robreg.design.problem import Problem
from robreg.estimators import ON_THE_FIT, Estimate, Influence
from robreg.estimators.cross_validation import cross_validated
from robreg.estimators.irls import stages
from robreg.estimators.least_squares import least_squares
from robreg.estimators.outlier_rule import OutlierRule, Verdict, Window, inside
from robreg.estimators.screen import kept_by, screen
from robreg.estimators.screen.sample import Pilot, has_few_rows, mm_pilot, penalised_pilot
from robreg.estimators.truncated.game import ALPHA, Game, Noise, within_tolerance
from robreg.estimators.truncated.shrinkage import Shrunk, WinsorisedFit, shrunk, winsorised_fit
from robreg.numerics.linalg import outer
from robreg.numerics.losses import Cauchy, Huber
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import catoni_level, mad_scale
from robreg.types import Array


def truncated(
    problem: Problem,
    alpha: float | None = None,
    keep_all: bool = False,
    verdict: Verdict | None = None,
) -> Estimate:
    """`verdict` is that of a screen that has been made already."""
    verdict = Verdict() if keep_all else verdict
    guide = (wide if has_few_rows(problem) else default)(problem, verdict)
    if alpha is None:
        return guide
    regulariser = problem.regulariser.at(guide.regulariser.lam)
    return play(problem, alpha, regulariser, guide).with_details(lambda_path=guide.details.get("lambda_path"))


# The default: screen, min-max, then shrinkage within the paper's tolerance. docs/truncated.md explains it.

GREAT_LEVERAGE = 0.05
LEAST_SAY = 1e-9  # keeps a direction that only remote rows have where it is


def default(problem: Problem, verdict: Verdict | None) -> Estimate:
    verdict = verdict or screen(problem, mm_pilot)
    rows, of_all_rows = _kept_rows(problem, verdict.windows) if verdict.errors else (problem, None)
    winsorised = winsorised_fit(rows)
    zero = ON_THE_FIT * problem.zero_tolerance
    exact = winsorised.variance <= zero**2
    rounding = Noise(winsorised.variance, winsorised.variance)
    fit = (
        Shrunk(winsorised.least_squares, Influence.of_squares(rows.gram), 1, rounding)
        if exact
        else shrunk(rows, winsorised)
    )

    # The risk is a constant plus ‖· − θ‖² in the norm of Q, so penalties and constraints come down to one step.
    clipped = rows.view(partial(_with_clipped_noise, theta=fit.theta, clip=winsorised.clip, risk=fit.relative_risk))
    _, regulariser, path = cross_validated(clipped if problem.penalty.lam is None else rows)
    fits = np.array([fit.theta, winsorised.theta, winsorised.least_squares])
    if regulariser:
        fits = regulariser.step(rows.gram, np.zeros_like(fits), fits)
    shift = fits[1] - winsorised.theta
    noise = Noise(*(float(max(each, winsorised.variance) + shift @ (rows.gram @ shift)) for each in fit.noise))
    game = _game(rows, winsorised, regulariser, noise.alpha)
    rivals = np.vstack([fits[1:], *_without_remote_rows(rows, winsorised, regulariser)])
    theta, value = within_tolerance(game, fits[0], rivals, noise.mean * problem.p / rows.n)
    exact = exact and np.allclose(theta, fit.theta)

    influence = replace(_influence(fit, theta - fits[0], regulariser), inflation=verdict.inflation)
    rule = OutlierRule(max(winsorised.clip, zero), Huber(1.0), verdict.windows, verdict.doubtful_windows)
    scale = _scale(rows, theta, winsorised, exact)
    estimate = Estimate(theta, rows, rows.gram, influence, regulariser, rule, scale, exact, verdict)
    is_comparable = not regulariser and not problem.columns.absorbed
    return estimate.with_details(
        lambda_path=path,
        truncation={"alpha": game.alpha, "game_value": value},
        least_squares=of_all_rows.xx.solve(of_all_rows.xy) if of_all_rows and is_comparable else None,
    )


def _influence(fit: Shrunk, moved: Array, regulariser: Regulariser) -> Influence:
    """The game aims at a target of its own, so the errors take in however far it has `moved` the answer."""
    squared_bias = outer(moved) if moved.any() else None
    influence = replace(fit.influence, allows_for_skew=True, squared_bias=squared_bias)
    return influence.at(fit.theta) if regulariser else influence


def _kept_rows(problem: Problem, windows: tuple[Window, ...]) -> tuple[Problem, CrossProducts]:
    """And the cross products of all the rows, from the same pass."""

    def summarise(block: Block) -> tuple[CrossProducts, CrossProducts]:
        kept = inside(windows, block)
        return block.weighted(kept).cross_products(), block.take(~kept).cross_products()

    kept, aside = problem.reduce(summarise)
    every = CrossProducts(kept.xx + aside.xx, kept.xy + aside.xy, problem.n)
    return kept_by(problem, windows).with_cross_products(kept), every


def _with_clipped_noise(block: Block, theta: Array, clip: float, risk: float) -> Block:
    """Rows whose least-squares fit is about as noisy as θ, so that cross-validation shrinks it rightly."""
    r = block.residuals(theta)
    return block._replace(y=block.x.times(theta)).shifted(np.clip(r, -clip, clip) * np.sqrt(min(risk, 1)))


def _scale(rows: Problem, theta: Array, winsorised: WinsorisedFit, exact: bool) -> float:
    """A robust size of the residuals, but no more than their root mean square."""
    sample = rows.sample()
    return 0.0 if exact else min(mad_scale(sample.residuals(theta), sample.counts) or np.inf, winsorised.variance**0.5)


def _without_remote_rows(rows: Problem, winsorised: WinsorisedFit, regulariser: Regulariser) -> list[Array]:
    """Least squares without any rows of great leverage. In the norm of Q, this challenger is too far to be found."""
    q, xy = rows.moments
    leverages = winsorised.tail.leverages(q) / rows.n
    is_remote = leverages > max(GREAT_LEVERAGE, 3 * rows.p / rows.n)
    if not is_remote.any():
        return []
    remote = winsorised.tail.take(is_remote).cross_products()
    others = q - remote.xx / rows.n
    score = xy - remote.xy / rows.n - others @ winsorised.theta
    return [regulariser.step(others + q * LEAST_SAY, score, winsorised.theta)]


def _game(rows: Problem, winsorised: WinsorisedFit, regulariser: Regulariser, alpha: float) -> Game:
    """ψ is linear on the bulk of a large table, so only the tail is played row by row."""
    q, xy = rows.moments
    if rows.is_small or not len(winsorised.tail.y):
        return Game(rows, rows.n, q, alpha, regulariser)
    tail = winsorised.tail.cross_products()
    bulk = q * rows.n - tail.xx, rows.n * xy - tail.xy
    return Game(rows.with_block(winsorised.tail), rows.n, q, alpha, regulariser, bulk)


# The default under a penalty, with too few rows for least squares to start from.

CLIPPED_ROWS = 1.5  # so few rows a column cannot spare more of the mean
LEAST_CLIP = 3  # scales


def wide(problem: Problem, verdict: Verdict | None) -> Estimate:
    """Penalised least squares on the rows kept, with the largest residuals from the pilot clipped."""
    pilots = []

    def pilot_of(rows: Problem) -> Pilot:
        pilots.append(penalised_pilot(rows))
        return pilots[-1]

    verdict = verdict or screen(problem, pilot_of)
    rows = kept_by(problem, verdict.windows)
    pilot = pilots[-1] if pilots else pilot_of(rows)
    sample = rows.sample()
    r = sample.residuals(pilot.theta)
    clip = max(catoni_level(r, sample.counts, sample.counts @ (r * r), CLIPPED_ROWS), LEAST_CLIP * pilot.scale)

    clipped = rows.view(partial(_clipped, theta=pilot.theta, clip=clip))
    rule = OutlierRule(clip, Huber(1.0), verdict.windows, verdict.doubtful_windows)
    carried = [pilot.theta, *(window.theta for window in rule.windows + rule.doubts)]
    fit = least_squares(clipped, carried)
    start = pilot.theta
    if fit.subspace:
        rows = fit.subspace.problem(rows)
        rule = rule.mapped(fit.subspace.narrowed)
        start = fit.subspace.narrowed(start)
    sample = rows.sample()
    clipped_variance = sample.counts @ np.square(np.clip(sample.residuals(fit.theta), -clip, clip)) / sample.n
    variance = float(max(pilot.scale**2, clipped_variance))
    game = Game(rows, rows.n, fit.gram, ALPHA / variance, fit.regulariser)
    rival = fit.regulariser.step(fit.gram, np.zeros(rows.p), start)
    theta, value = within_tolerance(game, fit.theta, rival[None], variance * min(rows.p / rows.n, 1))
    influence = Influence(fit.gram, lambda _, r: np.clip(r, -clip, clip))
    estimate = replace(fit, theta=theta, rows=rows, influence=influence, rule=rule, scale=pilot.scale, verdict=verdict)
    return estimate.with_details(truncation={"alpha": game.alpha, "game_value": value})


def _clipped(block: Block, theta: Array, clip: float) -> Block:
    r = block.residuals(theta)
    return block.shifted(np.clip(r, -clip, clip) - r)


# --alpha: the paper's estimator itself, on all rows.


def play(problem: Problem, alpha: float, regulariser: Regulariser, guide: Estimate) -> Estimate:
    """The search sets out from between the default's fit, `guide`, and least squares."""
    q, xy = problem.moments
    plain = regulariser.step(q, xy, np.zeros(problem.p))
    rough = (
        regulariser.step(q, np.zeros(problem.p), mm_pilot(problem).theta) if problem.n > 2 * problem.p else guide.theta
    )
    shares = np.array([0, 0.03, 0.15, 0.4, 0.7, 0.9, 1])[:, None]
    candidates = np.vstack([guide.theta + shares * (plain - guide.theta), rough])
    scale = max(guide.scale or 0, problem.zero_tolerance)
    for rows, precision in stages(problem, small_tolerance=0.02, large_tolerance=1):
        noise = min(scale**2, 1 / alpha) * problem.p / rows.n
        game = Game(rows, rows.n, rows.gram, alpha, regulariser)
        tolerance = max(precision * noise, problem.zero_tolerance**2)
        theta, value = game.minimise(candidates, tolerance, starts=len(candidates) if rows.rows <= 500 else 1)
        candidates = np.array([theta, guide.theta, plain])
    # The challengers stand about √V away, so a residual counts until 2α·r·√V reaches 1.
    clip = max(1 / (2 * alpha * np.sqrt(value + noise)), scale)
    influence = Influence(q, lambda _, r: np.clip(r, -clip, clip), squared_bias=q.inverse * (value / problem.p))
    rule = OutlierRule(max(alpha**-0.5, 2 * scale), Cauchy(0.88))  # a tenth where ψ(αr²) is a tenth of αr²
    estimate = Estimate(theta, problem, q, influence, regulariser, rule, scale)
    return estimate.with_details(truncation={"alpha": float(alpha), "game_value": value})
