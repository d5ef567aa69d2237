"""What speaks for and against a candidate's being errors. Each piece is free of units, and most are logarithms.

docs/screen.md describes them. A change here needs new weights: benchmarks/screen_weights.py --write.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from robreg.design.matrix import FeatureMatrix
from robreg.estimators.screen.candidates import Candidate, RowSets
from robreg.estimators.screen.sample import Gauge, PilotedSample
from robreg.numerics.gram import StackedGram, whiteners_of
from robreg.numerics.linalg import TINY, squared_row_norms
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

type Evidence = dict[str, Any]  # each piece is a number, or has one for each of several candidates


def of_distances(sample: PilotedSample, candidates: Sequence[Candidate]) -> Evidence:
    """From where the suspects lie in their own gauge."""
    cuts = _Cuts.of(sample, candidates)
    shares, suspects = sample.shares, cuts.suspects
    mass = suspects.masks @ shares
    gaps = np.array([each.gap * each.leapers for each in candidates])
    return {
        "gap": _log(gaps) - np.log(_heaviness(sample, cuts)),
        "valley": np.log((_mass_in_valley(sample, cuts) + 0.5) / (mass + 0.5)),
        "taper": _taper(sample, cuts),
        "count": np.log(suspects.sizes),
        "share": mass / len(shares),
    }


def of_refit(sample: PilotedSample, refit: Refit, suspects: RowSets) -> Evidence:
    """From how the other rows fit, and how they predict the suspects."""
    deviation = refit.deviation[:, None]
    misses = np.abs(suspects.pick(refit.residuals))
    fitted = suspects.pick(refit.fitted)
    response = refit.fitted + refit.residuals
    response_deviation = np.maximum(np.sqrt(refit.mean(np.square(response))), refit.deviation / 2)
    response = suspects.pick(response)
    prediction_errors = deviation * _spread_at(fitted, refit) * np.sqrt(1 + refit.leverages)
    possible_misses = np.hypot(misses, deviation * np.sqrt(refit.leverages))  # a slope may be 0 by chance
    is_exact = refit.mean(np.square(refit.residuals)) < EXACT * refit.deviation**2
    others_misses = (np.abs(refit.residuals) * ~suspects.masks) @ sample.shares + refit.deviation
    unclean, skew = _departure_from_a_clean_line(refit)
    return {
        "miss": np.where(is_exact, UNKNOWN_MISS, _log(suspects.median(misses / prediction_errors))),
        "surprise": _log(suspects.median(misses / (np.abs(fitted) + deviation))),
        "extrapolation": _log(suspects.median(possible_misses / (np.abs(response) + response_deviation[:, None]))),
        "scatter": _log(suspects.deviation(response) / response_deviation) * (suspects.sizes > 1),
        "heap": _largest_heap(sample, suspects) * np.minimum(refit.deviation / response_deviation, 1) ** 2,
        "sway": _log(refit.sway),
        "unclean": np.where(is_exact, UNKNOWN_UNCLEANNESS, unclean),
        "skew": np.arcsinh(skew * suspects.mean(np.sign(suspects.pick(refit.residuals)))) * ~is_exact,
        "heft": _log(suspects.members * misses @ suspects.pick(sample.shares) / others_misses),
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
    graded = min(np.log(candidate.distances[suspects]).std(), 1)  # as along a bend
    graded *= min(np.exp((valley - DEEP_VALLEY) / 2), 1)  # which leaves no valley
    return {
        "leaning": np.log((unexplained @ unexplained * witnesses + 1) / traits),
        "gradient": _monopoly(np.sign(leanings[strongest]) * sample.traits[strongest], suspects) * graded,
        "grouping": max((_excess_of_fellows(labels, suspects) for labels in sample.labels), default=0.0),
    }


def with_tail(evidence: Evidence) -> Evidence:
    """Suspects that taper off from the others are part of their noise, which is then no clean line's."""
    unclean = evidence["unclean"]
    return evidence | {"unclean": unclean + evidence["taper"] ** 2 * np.maximum(UNCLEAN - unclean, 0)}


def _log(ratio: Array) -> Array:
    """Finite at zero."""
    return np.asarray(np.log(ratio + 0.01))


