"""Measures how often the 90% intervals of `robreg total` hold, on skewed costs.

    python benchmarks/totals.py [--repetitions N]

Each repetition fits the default to one portfolio, and adds up another: all of it, and its smallest segment.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import robreg

CONFIDENCE = 0.9
ROWS_PER_BROKER = 25


class Scenario(NamedTuple):
    training_rows: int
    new_rows: int
    severity: float = 1.0  # the standard deviation of a claim's logarithm
    link: str = "log"
    broker: float = 0.0  # that of the logarithm of an effect that a cluster shares


SCENARIOS = {
    "2,000 policies, then 600": Scenario(2000, 600),
    "The same, additive": Scenario(2000, 600, link="identity"),
    "The same, heavier claims": Scenario(2000, 600, severity=1.6),
    "The same, in clusters": Scenario(2000, 600, broker=0.6),
    "300, then 3,000": Scenario(300, 3000),
    "20,000, then 100": Scenario(20_000, 100),
    "20,000, then 20,000": Scenario(20_000, 20_000),
}


def portfolio(rng, rows, scenario):
    """A Poisson number of lognormal claims for each policy. And their expected cost."""
    age, years = rng.standard_normal(rows), rng.uniform(0.1, 2, rows)
    zone = rng.choice(["north", "south", "city"], rows, p=[0.5, 0.3, 0.2])
    broker = np.arange(rows) // ROWS_PER_BROKER
    expected = years * np.exp(-1 + 0.3 * age + 0.5 * (zone == "city"))
    claims = rng.poisson(expected * rng.lognormal(-(scenario.broker**2) / 2, scenario.broker, rows)[broker])
    sizes = 400 * rng.lognormal(-(scenario.severity**2) / 2, scenario.severity, claims.sum())
    cost = np.bincount(np.arange(rows).repeat(claims), sizes, rows)
    return {"age": age, "zone": zone, "years": years, "broker": broker, "cost": cost}, 400 * expected


def trial(scenario, seed):
    """Whether the intervals hold: of the expected total and the one seen, overall and in the segment."""
    rng = np.random.default_rng(seed)
    training, _ = portfolio(rng, scenario.training_rows, scenario)
    new, expected = portfolio(rng, scenario.new_rows, scenario)
    options = {"formula": "cost ~ age + zone", "link": "log", "exposure": "years"}
    if scenario.link == "identity":
        options = {"formula": "cost ~ age + zone + years"}
    model = robreg.fit(training, **options, cluster="broker" if scenario.broker else None)
    found = robreg.total(model, new, by="zone", confidence=CONFIDENCE)
    holds = []
    for own, rows in ((found, ...), (found["segments"][0], new["zone"] == "city")):
        holds.append(own["mean_lower"] <= expected[rows].sum() <= own["mean_upper"])
        holds.append(own["lower"] <= new["cost"][rows].sum() <= own["upper"])
    return holds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repetitions", type=int, default=400)
    seeds = range(parser.parse_args().repetitions)
    print("| Portfolios | Expected | Seen | Segment, expected | Segment, seen |\n" + "| --- " * 5 + "|")
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        for name, scenario in SCENARIOS.items():
            shares = np.mean([*pool.map(partial(trial, scenario), seeds, chunksize=10)], axis=0)
            print(f"| {name} |", " | ".join(f"{share:.0%}" for share in shares), "|", flush=True)


if __name__ == "__main__":
    main()
