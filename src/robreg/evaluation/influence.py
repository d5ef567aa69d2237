"""`robreg.influence`: the rows or levels that a coefficient rests on. Pulls rank them, and refits confirm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from math import ceil
from typing import Any

import numpy as np
import polars as pl

from robreg.errors import DataError, UsageError
from robreg.evaluation import opened_for
from robreg.evaluation.hypotheses import parse
from robreg.evaluation.refits import FULL_LEVERAGE, Pulls, Refits
from robreg.evaluation.residuals import row_labels
from robreg.features.featuremap import INTERCEPT
from robreg.model.model import Model
from robreg.model.summary import SCHEMA_VERSION, Coefficient, finite
from robreg.numerics.summaries import Top
from robreg.options import Names
from robreg.progress import watch
from robreg.stores.loading import Table
from robreg.tables.rows import Column, Rows
from robreg.types import Array
from robreg.wording import listing

MOST_TERMS = 12  # unless they are named
LISTED = 5
MOST_SHARE = 0.1  # of the rows, in a set
FEW_LEVELS = 60  # in a small table, each is left out in turn
OVERSHOOT = 1.03  # in a large table, a refit aims this far beyond the line, so that one is enough
NEAR_ENOUGH = 0.1  # of the first margin
BISECTING = 3  # every so many refits of a search
SAME_FIT = 0.01  # standard errors

type Entry = dict[str, Any]


def influence(
    model: Model, data: Any, term: Names = None, by: str | None = None, *, rows: bool = False, **reading: Any
) -> Entry:
    """For each term, the rows that move it most, and a smallest set that ends its significance or changes its sign.

    `by` lists whole levels of a column instead. A clustered model lists its clusters, unless `rows`.
    """
    if rows and by:
        raise UsageError("Pass --by or --rows, not both.")
    terms, notes = _chosen_terms(model, term)
    by = by or (None if rows else model.roles.cluster)
    with opened_for([model], data, reading, [by] if by else [], whole=True) as table:
        by = by and table.resolve(by)
        refits = Refits.of(table, model)
        levels = _Levels.of(table, by, refits) if by else None
        found = [_of_term(refits, name, levels) for name in watch(terms, "refitting", len(terms))]
        _label_rows(found, model, table)
    return {
        "schema_version": SCHEMA_VERSION,
        "target": model.roles.target.name,
        "n": refits.whole.training.data.rows,
        "by": by,
        "terms": found,
        "notes": notes,
        "warnings": _warnings(model, found),
    }


def strongest_pulls(model: Model, table: Table) -> list[Entry]:
    """The first part of `influence`, for each term, with no row left out of a refit."""
    terms, _ = _chosen_terms(model)
    refits = Refits.of(table, model)
    found = [
        _described(whole) | {"most": _strongest_rows(refits, whole, refits.pulls(whole.term), refitted=False)}
        for whole in map(refits.coefficient, terms)
    ]
    _label_rows(found, model, table)
    return found


def _chosen_terms(model: Model, names: Names = None) -> tuple[list[str], list[str]]:
    """Those that the names stand for, or else all but the intercept. And a note on any that are left out."""
    if model.by or model.members:
        raise UsageError("influence takes a single fit. Fit the one group, or the one model, that is in question.")
    (fit,) = model.fits
    fit.known_covariance()
    coefficients = fit.summary.coefficients
    if names:
        weights = np.vstack([parse(name, fit).weights for name in ([names] if isinstance(names, str) else names)])
        coefficients = [coefficients[j] for j in np.flatnonzero(weights.any(0))]
    elif len(coefficients) > 1:
        coefficients = [each for each in coefficients if each.term != INTERCEPT]
    if not (terms := [each.term for each in coefficients if each.std_error]):
        raise DataError("There is no standard error for those terms. `robreg show` says why.")
    terms = terms if names else terms[:MOST_TERMS]
    others = [each.term for each in coefficients if each.term not in terms]
    return terms, [f"Not listed: {listing(others)}. --term takes any that has a standard error."] * bool(others)


def _of_term(refits: Refits, term: str, levels: _Levels | None) -> Entry:
    whole = refits.coefficient(term)
    pulls = refits.pulls(term)
    search = _Search(refits, whole, pulls)
    return _described(whole) | {
        "most": levels.strongest(whole, pulls) if levels else _strongest_rows(refits, whole, pulls, refits.is_small),
        "significant": search.clearance(whole) > 0,
        "to_lose_significance": search.smallest_set(search.clearance),
        "to_change_sign": search.smallest_set(search.size),
    }


def _described(own: Coefficient) -> Entry:
    return {"term": own.term, "estimate": own.estimate, "std_error": own.std_error, "p_value": own.p_value}


def _strongest_rows(refits: Refits, whole: Coefficient, pulls: Pulls, refitted: bool) -> list[Entry]:
    """Unless `refitted`, each estimate is one step of Newton's method away, which is exact for least squares."""
    steps = np.where(pulls.is_needed, np.inf, pulls.pull)
    rows, steps = Top.of(LISTED, np.abs(steps), pulls.row, steps).records
    estimates = [*map(finite, whole.estimate - steps)]
    if refitted and not refits.pulls_are_exact:
        estimates = [_estimate(refits.without(row[None]), whole.term) for row in rows.astype(int)]
    entries = [{"row": int(row), "estimate": each} for row, each in zip(rows, estimates, strict=True)]
    return _greatest_first(whole, entries)


