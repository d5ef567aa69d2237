"""What stands inside I(): a tree of arithmetic and comparisons. `str` gives text that parses to the same tree."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from math import isfinite
from typing import NamedTuple

import numpy as np

from robreg import limits
from robreg.errors import UsageError
from robreg.types import Array
from robreg.wording import suggestion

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


# A formula's tokens, and the hints for what other programs' formulas have.

TOKEN = re.compile(
    r"""\s*(?:`([^`]*)`|"([^"]*)"|'([^']*)'|(?P<word>[\d.]+[eE][+-]?\d+\b|[\w.]+)|(?P<symbol>[<>=!]=|\*\*|\S))"""
)
SHOWN_TOKEN = 40  # characters, in a message

SYMBOL_HINTS = {
    ("^", "**"): "Powers are written poly(x, 2) or I(x^2).",
    ("|",): "For fixed effects, leave them out of the formula and give --absorb firm,year.",
    ("/", "+", "-", "*"): "Arithmetic goes inside I(), as in I(a / b) or log(I(x + 1)).",
    ("<", "<=", ">", ">=", "==", "!=", "&"): "A comparison goes inside I(), as in I(age > 40).",
    ("=",): "The target is followed by ~, and a test of equality is written I(x == 1).",
}
FUNCTION_HINTS = {
    ("lag", "lead", "diff", "shift", "l", "d"): "A formula sees one row at a time: add that column to the table first.",
    ("as.factor", "relevel", "treatment"): 'A category is written cat(x), or cat(x, ref="level").',
    ("s", "ns", "cr", "rcs", "spline"): "A spline is written bs(x).",
    ("ln", "np.log"): "The natural logarithm is log(x).",
    ("log2",): "Write I(log(x) / log(2)).",
    ("pow", "power", "square"): "Powers are written poly(x, 2) or I(x^2).",
    ("sin", "cos"): "Waves are written trig(x, order, period).",
    ("scale", "center", "standardize"): "Give the centre and the unit yourself, as in I((x - 40) / 10).",
    ("offset",): "For offset(log(x)), give --link log --exposure x. Otherwise subtract it from the target first.",
    ("ifelse",): "A comparison is 1 or 0, as in I(x * (x > 0)).",
    ("fe", "absorb"): "For fixed effects, give --absorb firm,year.",
    ("cluster",): "For clustered errors, give --cluster.",
    ("cat", "factor", "c", "poly", "bs", "piecewise", "haar", "trig", "rff"): (
        "A basis is written in lower case, after the ~, and inside no other function."
    ),
}


def _hint(word: str, hints: dict[tuple[str, ...], str]) -> str | None:
    return next((hint for words, hint in hints.items() if word in words), None)


def unknown_function(name: str, known: Collection[str]) -> UsageError:
    hint = _hint(name.lower(), FUNCTION_HINTS) or suggestion(name, known)
    return UsageError(f"The formula cannot use {name[:SHOWN_TOKEN]}() here. {hint}")


def _unquoted(token: re.Match[str]) -> str:
    return next(group for group in token.groups() if group is not None)


def words_in(text: str) -> list[str]:
    return [_unquoted(token) for token in TOKEN.finditer(text[: limits.FORMULA_LENGTH])]


class Tokens:
    """A cursor over the tokens of a text."""

    def __init__(self, text: str) -> None:
        self.text = text.rstrip()
        self.tokens = list(TOKEN.finditer(self.text))
        self.position = 0  # of the next token
        self.depth = 0  # of parentheses

    def peek(self, ahead: int = 0) -> str:
        """The next token; a quoted name keeps its quotes, so that it is never taken for an operator."""
        position = self.position + ahead
        return self.tokens[position][0].strip() if position < len(self.tokens) else ""

    def take(self) -> str:
        token = self.peek()
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        if found:
            self.take()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.failure(f"'{token}'")

    def failure(self, wanted: str) -> UsageError:
        if not self.peek():
            return UsageError(f"The formula ends where {wanted} should follow. An example: y ~ a + log(b) + a:c")
        hint = _hint(self.peek(), SYMBOL_HINTS) or "Put unusual names in `backticks`."
        token = self.peek()[:SHOWN_TOKEN]
        return UsageError(
            f"The formula has '{token}' at character {self._start() + 1}, where {wanted} should be. {hint}"
        )

    @contextmanager
    def parentheses(self) -> Iterator[None]:
        """Around the parsing of what follows an opening parenthesis."""
        self.depth += 1
        if self.depth > limits.FORMULA_DEPTH:
            raise UsageError(f"The formula nests more than {limits.FORMULA_DEPTH} deep, which is the limit.")
        yield
        self.expect(")")
        self.depth -= 1

    def number(self) -> float:
        try:
            value = float(self.peek())
        except ValueError:
            raise self.failure("a positive number") from None
        if not isfinite(value):
            raise self.failure("a finite number")
        self.take()
        return value

    def name(self, wanted: str) -> str:
        """A word, or what stands in quotes."""
        if not self.peek() or self.tokens[self.position]["symbol"]:
            raise self.failure(wanted)
        name = _unquoted(self.tokens[self.position])
        self.take()
        return name

    def at_call(self) -> bool:
        return self.peek(1) == "(" and bool(self.tokens[self.position]["word"])

    def starts_with(self, pattern: re.Pattern[str]) -> bool:
        return bool(self.peek() and pattern.match(self.text, self._start()))

    def _start(self) -> int:
        """Where the next token is in the text."""
        return self.tokens[self.position].end() - len(self.peek())
