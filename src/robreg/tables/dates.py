"""Dates and times, as days since 1970-01-01 UTC."""

import re
from collections.abc import Collection

import polars as pl

# Dates without separators, and the names of periods, rewritten with separators. A period is its first day.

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


CLOCK = r"(?:[T ,]+(?<h>\d{1,2}):(?<m>\d{2})(?::(?<s>\d{2}(?:\.\d+)?))?\s*(?<half>[AaPp][Mm])?"
OFFSET = r"(?<sign>[+-])(?<zh>\d{2}|\d\b):?(?<zm>\d{2})?(?: [A-Z]{3,5}|\[[\w/+-]+\])?"  # a zone's name may follow
ZONE = rf"\s*(?:Z|UTC|GMT)?(?:{OFFSET})?)?"
YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{4}-(?:0[1-9]|1[0-2])"
YEAR_LAST = r"(\d{1,2})[-/.](\d{1,2})[-/.](?:\d{4}|\d{2})"
NAMED = r"\d{1,2}\.?[- ][A-Za-z]{3,9}\.?[- ](?:\d{4}|\d{2})|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}"
DATE = rf"^(?<day>{YEAR_FIRST}|{YEAR_LAST}|{NAMED}){CLOCK}{ZONE}$"
# The forms that SQL can read too.
SIMPLE_DAY = r"\d{4}[-/.]\d{2}[-/.]\d{2}|\d{1,2}[-/.]\d{1,2}[-/.]\d{4}"
SIMPLE_CLOCK = r"[T ]\d{2}:\d{2}(?::\d{2}(?:\.\d+)?)?(?:Z|[+-]\d{2}(?::?\d{2})?)?"
SIMPLE_DATE = rf"^(?:(?:{SIMPLE_DAY})(?:{SIMPLE_CLOCK})?|\d{{4}}-\d{{2}}|\d{{4}}-?Q\d)$"
ISO_DAY = "^[0-9]{4}-[0-9]{2}-[0-9]{2}"
ISO_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-5][0-9](\.[0-9]{1,9})?"
ISO_FORMS = {
    f"{ISO_DAY}$": "%Y-%m-%d",
    f"{ISO_DAY} {ISO_CLOCK}$": "%Y-%m-%d %H:%M:%S%.f",
    f"{ISO_DAY}T{ISO_CLOCK}$": "%Y-%m-%dT%H:%M:%S%.f",
    f"{ISO_DAY}T{ISO_CLOCK}Z$": "%Y-%m-%dT%H:%M:%S%.fZ",
}
SHORT_YEAR = r"^\d{1,2}\.?[-/. ](?:\d{1,2}|[A-Za-z]{3,9})\.?[-/. ](\d{2})(?:$|[T ,])"
CENTURY = 100
POSIX_FIRST_YEAR = 1969  # of the hundred that two digits stand for, where no fit has settled it
LATEST_MIDDLE_YEAR = 2035  # of a column of two-digit years; a constant, so that no fit depends on the day it is run
USUAL_LAST_YEAR = 2025  # settles a tie, as when all hundred years occur
SECONDS_PER_DAY = 86400
MICROSECONDS_PER_DAY = 1e6 * SECONDS_PER_DAY


