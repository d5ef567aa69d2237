"""Which coefficients' intervals would not hold, judged by the rows that bear on each.

`to_user` takes θ to the coefficients as reported. Each limit is where simulated 95% intervals begin to cover less
than 90%: see tests/inference/test_withholding.py.
"""

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.estimate import Withheld
from robreg.numerics.linalg import squared_row_norms, tamed_weights, whitener
from robreg.numerics.losses import Bisquare
from robreg.numerics.scales import quantile

SAMPLE_ROWS = 2000
LEAST_TAIL_ROWS = 1.5
MOST_EXCESS_REJECTION = 0.15
FAR = 2.5  # scales


def thin_tailed_coefficients(design: Design, tail_share: float, to_user: Array) -> Withheld:
    """For a quantile. A coefficient is pinned down as by (Σa²)²/Σa⁴ rows of equal say, and few may be in the tail."""
    sample = design.sample(SAMPLE_ROWS)
    lengths = sample.x.quadratic_forms()
    tame = tamed_weights(lengths, quantile(lengths, sample.counts))
    _, a = _influences(sample._replace(x=sample.x.scaled(np.sqrt(tame))), to_user)
    rows = design.n / sample.n / (sample.counts @ np.square(a * a) + 1e-300)
    return Withheld(
        tail_share * rows < LEAST_TAIL_ROWS, "too few of the rows that bear on them lie beyond this quantile"
    )


def noisy_coefficients(design: Design, theta: Array, scale: float, to_user: Array) -> Withheld:
    """For a fit that rejects rows by one scale for all: those whose rows are far off more often than the rest."""
    sample = design.sample(SAMPLE_ROWS)
    u = sample.residuals(theta) / scale
    far = np.abs(u) > FAR
    z, a = _influences(sample.weighted(~far), to_user)
    leverage = squared_row_norms(z)
    counts = sample.counts * (leverage <= 1.5 * leverage[~far].max(initial=0))  # a wild predictor is no noise
    pulls = np.sign(a.T * u) * (np.abs(u) > Bisquare().k)

    def far_share(say: Array) -> Array:
        """Noise pulls a coefficient both ways. Rejected rows that all pull it one way are errors, and do not count."""
        errors = np.abs((say * pulls).sum(1))
        share: Array = (say @ far - errors) / (say.sum(1) - errors + 1e-300)
        return share

    excess = far_share(np.square(a.T) * counts) - far_share(np.broadcast_to(counts, pulls.shape))
    reason = "their rows are far noisier than the rest, so many are rejected. Use -m truncated, or --weights"
    return Withheld(excess > MOST_EXCESS_REJECTION, reason)


def _influences(rows: Block, to_user: Array) -> tuple[Array, Array]:
    """The whitened rows, and a (rows, coefficients): least squares gives coefficient j as Σ counts·a_j·y, up to a
    factor that makes Σ counts·a_j² = 1."""
    white, directions = directions_of(rows, to_user)
    z = rows.x.times(white.T).T
    return z, z @ directions.T


def directions_of(rows: Block, to_user: Array) -> tuple[Array, Array]:
    """A whitener of the rows, and in its coordinates, the unit vector of each coefficient."""
    white = whitener(rows.gram())
    directions = to_user @ white
    directions /= np.abs(directions).max(1, keepdims=True) + 1e-300
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
    return white, directions
