"""Which coefficients' intervals would not hold, judged by the rows that bear on each.

`to_user` takes θ to the coefficients as reported. Each limit is where simulated 95% intervals begin to cover less
than 90%: see tests/inference/test_withholding.py.
"""

from collections.abc import Iterator

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.estimators.estimate import Withheld
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import TINY, length_capping_weights
from robreg.numerics.losses import Bisquare
from robreg.numerics.lowrank import Matrix, product_diagonal, submatrix
from robreg.numerics.scales import quantile

SAMPLE_ROWS = 2000
LEAST_TAIL_ROWS = 1.5
MOST_EXCESS_REJECTION = 0.15
SAYS_AT_ONCE = 2**18
FAR = 2.5  # scales


def thin_tailed_coefficients(problem: Problem, tail_share: float, to_user: Matrix) -> Withheld:
    """For a quantile. A coefficient is pinned down as by (Σa²)²/Σa⁴ rows of equal say, and few may be in the tail."""
    sample = problem.sample(SAMPLE_ROWS)
    lengths = sample.squared_lengths()
    capped = sample._replace(
        sqrt_weight=sample.scaled(np.sqrt(length_capping_weights(lengths, quantile(lengths, sample.counts))))
    )
    fourth_powers = np.concatenate([np.square(a * a) @ sample.counts for a in says(capped, capped.gram(), to_user)])
    rows = problem.n / sample.n / (fourth_powers + TINY)
    reason = "too few of the rows that bear on them lie beyond this quantile"
    return Withheld(tail_share * rows < LEAST_TAIL_ROWS, reason)


def noisy_coefficients(problem: Problem, theta: Array, scale: float, to_user: Matrix) -> Withheld:
    """For a fit that rejects rows by one scale for all: those whose rows are far off more often than the rest."""
    sample = problem.sample(SAMPLE_ROWS)
    u = sample.residuals(theta) / scale
    far = np.abs(u) > FAR
    gram = sample.gram(~far)
    leverage = sample.leverages(gram)
    counts = sample.counts * (leverage <= 1.5 * leverage[~far].max(initial=0))  # a wild predictor is no noise
    rejected = np.flatnonzero(np.abs(u) > Bisquare().k)

    def excess(a: Array) -> Array:
        pulls = np.sign(a[:, rejected] * u[rejected])

        def far_share(say: Array) -> Array:
            """Noise pulls a coefficient both ways. Rejected rows that all pull it one way are errors: no noise."""
            errors = np.abs(np.vecdot(say[..., rejected], pulls))
            return np.asarray((say @ far - errors) / (say.sum(-1) - errors + TINY))

        return far_share(np.square(a) * counts) - far_share(counts)

    reason = "their rows are far noisier than the rest, so many are rejected. Use -m truncated, or --weights"
    return Withheld(np.concatenate([*map(excess, says(sample, gram, to_user))]) > MOST_EXCESS_REJECTION, reason)


def says(rows: Block, gram: Gram, to_user: Matrix) -> Iterator[Array]:
    """a (coefficients, rows), a few coefficients at a time. Least squares with this Gram matrix gives each as
    Σ counts·a·y, up to a factor that makes Σ counts·a² = 1."""
    to_says = to_user @ gram.inverse
    lengths = np.sqrt(np.abs(product_diagonal(to_says, to_user))) + TINY
    for some in np.array_split(np.arange(len(lengths)), 1 + len(lengths) * len(rows.y) // SAYS_AT_ONCE):
        yield rows.moves(submatrix(to_says, some, np.arange(rows.x.width)) / lengths[some, None])


def directions_of(gram: Gram, to_user: Matrix) -> tuple[Array, Array]:
    """A whitener of the rows, and in its coordinates, the unit vector of each coefficient."""
    directions = np.array(to_user @ gram.whitener)
    directions /= np.abs(directions).max(1, keepdims=True) + TINY
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + TINY
    return np.asarray(gram.whitener), directions
