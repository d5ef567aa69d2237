"""What each column holds. Every chunk gives evidence, and the decisions are made once, from all of it."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from robreg import limits
from robreg.errors import DataError
from robreg.tables.chunk import Chunk, Reading, match_name
from robreg.tables.dates import DATE, day_and_month
from robreg.tables.numbers import dissect

Kind = Literal["number", "time", "text", "empty", "other"]

INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__")
ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|index|key|no|nr|uuid|row|rownames|#)\.?|id[\W_].*)|.*[a-z](Id|ID)")
WITH_UNIT = r"^-?[0-9]+(?:[.,][0-9]+\s*|\s+)[^\s0-9]{1,8}$|^-?[0-9]+(?:[kmc]?[gml]|lbs?|ms|[kKM]|°[CF]?)$"


@dataclass
class Evidence:
    rows: Counter[str] = field(default_factory=Counter)  # how many rows bear each sign
    examples: dict[str, str] = field(default_factory=dict)  # where a sign was first seen, and the value
    distinct: dict[str, frozenset[str]] = field(default_factory=dict)  # of numbers and of text, up to a limit
    units: Counter[str] = field(default_factory=Counter)  # currencies, % and none, by rows

    def __add__(self, other: "Evidence") -> "Evidence":
        distinct = other.distinct | self.distinct
        for sign, values in other.distinct.items():
            if len(distinct[sign]) <= limits.LEVELS:
                distinct[sign] |= values
        return Evidence(self.rows + other.rows, other.examples | self.examples, distinct, self.units + other.units)


Findings = dict[tuple[str, str], Evidence]  # by source and column


def examine(chunk: Chunk, reading: Reading, columns: Iterable[pl.Series] | None = None) -> Findings:
    return {(chunk.source, s.name): _evidence(chunk, s, reading) for s in (chunk.frame if columns is None else columns)}


def _evidence(chunk: Chunk, series: pl.Series, reading: Reading) -> Evidence:
    dtype, present = series.dtype, len(series) - series.null_count()
    if dtype.is_numeric():
        signs = Counter(number=present)
        if dtype.is_float() and present and series[0] != series[0]:  # it may hold nothing but NaN
            signs["number"] -= int(series.is_nan().sum())
        if chunk.separator not in (None, ",") and (series.head(100) % 1 != 0).any():
            signs["point"] = present
        if ID_NAME.fullmatch(series.name):
            signs["repeated"] = present - series.drop_nulls().n_unique() + int((series % 1 != 0).sum())
        return Evidence(signs)
    if isinstance(dtype, pl.Date | pl.Datetime | pl.Duration):
        return Evidence(Counter(time=present))
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        return Evidence(Counter(other=present))
    counts = series.cast(pl.String).drop_nulls().alias("text").value_counts()
    if dtype != pl.String:  # declared to be categories
        return Evidence(Counter(text=present), distinct={"text": frozenset(counts["text"].head(limits.LEVELS + 1))})
    return _text_evidence(chunk, series, counts, reading)


def _text_evidence(chunk: Chunk, series: pl.Series, counts: pl.DataFrame, reading: Reading) -> Evidence:
    raw, text = counts["text"], counts["text"].str.strip_chars()
    missing = text.str.to_lowercase().is_in([*reading.missing_marks, "-"])
    signs, found = {"text": ~missing}, Evidence()
    if text.str.contains(r"\d").any():
        parts, time = dissect(text), text.str.contains(DATE)
        point, comma, digits = parts["."], parts[","], parts["digits"]
        signs = {
            "number": point | comma,
            "time": time & ~(point | comma),
            "text": ~(missing | point | comma | time),
            "measure": text.str.contains(WITH_UNIT),
            "point": point & ~comma,
            "comma": comma & ~point,
            "grouping points": comma & ~point & digits.str.contains(".", literal=True),
            "1.234": point & comma & digits.str.contains(".", literal=True),
            "1,234": point & comma & digits.str.contains(",", literal=True),
        }
        if time.any():
            first, second = day_and_month(text)
            signs |= {
                "dmy": first > 12,
                "mdy": second > 12,
                "01/02": (first != second) & (first <= 12) & (second <= 12),
            }
        units = pl.DataFrame([parts["unit"], counts["count"]]).filter(point | comma).group_by("unit").sum().sort("unit")
        found.units = Counter(dict(units.rows()))
    for sign, mask in signs.items():
        if mask.any():
            found.rows[sign] = int(counts["count"].filter(mask).sum())
            if sign in ("1.234", "1,234", "01/02"):
                position = int(series.is_in(raw.filter(mask).implode()).arg_true()[0])
                found.examples[sign] = f"{chunk.place(position)}, column '{series.name}': '{series[position].strip()}'"
            if sign in ("number", "text"):
                found.distinct[sign] = frozenset(text.filter(mask).head(limits.LEVELS + 1))
    found.rows["repeated"] = int(counts["count"].sum()) - len(counts)
    found.rows["separated by " + (chunk.separator or ",")] = 1
    return found


@dataclass(frozen=True)
class Survey:
    findings: Findings
    reading: Reading

    def pooled(self, names: Iterable[str]) -> dict[str, Evidence]:
        """The evidence on each of these columns from all the sources, however each spells its name."""
        pool = dict.fromkeys(names, Evidence())
        for (_, name), evidence in self.findings.items():
            if (match := name if name in pool else match_name(name, pool)) is not None:
                pool[match] += evidence
        return pool

    def _around(self, source: str) -> Counter[str]:
        """The signs in a source's columns of numbers and dates."""
        columns = (e for (s, _), e in self.findings.items() if s == source and kind_of(e) != "text")
        return sum((evidence.rows for evidence in columns), Counter[str]())

    def decimal(self, source: str, name: str) -> str:
        """The decimal mark of a column: the option's, the column's own, or that of the rest of its file."""
        own = self.findings.get((source, name), Evidence())
        if self.reading.decimal:
            return self.reading.decimal
        if not (own.rows["comma"] or own.rows["1.234"] or own.rows["1,234"]):
            return "."
        file = self._around(source)
        signs = own.rows if own.rows["point"] or own.rows["comma"] else file
        if signs["comma"] > signs["point"]:
            mark, doubt = ",", "1.234" if not file["grouping points"] else None
        elif signs["point"] or own.rows["separated by ,"]:
            mark, doubt = ".", None
        else:
            mark, doubt = ".", "1.234" if own.rows["separated by ;"] and own.rows["1.234"] else "1,234"
        if doubt in own.examples:
            raise DataError(
                f"{own.examples[doubt]} could have a decimal mark or a thousands mark. "
                "Say which is the decimal mark with --decimal . or --decimal ,"
            )
        return mark

    def units(self, source: str, name: str) -> list[str]:
        """Those that a column's numbers may have: % alone, or its commonest currency and none."""
        found = [unit for unit, _ in self.findings.get((source, name), Evidence()).units.most_common()]
        return ["%"] if found[:1] == ["%"] else ["", *[unit for unit in found if unit not in ("", "%")][:1]]

    def date_order(self, source: str, name: str) -> str:
        own = self.findings.get((source, name), Evidence())
        if self.reading.date_order:
            return self.reading.date_order
        for signs in (own.rows, self._around(source), self.pooled([name])[name].rows):
            if signs["dmy"] != signs["mdy"]:
                return "dmy" if signs["dmy"] > signs["mdy"] else "mdy"
        if "01/02" in own.examples:
            raise DataError(
                f"{own.examples['01/02']} could have the day or the month first. "
                "Say which with --date-order dmy or --date-order mdy."
            )
        return "dmy"


def kind_of(evidence: Evidence) -> Kind:
    """Stray text does not turn numbers into categories: it must outnumber them, in rows and in distinct values."""
    rows, words = evidence.rows, len(evidence.distinct.get("text", ()))
    numbers = len(evidence.distinct.get("number", ()))
    if rows["other"]:
        return "other"
    if rows["time"] and rows["time"] >= max(rows["number"], rows["text"]):
        return "time"
    if rows["number"] and (rows["number"] >= rows["text"] or numbers > words or not numbers):
        return "number"
    if 2 * rows["measure"] > rows["text"] and words > 10:
        return "number"  # such as "12 kg", which is then refused
    return "text" if rows["text"] else "empty"


def is_identifier(name: str, evidence: Evidence) -> bool:
    rows, kind = evidence.rows, kind_of(evidence)
    if INDEX_NAME.fullmatch(name):
        return True
    if kind != "text":
        return kind == "number" and bool(ID_NAME.fullmatch(name)) and not rows["repeated"]
    total, distinct = rows["text"] + rows["number"], sum(map(len, evidence.distinct.values()))
    return (total - rows["repeated"] if distinct > limits.LEVELS else distinct) > 0.75 * total
