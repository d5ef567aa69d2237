"""The first pass over the rows of one fit: how many, their ranges and levels, and a sample."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from robreg import limits
from robreg.design.sampling import draws
from robreg.errors import DataError
from robreg.features import MISSING_LEVEL, POOLED_LEVEL, NumberFill, Profile, Recoding, Variable, matrices_of
from robreg.features.formula import Formula
from robreg.fitting.selection import Selection
from robreg.inference.warnings import Caveat
from robreg.model.encoder import Roles
from robreg.model.predictor import natural_order
from robreg.numerics.scales import interpolated_quantiles
from robreg.options import Options
from robreg.stores import Store
from robreg.tables.rows import Labels, Rows, Tally
from robreg.types import Array
from robreg.wording import counted, listing

SAMPLE_ROWS = 5000
WAYS_OUT = "To keep those rows, --exclude such columns or pass --missing impute."


@dataclass(frozen=True)
class Ranges:
    variables: list[Variable]
    low: Array
    high: Array

    @classmethod
    def of(cls, variables: list[Variable], rows: Rows) -> Ranges:
        ends = [(each.min(1, initial=np.inf), each.max(1, initial=-np.inf)) for each in matrices_of(variables, rows)]
        low, high = np.concatenate(ends, axis=1)
        if len(undefined := np.isnan(low).nonzero()[0]):
            raise _undefined(variables[undefined[0]], rows)
        return cls(variables, low, high)

    def __add__(self, other: Ranges) -> Ranges:
        return Ranges(self.variables, np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def by_name(self) -> dict[str, tuple[float, float]]:
        ends = zip(self.variables, self.low.tolist(), self.high.tolist(), strict=True)
        return {x.name: (low, high) for x, low, high in ends}


class DataSummary(NamedTuple):
    rows: int
    dropped: int
    n: float  # rows, each as often as it counts
    weight: float  # the sum of their inverse variances
    ranges: Ranges
    levels: dict[str, Tally]  # of the listed categories
    absorbed: dict[str, Tally]
    gaps: dict[str, int]  # missing cells, by column
    sample: list[Rows]


def counted_rows(rows: Rows, roles: Roles) -> Rows:
    """The complete rows that have a weight and a count."""
    rows = rows.complete()
    if (weights := roles.weights_in(rows)) is not None:
        if np.isnan(weights).any():
            raise _undefined(
                Variable(str(roles.weights)), rows, " For a blank, --weights auto finds the noise's floor."
            )
        _require(weights >= 0, weights, rows, roles.weights_name, "a weight must be 0 or more")
        rows = rows if weights.all() else rows.take(weights > 0)
    if roles.counts in rows.numbers:
        counts = rows.numbers[roles.counts]
        _require(
            (counts >= 0) & (counts % 1 == 0), counts, rows, roles.counts, "a count must be a whole number, 0 or more"
        )
        rows = rows if counts.all() else rows.take(counts > 0)
    if roles.link == "log":
        y = roles.target.values(rows)
        _require(y >= 0, y, rows, roles.target.column, "under --link log, a response must be 0 or more")
    if roles.exposure:
        exposure = rows.numbers[roles.exposure]
        _require(exposure > 0, exposure, rows, roles.exposure, "an exposure must be positive")
    return rows


def _require(holds: Array, values: Array, rows: Rows, name: str | None, rule: str) -> None:
    if not holds.all():
        first = holds.argmin()
        raise DataError(f"Row {rows.row[first]}, column '{name}': {rule}, not {values[first]:g}.")


def tally_of(labels: Labels, rows: Rows, roles: Roles) -> Tally:
    """Each row as often as it counts."""
    if not roles.counts:
        return Tally.of(labels)
    counted = pl.DataFrame({"label": labels.values, "rows": roles.counts_in(rows).astype(np.int64)})
    return Tally((counted.group_by("label").sum(),))


def gap_counts(rows: Rows) -> dict[str, int]:
    gaps = {name: int(np.isnan(values).sum()) for name, values in rows.numbers.items()}
    gaps |= {name: labels.values.null_count() for name, labels in rows.labels.items()}
    return gaps | {name: int((keys < 0).sum()) for name, keys in rows.keys.items()}


def summarise_data(store: Store[Rows], height: int, formula: Formula, roles: Roles, seed: int) -> DataSummary:
    """`height` is about the number of rows."""
    calls = [call for term in formula.terms for call in term]
    exposure = [Variable(roles.exposure)] if roles.exposure else []
    variables = list(dict.fromkeys([roles.target, *[x for call in calls for x in call.variables], *exposure]))
    rate = max(SAMPLE_ROWS, 10 * sum([call.least_width for call in calls])) / height

    def summarise(given: Rows) -> DataSummary:
        rows = counted_rows(given, roles)
        counts = roles.counts_in(rows)
        levels = {x.source: tally_of(rows.labels[x.source], rows, roles) for x in variables if x.source in rows.labels}
        for name, tally in levels.items():
            _check_listed(name, len(tally.counts))
        return DataSummary(
            rows=len(rows),
            dropped=len(given) - len(rows),
            n=float(counts.sum()),
            weight=float(roles.weighted_counts(rows).sum()),
            ranges=Ranges.of([x for x in variables if x.column in rows.numbers], rows),
            levels=levels,
            absorbed={name: tally_of(rows.labels[name], rows, roles) for name in formula.absorbed},
            gaps=gap_counts(given) if len(rows) < len(given) else {},
            sample=[rows if rate >= 1 else rows.take(draws(rows.row, seed, 3) < rate)],
        )

    data = store.reduce(summarise)
    if not data.rows:
        gaps = f"{gaps_of(data)}. {WAYS_OUT}" if gaps_of(data) else "the weights or counts."
        raise DataError(f"No row is complete. Values are missing in: {gaps}")
    if rate < 1 and sum(map(len, data.sample)) < min(data.rows, SAMPLE_ROWS / 2):  # most rows were incomplete
        return summarise_data(store, data.rows, formula, roles, seed)
    return data


def profile_of(data: DataSummary, roles: Roles, seed: int, flagged: tuple[str, ...] = ()) -> Profile:
    ranges = data.ranges.by_name()
    for name, tally in data.levels.items():
        _check_listed(name, len(tally.counts))
    for name, tally in data.absorbed.items():
        if len(tally.counts) > limits.ABSORBED_LEVELS:
            raise DataError(f"{name} has more than {limits.ABSORBED_LEVELS:,} levels, which is the limit of --absorb.")
    levels = {name: _in_order(tally.counts["label"]) for name, tally in (data.levels | data.absorbed).items()}
    for name, (low, high) in ranges.items():
        if 0 < high - low < 1 / limits.MAGNITUDE:
            raise DataError(
                f"{name} varies by less than the limit of {1 / limits.MAGNITUDE:g}. Give it in smaller units."
            )
    sample = Rows.join(data.sample)
    levels |= {name: _as_declared(levels[name], order) for name, order in sample.orders.items() if name in levels}
    level_rows = {
        name: dict(zip(tally.counts["label"].cast(pl.String).to_list(), tally.counts["rows"].to_list(), strict=True))
        for name, tally in (data.levels | data.absorbed).items()
    }
    return Profile(sample, roles.counts_in(sample), ranges, levels, seed, level_rows, tuple(data.absorbed), flagged)


def gaps_of(data: DataSummary) -> str:
    return listing(f"{name} ({count:,})" for name, count in sorted(data.gaps.items(), key=lambda gap: -gap[1]) if count)


def look_alikes(profile: Profile) -> list[Caveat]:
    """Warnings about levels that are probably one, typed in different ways."""
    found = []
    for name, levels in profile.levels.items():
        if name in profile.absorbed:
            continue
        spellings = defaultdict(list)
        for level in levels:
            spellings[unicodedata.normalize("NFKC", level).casefold().rstrip(".\0")].append(level)
        if twins := [" and ".join(map(repr, alike)) for alike in spellings.values() if len(alike) > 1]:
            text = f"In {name}, {listing(twins, 3)} count as different levels. If they are one, spell them alike."
            found.append(Caveat("look_alike_levels", text))
    return found


def _undefined(x: Variable, rows: Rows, advice: str = "") -> DataError:
    undefined = np.isnan(x.values(rows))
    first = undefined.argmax()
    cells = ", ".join(f"{rows.numbers[name][first]:g}" for name in x.columns)
    return DataError(
        f"Row {rows.row[first]}, column '{', '.join(x.columns)}': {x.name} is undefined or too large at "
        f"{cells} ({counted(int(undefined.sum()), 'such row')}).{advice}"
    )


def _in_order(labels: pl.Series) -> list[str]:
    """By value if they are all numbers, and else as text. Made levels come last, so as to be no reference."""
    if len(labels) > 1 and labels.dtype == pl.String and (made := labels.is_in([MISSING_LEVEL, POOLED_LEVEL])).any():
        return [*_in_order(labels.filter(~made)), *labels.filter(made).sort()]
    labels = labels.sort()
    numbers = labels.cast(pl.Int64, strict=False)
    if not numbers.null_count():
        return labels.to_frame().sort(numbers, maintain_order=True).to_series().cast(pl.String).to_list()
    levels = labels.to_list()
    return sorted(levels, key=natural_order) if all(natural_order(level)[0] < np.inf for level in levels) else levels


def _as_declared(levels: list[str], order: list[str]) -> list[str]:
    """Those that the order lacks come last."""
    rank = {level: k for k, level in enumerate(order)}
    return sorted(levels, key=lambda level: rank.get(level, len(order)))


def _check_listed(name: str, count: int) -> None:
    if count > limits.LEVELS:
        raise DataError(
            f"{name} has more than {limits.LEVELS:,} levels, which is the limit. "
            "Use --absorb to fit their effects without listing them, or else --exclude or --by."
        )


# --missing impute and --min-level: a pass that learns the medians and the rare levels.

MEDIAN_VALUES = 20_000  # of a column with more, the median is that of a sample of about so many
TYPICAL_VALUES = 20
VALUES_PER_TYPICAL = 5  # at least, so that none is one row's own
ANY_CONSTANT = 1.0  # fills a column that has no value at all; every transform is defined there


class _Cells(NamedTuple):
    gaps: dict[str, int]
    known: dict[str, int]
    levels: dict[str, Tally]


def learn_recoding(store: Store[Rows], selection: Selection, options: Options) -> Recoding:
    if options.missing == "drop" and options.min_level == 1:
        return Recoding()
    roles = selection.roles
    columns = [column for column in selection.inputs if column.name not in selection.by]
    numbers = [column.name for column in columns if column.optional and column.kind != "text"]
    texts = [column for column in columns if column.kind == "text"]

    def count(given: Rows) -> _Cells:
        rows = counted_rows(given, roles)
        missing = {name: np.isnan(rows.numbers[name]) for name in numbers}
        labels = {column.name: Labels(rows.labels[column.name].text.fill_null(MISSING_LEVEL)) for column in texts}
        return _Cells(
            gaps={name: int(roles.counts_in(rows) @ gaps) for name, gaps in missing.items()},
            known={name: int((~gaps).sum()) for name, gaps in missing.items()},
            levels={name: tally_of(column, rows, roles) for name, column in labels.items()},
        )

    cells = store.reduce(count)

    def sample(given: Rows) -> dict[str, list[Array]]:
        """Each column's values (2, n) over their counts."""
        rows = counted_rows(given, roles)
        chance = draws(rows.row, options.seed, 3)
        found = {}
        for name in numbers:
            drawn = (chance * cells.known[name] < MEDIAN_VALUES) & ~np.isnan(rows.numbers[name])
            found[name] = [np.array([rows.numbers[name][drawn], roles.counts_in(rows)[drawn]])]
        return found

    samples = store.reduce(sample) if numbers else {}
    rare = {name: _rare(tally, options.min_level) for name, tally in cells.levels.items()}
    return Recoding(
        numbers={name: _number_fill(np.hstack(samples[name]), cells.gaps[name]) for name in numbers},
        texts={column.name: _text_fill(cells.levels[column.name]) for column in texts if column.optional},
        pooled={name: levels for name, levels in rare.items() if levels},
    )


