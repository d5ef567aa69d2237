"""The grammar of formulas. They are parsed, and never run as code.

formula     := variable "~" sum
sum         := product (("+" | "-") product)*      1 is the intercept, 0 is none, and . is every other column
product     := interaction ("*" interaction)*      a*b is a + b + a:b
interaction := atom (":" atom)*
atom        := "(" sum ")" | basis "(" variable, ..., number, ..., key "=" number, ... ")" | variable
variable    := name | transform "(" variable ")"   a name may stand in `backticks` or "quotes"
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import isfinite

from robreg import limits
from robreg.errors import UsageError
from robreg.features.catalogue import BASES, Call
from robreg.features.variable import TRANSFORMS, Variable
from robreg.wording import suggestion

TOKEN = re.compile(r"""\s*(?:`([^`]*)`|"([^"]*)"|'([^']*)'|(?P<word>-?[\d.]+[eE][+-]?\d+\b|[\w.]+)|(?P<symbol>\S))""")
NUMBER_START = re.compile(r"-?[\d.]+([eE][+-]?\d+)?|-")
SHOWN_TOKEN = 40  # characters, in a message
SHOWN_TERM = 200

Term = tuple[Call, ...]  # a product of calls; the empty one is the intercept


@dataclass(frozen=True)
class Formula:
    target: Variable
    terms: list[Term]
    intercept: bool = True
    absorbed: tuple[str, ...] = ()  # text columns whose levels each have an effect that is not listed


def _unquoted(token: re.Match[str]) -> str:
    return next(group for group in token.groups() if group is not None)


def _words(text: str) -> list[str]:
    return [_unquoted(token) for token in TOKEN.finditer(text[: limits.FORMULA_LENGTH])]


def names_in(text: str) -> list[str] | None:
    """Every word that could be a column, or None if the formula may use them all."""
    words = _words(text)
    return None if "." in words else words


def categorical_in(text: str) -> list[str]:
    """The columns inside cat()."""
    words = _words(text)
    return [name for call, opening, name in zip(words, words[1:], words[2:], strict=False) if call + opening == "cat("]


def parse(text: str, resolve: Callable[[str], str], others: Callable[[str], Sequence[str]]) -> Formula:
    """`resolve` gives a column's exact name, and `others` the columns that `.` stands for beside a target."""
    if len(text) > limits.FORMULA_LENGTH:
        raise UsageError(f"The formula has {len(text):,} characters; the limit is {limits.FORMULA_LENGTH:,}.")
    return _Parser(text, resolve, others).formula()


class _Parser:
    """By recursive descent: each rule of the grammar is a method."""

    def __init__(self, text: str, resolve: Callable[[str], str], others: Callable[[str], Sequence[str]]) -> None:
        self.tokens = list(TOKEN.finditer(text.rstrip()))
        self.resolve = resolve
        self.others = others
        self.position = 0  # of the next token
        self.depth = 0  # of parentheses
        self.target = ""
        self.intercept = True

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
        hint = " Powers are written poly(x, 2)." if self.peek() == "^" else " Put unusual names in `backticks`."
        place = self.tokens[self.position].end() - len(self.peek()) + 1
        return UsageError(
            f"The formula has '{self.peek()[:SHOWN_TOKEN]}' at character {place}, where {wanted} should be.{hint}"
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

    def formula(self) -> Formula:
        target = self.variable()
        self.target = target.column
        self.expect("~")
        terms = self.sum()
        if self.peek():
            raise self.failure("'+'")
        return Formula(target, [term for term in terms if term], self.intercept)

    def sum(self) -> list[Term]:
        terms: dict[frozenset[Call], Term] = {}
        adding = not self.accept("-")
        while True:
            if self.peek() in ("0", "1"):
                is_one = self.take() == "1"
                self.intercept = is_one if adding else not is_one
            elif adding:
                for term in self.product():
                    terms.setdefault(frozenset(term), term)
            else:
                for term in self.product():
                    terms.pop(frozenset(term), None)
            if len(terms) > limits.DESIGN_COLUMNS:
                raise _too_many(list(terms.values())[-1])
            if self.peek() not in ("+", "-"):
                return list(terms.values())
            adding = self.take() == "+"

    def product(self) -> list[Term]:
        terms = self.interaction()
        while self.accept("*"):
            right = self.interaction()
            terms = terms + right + _crossed(terms, right)
        return terms

    def interaction(self) -> list[Term]:
        terms = self.atom()
        while self.accept(":"):
            terms = _crossed(terms, self.atom())
        return terms

    def atom(self) -> list[Term]:
        if self.accept("("):
            with self.parentheses():
                return self.sum()
        if self.accept("."):
            return [(Call("", (Variable(name),)),) for name in self.others(self.target)]
        if self.peek() in BASES and self.peek(1) == "(":
            return [(self.call(),)]
        return [(Call("", (self.variable(),)),)]

    def call(self) -> Call:
        basis = self.take()
        self.expect("(")
        variables = [self.variable()]
        numbers = []
        named = {}
        while self.accept(","):
            if self.peek(1) == "=":
                key = self.take()
                self.expect("=")
                named[key] = self.number()
            elif NUMBER_START.fullmatch(self.peek()):
                numbers.append(self.number())
            else:
                variables.append(self.variable())
        self.expect(")")
        return Call.checked(basis, variables, numbers, named)

    def number(self) -> float:
        try:
            value = float(self.peek())
        except ValueError:
            raise self.failure("a positive number") from None
        if not isfinite(value):
            raise self.failure("a finite number")
        self.take()
        return value

    def variable(self) -> Variable:
        if not self.peek() or self.tokens[self.position]["symbol"]:
            raise self.failure("a column")
        match = self.tokens[self.position]
        name = _unquoted(match)
        self.take()
        if not (match["word"] and self.accept("(")):
            return Variable(self.resolve(name))
        if name not in TRANSFORMS:
            known = [*TRANSFORMS, *(BASES if name not in BASES else ())]
            raise UsageError(f"The formula cannot use {name}() here. {suggestion(name, known)}")
        with self.parentheses():
            inner = self.variable()
        return Variable(inner.column, (*inner.transforms, name))


def _crossed(left: list[Term], right: list[Term]) -> list[Term]:
    if len(left) * len(right) > limits.DESIGN_COLUMNS:
        raise _too_many(left[-1] + right[-1])
    # As in R, (a + b):(a + b) is each pair once. But whoever writes x:x wants a square.
    repeated = [call for a in left for b in right for call in a if call in b]
    if repeated and min(len(left), len(right)) == 1:
        label = repeated[0].label
        raise UsageError(f"The formula multiplies {label} by itself. For a square, write poly({label}, 2).")
    return [tuple(dict.fromkeys(a + b)) for a in left for b in right]


def _too_many(term: Term) -> UsageError:
    label = ":".join(call.label for call in term)
    return UsageError(
        f"The formula passes the limit of {limits.DESIGN_COLUMNS:,} columns at the term {label[:SHOWN_TERM]}."
    )
