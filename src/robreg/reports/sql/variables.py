"""Transforms and I() expressions, in SQL."""

from collections.abc import Mapping
from math import log

from robreg import limits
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
from robreg.features.variable import Variable
from robreg.reports.sql.syntax import Quantity, indicator, number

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
