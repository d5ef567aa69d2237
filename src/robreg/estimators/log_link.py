"""ols, ridge, lasso and the default under --link log: the maximum of Poisson's pseudo-likelihood, on the rows kept.

The default is not shrunk here. On real tables, that cost more in the rows of small mean than it gained in the others.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from robreg.design.block import Block
from robreg.design.family import Family, deviance_gain
from robreg.design.problem import Penalty, Problem
from robreg.errors import FitError
from robreg.estimators import ON_THE_FIT, Estimate, Influence
from robreg.estimators.cross_validation import LambdaPath, robustly_cross_validated
from robreg.estimators.irls import irls, stages
from robreg.estimators.least_squares import least_squares
from robreg.estimators.narrowing import narrowly
from robreg.estimators.outlier_rule import OutlierRule, Verdict
from robreg.estimators.screen import kept_by
from robreg.numerics.gram import Gram
from robreg.numerics.losses import SQUARES, Trim
from robreg.numerics.regulariser import Regulariser
from robreg.numerics.summaries import Extent
from robreg.types import Array

SMALL_TOLERANCE = 1e-6  # standard errors
LAST_ERROR = 1e-4  # standard errors. From an error of e, the last step leaves about e²/√n
ANY_RESIDUAL = Trim(1e100)  # every row that is kept has full weight


def log_linear(problem: Problem, verdict: Verdict | None = None) -> Estimate:
    """`verdict` is that of the screen, if the method has one."""
    rows = kept_by(problem, verdict.windows).stored() if verdict and verdict.errors else problem
    regulariser, path = chosen_penalty(rows)
    penalty = replace(problem.penalty, lam=regulariser.lam, units=regulariser.sizes)
    working = rows.linearised(maximum_likelihood(rows, regulariser)).under(penalty)
    estimate = least_squares(working).with_details(lambda_path=path)  # which is one more of Newton's steps
    if regulariser.lam and rows.has_unpenalised_fit and separation(rows) is not None:  # then that fit is infinite
        estimate = replace(estimate, influence=replace(estimate.influence, unregularised=None))
    elif regulariser.lam and rows.has_unpenalised_fit:
        unpenalised = log_linear(problem.under(Penalty()), verdict)
        scores = partial(_scores_at, problem.family, unpenalised.theta)
        influence = replace(unpenalised.influence, scores=scores, unregularised=unpenalised.theta)
        estimate = replace(estimate, influence=influence)
    return _screened(estimate, verdict) if verdict else estimate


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
    plan = stages(problem, SMALL_TOLERANCE, large_tolerance=np.sqrt(LAST_ERROR * np.sqrt(problem.n)))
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


def _scores_at(family: Family, theta: Array, block: Block, _: Array) -> Array:
    """Those of the fit θ, for rows that were linearised elsewhere."""
    there = family.linearised(block, theta)
    return block.unscaled(there.scaled(there.residuals(theta)))


def _screened(estimate: Estimate, verdict: Verdict) -> Estimate:
    scale = pearson_scale(estimate.rows, estimate.theta)
    rule = OutlierRule(scale, ANY_RESIDUAL, verdict.windows, verdict.doubtful_windows)
    influence = replace(estimate.influence, allows_for_skew=True, inflation=verdict.inflation)
    screened = replace(estimate, rule=rule, verdict=verdict, influence=influence)
    screened = screened.with_details(truncation={"alpha": None, "game_value": None})
    return replace(screened, exact=True) if scale <= ON_THE_FIT * estimate.rows.zero_tolerance else screened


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
