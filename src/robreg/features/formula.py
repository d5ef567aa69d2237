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
from typing import NamedTuple

from robreg import limits
from robreg.errors import UsageError
from robreg.features import Profile, Variable, and_their_columns
from robreg.features.bases import Basis, Haar, Harmonics, Levels, Pieces, Plain, Powers, RandomFourier, Spline
from robreg.features.expression import TRANSFORMS, Tokens, parse_expression, unknown_function, words_in
from robreg.types import Record

NUMBER_START = re.compile(r"-?[\d.]+([eE][+-]?\d+)?|-")
CATEGORY_CALLS = ("cat", "factor", "C")
SHOWN_TERM = 200  # characters, in a message

type Term = tuple[Call, ...]  # a product of calls; the empty one is the intercept


@dataclass(frozen=True)
class Formula:
    target: Variable
    terms: list[Term]
    intercept: bool = True
    absorbed: tuple[str, ...] = ()  # text columns whose levels each have an effect that is not listed
    references: dict[str, str] = field(default_factory=dict)  # the chosen level, by column
    exposure: str | None = None  # φ's last column. It gets no slope, and is there to be screened and watched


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


# The bases that a formula can call, and their arguments.

POSITIVE_RANGE = (1e-12, 1e30)  # of a period or a bandwidth
DEEPEST_HAAR = 60  # keeps the count of columns finite


class Entry(NamedTuple):
    learn: Callable[..., Basis]
    usage: str
    defaults: dict[str, float | None]  # None: required
    width: Callable[..., float]  # the number of columns, at least


BASES = {
    "cat": Entry(learn=Levels.learn, usage='cat(x) or cat(x, ref="level")', defaults={}, width=lambda: 1),
    "poly": Entry(
        learn=Powers.learn,
        usage="poly(x, degree)",
        defaults={"degree": None},
        width=lambda degree: degree,
    ),
    "bs": Entry(
        learn=Spline.learn,
        usage="bs(x, df=6, degree=3)",
        defaults={"df": 6, "degree": 3},
        width=lambda df, degree: df,
    ),
    "piecewise": Entry(
        learn=Pieces.learn,
        usage="piecewise(x, pieces, degree=1)",
        defaults={"pieces": None, "degree": 1},
        width=lambda pieces, degree: pieces * (degree + 1) - 1,
    ),
    "haar": Entry(
        learn=Haar.learn,
        usage="haar(x, levels)",
        defaults={"levels": None},
        width=lambda levels: 2 ** min(levels, DEEPEST_HAAR) - 1,
    ),
    "trig": Entry(
        learn=Harmonics.learn,
        usage="trig(x, order, period)",
        defaults={"order": None, "period": None},
        width=lambda order, period: 2 * order,
    ),
    "rff": Entry(
        learn=RandomFourier.learn,
        usage="rff(x, ..., features=100, bandwidth=0)",
        defaults={"features": 100, "bandwidth": 0},
        width=lambda features, bandwidth: features,
    ),
}


class Call(Record, frozen=True):
    """A basis before it has seen data. With no `basis`, a variable as it is: a number, or the levels of a text."""

    basis: str
    operands: tuple[Variable, ...]
    arguments: tuple[tuple[str, float], ...] = ()

    @classmethod
    def checked(
        cls, basis: str, variables: Sequence[Variable], numbers: Sequence[float], named: dict[str, float]
    ) -> Call:
        entry = BASES[basis]
        given = entry.defaults | dict(zip(entry.defaults, numbers, strict=False)) | named
        values = {key: value for key, value in given.items() if value is not None}
        if set(values) != set(entry.defaults) or len(numbers) > len(values) or (len(variables) > 1 and basis != "rff"):
            raise UsageError(f"In a formula, {basis} is written {entry.usage}.")
        if basis == "cat" and variables[0].transforms:
            raise UsageError("In a formula, cat() takes a column as it is.")
        call = cls(basis, tuple(variables), tuple(values.items()))
        call._check_arguments()
        return call

    def _check_arguments(self) -> None:
        values = dict(self.arguments)
        for key, value in values.items():
            if key in ("period", "bandwidth"):
                is_automatic = key == "bandwidth" and value == 0
                if not (is_automatic or POSITIVE_RANGE[0] <= value <= POSITIVE_RANGE[1]):
                    raise UsageError(f"In {self.label}, {key} must be positive.")
                continue
            least = 0 if key == "degree" and self.basis != "poly" else 1
            if value != int(value) or value < least or (key == "df" and value < values["degree"]):
                floor = "its degree and 1" if key == "df" else least
                raise UsageError(f"In {self.label}, {key} must be a whole number, at least {floor}.")
        if values.get("degree", 0) > limits.POLYNOMIAL_DEGREE:
            raise UsageError(f"{self.label} passes the limit of degree {limits.POLYNOMIAL_DEGREE}. Try bs().")

    @property
    def variables(self) -> list[Variable]:
        """All that the table must give: the operands, and the columns inside any functions."""
        return and_their_columns(self.operands)

    @property
    def is_bare(self) -> bool:
        """Whether it is a column's name alone, which leaves open if that is a number or a category."""
        return not self.basis and not self.operands[0].transforms

    @property
    def label(self) -> str:
        inside = ", ".join([*(x.name for x in self.operands), *(f"{value:g}" for _, value in self.arguments)])
        return f"{self.basis}({inside})" if self.basis else inside

    @property
    def least_width(self) -> float:
        return max(BASES[self.basis].width(**dict(self.arguments)), 1) if self.basis else 1

    def learn(self, profile: Profile) -> Basis:
        if self.basis:
            return BASES[self.basis].learn(profile, *self.operands, **dict(self.arguments))
        (x,) = self.operands
        return Plain(x) if x.column in profile.sample.numbers else Levels.learn(profile, x)
