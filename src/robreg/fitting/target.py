"""Which column is the target, when the user names none, and which columns only count the rows."""

import re
from typing import NamedTuple

import numpy as np

from robreg.errors import DataError
from robreg.stores.loading import Table
from robreg.tables.chunk import folded, words_of
from robreg.tables.evidence import code_among, is_identifier
from robreg.tables.rows import Column, Rows
from robreg.wording import listing

# The last word of a name says what a column is. A plural, such as `days`, is an amount.
DATE_PART = re.compile(
    r"(birth|fiscal|model)?(year|yr)|quarter|qtr|month|week|(week|birth)?day|dow|doy|hour|minute"
    r"|date|datetime|timestamp|season|decade|period|wave"
)
LABEL = re.compile(
    r"id|code|zip|zipcode|postcode|fips|serial|seq|obs|subject|patient|participant|firm|group|block|plot|batch"
    r"|rep|replicate|trial|site|region|state|county|district|type|category|sex|gender|treatment|trt"
)
COUNTER = re.compile(
    r"obs|observation|order|case|record|rec|line|entry|item|sample|subject|rank|seq|sequence|serial|sn|sr|sl|sno"
    r"|n|num|number|rownum|rowid|nro|nummer|numero|counter|position|pos"
)
CLOCK = re.compile(r"t|time")  # or a duration, which only the values can tell

LEAST_STEPS = 4
COUNTING_SHARE = 2 / 3  # of the steps from row to row; a panel's counter starts anew in each unit


class Steps(NamedTuple):
    """How a column moves from each row to the next."""

    total: int
    by_one: int
    not_down: int
    ones: int  # values of 1, which every counter passes


def named_target(candidates: list[str]) -> str | None:
    for wanted in ("y", "target"):
        for name in sorted(candidates, key=lambda name: name != wanted):
            if folded(name) == wanted:
                return name
    return None


def guessed_target(table: Table, candidates: list[str]) -> str:
    """The last column of numbers that measures something."""
    numeric = [name for name in candidates if table.evidence[name].kind == "number"]
    for name in reversed(numeric):
        if _is_measurement(table, name):
            return name
    advice = " Those left look like date parts, counters or labels: name one with -y." if numeric else ""
    raise DataError(f"No column of numbers is left to be the target.{advice} The columns are: {listing(table.header)}.")


def is_row_counter(table: Table, name: str) -> bool:
    """It counts 1, 2, 3, … under a name that means so. A `dose` or a `month` that does is a feature."""
    words = words_of(name)
    if not words or not COUNTER.fullmatch(words[-1]) or table.evidence[name].kind != "number":
        return False
    steps = _steps(table, name)
    restarts = steps.ones - 1  # as in each of several files
    counts_on = steps.total >= LEAST_STEPS and steps.by_one >= steps.total - restarts
    return counts_on and 0 < steps.ones <= len(table.first_rows) and not any(map(DATE_PART.fullmatch, words))


def _is_measurement(table: Table, name: str) -> bool:
    words = words_of(name)
    last_word = words[-1] if words and "per" not in words else ""
    evidence = table.evidence[name]
    is_label = is_identifier(name, evidence) or code_among(evidence) or LABEL.fullmatch(last_word)
    if is_label or DATE_PART.fullmatch(last_word):
        return False
    steps = _steps(table, name)
    if steps.total < LEAST_STEPS:
        return True
    if CLOCK.fullmatch(folded(name)):
        return steps.not_down < COUNTING_SHARE * steps.total
    return not steps.ones or steps.by_one < COUNTING_SHARE * steps.total


def _steps(table: Table, name: str) -> Steps:
    def summarise(rows: Rows) -> Steps:
        values = rows.numbers[name]
        steps = np.diff(values[np.isfinite(values)])
        return Steps(len(steps), int((steps == 1).sum()), int((steps >= 0).sum()), int((values == 1).sum()))

    return table.rows([Column(name, "number")]).reduce(summarise)
