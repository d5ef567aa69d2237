"""What a report is made of: headings, tables and paragraphs of plain text. And how a terminal shows them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

lazy from rich import box
lazy from rich.console import Console, RenderableType
lazy from rich.table import Table
lazy from rich.text import Text

from robreg.wording import printable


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


# Reports in a terminal. Users' text is never read as markup, and its control characters are spelt out.

PADDED_GAP = 2  # characters between columns; one less where that would not fit
WIDEST_NUMBER = len("-1.23456789e+100")


def show(parts: Iterable[Part]) -> None:
    console = Console(highlight=False)
    for position, part in enumerate(parts):
        with console.capture() as captured:
            if position > 0:
                console.line()
            console.print(_drawn(part, console.width))
        console.file.write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))


def _drawn(part: Part, width: int) -> RenderableType:
    if isinstance(part, Heading):
        return Text(printable(part.text), "bold")
    if isinstance(part, Facts):
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", no_wrap=True)
        table.add_column(overflow="fold")
    elif isinstance(part, Grid):
        padding = (0, 1) if _padded_width(part) <= width else 0
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=padding, pad_edge=False, collapse_padding=True)
        table.add_column(Text(printable(part.header[0])), overflow="fold")
        for j, name in enumerate(part.header[1:], 1):
            words = (word for row in part.rows if len(row) > j for word in row[j].split())
            widest = min(max(map(len, words), default=0), WIDEST_NUMBER)  # names wrap, numbers never
            table.add_column(Text(printable(name)), justify="right", overflow="fold", min_width=widest)
    else:
        return Text(printable(part))
    for row in part.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _padded_width(grid: Grid) -> int:
    columns = zip_longest(grid.header, *grid.rows, fillvalue="")
    return sum(max(map(len, column)) for column in columns) + PADDED_GAP * (len(grid.header) - 1)
