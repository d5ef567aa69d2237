"""The influence function of a quantile fit, whose Hessian is the density of the residuals at zero.

That is Powell's kernel estimate, with Hall and Sheather's bandwidth. The kernel is wider where the noise is, and
leans on an even density as far as its rows are few.
"""

from functools import partial

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators.estimate import ON_THE_FIT, Estimate, Influence
from robreg.estimators.noise import log_spread_slopes
from robreg.estimators.outlier_rule import OutlierRule
from robreg.estimators.reliability import thin_tailed_coefficients
from robreg.numerics.gram import Gram
from robreg.numerics.losses import Huber, check_loss
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import gaussian_quantile, mad_scale, quantiles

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
