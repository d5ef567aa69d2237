"""CSV and its relatives, read in blocks of whole lines so that memory stays flat."""

import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, pairwise
from typing import IO

import numpy as np
import polars as pl

from robreg import limits
from robreg.errors import DataError
from robreg.tables import Chunk, Purpose, Reading, folded
from robreg.tables.formats.layout import (
    MOST_FOOTER_LINES,
    Layout,
    find_layout,
    first_rows,
    footer_lines,
    is_well_quoted,
    records,
    without_empty_rows,
)
from robreg.tables.numbers import is_plain, plain_numbers, without_codes
from robreg.tables.totals import with_closing_row
from robreg.wording import counted

HEAD_BYTES = 2**16
LEAST_HEAD_LINES = 5
LONGEST_QUOTED_BYTES = 2**20
COMMENT = re.compile(r"#+ [^\W\d]")
LONE_CR = re.compile(rb"\r(?!\n)")


def line_blocks(stream: IO[bytes], source: str, size: int, quoted: bool = True) -> Iterator[bytes]:
    """About `size` bytes at a time, ending at the end of a line, and outside quotes."""
    rest = b""
    size_now = max(size, HEAD_BYTES)
    while piece := stream.read(size_now):
        size_now = size
        if b"\n" not in piece and b"\r" in piece:  # old Macintosh line ends
            data, _, rest = (rest + piece).replace(b"\r", b"\n").rpartition(b"\n")
            data += b"\n"
        else:
            line = stream.readline(limits.LINE_BYTES)
            if len(line) == limits.LINE_BYTES:
                raise DataError(f"{source} has a line longer than the limit of {limits.LINE_BYTES >> 20} MB.")
            data = b"".join([rest, piece, line])
            rest = b""
        if quoted and not rest and b'"' in data and data.count(b'"') % 2:
            data += _until_quote_closes(stream)
        yield data
    if rest:
        yield rest


def _until_quote_closes(stream: IO[bytes]) -> bytes:
    """An inch mark never closes, so give up after a megabyte: a cell cut in two is reported, not misread."""
    lines = []
    size = 0
    while size < LONGEST_QUOTED_BYTES and (
        line := stream.readline(LONGEST_QUOTED_BYTES if not size else limits.LINE_BYTES)
    ):
        lines.append(line)
        size += len(line)
        if line.count(b'"') % 2:
            break
    return b"".join(lines)


def read_delimited(stream: IO[bytes], source: str, reading: Reading, purpose: Purpose) -> Iterator[Chunk]:
    if purpose.verbatim:  # what looks like units or notes may be a row, so only the options leave one out
        header_rows = reading.header_rows or (1 if reading.header else None)
        reading = replace(reading, header_rows=header_rows, footer_rows=reading.footer_rows or 0)
    blocks = _ahead(line_blocks(stream, source, purpose.block_bytes))
    data = next(blocks, b"").removeprefix(BOM_UTF8)
    end = HEAD_BYTES
    while end < len(data) and data.count(b"\n", 0, end) < LEAST_HEAD_LINES:
        end *= 4
    head = _text(LONE_CR.sub(b"\n", data[: data.find(b"\n", end) + 1 or None]), source, 0)
    layout = find_layout(head, source, reading)
    *above, head = head.split("\n", layout.lines) if head.count("\n") >= layout.lines else (head, "")
    data = data[len("\n".join([*above, ""]).encode()) :]
    point_is_decimal = layout.separator == "," or reading.decimal == "."
    plain = {} if purpose.verbatim else _plain_columns(head, layout, reading, purpose, point_is_decimal)
    fractional = [name for name, has_point in plain.items() if has_point]
    body = _without_footer(chain([data], blocks), layout, reading)
    parsed = ((block, footer, _parse_quickly(block, layout, fractional)) for block, footer in body)
    line = layout.lines
    notes = list(layout.notes)
    held = None  # the latest chunk, since the last may end in a row of totals
    for block, footer, frame in _ahead(parsed):
        chunk, count = _chunk_of(block, frame, source, line, layout, purpose.verbatim)
        chunk = replace(chunk, frame=_with_numbers(chunk.frame, plain, point_is_decimal))
        if footer and reading.footer_rows is None:
            place = f"{source}, line {line + count + 1}"
            notes.append(f"{place} starts closing notes, which are left out; --footer-rows 0 reads them as data.")
        chunk = replace(chunk, notes=[*notes, *chunk.notes])
        notes = []
        line += count
        if purpose.verbatim:
            yield chunk
        elif (chunk := without_empty_rows(chunk)).frame.height or held is None:
            if held:
                yield held
            held = chunk
        else:
            held = replace(held, notes=[*held.notes, *chunk.notes])
    if held:
        yield from with_closing_row(held, reading)


def _without_footer(blocks: Iterable[bytes], layout: Layout, reading: Reading) -> Iterator[tuple[bytes, bytes]]:
    """Each block, and the footer that was cut from it. Only the last can have one."""
    waiting = b""  # a block that ends in a footer, unless another follows
    start = 0
    for block in blocks:
        if start:
            yield waiting[:start], b""
        waiting = waiting[start:] + block
        start = _footer_start(waiting, layout, reading)
        if start == len(waiting):
            yield waiting, b""
            waiting = b""
            start = 0
    if waiting:
        yield waiting[:start], waiting[start:]


def _footer_start(block: bytes, layout: Layout, reading: Reading) -> int:
    most = MOST_FOOTER_LINES if reading.footer_rows is None else reading.footer_rows
    starts = [len(block)]  # of the last lines, backwards
    while starts[-1] and len(starts) <= most:
        starts.append(block.rfind(b"\n", 0, starts[-1] - 1) + 1)
    if reading.footer_rows is not None:
        return starts[-1]
    lines = [block[start:end].decode(errors="replace") for start, end in pairwise(reversed(starts))]
    return starts[footer_lines(lines, layout.separator, len(layout.names), layout.numeric)]


