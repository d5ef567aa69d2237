"""Dates and times, as days since 1970-01-01 UTC."""

import polars as pl

CLOCK = r"(?:[T ,]+(?<h>\d{1,2}):(?<m>\d{2})(?::(?<s>\d{2}(?:\.\d+)?))?\s*(?<half>[AaPp][Mm])?"
ZONE = r"\s*(?:Z|UTC|(?<sign>[+-])(?<zh>\d{2}):?(?<zm>\d{2})?)?)?"
YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{4}-(?:0[1-9]|1[0-2])"
YEAR_LAST = r"(\d{1,2})[-/.](\d{1,2})[-/.](?:\d{4}|\d{2})"
NAMED = r"\d{1,2}\.?[- ][A-Za-z]{3,9}\.?[- ](?:\d{4}|\d{2})|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}"
DATE = rf"^(?<day>{YEAR_FIRST}|{YEAR_LAST}|{NAMED}){CLOCK}{ZONE}$"
SECONDS_PER_DAY = 86400
MICROSECONDS_PER_DAY = 1e6 * SECONDS_PER_DAY


def day_and_month(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The first two numbers of dates like 01/02/2024, whichever they mean; null for other dates."""
    first, second = (text.str.extract(f"^{YEAR_LAST}", group).cast(pl.Int32, strict=False) for group in (1, 2))
    return first, second


def to_days(values: pl.Series, order: str) -> pl.Series:
    """Null where a text is no date. `order` is dmy or mdy."""
    if values.dtype != pl.String:
        if values.dtype == pl.Date:
            return values.to_physical().cast(pl.Float64)
        microseconds = values.dt.total_microseconds() if values.dtype == pl.Duration else values.dt.epoch("us")
        return microseconds / MICROSECONDS_PER_DAY
    parts = values.str.strip_chars().str.extract_groups(DATE).struct.unnest()
    day = pl.col("day").str.replace_all(r"[-/., ]+", "-").str.replace(r"^(\d{4}-\d{2})$", "${1}-01")
    leading = "%d-%m" if order == "dmy" else "%m-%d"

    def read(*formats: str) -> pl.Expr:
        return pl.coalesce(day.str.to_date(form, strict=False) for form in formats)

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    date = (
        pl.when(day.str.contains(r"^\d{4}"))
        .then(read("%Y-%m-%d"))
        .when(day.str.contains(r"\d{4}$"))
        .then(read(f"{leading}-%Y", "%d-%B-%Y", "%B-%d-%Y"))
        .otherwise(read(f"{leading}-%y", "%d-%B-%y"))
    )
    afternoon = pl.col("half").str.to_lowercase() == "pm"
    hour = pl.when(afternoon.is_null()).then(number("h")).otherwise(number("h") % 12 + 12 * afternoon)
    zone = pl.when(pl.col("sign") == "-").then(-1).otherwise(1) * (60 * number("zh") + number("zm"))
    seconds = 3600 * hour + 60 * (number("m") - zone) + number("s")
    valid = (hour <= 24) & (number("m") < 60) & (number("s") < 61)
    return parts.select(pl.when(valid).then(date.to_physical() + seconds / SECONDS_PER_DAY)).to_series()
