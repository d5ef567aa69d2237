"""Which columns a fit takes when the user names none: the target, the features with few gaps, and the clock."""

import re
from typing import NamedTuple

import numpy as np

from robreg.errors import DataError
from robreg.stores.loading import Table
from robreg.tables import folded, words_of
from robreg.tables.cells import possible_clocks
from robreg.tables.evidence import code_among, is_identifier, missing_labels
from robreg.tables.rows import MOMENT, Column, Rows
from robreg.types import Array
from robreg.wording import listing

# Which column is the target, when the user names none, and which columns only count the rows.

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
    r"|n|num|number|rownum|rowid|nro|nummer|numero|counter|position|pos|index|no"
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


# Which default features have so many gaps that they would cost most of the rows.

LEAST_COMPLETE = 0.5  # the share of the labelled rows that the default features must leave


def sparse_columns(table: Table, target: str, names: list[str]) -> list[str]:
    """The emptiest are given up first, until enough rows are complete. At least one feature stays."""
    present = {name: table.evidence[name].present for name in names}
    gappy = sorted((name for name in names if present[name] < table.height), key=lambda name: -present[name])
    if sum(table.height - present[name] for name in gappy) <= (1 - LEAST_COMPLETE) * table.height:
        return []
    columns = [Column(target, "number"), *(_column(table, name) for name in gappy)]

    def complete_rows(rows: Rows) -> Array:
        """With the target alone, and then with each further column."""
        has_value = [rows.keys[c.name] != -1 if c.kind == "key" else ~np.isnan(rows.numbers[c.name]) for c in columns]
        return np.asarray(np.logical_and.accumulate(has_value).sum(1))

    labelled, *complete = table.rows(columns).reduce(complete_rows)
    affordable = sum(count >= LEAST_COMPLETE * labelled for count in complete)
    return gappy[max(affordable, len(gappy) == len(names)) :]


def _column(table: Table, name: str) -> Column:
    kind = table.evidence[name].kind
    if kind == "number" or kind == "time":
        return table.quantity(name)
    return Column(name, "key", missing_marks=missing_labels(table.evidence[name]))


# Which of a table's time columns orders its rows, when the user names none.

LEAST_PERIODS = 12  # with fewer, no correlation between them can be clear
MOST_COUNTED = 2000  # periods


def likeliest_clock(table: Table, target: str) -> list[Column]:
    """Dates go before numbers, unless they are too few. Otherwise it is the one that tells the most periods apart."""
    others = {name: evidence for name, evidence in table.evidence.items() if name != target}
    clocks = [[*map(table.quantity, names)] for names in possible_clocks(others)]
    if len(clocks) < 2:
        return clocks[0] if clocks else []

    def merit(clock: list[Column]) -> tuple[bool, int]:
        periods = min(len(set(table.rows([], clock).reduce(_earliest))), MOST_COUNTED)
        return clock[0].kind == "time" and periods >= LEAST_PERIODS, periods

    return max(clocks, key=merit)


def _earliest(rows: Rows) -> list[int]:
    return [*np.unique(rows.keys[MOMENT])[:MOST_COUNTED].tolist()]
