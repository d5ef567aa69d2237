"""Measures the default against least squares on real tables, cross-validated by table.

    python benchmarks/real_tables.py [--repetitions N] [--each]

Each table gives up to three problems. It is taken as a population, so that its best linear predictor is least squares
on all its rows, and seeded samples of 100 to 1,000 rows are drawn from it with replacement. The R tables are dealt
into folds, and each is judged with the screen's weights fitted without its fold. The tables of statsmodels and
scikit-learn play no part in the weights, so they are judged with the product's own.

A problem's ratio is the default's mean excess risk over that of least squares, capped at 10. Where errors are added,
only the default sees them: least squares still has the clean sample.
"""

import argparse
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import accidents
import numpy as np
import problems
import screen_weights
from accuracy import columns, geometric
from screen_examples import HEAVY_KURTOSIS
from threadpoolctl import threadpool_limits

import robreg
from robreg.estimators.screen import weights

# Left out: fertility and elnino, whose columns repeat one measurement, and those that the R tables have.
STATSMODELS = "anes96 cancer ccard co2 danish_data fair interest_inflation macrodata modechoice nile randhie star98"
SCIKIT_LEARN = "breast_cancer diabetes digits wine"

FOLDS = 5
LEAST_ROWS = 300  # of an R table
SAMPLE_ROWS = (100, 1000)  # a third of the table, within these
GROSS_SHARES = (0.005, 0.05)
SLIP_SHARES = (0.02, 0.1)
UNIT = 2**0.5  # so that no predictor spells dates, whose coefficient would be for days
CAP = 10
FAR_WORSE = 3
MISSED = 5  # times the excess risk of least squares


def other_problems():
    import sklearn.datasets
    import statsmodels.datasets

    tables = {name: getattr(statsmodels.datasets, name).load_pandas().data for name in STATSMODELS.split()}
    tables |= {name: getattr(sklearn.datasets, f"load_{name}")(as_frame=True).frame for name in SCIKIT_LEARN.split()}
    return [problem for name, table in tables.items() for problem in problems.of_table(name, table)]


class Trial(NamedTuple):
    excess_risk: float
    bound_holds: bool
    intervals_hold: float  # the share of the slopes'
    sets_aside: bool
    doubts: bool


def trial(problem, x, y, _wrong=None):
    """A refusal, a missing bound and a missing interval all count against the default."""
    table = columns(x * UNIT)
    try:
        result = robreg.fit(table | {"y": y}, features=list(table)).to_dict()
    except robreg.RobregError:
        return Trial(np.inf, False, 0, False, False)
    found = {each["term"]: each for each in result["coefficients"]}
    terms = [found.get(term, {}) for term in ("intercept", *table)]
    units = np.r_[1, np.full(len(table), UNIT)]
    low, high = (units * np.array([term.get(end) for term in terms], float) for end in ("ci_low", "ci_high"))
    holds = (low <= problem.best) & (problem.best <= high)
    excess = problem.excess_risk(units * [term.get("estimate", 0) for term in terms])
    bound = result["bounds"]["excess_risk"] or 0
    codes = result["warning_codes"]
    return Trial(excess, excess <= bound, holds[1:].mean(), "set_aside" in codes, "doubtful_rows" in codes)


class Figures(NamedTuple):
    kurtosis: float
    ratio: float
    with_gross_errors: float
    with_slips: float
    missed_in_silence: float  # the share of the samples with slips
    sets_aside: float  # this and the rest are shares of the clean samples
    doubts: float
    bound_holds: float
    intervals_hold: float


def measure(problem, table_of_weights, repetitions):
    weights.PRIOR, weights.CURVES = table_of_weights
    plain, clean, gross, slips = [], [], [], []
    for turn in range(repetitions):
        rng = np.random.default_rng([zlib.crc32(f"{problem.table} {problem.response}".encode()), turn])
        rows = rng.integers(len(problem.y), size=np.clip(len(problem.y) // 3, *SAMPLE_ROWS))
        x, y = problem.x[rows], problem.y[rows]
        if not (np.ptp(y) and np.ptp(x, axis=0).any()):  # there is nothing to fit
            continue
        plain.append(problem.excess_risk(problems.least_squares(x, y)))
        clean.append(trial(problem, x, y))
        for trials, kinds, shares in ((gross, accidents.GROSS, GROSS_SHARES), (slips, accidents.SLIPS, SLIP_SHARES)):
            spoilt = accidents.spoilt(rng, problem, x, y, kinds[turn % len(kinds)], rng.uniform(*shares))
            trials.append(trial(problem, *spoilt))
    ratios = [
        min(np.mean([each.excess_risk for each in trials]) / np.mean(plain), CAP) for trials in (clean, gross, slips)
    ]
    silent = np.mean([each.excess_risk > MISSED * np.mean(plain) and not each.doubts for each in slips])
    usual = Trial(*np.mean(clean, axis=0))
    return Figures(
        problem.kurtosis, *ratios, silent, usual.sets_aside, usual.doubts, usual.bound_holds, usual.intervals_hold
    )


def fold_of(name):
    return zlib.crc32(name.encode()) % FOLDS


def held_out_weights(link="identity"):
    """For each fold."""
    examples = screen_weights.gathered(link)
    tables = set(problems.r_tables())
    outside = (
        [each for each in examples if each.source not in tables or fold_of(each.source) != k] for k in range(FOLDS)
    )
    return [screen_weights.fitted(some, link) for some in outside]


def print_table(groups):
    print(
        f"| Tables | Problems | Clean | Beyond {FAR_WORSE}× | Gross errors | Slips | Slips missed in silence "
        "| Clean, rows set aside | Clean, rows in doubt | Bound holds | Intervals hold |"
    )
    print("| --- " * 11 + "|")
    for label, group in groups.items():
        found = Figures(*np.array(group).T)
        ratios = [f"{geometric(each):.2f}" for each in (found.ratio, found.with_gross_errors, found.with_slips)]
        shares = [f"{each.mean():.1%}" for each in found[Figures._fields.index("missed_in_silence") :]]
        cells = [label, len(group), ratios[0], f"{np.mean(found.ratio > FAR_WORSE):.1%}", *ratios[1:], *shares]
        print("|", " | ".join(map(str, cells)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repetitions", type=int, default=8, help="samples of each problem")
    parser.add_argument("--each", action="store_true", help="add a line for each problem")
    args = parser.parse_args()
    by_fold = held_out_weights()
    of_r = [each for name in problems.r_tables() for each in problems.of_r_table(name) if len(each.y) >= LEAST_ROWS]
    others = other_problems()
    tables_of_weights = [by_fold[fold_of(each.table)] for each in of_r] + [(weights.PRIOR, weights.CURVES)] * len(
        others
    )
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        found = list(pool.map(partial(measure, repetitions=args.repetitions), of_r + others, tables_of_weights))
    heavy = [each for each in found[: len(of_r)] if each.kurtosis > HEAVY_KURTOSIS]
    groups = {"R": found[: len(of_r)], "R, heavy-tailed": heavy, "statsmodels, scikit-learn": found[len(of_r) :]}
    if args.each:
        groups |= {
            f"{each.table}: {each.response}": [figures] for each, figures in zip(of_r + others, found, strict=True)
        }
    print_table(groups)


if __name__ == "__main__":
    main()
