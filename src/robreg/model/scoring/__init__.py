"""Predicting a stream of rows. A bad row gets no prediction, and is counted."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from robreg.errors import DataError
from robreg.features import Variable
from robreg.features.bases import LOCAL, Levels
from robreg.model.fitted import Fitted
from robreg.model.predictor import Predictor, Request
from robreg.model.scoring.drift import Monitor
from robreg.model.scoring.output import ScoredTable
from robreg.model.scoring.solving import Solver
from robreg.numerics.summaries import merge
from robreg.progress import watch
from robreg.stores.machine import single_threaded_blas
from robreg.tables import Chunk, Purpose, Reading, folded, match_name
from robreg.tables.cells import Fault, refuse, typed
from robreg.tables.evidence import Findings, examine
from robreg.tables.formats import pieces_of
from robreg.tables.numbers import plain_numbers
from robreg.tables.rows import Column, Rows
from robreg.tables.survey import UNKNOWN, Survey
from robreg.types import Array
from robreg.wording import counted, listing, suggestion

BLOCK_BYTES = 2**23
SHOWN_CAUSES = 20
NEW_LEVEL = "a level that the fit never saw"


# Why rows of a batch got no prediction, or a doubtful one: each cause, counted over the whole batch.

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


@dataclass
class Batch:
    model: Predictor
    reading: Reading
    request: Request = field(default_factory=Request)
    strict: bool = False
    block_bytes: int = BLOCK_BYTES
    beside: Sequence[Column] = ()  # to be read too, if the input has them
    rows: int = 0
    empty: int = 0
    _solver: Solver | None = None
    _findings: Findings = field(default_factory=dict)
    _causes: Causes = field(default_factory=Causes)  # of no prediction
    _cautions: Causes = field(default_factory=Causes)
    _notes: list[str] = field(default_factory=list)
    _drift: Monitor = field(init=False)
    _unbounded: int = 0
    _uncalibrated: int = 0
    _weightless: int = 0

    def __post_init__(self) -> None:
        self.request.check(self.model.fits, aggregate=bool(self.model.members))
        self.reading = self.model.conventions.beside(self.reading)
        self._drift = Monitor(self.model, self.request)
        self._solver = Solver.of(self.model, self.request) if self.request.solve else None

    @property
    def inputs(self) -> list[Column]:
        return (self._solver or self.model).inputs

    def run(self, data: Any) -> Iterator[tuple[Chunk, Array]]:
        """Each chunk of the input as it was, and its predictions as `Request.answer` gives them."""
        return ((chunk, predictions) for chunk, _, predictions in self.scored(data))

    def frames(self, data: Any, name: str, kind: str) -> Iterator[Any]:
        """The input's rows with the new columns, for `write_table` in the format `kind`."""
        names = [name, *(end if name == "prediction" else f"{name}_{end}" for end in self.request.ends)]
        table = ScoredTable.of(pieces_of(data), self.reading, self.inputs, kind)
        for chunk, rows, predictions in self.scored(data):
            added = pl.DataFrame([pl.Series(n, v, nan_to_null=True) for n, v in zip(names, predictions, strict=True)])
            yield table.part(chunk, rows, added, self._findings)

    def check_unscored(self, most: float | None) -> None:
        """Fails if more than this share of the rows got no prediction; with no share, if none got one."""
        if not self.empty:
            return
        if most is None and self.empty == self.rows:
            raise DataError(self._unscored())
        if most is not None and self.empty / self.rows > most:
            raise DataError(f"{self._unscored()} That is more than the {100 * most:g}% that --max-unscored allows.")

    def summary(self) -> dict[str, Any]:
        """Of the rows so far, as `--summary` writes it."""
        return {
            "rows": self.rows,
            "scored": self.rows - self.empty,
            "unscored": self.empty,
            "causes": [cause.to_dict(self.model) for cause in self._causes],
            "cautions": [caution.to_dict(self.model) for caution in self._cautions],
            "drift": msgspec.to_builtins(self._drift.findings()),
            "warnings": self.warnings(),
        }

    def warnings(self) -> list[str]:
        found = self._notes + [
            f"{c.example} ({counted(c.rows, 'row')} like it){c.case_hint(self.model)}." for c in self._cautions
        ]
        found += self._drift.warnings()
        if self._uncalibrated:
            found.append(
                "The fit had too few rows to calibrate an interval at that level. The t interval, which assumes "
                f"Gaussian noise of one size, is given for {counted(self._uncalibrated, 'row')}."
            )
        if self._unbounded:
            found.append(
                f"No interval for {counted(self._unbounded, 'row')}: the fit had too few rows for that level, "
                "or has no standard errors." + " Or the curve is too flat there, beside its noise." * bool(self._solver)
            )
        if self._weightless:
            found.append(
                f"The fit's noise follows its weights, {self.model.roles.weights_name or 'by level'}, which "
                f"{counted(self._weightless, 'row')} lack. Any interval that they get is that of a typical row."
            )
        if self.empty:
            found.append(self._unscored())
        return found

    def _unscored(self) -> str:
        causes = [cause.describe(self.model) for cause in list(self._causes)[:SHOWN_CAUSES]]
        return ". ".join([f"No prediction for {self.empty:,} of {counted(self.rows, 'row')}", *causes]) + "."

    def scored(self, data: Any) -> Iterator[tuple[Chunk, Rows, Array]]:
        purpose = Purpose(verbatim=True, block_bytes=self.block_bytes)
        chunks = (chunk for piece in pieces_of(data) for chunk in self._complete(piece.chunks(self.reading, purpose)))
        for chunk in watch(chunks, "predicting"):
            with single_threaded_blas():
                rows, predictions = self._predict(chunk)
            self._notes += chunk.notes
            yield chunk, rows, predictions

    def _complete(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Those of one source, which must have every column. JSON Lines need only those that would be imputed, since
        the others leave their rows unscored; and a key may first come in the last chunk."""
        absent = self.inputs
        held = None
        for chunk in chunks:
            if held:
                yield held
            header = set(chunk.header)
            needed = (column for column in absent if column.optional or not chunk.sparse)
            absent = [column for column in needed if match_name(column.name, header) is None]
            held = chunk if absent else None
            if not held:
                yield chunk
            elif not chunk.sparse:
                break
        if held:
            names = [column.name for column in absent]
            near = suggestion(names[0], held.header)
            raise DataError(f"{held.source} lacks columns that the model needs: {listing(names)}. {near}")

    def _predict(self, chunk: Chunk) -> tuple[Rows, Array]:
        columns = [*self.inputs, *self._others(chunk)]
        settled = self._settled(chunk, columns)
        survey = Survey(self._findings, self.reading, self.model.conventions.columns)
        rows, faults = typed(settled, columns, survey, self.rows + 1)
        cautions: list[Fault] = []
        if self._solver:
            rows, predictions, unsolved, cautions = self._solver.solve(rows)
            faults += unsolved
        else:
            predictions = self.model.predict_rows(rows, self.request)
            self._drift.add(rows, ~np.isnan(predictions[0]))
        empty = np.isnan(predictions[0])
        far = _out_of_range(self.model, rows, ~empty)
        cautions += [each for each in far if not (self._solver and each.column == self._solver.column)]
        if self.request.unseen == "average":
            cautions += _averaged(self.model, rows, ~empty)
        if (unexplained := empty & rows.usable).any():
            faults += _unknowns(self.model, rows.take(unexplained), np.flatnonzero(unexplained))
        if self.strict:
            refuse(faults, chunk)
        self._causes.add(faults, chunk, rows)
        self._cautions.add(cautions, chunk, rows)
        self.rows, self.empty = self.rows + len(rows), self.empty + int(empty.sum())
        self._unbounded += int((np.isnan(predictions).any(0) & ~empty).sum())
        if coverage := self.request.interval:
            for fit, positions, part in self.model.parts(rows):
                self._weightless += int((np.isnan(fit.relative_noise(part)) & ~empty[positions]).sum())
                if not fit.calibration.resolves(coverage):
                    self._uncalibrated += int(np.isfinite(predictions[1, positions]).sum())
        return rows, predictions

    def _others(self, chunk: Chunk) -> list[Column]:
        """The fit's weights set the widths of prediction intervals."""
        weights = self.model.roles.weight_columns if self.request.interval else []
        wanted = [*self.beside, *(Column(name, "number", optional=True) for name in weights)]
        read = {(column.name, column.kind) for column in (*self.inputs, *self.model.inputs)}
        return [each for each in wanted if (each.name, each.kind) not in read and match_name(each.name, chunk.header)]

    def _settled(self, chunk: Chunk, columns: Sequence[Column]) -> Chunk:
        """With its numbers parsed, if all are bare. Otherwise what they show of the file's habits is kept."""
        known = self.model.conventions.columns
        texts = {column: series for column in columns if (series := chunk.column(column.name)).dtype == pl.String}
        notations = [known.get(column.name, UNKNOWN) for column in texts if column.kind == "number"]
        numbers = {series.name: series for column, series in texts.items() if column.kind == "number"}
        has_commas = any(evidence.rows["comma"] for evidence in self._findings.values())
        marks = {self.reading.decimal or notation.decimal for notation in notations}
        if not (has_commas or "," in marks or any(notation.unit == "%" for notation in notations)):
            plain = plain_numbers(pl.DataFrame(numbers), marks == {"."} or chunk.separator in (",", None))
            if pl.String not in plain.dtypes:
                chunk = replace(chunk, frame=chunk.frame.with_columns(plain))
                texts = {column: series for column, series in texts.items() if column.kind != "number"}

        def is_telling(column: Column) -> bool:
            naming = known.get(column.name, UNKNOWN).levels
            has_marks = naming == "numbers" and texts[column].str.contains("[.,]").any()
            return column.kind != "text" or naming == "times" or has_marks

        telling = [texts[column] for column in texts if is_telling(column)]
        self._findings = merge(self._findings, examine(chunk, self.reading, telling))
        return chunk


def _fits(model: Predictor, rows: Rows) -> Iterator[tuple[Fitted, Array, Rows]]:
    """Those that read the rows' own columns, each with its rows as it fills and pools them."""
    if not model.members:
        yield from ((fit, index, fit.encoder.recoding.apply(part)) for fit, index, part in model.parts(rows))
    for member in model.members:
        yield from _fits(member, rows)


def _unknowns(model: Predictor, rows: Rows, positions: Array) -> list[Fault]:
    """Why these complete rows have no prediction."""
    faults, open_ = [], np.ones(len(rows), bool)

    def blame(column: str | None, cause: str, index: Array) -> None:
        if len(index := index[open_[index]]):
            faults.append(Fault(column, cause, positions[index]))
            open_[index] = False

    for fit, index, part in _fits(model, rows):
        for basis in fit.encoder.features.bases():
            if isinstance(basis, Levels):
                blame(basis.x.column, NEW_LEVEL, index[basis.positions(part) < 0])
        for x in fit.encoder.features.variables():
            blame(_only_column(x), f"outside the domain of {x.name}", index[np.isnan(x.values(part))])
        if exposure := fit.encoder.roles.exposure:
            blame(exposure, "not positive, as an exposure must be", index[part.numbers[exposure] <= 0])
        blame(None, "no training rows have or connect this combination of levels", index[~fit.determines(part)])
    for grouped in (model, *model.members):
        for group, index in rows.groups(grouped.by) if grouped.by else ():
            if group not in grouped.by_group:
                blame(grouped.by[0], "in a group that has no fit", index)
    blame(None, "the prediction is too large to hold", np.arange(len(rows)))
    return faults


def _averaged(model: Predictor, rows: Rows, predicted: Array) -> Iterator[Fault]:
    """The rows that have a prediction in spite of a new level."""
    new: dict[str, Array] = {}
    for fit, index, part in _fits(model, rows):
        for basis in fit.encoder.features.bases():
            if isinstance(basis, Levels):
                new.setdefault(basis.x.column, np.zeros(len(rows), bool))[index] |= basis.positions(part) < 0
    for column, is_new in new.items():
        if len(positions := np.flatnonzero(is_new & predicted & ~rows.labels[column].missing())):
            yield Fault(column, f"{NEW_LEVEL}, so it gets the average effect", positions)


def _out_of_range(model: Predictor, rows: Rows, predicted: Array) -> Iterator[Fault]:
    """Values beyond the training range by more than its width; under a local basis, beyond it at all."""
    for fit, index, part in _fits(model, rows):
        features = fit.encoder.features
        local = {basis.x: (basis.low, basis.high) for basis in features.bases() if isinstance(basis, LOCAL)}
        for x in features.variables():
            (low, high), values = local.get(x, fit.ranges[x.name]), x.values(part)
            margin = 0 if x in local else high - low
            if len(beyond := index[((values < low - margin) | (values > high + margin)) & predicted[index]]):
                where = "outside" if x in local else "far outside"
                span = "" if model.by else f", {low:.6g} to {high:.6g}"
                effect = ", so the term keeps its value at the end" if x in local else ""
                yield Fault(
                    _only_column(x),
                    f"{where} the training range of {x.name}{span}{effect}",
                    beyond,
                )


def _only_column(x: Variable) -> str | None:
    """An expression of several columns has no one cell to show."""
    return x.column if len(x.columns) == 1 else None
