"""A model's columns, read in SQL as the model reads them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from robreg import limits
from robreg.errors import UsageError
from robreg.model.predictor import Predictor
from robreg.reports.sql.dates import days
from robreg.reports.sql.levels import by_level
from robreg.reports.sql.syntax import Quantity, among, column, double, first_of, label, number, text
from robreg.tables.chunk import Reading
from robreg.tables.notation import Notation
from robreg.tables.numbers import EXACT_INTEGERS, plain_number
from robreg.tables.rows import Column

NANS = ("nan", "-nan", "NaN")  # as the databases write them


@dataclass(frozen=True)
class Inputs:
    model: Predictor
    averages_unseen: bool

    def quantity(self, own: Column) -> Quantity:
        """Of a number or a date. An optional one is defined at a gap too, where it is to be filled."""
        name = own.name
        found = self._numeric(name) if own.kind == "number" else days(name, self._notation(name).date_order)
        if own.optional:
            return Quantity(found.sql, tuple(self.unless_gap(name, each, at_gap="TRUE") for each in found.conditions))
        is_no_code = (self.unless_gap(name, "TRUE", at_gap="FALSE"),) if self.model.conventions.na else ()
        return Quantity(found.sql, found.conditions + is_no_code)

    def unless_gap(self, name: str, sql: str, at_gap: str) -> str:
        """For a number or a date."""
        na = self.model.conventions.na
        gaps = [among(f"LOWER({label(name)})", map(text, [*Reading(na=na).missing_marks, *NANS]))]
        codes = [number(code) for code in map(plain_number, na) if code is not None]
        if codes and Column(name, "number") in self._kinds:
            gaps.append(f"{among(double(column(name)), codes)} AND {self._numeric(name).conditions[0]}")
        return first_of([(gap, at_gap) for gap in gaps], sql)

    def by_level(self, name: str, values: Mapping[str, str], at_gap: str = "NULL", at_new: str = "NULL") -> str:
        notation = self._notation(name)
        gaps = ["", *self._marks[name], *self.model.conventions.na, *(NANS if notation.levels == "numbers" else ())]
        return by_level(name, notation, dict.fromkeys(gaps if at_gap != at_new else (), at_gap) | dict(values), at_new)

    def _numeric(self, name: str) -> Quantity:
        value = double(column(name))
        # SQLite casts any text to a number, and compares a large integer with its double exactly. The signs keep it
        # from taking the text 1.234 for a number, where the model would read a thousands mark.
        sign = "+" if self._notation(name).decimal == "," else ""
        is_number = f"{sign}{value} = {sign}{column(name)}"
        is_large = f"ABS({value}) >= {number(EXACT_INTEGERS)} AND LTRIM({label(name)}, '-0123456789') = ''"
        return Quantity(value, (f"({is_number} OR {is_large})", f"ABS({value}) <= {number(limits.MAGNITUDE)}"))

    def _notation(self, name: str) -> Notation:
        notation = self.model.conventions.columns.get(name, Notation())
        if notation.free_dates and (notation.levels == "times" or Column(name, "time") in self._kinds):
            raise UsageError(
                f"SQL cannot read dates in the form that {name} had in training. "
                "Fit the model on dates such as 2024-01-31, or score with `robreg predict`."
            )
        return notation

    @cached_property
    def _kinds(self) -> set[Column]:
        return {Column(each.name, each.kind) for each in self.model.inputs}

    @cached_property
    def _marks(self) -> dict[str, tuple[str, ...]]:
        return {each.name: each.missing_marks for each in self.model.inputs if each.kind == "text"}
