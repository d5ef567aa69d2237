"""Where a tail ends and another process begins.

In a genuine tail, rows keep dropping out as the size doubles: the hazard, which is the local tail index, stays
high. A valley is a stretch of sizes through which rows pass with hardly any dropping out.
"""

import numpy as np

from robreg.arrays import Array

PER_OCTAVE = 4
BINS = 24 * PER_OCTAVE  # bin 0 holds the sizes below 1; bin j starts at EDGES[j]
EDGES = np.r_[0, 2 ** (np.arange(BINS) / PER_OCTAVE)]
NEAREST = 2.3  # scales; no valley starts nearer
NEAR = 4.1  # a valley that starts nearer may be half an octave wide, others a whole one
SHALLOWEST = 0.35  # the hazard inside a valley is below this
EVIDENCE = 6.0  # a log likelihood ratio; less in a small table, which offers chance fewer places


def histogram(size: Array, w: Array) -> Array:
    """The weight in each bin."""
    tail = np.flatnonzero(size >= 1)
    bins = np.minimum(np.log2(size[tail]) * PER_OCTAVE + 1, BINS - 1).astype(int)
    counts = np.bincount(bins, w[tail], BINS).astype(float)
    counts[0] = max(w.sum() - counts.sum(), 0)
    return counts


def cuts(counts: Array, n: float, step: float = 0.0, heaped: bool = False, skewed: bool = False) -> list[float]:
    """The sizes, least first, beyond which rows come from another process. A valley must span two of any `step`
    that the sizes come in, as counts do, and be wider if they may be `heaped` on round numbers. It must be
    deeper if the bulk is `skewed`, which makes a long tail likely."""
    found: list[float] = []
    while (edge := _valley(counts, n, step, heaped, skewed)) is not None:
        found, counts = [float(EDGES[edge]), *found], counts[:edge]
    return found


def alike(first: Array, second: Array, size: float) -> bool:
    """Whether two histograms could come from one law beyond `size`, judged by their counts beyond each edge."""
    a, b = (np.cumsum(counts[EDGES[:-1] >= size][::-1]) for counts in (first, second))
    return bool(min(a[-1], b[-1]) > 0 and (np.abs(a - b) <= 3 * np.sqrt(a + b)).all())


def _valley(counts: Array, n: float, step: float, heaped: bool, skewed: bool) -> int | None:
    """The bin at which to cut the most significant valley."""
    first, last = int(np.searchsorted(EDGES, NEAREST)), int(np.flatnonzero(np.r_[1, counts[1:]])[-1])
    if last < first + 2:
        return None
    counts, edges = counts[: last + 1], EDGES[: last + 1]
    beyond = np.cumsum(counts[::-1])[::-1]
    exposure = (beyond - counts / 2) * np.log(2) / PER_OCTAVE
    # The least hazard of a genuine tail rises from that of a wide lognormal toward 2, that of a finite variance.
    least = np.minimum(2, 0.4 + 0.2 * np.log(np.maximum(edges, n / beyond)))
    per_bin = np.array([counts, exposure, exposure * least])
    dropped, exposed, expected = np.cumsum(per_bin, axis=1) - per_bin
    width = 3.3 if heaped else np.where(edges[first:] < NEAR, 1.4, 1.99)
    a, b = np.nonzero((edges[first:] * width + 2 * step)[:, None] < edges)
    a += first
    d, e = dropped[b] - dropped[a], exposed[b] - exposed[a]
    wide = edges[b] >= 6.5 * edges[a]  # chance seldom makes a valley three octaves wide
    shallow = d < (0.5 if skewed else np.where(wide, 1.3, 1)) * SHALLOWEST * e
    # A very wide law has a low hazard at first too, but it is level: a valley lies well below one of its sides.
    octaves = np.convolve(counts, np.ones(PER_OCTAVE) / PER_OCTAVE)[PER_OCTAVE - 1 :]
    sides = np.maximum(counts[1:first].mean(), np.maximum.accumulate(octaves[::-1])[::-1])
    shallow &= d <= 0.35 * sides[b] * (b - a)
    if not shallow.any():
        return None
    a, b, d, e, wide = a[shallow], b[shallow], d[shallow], e[shallow], wide[shallow]
    # Compare with the least hazard, and with the hazard of the octave before.
    d0, e0 = dropped[a] - dropped[a - PER_OCTAVE], exposed[a] - exposed[a - PER_OCTAVE]
    pooled = (d + d0) / (e + e0)
    change = (_deviance(d, e * pooled) + _deviance(d0, e0 * pooled)) * (d0 * e > d * e0)
    evidence = np.maximum(_deviance(d, expected[b] - expected[a]), change)
    # Close to the bulk a valley is narrow, and shows best against the bump behind it.
    bump = np.convolve(counts, [1, 1])[np.minimum(b + 2, last)]
    even = (d + bump) / (b - a + 2)
    rise = (_deviance(d, even * (b - a)) + _deviance(bump, 2 * even)) * (bump > 2 * even) * (edges[a] < NEAR)
    evidence = np.maximum(evidence, 1.3 * rise)
    evidence += 2.5 * (wide & ((d == 0) | (not skewed)))
    best = np.argmax(evidence)
    if evidence[best] < min(EVIDENCE, 3 + 0.6 * np.log(n / 5)):
        return None
    # Cut in the first half octave that is about as empty as any in the valley.
    pairs = counts[a[best] : b[best] - 1] + counts[a[best] + 1 : b[best]]
    emptiest = int(np.argmax(pairs <= pairs.min() + np.sqrt(pairs.min())))
    return int(a[best] + emptiest + 1 + (counts[a[best] + emptiest + 1] == 0))


def _deviance(seen: Array, expected: Array) -> Array:
    """The Poisson log likelihood ratio of a count against its expectation."""
    ratio: Array = seen * np.log(np.maximum(seen, 1e-300) / np.maximum(expected, 1e-100)) - seen + expected
    return ratio
