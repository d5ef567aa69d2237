"""One probability for each candidate, from pieces of evidence that add up to its log odds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import exp, tanh

import numpy as np

from robreg.estimators.screen import evidence, weights
from robreg.estimators.screen.candidates import Candidate, candidates
from robreg.estimators.screen.evidence import Evidence
from robreg.estimators.screen.refit import Refit
from robreg.estimators.screen.sample import PilotedSample

# Points from distances alone. These limits pass over under 1% of the winning candidates in the training examples.
HOPELESS = -0.5
FAR_BEHIND = 7.0

REASONS = {  # what each piece says when it speaks for errors
    "gap": "there is a clear gap to the other rows",
    "valley": "hardly any row lies in between",
    "scatter": "the errors are of about one size",
    "share": "that is rare in the table",
    "miss": "the other rows' noise reaches nowhere near that",
    "surprise": "the other rows predict nothing like it",
    "extrapolation": "the other rows predict a far more extreme response there",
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

    @property
    def log_odds(self) -> float:
        return sum(self.points.values())

    @property
    def probability(self) -> float:
        return (1 + tanh(self.log_odds / 2)) / 2


def strongest_reason(points: dict[str, float]) -> str:
    """In plain words."""
    return REASONS[max(REASONS, key=points.__getitem__)]


def scored(sample: PilotedSample, most: float, every: bool = False) -> Iterator[Scored]:
    """The candidates that hold at most `most` of the counts. A refit is dear, so unless `every` one is wanted, those
    whose distances alone speak far less for errors than another's get none."""
    found = [Scored(each, evidence.of_distances(sample, each)) for each in candidates(sample, most)]
    if found and not every:
        glances = [sum(_points(*piece) for piece in each.evidence.items()) for each in found]
        least = max(HOPELESS, max(glances) - FAR_BEHIND)
        found = [each for each, glance in zip(found, glances, strict=True) if glance >= least]
    refitted: dict[tuple[bytes, int | None], Evidence] = {}  # several gauges often pick the same rows
    for each in found:
        suspects = each.candidate.suspects
        if np.count_nonzero(~suspects) < min(sample.design.p + 2, len(suspects) / 2 + 1):
            continue
        column = sample.gauges[each.candidate.gauge].column
        if (key := (suspects.tobytes(), column)) not in refitted:
            refitted[key] = evidence.of_refit(Refit.of(sample, suspects, column), suspects)
        yield Scored(each.candidate, each.evidence | refitted[key] | evidence.of_other_columns(sample, each.candidate))


def _points(name: str, value: float) -> float:
    return float(np.interp(value, *weights.CURVES[name]))
