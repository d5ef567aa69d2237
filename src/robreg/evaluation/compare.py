"""`robreg.compare`: methods cross-validated on the same folds.

Held-out rows are scored by squared error, so that missing the mean is never rewarded. Gross errors cannot decide
the ranking: those that the truncated fit sets aside are not scored, and each difference of two losses goes through
the paper's ψ, with α so small that it cuts only the largest few.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robreg.arrays import Array
from robreg.design.block import folds as fold_of
from robreg.errors import DataError, FitError, UsageError
from robreg.estimators.truncated.anchor import catoni_level
from robreg.fitting.profiling import counted_rows
from robreg.fitting.selection import purpose_of, select
from robreg.fitting.single import fit_rows
from robreg.model.fitted import Fitted
from robreg.model.summary import SCHEMA_VERSION, finite
from robreg.numerics.losses import truncation
from robreg.numerics.summaries import Top
from robreg.options import Names, sorted_out, split_names
from robreg.progress import watch
from robreg.stores.loading import opened
from robreg.stores.store import Store
from robreg.tables.rows import Rows
from robreg.wording import counted

DEFAULT = ("truncated", "ols", "ridge", "lasso", "huber", "mm", "lts", "quantile")
OPTIONS = ("target", "features", "exclude", "formula", "intercept", "weights", "counts", "cluster", "keep_all", "seed")
CUT_ROWS = 3


def compare(data: Any, methods: Names = None, folds: int = 5, **given: Any) -> dict[str, Any]:
    """Ranks `methods` by their held-out risk. The other options choose the columns, as in `robreg.fit`."""
    options, reading, resources = sorted_out(given, OPTIONS)
    chosen = [replace(options, method=name, keep_all=False) for name in split_names(methods) or DEFAULT]
    plans = {plan.method: options if plan.method == "truncated" else plan for plan in chosen}
    if len(plans) < 2 or not 2 <= folds <= 100:
        raise UsageError("compare needs at least two --methods, and from 2 to 100 --folds.")
    with opened(data, reading, purpose_of(options), resources) as table:
        selection = select(table, options)
        roles, seed = selection.roles, options.seed
        store = table.rows(selection.columns).view(lambda rows: counted_rows(rows, roles))

        def fold(rows: Rows) -> Array:
            """A cluster stays in one fold."""
            return fold_of(rows.keys[roles.cluster] if roles.cluster else rows.row, seed, folds)

        try:
            judge = fit_rows(store, table.height, selection, options)
        except DataError:  # more columns than rows
            judge = fit_rows(store, table.height, selection, replace(options, lam="auto"))
        fits: dict[str, list[Fitted]] = {name: [] for name in plans}
        failed = {}
        for k in watch(range(folds), "folds", folds):
            train = store.derive(lambda rows, k=k: [rows.take(fold(rows) != k)])  # type: ignore[misc]
            for name in list(fits):
                try:
                    fits[name].append(fit_rows(train, table.height, selection, plans[name]))
                except (DataError, FitError) as error:
                    failed[name] = str(error)
                    del fits[name]
        if not fits:
            raise DataError(f"No method could be fitted on every fold. {next(iter(failed.values()))}")
        survivors = list(fits.values())
        held_out = store.derive(lambda rows: [_held_out(rows, fold(rows), judge, survivors)])
        ranking, n = _ranked(held_out, list(fits))
    aside = judge.summary.truncation.set_aside_count if judge.summary.truncation else 0
    unscored = round(judge.summary.n - aside - n) * (not roles.counts)
    best, advice = _recommendation(ranking, aside)
    return {
        "schema_version": SCHEMA_VERSION,
        "target": roles.target.name,
        "n": round(n),
        "folds": folds,
        "set_aside_count": aside,
        "methods": ranking + [{"method": name, "status": "failed", "reason": why} for name, why in failed.items()],
        "recommended": best,
        "recommendation": advice,
        "notes": selection.notes
        + [f"Not scored, for a level that the other folds lack: {counted(unscored, 'row')}."] * (unscored > 0),
    }


def _held_out(rows: Rows, fold: Array, judge: Fitted, fits: Sequence[Sequence[Fitted]]) -> Array:
    """For the rows that can be scored: their counts, roots of weights and responses, then each method's residuals."""
    found: Array = np.full((3 + len(fits), len(rows)), np.nan)
    for at, block in judge.blocks(rows):
        found[:2, at] = np.where(judge.weighting.keeps(block), block.counts, np.nan), block.sqrt_weight
    found[2] = judge.encoder.roles.target.values(rows)
    for k, by_method in enumerate(zip(*fits, strict=True)):
        part = rows.take(fold == k)
        found[3:, fold == k] = found[2, fold == k] - np.vstack([fit.predict(part) for fit in by_method])
    scored: Array = found[:, np.isfinite(found.sum(0))]
    return scored


