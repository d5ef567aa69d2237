"""A method under --link log: Poisson's pseudo-likelihood is maximised, and the method then fits the least-squares
problem that it is near that maximum. For ols, ridge and lasso, that is one more of Newton's steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs

from robreg.design.block import Block
from robreg.design.family import Family, deviance_gain
from robreg.design.problem import Penalty, Problem
from robreg.errors import FitError
from robreg.estimators import Estimate, Influence
from robreg.estimators.cross_validation import LambdaPath, robustly_cross_validated
from robreg.estimators.irls import irls, stages
from robreg.estimators.narrowing import narrowly
from robreg.estimators.outlier_rule import Verdict
from robreg.estimators.screen import kept_by
from robreg.numerics.gram import Gram
from robreg.numerics.losses import SQUARES
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.summaries import Extent
from robreg.types import Array

SMALL_TOLERANCE = 1e-6  # standard errors
LARGE_TOLERANCE = 0.1  # which the last step squares
TOTALS_TOLERANCE = 1e-3


def under_link(
    estimator: Callable[..., Estimate], problem: Problem, verdict: Verdict | None = None, **own: Any
) -> Estimate:
    """`verdict` is that of the screen, if the method has one."""
    rows = kept_by(problem, verdict.windows) if verdict else problem
    regulariser, path = chosen_penalty(rows)
    penalty = replace(problem.penalty, lam=regulariser.lam, units=regulariser.sizes)
    working = rows.linearised(maximum_likelihood(rows, regulariser)).under(penalty)
    if verdict is None:
        estimate = estimator(working, **own)
    else:
        estimate = _with_verdict(_keeping_totals(estimator(working, verdict=Verdict(), **own), rows), verdict)
    if regulariser.lam and rows.has_unpenalised_fit:
        unpenalised = under_link(estimator, problem.under(Penalty()), verdict, **own)
        scores = partial(_scores_at, problem.family, unpenalised.theta, unpenalised.influence.scores)
        influence = replace(unpenalised.influence, scores=scores, unregularised=unpenalised.theta)
        estimate = replace(estimate, influence=influence)
    return estimate.with_details(lambda_path=path)


def chosen_penalty(problem: Problem) -> tuple[Regulariser, LambdaPath | None]:
    """A λ that is yet to be chosen gives the least held-out deviance."""
    if problem.penalty.lam is not None:
        return problem.regulariser, None
    choice = robustly_cross_validated(problem, SQUARES, problem.regulariser)
    return problem.regulariser.at(choice.lam), choice.path


def maximum_likelihood(problem: Problem, regulariser: Regulariser) -> Array:
    if problem.penalty.shape == "wide":
        narrow = narrowly(_of_few_columns, problem, regulariser, scores=_raw_scores)
        assert narrow.subspace is not None
        return narrow.subspace.widened(narrow.theta, problem.p)
    sample = problem.sample()
    theta = np.zeros(problem.p)
    theta[: problem.intercept] = problem.family.level(sample)
    plan = stages(problem, SMALL_TOLERANCE, LARGE_TOLERANCE)
    hessian = None
    for rows, tolerance in plan[-1:] if problem.columns.has_many_levels else plan:  # a sample has few events of each
        scale = pearson_scale(problem, theta)
        theta, _, hessian = irls(rows, SQUARES, theta, scale, regulariser, tolerance=tolerance, hessian=hessian)
    return theta


def pearson_scale(problem: Problem, theta: Array) -> float:
    sample = problem.family.linearised(problem.sample(), theta)
    return max(float(np.sqrt(sample.counts @ np.square(sample.residuals(theta)) / sample.n)), problem.zero_tolerance)


def _of_few_columns(problem: Problem) -> Estimate:
    theta = maximum_likelihood(problem, problem.regulariser)
    return Estimate(theta, problem, problem.gram, Influence.of_squares(problem.gram), problem.regulariser)


def _raw_scores(estimate: Estimate, rows: Block) -> Array:
    return estimate.rows.family.scores(rows, estimate.theta)


def _scores_at(family: Family, theta: Array, scores: Callable[[Block, Array], Array], block: Block, _: Array) -> Array:
    """Those of the fit θ, for rows that were linearised elsewhere."""
    there = family.linearised(block, theta)
    return block.unscaled(there.scaled(scores(there, there.residuals(theta))))


def _keeping_totals(estimate: Estimate, rows: Problem) -> Estimate:
    """Shrinkage keeps the totals only to first order. So the intercept and any unpenalised levels are fitted again."""
    if estimate.exact or estimate.regulariser.region or not rows.intercept:
        return estimate
    theta, family = estimate.theta, rows.family
    rows = estimate.subspace.problem(rows) if estimate.subspace else rows
    columns = [0] if estimate.regulariser else [0, *rows.columns.indicators]
    unrotated = rows.coordinates.unrotated if len(columns) > 1 else lambda block: block
    levels = rows.view(lambda block: family.less(unrotated(block).selected(columns), block.x.times(theta)))
    shift = np.zeros(len(columns))
    scale = pearson_scale(rows, theta)
    shift = irls(levels, SQUARES, shift, scale, tolerance=TOTALS_TOLERANCE).theta
    step = np.zeros(len(theta))
    step[columns] = shift
    is_rotated = len(columns) > 1 and rows.coordinates.rotation is not None
    return replace(estimate, theta=theta + (rows.coordinates.unrotation @ step if is_rotated else step))


def _with_verdict(estimate: Estimate, verdict: Verdict) -> Estimate:
    assert estimate.rule is not None
    rule = structs.replace(estimate.rule, windows=verdict.windows, doubts=verdict.doubtful_windows)
    influence = replace(estimate.influence, inflation=verdict.inflation)
    return replace(estimate, rule=rule, verdict=verdict, influence=influence)


# Rows with no events that the features can set apart. The likelihood then has no maximum, and their mean is zero.

PINNED = 1e6  # the weight that holds a direction at zero in the rows with events
APART = 0.01
MOST_RECTIFICATIONS = 100


def separation(problem: Problem) -> Array | None:
    """A θ that gives −1 or less to such rows, and 0 to the others: by Correia, Guimarães and Zylkin's rectifier."""
    sample = problem.sample()
    if sample.gram(sample.y > 0).rank == problem.p:
        return None
    with_events, without, total = problem.reduce(_grams_by_event)
    gram = with_events * PINNED + without
    if with_events.rank == gram.rank:
        return None
    for _ in range(MOST_RECTIFICATIONS):
        direction = gram.shortest(total)
        total, every, apart = problem.reduce(partial(_rectified, direction=direction))
        if every.low > -APART:
            break
        if every.high < APART / 10:
            return np.asarray(direction / -apart.high)
    return None


