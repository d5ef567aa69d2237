"""Quantile regression: the exact minimiser of the mean check loss plus the penalty."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block, draws
from robreg.design.design import Design
from robreg.errors import FitError
from robreg.estimators.estimate import Estimate, Influence, Settings, has_unpenalised_fit
from robreg.estimators.irls import irls
from robreg.estimators.paths import robust_path
from robreg.estimators.weighting import Weighting
from robreg.numerics.interior import minimise_check_loss
from robreg.numerics.linalg import gram
from robreg.numerics.losses import Huber, check_loss
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import gaussian_quantile, log_spread_slopes, mad_scale, nonzero_mad_scale, quantiles

MOST_CELLS = 4 * 10**6  # in a band; only heavy ties fill more
FAR = 1e3  # typical sizes


def quantile(design: Design, settings: Settings) -> Estimate:
    tau, regulariser, path = settings.tau, settings.regulariser(design), None
    if settings.lam is None:
        # At scale s, the smooth loss is 4ks times the check loss.
        choice = robust_path(design, Huber(0.5, 2 * tau - 1), regulariser)
        regulariser = regulariser.at(choice.lam / (2 * choice.scale))
        path = (choice.path[0] / (2 * choice.scale), choice.path[1] / (2 * choice.scale))
    sample = design.sample(2000)
    theta = _solved_clipped(sample, tau, regulariser)
    if not design.is_small or sample.counts.sum() != design.n:
        theta = _from_band(design, tau, regulariser, theta)
    estimate = replace(_described(design, tau, regulariser, theta), path=path)
    if not (regulariser.lam and has_unpenalised_fit(design)):
        return estimate
    return estimate.inferred_from(quantile(design, Settings(tau=tau)))


def _solved_clipped(rows: Block, tau: float, regulariser: Regulariser) -> Array:
    """How far a row lies on its side changes nothing, and a wild one would swamp the solver's tolerance. So the
    responses are clipped, ever farther out until those rows are still on their sides."""
    reach = FAR * (nonzero_mad_scale(rows.y, rows.counts) or 1.0)
    while True:
        clipped = rows._replace(y=np.clip(rows.y, -reach, reach))
        theta = _solved(clipped, tau, regulariser, rows.counts.sum(), np.zeros(rows.x.shape[1]))
        if (clipped.residuals(theta) * np.sign(rows.y) > 1e-6 * reach)[np.abs(rows.y) > reach].all():
            return theta
        reach *= FAR


def _solved(rows: Block, tau: float, regulariser: Regulariser, n: float, start: Array) -> Array:
    """For rows in memory that stand for n. An l1 penalty is a pair of rows for each coefficient."""
    held = np.diag(n * regulariser.cost)[regulariser.cost > 0]
    x = np.vstack([rows.x * rows.counts[:, None], held, -held])
    y = np.r_[rows.y * rows.counts, np.zeros(2 * len(held))]
    theta = minimise_check_loss(np.asfortranarray(x), y, tau, n * regulariser.curvature, start)
    size = np.abs(theta) * np.sqrt(np.square(rows.x).mean(0))
    return np.where((regulariser.cost > 0) & (size < 1e-8 * np.median(np.abs(rows.y))), 0, theta)


def _from_band(design: Design, tau: float, regulariser: Regulariser, theta: Array) -> Array:
    """Portnoy and Koenker's shortcut. Near the solution, the rows clearly above it can be summed into one row, and
    so can those below; the answer is exact once none of them has crossed."""
    sample, n = design.sample(), design.n
    share = min(max(1.5 * np.sqrt(design.p / design.rows), 1000 / design.rows), 1)
    for widening in (4, 1):  # a smooth fit gets near enough that a narrow band will do
        width = _half_width(sample, theta, widening * share / 2)
        if width > design.zero_tolerance:
            shifted = design.view(lambda b, by=width * (2 * tau - 1): b._replace(y=b.y + by))  # type: ignore[misc]
            smooth = regulariser.at(4 * width * regulariser.lam)
            theta = irls(shifted, Huber(1, 2 * tau - 1), theta, width, smooth, tolerance=4 * widening**2).theta
    centre, strays = theta, np.zeros(0, int)
    for _ in range(50):
        width = max(_half_width(sample, centre, share / 2), 100 * design.zero_tolerance)
        crowd = design.rows * design.p * float(np.mean(np.abs(sample.residuals(centre)) <= width))
        theta = _solved(
            _band(design, centre, width, strays, min(1, MOST_CELLS / (crowd + 1))), tau, regulariser, n, theta
        )
        count, rows = design.reduce(_crossings(centre, theta, width, strays, design.zero_tolerance))
        if not count:
            return theta
        if count > 0.2 * share * design.rows:
            share, theta = 2 * share, centre
        else:
            strays = np.concatenate([strays, *rows])
    raise FitError("The quantile fit did not converge.")


def _half_width(sample: Block, theta: Array, share: float) -> float:
    """Of the band around θ that holds about 2·share of the rows."""
    size = np.abs(sample.residuals(theta))
    level = max(2 * share, 30 / sample.counts.sum())
    return float(quantiles(size, sample.counts, np.array([min(level, 1)]))[0] * 2 * share / min(level, 1))


def _band(design: Design, centre: Array, width: float, strays: Array, rate: float) -> Block:
    """The rows within `width` of the centre and the strays, then one row for all above and one for all below."""
    seed = design.seed

    def split(block: Block) -> tuple[list[Block], Array, Array]:
        r = block.residuals(centre)
        near = (np.abs(r) <= width) | np.isin(block.row, strays)
        sides = np.array([r > 0, r < 0]) * (block.counts * ~near)
        band = block.take(near & (block.counts > 0))
        if rate < 1:
            band = band.take(draws(band.row, seed, 1) < rate).weighted(np.array(1 / rate))
        # How far a row lies on its side changes nothing, and a wild one would swamp the solver's tolerance.
        return [band], sides @ block.x, sides @ np.clip(r, -1e3 * width, 1e3 * width)

    bands, x, r = design.reduce(split)
    return Block.join([*bands, Block.of(x, x @ centre + r)])


def _crossings(
    centre: Array, theta: Array, width: float, strays: Array, tiny: float
) -> Callable[[Block], tuple[int, list[Array]]]:
    def crossed(block: Block) -> tuple[int, list[Array]]:
        before, after = block.residuals(np.array([centre, theta]))
        rows = block.row[(np.abs(before) > width) & (after * np.sign(before) < -tiny) & (block.counts > 0)]
        rows = rows[~np.isin(rows, strays)]
        return len(rows), [rows[: len(block.y) // 10 + 100]]

    return crossed


def _described(design: Design, tau: float, regulariser: Regulariser, theta: Array) -> Estimate:
    """The curvature is Powell's kernel estimate of the density at the fit, with Hall and Sheather's bandwidth. The
    kernel is wider where the noise is, and leans on an even density as far as its rows are few."""
    sample, n, z, tiny = design.sample(), design.n, gaussian_quantile(tau), 100 * design.zero_tolerance
    r = sample.residuals(theta)
    off = np.abs(r) > tiny  # the fit passes through at least p rows, which say nothing of the density
    rest = sample.take(off | (off.sum() < (len(r) - design.p) / 2))
    gamma = log_spread_slopes(rest.x, rest.counts, rest.residuals(theta), tiny)
    low, high = np.quantile(rest.x @ gamma, [0, 1])

    def spread(block: Block) -> Array:
        factor: Array = np.exp(np.clip(block.x @ gamma, low, high) - low)
        return factor

    share = min((1.96**2 * 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / n) ** (1 / 3), tau, 1 - tau)
    share = min(max(2 * share, 5 / n), 1)
    width = max(float(quantiles(np.abs(rest.residuals(theta)) / spread(rest), rest.counts, np.array([share]))[0]), tiny)
    even = 5 * design.p / (5 * design.p + share * n)

    def summarise(block: Block) -> tuple[Array, Array, Array]:
        r, widths = block.residuals(theta), width * spread(block)
        on = np.abs(r) <= tiny
        near = np.where(on, share, np.abs(r) <= widths * (1 + 1e-9))
        density = (even * share + (1 - even) * near) / (2 * widths)
        return gram(block.x, block.counts * density), block.counts @ check_loss(r, tau), block.counts @ on

    hessian, objective, on_fit = design.reduce(summarise)
    hessian = hessian / n

    def scores(_: Block, r: Array) -> Array:
        return np.where(np.abs(r) <= tiny, np.sqrt(tau * (1 - tau)), tau - (r < 0))[None] / 2

    influence = Influence(hessian / 2, scores)  # halved, as the gradient and Hessian of every other loss are
    scale = mad_scale(r, sample.counts)
    weighting = Weighting(max(scale, design.zero_tolerance), Huber())
    found = Estimate(theta, design, design.gram, influence, regulariser, weighting, scale)
    found = replace(found, objective=float(objective), targets_mean=False, tail_share=min(tau, 1 - tau))
    found = replace(found, degrees=share * n / 2.5 + 1)  # the density is estimated from the rows within the kernel
    return found.as_exact() if on_fit > (n + design.p) / 2 else found
