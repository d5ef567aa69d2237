"""Numbers as people write them: 1.234,5   (12)   $3   45%   −6   7-"""

import re
from collections.abc import Sequence

import polars as pl

from robreg.tables import MISSING_MARKS

EXACT_INTEGERS = 2**53  # a float holds every whole number below this
CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|kr\.?|zł)"
WORD = r"[a-df-jl-qs-y]|^[A-Z]{1,2}[-_0-9]"  # letters that are part of no exponent and no currency
PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
GROUPED_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
ZERO_LED = r"^0[0-9]+$"
FLAG = r"\s+[A-Za-z]{1,3}|\s*[(\[][A-Za-z]{1,3}[)\]]|\s*[*†‡]+"
FLAGGED = rf"^\s*([-+−\p{{Sc}}]*[0-9.,' ]*[0-9]%?|:|\.\.)(?:{FLAG})\s*$"
ABBREVIATED = r"^(.*[0-9]) ?([kKMB])$"
EXPONENTS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9"}
CLOCK = r"^([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)$"


def unabbreviated(text: pl.Series) -> pl.Series:
    """66.7K is 66.7e3."""
    parts = text.str.strip_chars().str.extract_groups(ABBREVIATED).struct
    return (parts.field("1") + parts.field("2").replace(EXPONENTS)).fill_null(text)


def clock_seconds(text: pl.Series) -> pl.Series:
    """01:39:18 is 5958. Null for any other text."""
    hours, minutes, seconds = text.str.strip_chars().str.extract_groups(CLOCK).struct.unnest().cast(pl.Float64)
    return (hours * 60 + minutes) * 60 + seconds


def without_flags(text: pl.Series) -> pl.Series:
    """Statistics offices put a flag after a number or a missing mark: 125 b, 125 (p), 125*, : c."""
    return text.str.replace(FLAGGED, "${1}")


def plain_number(text: str) -> float | None:
    """The value of a bare number such as 12, -.5 or 1e3; None for any other text, such as nan, 1_000 or $3."""
    return float(text) if PLAIN.fullmatch(text) else None


def is_plain(cells: Sequence[str], point_is_decimal: bool) -> bool:
    """Whether these are bare numbers. Unless `point_is_decimal`, some number must show that it is."""
    values = [cell.strip() for cell in cells if cell.strip().lower() not in MISSING_MARKS]
    dotted = [value for value in values if "." in value]
    if not values or not all(map(PLAIN.fullmatch, values)):
        return False
    return point_is_decimal or not dotted or not all(map(GROUPED_OR_DECIMAL.fullmatch, dotted))


def plain_numbers(texts: pl.DataFrame, point_is_decimal: bool) -> pl.DataFrame:
    """Each column as floats if it holds only bare numbers and missing marks, or else as it is. Unless
    `point_is_decimal`, it stays too if each of its points could group thousands."""

    def is_read(text: pl.Series, numbers: pl.Series) -> bool:
        if not point_is_decimal:
            dotted = text.filter(text.str.contains(".", literal=True) & numbers.is_not_null())
            if len(dotted) and dotted.str.contains(f"^{GROUPED_OR_DECIMAL.pattern}$").all():
                return False
        if numbers.null_count() == text.null_count():
            return True
        return text.filter(numbers.is_null()).str.strip_chars().str.to_lowercase().is_in(MISSING_MARKS).all()

    pairs = zip(texts, texts.cast(pl.Float64, strict=False), strict=True)
    return pl.DataFrame([numbers if is_read(text, numbers) else text for text, numbers in pairs])


def without_codes(texts: pl.DataFrame) -> pl.DataFrame:
    """Less the columns that have a whole number with a leading zero."""
    cells = pl.concat(texts.get_columns())
    suspects = cells.str.starts_with("0").arg_true()
    positions = suspects.filter(cells.gather(suspects).str.contains(ZERO_LED))
    coded = set((positions // max(texts.height, 1)).unique())
    return pl.DataFrame([series for k, series in enumerate(texts) if k not in coded])


def number_names(text: pl.Series, decimal: str) -> pl.Series:
    """One spelling for each value: 0.50 is 0.5, and −0 is 0. Any other text, and 007, stays as it is."""
    parts = dissect(text)
    bare = _bare_digits(parts, decimal)
    shortest = bare.cast(pl.Float64, strict=False).cast(pl.String)
    name = pl.when(bare.str.contains(r"^[+-]?[0-9]+(\.0*)?$")).then(bare).otherwise(shortest)  # long ones stay exact
    name = name.str.replace_all(r"^\+|\.0*$", "").replace("-0", "0")
    is_number = parts[decimal] & (parts["unit"] == "") & ~text.str.contains(ZERO_LED)
    return pl.select(pl.when(is_number).then(name).otherwise(text)).to_series()


def _bare_digits(parts: pl.DataFrame, decimal: str) -> pl.Series:
    """With a point, and no thousands marks."""
    return parts["digits"].str.replace_all("," if decimal == "." else ".", "", literal=True).str.replace(",", ".")


def _written_with(decimal: str) -> str:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}|[0-9]+"
    return rf"^[+-]?(?:(?:{whole})(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][+-]?[0-9]+)?$"


def dissect(text: pl.Series) -> pl.DataFrame:
    """For each text: its `digits` with sign and marks, its `unit`, and whether it is a number with `.` and with `,`."""
    digits = pl.col("digits")
    frame = text.str.strip_chars().to_frame("digits").with_columns(unit=pl.lit(""))
    if not frame["digits"].filter(frame["digits"].str.contains(r"[^0-9.,-]|-$")).str.contains(WORD).all():
        frame = frame.with_columns(digits.str.normalize("NFKC").str.replace_all("[−–]", "-")).with_columns(
            digits.str.replace(rf"\s*(?:{CURRENCY}|%)\s*", "")
            .str.replace(r"^\(\s*([^-]+?)\s*\)$|^([^-]+)-$", "-${1}${2}")
            .str.replace_all(r"[\s'’]([0-9]{3})\b", "${1}"),
            unit=digits.str.extract(f"({CURRENCY}|%)").fill_null(""),
        )
        inside = text.str.contains(r"[0-9]\s*(?:\p{Sc}|%)\s*[0-9]")  # 5$3 is no number
        frame = frame.with_columns(pl.when(~inside).then(digits).otherwise(pl.lit("?")).alias("digits"))
    return frame.with_columns(digits.str.contains(_written_with(mark)).alias(mark) for mark in ".,")


def to_numbers(text: pl.Series, decimal: str, units: Sequence[str]) -> pl.Series:
    """Null where the text is no number in these units.

    A percentage is a hundredth, as it is in the spreadsheet that wrote it.
    """
    if decimal == "." and "" in units:
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() == text.null_count():
            return numbers
    parts = dissect(text)
    bare = _bare_digits(parts, decimal)
    value = pl.when(parts[decimal] & (parts["unit"].is_in(units) | (bare == "0"))).then(
        bare.cast(pl.Float64, strict=False)
    )
    return pl.select(pl.when(parts["unit"] == "%").then(value / 100).otherwise(value)).to_series()
