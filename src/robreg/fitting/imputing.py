"""--missing impute and --min-level: a pass that learns the medians and the rare levels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from robreg.arrays import Array
from robreg.design.draws import draws
from robreg.features.recoding import MISSING_LEVEL, POOLED_LEVEL, NumberFill, Recoding
from robreg.fitting.profiling import counted_rows, counts_of, tally_of
from robreg.fitting.selection import Selection
from robreg.numerics.scales import interpolated_quantiles
from robreg.options import Options
from robreg.stores.store import Store
from robreg.tables.labels import Labels, Tally
from robreg.tables.rows import Rows
from robreg.wording import counted, listing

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
            gaps={name: int(counts_of(rows, roles) @ gaps) for name, gaps in missing.items()},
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
            found[name] = [np.array([rows.numbers[name][drawn], counts_of(rows, roles)[drawn]])]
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
