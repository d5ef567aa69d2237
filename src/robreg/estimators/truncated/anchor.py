"""Step 2 of the default: a fit that keeps the mean. It is least squares with the very largest residuals clipped."""

from dataclasses import dataclass

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block, CrossProducts
from robreg.design.design import Design
from robreg.numerics.linalg import solve
from robreg.numerics.scales import quantile

TAIL_ROWS = 1500


@dataclass(frozen=True)
class Anchor:
    theta: Array
    start: Array  # residuals are measured from here
    clip: float
    variance: float  # of the clipped residuals
    unclipped: Array  # plain least squares
    products: CrossProducts
    tail: Block  # the rows of largest residual: in a small table, all

    @classmethod
    def fit(cls, rows: Design, start: Array, clipped_rows: float) -> "Anchor":
        """At most about `clipped_rows` rows are clipped."""
        sample, edge = rows.sample(), -1.0
        if rows.rows > 2 * TAIL_ROWS:
            level = 1 - max(TAIL_ROWS / rows.rows, 3 / len(sample.y))
            edge = quantile(np.abs(sample.residuals(start)), sample.counts, level)

        def summarise(block: Block) -> tuple[tuple[Array, Array], float, float, list[Block]]:
            r = block.residuals(start)
            far = block.take((np.abs(r) > edge) & (block.counts > 0))
            return block.cross_products()[:2], block.counts.sum(), block.counts @ (r * r), [far]

        moments, n, squares, tails = rows.reduce(summarise)
        q, xy = (products := CrossProducts(*moments, n)).means
        tail = Block.join(tails)
        r = tail.residuals(start)
        clip = catoni_level(r, tail.counts, squares, clipped_rows) or rows.zero_tolerance
        clipped = np.clip(r, -clip, clip)
        unclipped = start + solve(q, xy - q @ start)
        theta = unclipped - solve(q, (tail.counts * (r - clipped)) @ tail.x.dense() / n)
        squares = max(squares - tail.counts @ (r * r), 0) * (edge >= 0) + tail.counts @ (clipped * clipped)
        variance = squares / n - (theta - start) @ q @ (theta - start)
        return cls(
            theta, start, clip, max(variance, 1e-6 * squares / n, rows.zero_tolerance**2), unclipped, products, tail
        )

    def standing_for(self, rows: Design) -> Block:
        """The tail, and the rest of the sample weighted up: enough to tell a variance without a pass."""
        sample = rows.sample()
        if rows.is_small:
            return sample
        bulk = sample.take(~np.isin(sample.row, self.tail.row))
        return Block.join([self.tail, bulk.weighted((rows.n - self.tail.counts.sum()) / (bulk.counts.sum() or 1))])

    def scores(self, block: Block) -> Array:
        """The residuals of the clipped responses."""
        r, fitted = np.array([self.start, self.theta - self.start]) @ block.x.dense().T
        scores: Array = np.minimum(np.maximum(block.y - r, -self.clip), self.clip) - fitted
        return scores


def catoni_level(r: Array, w: Array, squares: float, z: float) -> float:
    """The τ with Σ min(r², τ²) = z·τ², from the largest residuals and the sum of all the squares."""
    order = np.argsort(-np.abs(r))
    square, w = np.append(np.square(r[order]), 0), np.append(w[order], 0)
    room = z - (np.cumsum(w) - w)  # if the rows before this one are clipped
    rest = np.cumsum((w * square)[::-1])[::-1] + max(squares * (1 - 1e-12) - w @ square, 0)
    levels = rest[room > 0] / room[room > 0]
    fitting = (levels >= square[room > 0]) & (levels > 0)
    return float(np.sqrt(levels[fitting][0] if fitting.any() else square[0]))
