"""What a plot of a fit would show: remote rows, and a curve."""

from typing import NamedTuple

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.inference.covariance import student
from robreg.inference.sums import RowSet
from robreg.numerics.linalg import TINY
from robreg.numerics.scales import order_statistic
from robreg.types import Array

# Rows that lie apart from the others in a predictor. The long tail of a skewed one, or of a square, does not.

SAMPLE_ROWS = 1000
REMOTE = 8  # spreads from the centre of a predictor
GAP = 3  # remote rows are this many times as far out as any of the rest
DOMINANCE = 2  # and with them, the predictor's variance is this many times that of the rest
MOST_REMOTE = 1 / 3  # of the rows; more are a second group
ROUNDING = 1e-9  # what undoing a rotation leaves in a column of about unit size
LEAST_OTHERS = 6  # with fewer rows, one may well lie apart by chance


def remote_rows(problem: Problem) -> RowSet | None:
    """Those beyond a gap, which hold most of a predictor's variance. There is a pass only if some seem to."""
    unrotated = problem.coordinates.unrotated
    sample = unrotated(problem.sample(SAMPLE_ROWS))
    narrow = sample.x.narrow_columns
    x = sample.scaled(sample.x.narrow().T)
    centre, deviations, spread = _about_medians(x, sample.counts)
    is_varied = (deviations > ROUNDING) @ sample.counts > 0.55 * sample.n
    varied = np.flatnonzero(is_varied & (narrow >= problem.intercept))
    columns = narrow[varied]
    centre = centre[varied]
    deviations = deviations[varied]
    spread = spread[varied]

    means, squares = _unrotated_moments(problem)
    mean = means[columns] if problem.intercept else centre
    about_centre = squares[columns] - 2 * centre * mean + centre**2
    edges = np.full(len(columns), np.inf)
    for j in np.flatnonzero(about_centre > DOMINANCE * spread**2):
        edge = _edge(deviations[j], spread[j])
        rest = deviations[j] <= edge
        if about_centre[j] > DOMINANCE * np.average(np.square(deviations[j, rest]), weights=sample.counts[rest]):
            edges[j] = edge
    if np.isinf(edges).all():
        return None

    def beyond(block: Block) -> RowSet:
        reach = (np.abs(unrotated(block).selected(columns).scaled_x.dense() - centre) / edges).max(1)
        return RowSet.of(block, reach, reach > 1, block.y)

    remote = problem.reduce(beyond)
    return remote if 0 < remote.size <= MOST_REMOTE * problem.rows else None


def _about_medians(columns: Array, counts: Array) -> tuple[Array, Array, Array]:
    """Those medians, the distances from them, and a spread that is σ for a Gaussian."""
    centre = order_statistic(columns, counts, counts.sum() / 2)
    deviations = np.abs(columns - centre[..., None])
    return centre, deviations, order_statistic(deviations, counts, 0.65 * counts.sum()) / 0.9346


def may_be_remote(columns: Array, counts: Array) -> Array:
    """For each of these (..., rows). If not, `remote_rows` finds none in it."""
    _, deviations, spread = _about_medians(columns, counts)
    return np.asarray((deviations.max(-1) > REMOTE * spread) & (spread > 0))


def _unrotated_moments(problem: Problem) -> tuple[Array, Array]:
    """The mean of each column, and of its square."""
    if problem.coordinates.rotation is None:
        return problem.column_moments
    back = problem.coordinates.unrotation
    gram = back.T @ problem.gram.matrix @ back
    return gram[0], gram.diagonal()


def _edge(deviations: Array, spread: float) -> float:
    """Where remote rows begin: past the first gap, or else far past the whole sample."""
    ordered = np.sort(deviations)
    edges = np.maximum(GAP * ordered, REMOTE * spread)
    return float(edges[np.argmax(np.append(ordered[1:], np.inf) > edges)])


def lone_value(values: Array, counts: Array) -> int | None:
    """The position of one far from all the others, even if those are all alike. The 1 of a dummy is no such value."""
    low, high = values.min(), values.max()
    far = int(np.abs(values - np.median(values)).argmax())
    if counts[far] > 1 or counts.sum() <= LEAST_OTHERS or (low, high) == (0, 1):
        return None
    others = np.delete(values, far)
    reach = np.ptp(others)
    return far if high - low - reach > GAP * reach else None


