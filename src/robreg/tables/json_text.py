"""JSON Lines as values, or as they were written, for rows that are to be written out again.

A reader that gives each column one type rounds large integers, and fails on a value of another type.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import msgspec
import polars as pl

from robreg.tables.chunk import JsonText
from robreg.tables.numbers import EXACT_INTEGERS

STRING_OR_NAN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*"?)|\bNaN\b')

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

Tokens = dict[str, msgspec.Raw]  # the JSON text of each value, by key


def parse_values(lines: Sequence[bytes]) -> tuple[pl.DataFrame, list[int]]:
    """The values, and the positions of the lines that hold no object. Python writes a missing value as NaN."""
    with suppress(pl.exceptions.PolarsError):
        return pl.read_ndjson(b"\n".join(lines), infer_schema_length=None), []
    lines = [STRING_OR_NAN.sub(lambda found: found[1] or b"null", line) if b"NaN" in line else line for line in lines]
    with suppress(pl.exceptions.PolarsError):
        return pl.read_ndjson(b"\n".join(lines), infer_schema_length=None), []
    values, _, broken = parse_verbatim(lines)
    return values, broken


def parse_verbatim(lines: Sequence[bytes]) -> tuple[pl.DataFrame, JsonText, list[int]]:
    """The values, their text, and the positions of the lines that hold no object."""
    parsed = list(map(_tokens, lines))
    broken = [k for k, row in enumerate(parsed) if row is None]
    rows = [row or {} for row in parsed]
    values = []
    cells = []
    for name in dict.fromkeys(chain.from_iterable(rows)):
        joined = b"\n".join([row.get(name, b"null") for row in rows]).decode()
        tokens = pl.Series([joined]).str.split("\n")[0].replace("null", None)
        text = _unquoted(tokens)
        cells.append(text.alias(name))
        values.append(_typed(tokens, text).alias(name))
    objects = [b"{}" if row is None else line for line, row in zip(lines, parsed, strict=True)]
    empty = pl.int_range(len(lines), eager=True).to_frame("row").drop("row")  # there may be no key at all
    return empty.hstack(values), JsonText(objects, empty.hstack(cells)), broken


def with_members(lines: Sequence[bytes], added: pl.DataFrame) -> bytes:
    """Each line's object, with that row of `added` at its end."""
    starts = (line.strip()[:-1].rstrip() for line in lines)
    ends = added.write_ndjson().encode().splitlines(keepends=True)
    return b"".join(end if start == b"{" else start + b"," + end[1:] for start, end in zip(starts, ends, strict=True))


def _tokens(line: bytes) -> Tokens | None:
    try:
        return _members(line.decode())
    except msgspec.DecodeError, ValueError, RecursionError:
        pass
    try:  # Python's own JSON has NaN and Infinity
        members = json.loads(line.decode()).items()
        return {_encodable(key): msgspec.Raw(json.dumps(value).encode()) for key, value in members}
    except ValueError, RecursionError, AttributeError:
        return None


def _encodable(text: str) -> str:
    """Half a surrogate pair, as when an emoji was cut in two, stays an escape."""
    return text.encode(errors="backslashreplace").decode()


def _unquoted(tokens: pl.Series) -> pl.Series:
    text = tokens.str.strip_prefix('"').str.strip_suffix('"')
    escaped = (tokens.str.starts_with('"') & tokens.str.contains("\\", literal=True)).arg_true()
    if escaped.is_empty():
        return text
    return text.scatter(escaped, [_encodable(json.loads(token)) for token in tokens.gather(escaped)])


def _typed(tokens: pl.Series, text: pl.Series) -> pl.Series:
    """The one type that holds every value exactly, or else text."""
    if tokens.null_count() == len(tokens):
        return pl.Series([None] * len(tokens))
    if tokens.is_in(["true", "false"]).all():
        return tokens == "true"
    for dtype in (pl.Int64, pl.UInt64, pl.Float64):
        numbers = tokens.cast(dtype, strict=False)
        if numbers.null_count() == tokens.null_count():
            if dtype != pl.Float64:
                return numbers
            large = tokens.filter(numbers.abs() >= EXACT_INTEGERS)
            return text if large.str.contains(r"^-?\d+$").any() else numbers
    return text
