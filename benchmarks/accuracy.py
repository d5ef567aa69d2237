"""Measures `truncated` on simulations beside the specialists, and how often its bound and intervals hold.

    python benchmarks/accuracy.py [--only TEXT] [--repetitions FACTOR] [--plot docs/accuracy.png]

ratio      mean excess risk over that of the best of ols, huber, mm and quantile
bound      how often the true excess risk is within the 95% bound
slack      the median bound over the true 95% quantile of the excess risk
intervals  how often a 95% interval holds the true coefficient
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from populations import SCENARIOS, draw, excess_risk, population

import robreg

SIZES = [(200, 4, 200), (1000, 10, 100), (10_000, 10, 30)]  # rows, predictors, repetitions
SPECIALISTS = ("ols", "huber", "mm", "quantile")
PENALISED = ("ridge", "lasso")


def family(name):
    return SCENARIOS[name].family


def columns(x):
    return {f"x{j}": column for j, column in enumerate(x.T)}


def measure(name, p, x, y, method):
    """The excess risk, its bound, and the share of the intervals that hold."""
    table = columns(x)
    try:
        result = robreg.fit(table | {"y": y}, method=method).to_dict()
    except robreg.RobregError:
        return np.inf, 0, 0
    found = {c["term"]: c for c in result["coefficients"]}
    rows = [found.get(term, {}) for term in ("intercept", *table)]
    estimates, low, high = (np.array([row.get(k) or 0 for row in rows]) for k in ("estimate", "ci_low", "ci_high"))
    best = population(name, p)[2]
    return excess_risk(name, p, estimates), result["bounds"]["excess_risk"], np.mean((low <= best) & (best <= high))


def cell(job):
    name, n, p, repetitions, methods = job
    samples = (draw(name, n, p, repetition) for repetition in range(repetitions))
    results = np.array([[measure(name, p, x, y, method) for method in methods] for x, y in samples])
    return dict(zip(methods, results.transpose(1, 2, 0), strict=True))


def figures(results, method="truncated"):
    excess, bound, intervals = results[method]
    rivals = [results[rival][0].mean() for rival in SPECIALISTS]
    return (
        excess.mean() / min(rivals),
        np.mean(excess <= bound),
        np.median(bound) / np.quantile(excess, 0.95),
        intervals.mean(),
    )


def geometric(values):
    return np.exp(np.mean(np.log(values)))


def summarise(cells):
    print("\n| Family | Cells | Ratio | Worst | Bound holds | Least | Slack | Intervals hold | Least |")
    print("| --- " * 9 + "|")
    for kind in dict.fromkeys(family(name) for name, _ in cells):
        found = [figures(results) for (name, _), results in cells.items() if family(name) == kind]
        ratio, bound, slack, intervals = np.array(found).T
        print(
            f"| {kind} | {len(ratio)} | {geometric(ratio):.2f} | {ratio.max():.2f} | {bound.mean():.0%} "
            f"| {bound.min():.0%} | {geometric(slack):.1f} | {intervals.mean():.0%} | {intervals.min():.0%} |"
        )
    uncorrupted = {name: results for (name, n), results in cells.items() if n == 1000 and not spoilt(name)}
    for method in ("ols", *PENALISED) if uncorrupted else ():
        _, bound, slack, _ = np.array([figures(results, method) for results in uncorrupted.values()]).T
        print(f"{method}: bound holds {bound.mean():.0%}, least {bound.min():.0%}; slack {geometric(slack):.1f}")


def spoilt(name):
    return SCENARIOS[name].spoil is not None


def plot(cells, path, n=1000):
    from matplotlib.figure import Figure

    names = [name for name, rows in cells if rows == n]
    axes = Figure(figsize=(7.5, 1.2 + 0.22 * len(names)), layout="constrained").subplots()
    for method, marker in zip((*SPECIALISTS, "truncated"), "s^vDo", strict=True):
        ratios = [
            cells[name, n][method][0].mean() / min(cells[name, n][m][0].mean() for m in SPECIALISTS) for name in names
        ]
        ours = {"color": "black", "s": 34} if method == "truncated" else {"alpha": 0.7, "s": 20}
        axes.scatter(
            np.minimum(ratios, 1000),
            [f"{name} ({family(name)})" for name in names],
            marker=marker,
            label=method,
            **ours,
        )
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.set(xscale="log", xlabel=f"excess risk over the best specialist's, at {n:,} rows (cut off at 1,000)")
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.25)
    axes.legend(ncols=5, loc="lower right", bbox_to_anchor=(1, 1), frameon=False, columnspacing=0.8, handletextpad=0.1)
    axes.figure.savefig(path, dpi=100)


def prediction_intervals(n=2000, p=5, repetitions=20):
    """How often 90% intervals hold new rows, overall and in each third of the predictions."""
    print("| Scenario | Overall | Lowest third | Middle | Highest |\n" + "| --- " * 5 + "|")
    for name in ("normal", "fanning", "lognormal", "costs", "noisy level", "40% zero"):
        held = []
        for repetition in range(repetitions):
            (x, y), (new_x, new_y) = draw(name, n, p, repetition), draw(name, 20_000, p, repetition)
            model = robreg.fit(columns(x) | {"y": y})
            prediction, lower, upper = model.predict(columns(new_x), interval=0.9).T
            inside = ((lower <= new_y) & (new_y <= upper))[np.argsort(prediction)]
            held.append([inside.mean(), *(third.mean() for third in np.array_split(inside, 3))])
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in np.mean(held, 0))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="scenarios whose name or family has this")
    parser.add_argument("--repetitions", type=float, default=1, help="a factor on their number")
    parser.add_argument("--size", type=int, nargs=3, action="append", metavar=("ROWS", "PREDICTORS", "REPETITIONS"))
    parser.add_argument("--plot")
    parser.add_argument("--intervals", action="store_true", help="measure the prediction intervals instead")
    args = parser.parse_args()
    if args.intervals:
        prediction_intervals()
        return
    jobs = [
        (name, n, p, round(repetitions * args.repetitions), ("truncated", *SPECIALISTS, *PENALISED * (n == 1000)))
        for name in SCENARIOS
        for n, p, repetitions in args.size or SIZES
        if args.only in f"{name} {family(name)}"
    ]
    cells = {}
    print(f"{'scenario':18}{'rows':>6}{'ratio':>8}{'bound':>7}{'slack':>7}{'intervals':>10}")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for (name, n, *_), results in zip(jobs, pool.map(cell, jobs), strict=True):
            cells[name, n] = results
            print("{:18}{:6}{:8.2f}{:7.2f}{:7.1f}{:10.2f}".format(name, n, *figures(results)), flush=True)
    summarise(cells)
    if args.plot:
        plot(cells, args.plot)


if __name__ == "__main__":
    main()
