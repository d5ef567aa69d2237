"""What speaks for and against a candidate's being errors. Each piece is free of units, and most are logarithms.

docs/screen.md describes them. A change here needs new weights: benchmarks/screen_weights.py --write.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from robreg.design.matrix import FeatureMatrix
from robreg.estimators.screen.candidates import Candidate
from robreg.estimators.screen.sample import PilotedSample
from robreg.numerics.linalg import TINY, jittered, squared_row_norms
from robreg.numerics.scales import median
from robreg.types import Array

VALLEY = (0.25, 0.6)  # of the suspects' median distance
LONG_REACH = 2.2  # a tail that reaches beyond e^this scales has gaps by chance, and its valley lies farther in
DEEP_VALLEY = -1.0  # the logarithm of the rows in it over the suspects
UNCLEAN = 5.0  # log(1 + χ²) of noise that is plainly not Gaussian
LEAST_SPREAD = 0.3  # of the mean one, at any level
EXACT = 1e-3  # of the least variance that a refit can have
# Part of a real table may lie exactly on a plane. So an exact fit shows neither a clean line nor a great miss.
UNKNOWN_UNCLEANNESS = 3.0
UNKNOWN_MISS = 1.5

type Evidence = dict[str, float]


def of_distances(sample: PilotedSample, candidate: Candidate) -> Evidence:
    """From where the suspects lie in their own gauge."""
    shares = sample.shares
    suspects = candidate.suspects
    far = candidate.distances[suspects]
    mass = shares @ suspects
    return {
        "gap": _log(candidate.gap * candidate.leapers) - np.log(_heaviness(sample, candidate)),
        "valley": np.log((_mass_in_valley(sample, candidate, far) + 0.5) / (mass + 0.5)),
        "taper": _taper(sample, candidate, far),
        "count": np.log(len(far)),
        "share": mass / len(shares),
    }


def of_refit(sample: PilotedSample, refit: Refit, suspects: Array) -> Evidence:
    """From how the other rows fit, and how they predict the suspects."""
    misses = np.abs(refit.residuals[suspects])
    fitted = refit.fitted[suspects]
    response = refit.fitted + refit.residuals
    response_deviation = max(np.sqrt(refit.others @ np.square(response)), refit.deviation / 2)
    prediction_errors = refit.deviation * _spread_at(fitted, refit) * np.sqrt(1 + refit.leverages)
    possible_misses = np.hypot(misses, refit.deviation * np.sqrt(refit.leverages))  # a slope may be 0 by chance
    is_exact = refit.others @ np.square(refit.residuals) < EXACT * refit.deviation**2
    unclean, skew = (UNKNOWN_UNCLEANNESS, 0.0) if is_exact else _departure_from_a_clean_line(refit)
    return {
        "miss": UNKNOWN_MISS if is_exact else _log(median(misses / prediction_errors)),
        "surprise": _log(median(misses / (np.abs(fitted) + refit.deviation))),
        "extrapolation": _log(median(possible_misses / (np.abs(response[suspects]) + response_deviation))),
        "scatter": _log(_deviation(response[suspects]) / response_deviation) if len(misses) > 1 else 0.0,
        "heap": _largest_heap(sample, suspects) * min(refit.deviation / response_deviation, 1) ** 2,
        "sway": _log(refit.sway),
        "unclean": unclean,
        "skew": np.arcsinh(skew * np.sign(refit.residuals[suspects]).mean()),
        "signal": np.log(response_deviation / refit.deviation),
    }


def of_other_columns(sample: PilotedSample, candidate: Candidate, valley: float) -> Evidence:
    """An accident strikes a row whatever its other columns hold. A leaning is the suspects' mean of one trait. Errors
    may share one, as a cluster of bad leverage points does, so only what the strongest does not explain counts."""
    suspects = candidate.suspects
    shares = sample.shares * suspects
    leanings = sample.traits @ shares / shares.sum()
    own = candidate.gauge if sample.gauges[candidate.gauge].column is not None else 0
    leanings[own] = 0
    strongest = np.abs(leanings).argmax()
    correlations = sample.traits @ (sample.traits[strongest] * sample.shares) / len(shares)
    unexplained = np.minimum(np.abs(leanings), np.abs(leanings - correlations * leanings[strongest]))
    witnesses = np.count_nonzero(suspects) / (1 - shares.mean())
    traits = max(len(leanings) - 1, 1)
    graded = min(_deviation(np.log(candidate.distances[suspects])), 1)  # as along a bend
    graded *= min(np.exp((valley - DEEP_VALLEY) / 2), 1)  # which leaves no valley
    return {
        "leaning": np.log((unexplained @ unexplained * witnesses + 1) / traits),
        "gradient": _monopoly(np.sign(leanings[strongest]) * sample.traits[strongest], suspects) * graded,
        "grouping": max((_excess_of_fellows(labels, suspects) for labels in sample.labels), default=0.0),
    }


def with_tail(evidence: Evidence) -> Evidence:
    """Suspects that taper off from the others are part of their noise, which is then no clean line's."""
    unclean = evidence["unclean"]
    return evidence | {"unclean": unclean + evidence["taper"] ** 2 * max(UNCLEAN - unclean, 0)}


