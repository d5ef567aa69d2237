"""Measures the default against least squares on real tables.

    python benchmarks/real_tables.py [--repetitions N] [--each]

The tables ship with statsmodels and scikit-learn, or are in sample_data. Each gives up to four problems, with another
column as the response. A table is taken as a population, so that its best linear predictor is least squares on all its
rows, and seeded samples are drawn from it with replacement.

A problem's ratio is the default's mean excess risk over that of least squares, capped at 10. Where errors are added,
only the default sees them: least squares still has the clean sample.
"""

import argparse
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from accuracy import columns, geometric
from threadpoolctl import threadpool_limits

import robreg

# Left out: fertility and elnino, whose columns repeat one measurement, and statecrime, which sample_data has.
STATSMODELS = (
    "anes96 cancer ccard danish_data engel fair grunfeld heart interest_inflation macrodata modechoice nile randhie "
    "star98 strikes sunspots"
)
SCIKIT_LEARN = "breast_cancer diabetes iris wine"
SAMPLE_DATA = Path(__file__).parent.parent / "sample_data"

LEAST_ROWS = 50
MOST_SAMPLE_ROWS = 500
RESPONSES = 4  # of a table
LEAST_RESPONSE_VALUES = 30
MOST_PREDICTORS = 8
ROWS_PER_PREDICTOR = 12
LEAST_UNEXPLAINED = 1e-4  # of a response's variance; with less, it is a formula of the other columns

CAP = 10
FAR_WORSE = 3
HEAVY_KURTOSIS = 20
ERROR_SHARE = 0.03


@dataclass(frozen=True)
class Problem:
    name: str
    x: np.ndarray
    y: np.ndarray

    @cached_property
    def best(self):
        return least_squares(self.x, self.y)

    @cached_property
    def residuals(self):
        return self.y - with_intercept(self.x) @ self.best

    def excess_risk(self, coefficients):
        return np.mean(np.square(with_intercept(self.x) @ (coefficients - self.best)))


def with_intercept(x):
    return np.c_[np.ones(len(x)), x]


def least_squares(x, y):
    return np.linalg.lstsq(with_intercept(x), y)[0]


def tables():
    import pandas as pd
    import sklearn.datasets
    import statsmodels.datasets

    for name in STATSMODELS.split():
        yield name, getattr(statsmodels.datasets, name).load_pandas().data
    for name in SCIKIT_LEARN.split():
        yield name, getattr(sklearn.datasets, f"load_{name}")(as_frame=True).frame
    for path in sorted(SAMPLE_DATA.glob("*.csv")):
        yield path.stem, pd.read_csv(path)


def spaced(names, most):
    """At most so many, evenly spaced from the first to the last."""
    return [names[j] for j in np.linspace(0, len(names) - 1, min(most, len(names))).round().astype(int)]


