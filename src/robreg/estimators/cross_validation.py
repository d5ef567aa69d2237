"""The choice of λ by cross-validation."""

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from robreg.design.block import Block, CrossProducts
from robreg.design.conditioning import Subspace
from robreg.design.family import Family
from robreg.design.problem import Problem
from robreg.design.sampling import counts_by_fold, folds
from robreg.estimators.irls import irls
from robreg.estimators.narrowing import WorkingSet, centred_response
from robreg.numerics.gram import RANK_TOLERANCE, Gram, Profiled
from robreg.numerics.linalg import reciprocal, solve
from robreg.numerics.losses import Loss
from robreg.numerics.region import Region
from robreg.numerics.regulariser import Regulariser, minimise_l1
from robreg.numerics.scales import mad_scale, nonzero_mad_scale
from robreg.numerics.summaries import merge
from robreg.types import Array

FOLDS = 5
SMALL_TABLE_FOLDS = 10
ROBUST_ROWS = 4000  # a robust loss is cross-validated on a sample of these
PATIENCE = 5  # its path ends when so many values of λ have brought no gain
WIDE_PATIENCE = 3  # of a wide robust path under l1, whose last steps cost the most; λ has halved by then
LASSO_LAMBDAS = 40
ROBUST_LASSO_LAMBDAS = 22
ROBUST_TOLERANCE = 0.1  # standard errors
TURNED = 1.02  # a wide lasso's path also waits until the held-out loss is this many times its least
TURNED_AT_ONCE = 1.2  # or this many, if it has hardly fallen yet


class LambdaPath(Struct, forbid_unknown_fields=True):
    """Each λ tried, and its held-out loss."""

    lambdas: list[float]
    losses: list[float]

    def scaled(self, factor: float) -> LambdaPath:
        return LambdaPath([factor * lam for lam in self.lambdas], [factor * loss for loss in self.losses])


class Choice(NamedTuple):
    problem: Problem  # the same, knowing its cross products
    regulariser: Regulariser
    path: LambdaPath | None


class RobustChoice(NamedTuple):
    lam: float
    theta: Array
    scale: float  # of the held-out residuals
    path: LambdaPath


class _Fold(NamedTuple):
    products: CrossProducts
    yy: float


def cross_validated(problem: Problem) -> Choice:
    """For least squares. One pass gives each fold's Gram matrix, and every fit and score follows from those."""
    if problem.penalty.lam is not None:
        return Choice(problem, problem.regulariser, None)
    count = SMALL_TABLE_FOLDS if problem.n * problem.p < 10**5 and problem.p < 200 else FOLDS
    held = problem.reduce(partial(_fold_sums, seed=problem.seed, count=count))
    whole = reduce(merge, held).products
    problem = problem.with_cross_products(whole)
    regulariser = problem.regulariser
    lams = lambda_grid(*problem.moments, regulariser, whole.n, LASSO_LAMBDAS if regulariser.l1 else 100)
    losses = np.zeros(len(lams))
    for (xx, xy, n), yy in held:
        if 0 < n < whole.n:
            q, b = CrossProducts(whole.xx - xx, whole.xy - xy, whole.n - n).means
            fits = (
                lasso_path(q, b, regulariser.sizes, lams)
                if regulariser.l1
                else q.ridge_path(b, regulariser.sizes, lams)
            )
            losses += yy - 2 * fits @ xy + np.vecdot(fits @ xx, fits)
    best = float(lams[losses.argmin()])
    return Choice(problem, regulariser.at(best), LambdaPath(lams.tolist(), (losses / whole.n).tolist()))


def cross_validated_wide_lasso(problem: Problem, regulariser: Regulariser) -> Choice:
    """Each fold follows the path on a working set of its own, so its held-out rows have no say in its columns."""
    sample, fold = _dealt(problem.sample(), problem.seed)

    def working_set(rows: Block) -> WorkingSet:
        return WorkingSet(rows, regulariser.sizes, np.zeros(problem.p), centred_response(rows, problem.intercept))

    def fit(subspace: Subspace, start: Array, rows: Block, lam: float) -> tuple[Array, Array]:
        narrow = subspace.block(rows)
        theta = minimise_l1(*narrow.cross_products().means, lam * subspace.sizes, start)
        return theta, narrow.residuals(theta)

    lams = lasso_grid(working_set(sample).entry.max(), True, LASSO_LAMBDAS)
    trains = {k: working_set(sample.weighted(fold != k)) for k in np.unique(fold) if (fold != k).any()}
    losses = []
    for lam in lams:
        r = np.zeros(len(fold))
        for k, train in trains.items():
            theta = train.solve(lam, partial(fit, rows=train.rows, lam=lam))
            r[fold == k] = _sparse_residuals(problem.family, sample, theta)[fold == k]
        losses.append(float(sample.counts @ np.square(r)) / sample.n)
        best = int(np.argmin(losses))
        if len(losses) - best > PATIENCE and losses[-1] > losses[best] * (TURNED if best > 2 else TURNED_AT_ONCE):
            break
    return Choice(problem, regulariser.at(float(lams[best])), LambdaPath(lams[: len(losses)].tolist(), losses))


