"""Tables as people save them. Here are a run of rows from one source, and the options that say how to read it."""

import codecs
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np
import polars as pl

from robreg import limits
from robreg.errors import DataError, UsageError
from robreg.types import LONG_COLUMN, Array, Record
from robreg.wording import keywords

if TYPE_CHECKING:
    import pyarrow as pa


WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
PLAIN_TYPES = frozenset({pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.UInt8})
WIDE_CHUNK_ROWS = 512  # each column of each chunk has a fixed cost, which fewer rows would not repay
MOST_HEADER_ROWS = 50
MISSING_MARKS = ("", "na", "n/a", "nan", "null", "#n/a", ".", "..", ":", "?")


@dataclass(frozen=True)
class Reading:
    """How to read a table. Whatever is None is worked out from the file."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip_rows: int | None = None
    header: bool = True
    header_rows: int | None = None
    footer_rows: int | None = None
    sheet: str | None = None
    na: Sequence[str] = ()
    dash_zero: bool = False
    strip_flags: bool = False
    date_order: str | None = None
    first_year: int | None = None

    def __post_init__(self) -> None:
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if isinstance(self.na, str):
            object.__setattr__(self, "na", (self.na,))
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise UsageError("--separator takes one character, or 'tab'.")
        if self.decimal not in (None, ".", ","):
            raise UsageError("--decimal takes '.' or ','.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise UsageError("--date-order takes dmy or mdy.")
        if self.first_year is not None and not 1000 <= self.first_year <= 9900:
            raise UsageError("--first-year takes a year of four digits, such as 1930.")
        if (self.skip_rows or 0) < 0:
            raise UsageError("--skip-rows cannot be negative.")
        if self.header_rows is not None and not (self.header and 1 <= self.header_rows <= MOST_HEADER_ROWS):
            raise UsageError(f"--header-rows takes 1 to {MOST_HEADER_ROWS}, and does not go with --no-header.")
        if (self.footer_rows or 0) < 0:
            raise UsageError("--footer-rows cannot be negative.")
        if self.dash_zero and "-" in self.na:
            raise UsageError("--dash-zero and --na - contradict each other.")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise UsageError(f"Unknown --encoding '{self.encoding}'. Try cp1252, latin-1 or utf-16.") from None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Reading:
        """From keywords as users give them."""
        return cls(**keywords(options, [option.name for option in fields(cls)]))

    @property
    def missing_marks(self) -> list[str]:
        return [*MISSING_MARKS, *(mark.strip().lower() for mark in self.na)]


@dataclass(frozen=True)
class Purpose:
    """What the reader of a table needs."""

    verbatim: bool = False  # keep every row and cell as it is, to write them out again
    columns: frozenset[str] | None = None  # only these, by `folded` name
    beside: Callable[[pl.Series], bool] | None = None  # and any for whose first rows this holds
    text: frozenset[str] = frozenset()  # these hold labels, even if they look like numbers
    block_bytes: int = 2**23

    def settled(self, head: pl.DataFrame) -> Purpose:
        """For the source that starts with these rows."""
        if self.columns is None or self.beside is None:
            return self
        others = {folded(series.name) for series in head if self.beside(series)}
        return replace(self, columns=self.columns | others, beside=None)


@dataclass(frozen=True)
class JsonText:
    """Rows of JSON Lines, as they were written."""

    lines: Sequence[bytes]
    cells: pl.DataFrame  # the text of each value


@dataclass(frozen=True)
class Chunk:
    frame: pl.DataFrame
    source: str
    places: Array  # each row's line in a text file, or else its row
    unit: str = "row"
    separator: str | None = None
    header: Sequence[str] = ()  # all the source's columns, some of which `frame` may lack
    index: Sequence[str] = ()  # the columns that were a pandas index
    sparse: bool = False  # an absent column is empty, as in JSON
    ragged: dict[int, str] = field(default_factory=dict)  # rows with too few or too many cells, by position
    notes: Sequence[str] = ()
    key: tuple[int, int] = (0, 0)  # its piece of the input, and its number there
    json: JsonText | None = None  # only if read verbatim
    arrow: pa.RecordBatch | None = None  # likewise
    total_label: str | None = None  # the column in which this, the last row of a source, is labelled Total

    @classmethod
    def of(cls, frame: pl.DataFrame, source: str, first: int = 1) -> Chunk:
        if (names := column_names(frame.columns, source)) != frame.columns:
            frame = frame.rename(dict(zip(frame.columns, names, strict=True)))
        return cls(frame, source, np.arange(first, first + frame.height), header=frame.columns)

    @property
    def nbytes(self) -> float:
        return self.frame.estimated_size() + self.places.nbytes

    def __getstate__(self) -> dict[str, Any]:
        """Plain numbers travel as NumPy arrays, which pickle can write out without a copy."""
        columns = {s.name: s.to_numpy() if s.dtype == pl.Float64 and not s.null_count() else s for s in self.frame}
        return self.__dict__ | {"frame": columns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, frame=pl.DataFrame(state["frame"]))

    def place(self, position: int) -> str:
        return f"{self.source}, {self.unit} {self.places[position]}"

    def column(self, name: str) -> pl.Series:
        found: pl.Series | None = self.frame.get_column(name, default=None)
        if found is not None:
            return found
        if (match := match_name(name, self.frame.columns)) is not None:
            return self.frame[match]
        if self.sparse:
            return pl.Series(name, [None] * len(self.places), pl.String)
        raise DataError(f"{self.source} has no column '{name}'.")

    def where(self, kept: Array) -> Chunk:
        position = np.cumsum(kept) - 1
        ragged = {int(position[i]): cause for i, cause in self.ragged.items() if kept[i]}
        return replace(self, frame=self.frame.filter(kept), places=self.places[kept], ragged=ragged)


def plain_matrices(frame: pl.DataFrame, wanted: Container[str]) -> Iterator[tuple[list[str], Array]]:
    """Those of these columns that are stored as numbers: their names, and a matrix (columns, rows) with NaN in gaps."""
    columns = zip(frame.columns, frame.dtypes, strict=True)
    names = [name for name, dtype in columns if type(dtype) in PLAIN_TYPES and name in wanted]
    if frame.height >= LONG_COLUMN:
        yield from (([name], frame[name].to_numpy().astype(float, copy=False)[None]) for name in names)
    elif names:
        yield names, (frame if len(names) == frame.width else frame[names]).to_numpy().astype(float, copy=False).T


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().removeprefix("# ").casefold()


@lru_cache(maxsize=limits.TABLE_COLUMNS)
def words_of(name: str) -> tuple[str, ...]:
    """In lower case. OrderDate and order_date have the same."""
    return tuple(map(str.lower, WORD.findall(name)))


def match_name(name: str, names: Collection[str]) -> str | None:
    """The name itself, or else the only one that differs from it in nothing but letter case or padding."""
    if name in names:
        return name
    alike = [other for other in names if folded(other) == folded(name)]
    return alike[0] if len(alike) == 1 else None


NUMBERED = re.compile(r"(.*) \(column \d+\)")


def column_names(cells: Sequence[str], source: str) -> list[str]:
    if len(cells) > limits.TABLE_COLUMNS:
        raise DataError(f"{source} has {len(cells):,} columns; the limit is {limits.TABLE_COLUMNS:,}.")
    names = [cell.strip() or (f"Unnamed: {j}" if j else "") for j, cell in enumerate(cells)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} (column {j})" for j, name in enumerate(names, 1)]


def refuse_repeats(names: Iterable[str], header: Iterable[str]) -> None:
    """If one of these stands for several columns, or is one of several that were given their positions."""
    stems = Counter(folded(match[1]) for name in header if name.endswith(")") and (match := NUMBERED.fullmatch(name)))
    for name in names if stems else ():
        stem = match[1] if (match := NUMBERED.fullmatch(name)) else name
        if (count := stems[folded(stem)]) > 1:
            raise DataError(
                f"The table has {count} columns named '{stem}'. Give each a name of its own, or name the other "
                "columns with -y and -x."
            )


# How the training table's columns were written. A model keeps this, so that every batch is read in the same way.

type Mark = Literal[".", ","]
type DateOrder = Literal["dmy", "mdy"]
type Form = Literal["plain", "abbreviated", "clock"]  # 66700, 66.7K or 01:39:18
type Naming = Literal["text", "numbers", "times"]


class Notation(Record, frozen=True):
    """Of one column. Whatever is None did not show, so a batch is left to show it."""

    decimal: Mark | None = None
    unit: str | None = None  # a currency, %, or empty for bare numbers
    date_order: DateOrder | None = None
    free_dates: bool = False  # whether some date was in a form such as 31 Jan 24
    levels: Naming = "text"  # what its labels are named by: as numbers, 0.50 is the level 0.5
    form: Form = "plain"


class Conventions(Record, frozen=True):
    """The options that say what a cell means, and each column's notation."""

    na: list[str] = msgspec.field(default_factory=list)
    dash_zero: bool = False
    strip_flags: bool = False
    columns: dict[str, Notation] = msgspec.field(default_factory=dict)

    @classmethod
    def shared(cls, several: Sequence[Conventions]) -> Conventions:
        """For models that read the same rows. Where their notations differ, the rows are left to show theirs."""
        columns: dict[str, Notation] = {}
        for name, notation in (item for each in several for item in each.columns.items()):
            columns[name] = _agreed(columns.get(name, notation), notation)
        return cls(
            na=list(dict.fromkeys(code for each in several for code in each.na)),
            dash_zero=any(each.dash_zero for each in several),
            strip_flags=any(each.strip_flags for each in several),
            columns=columns,
        )

    def beside(self, reading: Reading) -> Reading:
        """With the options given for a batch, which have the last word."""
        na = [*reading.na, *(code for code in self.na if not (code == "-" and reading.dash_zero))]
        return replace(
            reading,
            na=tuple(dict.fromkeys(na)),
            dash_zero=(reading.dash_zero or self.dash_zero) and "-" not in na,
            strip_flags=reading.strip_flags or self.strip_flags,
        )


def agreed[T](*found: T | None) -> T | None:
    """The one value among these, if there is just one."""
    values = {value for value in found if value is not None}
    return values.pop() if len(values) == 1 else None


def _agreed(one: Notation, other: Notation) -> Notation:
    return Notation(
        decimal=agreed(one.decimal, other.decimal),
        unit=agreed(one.unit, other.unit),
        date_order=agreed(one.date_order, other.date_order),
        free_dates=one.free_dates or other.free_dates,
        levels=one.levels if one.levels != "text" else other.levels,
        form=one.form if one.form != "plain" else other.form,
    )