def _label_rows(terms: Sequence[Entry], model: Model, table: Table) -> None:
    entries = [entry for term in terms for entry in term["most"] if "row" in entry]
    labels = row_labels(model, table, [entry["row"] for entry in entries]) if entries else {}
    for entry in entries:
        entry["label"] = labels.get(entry["row"])


def _estimate(coefficients: dict[str, Coefficient], term: str) -> float | None:
    return coefficients[term].estimate if term in coefficients else None


def _greatest_first(whole: Coefficient, entries: list[Entry]) -> list[Entry]:
    """To leave the term with no estimate is the greatest change."""

    def change(entry: Entry) -> float:
        return np.inf if entry["estimate"] is None else abs(entry["estimate"] - whole.estimate)

    return sorted(entries, key=change, reverse=True)


@dataclass(frozen=True)
class _Levels:
    """Those of one column. A row with no value is in none."""

    names: list[str]
    codes: Array  # by row number: a position in the names, or −1
    refits: Refits
    takes_steps: bool  # in place of refits: in a large table, unless absorbed effects of other levels would change
    _refitted: dict[int, dict[str, Coefficient]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, name: str, refits: Refits) -> _Levels:
        rows = Rows.join(table.rows([Column(name, "text", optional=True)]).reduce(lambda part: [part]))
        text = rows.labels[name].text.cast(pl.String)
        names = text.unique().drop_nulls().sort()
        codes = np.full(table.height + 1, -1)
        codes[rows.row] = text.cast(pl.Enum(names)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        is_apart = set(refits.selection.formula.absorbed) <= {name}
        takes_steps = is_apart and not (refits.is_small or refits.whole.fit.problem.columns.has_many_levels)
        return cls(names.to_list(), codes, refits, takes_steps)

    def strongest(self, whole: Coefficient, pulls: Pulls) -> list[Entry]:
        size = len(self.names)
        pull, say = (np.bincount(self.codes[pulls.row] + 1, each, size + 1)[1:] for each in (pulls.pull, pulls.say))
        order = np.argsort(-np.abs(pull) / (1 - say * FULL_LEVERAGE), kind="stable")
        tried = LISTED if not self.refits.is_small else size if size <= FEW_LEVELS else 2 * LISTED
        found = [{"level": self.names[k], "estimate": self._without(k, whole)} for k in order[:tried].tolist()]
        return _greatest_first(whole, found)[:LISTED]

    def _without(self, code: int, whole: Coefficient) -> float | None:
        gone = np.flatnonzero(self.codes == code)
        if self.takes_steps and (pull := self.refits.joint_pull(whole.term, gone)) is not None:
            return whole.estimate - pull
        if code not in self._refitted:
            self._refitted[code] = self.refits.without(gone)
        return _estimate(self._refitted[code], whole.term)


class _Search:
    """For the fewest rows whose removal undoes a result, among those that pull hardest: as by Broderick, Giordano and
    Meager. A margin says how far a coefficient is from being undone."""

    def __init__(self, refits: Refits, whole: Coefficient, pulls: Pulls) -> None:
        self.whole = whole
        self.is_small = refits.is_small
        self.n = refits.whole.training.data.rows
        self.side = float(np.sign(whole.estimate))
        outward = self.side * pulls.pull
        strongest = Top.of(max(ceil(MOST_SHARE * self.n) - 1, 1), outward, pulls.row)
        self.rows = strongest.records[0][strongest.keys > 0]
        self.pulled = np.r_[0, strongest.keys[strongest.keys > 0].cumsum()]
        self.without = cache(lambda k: refits.without(self.rows[:k], with_errors=True).get(whole.term))

    def size(self, own: Coefficient) -> float:
        return self.side * own.estimate

    def clearance(self, own: Coefficient) -> float:
        """From zero to the interval. NaN if there is none."""
        return float((self.side * np.array([own.ci_low, own.ci_high], float)).min())

    def smallest_set(self, margin: Callable[[Coefficient], float]) -> Entry | None:
        """By false position along the sum of the pulls. None if no set will do, or there is nothing to undo."""
        margins = {0: margin(self.whole)}
        most = len(self.rows)
        low, high = 0, most + 1  # the result stands without the first so many rows, and falls without the second
        if not margins[0] > 0:
            return None
        for step in count(1):
            if high - low == 1 or (not self.is_small and margins.get(high, -np.inf) > -NEAR_ENOUGH * margins[0]):
                break
            k = (low + high) // 2 if step % BISECTING == 0 else self._next(low, high, margins)
            margins[k] = margin(own) if (own := self.without(k)) else np.nan
            low, high = (low, k) if margins[k] < 0 or (own and not own.estimate) else (k, high)
        if high > most or not (own := self.without(high)):
            return None
        rows = sorted(self.rows[:high].tolist())
        return {"rows": rows, "count": high, "share": high / self.n, "estimate": own.estimate, "p_value": own.p_value}

    def _next(self, low: int, high: int, margins: dict[int, float]) -> int:
        pulled = self.pulled
        slope = (margins[low] - margins[high]) / (pulled[high] - pulled[low]) if high in margins else 1.0
        aim = (pulled[low] + margins[low] / slope) * (1 if self.is_small else OVERSHOOT)
        return int(np.searchsorted(pulled, aim).clip(low + 1, high - 1))


def _warnings(model: Model, terms: Sequence[Entry]) -> list[str]:
    saved = {each.term: each.estimate for each in model.fits[0].summary.coefficients}
    if all(abs(each["estimate"] - saved[each["term"]]) <= SAME_FIT * each["std_error"] for each in terms):
        return []
    return ["These rows give other estimates than the model has. All that is said is of a new fit to them."]