def _sparse_residuals(family: Family, rows: Block, theta: Array) -> Array:
    used = np.flatnonzero(theta)
    if len(used) > len(theta) / 2:
        return family.residuals(rows, theta)
    return family.residuals(rows.selected(used), theta[used])


def _scores(family: Family, loss: Loss, rows: Block, theta: Array, scale: float) -> Array:
    scores = family.scores(rows, theta)
    return np.asarray(scores * loss.weight(scores / scale))


def _fold_sums(block: Block, seed: int, count: int) -> tuple[_Fold, ...]:
    if block.counts.max(initial=0) > 1:
        dealt = counts_by_fold(block.fold_keys, block.counts, seed, count)
        parts = (block._replace(counts=counts).take(counts > 0) for counts in dealt)
    else:
        fold = folds(block.fold_keys, seed, count)
        parts = (block.take(fold == k) for k in range(count))
    return tuple(_Fold(rows.cross_products(), rows.counts @ rows.scaled_y**2) for rows in parts)


def robustly_cross_validated(problem: Problem, loss: Loss, regulariser: Regulariser) -> RobustChoice:
    """For a link, or a robust loss, which also scores the held-out rows so that gross errors cannot decide. It runs
    on a sample, and carries λ over to all rows by its rate: 1/n for l2, 1/√n for l1."""
    regulariser = replace(regulariser, region=Region())
    if problem.n >= problem.p or regulariser.l1:
        return _robust_choice(problem, loss, regulariser)
    subspace = Subspace.of_rows(problem.sample(), regulariser.sizes)
    choice = _robust_choice(subspace.problem(problem), loss, replace(regulariser, sizes=subspace.sizes))
    return choice._replace(theta=subspace.widened(choice.theta, problem.p))


class _RobustPath:
    """The fit of some of the sample's rows, carried from one λ to the next."""

    def __init__(self, problem: Problem, rows: Block, loss: Loss, regulariser: Regulariser, start: Array, scale: float):
        self.loss = loss
        self.regulariser = regulariser
        self.theta = start
        self.working = None
        if regulariser.l1 and problem.n < problem.p:
            self.working = WorkingSet(rows, regulariser.sizes, start, _scores(problem.family, loss, rows, start, scale))
        self.problem = problem.with_block(rows if self.working or rows.counts.all() else rows.take(rows.counts > 0))

    def fit(self, lam: float, scale: float) -> Array:
        if self.working:
            return self.working.solve(lam, partial(self._fit_narrow, rows=self.working.rows, lam=lam, scale=scale))
        regulariser = self.regulariser.at(lam)
        self.theta = irls(self.problem, self.loss, self.theta, scale, regulariser, tolerance=ROBUST_TOLERANCE).theta
        return self.theta

    def _fit_narrow(
        self, subspace: Subspace, start: Array, rows: Block, lam: float, scale: float
    ) -> tuple[Array, Array]:
        narrow = subspace.block(rows)
        problem = self.problem.with_block(narrow.take(narrow.counts > 0))
        regulariser = Regulariser(subspace.sizes, lam, l1=True)
        theta = irls(problem, self.loss, start, scale, regulariser, tolerance=ROBUST_TOLERANCE).theta
        return theta, _scores(problem.family, self.loss, narrow, theta, scale)


def _robust_choice(problem: Problem, loss: Loss, regulariser: Regulariser) -> RobustChoice:
    sample, fold = _dealt(problem.sample(ROBUST_ROWS), problem.seed)
    origin = np.zeros(problem.p)
    origin[: problem.intercept] = problem.family.level(sample)
    r = problem.family.residuals(sample, origin)
    scale = nonzero_mad_scale(r, sample.counts) or problem.zero_tolerance
    least_scale = 1e-4 * scale
    lams = _robust_grid(problem, sample, origin, _scores(problem.family, loss, sample, origin, scale), regulariser)

    path_of = partial(_RobustPath, problem, loss=loss, regulariser=regulariser, start=origin, scale=scale)
    trains = {k: path_of(sample.weighted(fold != k)) for k in np.unique(fold) if (fold != k).any()}
    patience = WIDE_PATIENCE if regulariser.l1 and problem.n < problem.p else PATIENCE
    held_out, scales = [], []
    for lam in lams:
        r = r.copy()
        for k, train in trains.items():
            r[fold == k] = _sparse_residuals(problem.family, sample, train.fit(lam, scale))[fold == k]
        held_out.append(r)
        scales.append(scale)
        scale = max(min(scale, mad_scale(r, sample.counts)), least_scale)
        losses = 2 * scale**2 * loss.rho(np.array(held_out) / scale) @ sample.counts / sample.n
        best = int(losses.argmin())
        if len(losses) - best > patience and best > 2:
            break
    theta = path_of(sample).fit(lams[best], scales[best])
    lams = lams[: len(losses)] * min(sample.n / problem.n, 1) ** (0.5 if regulariser.l1 else 1)
    return RobustChoice(float(lams[best]), theta, scales[best], LambdaPath(lams.tolist(), losses.tolist()))


