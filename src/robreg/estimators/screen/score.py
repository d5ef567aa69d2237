"""One probability for each candidate, from pieces of evidence that add up to its log odds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from math import exp, inf, tanh
from typing import Any, Protocol

import numpy as np

from robreg.estimators.screen import evidence, weights
from robreg.estimators.screen.candidates import Candidate, RowSets, candidates
from robreg.estimators.screen.evidence import Evidence, Refit
from robreg.estimators.screen.sample import PilotedSample
from robreg.types import stack_width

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
    "heft": "that outweighs the other rows' misses together",
}


class Weights(Protocol):
    """`weights`, or for a log link `log_weights`."""

    PRIOR: float
    CURVES: dict[str, tuple[tuple[float, ...], tuple[float, ...]]]


ADDITIVE: Weights = weights


@dataclass(frozen=True)
class Scored:
    candidate: Candidate
    evidence: Evidence
    weights: Weights

    @cached_property
    def points(self) -> dict[str, float]:
        """What the prior and each piece add to the log odds."""
        pieces = {name: float(np.interp(self.evidence[name], *curve)) for name, curve in self.weights.CURVES.items()}
        return {"prior": self.weights.PRIOR} | pieces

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
    return REASONS[max((name for name in points if name in REASONS), key=points.__getitem__)]


def scored(
    sample: PilotedSample, most: float, least_log_odds: float = -inf, weights: Weights = ADDITIVE
) -> Iterator[Scored]:
    """The candidates that hold at most `most` of the counts, less any that cannot reach `least_log_odds`."""
    rows = len(sample.shares)
    least_others = min(sample.problem.p + 2, rows / 2 + 1)
    found = [each for each in candidates(sample, most) if rows - np.count_nonzero(each.suspects) >= least_others]
    if not found:
        return
    of_distances = _joined(evidence.of_distances(sample, some) for some in _stacks(found, rows))
    pieces = evidence.with_tail(of_distances | _of_refits(sample, found))
    for k in np.flatnonzero(_greatest_log_odds(pieces, weights) >= least_log_odds):
        own = {name: float(values[k]) for name, values in pieces.items()}
        yield Scored(found[k], own | evidence.of_other_columns(sample, found[k], own["valley"]), weights)


def _of_refits(sample: PilotedSample, found: list[Candidate]) -> Evidence:
    """Several gauges often pick the same rows, which are then refitted once."""
    columns = [None if sample.regressors else sample.gauges[each.gauge].column for each in found]
    keys = [(column, each.suspects.tobytes()) for column, each in zip(columns, found, strict=True)]
    masks = dict(zip(keys, (each.suspects for each in found), strict=True))
    order = []
    parts = []
    for column in dict.fromkeys(columns):
        alike = sorted((key for key in masks if key[0] == column), key=lambda key: np.count_nonzero(masks[key]))
        order += alike
        for some in _stacks(alike, len(sample.shares)):
            suspects = RowSets(np.array([masks[key] for key in some]))
            parts.append(evidence.of_refit(sample, Refit.of(sample, suspects, column), suspects))
    positions = [*map(order.index, keys)]
    return {name: values[positions] for name, values in _joined(parts).items()}


def _stacks[T](items: list[T], rows: int) -> Iterator[tuple[T, ...]]:
    return batched(items, stack_width(rows), strict=False)


def _joined(parts: Iterable[Evidence]) -> Evidence:
    first, *others = parts
    return {name: np.concatenate([first[name], *(each[name] for each in others)]) for name in first}


def _greatest_log_odds(pieces: Evidence, weights: Weights) -> Any:
    """Whatever the other pieces turn out to be."""
    points = (
        np.interp(pieces[name], xs, ys) if name in pieces else max(ys) for name, (xs, ys) in weights.CURVES.items()
    )
    return weights.PRIOR + sum(points)
