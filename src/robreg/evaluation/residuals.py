"""How each row fits: `robreg.outliers`, and the points of the plots."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from robreg import limits
from robreg.design.absorbed import EXPLAINED, AbsorbedGram, Crossings, level_totals
from robreg.design.block import Block
from robreg.design.sampling import draws
from robreg.errors import DataError, UsageError
from robreg.estimators.outlier_rule import dominate
from robreg.evaluation import labelled_rows, opened_for
from robreg.features import MISSING_LEVEL
from robreg.inference.sums import LISTED_ROWS
from robreg.model.fitted import Fitted
from robreg.model.model import Model
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import squared_row_norms
from robreg.numerics.summaries import Top, merge
from robreg.stores.loading import Table
from robreg.tables import Chunk, match_name
from robreg.tables.evidence import is_identifier
from robreg.tables.rows import Column, Rows
from robreg.types import Array

LEAST_LISTED = 20
LISTED_FIELDS = ("row", "actual", "prediction", "residual", "weight", "leverage", "outlier", "set_aside", "doubtful")
FIELDS = (*LISTED_FIELDS, "x", "fit")  # x is the only predictor, if there is just one; fit is a position in the model

Points = dict[str, Array]  # by the names in FIELDS
Group = tuple[str, ...]


@dataclass(frozen=True)
class Residuals:
    worst: Points  # by residual over scale, worst first
    sample: Points
    rows: int
    outliers: int
    predictor: str | None


class _GroupSums(NamedTuple):
    leverage: LeverageSums
    outlying_squares: float
    squares: float


class _Findings(NamedTuple):
    worst: Top
    drawn: list[Array]
    rows: int
    outliers: int


def residuals(model: Model, table: Table, worst: int, sample: int = 0) -> Residuals:
    """Leverage is the hat value among these rows, within each group."""
    store = labelled_rows(table, model.inputs, model.roles).view(model.with_members)
    height = table.height
    rate = sample / height
    only = model.inputs[0].name if [column.kind != "text" for column in model.inputs] == [True] else None
    fit_numbers = {fit.group: k for k, fit in enumerate(model.fits)}

    def blocks(rows: Rows) -> Iterator[tuple[Fitted, Array, Block]]:
        for fit, positions, part in model.parts(rows):
            yield from ((fit, positions[within], block) for within, block in fit.blocks(part))

    def group_sums(rows: Rows) -> dict[Group, _GroupSums]:
        found: dict[Group, Any] = {}
        for fit, _, block in blocks(rows):
            r = block.residuals(fit.slopes)
            kept = fit.rule.keeps(block)
            squares = block.counts * kept * np.square(block.misses(r))
            outlying = fit.rule.stands_out(r, np.ones(len(r)))
            own = _GroupSums(LeverageSums.of(_with_slopes(fit, block), height), squares @ outlying, squares.sum())
            found[fit.group] = merge(found.get(fit.group), own)
        return found

    sums = store.reduce(group_sums)
    leverages = {group: each.leverage.leverages() for group, each in sums.items()}
    dominated = {group: dominate(each.outlying_squares, each.squares) for group, each in sums.items()}

    def summarise(rows: Rows) -> _Findings:
        badness = [np.zeros(0)]
        parts = [np.zeros((len(FIELDS), 0))]
        for fit, positions, block in blocks(rows):
            points = _judged(fit, block, dominated[fit.group])
            (worst_here,) = Top.of(worst, points["badness"], np.arange(len(positions))).records
            shown = np.union1d(worst_here, np.flatnonzero(draws(block.row, 0, 4) < rate))
            points["leverage"] = np.zeros(len(positions))
            points["leverage"][shown] = np.minimum(leverages[fit.group](_with_slopes(fit, block.take(shown))), 1)
            points["x"] = rows.numbers[only][positions] if only else np.zeros(len(positions))
            points["fit"] = np.full(len(positions), fit_numbers[fit.group])
            badness.append(points["badness"])
            parts.append(np.array([points[name] for name in FIELDS]))
        records = np.hstack(parts)
        drawn = records[:, draws(records[FIELDS.index("row")], 0, 4) < rate]
        outliers = int(records[FIELDS.index("outlier")].sum())
        return _Findings(Top.of(worst, np.concatenate(badness), *records), [drawn], records.shape[1], outliers)

    found = store.reduce(summarise)
    if not found.rows:
        raise DataError("No row has both a response and a prediction.")
    worst_points = dict(zip(FIELDS, found.worst.records, strict=True))
    sample_points = dict(zip(FIELDS, np.hstack(found.drawn), strict=True))
    return Residuals(worst_points, sample_points, found.rows, found.outliers, only)


def _with_slopes(fit: Fitted, block: Block) -> Block:
    """Without any column of the exposure."""
    return block.selected(range(block.x.width - 1)) if fit.encoder.roles.exposure else block


def _judged(fit: Fitted, block: Block, dominated: bool) -> Points:
    rule = fit.rule
    r = block.residuals(fit.slopes)
    kept = rule.keeps(block)
    weight = rule.weights(block, r) * kept
    doubtful = kept & rule.is_doubtful(block)
    outlier = ~kept | doubtful | rule.stands_out(r, weight) & bool(rule.loss or dominated)
    actual = block.as_read.y + fit.encoder.y_centre
    residual = block.misses(r)
    return {
        "badness": np.arctan(np.log1p(np.abs(r) / rule.scale)) + 2 * outlier,  # the outliers first, whatever their size
        "row": block.row,
        "actual": actual,
        "prediction": actual - residual,
        "residual": residual,
        "weight": weight,
        "outlier": outlier,
        "set_aside": ~kept,
        "doubtful": doubtful,
    }


def outliers(model: Model, data: Any, top: int | None = None, **reading: Any) -> dict[str, Any]:
    """The `top` rows that fit worst. By default: all the outliers up to 1,000, and at least 20 rows."""
    if top is not None and top < 1:
        raise UsageError("--top must be 1 or more.")
    with opened_for([model], data, reading, whole=True) as table:
        found = residuals(model, table, top or LISTED_ROWS)
        rows = listed(model, found.worst, top or max(LEAST_LISTED, found.outliers))
        described = descriptions(model, table, [row["row"] for row in rows])
    return {
        "schema_version": SCHEMA_VERSION,
        "target": model.roles.target.name,
        "n": found.rows,
        "count": found.outliers,
        "rows": [row | description for row, description in zip(rows, described, strict=True)],
    }


def listed(model: Model, points: Points, most: int) -> list[dict[str, Any]]:
    kinds: dict[str, Any] = {"row": int, "outlier": bool, "set_aside": bool, "doubtful": bool}
    count = min(most, len(points["row"]))
    rows = [{name: kinds.get(name, finite)(points[name][i]) for name in LISTED_FIELDS} for i in range(count)]
    groups = (model.fits[int(k)].summary.group for k in points["fit"])
    return [row | {"group": group} for row, group in zip(rows, groups, strict=False)] if model.by else rows


# Hat values among a table's rows, however many columns and absorbed levels the model has.


class LeverageSums(NamedTuple):
    """A row's leverage is that among the absorbed levels, plus that of what their effects leave of its features."""

    gram: Gram | None  # None: both the rows and the columns are too many
    crossings: Crossings | None = None
    totals: tuple[Array, ...] | None = None  # of the features, by level

    @classmethod
    def of(cls, block: Block, height: int) -> LeverageSums:
        """`height` is the number of rows in the whole table."""
        if min(height, block.x.width) > limits.GRAM_COLUMNS:
            return cls(None)
        if not block.x.absorbed:
            return cls(block.gram_among(height))
        return cls(block.gram(), Crossings.of(block), level_totals(block, [*block.x.dense().T]))

    def leverages(self) -> Callable[[Block], Array]:
        """NaN if they are unknown."""
        gram = self.gram
        if gram is None:
            return lambda block: np.full(len(block.y), np.nan)
        if self.crossings is None or self.totals is None:
            return lambda block: block.leverages(gram)
        absorbed = AbsorbedGram(self.crossings)
        effects = absorbed.solve(self.totals)
        within = gram.matrix - effects @ np.hstack(self.totals).T
        varies = np.flatnonzero(within.diagonal() > EXPLAINED * gram.diagonal())
        root = Gram(within).selected(varies).whitener
        among_levels = absorbed.leverages()

        def leverages(block: Block) -> Array:
            departures = block.x.dense().T - block.x.effects(effects)
            return block.at_weight(among_levels(block.x) + squared_row_norms(departures[varies].T @ root))

        return leverages