def _robust_grid(problem: Problem, sample: Block, origin: Array, scores: Array, regulariser: Regulariser) -> Array:
    if regulariser.l1 and problem.n < problem.p:
        scores = centred_response(sample._replace(y=sample.unscaled(scores)), problem.intercept)
        top = WorkingSet(sample, regulariser.sizes, np.zeros(problem.p), scores).entry.max()
        return lasso_grid(top, True, ROBUST_LASSO_LAMBDAS)
    score = sample.total(scores) / sample.n
    count = ROBUST_LASSO_LAMBDAS if regulariser.l1 else 26
    return lambda_grid(problem.family.linearised(sample, origin).gram() / sample.n, score, regulariser, sample.n, count)


def _dealt(sample: Block, seed: int) -> tuple[Block, Array]:
    """The sample with a row for each fold that a row's copies fall in, and those folds."""
    dealt = counts_by_fold(sample.fold_keys, sample.counts, seed, FOLDS)
    fold, position = np.nonzero(dealt)
    return sample.take(position)._replace(counts=dealt[fold, position]), fold


# Ridge and lasso fits along a path of λ, from the means `q` of x xᵀ and `xy` of y x.

NEAR_INTERPOLATION = 0.05  # of the least eigenvalue: a smaller λ moves no direction of the fit by more than this share


def lambda_grid(q: Gram, xy: Array, regulariser: Regulariser, n: float, count: int) -> Array:
    """From a λ that leaves next to nothing of the fit down to one that changes next to nothing."""
    sizes = regulariser.sizes
    free = np.flatnonzero(sizes == 0)
    cross = (free[:, None] == np.arange(len(sizes))) @ q
    free_fits = solve(cross[:, free], cross)
    if regulariser.l1:
        return lasso_grid(2 * (abs(xy - xy[free] @ free_fits) * reciprocal(sizes)).max(initial=0), n <= len(xy), count)
    variances = (q.diagonal() - (cross * free_fits).sum(0)) * reciprocal(sizes) ** 2
    variances = variances[variances > 0]
    total, least = (variances.sum(), variances.min()) if len(variances) else (1.0, 1.0)
    bottom = 1e-4 * least / n
    if n <= len(xy):  # the fit nears the one through every row, whose residuals say nothing of its errors
        spectrum = np.linalg.eigvalsh(Profiled.of(q.matrix, xy, sizes).q)
        bottom = NEAR_INTERPOLATION * spectrum[spectrum > RANK_TOLERANCE * total].min(initial=total)
    return np.geomspace(100 * total, max(bottom, 1e-13 * total), count)


def lasso_grid(top: float, wide: bool, count: int) -> Array:
    """From `top`, the λ at which the first column enters."""
    return (top or 1.0) * np.geomspace(1, 1e-2 if wide else 1e-4, count)


def lasso_path(q: Gram, xy: Array, sizes: Array, lams: Array) -> Array:
    """While the signs stay as they are, the fit is a straight line in λ, so only a change of sign needs a solve."""
    fits = np.zeros((len(lams), len(xy)))
    theta = np.zeros(len(xy))
    done = 0
    while done < len(lams):
        theta = minimise_l1(q, xy, lams[done] * sizes, theta)
        active = np.flatnonzero((theta != 0) | (sizes == 0))
        signs = np.sign(theta) * (sizes > 0)
        slope = np.zeros(len(xy))
        slope[active] = q.selected(active).solve((signs * sizes / 2)[active])
        fits[done:] = line = theta + (lams[done] - lams[done:, None]) * slope
        changes = np.abs(xy - line @ q) > lams[done:, None] * sizes / 2
        changes[:, active] = line[:, active] * signs[active] < 0
        done += 1 + int(np.append(changes[1:].any(1), True).argmax())
        theta = fits[done - 1].copy()
    return fits