LEAST_END_ROWS = 8
END_SHARE = 0.1
HEAPED = 0.2


def spread_ratio(y: Array, r: Array) -> Array:
    """How many times as spread out the residuals are among the highest fitted values as among the lowest, along the
    last axis. It goes by the steps between neighbours, so a bend does not count. 1 if that cannot be told."""
    size = max(int(END_SHARE * r.shape[-1]), LEAST_END_ROWS)
    if r.shape[-1] < 3 * size:
        return np.ones(r.shape[:-1])
    ordered = np.take_along_axis(r, (y - r).argsort(), -1)
    steps = np.sort(np.abs(np.diff([ordered[..., :size], ordered[..., -size:]])))
    low, high = steps[..., 3 * size // 5]
    is_heaped = (y == y.min(-1, keepdims=True)).mean(-1) > HEAPED  # as at zero, where rows show no noise
    return np.asarray(np.where((low > 0) & ~is_heaped, high / (low + TINY), 1))


# Whether the residuals bend with a predictor, by Tukey's test: add its square to the fit.

MOST_COLUMNS = 30  # with more, the test would be a noticeable part of the fit's time
LEAST_SHARE = 0.4  # of the squared residuals; in a large table, a bend too slight to matter is significant
SIGNIFICANCE = 1e-4
LEAST_DF = 3
NEGLIGIBLE = 1e-8


class Bend(NamedTuple):
    column: int  # of the design, before any rotation
    share: float  # of the squared residuals, which its square would remove


class Bends(NamedTuple):
    """What a fit leaves of the residuals, and of each predictor's square. Each row is scaled by its count's root."""

    residuals: Array
    squares: Array  # (predictors, rows), of unit length
    basis: Array  # (rank, rows), orthonormal

    @classmethod
    def of(cls, rows: Block, theta: Array, predictors: Array) -> Bends:
        root_counts = np.sqrt(rows.counts)
        basis = rows.gram().whitener.mT @ rows.scaled(rows.x.dense().mT) * root_counts

        def unexplained(values: Array) -> Array:
            return np.asarray(values - values @ basis.mT @ basis)

        r = unexplained((root_counts * rows.residuals(theta))[..., None, :])[..., 0, :]
        squares = np.square(predictors / (np.abs(predictors).max(-1, keepdims=True) + NEGLIGIBLE))
        squares *= rows.scaled(root_counts)
        bends = unexplained(squares)
        lengths = np.vecdot(bends, bends)
        is_new = lengths > NEGLIGIBLE * np.vecdot(squares, squares)  # or the fit has that square already
        return cls(r, bends / np.where(is_new, np.sqrt(lengths), np.inf)[..., None], basis)

    @property
    def slopes(self) -> Array:
        return np.asarray(np.matvec(self.squares, self.residuals))

    def are_large(self) -> Array:
        return np.asarray(np.square(self.slopes).max(-1) > LEAST_SHARE * np.vecdot(self.residuals, self.residuals))


def sharpest_bend(problem: Problem, theta: Array) -> Bend | None:
    """Only one that is large, beyond chance, and not the work of a single row."""
    columns = problem.columns
    if not columns.measurements or not problem.intercept or columns.absorbed or problem.p > MOST_COLUMNS:
        return None
    sample = problem.sample(SAMPLE_ROWS)
    df = sample.n - problem.p - 1
    if df < LEAST_DF:
        return None
    bends = Bends.of(sample, theta, problem.coordinates.unrotated(sample).x.dense().T[list(columns.measurements)])
    if not bends.are_large():
        return None
    r, slopes = bends.residuals, bends.slopes
    best = int(np.abs(slopes).argmax())
    bend = bends.squares[best]
    leverage = (np.square(bends.basis).sum(0) + np.square(bend)) / sample.counts
    held_out = (r - slopes[best] * bend) / np.maximum(1 - leverage, NEGLIGIBLE)
    error = np.sqrt(np.square(bend * held_out) @ (1 / sample.counts))  # HC3
    _, p_values = student(df, 1 - SIGNIFICANCE, np.array([abs(slopes[best]) / (error or NEGLIGIBLE)]))
    if p_values[0] > SIGNIFICANCE:
        return None
    return Bend(columns.measurements[best], float(slopes[best] ** 2 / (r @ r)))
