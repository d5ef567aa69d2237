"""The choice of λ by cross-validation."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from robreg.arrays import Array
from robreg.design.block import Block, CrossProducts
from robreg.design.design import Design
from robreg.design.draws import counts_by_fold, folds
from robreg.estimators.irls import irls
from robreg.estimators.paths import lambda_grid, lasso_path, ridge_path
from robreg.estimators.regularisation import Regularisation
from robreg.numerics.losses import Loss
from robreg.numerics.region import Region
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.scales import mad_scale, nonzero_mad_scale, quantile

FOLDS = 5
SMALL_TABLE_FOLDS = 10
ROBUST_ROWS = 4000  # a robust loss is cross-validated on a sample of these
PATIENCE = 5  # its path ends when so many values of λ have brought no gain


class LambdaPath(Struct, forbid_unknown_fields=True):
    """Each λ tried, and its held-out loss."""

    lambdas: list[float]
    losses: list[float]

    def scaled(self, factor: float) -> "LambdaPath":
        return LambdaPath([factor * lam for lam in self.lambdas], [factor * loss for loss in self.losses])


class Choice(NamedTuple):
    design: Design  # the same, knowing its cross products
    regulariser: Regulariser
    path: LambdaPath | None


class RobustChoice(NamedTuple):
    lam: float
    theta: Array
    scale: float  # of the held-out residuals
    path: LambdaPath


class _FoldSums(NamedTuple):
    """With one entry for each fold."""

    xx: Array
    xy: Array
    yy: Array
    n: Array


def cross_validated(design: Design, regularisation: Regularisation) -> Choice:
    """For least squares. One pass gives each fold's Gram matrix, and every fit and score follows from those."""
    if regularisation.lam is not None:
        return Choice(design, regularisation.regulariser(design), None)
    count = SMALL_TABLE_FOLDS if design.n * design.p < 10**5 and design.p < 200 else FOLDS
    held = design.reduce(partial(_fold_sums, seed=design.seed, count=count))
    whole = CrossProducts(held.xx.sum(0), held.xy.sum(0), float(held.n.sum()))
    design = design.with_cross_products(whole)
    regulariser = regularisation.regulariser(design)
    lams = lambda_grid(*design.moments, regulariser, whole.n, 40 if regulariser.l1 else 100)
    path = lasso_path if regulariser.l1 else ridge_path
    losses = np.zeros(len(lams))
    for k in np.flatnonzero((held.n > 0) & (held.n < whole.n)):
        train = CrossProducts(whole.xx - held.xx[k], whole.xy - held.xy[k], whole.n - held.n[k])
        fits = path(*train.means, regulariser.sizes, lams)
        losses += held.yy[k] - 2 * fits @ held.xy[k] + (fits @ held.xx[k] * fits).sum(1)
    best = float(lams[losses.argmin()])
    return Choice(design, regulariser.at(best), LambdaPath(lams.tolist(), (losses / whole.n).tolist()))


def _fold_sums(block: Block, seed: int, count: int) -> _FoldSums:
    if block.counts.max(initial=0) > 1:
        dealt = counts_by_fold(block.row, block.counts, seed, count)
        parts = (block._replace(counts=counts).take(counts > 0) for counts in dealt)
    else:
        fold = folds(block.row, seed, count)
        parts = (block.take(fold == k) for k in range(count))
    sums = ((part.gram(), part.x.total(part.counts * part.y), part.counts @ part.y**2, part.n) for part in parts)
    return _FoldSums(*map(np.array, zip(*sums, strict=True)))


def robustly_cross_validated(design: Design, loss: Loss, regulariser: Regulariser) -> RobustChoice:
    """For a robust loss, which also scores the held-out rows so that gross errors cannot decide. It runs on a
    sample, and carries λ over to all rows by its rate: 1/n for l2, 1/√n for l1."""
    regulariser = replace(regulariser, region=Region())
    sample, fold = _dealt(design.sample(ROBUST_ROWS), design.seed)
    trains = {k: design.with_block(sample.take(fold != k)) for k in np.unique(fold) if (fold != k).any()}
    origin = np.zeros(design.p)
    origin[: design.intercept] = quantile(sample.response, sample.counts)
    r = sample.residuals(origin)
    scale = nonzero_mad_scale(r, sample.counts) or design.zero_tolerance
    least_scale = 1e-4 * scale
    score = sample.x.total(sample.counts * r * loss.weight(r / scale)) / sample.n
    lams = lambda_grid(sample.gram() / sample.n, score, regulariser, sample.n, 22 if regulariser.l1 else 26)

    fits = dict.fromkeys(trains, origin)
    held_out, scales = [], []
    for lam in lams:
        r = r.copy()
        for k, train in trains.items():
            fits[k] = irls(train, loss, fits[k], scale, regulariser.at(lam), tolerance=0.1).theta
            r[fold == k] = sample.residuals(fits[k])[fold == k]
        held_out.append(r)
        scales.append(scale)
        scale = max(min(scale, mad_scale(r, sample.counts)), least_scale)
        losses = 2 * scale**2 * loss.rho(np.array(held_out) / scale) @ sample.counts / sample.n
        best = int(losses.argmin())
        if len(losses) - best > PATIENCE and best > 2:
            break
    fit = irls(design.with_block(sample), loss, origin, scales[best], regulariser.at(lams[best]), tolerance=0.1)
    lams = lams[: len(losses)] * min(sample.n / design.n, 1) ** (0.5 if regulariser.l1 else 1)
    return RobustChoice(float(lams[best]), fit.theta, scales[best], LambdaPath(lams.tolist(), losses.tolist()))


def _dealt(sample: Block, seed: int) -> tuple[Block, Array]:
    """The sample with a row for each fold that a row's copies fall in, and those folds."""
    dealt = counts_by_fold(sample.row, sample.counts, seed, FOLDS)
    fold, position = np.nonzero(dealt)
    return sample.take(position)._replace(counts=dealt[fold, position]), fold
