"""Predicting a stream of rows. A bad row gets no prediction, and is counted."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from robreg.arrays import Array
from robreg.errors import DataError, UsageError
from robreg.features.bases import LOCAL, Levels
from robreg.model.fitted import Fitted
from robreg.model.predictor import Predictor
from robreg.model.request import Request
from robreg.numerics.summaries import merge
from robreg.progress import watch
from robreg.stores.threads import single_threaded_blas
from robreg.tables.chunk import Chunk, Purpose, Reading, match_name
from robreg.tables.json_text import with_members
from robreg.tables.merging import aligned, common_schema, conformed
from robreg.tables.numbers import is_plain, plain_numbers
from robreg.tables.rows import Fault, Rows, refuse, typed
from robreg.tables.sources import format_of, pieces_of
from robreg.tables.survey import Findings, Survey, examine
from robreg.wording import counted, listing, suggestion

BLOCK_BYTES = 2**23


@dataclass
class _Complaint:
    example: str
    count: int = 0
    values: dict[str, None] = field(default_factory=dict)


@dataclass
class Batch:
    model: Predictor
    reading: Reading
    request: Request = field(default_factory=Request)
    strict: bool = False
    block_bytes: int = BLOCK_BYTES
    rows: int = 0
    empty: int = 0
    _findings: Findings = field(default_factory=dict)
    _complaints: dict[tuple[str | None, str], _Complaint] = field(default_factory=dict)
    _cautions: dict[tuple[str | None, str], _Complaint] = field(default_factory=dict)
    _notes: list[str] = field(default_factory=list)
    _unbounded: int = 0
    _uncalibrated: int = 0

    def __post_init__(self) -> None:
        self.request.check(self.model.fits, aggregate=bool(self.model.members))

    def run(self, data: Any) -> Iterator[tuple[Chunk, Array]]:
        """Each chunk of the input as it was, and its predictions as `Request.answer` gives them."""
        purpose = Purpose(verbatim=True, block_bytes=self.block_bytes)
        chunks = (chunk for piece in pieces_of(data) for chunk in piece.chunks(self.reading, purpose))
        for chunk in watch(chunks, "predicting"):
            with single_threaded_blas():
                predictions = self._predict(chunk)
            self._notes += chunk.notes
            yield chunk, predictions

    def frames(self, data: Any, name: str, kind: str) -> Iterator[pl.DataFrame | bytes]:
        """The input's rows with the new columns, for `write_table` in the format `kind`."""
        names = [name, *(end if name == "prediction" else f"{name}_{end}" for end in self.request.ends)]
        pieces = pieces_of(data)
        line_for_line = kind == "jsonl" and all(piece.path and format_of(piece.path)[0] == kind for piece in pieces)
        schema = {} if line_for_line else common_schema(pieces, self.reading)
        for chunk, predictions in self.run(data):
            schema = schema or dict(chunk.frame.schema)
            added = pl.DataFrame([pl.Series(n, v, nan_to_null=True) for n, v in zip(names, predictions, strict=True)])
            for taken in {*added.columns} & {*schema, *chunk.header}:
                raise UsageError(f"The input already has a column '{taken}'. Choose another name with --name.")
            if kind == "jsonl" and chunk.json:
                yield with_members(chunk.json.lines, added)
            elif kind in ("csv", "tsv"):
                written = replace(chunk, frame=chunk.json.cells) if chunk.json else chunk
                yield aligned(written, schema).with_columns(added)
            else:
                yield conformed(chunk, schema).with_columns(added)

    def warnings(self) -> list[str]:
        found = self._notes + [f"{c.example} ({counted(c.count, 'row')} like it)." for c in self._cautions.values()]
        if self._uncalibrated:
            found.append(
                "The fit had too few rows to calibrate an interval at that level. The t interval, which assumes "
                f"Gaussian noise of one size, is given for {counted(self._uncalibrated, 'row')}."
            )
        if self._unbounded:
            found.append(
                f"No interval for {counted(self._unbounded, 'row')}: the fit had too few rows for that level, "
                "or has no standard errors."
            )
        if self.empty:
            causes = (
                f"{c.example}{f'; {c.count:,} such rows' * (c.count > 1)}"
                + (f", with {listing(map(repr, c.values), 6)}" if len(c.values) > 1 else "")
                for c in list(self._complaints.values())[:20]
            )
            found.append(". ".join([f"No prediction for {self.empty:,} of {counted(self.rows, 'row')}", *causes]) + ".")
        return found

    def _predict(self, chunk: Chunk) -> Array:
        header = set(chunk.header)
        if not chunk.sparse and (absent := [c.name for c in self.model.inputs if match_name(c.name, header) is None]):
            near = suggestion(absent[0], chunk.header)
            raise DataError(f"{chunk.source} lacks columns that the model needs: {listing(absent)}. {near}")
        rows, faults = typed(
            self._settled(chunk), self.model.inputs, Survey(self._findings, self.reading), self.rows + 1
        )
        predictions = self.model.predict_rows(rows, self.request)
        empty = np.isnan(predictions[0])
        cautions = list(_out_of_range(self.model, rows, ~empty))
        if (unexplained := empty & rows.usable).any():
            faults += _unknowns(self.model, rows.take(unexplained), np.flatnonzero(unexplained))
        if self.strict:
            refuse(faults, chunk)
        for tally, found in ((self._complaints, faults), (self._cautions, cautions)):
            for fault in found:
                complaint = tally.get((fault.column, fault.cause)) or _Complaint(fault.describe(chunk))
                tally[fault.column, fault.cause] = complaint
                complaint.count += len(fault.positions)
                if fault.column in rows.labels and len(complaint.values) < 100:
                    labels = rows.labels[fault.column].take(fault.positions).text
                    complaint.values |= dict.fromkeys(labels.drop_nulls().unique().sort())
        self.rows, self.empty = self.rows + len(rows), self.empty + int(empty.sum())
        self._unbounded += int((np.isnan(predictions).any(0) & ~empty).sum())
        if coverage := self.request.interval:
            for fit, positions, _ in self.model.parts(rows):
                if not fit.calibration.resolves(coverage):
                    self._uncalibrated += int(np.isfinite(predictions[1, positions]).sum())
        return predictions

    def _settled(self, chunk: Chunk) -> Chunk:
        """With its bare numbers parsed. If some are not bare, what they show of the file's habits is kept."""
        texts = [
            (c.kind, s)
            for c in self.model.inputs
            if c.kind != "text" and (s := chunk.column(c.name)).dtype == pl.String
        ]
        numbers = [series for kind, series in texts if kind == "number"]
        trusting = self.reading.decimal == "." or chunk.separator in (",", None)
        unsettled = [series for _, series in texts]
        if self.reading.decimal != "," and not any(evidence.rows["comma"] for evidence in self._findings.values()):
            plain = plain_numbers(pl.DataFrame(numbers))
            if pl.String not in plain.dtypes and (
                trusting or all(is_plain(s.drop_nulls().head(200).to_list(), False) for s in numbers)
            ):
                chunk = replace(chunk, frame=chunk.frame.with_columns(plain))
                unsettled = [series for kind, series in texts if kind == "time"]
        self._findings = merge(self._findings, examine(chunk, self.reading, unsettled))
        return chunk


def _fits(model: Predictor, rows: Rows) -> Iterator[tuple[Fitted, Array, Rows]]:
    """Those that read the rows' own columns."""
    if not model.members:
        yield from model.parts(rows)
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
                blame(basis.x.column, "a level that the fit never saw", index[basis.positions(part) < 0])
        for x in fit.encoder.features.variables():
            blame(
                x.column if len(x.columns) == 1 else None,
                f"outside the domain of {x.name}",
                index[np.isnan(x.values(part))],
            )
    for grouped in (model, *model.members):
        for group, index in rows.groups(grouped.by) if grouped.by else ():
            if group not in grouped.by_group:
                blame(grouped.by[0], "in a group that has no fit", index)
    blame(None, "the prediction is too large to hold", np.arange(len(rows)))
    return faults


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
                    x.column if len(x.columns) == 1 else None,
                    f"{where} the training range of {x.name}{span}{effect}",
                    beyond,
                )
