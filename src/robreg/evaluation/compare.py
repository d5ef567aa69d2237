"""`robreg.compare`: methods cross-validated on the same folds.

Gross errors cannot decide the ranking: the rows that the default method sets aside are not scored.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robreg.design.sampling import draws
from robreg.design.sampling import folds as fold_numbers
from robreg.errors import DataError, FitError, UsageError
from robreg.fitting.preparation import Training
from robreg.fitting.profiling import counted_rows
from robreg.fitting.result import Result, breakdowns_reported, fit_rows
from robreg.fitting.selection import purpose_of, select
from robreg.methods import METHODS
from robreg.model.fitted import Fitted, Function
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.losses import truncation
from robreg.numerics.scales import catoni_level
from robreg.numerics.summaries import Top
from robreg.options import COMPARE_OPTIONS, DEFAULT_METHOD, Names, Options, methods_taking, sorted_out, split_names
from robreg.progress import watch
from robreg.stores import Store
from robreg.stores.loading import opened
from robreg.tables.rows import Rows
from robreg.types import Array
from robreg.wording import counted

MAX_FOLDS = 100
# A method ties with the best if it is within so many standard errors of it, or within this share of its risk.
TIE_STD_ERRORS = 2
TIE_SHARE = 0.002


def compare(data: Any, methods: Names = None, folds: int = 5, **given: Any) -> dict[str, Any]:
    """Ranks `methods` by their held-out risk. The other options choose the columns, as in `robreg.fit`.

    With `time`, each fold holds out a period and trains on the rows before it.
    """
    options, reading, resources = sorted_out(given, COMPARE_OPTIONS)
    plans = _plans(methods, options)
    if len(plans) < 2 or not 2 <= folds <= MAX_FOLDS:
        raise UsageError(f"compare needs at least two --methods, and from 2 to {MAX_FOLDS} --folds.")
    with opened(data, reading, purpose_of(options), resources) as table:
        selection = select(table, options)
        roles = selection.roles
        time = selection.time
        store = table.rows(selection.columns, selection.clock).view(lambda rows: counted_rows(rows, roles))
        split: Folds
        if time:
            split = ForwardFolds.cut(store, table.height, time.name, folds)
        else:
            split = RandomFolds(folds, options.seed, roles.cluster)

        def training_set(k: int) -> Store[Rows]:
            return store.derive(lambda rows: [split.training(rows, k)])

        @breakdowns_reported()
        def fit(rows: Store[Rows], plan: Options) -> Function:
            training = Training.of(rows, table.height, selection, plan, None)
            return Result.of(training, plan).function

        try:
            screen = fit_rows(store, table.height, selection, options)
        except DataError:  # more columns than rows
            screen = fit_rows(store, table.height, selection, replace(options, lam="auto"))
        training_sets = map(training_set, watch(range(split.count), "folds", split.count))
        fits, failures = _fit_each(training_sets, plans, fit)
        by_fold = list(zip(*fits.values(), strict=True))
        held_out = store.derive(
            lambda rows: [_held_out(rows, roles.target.values(rows), split.of(rows), screen, by_fold)]
        )
        ranking, n = ranked(held_out, list(fits))
        scorable = store.reduce(lambda rows: _kept(rows.take(split.of(rows) >= 0), screen))
    set_aside = screen.summary.truncation.set_aside_count if screen.summary.truncation else 0
    notes = list(selection.notes)
    unscored = round(scorable - n)
    if unscored > 0:
        training = "earlier rows" if time else "other folds"
        notes.append(f"Not scored, for a level that the {training} lack: {counted(unscored, 'row')}.")
    best, advice = _recommendation(ranking, set_aside)
    return {
        "schema_version": SCHEMA_VERSION,
        "target": roles.target.name,
        "n": round(n),
        "folds": split.count,
        "time": time.name if time else None,
        "set_aside_count": set_aside,
        "methods": ranking + [{"method": name, "status": "failed", "reason": why} for name, why in failures.items()],
        "recommended": best,
        "recommendation": advice,
        "notes": notes,
    }


def _kept(rows: Rows, screen: Fitted) -> float:
    """How many of `rows` are not set aside."""
    return float(sum(block.counts @ screen.rule.keeps(block) for _, block in screen.blocks(rows)))


def _plans(methods: Names, options: Options) -> dict[str, Options]:
    """The options of each method's fits."""
    possible = methods_taking("link") if options.link == "log" else METHODS
    names = split_names(methods) or [name for name in possible if METHODS[name].in_compare]
    plans = {}
    for name in names:
        plan = replace(options, method=name, keep_all=False, time=None)
        if "keep_all" in METHODS[plan.method].options:
            plan = replace(plan, keep_all=options.keep_all)
        plans[plan.method] = plan
    return plans


