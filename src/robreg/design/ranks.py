"""Exact order statistics of all the rows: a bracket from the sample, then one pass that collects what lies in it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.numerics.scales import order_statistic, quantiles


class _Bracketed(NamedTuple):
    """Counts of rows. Ties may pile up on the two ends, so those are not listed."""

    below: float
    at_low: float
    at_high: float
    inside: list[Array]  # each (2, rows): values and counts


def order_statistics(problem: Problem, values: Callable[[Block], Array], *ranks: float) -> list[float]:
    """For each rank, the least of the rows' `values` at or below which so many rows lie."""
    sample = problem.sample()
    sampled = values(sample)
    if problem.is_small:
        return [float(order_statistic(sampled, sample.counts, rank)) for rank in ranks]
    margin = 2 * float(np.linalg.norm(sample.counts)) / sample.n  # four standard errors of a share of the sample
    while True:
        shares = np.array([min(ranks) / problem.n - margin, max(ranks) / problem.n + margin])
        possible = (shares > 0) & (shares < 1)
        low, high = np.where(possible, quantiles(sampled, sample.counts, shares), [-np.inf, np.inf])
        found = problem.reduce(partial(_bracketed, values=values, low=low, high=high))
        near, counts = np.hstack([[[low, high], [found.at_low, found.at_high]], *found.inside])
        if found.below < min(ranks) and max(ranks) <= found.below + counts.sum() + 1e-9 * problem.n:
            return list(quantiles(near, counts, (np.array(ranks) - found.below) / counts.sum()))
        margin *= 4


def _bracketed(block: Block, values: Callable[[Block], Array], low: float, high: float) -> _Bracketed:
    every = values(block)
    below = every < low
    near = np.flatnonzero(~below & (every <= high))
    value, counts = every[near], block.counts[near]
    inside = (value > low) & (value < high)
    return _Bracketed(
        below=float(block.counts @ below),
        at_low=counts[value == low].sum(),
        at_high=counts[(value == high) & (value > low)].sum(),
        inside=[np.array([value[inside], counts[inside]])],
    )
