"""Quotes in delimited text: whether they follow the rules, and the cells where they do not."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

LINE_END = r"\r\n?|\n|\Z"
LINE_WITHOUT_QUOTES = re.compile(rf'([^"\r\n]*+)(?:{LINE_END})')


class Record(NamedTuple):
    cells: list[str]
    lines: int = 1
    unclosed: bool = False  # a cell opens a quote and does not close it


def is_well_quoted(data: bytes, separator: str) -> bool:
    """Whether each quote opens a cell, closes one, or is doubled inside one. polars drops others, or panics."""
    if b'"' not in data:
        return True
    text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(text == ord('"'))
    may_adjoin = np.zeros(256, bool)
    may_adjoin[list(f'{separator}"\r\n'.encode())] = True
    before_opening = text[quotes[::2] - 1]
    after_closing = text[quotes[1::2] + 1]
    return len(quotes) % 2 == 0 and bool(may_adjoin[before_opening].all() and may_adjoin[after_closing].all())


def records(text: str, separator: str) -> Iterator[Record]:
    """Quotes that enclose a whole cell are removed. All else, such as "Al" Smith or 5" pipe, stays as written."""
    aligned = separator == " "  # then a run of spaces is one separator
    mark = re.escape(separator)
    padding = "" if aligned else " *+"
    quoted = rf'{padding}"(?P<quoted>(?:[^"]++|"")*+)"{padding}'
    bare = rf"(?P<bare>[^{mark}\r\n]*+)"
    indent = " *+" if aligned else ""
    cell = re.compile(rf"{indent}(?:{quoted}|{bare})(?:{indent}(?:{LINE_END})|(?P<more>{mark}))")
    position = 0
    while position < len(text):
        if not aligned and (line := LINE_WITHOUT_QUOTES.match(text, position)):
            position = line.end()
            yield Record(line[1].split(separator))
            continue
        start = position
        cells = []
        lines = 1
        unclosed = False
        for match in cell.finditer(text, position):
            inside, written, more = match.groups()
            if inside is None:
                cells.append(written)
                unclosed |= written.count('"') % 2 == 1 and written.lstrip(" ").startswith('"')
            else:
                cells.append(inside.replace('""', '"'))
                lines += inside.count("\n")
            if not more:
                position = match.end()
                break
        if separator != "\t":
            yield Record(cells, lines, unclosed)
        elif lines > 1 and _swallows_rows(text[start:position], cells):
            position = text.index("\n", start) + 1
            yield from records(text[start:position], separator)
        else:
            yield Record(cells, lines)  # TSV need not be quoted, so a lone quote is text


def _swallows_rows(written: str, cells: list[str]) -> bool:
    """Whether a record of TSV runs from a stray quote in one whole row to a stray quote in another."""
    first, *_, last = written.removesuffix("\n").split("\n")
    return first.count("\t") == last.count("\t") and any("\t" in cell and "\n" in cell for cell in cells)
