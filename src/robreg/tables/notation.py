"""How the training table's columns were written. A model keeps this, so that every batch is read in the same way."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import msgspec

from robreg.record import Record
from robreg.tables.chunk import Reading

type Mark = Literal[".", ","]
type DateOrder = Literal["dmy", "mdy"]
type Naming = Literal["text", "numbers", "times"]


class Notation(Record, frozen=True):
    """Of one column. Whatever is None did not show, so a batch is left to show it."""

    decimal: Mark | None = None
    unit: str | None = None  # a currency, %, or empty for bare numbers
    date_order: DateOrder | None = None
    free_dates: bool = False  # whether some date was in a form such as 31 Jan 24
    levels: Naming = "text"  # what its labels are named by: as numbers, 0.50 is the level 0.5


class Conventions(Record, frozen=True):
    """The options that say what a cell means, and each column's notation."""

    na: list[str] = msgspec.field(default_factory=list)
    dash_zero: bool = False
    strip_flags: bool = False
    columns: dict[str, Notation] = msgspec.field(default_factory=dict)

    @classmethod
    def shared(cls, several: Sequence[Conventions]) -> Conventions:
        """For models that read the same rows. Where their notations differ, the rows are left to show theirs."""
        columns: dict[str, Notation] = {}
        for name, notation in (item for each in several for item in each.columns.items()):
            columns[name] = _agreed(columns.get(name, notation), notation)
        return cls(
            na=list(dict.fromkeys(code for each in several for code in each.na)),
            dash_zero=any(each.dash_zero for each in several),
            strip_flags=any(each.strip_flags for each in several),
            columns=columns,
        )

    def beside(self, reading: Reading) -> Reading:
        """With the options given for a batch, which have the last word."""
        na = [*reading.na, *(code for code in self.na if not (code == "-" and reading.dash_zero))]
        return replace(
            reading,
            na=tuple(dict.fromkeys(na)),
            dash_zero=(reading.dash_zero or self.dash_zero) and "-" not in na,
            strip_flags=reading.strip_flags or self.strip_flags,
        )


def agreed[T](*found: T | None) -> T | None:
    """The one value among these, if there is just one."""
    values = {value for value in found if value is not None}
    return values.pop() if len(values) == 1 else None


def _agreed(one: Notation, other: Notation) -> Notation:
    return Notation(
        decimal=agreed(one.decimal, other.decimal),
        unit=agreed(one.unit, other.unit),
        date_order=agreed(one.date_order, other.date_order),
        free_dates=one.free_dates or other.free_dates,
        levels=one.levels if one.levels != "text" else other.levels,
    )
