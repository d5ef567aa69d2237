"""The feature map φ. Here are its variables, and what the training rows show about them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import batched
from typing import Self

import numpy as np
from msgspec import field

from robreg import limits
from robreg.errors import DataError
from robreg.features.expression import Expression, Tokens, columns_in, evaluate, parse_expression, transformed
from robreg.numerics.scales import interpolated_quantiles, systematic_sample
from robreg.tables.rows import Labels, Rows
from robreg.types import LONG_COLUMN, Array, Record, stack_width

EXPRESSION_MARK = "~I("  # the ~ tells an expression from a column with a name such as I(mA)
MARK_LENGTH = len(EXPRESSION_MARK)


class Variable(Record, frozen=True):
    """A column or an I() expression, inside any functions. A model file keeps an expression as its marked text."""

    source: str = field(name="column")
    functions: tuple[str, ...] = field(default=(), name="transforms")  # innermost first

    @classmethod
    def computed(cls, expression: Expression) -> Self:
        return cls(f"{EXPRESSION_MARK}{expression})")

    @classmethod
    def parsed(cls, text: str, resolve: Callable[[str], str]) -> Self:
        """From what would stand inside I()."""
        return cls.computed(_whole_expression(f"{text})", resolve))

    @property
    def expression(self) -> Expression | None:
        return _parsed(self.source) if self.source[:MARK_LENGTH] == EXPRESSION_MARK else None

    @property
    def columns(self) -> list[str]:
        """Those of the table that it reads."""
        return columns_in(expression) if (expression := self.expression) else [self.source]

    @property
    def column(self) -> str:
        """The first of `columns`."""
        return self.columns[0] if self.source[:MARK_LENGTH] == EXPRESSION_MARK else self.source

    @property
    def transforms(self) -> tuple[str, ...]:
        """All that is done to the columns, I() included."""
        return ("I", *self.functions) if self.expression else self.functions

    @property
    def name(self) -> str:
        name = f"I({self.expression})" if self.source[:MARK_LENGTH] == EXPRESSION_MARK else self.source
        for function in self.functions:
            name = f"{function}({name})"
        return name

    def values(self, rows: Rows) -> Array:
        """NaN where a transform is undefined or overflows."""
        for column in self.columns:
            if column in rows.labels and column not in rows.numbers:
                raise DataError(f"{self.name} needs numbers, but {column} holds text.")
        values = evaluate(self.expression, rows.numbers) if self.expression else rows.numbers[self.source]
        for function in self.functions:
            values = transformed(function, values)
        return values


def and_their_columns(variables: Sequence[Variable]) -> list[Variable]:
    """Then any columns that they transform."""
    inside = [Variable(name) for x in variables if x.functions or x.expression for name in x.columns]
    return list(dict.fromkeys([*variables, *inside]) if inside else variables)


def columns_of(variables: Iterable[Variable], rows: Rows) -> list[Array]:
    """The values of each."""
    numbers = rows.numbers
    return [numbers[x.source] if x.source in numbers and not x.functions else x.values(rows) for x in variables]


def matrices_of(variables: Iterable[Variable], rows: Rows) -> Iterator[Array]:
    """The same, a few at a time: each (variables, rows)."""
    width = 1 if len(rows) >= LONG_COLUMN else stack_width(len(rows))
    for some in batched(columns_of(variables, rows), width, strict=False):
        yield np.array(some) if len(some) > 1 else some[0][None]


@lru_cache(maxsize=limits.DESIGN_COLUMNS)
def _parsed(source: str) -> Expression:
    return _whole_expression(source.removeprefix(EXPRESSION_MARK), str)


def _whole_expression(text: str, resolve: Callable[[str], str]) -> Expression:
    """The text ends with its closing parenthesis."""
    tokens = Tokens(text[: limits.FORMULA_LENGTH])
    with tokens.parentheses():
        expression = parse_expression(tokens, resolve)
    if tokens.peek():
        raise tokens.failure("its end")
    return expression


@dataclass(frozen=True)
class Profile:
    """What a term may learn from."""

    sample: Rows
    counts: Array  # of the sample's rows
    ranges: dict[str, tuple[float, float]]  # of each variable, over all rows
    levels: dict[str, list[str]]  # of each text column, sorted
    seed: int
    level_rows: dict[str, dict[str, int]]  # of each text column
    absorbed: tuple[str, ...] = ()  # the text columns whose levels are not listed
    flagged: tuple[str, ...] = ()  # the numbers that get an indicator of their gaps

    def spaced(self, x: Variable, most: int) -> Rows:
        """Rows at even steps through x's distribution, so the same ones in any order and however copies are given."""
        return self.sample.take(systematic_sample(x.values(self.sample), self.counts, most))

    def quantiles(self, x: Variable, probabilities: Array | list[float]) -> Array:
        return interpolated_quantiles(x.values(self.sample), self.counts, np.asarray(probabilities))


# What is done to a table's cells before any term reads them: gaps are filled, and rare levels are pooled.

MISSING_LEVEL = "(missing)"
POOLED_LEVEL = "(other)"
GAP_MARK = "~missing "  # filled rows keep where a column's gaps were, under its name with this in front


class NumberFill(Record, frozen=True):
    median: float
    gaps: int  # in training
    typical: list[float]  # the means of equal shares of the sorted values: what a gap may hide


class Recoding(Record, frozen=True):
    """Each is by column. A text is filled first, and then pooled."""

    numbers: dict[str, NumberFill] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)  # MISSING_LEVEL, or the commonest if training had no gap
    pooled: dict[str, list[str]] = field(default_factory=dict)  # the levels that become POOLED_LEVEL

    @property
    def flagged(self) -> tuple[str, ...]:
        """The numbers that get an indicator of their gaps."""
        return tuple(name for name, fill in self.numbers.items() if fill.gaps)

    def apply(self, rows: Rows) -> Rows:
        """Doing so again changes nothing."""
        if not (self.numbers or self.texts or self.pooled):
            return rows
        numbers = dict(rows.numbers)
        for name, fill in self.numbers.items():
            if fill.gaps:
                numbers[GAP_MARK + name] = gaps_in(rows, name)
            numbers[name] = np.where(np.isnan(numbers[name]), fill.median, numbers[name])
        labels = dict(rows.labels)
        for name, level in self.texts.items():
            labels[name] = Labels(labels[name].text.fill_null(level))
        for name, rare in self.pooled.items():
            text = labels[name].text
            labels[name] = Labels(text.set(text.is_in(rare).fill_null(False), POOLED_LEVEL))
        return replace(rows, numbers=numbers, labels=labels)


def gaps_in(rows: Rows, name: str) -> Array:
    """Where a number is missing, or was until it was filled."""
    marked = rows.numbers.get(GAP_MARK + name)
    return np.isnan(rows.numbers[name]) if marked is None else marked