def _fit_each(
    training_sets: Iterable[Store[Rows]], plans: dict[str, Options], fit: Callable[[Store[Rows], Options], Function]
) -> tuple[dict[str, list[Function]], dict[str, str]]:
    """The fits of each method that never failed, and why the others did."""
    fits: dict[str, list[Function]] = {name: [] for name in plans}
    failures = {}
    for rows in training_sets:
        for name in list(fits):
            try:
                fits[name].append(fit(rows, plans[name]))
            except (DataError, FitError) as error:
                failures[name] = str(error)
                del fits[name]
    if not fits:
        raise DataError(f"No method could be fitted on every fold. {next(iter(failures.values()))}")
    return fits, failures


def _held_out(rows: Rows, y: Array, fold: Array, screen: Fitted, by_fold: Sequence[Sequence[Function]]) -> HeldOut:
    """Those of `rows` that `screen` keeps and that every method can predict."""
    counts = np.full(len(rows), np.nan)
    sqrt_weight = np.full(len(rows), np.nan)
    for at, block in screen.blocks(rows):
        counts[at] = np.where(screen.rule.keeps(block), block.counts, np.nan)
        sqrt_weight[at] = block.as_read.scaled_ones
    residuals = np.full((len(by_fold[0]), len(rows)), np.nan)
    for k, fits in enumerate(by_fold):
        inside = fold == k
        part = rows.take(inside)
        predictions = [np.where(fit.determines(part), fit.values(part), np.nan) for fit in fits]
        residuals[:, inside] = y[inside] - np.vstack(predictions)
    scored = np.isfinite(counts + sqrt_weight + residuals.sum(0))
    return HeldOut(counts[scored], sqrt_weight[scored], y[scored], residuals[:, scored])


def _recommendation(ranking: list[dict[str, Any]], set_aside: int) -> tuple[str, str]:
    """The best, unless the default is as good: it is the safest on the next batch of data."""
    best = ranking[0]
    negligible = TIE_SHARE * best["risk"]
    tied = [row["method"] for row in ranking if row["difference"] <= max(TIE_STD_ERRORS * row["std_error"], negligible)]
    keeping_mean = [name for name in tied if METHODS[name].aims_at == "the mean"]
    if DEFAULT_METHOD in tied:
        choice = DEFAULT_METHOD
    elif keeping_mean and not set_aside:
        choice = keeping_mean[0]
    else:
        choice = tied[0]
    if choice == best["method"]:
        advice = f"Use {choice}: it has the lowest held-out risk."
        advice += f" Within noise of it: {', '.join(tied[1:])}." if tied[1:] else " No other method comes close."
    else:
        safer = "withstands both gross errors and skew" if choice == DEFAULT_METHOD else "keeps the mean"
        advice = f"Use {choice}: it is within noise of the best, {best['method']}, and {safer}."
    if set_aside:
        rows = counted(set_aside, "row")
        advice += f" {rows} that look like gross errors are not scored; if genuine, pass --keep-all."
    return choice, advice


# Which rows each fold of `compare` holds out, and which it trains on.

SAMPLED_TIMES = 10**6  # of which the periods' boundaries are quantiles


@dataclass(frozen=True)
class RandomFolds:
    """A cluster stays in one fold."""

    count: int
    seed: int
    cluster: str | None

    def of(self, rows: Rows) -> Array:
        return fold_numbers(rows.keys[self.cluster] if self.cluster else rows.row, self.seed, self.count)

    def training(self, rows: Rows, fold: int) -> Rows:
        return rows.take(self.of(rows) != fold)