# What tells a reader which row this is: its label, and the values that make it unusual.

SHOWN_VARIABLES = 3
SAMPLE_CELLS = 2 * 10**6  # of the rows that show what is usual
LEAST_SAMPLE_ROWS = 200
FAR_DECILES = 2.5  # a far number lies so many times further from the median than its side's decile: 3.2σ if normal
RARE_SHARE = 0.1  # a rare level has less than this share of the average level's rows


def descriptions(model: Model, table: Table, numbers: Sequence[int]) -> list[dict[str, Any]]:
    """The `label`, `values` and `unusual` of the rows with these numbers."""
    variables = [column for column in model.inputs if column.name not in model.by]
    rate = max(SAMPLE_CELLS / max(len(variables), 1), LEAST_SAMPLE_ROWS) / table.height

    def pick(rows: Rows) -> tuple[list[Rows], list[Rows]]:
        return [rows.take(np.isin(rows.row, numbers))], [rows.take(draws(rows.row, 0, 4) < rate)]

    rows, sample = map(Rows.join, labelled_rows(table, model.inputs, model.roles).reduce(pick))
    sample = sample if len(sample) else rows
    oddness = np.array([_oddness(column, rows, sample) for column in variables]).reshape(-1, len(rows))
    dates = {column.name: _cells(table, column.name, numbers) for column in variables if column.kind == "time"}
    labels = row_labels(model, table, numbers)

    def value(column: Column, position: int) -> float | str | None:
        if column.kind != "text" and np.isnan(rows.numbers[column.name][position]):
            return MISSING_LEVEL
        if column.kind == "time":
            return dates[column.name][int(rows.row[position])]
        if column.kind == "text":
            return _text(rows.labels[column.name].values[position]) or MISSING_LEVEL
        return float(rows.numbers[column.name][position])

    def describe(number: int) -> dict[str, Any]:
        position = int(np.searchsorted(rows.row, number))
        own = oddness[:, position]
        oddest = np.argsort(-np.abs(own), kind="stable")[:SHOWN_VARIABLES]
        shown = [Column(model.roles.target.column, "number"), *(variables[j] for j in oddest)]
        return {
            "label": labels.get(number),
            "values": {column.name: value(column, position) for column in shown},
            "unusual": {variables[j].name: _verdict(variables[j], own[j]) for j in oddest if abs(own[j]) > 1},
        }

    return [describe(number) for number in numbers]


