"""Where the table is in a sheet of cells: its separator and its header row."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise, takewhile
from typing import NamedTuple

import numpy as np
import polars as pl

from robreg.errors import DataError
from robreg.tables import MISSING_MARKS, Chunk, Reading, column_names
from robreg.wording import counted

SEPARATORS = "\t;|,"  # the comma comes last, because numbers and prose hold commas too
HEAD_ROWS = 100
MOST_PREAMBLE_ROWS = 30
FOOTER_COLUMNS = 20  # closing notes reach no further
PADDED_NUMBERS = re.compile(r"\d {2,}[-+]?\d")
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
    if reading.header and (under := rows_under_header(rows[start - 1], rows[start:], reading)):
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


def line_naming(name: str, head: str, header: Sequence[str]) -> int | None:
    """The index of the last line of words that has this name for a cell, unless that is the `header` itself."""
    edge = r"""[\s,;|"]"""
    cell = re.compile(rf"(^|{edge}){re.escape(name.strip())}({edge}|$)", re.IGNORECASE)
    found = None
    for i, line in enumerate(head.split("\n", HEAD_ROWS)[:HEAD_ROWS]):
        if cell.search(line) and not any(map(is_plain_number, re.split(edge, line))):
            found = None if all(each in line for each in header if not each.startswith("Unnamed: ")) else i
    return found


def _leading_comments(lines: Sequence[str]) -> int:
    """The number of lines up to the last that starts with #. If all do, they are data, such as colours."""
    above = list(takewhile(lambda line: line.startswith(("#", '"#')) or not line.strip(), lines))
    if len(above) == len(lines):
        return 0
    return max((i + 1 for i, line in enumerate(above) if line.strip()), default=0)


def _commented_header(line: str, table: str, separator: str, reading: Reading) -> str | None:
    """The last line that starts with #, if it is the table's own first row, as in `#,name` or NumPy's `# x y`."""
    cells = first_rows(line + "\n", separator)[0]
    if is_name := separator == " " or bool(re.fullmatch(r"# \w+", cells[0])):  # and not as in "# of rooms"
        cells = first_rows(line.removeprefix("# ") + "\n", separator)[0]
    bare = line.removeprefix("# ") if is_name else line
    first, *below = [row for row in first_rows(table, separator) if any(row)] or [[]]
    if len(cells) != len(first) and (first[-1:] != [""] or len(cells) != len(first) - 1):
        return None
    if not reading.header:
        return bare if is_data(cells, [first, *below]) else None
    numeric = [first[j] for j in number_columns(below) if j < len(first)]
    written = [cell for cell in numeric if cell.strip().lower() not in reading.missing_marks]
    if written and not any(map(is_number, written)):  # the table has a header of its own
        return None
    is_spaced = all(cell.startswith(" ") for cell in line.split(separator)[1:])
    is_prose = separator != " " and line.startswith("# ") and is_spaced
    if is_prose and CAPTION.match(line.removeprefix("# ")):
        return None
    return None if is_prose and not is_data(first, below) and not all(map(is_number, first)) else bare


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
    if best == "\t" and any(PADDED_NUMBERS.search(line) for line in lines) and regularity(" ") == len(lines):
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
        cells = [cell for row in body for cell in row[1:] if not _is_missing(cell)]
        has_text_names = all(map(is_number, cells)) and not any(map(is_number, labels))
        return (is_quoted or has_text_names) and any("." in cell and is_plain_number(cell) for cell in cells)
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
    fullest = max(candidates, key=lambda i: (min(filled[i], usual_width), filled[i] <= longest))
    numeric = number_columns(rows[first_data:])

    def names_the_numbers(i: int) -> bool:
        return len({rows[i][j].strip() for j in numeric if j < len(rows[i])} - {""}) == len(numeric) > 1

    # As in a survey's export, where the choices stand under each question.
    is_subheader = fullest - 1 in candidates and names_the_numbers(fullest - 1) and not names_the_numbers(fullest)
    return fullest - is_subheader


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


# Rows at the top and bottom of a table that are not data, told by how their cells differ from the columns'.

Row = Sequence[str]

LONGEST_NUMBER = 100  # characters of a cell that are looked at
NUMBER_LIKE = re.compile(r"\W{0,3}\d[\d\s.,:/'eE+\-T]*\W{0,3}")
PLAIN_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
WORD = re.compile(r"(?!-?inf(inity)?$)\W*([^\W\d]|[%°])", re.IGNORECASE)
PROSE = re.compile(r"[^\W\d]{2}\S* +\S")
CAPTION = re.compile(r"((data )?sources?|(foot)?notes?|quelle|fuente|fonte|bron) ?:|[#*]+(\s|$)|©", re.IGNORECASE)
RULE = re.compile(r"-{3,}|={3,}")
FORMAT = re.compile(r"\d+[nsd]")  # a width and a type, as in the RDB files of water agencies
YEAR = re.compile(r"(1[89]|20)\d\d")
MOST_ROWS_UNDER_HEADER = 4
MOST_FOOTER_LINES = 30
LEAST_SORTED_NAMES = 6  # so many cells of data are in rising order once in 720 rows


def is_number(cell: str) -> bool:
    """Dates and amounts count too."""
    return bool(NUMBER_LIKE.fullmatch(cell.strip()[:LONGEST_NUMBER]))


def is_plain_number(cell: str) -> bool:
    return bool(PLAIN_NUMBER.fullmatch(cell[: LONGEST_NUMBER + 1]))


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_MARKS


def _column(rows: Sequence[Row], j: int) -> list[str]:
    return [row[j].strip() for row in rows if j < len(row) and not _is_missing(row[j])]


def number_columns(rows: Sequence[Row]) -> list[int]:
    """Those that hold mostly numbers."""
    columns = (_column(rows, j) for j in range(max(map(len, rows), default=0)))
    return [j for j, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > len(cells)]


def _repeats_a_label(row: Row, below: Sequence[Row]) -> bool:
    return any(cell.strip() in _column(below, j) for j, cell in enumerate(row) if WORD.match(cell))


def is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether a first row is like those below it. Names may be numbers too, such as years or wavelengths."""
    if not any(map(is_number, row)) or not row[0].strip():
        return False
    filled = [j for j in number_columns(below) if j < len(row) and not _is_missing(row[j])]
    if not filled or not all(is_number(row[j]) for j in filled):
        return False
    if _repeats_a_label(row, below):
        return True
    if _is_series([row[j].strip() for j in filled]):
        return False
    return 2 * sum(_is_like(row[j].strip(), _column(below, j)) for j in filled) > len(filled)


def _value(cell: str) -> float:
    return float(cell.replace(",", "."))


def _is_series(cells: Sequence[str]) -> bool:
    """Dates, years, or numbers that rise in order."""
    if len(cells) < 2:
        return False
    if not all(map(is_plain_number, cells)):
        return all(re.search(r"\d[-/.:]\d+[-/.:]\d|\d{4}-\d", cell) for cell in cells)
    steps = [_value(second) - _value(first) for first, second in pairwise(cells)]
    is_even = len(set(steps)) == 1 and (len(steps) > 1 or steps[0] == 1)
    return all(map(YEAR.fullmatch, cells)) or (min(steps) > 0 and (is_even or len(cells) >= LEAST_SORTED_NAMES))


def _is_like(cell: str, column: Sequence[str]) -> bool:
    """Whether it is written as some cell of the column is, and is about as large."""
    if YEAR.fullmatch(cell):
        return all(map(YEAR.fullmatch, column))
    if re.sub(r"^-|\d", "", cell) not in {re.sub(r"^-|\d", "", other) for other in column}:
        return False
    values = [_value(other) for other in column if is_plain_number(other)]
    if not values or not is_plain_number(cell):
        return True
    span = max(values) - min(values)
    return min(values) - span <= _value(cell) <= max(values) + span


def rows_under_header(header: Row, rows: Sequence[Row], reading: Reading) -> int:
    """How many of these rows continue the header: they have words, such as units, and no number where numbers go."""
    if reading.header_rows is not None:
        return reading.header_rows - 1
    wordy = list(takewhile(lambda row: _has_words(row, reading), rows[:MOST_ROWS_UNDER_HEADER]))
    if not wordy or all(any(map(is_plain_number, row)) for row in wordy):
        return 0
    body = rows[len(wordy) :] or rows[-1:]
    numeric = number_columns(body)
    if len(numeric) < 2:  # a word in the only column of numbers may as well be a stray one
        return 0

    def continues_header(row: Row) -> bool:
        cells = [row[j] for j in numeric if j < len(row)]
        fills_gaps = any(cell.strip() and not name.strip() for name, cell in zip(header[1:], row[1:], strict=False))
        is_like_data = any(map(is_number, cells)) or (_repeats_a_label(row, body) and not fills_gaps)
        return _has_words(cells, reading) and not is_like_data

    return len(list(takewhile(continues_header, wordy)))


def _has_words(cells: Row, reading: Reading) -> bool:
    marks = reading.missing_marks
    if cells and all(map(FORMAT.fullmatch, cells)):
        return True
    return any((WORD.match(cell) or RULE.match(cell)) and cell.strip().lower() not in marks for cell in cells)


def footer_lines(lines: Sequence[str], separator: str, width: int, numeric: Collection[int]) -> int:
    """How many of a table's last lines are notes. They start with a caption, or with prose after an empty row."""
    if width == 1:
        return 0
    count = 0
    for i in reversed(range(len(lines))):
        cells = [cell.strip() for cell in next(records(lines[i] + "\n", separator)).cells]
        fits = len(cells) >= width and not any(cells[width:])
        fits = fits and not any(WORD.match(cells[j]) and not _is_missing(cells[j]) for j in numeric if j < width)
        if fits and any(cells[1:]):
            break
        line = lines[i].lstrip('" ')
        is_set_apart = i > 0 and not lines[i - 1].strip(f"{separator} \r\n")
        is_prose = PROSE.search(line[:LONGEST_NUMBER]) and not any(map(is_plain_number, cells[1:]))
        opens_notes = CAPTION.match(line) or (is_set_apart and is_prose and not fits)
        if opens_notes and "".join(lines[i:]).count('"') % 2 == 0:  # or else it is inside a quoted cell
            count = len(lines) - i
    return count


# Quotes in delimited text: whether they follow the rules, and the cells where they do not.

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
    aligned = separator == " "  # then a run of spaces and tabs is one separator
    mark = " \t" if aligned else re.escape(separator)
    padding = "" if aligned else " *+"
    quoted = rf'{padding}"(?P<quoted>(?:[^"]++|"")*+)"{padding}'
    bare = rf"(?P<bare>[^{mark}\r\n]*+)"
    indent = "[ \t]*+" if aligned else ""
    cell = re.compile(rf"{indent}(?:{quoted}|{bare})(?:{indent}(?:{LINE_END})|(?P<more>[{mark}]))")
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