def problems():
    for name, whole in tables():
        table = whole.select_dtypes("number").dropna().astype(float)
        if len(table) < LEAST_ROWS:
            continue
        # A column that only rises is the time, or the row's number.
        measured = [
            column
            for column, values in table.items()
            if values.nunique() >= LEAST_RESPONSE_VALUES and not values.is_monotonic_increasing
        ]
        for response in spaced(measured, RESPONSES):
            predictors = spaced(table.columns.drop(response), min(MOST_PREDICTORS, len(table) // ROWS_PER_PREDICTOR))
            problem = Problem(f"{name}: {response}", table[predictors].to_numpy(), table[response].to_numpy())
            if problem.residuals.var() > LEAST_UNEXPLAINED * problem.y.var():
                yield problem


def wrong_units(rng, values, rows):
    return 1000 * values[rows]


def code(rng, values, rows):
    """All nines, and two digits longer than any genuine value."""
    return 10 ** (np.ceil(np.log10(np.abs(values).max())) + 2) - 1


def garbage(rng, values, rows):
    """From 3 to 300 times the column's range away from its median, on either side."""
    distances = 3 * np.ptp(values) * 100 ** rng.random(len(rows))
    return np.median(values) + rng.choice([-1, 1], len(rows)) * distances


ERRORS = [(error, where) for where in ("response", "predictor") for error in (wrong_units, code, garbage)]


def spoilt(rng, x, y, error, where):
    """Errors in the response, or in the predictor with the most values."""
    x, y = x.copy(), y.copy()
    values = y if where == "response" else max(x.T, key=lambda column: len(np.unique(column)))
    rows = rng.choice(len(y), max(1, round(ERROR_SHARE * len(y))), replace=False)
    values[rows] = error(rng, values, rows)
    return x, y


class Trial(NamedTuple):
    excess_risk: float
    bound_holds: bool
    intervals_hold: float  # the share of the slopes'


def trial(problem, x, y):
    """A refusal, a missing bound and a missing interval all count against the default."""
    table = columns(x)
    try:
        result = robreg.fit(table | {"y": y}).to_dict()
    except robreg.RobregError:
        return Trial(np.inf, False, 0)
    found = {each["term"]: each for each in result["coefficients"]}
    terms = [found.get(term, {}) for term in ("intercept", *table)]
    low, high = (np.array([term.get(end) for term in terms], float) for end in ("ci_low", "ci_high"))
    holds = (low <= problem.best) & (problem.best <= high)
    excess = problem.excess_risk(np.array([term.get("estimate", 0) for term in terms]))
    return Trial(excess, excess <= (result["bounds"]["excess_risk"] or 0), holds[1:].mean())


class Figures(NamedTuple):
    kurtosis: float
    ratio: float
    ratio_with_errors: float
    bound_holds: float
    intervals_hold: float
    set_aside: float  # the share of the whole table's rows


def measure(problem, repetitions):
    plain, clean, with_errors = [], [], []
    for repetition in range(repetitions):
        rng = np.random.default_rng([zlib.crc32(problem.name.encode()), repetition])
        rows = rng.integers(len(problem.y), size=min(len(problem.y), MOST_SAMPLE_ROWS))
        x, y = problem.x[rows], problem.y[rows]
        plain.append(problem.excess_risk(least_squares(x, y)))
        clean.append(trial(problem, x, y))
        with_errors.append(trial(problem, *spoilt(rng, x, y, *ERRORS[repetition % len(ERRORS)])))

    def ratio(trials):
        return min(np.mean([each.excess_risk for each in trials]) / np.mean(plain), CAP)

    whole = robreg.fit(columns(problem.x) | {"y": problem.y}).to_dict()
    return Figures(
        kurtosis=np.mean(problem.residuals**4) / problem.residuals.var() ** 2,
        ratio=ratio(clean),
        ratio_with_errors=ratio(with_errors),
        bound_holds=np.mean([each.bound_holds for each in clean]),
        intervals_hold=np.mean([each.intervals_hold for each in clean]),
        set_aside=whole["truncation"]["set_aside_count"] / len(problem.y),
    )


def print_table(groups):
    print(
        f"| Tables | Problems | Ratio | Beyond {FAR_WORSE}× | With {ERROR_SHARE:.0%} errors | Bound holds "
        "| Slopes' intervals hold | Whole tables with rows set aside |"
    )
    print("| --- " * 8 + "|")
    for label, group in groups.items():
        found = Figures(*np.array(group).T)
        print(
            f"| {label} | {len(group)} | {geometric(found.ratio):.2f} | {np.mean(found.ratio > FAR_WORSE):.0%} "
            f"| {geometric(found.ratio_with_errors):.2f} | {found.bound_holds.mean():.0%} "
            f"| {found.intervals_hold.mean():.0%} | {np.mean(found.set_aside > 0):.0%} |"
        )


def one_thread():
    threadpool_limits(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repetitions", type=int, default=12, help=f"samples; they take {len(ERRORS)} errors in turn")
    parser.add_argument("--each", action="store_true", help="add a line for each problem")
    args = parser.parse_args()
    chosen = list(problems())
    with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=one_thread) as pool:
        found = list(pool.map(partial(measure, repetitions=args.repetitions), chosen))
    groups = {"all": found, "heavy tails": [each for each in found if each.kurtosis > HEAVY_KURTOSIS]}
    if args.each:
        groups |= {problem.name: [figures] for problem, figures in zip(chosen, found, strict=True)}
    print_table(groups)


if __name__ == "__main__":
    main()