def row_labels(model: Model, table: Table, numbers: Sequence[int]) -> Mapping[int, str | None]:
    label = _label_column(table, model)
    return {} if label is None else _cells(table, label, numbers)


def _oddness(column: Column, rows: Rows, sample: Rows) -> Array:
    """Above 1 for a high number or a rare level, and below −1 for a low number."""
    if column.kind == "text":
        seen = Counter(sample.labels[column.name].text)
        counts = np.array([max(seen[level], 1) for level in rows.labels[column.name].text])
        return np.asarray(RARE_SHARE * len(sample) / len(seen) / counts)
    usual = sample.numbers[column.name]
    usual = usual[~np.isnan(usual)]
    if not len(usual):
        return np.zeros(len(rows))
    low, median, high = np.quantile(usual, [0.1, 0.5, 0.9])
    gap = np.nan_to_num(rows.numbers[column.name] - median)
    spread = np.where(gap > 0, high - median, median - low)
    oddness: Array = gap / (FAR_DECILES * np.where(spread > 0, spread, usual.std() or np.inf))
    return oddness


def _verdict(column: Column, oddness: float) -> str:
    if column.kind == "text":
        return "rare"
    return "high" if oddness > 0 else "low"


def _label_column(table: Table, model: Model) -> str | None:
    """The first identifier that is text, or else a column of dates."""
    evidence = table.evidence
    target = match_name(model.roles.target.column, evidence)
    kinds = {name: evidence[name].kind for name in table.header if name != target}
    identifiers = [name for name in kinds if is_identifier(name, evidence[name])]
    candidates = [
        *(name for name in identifiers if kinds[name] == "text"),
        *(name for name in kinds if kinds[name] == "time"),
    ]
    return candidates[0] if candidates else None


def _cells(table: Table, name: str, numbers: Sequence[int]) -> Mapping[int, str | None]:
    """A column's text in the rows with these numbers. A file that lacks the column gives none."""
    first_rows = table.first_rows

    def cells(chunk: Chunk) -> dict[int, str | None]:
        if match_name(name, chunk.frame.columns) is None:
            return {}
        column = chunk.column(name)
        first = first_rows[chunk.key]
        found = {number: column[number - first] for number in numbers if 0 <= number - first < len(column)}
        return {number: _text(cell) for number, cell in found.items()}

    return table.chunks.reduce(cells)


def _text(cell: object) -> str | None:
    return None if cell is None else str(cell).strip() or None