class _Cuts(NamedTuple):
    """Several candidates, each in its own gauge. Every array has a row for each."""

    offsets: Array
    distances: Array
    gauges: list[Gauge]
    edges: Array
    cuts: Array
    suspects: RowSets
    far: Array  # the suspects' distances

    @classmethod
    def of(cls, sample: PilotedSample, candidates: Sequence[Candidate]) -> _Cuts:
        gauges = [each.gauge for each in candidates]
        distances = np.array([each.distances for each in candidates])
        edges, cuts = np.array([(each.edge, each.cut) for each in candidates]).T[..., None]
        suspects = RowSets(distances > cuts)
        far = np.maximum(suspects.pick(distances), edges)
        return cls(sample.offsets[gauges], distances, [sample.gauges[k] for k in gauges], edges, cuts, suspects, far)


def _heaviness(sample: PilotedSample, cuts: _Cuts) -> Array:
    """The other rows' mean square over their squared mean size, which is π/2 for a Gaussian."""
    others = sample.shares * ~cuts.suspects.masks
    sizes = np.maximum(np.abs(cuts.offsets), [[gauge.floor] for gauge in cuts.gauges])
    weighted = others * sizes
    return np.asarray((np.vecdot(weighted, sizes) * others.sum(1) + TINY) / (weighted.sum(1) ** 2 + TINY))


def _taper(sample: PilotedSample, cuts: _Cuts) -> Array:
    """1 for a tail that starts at the others' edge and thins out on one side only, as waiting times do: its excess has
    a deviation as large as its mean. Less if it is too long to have a mean. That of a predictor is not at stake."""
    suspects, far = cuts.suspects, cuts.far
    beyond = RowSets(np.abs(cuts.offsets) > cuts.cuts)
    sides = np.sign(beyond.pick(cuts.offsets)) * beyond.members
    variation = np.minimum(suspects.deviation(far) / suspects.mean(far - cuts.edges), 1)
    one_sidedness = np.maximum(abs(beyond.mean(sides)), _foretold(sides, beyond.pick(sample.traits[1:])) * variation**2)
    hill_index = suspects.mean(np.log(far / cuts.edges))
    is_at_stake = [gauge.column is None for gauge in cuts.gauges]
    return np.asarray(one_sidedness * variation / np.maximum(hill_index, 1) * is_at_stake)


def _foretold(sides: Array, traits: Array) -> Array:
    """How well one predictor tells the side (±1, or 0) that a row is on: a correlation, less two standard errors."""
    counts = np.count_nonzero(sides, axis=1)
    correlations = np.abs(traits @ sides.T) / np.sqrt(np.square(traits) @ np.abs(sides.T) * counts + TINY)
    return np.asarray(correlations.max(0, initial=0) - 2 / np.sqrt(counts))


def _largest_heap(sample: PilotedSample, suspects: RowSets) -> Array:
    """The share of the table that is suspects with one and the same response, such as no hours worked."""
    _, heaps = np.unique(suspects.pick(sample.rows.y), return_inverse=True)
    shares = suspects.members * suspects.pick(sample.shares)
    return np.array([np.bincount(heaps, each).max() / len(sample.shares) for each in shares])


def _mass_in_valley(sample: PilotedSample, cuts: _Cuts) -> Array:
    """A lattice is empty between its steps, so there the rows tied at the edge count instead."""
    distances, edges = cuts.distances, cuts.edges
    reach = np.log(edges / [[gauge.scale] for gauge in cuts.gauges])
    middle = cuts.suspects.median(cuts.far)[:, None]
    low, high = (middle * end ** np.maximum(reach / LONG_REACH, 1) for end in VALLEY)
    nearest = cuts.far.min(1, where=cuts.suspects.members, initial=np.inf)
    on_edge = (distances == edges) @ sample.shares * edges[:, 0] / nearest
    return np.asarray(np.maximum(((distances > low) & (distances < high)) @ sample.shares, on_edge))


def _spread_at(fitted: Array, refit: Refit) -> Array:
    """Over the mean spread, by the line through the others' |residuals| against their level."""
    sizes = np.abs(refit.residuals) * refit.others
    slope = np.vecdot(sizes, refit.fitted) / (refit.mean(np.square(refit.fitted)) + TINY)
    growth = slope / np.maximum(sizes.sum(1), refit.deviation / 100)
    return np.asarray(np.maximum(1 + growth[:, None] * fitted, LEAST_SPREAD))