def _grams_by_event(block: Block) -> tuple[Gram, Gram, Array]:
    is_zero = block.y == 0
    plain = block._replace(sqrt_weight=None)
    return plain.gram(~is_zero), plain.gram(is_zero), plain.total(-1.0 * is_zero)


def _rectified(block: Block, direction: Array) -> tuple[Array, Extent, Extent]:
    """Of the rows with no events: the total of their negative values times x, and the extents of all and of those."""
    counts = block.counts * (block.y == 0)
    values = block.x.times(direction)
    own = values[counts > 0]
    return block.x.total(counts * values.clip(max=0)), Extent.of(own), Extent.of(own[own <= -APART])


# Absorbed effects, by Newton's method on them and the slopes together.

MOST_STEPS = 100
MOST_HALVINGS = 60
SETTLED = 1e-4  # standard errors


def with_effects(problem: Problem, whole: Array, step: Callable[[Problem], Array], regulariser: Regulariser) -> Array:
    """θ and then the effects, from a start. `step` gives the least-squares fit of both."""
    p = problem.p
    for _ in range(MOST_STEPS):
        tried = step(problem.linearised(whole))
        for _ in range(MOST_HALVINGS):
            gain = problem.reduce(partial(deviance_gain, before=whole, after=tried))
            gain += problem.n * float(regulariser.penalty(whole[:p]) - regulariser.penalty(tried[:p]))
            if abs(gain) < (SETTLED * pearson_scale(problem, whole)) ** 2 + problem.n * problem.zero_tolerance**2:
                return tried
            if gain > 0:
                break
            tried = (whole + tried) / 2
        whole = tried
    raise FitError("The absorbed effects did not converge under --link log. Absorb fewer columns, or pool rare levels.")
