"""What a report is made of: headings, tables and paragraphs of plain text."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Grid:
    """The first column holds names, and the others numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Facts:
    """A label and a sentence on each line."""

    rows: Sequence[tuple[str, str]]


Part = Heading | Grid | Facts | str
