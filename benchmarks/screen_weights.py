"""Fits the weights of the screen's evidence.

    python benchmarks/screen_weights.py [--link log] [--write]

It draws samples from real tables and simulations, with and without errors, and lists the screen's candidates in each.
A candidate's log odds are a sum of piecewise-linear curves of its evidence. They are fitted as a conditional
logit, in which the choices are the candidates and keeping every row, and a wrong choice counts by what it costs.

It says whether the result is the product's table, and --write replaces that.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import problems
import screen_examples
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from robreg.estimators.screen import log_weights, weights

WEIGHTS = {"identity": weights, "log": log_weights}
FOR, AGAINST = 1, -1
SHAPES = {  # the knots of each curve, and which way it runs
    "gap": ((-1, 0, 1, 2, 4), FOR),
    "valley": ((-2, -1, 0, 1), AGAINST),
    "taper": ((0, 0.2, 0.4, 0.6, 0.8, 1), AGAINST),
    "count": ((0, 0.7, 1.6, 3), FOR),
    "share": ((0.05, 0.1, 0.15, 0.2, 0.3, 0.42), AGAINST),
    "miss": ((0, 1, 2, 3, 4, 6), FOR),
    "surprise": ((0, 1, 2, 4, 7), FOR),
    "extrapolation": ((-3, -1, 0, 1, 2, 3, 5), FOR),
    "scatter": ((-4, -1, 0, 0.5, 1.2, 1.8, 4), (FOR, AGAINST, AGAINST, AGAINST, FOR, FOR)),  # tails lie in the middle
    "heap": ((0.05, 0.1, 0.15, 0.2, 0.3), AGAINST),
    "sway": ((-2, 0, 1.5, 3, 9, 14), FOR),
    "unclean": ((1.5, 2.5, 3.5, 5), AGAINST),
    "skew": ((0, 1, 3, 4.5), AGAINST),
    "signal": ((0, 0.3, 1), FOR),
    "leaning": ((0, 0.7, 1.5), AGAINST),
    "gradient": ((0.05, 0.15, 0.3, 0.5, 0.8), AGAINST),
    "grouping": ((0, 0.03, 0.1, 0.25, 0.5), AGAINST),
}
LOG_SHAPES = SHAPES | {"heft": ((-3, -2, -1, 0, 1, 2, 4), FOR)}
# How much each family of examples counts, which sets the balance between cutting real tails and missing errors. Heavy
# tails count far more, since their mean is what the default is for, and slips hide in them whatever it does. So do the
# genuine tails of small tables, where an error that is only put in doubt is easily looked up.
ADDITIVE = {  # usually, under heavy tails, and in a small table
    "real": (6, 100, 6),
    "simulated": (0.4, 4, 20),
    "lines": (5, 5, 8),
    "slips": (16, 4, 4),
    "textbook": (5, 5, 5),
    "gross": (3, 12, 3),
}
# A log link is for skewed responses, in which a slip can seldom be told from the tail.
MULTIPLICATIVE = ADDITIVE | {"real": (30, 100, 10), "simulated": (4, 10, 10), "slips": (4, 2, 2), "gross": (20, 20, 5)}
IMPORTANCE = {"identity": ADDITIVE, "log": MULTIPLICATIVE}
SMALL_TABLE = 50  # rows
LATER_ROUND = 0.5
RISK_UNIT = 3  # times that of least squares; a lesser excess matters little
WORST_RISK = 1000
LEAST_PURITY = 0.4
GENUINE_ROWS_LOST = 0.15  # their cost, even where the fit gains
ERRORS_FOUND = 0.1  # their worth, even where it does not
SHARPNESS = 4  # a choice with a regret of 1/this is 1/e as right as the best
COST = 2  # of a unit of regret, beside the cost of being wrong at all
RIDGE = 0.5
SAME_WITHIN = 0.1


def gathered(link="identity"):
    sources = [*problems.r_tables(), *range(screen_examples.SIMULATIONS[link])]
    examples = partial(screen_examples.examples, link=link)
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        return [each for found in pool.map(examples, sources, chunksize=6) for each in found]


def regrets(example):
    """Of keeping every row, and then of each candidate."""
    loss_of_none, *losses = np.log1p(np.minimum([example.risk, *example.risks], WORST_RISK) / RISK_UNIT)
    purities = np.array(example.purities)
    if_genuine = np.maximum(losses, loss_of_none) + GENUINE_ROWS_LOST
    losses = np.r_[loss_of_none, np.where(purities > LEAST_PURITY, losses - ERRORS_FOUND * purities, if_genuine)]
    return losses - losses.min()


def ramps(values, knots, direction):
    """A column for each stretch between two knots, which runs from 0 to `direction` over it."""
    return np.array(direction) * np.clip((values[:, None] - knots[:-1]) / np.diff(knots), 0, 1)


def fitted(examples, link="identity"):
    """The prior and the curves. Each curve is zero for the average candidate of genuine rows."""
    shapes = LOG_SHAPES if link == "log" else SHAPES
    evidence = [each for example in examples for each in example.evidence]
    parts = [ramps(np.array([each[name] for each in evidence]), *shape) for name, shape in shapes.items()]
    features = np.column_stack([np.ones(len(evidence)), *parts])
    found = _most_likely(features, examples, IMPORTANCE[link])

    is_genuine = np.concatenate([example.purities for example in examples]) == 0
    prior, curves = found.x[0], {}
    steps = np.split(found.x[1:], np.cumsum([part.shape[1] for part in parts])[:-1])
    for (name, (knots, direction)), part, rises in zip(shapes.items(), parts, steps, strict=True):
        average = part[is_genuine].mean(0) @ rises
        prior += average
        points = np.r_[0, (np.array(direction) * rises).cumsum()] - average
        curves[name] = tuple(knots), tuple((points.round(2) + 0).tolist())
    return round(float(prior), 2), curves


def _importance(example, by_family):
    usual, if_heavy, if_small = by_family[example.family]
    importance = if_heavy if example.is_heavy else if_small if example.rows < SMALL_TABLE else usual
    return importance * (LATER_ROUND if example.round else 1)


def _most_likely(features, examples, by_family):
    """The intercept, and the rise over each stretch, which is never negative."""
    regret = np.concatenate([regrets(example) for example in examples])
    sizes = np.array([1 + len(example.risks) for example in examples])
    starts = sizes.cumsum() - sizes
    is_candidate = np.isin(np.arange(sizes.sum()), starts, invert=True)
    importance = np.array([_importance(example, by_family) for example in examples])
    rightness = np.exp(-SHARPNESS * np.minimum(regret, 2))
    cost = 1 + COST * regret
    centre = np.r_[0, features[:, 1:].mean(0)]
    centred = features - centre

    def loss_and_gradient(rises):
        log_odds = np.zeros(len(regret))
        log_odds[is_candidate] = centred @ rises
        odds = np.exp(log_odds - np.maximum.reduceat(log_odds, starts).repeat(sizes))
        of_all, of_right = (np.add.reduceat(odds * factor, starts) for factor in (cost, rightness))
        pulls = odds * (cost * (importance / of_all).repeat(sizes) - rightness * (importance / of_right).repeat(sizes))
        loss = importance @ np.log(of_all / of_right) + RIDGE * rises[1:] @ rises[1:] / 2
        return loss, pulls[is_candidate] @ centred + RIDGE * np.r_[0, rises[1:]]

    bounds = [(None, None), *[(0, None)] * (len(centre) - 1)]
    options = {"maxiter": 2000, "ftol": 1e-10, "maxcor": 40}
    found = minimize(loss_and_gradient, np.zeros(len(centre)), jac=True, bounds=bounds, options=options)
    found.x[0] -= centre @ found.x
    return found


def source_of(prior, curves, link):
    option = " --link log" * (link == "log")
    lines = "".join(f'    "{name}": {curve},\n' for name, curve in curves.items())
    return (
        f'"""The weights of the evidence, as benchmarks/screen_weights.py{option} fits and writes them."""\n\n'
        f"PRIOR = {prior}  # the log odds of the average candidate of genuine rows\n\n"
        "# For each piece: some of its values, and what they add to the log odds. It is straight between them, and "
        "flat beyond.\n"
        f"CURVES: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {{\n{lines}}}\n"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--link", choices=list(WEIGHTS), default="identity")
    args = parser.parse_args()
    weights = WEIGHTS[args.link]
    examples = gathered(args.link)
    prior, curves = fitted(examples, args.link)
    source = source_of(prior, curves, args.link)
    print(f"{source}\n{len(examples):,} examples, {sum(len(each.risks) for each in examples):,} candidates")
    if args.write:
        Path(weights.__file__).write_text(source)
        return
    gaps = [np.subtract(points, weights.CURVES[name][1]) for name, (_, points) in curves.items()]
    gap = np.abs(np.concatenate([[prior - weights.PRIOR], *gaps])).max()
    print(f"The greatest difference from the product's weights is {gap:.2f}.")
    sys.exit(bool(gap > SAME_WITHIN))


if __name__ == "__main__":
    main()
