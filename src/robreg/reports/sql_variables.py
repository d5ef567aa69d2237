"""The numbers that a model reads, in SQL: columns, dates, transforms and I() expressions."""

from collections.abc import Mapping
from typing import NamedTuple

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
from robreg.reports.sql_syntax import column, label, number, text
from robreg.tables.chunk import MISSING_MARKS
from robreg.tables.dates import SECONDS_PER_DAY

DAYS_BEFORE_1970 = 719469  # from the last day of February in the year 0
DIGITS = "0123456789"

# Each transform, and where it is defined.
FUNCTIONS = {
    "log": ("LN({})", "{} > 0"),
    "log10": ("LOG10({})", "{} > 0"),
    "log1p": ("LN(1 + {})", "{} > -1"),
    "sqrt": ("SQRT({})", "{} >= 0"),
    "exp": ("EXP({})", f"EXP({{}}) <= {number(limits.MAGNITUDE)}"),
    "abs": ("ABS({})", "{} IS NOT NULL"),
}
COMPARISONS = {"==": "=", "!=": "<>"}
CONNECTIVES = {"&": "AND", "|": "OR"}


class Quantity(NamedTuple):
    sql: str
    conditions: tuple[str, ...] = ()  # under which it is defined, innermost first


def is_gap(name: str) -> str:
    """Whether a number or a date is missing. DuckDB writes some NaNs with a sign."""
    return f"LOWER({label(name)}) IN ({', '.join(map(text, [*MISSING_MARKS, '-nan']))})"


def unless_gap(name: str, sql: str, at_gap: str) -> str:
    return f"CASE WHEN {is_gap(name)} THEN {at_gap} ELSE {sql} END"


def numeric(name: str) -> Quantity:
    value = f"CAST({column(name)} AS DOUBLE)"
    is_number = f"{value} = {column(name)}"  # SQLite casts any other text to a number too
    return Quantity(value, (is_number, _within_limit(value)))


def days(name: str) -> Quantity:
    """Since 1970-01-01 UTC. The databases share no function of dates, so this reads the ISO 8601 text."""
    written = f"CAST({column(name)} AS TEXT)"

    def field(source: str, start: int, length: int | str = 2) -> str:
        return f"CAST('0' || SUBSTR({source}, {start}, {length}) AS DOUBLE)"

    year, month, day = field(written, 1, 4), field(written, 6), field(written, 9)
    year_from_march = f"({year} - CAST({month} < 3 AS DOUBLE))"
    month_from_march = f"({month} - 3 + 12 * CAST({month} < 3 AS DOUBLE))"
    date = (
        f"FLOOR(365.25e0 * {year_from_march}) - FLOOR({year_from_march} / 100) + FLOOR({year_from_march} / 400)"
        f" + FLOOR((153 * {month_from_march} + 2) / 5) + {day} - {DAYS_BEFORE_1970}"
    )
    after_minutes = f"LTRIM(SUBSTR({written}, 17), ':.{DIGITS}')"
    zone = f"REPLACE({after_minutes}, ':', '')"
    offset = f"(60 * {field(zone, 2)} + {field(zone, 4)}) * CASE WHEN {zone} LIKE '-%' THEN -1 ELSE 1 END"
    second = field(f"SUBSTR({written}, 1, LENGTH({written}) - LENGTH({after_minutes}))", 18, 20)
    seconds = f"3600 * {field(written, 12)} + 60 * ({field(written, 15)} - {offset}) + {second}"
    is_leap = f"{year} % 4 = 0 AND ({year} % 100 <> 0 OR {year} % 400 = 0)"
    last_day = (
        f"CASE WHEN {month} = 2 THEN 28 + CAST({is_leap} AS DOUBLE) WHEN {month} IN (4, 6, 9, 11) THEN 30 ELSE 31 END"
    )
    conditions = (
        f"{written} LIKE '____-__-__' OR {written} LIKE '____-__-_____:__%'",
        f"LTRIM(SUBSTR({written}, 1, 16), '-T :{DIGITS}') = ''",
        f"{zone} IN ('', 'Z') OR (SUBSTR({zone}, 1, 1) IN ('+', '-') AND LTRIM(SUBSTR({zone}, 2), '{DIGITS}') = '')",
        f"{month} BETWEEN 1 AND 12 AND {day} BETWEEN 1 AND {last_day}",
        f"{field(written, 12)} <= 24 AND {field(written, 15)} < 60 AND {second} < 61",
    )
    return Quantity(f"({date} + ({seconds}) / {SECONDS_PER_DAY})", conditions)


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
        return Quantity(f"CAST({a} <> 0 {CONNECTIVES[operator]} {b} <> 0 AS DOUBLE)")
    if OPERATORS[operator].precedence == Precedence.COMPARISON:
        return Quantity(f"CAST({a} {COMPARISONS.get(operator, operator)} {b} AS DOUBLE)")
    value = f"POWER({a}, {b})" if operator == "^" else f"({a} {operator} {b})"
    domains = {"/": [f"{b} <> 0"], "^": [f"{a} <> 0 OR {b} >= 0", f"{a} >= 0 OR {b} = FLOOR({b})"]}
    return Quantity(value, (*domains.get(operator, []), _within_limit(value)))


def _within_limit(value: str) -> str:
    return f"ABS({value}) <= {number(limits.MAGNITUDE)}"
