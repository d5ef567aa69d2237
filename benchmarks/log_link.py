"""Measures the default under --link log against the plain Poisson fit, cross-validated by table.

    python benchmarks/log_link.py

As in real_tables.py, each table whose response is never negative is a population, from which seeded samples are drawn.
A ratio is the default's mean excess deviance over that of `-m ols`, held between 1/10 and 10. Where errors are added,
only the default sees them. The simulated populations have an exposure, which is spoilt like any predictor.
"""

import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor

import accidents
import numpy as np
import problems
from accuracy import columns, geometric
from real_tables import (
    CAP,
    FAR_WORSE,
    GROSS_SHARES,
    LEAST_ROWS,
    SAMPLE_ROWS,
    UNIT,
    fold_of,
    held_out_weights,
    other_problems,
)
from screen_examples import never_negative
from threadpoolctl import threadpool_limits

import robreg
from robreg.estimators.screen import log_weights

REPETITIONS = 8
SIMULATIONS = 80


def trial(problem, x, y, _wrong=None, method="truncated"):
    """The excess deviance, whether it is within the bound, and whether rows are set aside."""
    table = columns(x * UNIT)
    *features, last = table
    roles = {"features": features, "exposure": last} if problem.has_exposure else {"features": list(table)}
    model = robreg.fit(table | {"y": y}, method=method, link="log", **roles)
    with warnings.catch_warnings(action="ignore"):
        mean = model.predict(columns(problem.x * UNIT))
    excess = problem.excess_deviance(np.nan_to_num(mean, nan=y.mean()).clip(max=1e100))
    result = model.to_dict()
    return excess, excess <= (result["bounds"]["excess_risk"] or 0), "set_aside" in result["warning_codes"]


def measure(problem, table_of_weights):
    log_weights.PRIOR, log_weights.CURVES = table_of_weights
    trials = []
    for turn in range(REPETITIONS):
        rng = np.random.default_rng([zlib.crc32(f"{problem.table} {problem.response}".encode()), turn])
        rows = rng.integers(len(problem.y), size=np.clip(len(problem.y) // 3, *SAMPLE_ROWS))
        x, y = problem.x[rows], problem.y[rows]
        kind = accidents.GROSS[turn % len(accidents.GROSS)]
        spoilt = accidents.spoilt(rng, problem, x, y, kind, rng.uniform(*GROSS_SHARES))
        if np.ptp(y):
            trials.append([trial(problem, x, y, method="ols"), trial(problem, x, y), trial(problem, *spoilt)])
    (plain, _, _), (clean, bound_holds, sets_aside), (gross, _, _) = np.mean(trials, axis=0)
    return *np.clip([clean / plain, gross / plain], 1 / CAP, CAP), sets_aside, bound_holds


def report(groups, weights_for):
    print(f"| Tables | Problems | Clean | Beyond {FAR_WORSE}× | Gross errors | Clean, rows set aside | Bound holds |")
    print("| --- " * 7 + "|")
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        for label, group in groups.items():
            found = np.array([*pool.map(measure, group, map(weights_for, group), chunksize=4)])
            clean, gross, sets_aside, bound_holds = found.T
            print(
                f"| {label} | {len(found)} | {geometric(clean):.2f} | {np.mean(clean > FAR_WORSE):.1%} "
                f"| {geometric(gross):.2f} | {sets_aside.mean():.1%} | {bound_holds.mean():.1%} |",
                flush=True,
            )


def main():
    tables = problems.r_tables()
    by_fold = held_out_weights("log")
    own = log_weights.PRIOR, log_weights.CURVES
    of_r = [each for name in tables for each in problems.of_r_table(name) if len(each.y) >= LEAST_ROWS]
    groups = {
        "R": never_negative(of_r),
        "statsmodels, scikit-learn": never_negative(other_problems()),
        "simulated, with an exposure": [problems.events(np.random.default_rng([1, k])) for k in range(SIMULATIONS)],
    }
    report(groups, lambda problem: by_fold[fold_of(problem.table)] if problem.table in tables else own)


if __name__ == "__main__":
    main()
