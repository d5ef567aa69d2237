"""The table that `predict` writes: the input's rows, with the new columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from robreg.errors import UsageError
from robreg.tables import Chunk, Reading, match_name
from robreg.tables.evidence import Findings
from robreg.tables.formats import Piece, format_of
from robreg.tables.formats.typed import with_members
from robreg.tables.rows import Column, Rows
from robreg.tables.writing import (
    ARROW_FORMATS,
    Delimited,
    Dialect,
    Schema,
    aligned,
    arrow_schemas,
    common_schema,
    conformed,
)
lazy from robreg.tables.formats.arrow import shared_schema, with_originals


@dataclass
class ScoredTable:
    kind: str  # the output's format
    reading: Reading
    numeric: Sequence[str]  # the columns that the model reads as numbers
    schema: Schema
    from_csv: bool
    arrow_schemas: list[Any] | None  # of the files, if there are several; None: no column can keep its Arrow type
    dialects: dict[str, Dialect] = field(default_factory=dict)  # by source; the first is the output's
    _shared: Any = None  # of the Arrow schemas

    @classmethod
    def of(cls, pieces: Sequence[Piece], reading: Reading, inputs: Sequence[Column], kind: str) -> ScoredTable:
        formats = {format_of(piece.path)[0] if piece.path else None for piece in pieces}
        line_for_line = kind == "jsonl" and formats == {kind}
        schema = {} if line_for_line else common_schema(pieces, reading)
        numeric = [column.name for column in inputs if column.kind == "number"]
        schemas = arrow_schemas(pieces, reading) if kind in ARROW_FORMATS else None
        return cls(kind, reading, numeric, schema, "csv" in formats, schemas)

    def part(self, chunk: Chunk, rows: Rows, added: pl.DataFrame, findings: Findings) -> Any:
        """A chunk, which was read as `rows`, in the form that `write_table` takes."""
        self.schema = self.schema or dict(chunk.frame.schema)
        for taken in {*added.columns} & {*self.schema, *chunk.header}:
            raise UsageError(f"The input already has a column '{taken}'. Choose another name with --name.")
        if self.kind == "jsonl" and chunk.json:
            return with_members(chunk.json.lines, added)
        if self.kind in ("csv", "tsv"):
            frame, dialect = delimited = self._delimited(chunk, rows, added, findings)
            return frame if dialect == Dialect() else delimited
        frame = conformed(chunk, self.schema)
        if self.from_csv or chunk.separator:
            frame = frame.with_columns(self._numbers(frame, rows))
        frame = frame.with_columns(added)
        if self.kind not in ARROW_FORMATS:
            return frame
        if self.arrow_schemas is None or chunk.arrow is None:
            return frame.to_arrow()
        if self._shared is None:
            self._shared = shared_schema(self.arrow_schemas or [chunk.arrow.schema])
        return with_originals(frame, chunk.arrow, self._shared)

    def _delimited(self, chunk: Chunk, rows: Rows, added: pl.DataFrame, findings: Findings) -> Delimited:
        if chunk.source not in self.dialects:
            self.dialects[chunk.source] = Dialect.of(chunk, self.reading, findings)
        dialect = next(iter(self.dialects.values()))
        frame = aligned(replace(chunk, frame=chunk.json.cells) if chunk.json else chunk, self.schema)
        if self.dialects[chunk.source].decimal != dialect.decimal:
            texts = (numbers for numbers in self._numbers(frame, rows) if frame[numbers.name].dtype == pl.String)
            frame = frame.with_columns(dialect.respelt(frame[numbers.name], numbers) for numbers in texts)
        return Delimited(frame.with_columns(added), dialect)

    def _numbers(self, frame: pl.DataFrame, rows: Rows) -> list[pl.Series]:
        """The model's numeric columns as it read them, under the frame's names."""
        names = {name: match_name(name, frame.columns) for name in self.numeric}
        return [pl.Series(own, rows.numbers[name], nan_to_null=True) for name, own in names.items() if own is not None]