def _ahead[T](items: Iterator[T]) -> Iterator[T]:
    """The same items, each made on another thread while the one before is in use."""
    maker = ThreadPoolExecutor(1)
    try:
        following = maker.submit(next, items, None)
        while (item := following.result()) is not None:
            following = maker.submit(next, items, None)
            yield item
    finally:
        maker.shutdown(wait=False)


def _text(data: bytes, source: str, line: int) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line += data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{source}, line {line}: this is not UTF-8 text. Name its encoding with --encoding, "
            "such as cp1252 (Excel on Windows) or utf-16."
        ) from None


def _plain_columns(
    head: str, layout: Layout, reading: Reading, purpose: Purpose, point_is_decimal: bool
) -> dict[str, bool]:
    """Those that start with bare numbers, and whether with fractions. Only then may polars parse them while it reads:
    whole numbers may go on with 007 or 1.234."""
    rows = [row for row in first_rows(head, layout.separator) if len(row) >= len(layout.names)]
    commas = any(re.search(r"\d,\d", cell) for row in rows for cell in row if "," in cell)
    if reading.decimal == "," or (commas and reading.decimal is None):
        return {}
    return {
        name: any("." in cell and cell.strip(" .") for cell in cells)
        for name, cells in zip(layout.names, zip(*rows, strict=False), strict=False)
        if folded(name) not in purpose.text and is_plain(cells, point_is_decimal)
    }


def _with_numbers(frame: pl.DataFrame, plain: Collection[str], point_is_decimal: bool) -> pl.DataFrame:
    """With those of the `plain` columns parsed that are not yet, and safely can be."""
    if not (texts := [series for series in frame if series.name in plain and series.dtype == pl.String]):
        return frame
    parsed = {series.name: series for series in plain_numbers(without_codes(pl.DataFrame(texts)), point_is_decimal)}
    return pl.DataFrame([parsed.get(series.name, series) for series in frame])


def _chunk_of(
    data: bytes, frame: pl.DataFrame | None, source: str, line: int, layout: Layout, verbatim: bool
) -> tuple[Chunk, int]:
    """The rows of a block that starts after `line`, and the number of its lines. `frame` is its quick parse."""
    if frame is None:
        chunk, count = _parse_carefully(_text(data, source, line), source, line, layout, verbatim)
    else:
        lines = np.ones(frame.height, int)
        if b'"' in data and pl.String in frame.dtypes:
            lines += frame.select(pl.sum_horizontal(pl.col(pl.String).str.count_matches("\n"))).to_series().to_numpy()
        chunk = Chunk(frame, source, line + 1 + np.cumsum(lines) - lines)
        count = int(lines.sum())
    return replace(chunk, unit="line", separator=layout.separator, header=layout.names), count


def _parse_quickly(data: bytes, layout: Layout, plain: list[str]) -> pl.DataFrame | None:
    """None unless every line is regular: polars would pad a short row, and make a row of a blank line."""
    if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
        return None
    if not is_well_quoted(data, layout.separator) or (layout.separator == " " and b"\t" in data):
        return None
    schema = dict.fromkeys(layout.names, pl.String) | dict.fromkeys(plain, pl.Float64)
    try:
        frame = pl.read_csv(data, has_header=False, separator=layout.separator, schema=schema)
    except pl.exceptions.PolarsError:
        return _parse_quickly(data, layout, []) if plain else None
    if layout.separator == "\t" and b'"' in data and data.count(b"\n") >= frame.height + data.endswith(b"\n"):
        texts = (series for series in frame if series.dtype == pl.String)
        if any(series.str.contains("\t", literal=True).any() for series in texts):  # quotes may have swallowed rows
            return None
    last = frame.to_series(-1)
    if last.null_count() and frame.width > 1:
        inside = sum(s.str.count_matches(layout.separator, literal=True).sum() for s in frame if s.dtype == pl.String)
        if data.count(layout.separator.encode()) != frame.height * (frame.width - 1) + inside:
            return None
    return frame


def _parse_carefully(text: str, source: str, line: int, layout: Layout, verbatim: bool) -> tuple[Chunk, int]:
    width = len(layout.names)
    rows: list[list[str]] = []
    places = []
    ragged = {}
    notes = []
    count = 0
    for cells, lines, unclosed in records(text, layout.separator):
        if layout.allows_comments and not verbatim and len(cells) != width and COMMENT.match(cells[0]):
            notes = [f"Skipped # comments among the rows of {source}; with --skip-rows they are read as data."]
        elif len(cells) > 1 or cells[0].strip() or width == 1:
            if "".join(cells[width:]).strip() or (len(cells) < width and "".join(cells).strip()):
                ragged[len(rows)] = f"{counted(len(cells), 'cell')} where the header has {width}"
                cells[width - 1 :] = [layout.separator.join(cells[width - 1 :])] if len(cells) >= width else []
            if unclosed:
                ragged[len(rows)] = "a quoted cell is not closed"
            rows.append(cells[:width] + [""] * (width - len(cells)))
            places.append(line + count + 1)
        count += lines
    frame = pl.DataFrame(rows, schema=dict.fromkeys(layout.names, pl.String), orient="row")
    kept = pl.all() if verbatim else pl.all().str.strip_chars_start(" ")
    frame = frame.select(kept.replace("", None))
    return Chunk(frame, source, np.array(places, int), ragged=ragged, notes=notes), count