@dataclass(frozen=True)
class ForwardFolds:
    """Each fold is a period, predicted from the rows before it. The earliest period is fold −1, and never held out."""

    time: str
    starts: Array

    @classmethod
    def cut(cls, store: Store[Rows], height: int, time: str, most: int) -> ForwardFolds:
        """Periods of about equal rows. Rows of one time stay together, so few times give fewer than `most` folds."""
        rate = SAMPLED_TIMES / height
        sample = store.reduce(lambda rows: [rows.numbers[time][draws(rows.row, 0, 4) < rate]])
        times, counts = np.unique(np.concatenate(sample), return_counts=True)
        if len(times) < 2:
            raise DataError("--time needs at least two different times, so that later rows can be held out.")
        share_before = np.cumsum(counts)[:-1] / counts.sum()
        nearest = [np.abs(share_before - k / (most + 1)).argmin() for k in range(1, most + 1)]
        return cls(time, times[1:][np.unique(nearest)])

    @property
    def count(self) -> int:
        return len(self.starts)

    def of(self, rows: Rows) -> Array:
        return np.searchsorted(self.starts, rows.numbers[self.time], side="right") - 1

    def training(self, rows: Rows, fold: int) -> Rows:
        return rows.take(self.of(rows) < fold)


Folds = RandomFolds | ForwardFolds


# Methods ranked by their held-out risk.
# Rows are scored by squared error, so that missing the mean is never rewarded. A few rows cannot decide the ranking:
# each difference of two losses goes through the paper's ψ, with α so small that it cuts only the largest few.

CUT_ROWS = 3  # about how many differences ψ cuts
MIN_ROWS = 3
MIN_THRESHOLD = 1e-300  # for a method whose losses are those of the first


@dataclass(frozen=True)
class HeldOut:
    """Rows that every method predicted without having seen them."""

    counts: Array
    sqrt_weight: Array
    y: Array
    residuals: Array  # methods × rows

    @property
    def nbytes(self) -> int:
        return self.counts.nbytes + self.sqrt_weight.nbytes + self.y.nbytes + self.residuals.nbytes

    def losses(self) -> Array:
        losses: Array = np.square(self.residuals * self.sqrt_weight)
        return losses


class _Sums(NamedTuple):
    """Over the rows. A difference is a method's loss minus the first method's."""

    n: float
    y: float
    first_loss: float
    # For each method:
    residuals: Array
    absolute_residuals: Array
    squared_differences: Array
    largest_differences: tuple[Top, ...]


def ranked(held_out: Store[HeldOut], names: list[str]) -> tuple[list[dict[str, Any]], float]:
    """Each method's scores, the best first, and the number of rows scored."""
    sums = held_out.reduce(_sums)
    if sums.n < MIN_ROWS:
        raise DataError("Too few held-out rows have a prediction to compare the methods.")
    mean, covariance = _mean_differences(held_out, sums)
    best = int(mean.argmin())
    variances = covariance.diagonal() - 2 * covariance[best] + covariance[best, best]  # of the gaps to the best
    std_errors = np.sqrt(np.maximum(variances, 0))
    ranking = [
        {
            "method": names[k],
            "status": "converged",
            "risk": finite(max(sums.first_loss / sums.n + mean[k], 0)),
            "difference": finite(mean[k] - mean[best]),
            "std_error": finite(std_errors[k]),
            "mae": finite(sums.absolute_residuals[k] / sums.n),
            "total_ratio": finite(1 - sums.residuals[k] / sums.y) if sums.y else None,
        }
        for k in np.argsort(mean, kind="stable")
    ]
    return ranking, sums.n


def _sums(part: HeldOut) -> _Sums:
    losses = part.losses()
    differences = losses - losses[0]
    return _Sums(
        n=part.counts.sum(),
        y=float(part.y @ part.counts),
        first_loss=losses[0] @ part.counts,
        residuals=part.residuals @ part.counts,
        absolute_residuals=np.abs(part.residuals) @ part.counts,
        squared_differences=np.square(differences) @ part.counts,
        largest_differences=tuple(Top.of(2 * CUT_ROWS, np.abs(row), part.counts) for row in differences),
    )


def _mean_differences(held_out: Store[HeldOut], sums: _Sums) -> tuple[Array, Array]:
    """For each method the mean of ψ(α·difference)/α, and the covariance of those means."""
    thresholds = [
        catoni_level(largest.keys, largest.records[0], squares, CUT_ROWS)
        for largest, squares in zip(sums.largest_differences, sums.squared_differences, strict=True)
    ]
    inverse_alpha = np.maximum(2 * np.array(thresholds)[:, None], MIN_THRESHOLD)

    def moments(part: HeldOut) -> tuple[Array, Array]:
        losses = part.losses()
        truncated = truncation((losses - losses[0]) / inverse_alpha) * inverse_alpha
        return truncated @ part.counts, (truncated * part.counts) @ truncated.T

    mean, second_moment = (total / sums.n for total in held_out.reduce(moments))
    return mean, (second_moment - np.outer(mean, mean)) / (sums.n - 1)
