"""Where a tail ends and another process begins.

A genuine tail thins out steadily, however slowly. A valley is a range of distances, several times as far at one end
as at the other, that holds few rows beside the number that lie beyond it. All lengths here are logarithms of ratios.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array

HILL_ROWS = 10  # the rows just inside a valley, which show how heavy the genuine tail is
CHANCE = 7.0  # k rows of a tail with Hill index ξ leap a width w with chance w^(−k/ξ), which must be below e^(−this)
REACH = 0.4  # a tail that reaches R times its median may go on to R^this times as far
SPARSE_SPREAD = 2.5  # with few rows inside, a valley must be this many times wider than the rows beyond are spread
BEYOND_DOUBT = 15.0  # a valley this wide counts, whatever the tail inside it is like
MARGIN = 2.0  # the cut is at most this many times as far out as the last row inside


class Valley(NamedTuple):
    cut: float
    inner: float  # the distance of the last row inside
    width: float  # the ratio of its ends


def valleys(distances: Array, counts: Array, least_width: float, most: float) -> list[Valley]:
    """Those with at most `most` of the counts beyond them, the widest first. Each row is one witness."""
    if counts @ (distances > distances.max(initial=0) / least_width) > 2 * most:
        return []  # the quick answer for most columns
    order = np.argsort(-distances)[: np.count_nonzero(distances)]
    logs = np.log(distances[order])
    most_rows = int(np.searchsorted(np.cumsum(counts[order]), most, "right"))
    found: dict[int, Valley] = {}
    for k, inside in _stretches(logs, most_rows, least_width):
        gaps = -np.diff(logs[k - 1 : inside + 1])
        widest = int((gaps * np.arange(k, inside + 1)).argmax())  # a gap is the more telling, the more rows leap it
        beyond = k + widest
        inner = np.exp(logs[beyond])
        valley = Valley(inner * min(MARGIN, np.exp(gaps[widest] / 2)), inner, np.exp(gaps.sum()))
        if beyond <= most_rows and valley.width > found.get(beyond, Valley(0, 0, 0)).width:
            found[beyond] = valley
    return sorted(found.values(), key=lambda valley: -valley.width)


def _stretches(logs: Array, most_rows: int, least_width: float) -> Iterator[tuple[int, int]]:
    """For each valley among these falling logarithms: the number of rows beyond it, and the first position inside.

    It may hold a third as many rows as lie beyond it. An abyss, whose width is beyond doubt, may hold twice as many:
    a genuine tail that fell so fast would have a Hill index of 2.5, and no mean.
    """
    beyond = np.arange(1, most_rows + 1)
    valley = beyond + (beyond + 1) // 3
    abyss = 3 * beyond[9 * beyond < len(logs)]  # it must lie in the tail, the outer third
    for inside, width in ((valley, least_width), (abyss, max(least_width, BEYOND_DOUBT))):
        possible = np.flatnonzero(inside + beyond[: len(inside)] // 2 < len(logs))  # some rows must be left inside
        for at in possible[logs[possible] - logs[inside[possible]] > np.log(width)]:
            k, first = int(beyond[at]), int(inside[at])
            if logs[k - 1] - logs[first] > _needed_width(logs, k, first):
                yield k, first


def _needed_width(logs: Array, beyond: int, first_inside: int) -> float:
    """A valley must be wider than the tail inside it would make by itself."""
    if len(logs) - first_inside < first_inside:  # as in a column of mostly zeros
        return float(max(np.log(BEYOND_DOUBT), SPARSE_SPREAD * (logs[:beyond].mean() - logs[beyond - 1])))
    tail = logs[first_inside : first_inside + HILL_ROWS + 1]
    hill = (tail.sum() - len(tail) * tail[-1]) / max(len(tail) - 1, 1)
    reach = logs[first_inside] - logs[(first_inside + len(logs)) // 2]
    return float(min(max(CHANCE * hill / beyond, REACH * reach), np.log(BEYOND_DOUBT)))
