"""Finite populations to draw regression problems from. The best linear predictor of each is known exactly."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

POPULATION = 200_000


def gaussian(rng, n, p):
    return rng.standard_normal((n, p))


def correlated(rng, n, p):
    return 0.9 * rng.standard_normal((n, 1)) + 0.44 * rng.standard_normal((n, p))


def dummies(rng, n, p):
    """Two measurements, then indicators that hold for 40% down to 5% of the rows."""
    return np.c_[gaussian(rng, n, 2), rng.random((n, p - 2)) < np.geomspace(0.4, 0.05, p - 2)]


def signal(x):
    return 3 + x @ np.cos(np.arange(x.shape[1]))


def additive(noise):
    return lambda rng, x: signal(x) + noise(rng, len(x))


def rate(x):
    return np.exp(0.4 * x[:, 0] - 0.3 * x[:, -1])


NORMAL = additive(lambda rng, n: rng.standard_normal(n))
LOGNORMAL = additive(lambda rng, n: rng.lognormal(0, 1.2, n))


def insured(rng, x):
    return (rng.random(len(x)) < 0.15) * rate(x) * rng.gamma(1.5, 100, len(x))


def errors(share, y=None, x0=None):
    """Spoils a share of the rows: y(rng, values) replaces their responses, x0(rng, values) their first predictor."""

    def spoil(rng, xs, ys):
        rows = rng.permutation(len(ys))[: max(1, round(share * len(ys)))]
        if y:
            ys[rows] = y(rng, ys[rows])
        if x0:
            xs[rows, 0] = x0(rng, xs[rows, 0])

    return spoil


@dataclass(frozen=True)
class Scenario:
    family: str
    response: Callable
    predictors: Callable = gaussian
    spoil: Callable | None = None


SCENARIOS = {
    "normal": Scenario("clean", NORMAL),
    "uniform": Scenario("clean", additive(lambda rng, n: rng.uniform(-1, 1, n)), correlated),
    "curved": Scenario("clean", lambda rng, x: np.abs(x[:, 0]) + np.sin(2 * x[:, 1]) + rng.normal(0, 0.3, len(x))),
    "binary": Scenario("clean", lambda rng, x: 1.0 * (x[:, 0] + rng.logistic(size=len(x)) > 1.5)),
    "laplace": Scenario("heavy", additive(lambda rng, n: rng.laplace(size=n))),
    "student 2.5": Scenario("heavy", additive(lambda rng, n: rng.standard_t(2.5, n)), dummies),
    "two scales": Scenario("heavy", additive(lambda rng, n: rng.normal(0, np.where(rng.random(n) < 0.15, 8, 1)))),
    "fanning": Scenario("heavy", lambda rng, x: signal(x) + rng.standard_t(4, len(x)) * np.exp(0.6 * x[:, 0])),
    "lognormal": Scenario("skewed", LOGNORMAL, correlated),
    "left tail": Scenario("skewed", additive(lambda rng, n: -rng.weibull(0.6, n)), dummies),
    "exponential": Scenario("skewed", additive(lambda rng, n: rng.exponential(size=n))),
    "costs": Scenario("skewed", lambda rng, x: rate(x) * rng.lognormal(0, 1, len(x)), dummies),
    "noisy level": Scenario(
        "skewed", lambda rng, x: signal(x) + rng.lognormal(0, 0.8, len(x)) * (1 + 30 * x[:, -1]), dummies
    ),
    "delays": Scenario(
        "skewed", additive(lambda rng, n: rng.standard_normal(n) + (rng.random(n) < 0.2) * rng.exponential(6, n))
    ),
    "counts": Scenario("skewed", lambda rng, x: rng.poisson(rate(x) * rng.gamma(1, 1.5, len(x)))),
    "85% zero": Scenario("skewed", insured),
    "40% zero": Scenario("skewed", lambda rng, x: (rng.random(len(x)) < 0.6) * rate(x) * rng.gamma(3, 1, len(x))),
    "one typo": Scenario("corrupted", NORMAL, spoil=errors(0, y=lambda rng, y: y + 60)),
    "scattered 8%": Scenario(
        "corrupted", NORMAL, dummies, errors(0.08, y=lambda rng, y: y + 10 ** rng.uniform(0.9, 3.5, len(y)))
    ),
    "garbage 15%": Scenario("corrupted", NORMAL, spoil=errors(0.15, y=lambda rng, y: rng.uniform(0, 80, len(y)))),
    "units in x 3%": Scenario("corrupted", NORMAL, spoil=errors(0.03, x0=lambda rng, x: 1000 * x)),
    "near x 8%": Scenario("corrupted", NORMAL, correlated, errors(0.08, x0=lambda rng, x: x + 12)),
    "code in x 20%": Scenario("corrupted", NORMAL, correlated, errors(0.2, x0=lambda rng, x: -999)),
    "heavy, shift 5%": Scenario(
        "corrupted", additive(lambda rng, n: rng.standard_t(3, n)), spoil=errors(0.05, y=lambda rng, y: y + 100)
    ),
    "skewed, typos 2%": Scenario("corrupted", LOGNORMAL, spoil=errors(0.02, y=lambda rng, y: 1000 * y)),
    "zeros, code in x": Scenario("corrupted", insured, spoil=errors(0.02, x0=lambda rng, x: -999)),
    "near shift 10%": Scenario("corrupted", NORMAL, spoil=errors(0.1, y=lambda rng, y: y - 7)),
    "far shift 35%": Scenario("corrupted", NORMAL, spoil=errors(0.35, y=lambda rng, y: y + 40)),
    "code 25%": Scenario("corrupted", NORMAL, spoil=errors(0.25, y=lambda rng, y: 9999)),
    "near x 20%": Scenario("corrupted", NORMAL, correlated, errors(0.2, x0=lambda rng, x: x + 12)),
}


@cache
def population(name, p):
    """x, y, the best coefficients (intercept first), and the Gram matrix that measures a distance from them."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    x = SCENARIOS[name].predictors(rng, POPULATION, p)
    y = SCENARIOS[name].response(rng, x).astype(float)
    phi = np.c_[np.ones(len(y)), x]
    return x, y, np.linalg.lstsq(phi, y)[0], phi.T @ phi / len(y)


def draw(name, n, p, repetition):
    """n rows of the population, spoilt as the scenario says."""
    x, y, _, _ = population(name, p)
    rng = np.random.default_rng([zlib.crc32(name.encode()), n, repetition])
    rows = rng.integers(len(y), size=n)
    x, y = x[rows], y[rows]
    if SCENARIOS[name].spoil:
        SCENARIOS[name].spoil(rng, x, y)
    return x, y


def excess_risk(name, p, coefficients):
    _, _, best, gram = population(name, p)
    return (coefficients - best) @ gram @ (coefficients - best)
