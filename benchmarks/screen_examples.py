"""The screen's candidates in thousands of samples, each with what setting it aside would do to the excess risk."""

import zlib
from dataclasses import replace
from typing import NamedTuple

import accidents
import numpy as np
import problems
from accidents import spoilt
from problems import log_uniform, with_intercept

from robreg.design.block import Block
from robreg.design.conditioning import centre_and_spread
from robreg.design.problem import Columns, in_memory
from robreg.estimators.screen import MOST_SHARE
from robreg.estimators.screen.sample import PilotedSample, mm_pilot
from robreg.estimators.screen.score import scored

SIMULATIONS = {"identity": 2100, "log": 900}
ROUNDS = 3  # after a candidate of errors is set aside, the rest of the sample is an example too
MOSTLY = 0.7
ROWS_PER_COLUMN = 6
TEXTBOOK_SIZES = ((12, 60), (18, 300), (40, 300), (100, 8000))
TINY_SIZES = (4, 20)
SMALL_SIZES = (18, 70)
GENUINE_SIZES = (20, 3000)
OWN_SIZES = {problems.standards: (15, 80), problems.panel: (200, 3000)}
HEAVY_KURTOSIS = 20


class Example(NamedTuple):
    """A choice among candidates. Risks are over that which least squares can expect on clean rows."""

    source: str  # a table, or a simulation
    is_heavy: bool  # whether the population's residuals have heavy tails
    family: str
    rows: int
    round: int
    risk: float  # with no candidate set aside
    evidence: list[dict[str, float]]
    risks: list[float]  # without each candidate
    purities: list[float]  # the share of errors in each


def examples(source, link="identity"):
    """`source` is the name of an R table, or the number of a simulation."""
    rng = np.random.default_rng(zlib.crc32(str(source).encode()))
    if isinstance(source, str):
        found = problems.of_r_table(source)
        samples = _real_samples(rng, found if link == "identity" else never_negative(found))
    else:
        samples = (_simulated_samples if link == "identity" else _multiplicative_samples)(rng, source)
    return [example for sample in samples for example in _rounds(rng, str(source), *sample)]