def _log(ratio: float) -> float:
    """Finite at zero."""
    return log(ratio + 0.01)


def _deviation(values: Array) -> float:
    """As np.std, without the checks that take most of its time on a few suspects."""
    centred = values - values.sum() / len(values)
    return sqrt(centred @ centred / len(values))


def _heaviness(sample: PilotedSample, candidate: Candidate) -> float:
    """The other rows' mean square over their squared mean size, which is π/2 for a Gaussian."""
    others = sample.shares * ~candidate.suspects
    floor = sample.gauges[candidate.gauge].floor
    sizes = np.abs(sample.offsets[candidate.gauge]).clip(min=floor)
    weighted = others * sizes
    return float((weighted @ sizes * others.sum() + TINY) / (weighted.sum() ** 2 + TINY))


def _taper(sample: PilotedSample, candidate: Candidate, far: Array) -> float:
    """1 for a tail that starts at the others' edge and thins out on one side only, as waiting times do: its excess has
    a deviation as large as its mean. Less if it is too long to have a mean. That of a predictor is not at stake."""
    if sample.gauges[candidate.gauge].column is not None:
        return 0.0
    offsets = sample.offsets[candidate.gauge]
    beyond = np.abs(offsets) > candidate.cut
    sides = np.sign(offsets[beyond])
    variation = min(_deviation(far) / (far.mean() - candidate.edge), 1)
    one_sidedness = max(abs(sides.mean()), _foretold(sides, sample.traits[1:, beyond]) * variation**2)
    hill_index = np.log(far / candidate.edge).mean()
    return float(one_sidedness * variation / max(hill_index, 1))


def _foretold(sides: Array, traits: Array) -> float:
    """How well one predictor tells the side that a row is on: a correlation, less two standard errors."""
    correlations = np.abs(traits @ sides) / np.sqrt(squared_row_norms(traits) * len(sides) + TINY)
    return float(correlations.max(initial=0) - 2 / np.sqrt(len(sides)))


def _largest_heap(sample: PilotedSample, suspects: Array) -> float:
    """The share of the table that is suspects with one and the same response, such as no hours worked."""
    return float(np.bincount(sample.heaps[suspects], sample.shares[suspects]).max() / len(suspects))


def _mass_in_valley(sample: PilotedSample, candidate: Candidate, far: Array) -> float:
    """A lattice is empty between its steps, so there the rows tied at the edge count instead."""
    distances = candidate.distances
    reach = np.log(candidate.edge / sample.gauges[candidate.gauge].scale)
    low, high = median(far) * np.power(VALLEY, max(reach / LONG_REACH, 1))
    on_edge = sample.shares @ (distances == candidate.edge) * candidate.edge / far.min()
    return float(max(sample.shares @ ((distances > low) & (distances < high)), on_edge))


def _spread_at(fitted: Array, refit: Refit) -> Array:
    """Over the mean spread, by the line through the others' |residuals| against their level."""
    sizes = np.abs(refit.residuals) * refit.others
    slope = sizes @ refit.fitted / (refit.others @ np.square(refit.fitted) + TINY)
    spread: Array = np.maximum(1 + slope * fitted / max(sizes.sum(), refit.deviation / 100), LEAST_SPREAD)
    return spread


