"""Makes a problem safe to solve by its Gram matrix: free of collinear columns, and well conditioned."""

from dataclasses import replace
from functools import partial

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import (
    SAFE_CONDITION,
    QRFactor,
    dependent_columns,
    independent_columns,
    length_capping_weights,
)
from robreg.numerics.scales import median

CONDITION_ROWS = 2000  # a sample of these is enough to show that a design is well conditioned


def conditioned(problem: Problem) -> Problem:
    """Without the columns that are combinations of earlier ones; and rotated, if a Gram matrix would not be safe.

    Wild rows are shrunk first: that leaves the rank as it is, and they could drown the others.
    """
    sample = problem.sample(CONDITION_ROWS)
    capped = partial(_length_capped, usual=median(sample.squared_lengths()))
    safe = _safe_condition(problem)
    if capped(sample).gram().condition() < safe:
        return problem
    if problem.columns.has_many_levels:  # from the Gram matrix, which costs no levels² for each row
        gram = problem.view(capped).gram
        kept, collinear = dependent_columns(gram.null_space(), np.sqrt(gram.diagonal()))
        gram = gram.selected(np.array(kept, int))
    else:
        r = _qr_factor(problem.view(capped))
        kept, collinear = independent_columns(r)
        gram = Gram(r[:, kept].T @ r[:, kept])
    if collinear:
        problem = with_columns(problem, kept, collinear)
    if not kept or gram.condition() < safe:
        return problem
    return rotated(problem, _preconditioner(_qr_factor(problem.view(capped)), problem.rows, problem.intercept))


def _length_capped(block: Block, usual: float) -> Block:
    return block._replace(counts=(block.counts > 0) * length_capping_weights(block.squared_lengths(), usual))


def conditioned_on_all_rows(problem: Problem) -> Problem:
    """For a method that heeds wild rows, which make its problem itself ill-conditioned."""
    if problem.gram.condition() <= _safe_condition(problem):
        return problem
    return rotated(problem, _preconditioner(_qr_factor(problem), problem.n, problem.intercept))


def rotated(problem: Problem, rotation: Array) -> Problem:
    before = problem.coordinates.rotation
    coordinates = replace(problem.coordinates, rotation=rotation if before is None else before @ rotation)
    return problem.derived(partial(Block.transformed, matrix=rotation), coordinates=coordinates)


def with_columns(problem: Problem, kept: list[int], collinear: dict[int, Array]) -> Problem:
    coordinates = replace(problem.coordinates, kept=kept, collinear=collinear)
    columns = problem.columns.selected(kept)
    return problem.derived(partial(Block.selected, columns=kept), coordinates=coordinates, columns=columns)


def _safe_condition(problem: Problem) -> float:
    """A rotation would spread the codes of many levels over all their columns, so there it is a last resort."""
    return SAFE_CONDITION**2 / 10 if problem.columns.has_many_levels else SAFE_CONDITION


def _qr_factor(problem: Problem) -> Array:
    return problem.reduce(lambda block: QRFactor.of(block.x.scaled(block.scaled(np.sqrt(block.counts))).dense())).r


def _preconditioner(r: Array, n: float, intercept: bool) -> Array:
    """R⁻¹, scaled to give columns of unit size. It is triangular, so the intercept stays the first column."""
    rotation: Array = np.linalg.inv(r) * np.sqrt(n)
    if intercept:
        rotation[:, 0] = np.eye(len(r))[0]
    return rotation
