"""Quantile regression: the exact minimiser of the mean check loss plus the penalty."""

from functools import partial
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.draws import draws
from robreg.design.penalty import Penalty
from robreg.design.problem import Problem
from robreg.errors import FitError
from robreg.estimators.cross_validation import robustly_cross_validated
from robreg.estimators.estimate import ON_THE_FIT, Estimate
from robreg.estimators.interior import Programme, minimise_check_loss
from robreg.estimators.irls import irls
from robreg.estimators.narrowing import narrowly
from robreg.estimators.quantile_density import described
from robreg.numerics.linalg import COLLINEAR
from robreg.numerics.losses import Huber
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import nonzero_mad_scale, quantiles

DIRECT_ROWS = 2000  # so many are solved at once
LEAST_BAND_ROWS = 1000
MOST_BAND_CELLS = 4 * 10**6  # only heavy ties fill more
MOST_BANDS = 50
MOST_CROSSINGS = 0.2  # of a band's rows; beyond that, it was too narrow
FAR = 1e3  # scales. How far a row lies on its side changes nothing, and a wild one would swamp the solver's tolerance


class _Band(NamedTuple):
    """Some rows, and sums that stand for the others."""

    rows: Block
    x: Array
    y: Array


def quantile(problem: Problem, tau: float = 0.5) -> Estimate:
    regulariser = problem.regulariser
    path = None
    if problem.penalty.lam is None:
        choice = robustly_cross_validated(problem, Huber(0.5, 2 * tau - 1), regulariser)
        to_check_loss = 1 / (2 * choice.scale)  # at scale s, the smooth loss is 4ks times the check loss
        regulariser = regulariser.at(choice.lam * to_check_loss)
        path = choice.path.scaled(to_check_loss)
    if problem.penalty.shape == "wide":
        scores = partial(_dual_scores, tau=tau)
        estimate = narrowly(partial(quantile, tau=tau), problem, regulariser, scores=scores)
        return estimate.with_details(lambda_path=path)
    sample = problem.sample(DIRECT_ROWS)
    theta = _solved_clipped(sample, tau, regulariser)
    if not problem.is_small or sample.n != problem.n:
        theta = _from_band(problem, tau, regulariser, theta)
    estimate = described(problem, tau, regulariser, theta).with_details(tau=tau, lambda_path=path)
    if regulariser.lam and problem.has_unpenalised_fit:
        return estimate.with_influence_of(quantile(problem.under(Penalty()), tau))
    return estimate


def _dual_scores(estimate: Estimate, rows: Block, tau: float) -> Array:
    """Half the slope of the check loss at each row. For the rows on the fit, only the dual programme can tell it:
    max Σ a·y over τ − 1 ≤ a ≤ τ, with |mean(a·x)| at most each column's cost."""
    from scipy.optimize import linprog

    scale = nonzero_mad_scale(rows.scaled_y, rows.counts) or 1.0
    r = rows.residuals(estimate.theta)
    y = rows.moves(estimate.theta) + np.clip(r, -scale, scale)
    x = rows.x.scaled(rows.scaled(rows.counts)).dense().T
    reach = rows.n * estimate.regulariser.cost
    dual = linprog(-rows.counts * y / scale, np.vstack([x, -x]), np.r_[reach, reach], bounds=(tau - 1, tau))
    if not dual.success:
        raise FitError("The quantile fit did not converge. Try a larger --lambda.")
    scores: Array = dual.x / 2
    return scores


def _solved_clipped(rows: Block, tau: float, regulariser: Regulariser) -> Array:
    """With the responses clipped, ever farther out until the clipped rows are still on their sides."""
    y = rows.scaled_y
    reach = FAR * (nonzero_mad_scale(y, rows.counts) or 1.0)
    while True:
        clipped = rows._replace(y=rows.unscaled(np.clip(y, -reach, reach)))
        theta = _solved(
            _Band(clipped, np.zeros((0, rows.x.width)), np.zeros(0)), tau, regulariser, rows.n, np.zeros(rows.x.width)
        )
        on_its_side = clipped.residuals(theta) * np.sign(y) > 1e-6 * reach
        if on_its_side[np.abs(y) > reach].all():
            return theta
        reach *= FAR


