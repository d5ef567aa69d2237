"""Rows at the top and bottom of a table that are not data, told by how their cells differ from the columns'."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise, takewhile

from robreg.tables.chunk import MISSING_MARKS, Reading
from robreg.tables.quoting import records

Row = Sequence[str]

LONGEST_NUMBER = 100  # characters of a cell that are looked at
NUMBER_LIKE = re.compile(r"\W{0,3}\d[\d\s.,:/'eE+\-T]*\W{0,3}")
PLAIN_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
WORD = re.compile(r"(?!-?inf(inity)?$)\W*([^\W\d]|[%°])", re.IGNORECASE)
PROSE = re.compile(r"[^\W\d]{2}\S* +\S")
CAPTION = re.compile(r"((data )?sources?|(foot)?notes?|quelle|fuente|fonte|bron) ?:|[#*]+(\s|$)|©", re.IGNORECASE)
RULE = re.compile(r"-{3,}|={3,}")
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


def rows_under_header(rows: Sequence[Row], reading: Reading) -> int:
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
        return _has_words(cells, reading) and not any(map(is_number, cells)) and not _repeats_a_label(row, body)

    return len(list(takewhile(continues_header, wordy)))


def _has_words(cells: Row, reading: Reading) -> bool:
    marks = reading.missing_marks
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
