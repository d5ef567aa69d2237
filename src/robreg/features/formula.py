"""The grammar of formulas. They are parsed, and never run as code.

formula := variable "~" sum
sum     := product (("+" | "-") product)*         1 is the intercept, 0 is none, and . is every other column
product := joint ("*" joint)*                     a*b is a + b + a:b
joint   := atom (":" atom)*
atom    := "(" sum ")" | basis "(" variable, ..., number, ..., key "=" number, ... ")" | variable
variable := name | transform "(" variable ")"     a name may stand in `backticks` or "quotes"
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite

from robreg import limits
from robreg.errors import UsageError
from robreg.features.catalogue import BASES, Call
from robreg.features.variable import TRANSFORMS, Variable
from robreg.wording import suggestion

TOKEN = re.compile(r"""\s*(?:`([^`]*)`|"([^"]*)"|'([^']*)'|(-?[\d.]+[eE][+-]?\d+\b|[\w.]+)|(\S))""")

Term = tuple[Call, ...]  # a product of calls; the empty one is the intercept


@dataclass(frozen=True)
class Formula:
    target: Variable
    terms: list[Term]
    intercept: bool = True


def _words(text: str) -> list[str]:
    return [next(filter(None, match.groups()), "") for match in TOKEN.finditer(text[: limits.FORMULA_LENGTH])]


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
    def __init__(self, text: str, resolve: Callable[[str], str], others: Callable[[str], Sequence[str]]) -> None:
        self.matches, self.at, self.depth = list(TOKEN.finditer(text.rstrip())), 0, 0
        self.resolve, self.others, self.target, self.intercept = resolve, others, "", True

    def peek(self, ahead: int = 0) -> str:
        """The next token; a quoted name keeps its quotes, so that it is never taken for an operator."""
        return self.matches[self.at + ahead][0].strip() if self.at + ahead < len(self.matches) else ""

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.at += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.failure(f"'{token}'")

    def failure(self, wanted: str) -> UsageError:
        if not self.peek():
            return UsageError(f"The formula ends where {wanted} should follow. An example: y ~ a + log(b) + a:c")
        hint = " Powers are written poly(x, 2)." if self.peek() == "^" else " Put unusual names in `backticks`."
        place = self.matches[self.at].end() - len(self.peek()) + 1
        return UsageError(f"The formula has '{self.peek()[:40]}' at character {place}, where {wanted} should be.{hint}")

    def descend(self) -> None:
        self.depth += 1
        if self.depth > limits.FORMULA_DEPTH:
            raise UsageError(f"The formula nests more than {limits.FORMULA_DEPTH} deep, which is the limit.")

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
                self.intercept, self.at = adding == (self.peek() == "1"), self.at + 1
            else:
                for term in self.product():
                    terms.setdefault(frozenset(term), term) if adding else terms.pop(frozenset(term), None)
            if len(terms) > limits.DESIGN_COLUMNS:
                raise _too_many(list(terms.values())[-1])
            if not (adding := self.accept("+")) and not self.accept("-"):
                return list(terms.values())

    def product(self) -> list[Term]:
        terms = self.joint()
        while self.accept("*"):
            right = self.joint()
            terms = terms + right + _crossed(terms, right)
        return terms

    def joint(self) -> list[Term]:
        terms = self.atom()
        while self.accept(":"):
            terms = _crossed(terms, self.atom())
        return terms

    def atom(self) -> list[Term]:
        if self.accept("("):
            self.descend()
            terms = self.sum()
            self.expect(")")
            self.depth -= 1
            return terms
        if self.accept("."):
            return [(Call("", (Variable(name),)),) for name in self.others(self.target)]
        if self.peek() in BASES and self.peek(1) == "(":
            return [(self.call(),)]
        return [(Call("", (self.variable(),)),)]

    def call(self) -> Call:
        basis, self.at = self.peek(), self.at + 2
        variables, numbers, named = [self.variable()], [], {}
        while self.accept(","):
            if self.peek(1) == "=":
                key, self.at = self.peek(), self.at + 2
                named[key] = self.number()
            elif re.fullmatch(r"-?[\d.]+([eE][+-]?\d+)?|-", self.peek()):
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
        self.at += 1
        return value

    def variable(self) -> Variable:
        if not self.peek() or self.matches[self.at][5]:
            raise self.failure("a column")
        match = self.matches[self.at]
        name, self.at = next(group for group in match.groups() if group is not None), self.at + 1
        if not (match[4] and self.accept("(")):
            return Variable(self.resolve(name))
        if name not in TRANSFORMS:
            known = [*TRANSFORMS, *(BASES if name not in BASES else ())]
            raise UsageError(f"The formula cannot use {name}() here. {suggestion(name, known)}")
        self.descend()
        inner = self.variable()
        self.expect(")")
        self.depth -= 1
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
    return UsageError(f"The formula passes the limit of {limits.DESIGN_COLUMNS:,} columns at the term {label[:200]}.")
