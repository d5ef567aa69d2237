"""The separator and decimal mark of a text table, so that rows can be written as they were read."""

from collections import Counter
from dataclasses import dataclass, replace

import polars as pl

from robreg.tables.chunk import Chunk, Reading
from robreg.tables.evidence import Findings, examine

TELLING_ROWS = 200  # the first of a file, in which the columns that no one has read are searched for a decimal mark


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    decimal: str = "."

    @classmethod
    def of(cls, chunk: Chunk, reading: Reading, findings: Findings) -> Dialect:
        """That of a source's first chunk. The columns that were read, of which `findings` tells, have the first say."""
        if chunk.separator is None:
            return cls()
        decimal = reading.decimal or _decimal_shown(findings, chunk)
        if decimal is None and chunk.separator != ",":
            head = chunk.frame.head(TELLING_ROWS)
            marked = [s for s in head if s.dtype == pl.String and s.str.contains(r"[0-9][.,][0-9]").any()]
            decimal = _decimal_shown(examine(replace(chunk, frame=head), reading, marked), chunk)
        is_aligned = chunk.separator == " " and not reading.separator  # spaces cannot show an empty cell
        return cls("," if is_aligned else chunk.separator, decimal or ".")

    def respelt(self, cells: pl.Series, numbers: pl.Series) -> pl.Series:
        """Cells of another dialect, of which `numbers` are the values, with this one's decimal mark."""
        spelt = numbers.cast(pl.String).str.replace(".", self.decimal, literal=True)
        return spelt.zip_with(cells.str.contains("[.,]").fill_null(False) & numbers.is_not_null(), cells)


def _decimal_shown(findings: Findings, chunk: Chunk) -> str | None:
    columns = (e for (source, _), e in findings.items() if source == chunk.source and e.kind == "number")
    traits = sum((evidence.rows for evidence in columns), Counter[str]())
    if traits["comma"] > traits["point"]:
        return ","
    return "." if traits["point"] else None
