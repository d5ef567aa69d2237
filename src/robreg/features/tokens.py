"""A formula's tokens, and the hints for what other programs' formulas have."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import isfinite

from robreg import limits
from robreg.errors import UsageError
from robreg.wording import suggestion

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
    ("offset",): "Subtract the offset from the target in the table first.",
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
