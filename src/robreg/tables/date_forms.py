"""Dates without separators, and the names of periods, rewritten with separators. A period is its first day."""

import re

import polars as pl

YEAR = r"(?<year>(?:1[6-9]|2[01])\d{2})"
MONTH = r"(?<month>0[1-9]|1[0-2])"
DAY = r"(?<day>0[1-9]|[12]\d|3[01])"
HOUR = r"(?<hour>[01]\d|2[0-4])"
MINUTE = r"(?<minute>[0-5]\d)"
MONTH_NAME = (
    r"(?<month>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
)
GAP = r"(?:[-/ :_]|, )?"
ZEROS = r"(?:\.0+)?"  # of a whole number that is stored as a float
REST = r"(?<rest>(?:\.\d+)?(?:\s*[Z+U-].*)?)"  # a fraction of a second, and a zone

FIRST_MONTHS = {"(?:Q0?1|1Q|[HS]1)": "01", "(?:Q0?2|2Q)": "04", "(?:Q0?3|3Q|[HS]2)": "07", "(?:Q0?4|4Q)": "10"}
REWRITES = {
    rf"{YEAR}{MONTH}{ZEROS}": "$year-$month-01",
    rf"{YEAR}{MONTH}{DAY}{ZEROS}": "$year-$month-$day",
    rf"{YEAR}{MONTH}{DAY}[T ]{HOUR}Z?": "$year-$month-$day $hour:00",  # ten bare digits may be Unix time
    rf"{YEAR}{MONTH}{DAY}[T _]?{HOUR}:?{MINUTE}:?(?<second>[0-5]\d){REST}": (
        "$year-$month-$day $hour:$minute:$second$rest"
    ),
    rf"{YEAR}{MONTH}{DAY}[T _:]?{HOUR}:?{MINUTE}{REST}": "$year-$month-$day $hour:$minute:00$rest",
    rf"{DAY}{MONTH_NAME}{YEAR}": "$day-$month-$year",
    rf"{MONTH_NAME}{GAP}{YEAR}": "01-$month-$year",
    rf"{YEAR}{GAP}{MONTH_NAME}": "01-$month-$year",
    rf"{YEAR}{GAP}M(?<month>0?[1-9]|1[0-2])": "$year-$month-01",
    rf"{MONTH}[-/]{YEAR}": "$year-$month-01",
    **{rf"{YEAR}{GAP}{part}": f"$year-{month}-01" for part, month in FIRST_MONTHS.items()},
    **{rf"{part}{GAP}{YEAR}": f"$year-{month}-01" for part, month in FIRST_MONTHS.items()},
}
WEEK = rf"{YEAR}{GAP}W(?<week>\d\d?)"
ANY_FORM = "(?i)^(?:" + re.sub(r"\?<\w+>", "?:", "|".join([*REWRITES, WEEK])) + ")$"


def with_separators(text: pl.Series) -> pl.Series:
    """20221001 becomes 2022-10-01, and 2010-Q2 becomes 2010-04-01. Other text stays as it is."""
    if not text.str.contains(ANY_FORM).any():
        return text
    for form, rewritten in REWRITES.items():
        text = text.str.replace(f"(?i)^{form}$", rewritten)
    monday = text.str.replace(f"(?i)^{WEEK}$", "$year week $week 1").str.to_date("%G week %V %u", strict=False)
    return monday.cast(pl.String).fill_null(text)
