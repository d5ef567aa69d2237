"""The choice of λ by cross-validation along a path."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block, counts_in_fold, folds
from robreg.design.design import Design
from robreg.estimators.estimate import Settings
from robreg.estimators.irls import irls
from robreg.numerics.lasso import minimise_l1
from robreg.numerics.linalg import gram, solve
from robreg.numerics.losses import Loss
from robreg.numerics.region import Region
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import mad_scale, nonzero_mad_scale, quantile

Path = tuple[Array, Array]  # each λ tried, and its held-out loss


def choose_lambda(design: Design, settings: Settings) -> tuple[Regulariser, Path | None]:
    """The regulariser for least squares, with the path tried if λ was to be chosen. One pass gives each fold's
    Gram matrix, and every fit and score follows from those."""
    if settings.lam is not None:
        return settings.regulariser(design), None
    count, seed = 10 if design.n * design.p < 10**5 and design.p < 200 else 5, design.seed

    def by_fold(block: Block) -> tuple[Array, Array, Array, Array]:
        if block.counts.max(initial=0) > 1:
            parts = (block._replace(counts=w).take(w > 0) for w in counts_in_fold(block, seed, count))
        else:
            fold = folds(block.row, seed, count)
            parts = (block.take(fold == k) for k in range(count))
        sums = zip(
            *((*part.moments(), part.counts @ np.square(part.y), part.counts.sum()) for part in parts), strict=True
        )
        xx, xy, yy, n = map(np.array, sums)
        return xx, xy, yy, n

    xx, xy, yy, n = design.reduce(by_fold)
    all_xx, all_xy, all_n = xx.sum(0), xy.sum(0), n.sum()
    moments = design.remember((all_xx, all_xy), all_n)
    regulariser = settings.regulariser(design)
    lams = _grid(*moments, regulariser, all_n, 40 if regulariser.l1 else 100)
    losses = np.zeros(len(lams))
    for k in np.flatnonzero((n > 0) & (n < all_n)):
        h, b = (all_xx - xx[k]) / (all_n - n[k]), (all_xy - xy[k]) / (all_n - n[k])
        fits = (_lasso_path if regulariser.l1 else _ridge_path)(h, b, regulariser.sizes, lams)
        losses += yy[k] - 2 * fits @ xy[k] + (fits @ xx[k] * fits).sum(1)
    return regulariser.at(float(lams[losses.argmin()])), (lams, losses / all_n)


def profiled(h: Array, b: Array, sizes: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
    """The problem in the penalised coefficients alone, scaled by their sizes; and the way back, for rows of them."""
    held, free = np.flatnonzero(sizes), np.flatnonzero(sizes == 0)
    cross = h[free[:, None], held] / sizes[held]
    pushed = solve(h[free[:, None], free], np.c_[cross, b[free]])

    def restored(fits: Array) -> Array:
        theta = np.empty((len(fits), len(b)))
        theta[:, held], theta[:, free] = fits / sizes[held], pushed[:, -1] - fits @ pushed[:, :-1].T
        return theta

    reduced = h[held[:, None], held] / np.outer(sizes[held], sizes[held]) - cross.T @ pushed[:, :-1]
    return reduced, b[held] / sizes[held] - cross.T @ pushed[:, -1], restored


def _grid(h: Array, b: Array, regulariser: Regulariser, n: float, count: int) -> Array:
    """From a λ that leaves next to nothing of the fit down to one that changes next to nothing."""
    reduced, pull, _ = profiled(h, b, regulariser.sizes)
    if regulariser.l1:
        top = 2 * np.abs(pull).max(initial=0) or 1.0
        return top * np.geomspace(1, 1e-4 if n > len(b) else 1e-2, count)
    sizes = reduced.diagonal()[reduced.diagonal() > 0]
    top, bottom = (sizes.sum(), sizes.min()) if len(sizes) else (1.0, 1.0)
    return np.geomspace(100 * top, max(1e-4 * bottom / n, 1e-13 * top), count)


def _ridge_path(h: Array, b: Array, sizes: Array, lams: Array) -> Array:
    reduced, pull, restored = profiled(h, b, sizes)
    values, vectors = np.linalg.eigh(reduced)
    return restored(pull @ vectors / (np.maximum(values, 0) + lams[:, None]) @ vectors.T)


def _lasso_path(h: Array, b: Array, sizes: Array, lams: Array) -> Array:
    """While the signs stay as they are, the fit is a straight line in λ, so only a change of sign needs a solve."""
    fits, theta, done = np.zeros((len(lams), len(b))), np.zeros(len(b)), 0
    while done < len(lams):
        theta = minimise_l1(h, b, lams[done] * sizes, theta)
        active, signs = np.flatnonzero((theta != 0) | (sizes == 0)), np.sign(theta) * (sizes > 0)
        slope = np.zeros(len(b))
        slope[active] = solve(h[active[:, None], active], (signs * sizes / 2)[active])
        fits[done:] = line = theta + (lams[done] - lams[done:, None]) * slope
        pulled = np.abs(b - line @ h) > lams[done:, None] * sizes / 2
        pulled[:, active] = line[:, active] * signs[active] < 0
        done += 1 + int(np.append(pulled[1:].any(1), True).argmax())
        theta = fits[done - 1].copy()
    return fits


class RobustChoice(NamedTuple):
    lam: float
    theta: Array
    scale: float  # of the held-out residuals
    path: Path


def robust_path(design: Design, loss: Loss, regulariser: Regulariser) -> RobustChoice:
    """For a robust loss, which also scores the held-out rows so that gross errors cannot decide. It runs on a
    sample, and carries λ over to all rows by its rate: 1/n for l2, 1/√n for l1."""
    sample, regulariser = design.sample(4000), replace(regulariser, region=Region())
    dealt, n = counts_in_fold(sample, design.seed, 5), sample.counts.sum()
    fold, position = np.nonzero(dealt)
    sample = sample.take(position)._replace(counts=dealt[fold, position])
    trains = {k: design.holding(sample.take(fold != k)) for k in np.unique(fold) if (fold != k).any()}
    origin = np.zeros(design.p)
    origin[: design.intercept] = quantile(sample.y / sample.sqrt_weight, sample.counts)
    r = sample.residuals(origin)
    scale = nonzero_mad_scale(r, sample.counts) or design.zero_tolerance
    floor, pull = 1e-4 * scale, (sample.counts * r * loss.weight(r / scale)) @ sample.x / n
    lams = _grid(gram(sample.x, sample.counts) / n, pull, regulariser, n, 22 if regulariser.l1 else 26)

    fits, held_out, scales, losses = dict.fromkeys(trains, origin), [], [], np.zeros(0)
    for lam in lams:
        r = r.copy()
        for k, train in trains.items():
            fits[k] = irls(train, loss, fits[k], scale, regulariser.at(lam), tolerance=0.1).theta
            r[fold == k] = sample.residuals(fits[k])[fold == k]
        held_out.append(r)
        scales.append(scale)
        scale = max(min(scale, mad_scale(r, sample.counts)), floor)
        losses = 2 * scale**2 * loss.rho(np.array(held_out) / scale) @ sample.counts / n
        if len(losses) - losses.argmin() > 5 and losses.argmin() > 2:
            break
    best = int(losses.argmin())
    fit = irls(design.holding(sample), loss, origin, scales[best], regulariser.at(lams[best]), tolerance=0.1)
    rate = min(n / design.n, 1) ** (0.5 if regulariser.l1 else 1)
    return RobustChoice(float(lams[best] * rate), fit.theta, scales[best], (lams[: len(losses)] * rate, losses))