def _drawn(rng, problem, least, most):
    """Without replacement, and from a large table at most a third."""
    rows, p = problem.x.shape
    n = max(min(int(log_uniform(rng, least, most)), rows if least < 50 else max(rows // 3, 100)), ROWS_PER_COLUMN * p)
    chosen = rng.permutation(rows)[:n]
    return problem.x[chosen], problem.y[chosen]


def _genuine(family, problem, x, y):
    return family, problem, x, y, np.zeros(len(y), bool)


def _gross(rng, problem, x, y):
    kind = rng.choice(accidents.GROSS)
    share = log_uniform(rng, 0.003, 0.38 if kind in accidents.CODES else 0.1)
    x, y, wrong = spoilt(rng, problem, x, y, kind, share)
    if rng.random() < 0.1:
        x, y, more = spoilt(rng, problem, x, y, rng.choice(accidents.CODES), log_uniform(rng, 0.003, 0.04))
        wrong |= more
    return "gross", problem, x, y, wrong


def never_negative(found):
    return [problems.Multiplicative.like(each) for each in found if each.y.min() >= 0]


def _multiplicative_samples(rng, number):
    """Every other one has an exposure. The rest are of the additive laws, moved up if need be."""
    genuine = problems.events(rng)
    if number % 2:
        additive = problems.simulated(rng, problems.GENUINE[number // 2 % len(problems.GENUINE)])
        genuine = problems.Multiplicative.like(replace(additive, y=additive.y - min(additive.y.min(), 0)))
    for sizes in (SMALL_SIZES, *[GENUINE_SIZES] * 3):
        x, y = _first(rng, genuine, *sizes)
        yield _genuine("simulated", genuine, x, y)
        yield _gross(rng, genuine, x, y)
    line = problems.simulated(rng, problems.clean)
    curve = problems.Multiplicative.like(replace(line, y=np.exp(line.y / line.y.std() * rng.uniform(0.1, 1))))
    x, y = _first(rng, curve, *GENUINE_SIZES)
    yield _genuine("lines", curve, x, y)
    yield "textbook", curve, *spoilt(rng, curve, x, y, rng.choice(accidents.TEXTBOOK), log_uniform(rng, 0.02, 0.3))


def _real_samples(rng, found):
    for problem in found:
        for turn, slip in enumerate(accidents.SLIPS):
            x, y = _drawn(rng, problem, 80, 1500) if turn else _drawn(rng, problem, 30, 5000)
            yield _genuine("real", problem, x, y)
            if len(problem.y) >= 200:
                yield _genuine("real", problem, *_drawn(rng, problem, 80, 1500))
            yield "slips", problem, *spoilt(rng, problem, x, y, slip, max(rng.uniform(0.015, 0.12), 2 / len(y)))
            yield _gross(rng, problem, x, y)
        x, y = _drawn(rng, problem, *SMALL_SIZES)
        yield _genuine("real", problem, x, y)
        yield "slips", problem, *spoilt(rng, problem, x, y, rng.choice(accidents.TEXTBOOK), rng.uniform(0.03, 0.2))


def _simulated_samples(rng, number):
    line = problems.simulated(rng, problems.clean)
    law = problems.GENUINE[number % len(problems.GENUINE)]
    genuine = problems.simulated(rng, law)
    for sizes in TEXTBOOK_SIZES:
        kind = rng.choice(accidents.TEXTBOOK)
        share = rng.uniform(0.2, 0.37) if rng.random() < 0.25 else log_uniform(rng, 0.02, 0.24)
        yield "textbook", line, *spoilt(rng, line, *_first(rng, line, *sizes), kind, share)
        for each in (sizes, GENUINE_SIZES):
            x, y = _first(rng, genuine, *OWN_SIZES.get(law, each))
            yield _genuine("lines" if law in problems.LINES else "simulated", genuine, x, y)
        if genuine.kurtosis > HEAVY_KURTOSIS or sizes == TEXTBOOK_SIZES[-1]:
            yield _gross(rng, genuine, x, y)
    yield _genuine("lines", line, *_first(rng, line, *TINY_SIZES))
    if number % 4 == 0:
        exact = problems.simulated(rng, problems.nearly_exact)
        x, y = _first(rng, exact, 20, 8000)
        kind, share = rng.choice(accidents.TYPOS), log_uniform(rng, 0.0003, 0.13)
        yield "gross", exact, *spoilt(rng, exact, x, y, kind, share, log_uniform(rng, 0.02, 1))


def _first(rng, problem, least, most):
    """A run of rows, which keeps the balance of a designed experiment."""
    n = max(int(log_uniform(rng, least, most)), 3 * problem.x.shape[1] + 2)
    start = rng.integers(len(problem.y) - n)
    return problem.x[start : start + n], problem.y[start : start + n]


def _design(x, y):
    """As a fit prepares it."""
    phi = with_intercept(x[:, np.ptp(x, axis=0) > 0])
    centre, spread = centre_and_spread(phi, intercept=True)
    y_centre, y_spread = centre_and_spread(np.c_[np.ones(len(y)), y], intercept=True)
    values = np.array([len(np.unique(column)) for column in phi.T])
    columns = Columns(*(tuple(np.flatnonzero(chosen).tolist()) for chosen in (values == 2, values > 2)))
    block = Block.of((phi - centre) / spread, (y - y_centre[1]) / y_spread[1])
    return replace(in_memory(block, zero_tolerance=1e-11), columns=columns), block


def _rounds(rng, source, family, problem, x, y, wrong):
    usual_risk = problem.usual_risk(len(y)) + 1e-20
    least = (1 - MOST_SHARE) * len(y)

    def risk(kept):
        return problem.excess_risk(problem.fitted(x[kept], y[kept])) / usual_risk

    for turn in range(ROUNDS):
        if not np.ptp(y):
            return
        design, block = _design(x, y)
        sample = PilotedSample.of(design, mm_pilot(design))
        if not (found := list(scored(sample, len(y) - least))):
            return
        windows = [each.candidate.window(sample) for each in found]
        kept = [window.holds(window.values(block)) for window in windows]
        risks = {mask.tobytes(): mask for mask in kept}
        risks = {key: risk(mask) for key, mask in risks.items()}
        purities = [wrong[~mask].mean() if not mask.all() else 0 for mask in kept]
        evidence = [each.evidence for each in found]
        without = [risks[mask.tobytes()] for mask in kept]
        is_heavy = problem.kurtosis > HEAVY_KURTOSIS
        yield Example(source, is_heavy, family, len(y), turn, risk(...), evidence, without, purities)
        if not (errors := [k for k, purity in enumerate(purities) if purity > MOSTLY]):
            return
        chosen = max(errors, key=lambda k: evidence[k]["gap"]) if rng.random() < MOSTLY else rng.choice(errors)
        x, y, wrong = x[kept[chosen]], y[kept[chosen]], wrong[kept[chosen]]