def _solved(band: _Band, tau: float, regulariser: Regulariser, n: float, start: Array) -> Array:
    """For rows in memory that stand for n. An l1 penalty is a pair of rows for each coefficient."""
    rows = band.rows
    penalised = regulariser.cost > 0
    penalty_rows = (np.flatnonzero(penalised)[:, None] == np.arange(len(start))) * n * regulariser.cost
    x = Programme(rows.x.scaled(rows.scaled(rows.counts)), np.vstack([band.x, penalty_rows, -penalty_rows]))
    y = np.r_[rows.scaled_y * rows.counts, band.y, np.zeros(2 * len(penalty_rows))]
    theta = minimise_check_loss(x, y, tau, n * regulariser.curvature, start)
    effect = np.abs(theta) * np.sqrt(rows.gram().diagonal() / rows.n)
    return np.where(penalised & (effect < 1e-8 * np.median(np.abs(rows.scaled_y))), 0, theta)


def _from_band(problem: Problem, tau: float, regulariser: Regulariser, theta: Array) -> Array:
    """Portnoy and Koenker's shortcut. Near the solution, the rows clearly above it can be summed into one row, and
    so can those below; the answer is exact once none of them has crossed."""
    sample = problem.sample()
    share = min(max(1.5 * np.sqrt(problem.p / problem.rows), LEAST_BAND_ROWS / problem.rows), 1)
    for widening in (4, 1):  # a smooth fit gets near enough that a narrow band will do
        width = _half_width(sample, theta, widening * share)
        if width > problem.zero_tolerance:
            shifted = problem.view(partial(Block.shifted, change=width * (2 * tau - 1)))
            smooth = regulariser.at(4 * width * regulariser.lam)
            theta = irls(shifted, Huber(1, 2 * tau - 1), theta, width, smooth, tolerance=4 * widening**2).theta
    centre = theta
    strays = np.zeros(0, int)  # rows outside the band that have crossed
    for _ in range(MOST_BANDS):
        width = max(_half_width(sample, centre, share), ON_THE_FIT * problem.zero_tolerance)
        cells = (
            problem.rows * sample.nbytes / len(sample.y) / 8 * float(np.mean(np.abs(sample.residuals(centre)) <= width))
        )
        band = _band(problem, centre, width, strays, rate=min(1, MOST_BAND_CELLS / (cells + 1)))
        theta = _solved(band, tau, regulariser, problem.n, theta)
        strays = np.union1d(strays, band.rows.row[np.abs(band.rows.residuals(centre)) > width])
        fits = np.array([centre, theta])
        count, rows = problem.reduce(
            partial(_crossed, fits=fits, width=width, known=strays, zero=problem.zero_tolerance)
        )
        if not count:
            return theta
        if count > MOST_CROSSINGS * share * problem.rows:
            share *= 2
            theta = centre
        else:
            strays = np.concatenate([strays, *rows])
    raise FitError("The quantile fit did not converge.")


def _half_width(sample: Block, theta: Array, share: float) -> float:
    """Of the band around θ that holds about this share of the rows, measured on at least 30 of the sample's."""
    measured = min(max(share, 30 / sample.n), 1)
    (width,) = quantiles(np.abs(sample.residuals(theta)), sample.counts, np.array([measured]))
    return float(width * share / measured)


def _band(problem: Problem, centre: Array, width: float, strays: Array, rate: float) -> _Band:
    """The rows within `width` of the centre and the strays, then one row for all above and one for all below."""
    seed = problem.seed

    def split(block: Block) -> tuple[list[Block], Array, Array]:
        r = block.residuals(centre)
        near = (np.abs(r) <= width) | np.isin(block.row, strays)
        sides = np.array([r > 0, r < 0]) & ~near
        band = block.take(near & (block.counts > 0))
        if rate < 1:
            band = band.take(draws(band.row, seed, 1) < rate).weighted(np.array(1 / rate))
        return [band], block.total(sides), sides @ (block.counts * np.clip(r, -FAR * width, FAR * width))

    bands, x, r = problem.reduce(split)
    band = Block.join(bands)
    if len(null := band.gram().null_space()):  # a level may have no row in the band
        free = np.cos(np.arange(len(null))) @ null
        needed = problem.collect(lambda block: np.abs(block.x.times(free)) > COLLINEAR * np.abs(free).max()).row
        if not np.isin(needed, strays).all():
            return _band(problem, centre, width, np.union1d(strays, needed), rate)
    return _Band(band, x, x @ centre + r)


def _crossed(block: Block, fits: Array, width: float, known: Array, zero: float) -> tuple[int, list[Array]]:
    """How many rows outside the band changed sides between two fits, and the numbers of some."""
    before, after = block.residuals(fits)
    rows = block.row[(np.abs(before) > width) & (after * np.sign(before) < -zero) & (block.counts > 0)]
    rows = rows[~np.isin(rows, known)]
    return len(rows), [rows[: len(block.y) // 10 + 100]]