def _ranked(held_out: Store[Array], names: list[str]) -> tuple[list[dict[str, Any]], float]:
    def differences(part: Array) -> Array:
        """Of each method's loss from the first's."""
        losses = np.square(part[3:] * part[1])
        gaps: Array = losses - losses[0]
        return gaps

    def sizes(part: Array) -> tuple[Any, ...]:
        w, d = part[0], differences(part)
        tops = tuple(Top.of(2 * CUT_ROWS, np.abs(row), w) for row in d)
        return (
            w.sum(),
            w @ part[2],
            part[3:] @ w,
            np.abs(part[3:]) @ w,
            np.square(part[3] * part[1]) @ w,
            (d * d) @ w,
            tops,
        )

    n, total, misses, absolute, first, squares, tops = held_out.reduce(sizes)
    if n < 3:
        raise DataError("Too few held-out rows have a prediction to compare the methods.")
    levels = [catoni_level(top.keys, top.records[0], s, CUT_ROWS) for top, s in zip(tops, squares, strict=True)]
    reach = np.maximum(2 * np.array(levels)[:, None], 1e-300)  # 1/α

    def truncated_sums(part: Array) -> tuple[Array, Array]:
        d = truncation(differences(part) / reach) * reach
        return d @ part[0], (d * part[0]) @ d.T

    mean, second = (sums / n for sums in held_out.reduce(truncated_sums))
    spread, best = (second - np.outer(mean, mean)) / (n - 1), int(mean.argmin())
    errors = np.sqrt(np.maximum(spread.diagonal() - 2 * spread[best] + spread[best, best], 0))
    ranking = [
        {
            "method": names[k],
            "status": "converged",
            "risk": finite(max(first / n + mean[k], 0)),
            "difference": finite(mean[k] - mean[best]),
            "std_error": finite(errors[k]),
            "mae": finite(absolute[k] / n),
            "total_ratio": finite(1 - misses[k] / total) if total else None,
        }
        for k in np.argsort(mean, kind="stable")
    ]
    return ranking, n


def _recommendation(ranking: list[dict[str, Any]], set_aside: int) -> tuple[str, str]:
    """The best, unless the default is as good: it is the safest on the next batch of data."""
    best = ranking[0]
    tied = [row["method"] for row in ranking if row["difference"] <= max(2 * row["std_error"], 0.002 * best["risk"])]
    keeping_mean = [name for name in tied if name in ("ols", "ridge", "lasso", "kernel-ridge") and not set_aside]
    choice = "truncated" if "truncated" in tied else (keeping_mean or tied)[0]
    if choice == best["method"]:
        advice = f"Use {choice}: it has the lowest held-out risk."
        advice += f" Within noise of it: {', '.join(tied[1:])}." if tied[1:] else " No other method comes close."
    else:
        safer = "withstands both gross errors and skew" if choice == "truncated" else "keeps the mean"
        advice = f"Use {choice}: it is within noise of the best, {best['method']}, and {safer}."
    if set_aside:
        advice += (
            f" {counted(set_aside, 'row')} that look like gross errors are not scored; if genuine, pass --keep-all."
        )
    return choice, advice
