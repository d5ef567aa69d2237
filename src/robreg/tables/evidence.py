"""What each column holds. Every chunk gives evidence, which is added up.

Evidence counts the rows whose cell shows each trait:

number, time, text, other   what the cell could be; `other` is a list, a record or bytes
with unit                   a number with a unit or a flag, such as 12 kg or 125 b
K, M, B, clock              a number such as 66.7K, or 01:39:18
point, comma                a number only if this is the decimal mark
grouping points             a number such as 1.234,5
1.234, 1,234                a number with either decimal mark, and so ambiguous
dmy, mdy                    a date only in this order
01/02                       a date in either order, and so ambiguous
NA, N/A, n/a, #N/A          just this text
20221001, 202210            a whole number that spells a date, or a month
named as time               a number under a name such as `date`
period                      a date such as Jan 2010, 2010-01, 2010-Q1 or 20140624T000000
free date                   a date in none of the simple forms, such as 31 Jan 24
season                      a year and the next, such as 2009-10
007                         a whole number with a leading zero
1.10                        a fraction that ends in a zero
not whole                   a number written with more than digits
stored as text, or time     in a file whose columns have types
repeated, fraction          unfit for an identifier: seen before, or not whole
index                       part of a stored pandas index
separated by ;              not a count: the file's separator
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Literal

import numpy as np
import polars as pl

from robreg import limits
from robreg.tables import Chunk, Form, Reading, plain_matrices
from robreg.tables.dates import ANY_FORM, DATE, SIMPLE_DATE, are_iso_times, are_seasons, day_and_month, short_years
from robreg.tables.numbers import ABBREVIATED, CLOCK, FLAGGED, ZERO_LED, dissect, unabbreviated, without_flags
from robreg.tables.rows import NA_MARKS, are_codes
from robreg.types import Array

Kind = Literal["number", "time", "text", "empty", "other"]

INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
SURE_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)\.?|id[\W_].*)|.*[a-z](Id|ID)")  # even if its values repeat
# A price_index and the gas NO are measured.
ID_NAME = re.compile(
    rf"{SURE_ID_NAME.pattern}|(?!NO$)(?i:(.*[\W_])?(idx|key|no|nr|row|rownames|#)\.?|(row[\W_])?index)"
)
TIME_NAME = re.compile(r"(?i:date|datum|fecha|yyyymm|ymd|(?<![a-z])(time|timestamp|day|dt|month|period|ym)(?![a-z]))")
FIRST_MONTH = 1600_01
FIRST_DAY = 1600_01_01
LAST_DAY = 2199_12_31
LEAST_UNNAMED_DATES = 8  # under any other name; at most 4% of the numbers of eight digits spell a date by chance
WITH_UNIT = r"^-?[0-9]+(?:[.,][0-9]+\s*|\s+)[^\s0-9]{1,8}$|^-?[0-9]+(?:[kmc]?[gml]|lbs?|ms|[kKM]|°[CF]?)$"
FRACTION = r"[.,]([0-9]+)$"
YEAR_AND_MONTH = r"^\d{4}-\d{2}$"  # or a season
AMBIGUOUS = ("1.234", "1,234", "01/02")  # the traits of which a message may need an example
MONTHS = 12
FRACTION_SAMPLE = 100  # the first rows of a chunk, in which a fraction is looked for
MOST_LEVELS_WITH_UNIT = 10  # with more distinct values such as 12 kg, a column is no category
IDENTIFIER_SHARE = 0.75  # text is an identifier if its distinct values pass this share of the rows


@dataclass
class Evidence:
    rows: Counter[str] = field(default_factory=Counter)  # how many rows show each trait
    examples: dict[str, str] = field(default_factory=dict)  # where a trait was first seen, and the value
    distinct: dict[str, frozenset[str]] = field(default_factory=dict)  # of numbers and of text, up to a limit
    units: Counter[str] = field(default_factory=Counter)  # currencies, % and none, by rows
    short_years: frozenset[int] = frozenset()  # those written with two digits
    decimals: frozenset[int] = frozenset()  # how many the numbers in text are written with

    @cached_property
    def present(self) -> int:
        """How many cells have a value."""
        return self.rows["number"] + self.rows["time"] + self.rows["text"]

    @cached_property
    def kind(self) -> Kind:
        """Stray text does not turn numbers into categories: it must outnumber them, in rows and in distinct values."""
        rows = self.rows
        distinct_texts = len(self.distinct.get("text", ()))
        distinct_numbers = len(self.distinct.get("number", ()))
        if rows["other"]:
            return "other"
        if are_all_seasons(self):
            return "text"
        if form_of(self) != "plain":
            return "number"
        if rows["time"] and rows["time"] >= max(rows["number"], rows["text"]):
            return "time"
        if numbers_are_dates(self):
            return "time"
        if rows["number"] and (
            rows["number"] >= rows["text"] or distinct_numbers > distinct_texts or not distinct_numbers
        ):
            return "number"
        if 2 * rows["with unit"] > rows["text"] and distinct_texts > MOST_LEVELS_WITH_UNIT:
            return "number"  # such as "12 kg", which is then refused
        return "text" if rows["text"] else "empty"

    def __add__(self, other: Evidence) -> Evidence:
        distinct = other.distinct | self.distinct
        for trait, values in other.distinct.items():
            if len(distinct[trait]) <= limits.LEVELS:
                distinct[trait] |= values
        return Evidence(
            rows=self.rows + other.rows,
            examples=other.examples | self.examples,
            distinct=distinct,
            units=self.units + other.units,
            short_years=self.short_years | other.short_years,
            decimals=self.decimals | other.decimals,
        )


Findings = dict[tuple[str, str], Evidence]  # by source and column


def examine(chunk: Chunk, reading: Reading, columns: Iterable[pl.Series] | None = None) -> Findings:
    if columns is None:
        plain = dict(_plain_evidence(chunk))
        found = {name: plain.get(name) or _evidence(chunk, chunk.frame[name], reading) for name in chunk.frame.columns}
    else:
        found = {series.name: _evidence(chunk, series, reading) for series in columns}
    for name in found.keys() & set(chunk.index):
        found[name] += Evidence(Counter(index=len(chunk.places)))
    return {(chunk.source, name): evidence for name, evidence in found.items()}


def _plain_evidence(chunk: Chunk) -> Iterator[tuple[str, Evidence]]:
    """Complete columns of numbers, under names that mean nothing, share one of two pieces of evidence."""
    frame = chunk.frame
    if frame.is_empty():
        return
    gaps = zip(frame.columns, frame.null_count().row(0), strict=True)
    wanted = {name for name, count in gaps if not (count or ID_NAME.fullmatch(name) or TIME_NAME.search(name))}
    shared = [_of_numbers(chunk, frame.height, has_fractions) for has_fractions in (False, True)]
    for names, head in plain_matrices(frame.head(FRACTION_SAMPLE), wanted):
        is_no_date = (head[:, 0] < FIRST_DAY) | (head[:, 0] > LAST_DAY)
        evidence = [shared[has_fractions] for has_fractions in _has_fractions(head).tolist()]
        yield from compress(zip(names, evidence, strict=True), is_no_date.tolist())


def _evidence(chunk: Chunk, series: pl.Series, reading: Reading) -> Evidence:
    dtype = series.dtype
    present = len(series) - series.null_count()
    if dtype.is_numeric():
        return _numeric_evidence(chunk, series, present)
    if isinstance(dtype, pl.Date | pl.Datetime | pl.Duration):
        return Evidence(Counter({"time": present, "stored as time": present}))
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        return Evidence(Counter(other=present))
    if dtype == pl.String and are_iso_times(series):
        return Evidence(Counter(time=present))
    counts = series.cast(pl.String).drop_nulls().alias("text").value_counts()
    if dtype != pl.String:  # declared to be categories
        traits = Counter(text=present)
        traits.update(dict(counts.filter(pl.col("text").is_in(NA_MARKS)).rows()))
        return Evidence(traits, distinct={"text": frozenset(counts["text"].head(limits.LEVELS + 1))})
    return _text_evidence(chunk, series, counts, reading)


def _of_numbers(chunk: Chunk, present: int, has_fractions: bool) -> Evidence:
    """Only in a text file do they show how numbers are written."""
    if not (chunk.separator and present):
        return Evidence(Counter(number=present))
    traits = ("number", "point", "not whole") if has_fractions else ("number",)
    return Evidence(Counter(dict.fromkeys(traits, present)), units=Counter({"": present}))


def _numeric_evidence(chunk: Chunk, series: pl.Series, present: int) -> Evidence:
    has_fractions = chunk.separator and _has_fractions(series.to_numpy()[:FRACTION_SAMPLE])
    evidence = _of_numbers(chunk, present, bool(has_fractions))
    if series.dtype.is_float() and present and series[0] != series[0]:  # it may hold nothing but NaN
        evidence.rows["number"] -= int(series.is_nan().sum())
    if ID_NAME.fullmatch(series.name):
        evidence.rows["fraction"] = int((series % 1 != 0).sum())
        evidence.rows["repeated"] = present - series.drop_nulls().n_unique()
    if _may_spell_dates(series):
        counts = series.drop_nulls().alias("text").value_counts()
        evidence.rows += _date_numbers(series.name, counts["text"].cast(pl.String), counts["count"])
    return evidence


def _has_fractions(values: Array) -> Array:
    """Along the last axis."""
    return np.asarray((values > np.floor(values)).any(-1))


def _may_spell_dates(numbers: pl.Series) -> bool:
    """Spares nearly every column a look at all its values."""
    if numbers.is_empty():
        return False
    if TIME_NAME.search(numbers.name):
        return bool(((numbers.cast(pl.Float64) >= FIRST_MONTH) & (numbers % 1 == 0)).any())
    first = numbers[0]
    if first is None or first != first:
        first = numbers.max()
    return first is not None and bool(FIRST_DAY <= first <= LAST_DAY)


def _date_numbers(name: str, numbers: pl.Series, counts: pl.Series) -> Counter[str]:
    """The traits by which numbers are told to be dates. `numbers` is their distinct texts."""
    named = bool(TIME_NAME.search(name))
    if ID_NAME.fullmatch(name) and not named:
        return Counter()
    spells_date = numbers.str.contains(ANY_FORM)
    is_month = numbers.str.contains(r"^\d{6}(?:\.0+)?$")
    traits = Counter({"20221001": int(counts.filter(spells_date & ~is_month).sum())})
    if named:
        traits["202210"] = int(counts.filter(spells_date & is_month).sum())
        traits["named as time"] = int(counts.sum())
    return +traits


def _text_evidence(chunk: Chunk, series: pl.Series, counts: pl.DataFrame, reading: Reading) -> Evidence:
    """`counts` has each distinct `text` of the series, and its `count`."""
    text = counts["text"].str.strip_chars()
    if reading.strip_flags:
        text = text.zip_with(text.str.contains(ANY_FORM), without_flags(text))  # the Jan of 2010 Jan is no flag
    missing = text.str.to_lowercase().is_in([*reading.missing_marks, "-"])
    evidence = Evidence()
    traits = {"text": ~missing}
    if text.str.contains(r"\d").any():
        parts = dissect(text)
        traits = _traits(text, parts, missing)
        units = pl.DataFrame([parts["unit"], counts["count"]]).filter(traits["number"])
        evidence.units = Counter(dict(units.group_by("unit").sum().sort("unit").rows()))
        numbers = traits["number"]
        if numbers.any():
            evidence.rows += _date_numbers(series.name, text.filter(numbers), counts["count"].filter(numbers))
            fractions = parts["digits"].filter(numbers).str.extract(FRACTION).fill_null("")
            evidence.decimals = frozenset(fractions.str.len_bytes().unique())
            if not chunk.separator:
                traits["stored as text"] = numbers
        evidence.short_years = short_years(text.filter(traits["time"]))
        traits |= _forms(text, traits)
    if missing.any():
        traits |= {mark: text == mark for mark in NA_MARKS}
    for trait, mask in traits.items():
        if not mask.any():
            continue
        evidence.rows[trait] = int(counts["count"].filter(mask).sum())
        if trait in AMBIGUOUS:
            evidence.examples[trait] = _first_example(chunk, series, counts.filter(mask))
        if trait in ("number", "text", "season"):
            evidence.distinct[trait] = frozenset(text.filter(mask).head(limits.LEVELS + 1))
    evidence.rows["repeated"] = int(counts["count"].sum()) - len(counts)
    evidence.rows["separated by " + (chunk.separator or ",")] = 1
    return evidence


def _traits(text: pl.Series, parts: pl.DataFrame, missing: pl.Series) -> dict[str, pl.Series]:
    """Which of the texts show each trait. `parts` is their dissection as numbers."""
    reads_with_point = parts["."]
    reads_with_comma = parts[","]
    is_number = reads_with_point | reads_with_comma
    reads_with_both = reads_with_point & reads_with_comma
    has_point = parts["digits"].str.contains(".", literal=True)
    has_comma = parts["digits"].str.contains(",", literal=True)
    is_period = text.str.contains(f"{ANY_FORM}|{YEAR_AND_MONTH}") & ~text.str.contains(r"^[\d.]+$")
    is_date = text.str.contains(DATE) | (is_period & ~text.str.contains(YEAR_AND_MONTH))
    traits = {
        "number": is_number,
        "time": is_date & ~is_number,
        "period": is_period & is_date,
        "text": ~(missing | is_number | is_date),
        "with unit": text.str.contains(f"{WITH_UNIT}|{FLAGGED}"),
        "point": reads_with_point & ~reads_with_comma,
        "comma": reads_with_comma & ~reads_with_point,
        "grouping points": reads_with_comma & ~reads_with_point & has_point,
        "1.234": reads_with_both & has_point,
        "1,234": reads_with_both & has_comma,
        "007": text.str.contains(ZERO_LED),
        "1.10": is_number & text.str.contains(r"[.,][0-9]+0$"),
        "not whole": is_number & text.str.contains("[^0-9]"),
    }
    if is_date.any():
        traits["free date"] = traits["time"] & ~text.str.contains(SIMPLE_DATE)
        first, second = day_and_month(text)
        traits["dmy"] = first > MONTHS
        traits["mdy"] = second > MONTHS
        traits["01/02"] = (first != second) & (first <= MONTHS) & (second <= MONTHS)
    if (is_period & ~is_number).any():
        traits["season"] = are_seasons(text)
    return traits


def _forms(text: pl.Series, traits: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """An abbreviated number shows a decimal mark, like any other."""
    found = {"clock": text.str.contains(CLOCK)}
    if (suffixes := text.str.extract(ABBREVIATED, 2).str.to_uppercase()).count():
        full = unabbreviated(text)
        of_full = _traits(full, dissect(full), suffixes.is_null())
        found |= {suffix: suffixes.eq_missing(suffix) & of_full["number"] for suffix in "KMB"}
        found |= {mark: traits[mark] | of_full[mark] for mark in ("point", "comma", "1.234", "1,234")}
    return found


def form_of(evidence: Evidence) -> Form:
    """A few values such as 3K or 08:00:00 are labels, and one suffix alone may be a unit, as in 300K."""
    rows = evidence.rows
    if len(evidence.distinct.get("text", ())) <= MOST_LEVELS_WITH_UNIT:
        return "plain"
    if 2 * rows["clock"] > evidence.present and _hardly_repeat(evidence):
        return "clock"
    abbreviated = [rows[suffix] for suffix in "KMB"]
    has_scales = sum(map(bool, [*abbreviated, rows["number"]])) > 1 and (rows["point"] or rows["comma"])
    return "abbreviated" if has_scales and 2 * sum(abbreviated) > rows["text"] else "plain"


def _first_example(chunk: Chunk, series: pl.Series, wanted: pl.DataFrame) -> str:
    """The place and the value of the first cell that is a `text` of `wanted`."""
    matches = series.to_frame("text").with_row_index().join(wanted, on="text", how="semi")
    position = int(matches["index"].to_numpy().min())
    return f"{chunk.place(position)}, column '{series.name}': '{series[position].strip()}'"


def are_all_seasons(evidence: Evidence) -> bool:
    """One alone could be a month."""
    rows = evidence.rows
    return len(evidence.distinct.get("season", ())) > 1 and rows["season"] >= rows["time"] + rows["text"]


def are_spelt_as_numbers(evidence: Evidence) -> bool:
    """A program writes numbers in their shortest form, or all with the same decimals. 1.2 beside 1.10 is a code."""
    rows = evidence.rows
    return not rows["007"] and not (rows["1.10"] and len(evidence.decimals - {0}) > 1)


def code_among(evidence: Evidence) -> str | None:
    """A value that shows a column of numbers to be codes: 007, or 1.10 beside 1.1 where the file types them as text.

    Codes repeat. Numbers that hardly do are measurements, however they are padded.
    """
    rows = evidence.rows
    values = evidence.distinct.get("number", frozenset())
    if not values or _hardly_repeat(evidence):
        return None
    if rows["007"] and not rows["not whole"]:
        return min(values)
    if rows["1.10"] and rows["stored as text"]:
        longer = (value for value in values if re.search(r"\.[0-9]+0$", value) and value.rstrip("0") in values)
        return min(longer, default=None)
    return None


def missing_labels(evidence: Evidence) -> tuple[str, ...]:
    """The marks that mean missing in a column of labels. NA is a level among codes like itself."""
    if are_codes(evidence.distinct.get("text", frozenset()).difference(NA_MARKS)):
        return tuple(mark for mark in NA_MARKS if mark != "NA")
    return NA_MARKS


def numbers_are_dates(evidence: Evidence) -> bool:
    """Under a name such as `date` most must be, and the rest are then refused. Under any other, all must be."""
    rows = evidence.rows
    if rows["number"] < max(rows["text"], 1):
        return False
    if rows["named as time"]:
        return 2 * rows["20221001"] > rows["number"] or rows["202210"] == rows["number"]
    return rows["20221001"] == rows["number"] >= LEAST_UNNAMED_DATES


def is_identifier(name: str, evidence: Evidence) -> bool:
    rows = evidence.rows
    kind = evidence.kind
    if INDEX_NAME.fullmatch(name) or "index" in rows:
        return True
    if kind == "text" or form_of(evidence) == "clock":
        return _hardly_repeat(evidence)
    if kind != "number" or not ID_NAME.fullmatch(name) or rows["fraction"] or evidence.decimals - {0}:
        return False
    return not rows["repeated"] or (bool(SURE_ID_NAME.fullmatch(name)) and not code_among(evidence))


def _hardly_repeat(evidence: Evidence) -> bool:
    rows = evidence.rows
    total = max(rows["text"] + rows["number"], rows["season"])
    distinct = len(frozenset[str]().union(*evidence.distinct.values()))
    if distinct > limits.LEVELS:  # they were not all kept
        distinct = total - rows["repeated"]
    return distinct > IDENTIFIER_SHARE * total
