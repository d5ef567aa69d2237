"""Quantile regression: the exact minimiser of the mean check loss plus the penalty."""

from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import linprog

from robreg.design.block import Block
from robreg.design.matrix import FeatureMatrix
from robreg.design.problem import Penalty, Problem
from robreg.design.sampling import draws
from robreg.errors import FitError
from robreg.estimators import ON_THE_FIT, Estimate, Influence, thin_tailed_coefficients
from robreg.estimators.cross_validation import robustly_cross_validated
from robreg.estimators.irls import irls
from robreg.estimators.narrowing import narrowly
from robreg.estimators.noise import log_spread_slopes
from robreg.estimators.outlier_rule import OutlierRule
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import COLLINEAR
from robreg.numerics.losses import Huber, check_loss
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import gaussian_quantile, mad_scale, nonzero_mad_scale, quantiles
from robreg.types import Array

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


# The influence function of a quantile fit, whose Hessian is the density of the residuals at zero.
# That is Powell's kernel estimate, with Hall and Sheather's bandwidth. The kernel is wider where the noise is, and
# leans on an even density as far as its rows are few.

LEAST_KERNEL_ROWS = 5  # in all, and for each coefficient before an uneven density is half believed
KERNEL_ROWS_PER_DEGREE = 2.5  # of freedom: the density is only as well known as those rows allow


def kernel_share(tau: float, n: float) -> float:
    """The share of the rows that lie within Hall and Sheather's bandwidth."""
    z = gaussian_quantile(tau)
    bandwidth = (1.96**2 * 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / n) ** (1 / 3)
    return float(min(max(2 * min(bandwidth, tau, 1 - tau), LEAST_KERNEL_ROWS / n), 1))


def described(problem: Problem, tau: float, regulariser: Regulariser, theta: Array) -> Estimate:
    n = problem.n
    zero = ON_THE_FIT * problem.zero_tolerance
    sample = problem.sample()
    r = sample.residuals(theta)
    off_fit = np.abs(r) > zero  # the fit passes through at least p rows, which say nothing of the density
    rest = sample.take(off_fit) if off_fit.sum() >= (len(r) - problem.p) / 2 and off_fit.any() else sample
    gamma = log_spread_slopes(rest, rest.residuals(theta), zero)
    low, high = np.quantile(rest.moves(gamma), [0, 1])

    def spread(block: Block) -> Array:
        factor: Array = np.exp(np.clip(block.moves(gamma), low, high) - low)
        return factor

    share = kernel_share(tau, n)
    width = max(quantiles(np.abs(rest.residuals(theta)) / spread(rest), rest.counts, np.array([share]))[0], zero)
    evenness = LEAST_KERNEL_ROWS * problem.p / (LEAST_KERNEL_ROWS * problem.p + share * n)

    def summarise(block: Block) -> tuple[Gram, Array, Array]:
        r = block.residuals(theta)
        widths = width * spread(block)
        on_fit = np.abs(r) <= zero
        within = np.where(on_fit, share, np.abs(r) <= widths * (1 + 1e-9))
        density = (evenness * share + (1 - evenness) * within) / (2 * widths)
        return block.gram(density), block.counts @ check_loss(r, tau), block.counts @ on_fit

    def scores(_: Block, r: Array) -> Array:
        return np.where(np.abs(r) <= zero, np.sqrt(tau * (1 - tau)), tau - (r < 0)) / 2

    hessian, objective, rows_on_fit = problem.reduce(summarise)
    influence = Influence(
        hessian / n / 2,  # halved, as the scores and the Hessian of every other loss are
        scores,
        df=share * n / KERNEL_ROWS_PER_DEGREE + 1,
        check=partial(thin_tailed_coefficients, problem, min(tau, 1 - tau)),
    )
    scale = mad_scale(r, sample.counts)
    rule = OutlierRule(max(scale, problem.zero_tolerance), Huber())
    estimate = Estimate(theta, problem, problem.gram, influence, regulariser, rule, scale)
    estimate = estimate.with_details(objective=float(objective))
    return estimate.as_exact() if rows_on_fit > (n + problem.p) / 2 else estimate


# Quantile regression of rows in memory, by a primal-dual interior-point method.

MAX_ITERATIONS = 300
GAP_TOLERANCE = 1e-11  # of the duality gap per row, in typical residuals
FEASIBILITY_TOLERANCE = 1e-9  # the share of the start's dual infeasibility that may remain
VERTEX_STEPS = 3  # the later ones win back the digits that the Gram matrix lost
FRACTION_TO_BOUNDARY = 0.9995  # a step stops this far along the way to the nearest bound


class _Direction(NamedTuple):
    """A change of a `_Point`. That of b is −a."""

    theta: Array
    a: Array
    over: Array
    under: Array