def notes_on(recoding: Recoding) -> Iterator[str]:
    if filled := [f"{name} ({recoding.numbers[name].gaps:,})" for name in recoding.flagged]:
        yield f"Missing numbers take the median and an indicator in: {listing(filled)}."
    if texts := [name for name, level in recoding.texts.items() if level == MISSING_LEVEL]:
        yield f"Missing text is the level {MISSING_LEVEL} in: {listing(texts)}."
    if pooled := [f"{name} ({counted(len(levels), 'level')})" for name, levels in recoding.pooled.items()]:
        yield f"Rare levels are pooled as {POOLED_LEVEL} in: {listing(pooled)}."


def _number_fill(sample: Array, gaps: int) -> NumberFill:
    values, counts = sample[:, np.argsort(sample[0])]
    if not len(values):
        return NumberFill(ANY_CONSTANT, gaps, [ANY_CONSTANT])
    (median,) = interpolated_quantiles(values, counts, np.array([0.5]))
    shares = int(np.clip(counts.sum() // VALUES_PER_TYPICAL, 1, TYPICAL_VALUES))
    edges = np.linspace(0, counts.sum(), shares + 1)
    sums = np.interp(edges, np.r_[0, counts.cumsum()], np.r_[0, (counts * (values - median)).cumsum()])
    typical = np.clip(median + np.diff(sums) / np.diff(edges), values[0], values[-1])
    return NumberFill(float(median), gaps, typical.tolist())


def _text_fill(tally: Tally) -> str:
    levels = tally.counts.sort("rows", "label", descending=[True, False])["label"]
    return MISSING_LEVEL if MISSING_LEVEL in levels or levels.is_empty() else str(levels[0])


def _rare(tally: Tally, least_rows: int) -> list[str]:
    return tally.counts.filter(pl.col("rows") < least_rows)["label"].sort().to_list()