def _departure_from_a_clean_line(refit: Refit) -> tuple[Array, Array]:
    """log(1 + χ²) for the others' skewness and kurtosis (Jarque and Bera), a trend in their spread, and a bend.
    And the z statistic of that skewness."""

    def centred(values: Array) -> Array:
        return np.asarray(values - refit.mean(values)[:, None])

    def squared_correlation(a: Array, b: Array) -> Array:
        return np.asarray(refit.mean(a * b) ** 2 / (refit.mean(a * a) * refit.mean(b * b) + 1e-12))

    unit = (refit.others > 0) / refit.deviation[:, None]
    u = centred(refit.residuals * unit)
    u /= np.sqrt(refit.mean(np.square(u)))[:, None] + TINY
    squares = u * u
    skewness = refit.mean(squares * u)
    excess_kurtosis = refit.mean(squares * squares) - 3
    level = refit.fitted * unit
    trend = squared_correlation(centred(np.abs(u)), centred(level))
    bend = squared_correlation(u, centred(level * level))
    chi_squared = refit.witnesses * (skewness**2 / 6 + excess_kurtosis**2 / 24 + trend + bend)
    return np.log1p(chi_squared), skewness * np.sqrt(refit.witnesses / 6)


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
    """Every array has a row, or a number, for each set of suspects."""

    residuals: Array  # of every row
    fitted: Array  # less the others' mean
    others: Array  # each row's share of them; zero for a suspect
    witnesses: Array  # how many they are
    deviation: Array  # of the others' residuals
    leverages: Array  # of the suspects, among the others
    sway: Array  # how far the suspects would move the fit, squared, in standard errors a column

    @classmethod
    def of(cls, sample: PilotedSample, suspects: RowSets, column: int | None) -> Refit:
        """It corrects the pilot, which so stands wherever the others say nothing. `column` is surely refitted."""
        rows = sample.rows
        x = sample.regressors or _regressors(sample, column)
        w = sample.shares * ~suspects.masks
        picked = x.take(suspects.rows).dense()
        of_all_sets = x.gram(sample.shares * ~suspects.masks.any(0)).matrix
        white = whiteners_of(of_all_sets + (picked.T * suspects.pick(w)[:, None]) @ picked)
        r = sample.residuals - x.times(np.matvec(white, np.vecmat(x.total(w * sample.residuals), white)))
        others = w / w.sum(1, keepdims=True)
        witnesses = len(rows.y) - suspects.sizes
        rank = np.count_nonzero(white.any(1), axis=1)
        free_share = np.maximum(witnesses - rank - 2, 0.5) / witnesses  # as Student's t widens with few rows
        deviation = np.maximum(np.sqrt(np.vecdot(others, np.square(r)) / free_share), sample.least_noise)
        mean = others @ rows.at_weight(rows.y) / rows.at_weight(others).sum(1)
        fitted = rows.scaled(rows.y - mean[:, None]) - r

        z = white.mT @ picked.T
        weighted = z * (suspects.pick(sample.shares) * suspects.members)[:, None]
        shift = StackedGram(np.eye(x.width) + weighted @ z.mT).solve(np.matvec(weighted, suspects.pick(r)))
        sway = squared_row_norms(shift / deviation[:, None]) / x.width
        sway[deviation == sample.least_noise] *= sample.stands_for  # else a sample may lack a long tail's variance
        return cls(r, fitted, others, witnesses, deviation, np.square(z).sum(1), sway)

    def mean(self, values: Array) -> Array:
        """Over the others."""
        return np.asarray(np.vecdot(self.others, values))


def _regressors(sample: PilotedSample, column: int | None) -> FeatureMatrix:
    """With many columns, only the pilot's level and slope are fitted again."""
    rows = sample.rows
    columns = [rows.scaled_ones, rows.scaled_y - sample.residuals]
    if column is not None:
        columns.append(rows.moves(sample.problem.coordinates.unit_vector(column)))
    return FeatureMatrix(np.array(columns).T)
