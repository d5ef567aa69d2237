"""Where the table is in a sheet of cells: its separator and its header row."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, takewhile

import polars as pl

from robreg.errors import DataError
from robreg.tables.chunk import MISSING_MARKS, Chunk, Reading, column_names
from robreg.tables.margins import Row, is_data, is_number, is_plain_number, number_columns, rows_under_header
from robreg.tables.quoting import Record, records
from robreg.wording import counted

SEPARATORS = "\t;|,"  # the comma comes last, because numbers and prose hold commas too
HEAD_ROWS = 100
MOST_PREAMBLE_ROWS = 30
FOOTER_COLUMNS = 20  # closing notes reach no further
SPACED_NUMBER = re.compile(r"\W*\d+( \d{3})*([.,]\d+)?\W*")  # such as 1 234,50 €


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    lines: int  # before the first row of data
    numeric: Sequence[int]  # those of the first columns that hold numbers
    notes: Sequence[str]
    allows_comments: bool  # among the rows


def _first_records(text: str, separator: str) -> list[Record]:
    return list(islice(records(text, separator), HEAD_ROWS))


def first_rows(text: str, separator: str) -> list[list[str]]:
    return [[cell.lstrip(" ") for cell in record.cells] for record in _first_records(text, separator)]


def find_layout(head: str, source: str, reading: Reading) -> Layout:
    """From the first lines of a delimited file."""
    skipped = reading.skip_rows or 0
    declared = re.match(r'"?sep=(.)"?\r?\n', head)  # Excel's way to name the separator
    if declared and reading.skip_rows is None:
        skipped = 1
    lines = head.split("\n")[skipped:]
    comments = _leading_comments(lines) if reading.skip_rows is None else 0
    table = "\n".join(lines[comments:])
    separator = reading.separator or (declared[1] if declared else _separator(table))
    notes = []
    if separator == " " and not reading.separator:
        notes.append(f"The columns of {source} are taken to be parted by spaces; --separator names another mark.")
    if comments and (names_line := _commented_header(lines[comments - 1], table, separator, reading)):
        comments -= 1
        table = f"{names_line}\n{table}"
        while comments and reading.header and _are_stacked(lines[comments - 1], lines[comments], separator):
            comments -= 1
            table = f"{lines[comments]}\n{table}"
    if comments:
        notes.append(f"Skipped {counted(comments, 'line')} of # comments in {source}; --skip-rows says how many.")

    rows = first_rows(table, separator)
    lines_above = [*accumulate((record.lines for record in _first_records(table, separator)), initial=0)]
    start, names = find_header(rows, source, reading)
    if reading.header and (under := rows_under_header(rows[start:], reading)):
        start = min(start + under, len(rows))
        if under > 1 and (index := rows[start - 1])[0] and not any(index[1:]):  # where pandas names its index
            names = column_names([index[0], *names[1:]], source)
        if reading.header_rows is None:
            notes.append(
                f"Skipped {counted(under, 'row')} of units or labels under the header of {source}; "
                "--header-rows 1 reads them as data."
            )
    body = [row for row in rows[start:] if any(row)]
    if _has_row_names(body, names, separator, is_quoted=table.startswith('"')):
        names = ["", *names]
        notes.append(
            f"The header of {source} is one cell short, so the first column is taken for row names, as R writes "
            "them. If it is not, complete the header, or pass --no-header with --skip-rows."
        )
    return Layout(
        separator,
        names,
        lines=skipped + comments + lines_above[start],
        numeric=number_columns([row[:FOOTER_COLUMNS] for row in body]),
        notes=notes,
        allows_comments=reading.skip_rows is None,
    )


def _leading_comments(lines: Sequence[str]) -> int:
    """The number of lines up to the last that starts with #. If all do, they are data, such as colours."""
    above = list(takewhile(lambda line: line.startswith(("#", '"#')) or not line.strip(), lines))
    if len(above) == len(lines):
        return 0
    return max((i + 1 for i, line in enumerate(above) if line.strip()), default=0)


def _commented_header(line: str, table: str, separator: str, reading: Reading) -> str | None:
    """The last line that starts with #, if it is the table's own first row, as in `#,name` or NumPy's `# x y`."""
    if separator == " ":
        line = line.removeprefix("# ")
    cells = first_rows(line + "\n", separator)[0]
    first, *below = [row for row in first_rows(table, separator) if any(row)] or [[]]
    if len(cells) != len(first) and (first[-1:] != [""] or len(cells) != len(first) - 1):
        return None
    if not reading.header:
        return line if is_data(cells, [first, *below]) else None
    numeric = [first[j] for j in number_columns(below) if j < len(first)]
    written = [cell for cell in numeric if cell.strip().lower() not in reading.missing_marks]
    if written and not any(map(is_number, written)):  # the table has a header of its own
        return None
    is_prose = line.startswith("# ") and all(cell.startswith(" ") for cell in line.split(separator)[1:])
    return None if is_prose and not is_data(first, below) and not all(map(is_number, first)) else line


def _are_stacked(upper: str, lower: str, separator: str) -> bool:
    """Whether two lines are rows of one header, such as `#year wind` above `#yr m/s`."""
    first, second, *_ = first_rows(f"{upper}\n{lower}\n", separator)
    return len(first) == len(second) and all(re.match(r"#\w+$", row[0]) for row in (first, second))


