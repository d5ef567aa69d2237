"""How often the default method's 5% tests reject a true hypothesis, and its 95% intervals hold the true value.

    python benchmarks/error_rates.py [--fits N] [--rows N ...] [--method NAME]

y = 1 + a + b + noise, beside a category of four levels that has no effect. The noise is a lognormal less its mean.
"""

import argparse

import numpy as np

import robreg

LEVEL = 0.05
TRUTH = {"intercept": 1, "a": 1, "b": 1}
HYPOTHESES = ["group", "2*a - b = 1"]
GROSS_SHARE = 0.02
GROSS_VALUE = 1000


def sample(rng, rows, gross):
    a, b = rng.standard_normal((2, rows))
    y = 1 + a + b + rng.lognormal(size=rows) - np.exp(0.5)
    if gross:
        y[: round(GROSS_SHARE * rows)] = GROSS_VALUE
    return {"a": a, "b": b, "group": rng.choice(list("pqrs"), rows).tolist(), "y": y}


def outcomes(model):
    """Whether each hypothesis is rejected, then whether each interval covers."""
    rejected = [test["p_value"] < LEVEL for test in robreg.test(model, *HYPOTHESES)["tests"]]
    found = {coefficient["term"]: coefficient for coefficient in model.to_dict()["coefficients"]}
    return rejected + [found[term]["ci_low"] <= value <= found[term]["ci_high"] for term, value in TRUTH.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=2000)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 500])
    parser.add_argument("--method", default="truncated")
    args = parser.parse_args()
    print("| Rows | Gross errors |", " | ".join([*HYPOTHESES, *TRUTH]), "|")
    for rows in args.rows:
        for gross in (False, True):
            rng = np.random.default_rng([rows, gross])
            models = (robreg.fit(sample(rng, rows, gross), "y", args.method) for _ in range(args.fits))
            rates = " | ".join(f"{rate:.1%}" for rate in np.mean([outcomes(model) for model in models], axis=0))
            print(f"| {rows} | {GROSS_SHARE * gross:.0%} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
