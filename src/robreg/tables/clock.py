"""Which columns tell the rows' order in time, and a key for that order."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from robreg.arrays import Array
from robreg.errors import DataError
from robreg.tables.cells import typed
from robreg.tables.chunk import Chunk, words_of
from robreg.tables.date_forms import ANY_FORM
from robreg.tables.dates import DATE
from robreg.tables.evidence import Evidence
from robreg.tables.rows import Column, Rows
from robreg.tables.survey import Survey

WHOLE_TIMES = frozenset({"date", "datetime", "timestamp", "time", "period"})
PARTS = ("year", "quarter", "month", "week", "day", "hour")  # an hour alone is no time
TIME_WORDS = WHOLE_TIMES.union(PARTS)
OTHER_TIMES = frozenset({"birth", "born", "dob", "per"})
PART_RADIX = 400  # more than any part but the year can be
DIGITS = re.compile(r"[\d.]+")


def may_tell_time(head: pl.Series) -> bool:
    """From a column's name or its first value, so that it is read even if no term needs it."""
    if _time_words(head.name) or isinstance(head.dtype, pl.Date | pl.Datetime):
        return True
    first = head.drop_nulls().head(1).str.strip_chars() if head.dtype == pl.String else pl.Series([], dtype=pl.String)
    return bool(first.str.contains(f"{DATE}|{ANY_FORM}").any()) and not DIGITS.fullmatch(first[0])


def possible_clocks(evidence: Mapping[str, Evidence]) -> list[list[str]]:
    """Each column of dates, with any hour; parts such as year and month, longest first; numbers named as a time."""
    telling = (name for name, each in evidence.items() if each.kind == "time" or _time_words(name))
    kinds = {name: evidence[name].kind for name in telling if OTHER_TIMES.isdisjoint(words_of(name))}
    names = sorted(kinds, key=lambda name: (len(words_of(name)), name))  # the order of the columns plays no part
    dates = [name for name in names if kinds[name] == "time" and (evidence[name].rows["time"] or _time_words(name))]
    numbers = {name: _time_words(name) for name in names if kinds[name] == "number"}
    parts = {part: named[0] for part in PARTS if (named := [name for name in numbers if numbers[name] == {part}])}
    hour = [parts.pop("hour")] if "hour" in parts else []
    clocks = [[name, *hour] for name in dates]
    clocks += [[*parts.values(), *hour]] if parts else []
    return clocks + [[name] for name in numbers if numbers[name] & WHOLE_TIMES]


def _time_words(name: str) -> frozenset[str]:
    return TIME_WORDS.intersection(words_of(name))


def moments(chunk: Chunk, rows: Rows, clock: Sequence[Column], survey: Survey) -> Array:
    """Whole numbers from zero up, in order of time. A cell that cannot be read comes last, and stops no fit."""
    times = np.zeros(len(rows))
    for column in clock:
        values = rows.numbers[column.name] if column.name in rows.numbers else _leniently(chunk, column, survey)
        times = PART_RADIX * times + values
    sizes = np.abs(np.nan_to_num(times, nan=np.finfo(float).max))
    halves = sizes.view(np.int64) // 2  # a float's bits rise with its size
    return np.where(times < 0, -halves, halves) + 2**62


def _leniently(chunk: Chunk, column: Column, survey: Survey) -> Array:
    """Dates that are all ambiguous, such as the first of each month, mostly have one order either way."""
    chunk = replace(chunk, sparse=True)
    try:
        rows, _ = typed(chunk, [column], survey, first_row=1)
    except DataError:
        guessing = replace(survey, reading=replace(survey.reading, date_order="dmy", decimal="."))
        rows, _ = typed(chunk, [column], guessing, first_row=1)
    return rows.numbers[column.name]
