"""One probability for each candidate, from pieces of evidence that add up to its log odds."""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import exp, inf, tanh

import numpy as np

from robreg.estimators.screen import evidence, weights
from robreg.estimators.screen.candidates import Candidate, candidates
from robreg.estimators.screen.evidence import Evidence, Refit
from robreg.estimators.screen.sample import PilotedSample

REASONS = {  # what each piece says when it speaks for errors
    "gap": "there is a clear gap to the other rows",
    "valley": "hardly any row lies in between",
    "taper": "they do not thin out from the other rows like a tail",
    "count": "several rows agree on that",
    "share": "that is rare in the table",
    "miss": "the other rows' noise reaches nowhere near that",
    "surprise": "the other rows predict nothing like it",
    "extrapolation": "the other rows predict a far more extreme response there",
    "scatter": "their responses are spread unlike those of any tail",
    "heap": "that is no common value of the response",
    "sway": "that alone would move the fit far",
    "unclean": "the other rows form a clean line",
    "skew": "the other rows have no long tail on that side",
    "signal": "the other rows follow the fit closely",
    "leaning": "no other column explains that",
    "gradient": "that does not grow along another column",
    "grouping": "no group explains that",
}


@dataclass(frozen=True)
class Scored:
    candidate: Candidate
    evidence: Evidence

    @cached_property
    def points(self) -> dict[str, float]:
        """What the prior and each piece add to the log odds."""
        pieces = {name: _points(name, self.evidence[name]) for name in weights.CURVES}
        return {"prior": weights.PRIOR} | pieces

    @property
    def sway(self) -> float:
        return exp(self.evidence["sway"])

    @cached_property
    def log_odds(self) -> float:
        return sum(self.points.values())

    @property
    def probability(self) -> float:
        return (1 + tanh(self.log_odds / 2)) / 2


def strongest_reason(points: dict[str, float]) -> str:
    """In plain words."""
    return REASONS[max(REASONS, key=points.__getitem__)]


def scored(sample: PilotedSample, most: float, least_log_odds: float = -inf) -> Iterator[Scored]:
    """The candidates that hold at most `most` of the counts, less any that cannot reach `least_log_odds`."""
    refitted: dict[tuple[bytes, int | None], Evidence] = {}  # several gauges often pick the same rows
    for candidate in candidates(sample, most):
        suspects = candidate.suspects
        if np.count_nonzero(~suspects) < min(sample.problem.p + 2, len(suspects) / 2 + 1):
            continue
        column = sample.gauges[candidate.gauge].column
        if (key := (suspects.tobytes(), None if sample.regressors else column)) not in refitted:
            refitted[key] = evidence.of_refit(sample, Refit.of(sample, suspects, column), suspects)
        pieces = evidence.with_tail(evidence.of_distances(sample, candidate) | refitted[key])
        if _greatest_log_odds(pieces) >= least_log_odds:
            yield Scored(candidate, pieces | evidence.of_other_columns(sample, candidate, pieces["valley"]))


def _greatest_log_odds(pieces: Evidence) -> float:
    """Whatever the other pieces turn out to be."""
    curves = weights.CURVES.items()
    return weights.PRIOR + sum(_points(name, pieces[name]) if name in pieces else max(ys) for name, (_, ys) in curves)


def _points(name: str, value: float) -> float:
    """As np.interp, which takes ten times as long for one value."""
    values, points = weights.CURVES[name]
    k = bisect(values, value)
    if not 0 < k < len(values):
        return points[-1] if k else points[0]
    return float(points[k - 1] + (points[k] - points[k - 1]) * (value - values[k - 1]) / (values[k] - values[k - 1]))
