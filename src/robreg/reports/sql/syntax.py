"""Pieces of SQL that the databases read alike. Long sums and choices are shallow trees, since they limit depth."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from robreg.errors import DataError

ALIAS = "t"  # of the table. SQLite takes an unknown name for text, unless it is qualified
BRANCHES = 32  # of one CASE or one sum


class Quantity(NamedTuple):
    sql: str
    conditions: tuple[str, ...] = ()  # under which it is defined, innermost first


def identifier(name: str) -> str:
    return _quoted(name, '"')


def column(name: str) -> str:
    return f"{ALIAS}.{identifier(name)}"


def text(value: str) -> str:
    return _quoted(value, "'")


def _quoted(value: str, quote: str) -> str:
    if "\0" in value:
        raise DataError(f"SQL cannot hold the NUL character in {value!r}.")
    return quote + value.replace(quote, 2 * quote) + quote


def number(value: float) -> str:
    """The exponent makes it a double, and neither an integer nor a decimal."""
    digits = repr(float(value))
    literal = digits if "e" in digits else f"{digits}e0"
    return f"({literal})" if literal.startswith("-") else literal


def double(value: str) -> str:
    return f"CAST({value} AS DOUBLE PRECISION)"


def indicator(condition: str) -> str:
    return double(f"CAST({condition} AS INTEGER)")


def among(value: str, choices: Iterable[str]) -> str:
    return f"{value} IN ({', '.join(choices)})"


def total(parts: Sequence[str], separator: str = " + ") -> str:
    if len(parts) > BRANCHES:
        sums = [total(parts[start : start + BRANCHES], separator) for start in range(0, len(parts), BRANCHES)]
        return total(sums, separator)
    return f"({separator.join(parts) or number(0)})"


def polynomial(x: str, coefficients: Sequence[str]) -> str:
    """By Horner's rule. The constant comes first."""
    *lower, value = coefficients
    for coefficient in reversed(lower):
        value = f"({value} * {x} + {coefficient})"
    return value


def guarded(conditions: Iterable[str], value: str) -> str:
    """NULL unless all hold. They are tried in order, so each may rely on those before it."""
    refusals = "".join(f"\n  WHEN ({condition}) IS NOT TRUE THEN NULL" for condition in dict.fromkeys(conditions))
    return f"CASE{refusals}\n  ELSE {value} END" if refusals else value


def by_interval(x: str, edges: Sequence[str], values: Sequence[str]) -> str:
    """The value for the interval in which x lies. An edge belongs to the interval above it."""
    if len(values) > BRANCHES:
        starts = range(0, len(values), BRANCHES)
        inner = [by_interval(x, edges[k : k + BRANCHES - 1], values[k : k + BRANCHES]) for k in starts]
        return by_interval(x, edges[BRANCHES - 1 :: BRANCHES], inner)
    *below, last = values
    return first_of(((f"{x} < {edge}", value) for edge, value in zip(edges, below, strict=True)), last)


def first_of(branches: Iterable[tuple[str, str]], otherwise: str = "NULL") -> str:
    """The value beside the first condition that holds."""
    cases = "".join(f"\n    WHEN {condition} THEN {value}" for condition, value in branches)
    return f"CASE{cases}\n    ELSE {otherwise} END" if cases else otherwise


def label(name: str) -> str:
    """Empty where it is missing."""
    return f"COALESCE(TRIM(CAST({column(name)} AS TEXT)), '')"
