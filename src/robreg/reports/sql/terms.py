"""A term times its slopes, in SQL. Each factor's coefficients are the SQL of the factors after it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import factorial

import numpy as np

from robreg.arrays import Array
from robreg.features.bases import Gap, Haar, Harmonics, Levels, Pieces, Plain, Powers, RandomFourier, Spline
from robreg.features.featuremap import Factor
from robreg.features.recoding import POOLED_LEVEL, Recoding
from robreg.features.variable import Variable
from robreg.reports.sql.inputs import Inputs
from robreg.reports.sql.syntax import by_interval, number, polynomial, total

Rest = Callable[[Array], str]  # the later factors, given their slopes


def term(
    factors: Sequence[Factor], values: Mapping[Variable, str], recoding: Recoding, inputs: Inputs, slopes: Array
) -> str:
    """`values` has the SQL of each numeric variable."""
    if not factors:
        return number(slopes.item())
    factor, *later = factors
    rest = partial(term, later, values, recoding, inputs)
    width = int(np.prod([len(each.names()) for each in later]))
    slopes = np.vstack([np.zeros((factor.skip, width)), slopes.reshape(len(factor.names()), width)])
    match basis := factor.basis:
        case Levels():
            return _levels(basis, recoding, inputs, slopes, rest)
        case Gap():
            return f"{rest(slopes[0])} * {inputs.unless_gap(basis.x.column, '0', at_gap='1')}"
        case Plain():
            return f"{rest(slopes[0])} * {values[basis.x]}"
        case Powers():
            u = f"(({values[basis.x]} - {number(basis.centre)}) / {number(basis.unit)})"
            return f"{polynomial(u, [*map(rest, slopes)])} * {u}"
        case Spline():
            return _spline(basis, _position(basis, values), slopes, rest)
        case Pieces():
            return _pieces(basis, _position(basis, values), slopes, rest)
        case Haar():
            return _haar(basis, _position(basis, values), slopes, rest)
        case Harmonics():
            return _combination(_harmonics(basis, values[basis.x]), slopes, rest)
        case RandomFourier():
            return _combination(_random_waves(basis, values), slopes, rest)


def _levels(basis: Levels, recoding: Recoding, inputs: Inputs, slopes: Array, rest: Rest) -> str:
    """A rare level has the value of the pool, and a missing label that of the level that fills a gap."""
    name = basis.x.column
    values = dict(zip(basis.levels, map(rest, slopes), strict=True))
    values |= dict.fromkeys(recoding.pooled.get(name, []), values.get(POOLED_LEVEL, "NULL"))
    at_gap = values.get(recoding.texts.get(name, ""), "NULL")
    at_new = rest(basis.shares @ slopes) if inputs.averages_unseen else "NULL"
    return inputs.by_level(name, values, at_gap, at_new)


def _combination(columns: Sequence[str], slopes: Array, rest: Rest) -> str:
    return total([f"{rest(slope)} * {column}" for column, slope in zip(columns, slopes, strict=True)])


def _position(basis: Spline | Pieces | Haar, values: Mapping[Variable, str]) -> str:
    """From 0 to 1 across the training range, and not clipped."""
    return f"(({values[basis.x]} - {number(basis.low)}) / {number(basis.high - basis.low or 1)})"


def _spline(basis: Spline, u: str, slopes: Array, rest: Rest) -> str:
    """Between two knots, it is its Taylor polynomial about their middle."""
    from scipy.interpolate import BSpline

    if not slopes.size:  # a later factor has only its reference level
        return rest(slopes[0])
    edges = np.r_[0, basis.knots, 1]
    spline = BSpline(np.pad(edges, basis.degree, mode="edge"), slopes, basis.degree)
    spans = []
    for middle in (edges[:-1] + edges[1:]) / 2:
        coefficients = [rest(spline(middle, nu=k) / factorial(k)) for k in range(basis.degree + 1)]
        spans.append(polynomial(f"({u} - {number(middle)})", coefficients))
    return by_interval(u, [*map(number, edges)], [rest(slopes[0]), *spans, rest(slopes[-1])])


def _pieces(basis: Pieces, u: str, slopes: Array, rest: Rest) -> str:
    scaled = f"({u} * {basis.pieces})"
    by_cell = slopes.reshape(basis.degree + 1, basis.pieces, slopes.shape[1]).swapaxes(0, 1)
    cells = [polynomial(f"(2 * ({scaled} - {k}) - 1)", [*map(rest, powers)]) for k, powers in enumerate(by_cell)]
    at_low = (-1) ** np.arange(basis.degree + 1) @ by_cell[0]
    at_high = by_cell[-1].sum(0)
    return by_interval(scaled, [*map(number, range(basis.pieces + 1))], [rest(at_low), *cells, rest(at_high)])


def _haar(basis: Haar, u: str, slopes: Array, rest: Rest) -> str:
    """The wavelets add up to steps. Each depth halves those of the one before."""
    steps = np.zeros((1, slopes.shape[1]))
    for depth in range(basis.levels):
        count = 2**depth
        heights = np.sqrt(count) * slopes[count - 1 : 2 * count - 1]
        steps = np.stack([steps + heights, steps - heights], axis=1).reshape(2 * count, slopes.shape[1])
    return by_interval(u, [number(k / len(steps)) for k in range(1, len(steps))], [*map(rest, steps)])


def _harmonics(basis: Harmonics, x: str) -> list[str]:
    turns = f"{x} / {number(basis.period)}"
    angles = (f"{number(2 * np.pi * k)} * ({turns} - FLOOR({turns}))" for k in range(1, basis.order + 1))
    return [f"{wave}({angle})" for angle in angles for wave in ("SIN", "COS")]


def _random_waves(basis: RandomFourier, values: Mapping[Variable, str]) -> list[str]:
    centred = [f"({values[x]} - {number(centre)})" for x, centre in zip(basis.xs, basis.centre, strict=True)]
    return [
        f"SQRT(2e0) * COS({_combination(centred, frequencies, lambda each: number(each.item()))} + {number(phase)})"
        for frequencies, phase in zip(basis.frequencies, basis.phases, strict=True)
    ]