class _Point(NamedTuple):
    """The residuals are split as y − xθ = over − under, both positive. Each row has a dual variable a ∈ (0, 1)."""

    theta: Array
    a: Array
    b: Array  # 1 − a, kept apart for its digits
    over: Array
    under: Array

    def duality_gap(self) -> float:
        return float(self.a @ self.under + self.b @ self.over)

    def step_length(self, direction: _Direction) -> float:
        """The longest, up to 1, that keeps a, b, over and under positive."""
        fastest_decrease = max(
            (direction.a / self.b).max(),
            -(direction.a / self.a).min(),
            -(direction.under / self.under).min(),
            -(direction.over / self.over).min(),
        )
        return float(FRACTION_TO_BOUNDARY / max(fastest_decrease, FRACTION_TO_BOUNDARY))

    def moved(self, direction: _Direction, length: float) -> _Point:
        return _Point(
            theta=self.theta + length * direction.theta,
            a=self.a + length * direction.a,
            b=self.b - length * direction.a,
            over=self.over + length * direction.over,
            under=self.under + length * direction.under,
        )


class Programme(NamedTuple):
    """The rows of a table, and then a few more of any pattern."""

    rows: FeatureMatrix
    more: Array

    def times(self, theta: Array) -> Array:
        return np.concatenate([self.rows.times(theta), self.more @ theta])

    def total(self, w: Array) -> Array:
        own = len(w) - len(self.more)
        return np.asarray(self.rows.total(w[:own]) + w[own:] @ self.more)

    def gram(self, w: Array, ridge: Array) -> Gram:
        own = len(w) - len(self.more)
        return self.rows.gram(w[:own]).plus_diagonal(ridge).plus_rows(self.more * np.sqrt(w[own:, None]))


def minimise_check_loss(x: Programme, y: Array, tau: float, ridge: Array, start: Array) -> Array:
    """argmin Σ check(y − xθ) + Σ ridge·θ².

    At the solution, xᵀ(a − 1 + τ) = 2·ridge·θ (dual feasibility) and a·under = (1 − a)·over = 0 (complementarity).
    """
    residuals = y - x.times(start)
    mean_residual = float(np.abs(residuals).mean())
    if mean_residual == 0 and not ridge.any():
        return start.copy()
    typical_residual = float(np.median(np.abs(residuals))) or mean_residual or 1.0
    point = _Point(
        theta=start,
        a=np.full(len(y), 1 - tau),
        b=np.full(len(y), tau),
        over=np.maximum(residuals, 0) + typical_residual,
        under=np.maximum(-residuals, 0) + typical_residual,
    )
    infeasibility = 1.0
    for _ in range(MAX_ITERATIONS):
        gap = point.duality_gap()
        if gap < GAP_TOLERANCE * typical_residual * len(y) and infeasibility < FEASIBILITY_TOLERANCE:
            return point.theta if ridge.any() else _nearest_vertex(x, y, tau, point.theta)
        direction = _mehrotra_direction(x, tau, ridge, point, gap)
        length = point.step_length(direction)
        point = point.moved(direction, length)
        infeasibility *= 1 - length
    raise FitError("The quantile fit did not converge.")


def _mehrotra_direction(x: Programme, tau: float, ridge: Array, point: _Point, gap: float) -> _Direction:
    """A predictor aims at a gap of zero. How far it gets sets the barrier parameter μ, at which the corrector aims."""
    weights = 1 / (point.under / point.a + point.over / point.b)
    gram = x.gram(weights, 2 * ridge)
    dual_residual = x.total(tau - point.b) - 2 * ridge * point.theta

    def newton(under_target: Array | float, over_target: Array | float) -> _Direction:
        """Toward a·under = under_target and b·over = over_target, by weighted least squares."""
        response = point.over - point.under + under_target / point.a - over_target / point.b
        d_theta = gram.solve(dual_residual + x.total(weights * response))
        d_a = weights * (response - x.times(d_theta))
        d_over = (over_target + point.over * d_a) / point.b - point.over
        d_under = (under_target - point.under * d_a) / point.a - point.under
        return _Direction(theta=d_theta, a=d_a, over=d_over, under=d_under)

    predictor = newton(0.0, 0.0)
    predicted_gap = point.moved(predictor, point.step_length(predictor)).duality_gap()
    mu = (predicted_gap / gap) ** 3 * gap / (2 * len(weights))
    return newton(mu - predictor.a * predictor.under, mu + predictor.a * predictor.over)


def _nearest_vertex(x: Programme, y: Array, tau: float, theta: Array) -> Array:
    """The fit through the p rows nearest to θ, if it is no worse: a unique solution is such a fit."""
    r = y - x.times(theta)
    is_near = np.zeros(len(y))
    is_near[np.argsort(np.abs(r))[: len(theta)]] = 1
    gram = x.gram(is_near, np.zeros(len(theta)))
    vertex = theta
    for _ in range(VERTEX_STEPS):
        vertex = vertex + gram.solve(x.total(is_near * (y - x.times(vertex))))
    return vertex if (check_loss(y - x.times(vertex), tau) - check_loss(r, tau)).sum() <= 0 else theta
