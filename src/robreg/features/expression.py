"""What stands inside I(): a tree of arithmetic and comparisons. `str` gives text that parses to the same tree."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from robreg import limits
from robreg.arrays import Array
from robreg.errors import UsageError
from robreg.features.tokens import Tokens, unknown_function

TRANSFORMS = {"log": np.log, "log10": np.log10, "log1p": np.log1p, "sqrt": np.sqrt, "exp": np.exp, "abs": np.abs}
NUMBER = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
DATE = re.compile(r"\d{4}([-/])\d\d?\1\d\d?")
MOST_OPERANDS = 100  # keeps the tree shallow enough to recurse on


class Precedence(IntEnum):
    OR = 1
    AND = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    SIGN = 6
    POWER = 7
    ATOM = 8


class Operator(NamedTuple):
    apply: Callable[[Array, Array], Array]
    precedence: Precedence


OPERATORS = {
    "|": Operator(np.logical_or, Precedence.OR),
    "&": Operator(np.logical_and, Precedence.AND),
    "<": Operator(np.less, Precedence.COMPARISON),
    "<=": Operator(np.less_equal, Precedence.COMPARISON),
    ">": Operator(np.greater, Precedence.COMPARISON),
    ">=": Operator(np.greater_equal, Precedence.COMPARISON),
    "==": Operator(np.equal, Precedence.COMPARISON),
    "!=": Operator(np.not_equal, Precedence.COMPARISON),
    "+": Operator(np.add, Precedence.SUM),
    "-": Operator(np.subtract, Precedence.SUM),
    "*": Operator(np.multiply, Precedence.PRODUCT),
    "/": Operator(np.divide, Precedence.PRODUCT),
    "^": Operator(np.power, Precedence.POWER),
}


@dataclass(frozen=True)
class Number:
    value: float

    def __str__(self) -> str:
        return repr(self.value).removesuffix(".0")


@dataclass(frozen=True)
class Name:
    column: str

    def __str__(self) -> str:
        return self.column if PLAIN_NAME.fullmatch(self.column) else f"`{self.column}`"


@dataclass(frozen=True)
class Transformed:
    transform: str
    operand: Expression

    def __str__(self) -> str:
        return f"{self.transform}({self.operand})"


@dataclass(frozen=True)
class Negated:
    operand: Expression

    def __str__(self) -> str:
        return f"-{_written(self.operand, Precedence.POWER)}"


@dataclass(frozen=True)
class Binary:
    operator: str
    left: Expression
    right: Expression

    def __str__(self) -> str:
        precedence = _precedence(self)
        if precedence == Precedence.POWER:
            return f"{_written(self.left, Precedence.ATOM)}^{_written(self.right, Precedence.SIGN)}"
        left = _written(self.left, precedence + 1 if precedence == Precedence.COMPARISON else precedence)
        return f"{left} {self.operator} {_written(self.right, precedence + 1)}"


Expression = Number | Name | Transformed | Negated | Binary


def _precedence(tree: Expression) -> Precedence:
    if isinstance(tree, Binary):
        return OPERATORS[tree.operator].precedence
    return Precedence.SIGN if isinstance(tree, Negated) else Precedence.ATOM


def _written(tree: Expression, loosest: int) -> str:
    return str(tree) if _precedence(tree) >= loosest else f"({tree})"


def columns_in(tree: Expression) -> list[str]:
    """Each once, from left to right."""
    match tree:
        case Number():
            return []
        case Name(column):
            return [column]
        case Transformed(_, operand) | Negated(operand):
            return columns_in(operand)
        case Binary(_, left, right):
            return list(dict.fromkeys([*columns_in(left), *columns_in(right)]))


def transformed(transform: str, values: Array) -> Array:
    """NaN where it is undefined or overflows."""
    with np.errstate(all="ignore"):
        return _within_limit(TRANSFORMS[transform](values))


def evaluate(tree: Expression, numbers: Mapping[str, Array]) -> Array:
    """A comparison gives 1 or 0. NaN where any step is undefined or overflows."""
    match tree:
        case Number(value):
            return np.array(value)
        case Name(column):
            return numbers[column]
        case Transformed(transform, operand):
            return transformed(transform, evaluate(operand, numbers))
        case Negated(operand):
            return -evaluate(operand, numbers)
        case Binary(operator, left, right):
            a = evaluate(left, numbers)
            b = evaluate(right, numbers)
            with np.errstate(all="ignore"):
                values = OPERATORS[operator].apply(a, b)
            return _within_limit(np.where(np.isnan(a) | np.isnan(b), np.nan, values))


def _within_limit(values: Array) -> Array:
    return np.where(np.abs(values) > limits.MAGNITUDE, np.nan, values)


def parse_expression(tokens: Tokens, resolve: Callable[[str], str]) -> Expression:
    """Up to the first token that cannot go on with it. `resolve` gives a column's exact name."""
    tree = _Parser(tokens, resolve).expression(Precedence.OR)
    if not columns_in(tree):
        raise UsageError(f"I({tree}) uses no column. A name that looks like a number goes in `backticks`.")
    return tree


class _Parser:
    """By precedence climbing."""

    def __init__(self, tokens: Tokens, resolve: Callable[[str], str]) -> None:
        self.tokens = tokens
        self.resolve = resolve
        self.operands = 0

    def expression(self, loosest: int) -> Expression:
        tree = self.operand()
        compared = False
        while (symbol := self.tokens.peek().replace("**", "^")) in OPERATORS:
            precedence = OPERATORS[symbol].precedence
            if precedence < loosest:
                break
            if compared and precedence == Precedence.COMPARISON:
                raise UsageError("Comparisons cannot be chained. For a range, write I(x > 1 & x < 5).")
            compared = precedence == Precedence.COMPARISON
            self.tokens.take()
            tree = Binary(symbol, tree, self.expression(precedence if symbol == "^" else precedence + 1))
        return tree

    def operand(self) -> Expression:
        tokens = self.tokens
        if tokens.accept("("):
            return self.enclosed()
        self.operands += 1
        if self.operands > MOST_OPERANDS:
            raise UsageError(f"An I() passes the limit of {MOST_OPERANDS} operands.")
        if tokens.accept("-"):
            return Negated(self.expression(Precedence.SIGN))
        if tokens.starts_with(DATE) or tokens.peek().startswith(("'", '"')):
            raise UsageError(
                "I() takes numbers and columns of numbers, not text or a written date. "
                'For a category, write cat(x, ref="level"). A name inside I() goes in `backticks`.'
            )
        if NUMBER.fullmatch(tokens.peek()):
            return Number(tokens.number())
        if not tokens.at_call():
            return Name(self.resolve(tokens.name("a column or a number")))
        function = tokens.take()
        if function not in TRANSFORMS:
            raise unknown_function(function, TRANSFORMS)
        tokens.expect("(")
        return Transformed(function, self.enclosed())

    def enclosed(self) -> Expression:
        with self.tokens.parentheses():
            return self.expression(Precedence.OR)