def day_and_month(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The first two numbers of dates like 01/02/2024, whichever they mean; null for other dates."""
    first, second = (text.str.extract(f"^{YEAR_LAST}", group).cast(pl.Int32, strict=False) for group in (1, 2))
    return first, second


def are_seasons(text: pl.Series) -> pl.Series:
    """Which texts are a year and the next, as 2009-10 is."""
    year, following = (text.str.extract(r"^(\d{4})-(\d{2})$", group).cast(pl.Int32, strict=False) for group in (1, 2))
    return ((year + 1) % CENTURY == following).fill_null(False)


def date_names(days: pl.Series) -> pl.Series:
    """In ISO form and UTC, with no more of the clock than is needed."""
    instants = (days * MICROSECONDS_PER_DAY).round().cast(pl.Int64).cast(pl.Datetime("us"))
    return instants.dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")


def short_years(text: pl.Series) -> frozenset[int]:
    """The years that are written with two digits."""
    return frozenset(text.str.extract(SHORT_YEAR).cast(pl.Int32, strict=False).drop_nulls().unique())


def full_years(years: Collection[int], first_year: int) -> list[int]:
    """Two-digit years as those of the hundred from `first_year` on, in order."""
    return sorted(first_year + (year - first_year) % CENTURY for year in years)


def likeliest_first_year(years: Collection[int]) -> int:
    """Of the hundred years that keep these two-digit years closest together, with equal room on both sides."""
    starts = range(LATEST_MIDDLE_YEAR - 2 * CENTURY, LATEST_MIDDLE_YEAR + 1)
    runs = {(run[0], run[-1]) for run in (full_years(years, start) for start in starts)}
    recent = [run for run in runs if LATEST_MIDDLE_YEAR - CENTURY < sum(run) / 2 <= LATEST_MIDDLE_YEAR]
    first, last = min(recent, key=lambda run: (run[1] - run[0], abs(run[1] - USUAL_LAST_YEAR), run))
    return first - (CENTURY - 1 - (last - first)) // 2


def are_iso_times(text: pl.Series) -> bool:
    return _iso_form(text) is not None


def _iso_form(text: pl.Series) -> str | None:
    """The one plain form of all the texts, if they have one. That is many times quicker to read."""
    first = str(text.drop_nulls().first())
    shapes = (shape for shape in ISO_FORMS if re.match(shape, first) and text.str.contains(shape).all())
    return next(map(ISO_FORMS.get, shapes), None)


def to_days(values: pl.Series, order: str, first_year: int = POSIX_FIRST_YEAR) -> pl.Series:
    """Null where a text is no date. `order` is dmy or mdy; a two-digit year is among the hundred from `first_year`."""
    if values.dtype == pl.String and (form := _iso_form(values)):
        times = values.str.to_datetime(form, time_unit="us", strict=False, cache=False)
        values = times if times.null_count() == values.null_count() else values
    if values.dtype != pl.String:
        if values.dtype == pl.Date:
            return values.to_physical().cast(pl.Float64)
        microseconds = values.dt.total_microseconds() if values.dtype == pl.Duration else values.dt.epoch("us")
        return microseconds / MICROSECONDS_PER_DAY
    parts = with_separators(values.str.strip_chars()).str.extract_groups(DATE).struct.unnest()
    day = pl.col("day").str.replace_all(r"[-/., ]+", "-").str.replace(r"^(\d{4}-\d{2})$", "${1}-01")
    year = first_year + (day.str.slice(-2).cast(pl.Int32, strict=False) - first_year) % CENTURY
    in_full = pl.when(day.str.contains(r"\d{4}")).then(day).otherwise(day.str.head(-2) + year.cast(pl.String))
    parts = parts.with_columns(day=in_full)
    day = pl.col("day")
    leading = "%d-%m" if order == "dmy" else "%m-%d"

    def read(*formats: str) -> pl.Expr:
        return pl.coalesce(day.str.to_date(form, strict=False) for form in formats)

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    date = (
        pl.when(day.str.contains(r"^\d{4}"))
        .then(read("%Y-%m-%d"))
        .otherwise(read(f"{leading}-%Y", "%d-%B-%Y", "%B-%d-%Y"))
    )
    afternoon = pl.col("half").str.to_lowercase() == "pm"
    hour = pl.when(afternoon.is_null()).then(number("h")).otherwise(number("h") % 12 + 12 * afternoon)
    zone = pl.when(pl.col("sign") == "-").then(-1).otherwise(1) * (60 * number("zh") + number("zm"))
    seconds = 3600 * hour + 60 * (number("m") - zone) + number("s")
    valid = (hour <= 24) & (number("m") < 60) & (number("s") < 61)
    return parts.select(pl.when(valid).then(date.to_physical() + seconds / SECONDS_PER_DAY)).to_series()