def _separator(text: str) -> str:
    """The mark that gives the most rows the same number of cells. Spaces count only where no other does."""

    def regularity(separator: str) -> int:
        found = _first_records(text, separator) if separator in text else []
        widths = Counter(len(record.cells) for record in found if len(record.cells) > 1 and not record.unclosed)
        return max(widths.values(), default=0)

    best = max(SEPARATORS, key=regularity)
    lines = [line for line in text.split("\n", HEAD_ROWS)[:HEAD_ROWS] if line.strip()]
    if 2 * regularity(best) < len(lines) < 2 * regularity(" ") and _is_aligned(lines):
        return " "
    return best if best in text else ","


def _is_aligned(lines: Sequence[str]) -> bool:
    """Whether spaces part columns of numbers, and not the words of a single column, such as `31 Jan 2024`."""
    rows = first_rows("\n".join(lines), " ")
    width = Counter(map(len, rows)).most_common(1)[0][0]
    full = [row for row in rows if len(row) == width]
    has_header = len(rows[0]) == width or any(len(row) >= max(2, width - 1) for row in rows if len(row) != width)
    has_header = has_header or not any(map(is_number, full[0]))
    has_numbers = 2 * sum(any(map(is_plain_number, row)) for row in full) >= len(full)
    return has_header and has_numbers and not all(SPACED_NUMBER.fullmatch(line.strip()) for line in lines[1:])


def _has_row_names(body: Sequence[Row], names: Sequence[str], separator: str, is_quoted: bool) -> bool:
    """Whether each row starts with a name of its own, for which the header has no cell."""
    if "" in names or not any(row[-1].strip() for row in body) or any(len(row) != len(names) + 1 for row in body):
        return False
    labels = [row[0] for row in body]
    if len(set(labels)) < len(labels) or any(is_number(label) and not label.isdecimal() for label in labels):
        return False
    if separator == ",":  # the extra cell may be the half of a number with a decimal comma
        return is_quoted and any("." in cell and is_plain_number(cell) for row in body for cell in row)
    return separator != " " or is_quoted or all(map(str.isdecimal, labels))


def find_header(rows: Sequence[Sequence[str]], source: str, reading: Reading) -> tuple[int, list[str]]:
    """The index of the first row of data, and the columns' names."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise DataError(f"{source} is empty.")
    first = next(i for i, count in enumerate(filled) if count)
    if not reading.header:
        return first, [f"column{j + 1}" for j in range(len(rows[first]))]
    header = first if reading.skip_rows is not None else _header_row(rows, filled, first)
    cells = list(rows[header])
    below = [row for row, count in zip(rows[header + 1 :], filled[header + 1 :], strict=True) if count]
    only_numbers = all(map(is_number, filter(None, cells))) and not _is_range(cells)
    if reading.skip_rows is None and (only_numbers or is_data(cells, below)):
        cause = "holds only numbers" if only_numbers else "is like the rows below it"
        raise DataError(
            f"{source} has no header: its first row {cause}. "
            f"Pass --no-header, or --skip-rows {header} if those are the columns' names."
        )
    while len(cells) > 1 and not cells[-1].strip() and all(len(row) < len(cells) for row in below):
        cells.pop()
    return header + 1, column_names(cells, source)


def _header_row(rows: Sequence[Sequence[str]], filled: list[int], first: int) -> int:
    """Titles, export details and group names may come first. The header is the fullest row above the data."""
    widths = sorted(count for count in filled if count)
    usual_width = widths[len(widths) // 2]
    has_number = [any(map(is_number, row)) for row in rows]

    def follows_preamble(i: int) -> bool:
        """Whether this is a full row of names, between a blank row and data, with only narrower rows above."""
        if filled[i] < usual_width or has_number[i] or filled[i - 1] or not has_number[i + 1]:
            return False
        if any(cell.strip().lower() in MISSING_MARKS for cell in rows[i][1:]):
            return False
        return usual_width == 2 or max(filled[:i]) < usual_width  # details such as "Date,2024" have two cells

    def could_be_header(i: int) -> bool:
        is_title = filled[i] <= 1 and usual_width != 1 and bool(rows[i] and rows[i][0])
        return 2 * filled[i] >= usual_width and not is_title

    if _is_logger_line([row for row in rows if any(row)]):
        first += 1
    for i in range(first + 2, min(len(rows) - 1, MOST_PREAMBLE_ROWS)):
        if follows_preamble(i):
            return i
    data_rows = (i for i in range(first, len(rows)) if has_number[i] and filled[i] >= usual_width)
    first_data = next(data_rows, len(rows))
    candidates = [i for i in range(first, first_data) if could_be_header(i)]
    if not candidates:
        return min(first_data, len(rows) - 1)
    longest = max(map(len, rows[first_data:]), default=0)  # a title that spaces split may have more cells
    return max(candidates, key=lambda i: (min(filled[i], usual_width), filled[i] <= longest))


def _is_logger_line(rows: Sequence[Row]) -> bool:
    """Whether the first row, though it holds numbers, is wider than a whole table that starts right under it."""
    if len(rows) < 3:
        return False
    details, names, *below = rows
    are_names = len(names) > 1 and all(names) and not any(map(is_number, names))
    is_wider = len(details) > len(names) and all(len(row) <= len(names) for row in below)
    return are_names and is_wider and any(map(is_number, details)) and bool(number_columns(below))


def _is_range(cells: Sequence[str]) -> bool:
    """pandas names columns 0, 1, 2 when it has nothing better."""
    named = [cell for cell in cells if cell]
    return len(named) > 1 and named == [str(j) for j in range(len(named))]


def without_empty_rows(chunk: Chunk) -> Chunk:
    if not all(series.null_count() for series in chunk.frame.iter_columns()):
        return chunk
    return chunk.where(~chunk.frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy())
