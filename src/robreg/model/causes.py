"""Why rows of a batch got no prediction, or a doubtful one: each cause, counted over the whole batch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from robreg.features.bases import Levels
from robreg.model.predictor import Predictor
from robreg.tables.cells import Fault
from robreg.tables.chunk import Chunk, folded
from robreg.tables.rows import Rows
from robreg.wording import listing

MOST_VALUES = 100  # that are kept for one cause
SHOWN_VALUES = 6


@dataclass
class Cause:
    column: str | None
    cause: str
    example: str
    rows: int = 0
    values: dict[str, None] = field(default_factory=dict)  # the labels at fault, in order

    def other_case(self, model: Predictor) -> dict[str, str]:
        """The new labels that differ from a known one only by case, each with that one."""
        known = set(_levels(model, self.column)) if self.values else set()
        by_folded = {folded(level): level for level in sorted(known)}
        new = (value for value in self.values if value not in known)
        return {value: by_folded[folded(value)] for value in new if folded(value) in by_folded}

    def describe(self, model: Predictor) -> str:
        text = self.example
        if self.rows > 1:
            text += f"; {self.rows:,} such rows"
        if len(self.values) > 1:
            text += f", with {listing(map(repr, self.values), SHOWN_VALUES)}"
        return text + self.case_hint(model)

    def case_hint(self, model: Predictor) -> str:
        for new, known in self.other_case(model).items():
            return f". {new!r} differs from the known level {known!r} only by case"
        return ""

    def to_dict(self, model: Predictor) -> dict[str, Any]:
        return {
            "column": self.column,
            "cause": self.cause,
            "rows": self.rows,
            "example": self.example,
            "values": list(self.values),
            "other_case": self.other_case(model),
        }


@dataclass
class Causes:
    _found: dict[tuple[str | None, str], Cause] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Cause]:
        return iter(self._found.values())

    def add(self, faults: Iterable[Fault], chunk: Chunk, rows: Rows) -> None:
        for fault in faults:
            key = fault.column, fault.cause
            if key not in self._found:
                self._found[key] = Cause(fault.column, fault.cause, fault.describe(chunk))
            cause = self._found[key]
            cause.rows += len(fault.positions)
            if fault.column in rows.labels and (room := MOST_VALUES - len(cause.values)):
                labels = rows.labels[fault.column].take(fault.positions).text.drop_nulls().unique().sort()
                cause.values |= dict.fromkeys(labels.filter(~labels.is_in(list(cause.values))).head(room))


def _levels(model: Predictor, column: str | None) -> Iterator[str]:
    """All that the model knows in this column, as a category or as a group."""
    for fit in model.fits:
        yield from (label for name, label in zip(model.by, fit.group, strict=True) if name == column)
        for basis in fit.encoder.features.bases():
            if isinstance(basis, Levels) and basis.x.column == column:
                yield from basis.levels
    for member in model.members:
        yield from _levels(member, column)
