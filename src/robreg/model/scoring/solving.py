"""predict --solve: the value of one column at which the model gives each row's reading.

The curve is tried on a grid, which brackets the solution. An interval holds the values whose band holds the reading.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from msgspec import structs
lazy from scipy.optimize.elementwise import find_root

from robreg.errors import DataError, UsageError
from robreg.model.fitted import Fitted
from robreg.model.predictor import Predictor, Request
from robreg.tables import match_name
from robreg.tables.cells import Fault
from robreg.tables.rows import Column, Rows
from robreg.types import Array
from robreg.wording import suggestion

GRID_POINTS = 33  # across the training range, and as many again on a logarithmic scale
BEYOND = np.geomspace(0.02, 1000, 24)  # widths of that range
TOWARD_ZERO = np.geomspace(1e-9, 0.5, 12)  # of its lower end, for a curve that is undefined below zero
ROWS_AT_ONCE = 2**13
PRECISION = 1e-12  # of a solution, relative
END_PRECISION = 1e-7
JUMP = 1e-6  # of the rise over a bracket: if the curve stays this far from the reading, it jumps over it

NO_SOLUTION = "a reading that the curve does not reach"
TWO_SOLUTIONS = "a reading that the curve reaches more than once"


class Solved(NamedTuple):
    rows: Rows  # with the column, and usable only where no fault is listed
    predictions: Array
    faults: list[Fault]
    cautions: list[Fault]


@dataclass(frozen=True)
class Solver:
    model: Predictor
    request: Request
    column: str

    @classmethod
    def of(cls, model: Predictor, request: Request) -> Solver:
        if model.members or request.scale != "fitted":
            raise UsageError("--solve takes no aggregate, and no --scale: give the readings in the target's own units.")
        numbers = [column.name for column in model.inputs if column.kind == "number"]
        if (column := match_name(str(request.solve), numbers)) is None:
            hint = suggestion(str(request.solve), numbers) if numbers else "This model has none."
            raise UsageError(f"--solve takes a numeric variable of the model, not '{request.solve}'. {hint}")
        if any(each.name == column and each.kind == "text" for each in model.inputs):
            raise UsageError(f"--solve cannot find {column}, since the model takes it as a category too.")
        if not all(column in fit.ranges for fit in model.fits):
            raise DataError(f"This model was saved by an earlier robreg, without the range of {column}. Fit it again.")
        return cls(model, request, column)

    @property
    def inputs(self) -> list[Column]:
        others = [column for column in self.model.inputs if column.name != self.column]
        return [*others, Column(self.model.roles.target.column, "number")]

    def solve(self, rows: Rows) -> Solved:
        target = self.model.roles.target
        found = np.full((1 + len(self.request.ends), len(rows)), np.nan)
        solutions = np.full(len(rows), -1)  # how many; −1 where the model has no curve for the row
        values = np.zeros(len(rows))
        is_beyond = np.zeros(len(rows), bool)
        for fit, positions, _ in self.model.parts(rows):
            low, high = fit.ranges[self.column]
            values[positions] = (low + high) / 2
            for some in np.array_split(positions, 1 + len(positions) // ROWS_AT_ONCE):
                if len(some := some[rows.usable[some]]):
                    with np.errstate(all="ignore"):
                        found[:, some], solutions[some] = _Curves(self, fit, rows.take(some)).solved()
            margin = END_PRECISION * (high - low)
            is_beyond[positions] = (found[0, positions] < low - margin) | (found[0, positions] > high + margin)

        def listed(cause: str, where: Array) -> list[Fault]:
            return [Fault(target.column, cause, np.flatnonzero(where))] if where.any() else []

        numbers = rows.numbers | {self.column: np.where(solutions == 1, found[0], values)}
        return Solved(
            replace(rows, numbers=numbers, usable=rows.usable & (np.abs(solutions) == 1)),
            found,
            faults=[*listed(NO_SOLUTION, solutions == 0), *listed(TWO_SOLUTIONS, solutions > 1)],
            cautions=listed(f"a reading beyond the training range of {self.column}", is_beyond),
        )


class _Curves:
    """Those of some rows, along the one column."""

    def __init__(self, solver: Solver, fit: Fitted, rows: Rows) -> None:
        self.solver = solver
        self.fit = structs.replace(fit, nonnegative=False)  # a band cut off at zero would hold no reading below it
        self.rows = rows
        self.readings = fit.encoder.roles.target.values(rows)
        self.low, self.high = fit.ranges[solver.column]
        self.grid = _grid(self.low, self.high)

    def solved(self) -> tuple[Array, Array]:
        """Each row's solution and then the ends of its intervals; and how many solutions it has."""
        request = self.solver.request
        plain = replace(request, interval=None, mean_interval=None)
        every = np.arange(len(self.rows))
        curves = np.array([self._at(plain, value, every)[0] for value in self.grid])
        brackets = self._brackets(curves)
        counts = np.where(np.isfinite(curves).any(0), brackets.sum(0), -1)
        (at,) = np.nonzero(counts == 1)
        start = brackets.argmax(0)[at]

        def gap(values: Array, index: Array) -> Array:
            return np.asarray(self._at(plain, values, index)[0] - self.readings[index])

        found = np.full((1 + len(request.ends), len(every)), np.nan)
        found[0, at] = _roots(gap, self.grid[start], self.grid[start + 1], at, PRECISION)
        is_met = np.abs(gap(found[0, at], at)) <= JUMP * np.abs(curves[start + 1, at] - curves[start, at])
        counts[at[~is_met]] = 0
        found[0, at[~is_met]] = np.nan
        at = at[is_met]
        for first in range(1, len(found), 2):
            found[first : first + 2, at] = self._interval(first, found[0, at], at)
        return found, counts

    def _at(self, request: Request, values: Array | float, index: Array) -> Array:
        rows = self.rows if len(index) == len(self.rows) else self.rows.take(index)
        numbers = rows.numbers | {self.solver.column: np.full(len(index), values)}
        return request.answer(self.fit, replace(rows, numbers=numbers))

    def _brackets(self, curves: Array) -> Array:
        """(steps, rows): where a curve passes its reading in the training range. If it does so nowhere there, then
        outside it, as far as the curve goes on without turning."""
        is_above = curves > self.readings
        passes = (is_above[1:] != is_above[:-1]) & np.isfinite(curves[1:] + curves[:-1])
        (inside,) = np.nonzero((self.grid[:-1] >= self.low) & (self.grid[1:] <= self.high))
        first, last = inside[0], inside[-1]
        directions = np.sign(np.diff(curves, axis=0))
        allowed = np.ones(passes.shape, bool)
        allowed[:first] = np.logical_and.accumulate(directions[first - 1 :: -1] == directions[first])[::-1]
        allowed[last + 1 :] = np.logical_and.accumulate(directions[last + 1 :] == directions[last])
        allowed[np.r_[:first, last + 1 : len(passes)]] &= ~passes[inside].any(0)
        return np.asarray(passes & allowed)

    def _interval(self, first: int, solutions: Array, at: Array) -> Array:
        """(2, rows): the nearest values at which the band that starts at this row of an answer lets go of the reading.
        NaN if it never does."""

        def slack(values: Array | float, index: Array) -> Array:
            lower, upper = self._at(self.solver.request, values, index)[first : first + 2]
            readings = self.readings[index]
            return np.asarray(np.minimum(readings - lower, upper - readings))

        ends = np.full((2, len(at)), np.nan)
        for end, side in zip(ends, (-1, 1), strict=True):
            outside = np.full(len(at), np.nan)
            for value in self.grid[::side]:
                if len(open_ := np.flatnonzero(np.isnan(outside) & (side * (value - solutions) > 0))):
                    outside[open_[slack(value, at[open_]) < 0]] = value
            known = np.flatnonzero(~np.isnan(outside))
            end[known] = _roots(slack, outside[known], solutions[known], at[known], END_PRECISION)
        return ends


def _grid(low: float, high: float) -> Array:
    width = high - low
    parts = [np.linspace(low, high, GRID_POINTS), low - BEYOND * width, high + BEYOND * width]
    if low > 0:
        parts += [np.geomspace(low, high, GRID_POINTS), low * TOWARD_ZERO]
    grid = np.unique(np.concatenate(parts))
    is_apart = np.diff(grid, prepend=-np.inf) > END_PRECISION * np.abs(grid)
    return np.asarray(grid[is_apart | (grid == low) | (grid == high)])


def _roots(
    function: Callable[[Array, Array], Array], one: Array, other: Array, index: Array, precision: float
) -> Array:
    """Between the two ends of each bracket. NaN if the function has the same sign at both."""
    if not len(index):
        return np.zeros(0)
    bracket = np.minimum(one, other), np.maximum(one, other)
    tolerances = {"xrtol": precision, "xatol": precision * float(np.min(bracket[1] - bracket[0]))}
    return np.asarray(find_root(function, bracket, args=(index,), tolerances=tolerances).x)