def _departure_from_a_clean_line(refit: Refit) -> tuple[float, float]:
    """log(1 + χ²) for the others' skewness and kurtosis (Jarque and Bera), a trend in their spread, and a bend.
    And the z statistic of that skewness."""
    others = refit.others
    witnesses = np.count_nonzero(others)
    u = refit.residuals * (others > 0) / refit.deviation
    u -= others @ u
    u /= np.sqrt(others @ np.square(u)) + TINY
    squares = u * u
    skewness = others @ (squares * u)
    excess_kurtosis = others @ (squares * squares) - 3
    level = refit.fitted * (others > 0) / refit.deviation
    trend = _squared_correlation(np.abs(u), level, others)
    bend = _squared_correlation(u, level * level, others)
    chi_squared = witnesses * (skewness**2 / 6 + excess_kurtosis**2 / 24 + trend + bend)
    return float(np.log1p(chi_squared)), float(skewness * np.sqrt(witnesses / 6))


def _squared_correlation(a: Array, b: Array, shares: Array) -> float:
    a = a - shares @ a
    b = b - shares @ b
    return float((shares @ (a * b)) ** 2 / ((shares @ (a * a)) * (shares @ (b * b)) + 1e-12))


def _monopoly(trait: Array, suspects: Array) -> float:
    """The suspects' share of the rows that have as much of a trait as most of them. Few suspects show less."""
    at_the_end = trait >= np.sort(trait[suspects])[np.count_nonzero(suspects) // 4]
    return float(np.count_nonzero(at_the_end & suspects) / (np.count_nonzero(at_the_end) + 2))


def _excess_of_fellows(labels: Array, suspects: Array) -> float:
    """The share of suspects among the other rows of a suspect's group, beyond chance. Few suspects show less."""
    own = labels[suspects]
    fellows = np.bincount(labels)[own] - 1
    fellow_suspects = np.bincount(own)[own] - 1
    chance = (len(own) - 1) / (len(labels) - 1)
    excess = fellow_suspects / np.maximum(fellows, 1) - chance * (fellows > 0)
    return max(float(excess.sum()) / (len(own) + 2), 0.0)


# Least squares on the rows that are not suspects, and what it makes of those that are.


class Refit(NamedTuple):
    residuals: Array  # of every row
    fitted: Array  # less the others' mean
    others: Array  # each row's share of them; zero for a suspect
    deviation: float  # of the others' residuals
    leverages: Array  # of the suspects, among the others
    sway: float  # how far the suspects would move the fit, squared, in standard errors a column

    @classmethod
    def of(cls, sample: PilotedSample, suspects: Array, column: int | None) -> Refit:
        """It corrects the pilot, which so stands wherever the others say nothing. `column` is surely refitted."""
        rows = sample.rows
        x = sample.regressors or _regressors(sample, column)
        w = sample.shares * ~suspects
        white = x.gram(w).whitener
        r = sample.residuals - x.times(white @ (x.total(w * sample.residuals) @ white))
        others = w / w.sum()
        witnesses = int(np.count_nonzero(w))
        free_share = max(witnesses - white.shape[1] - 2, 0.5) / witnesses  # as Student's t widens with few rows
        deviation = max(float(np.sqrt(others @ np.square(r) / free_share)), sample.least_noise)
        mean = others @ rows.at_weight(rows.y) / rows.at_weight(others).sum()

        z = x.take(np.flatnonzero(suspects)).dense() @ white
        weighted = z.T * sample.shares[suspects]
        shift = np.linalg.solve(jittered(np.eye(len(weighted)) + weighted @ z), weighted @ r[suspects]) / deviation
        fitted = rows.scaled(rows.y - mean) - r
        sway = float(shift @ shift) / x.width
        if deviation == sample.least_noise:  # otherwise a sample may have missed most of a long tail's variance
            sway *= sample.stands_for
        return cls(r, fitted, others, deviation, squared_row_norms(z), sway)


def _regressors(sample: PilotedSample, column: int | None) -> FeatureMatrix:
    """With many columns, only the pilot's level and slope are fitted again."""
    rows = sample.rows
    columns = [rows.scaled_ones, rows.scaled_y - sample.residuals]
    if column is not None:
        columns.append(rows.moves(sample.problem.coordinates.unit_vector(column)))
    return FeatureMatrix(np.array(columns).T)
