"""A column, perhaps transformed, and what the training rows show about such variables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched
from typing import Self

import numpy as np
from msgspec import field

from robreg import limits
from robreg.arrays import Array, stack_width
from robreg.errors import DataError
from robreg.features.expression import Expression, columns_in, evaluate, parse_expression, transformed
from robreg.features.tokens import Tokens
from robreg.numerics.scales import interpolated_quantiles, systematic_sample
from robreg.record import Record
from robreg.tables.rows import Rows

EXPRESSION_MARK = "~I("  # the ~ tells an expression from a column with a name such as I(mA)
MARK_LENGTH = len(EXPRESSION_MARK)


class Variable(Record, frozen=True):
    """A column or an I() expression, inside any functions. A model file keeps an expression as its marked text."""

    source: str = field(name="column")
    functions: tuple[str, ...] = field(default=(), name="transforms")  # innermost first

    @classmethod
    def computed(cls, expression: Expression) -> Self:
        return cls(f"{EXPRESSION_MARK}{expression})")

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


def columns_of(variables: Iterable[Variable], rows: Rows) -> list[Array]:
    """The values of each."""
    numbers = rows.numbers
    return [numbers[x.source] if x.source in numbers and not x.functions else x.values(rows) for x in variables]


def matrices_of(variables: Iterable[Variable], rows: Rows) -> Iterator[Array]:
    """The same, a few at a time: each (variables, rows)."""
    for some in batched(columns_of(variables, rows), stack_width(len(rows)), strict=False):
        yield np.array(some) if len(some) > 1 else some[0][None]


@lru_cache(maxsize=limits.DESIGN_COLUMNS)
def _parsed(source: str) -> Expression:
    tokens = Tokens(source.removeprefix(EXPRESSION_MARK)[: limits.FORMULA_LENGTH])
    with tokens.parentheses():
        expression = parse_expression(tokens, str)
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
