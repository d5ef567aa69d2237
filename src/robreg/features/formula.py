"""The grammar of formulas. They are parsed, and never run as code.

formula     := variable "~" sum
sum         := product (("+" | "-") product)*      1 is the intercept, 0 is none, and . is every other column
product     := interaction ("*" interaction)*      a*b is a + b + a:b
interaction := atom (":" atom)*
atom        := "(" sum ")" | basis "(" variable, ..., number, ..., key "=" number, ... ")" | category | variable
category    := ("cat" | "factor" | "C") "(" name ["," "ref" "=" level] ")"
variable    := name | transform "(" variable ")" | "I(" expression ")"

A name may stand in `backticks` or "quotes".
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from robreg import limits
from robreg.errors import UsageError
from robreg.features.catalogue import BASES, Call
from robreg.features.expression import TRANSFORMS, parse_expression
from robreg.features.tokens import Tokens, unknown_function, words_in
from robreg.features.variable import Variable

NUMBER_START = re.compile(r"-?[\d.]+([eE][+-]?\d+)?|-")
CATEGORY_CALLS = ("cat", "factor", "C")
SHOWN_TERM = 200  # characters, in a message

Term = tuple[Call, ...]  # a product of calls; the empty one is the intercept


@dataclass(frozen=True)
class Formula:
    target: Variable
    terms: list[Term]
    intercept: bool = True
    absorbed: tuple[str, ...] = ()  # text columns whose levels each have an effect that is not listed
    references: dict[str, str] = field(default_factory=dict)  # the chosen level, by column


def names_in(text: str) -> list[str] | None:
    """Every word that could be a column, or None if the formula may use them all."""
    words = words_in(text)
    return None if "." in words else words


def categorical_in(text: str) -> list[str]:
    """The columns inside cat()."""
    words = words_in(text)
    triples = zip(words, words[1:], words[2:], strict=False)
    return [name for call, opening, name in triples if call in CATEGORY_CALLS and opening == "("]


def parse(text: str, resolve: Callable[[str], str], others: Callable[[str], Sequence[str]]) -> Formula:
    """`resolve` gives a column's exact name, and `others` the columns that `.` stands for beside a target."""
    if len(text) > limits.FORMULA_LENGTH:
        raise UsageError(f"The formula has {len(text):,} characters; the limit is {limits.FORMULA_LENGTH:,}.")
    return _Parser(text, resolve, others).formula()


class _Parser(Tokens):
    """By recursive descent: each rule of the grammar is a method."""

    def __init__(self, text: str, resolve: Callable[[str], str], others: Callable[[str], Sequence[str]]) -> None:
        super().__init__(text)
        self.resolve = resolve
        self.others = others
        self.references: dict[str, str] = {}
        self.target = ""
        self.intercept = True

    def formula(self) -> Formula:
        target = self.variable()
        if target.expression:
            raise UsageError("The target cannot be an I(). Add it to the table as a column.")
        self.target = target.column
        self.expect("~")
        terms = self.sum()
        if self.peek():
            raise self.failure("'+'")
        return Formula(target, [term for term in terms if term], self.intercept, references=self.references)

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
        if self.peek() in CATEGORY_CALLS and self.at_call():
            return [(self.category(),)]
        if self.peek() in BASES and self.peek(1) == "(":
            return [(self.call(),)]
        return [(Call("", (self.variable(),)),)]

    def category(self) -> Call:
        self.take()
        self.expect("(")
        x = self.variable()
        if self.accept(","):
            if not (self.accept("ref") and self.accept("=")):
                raise UsageError(f"In a formula, cat is written {BASES['cat'].usage}.")
            sign = "-" if self.accept("-") else ""
            level = sign + self.name("a level")
            if self.references.setdefault(x.column, level) != level:
                raise UsageError(f"The formula gives {x.column} two reference levels.")
        self.expect(")")
        return Call.checked("cat", [x], [], {})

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

    def variable(self) -> Variable:
        if not self.at_call():
            return Variable(self.resolve(self.name("a column")))
        function = self.take()
        if function != "I" and function not in TRANSFORMS:
            raise unknown_function(function, [*TRANSFORMS, "I", *BASES])
        self.expect("(")
        with self.parentheses():
            if function == "I":
                return Variable.computed(parse_expression(self, self.resolve))
            inner = self.variable()
        return Variable(inner.source, (*inner.functions, function))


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
