"""A term times its slopes, in SQL. Each factor's coefficients are the SQL of the factors after it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import factorial, log

import numpy as np
lazy from scipy.interpolate import BSpline

from robreg import limits
from robreg.features import POOLED_LEVEL, Recoding, Variable
from robreg.features.bases import Gap, Haar, Harmonics, Levels, Pieces, Plain, Powers, RandomFourier, Spline
from robreg.features.expression import (
    OPERATORS,
    Binary,
    Expression,
    Name,
    Negated,
    Number,
    Precedence,
    Transformed,
)
from robreg.features.featuremap import Factor
from robreg.reports.sql.inputs import Inputs
from robreg.reports.sql.syntax import Quantity, by_interval, indicator, number, polynomial, total
from robreg.types import Array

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


# Transforms and I() expressions, in SQL.

LARGEST_EXPONENT = number(log(limits.MAGNITUDE))
EXP = "EXP(CASE WHEN {0} < -700 THEN -700 ELSE {0} END)"  # PostgreSQL fails on an underflow

# Each transform, and where it is defined.
FUNCTIONS = {
    "log": ("LN({})", "{} > 0"),
    "log10": ("LOG10({})", "{} > 0"),
    "log1p": ("LN(1 + {})", "{} > -1"),
    "sqrt": ("SQRT({})", "{} >= 0"),
    "exp": (EXP, f"{{}} <= {LARGEST_EXPONENT}"),
    "abs": ("ABS({})", "{} IS NOT NULL"),
}
COMPARISONS = {"==": "=", "!=": "<>"}
CONNECTIVES = {"&": "AND", "|": "OR"}


def variable(x: Variable, columns: Mapping[str, str]) -> Quantity:
    """`columns` has the SQL of each numeric column."""
    tree = x.expression or Name(x.source)
    for function in x.functions:
        tree = Transformed(function, tree)
    return _expression(tree, columns)


def _expression(tree: Expression, columns: Mapping[str, str]) -> Quantity:
    match tree:
        case Number(value):
            return Quantity(number(value))
        case Name(name):
            return Quantity(columns[name])
        case Negated(operand):
            inner = _expression(operand, columns)
            return Quantity(f"(-{inner.sql})", inner.conditions)
        case Transformed(transform, operand):
            inner = _expression(operand, columns)
            function, domain = FUNCTIONS[transform]
            return Quantity(function.format(inner.sql), (*inner.conditions, domain.format(inner.sql)))
        case Binary(operator, left, right):
            a = _expression(left, columns)
            b = _expression(right, columns)
            chained = isinstance(left, Binary) and _is_chain(left.operator, operator)
            result = _operation(operator, a.sql[1:-1] if chained else a.sql, b.sql)
            return Quantity(result.sql, (*a.conditions, *b.conditions, *result.conditions))


def _is_chain(first: str, second: str) -> bool:
    """As a + b − c is. It goes without inner parentheses, of which SQLite takes few."""
    precedence = OPERATORS[first].precedence
    return precedence == OPERATORS[second].precedence and precedence in (Precedence.SUM, Precedence.PRODUCT)


def _operation(operator: str, a: str, b: str) -> Quantity:
    if operator in CONNECTIVES:
        return Quantity(indicator(f"{a} <> 0 {CONNECTIVES[operator]} {b} <> 0"))
    if OPERATORS[operator].precedence == Precedence.COMPARISON:
        return Quantity(indicator(f"{a} {COMPARISONS.get(operator, operator)} {b}"))
    value = f"POWER({a}, {b})" if operator == "^" else f"({a} {operator} {b})"
    is_finite = f"CASE WHEN {a} = 0 THEN {b} >= 0 ELSE {b} * LN(ABS({a})) <= {LARGEST_EXPONENT} END"
    domains = {"/": [f"{b} <> 0"], "^": [is_finite, f"{a} >= 0 OR {b} = FLOOR({b})"]}
    return Quantity(value, (*domains.get(operator, []), _within_limit(value)))


def _within_limit(value: str) -> str:
    return f"ABS({value}) <= {number(limits.MAGNITUDE)}"
