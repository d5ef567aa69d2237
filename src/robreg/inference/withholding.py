"""The coefficients whose intervals would not hold, and why. They get none."""

import numpy as np

from robreg.arrays import Array
from robreg.estimators.estimate import Estimate, Withheld
from robreg.inference.covariance import Covariance
from robreg.numerics.gram import Gram
from robreg.numerics.lowrank import Matrix


def withheld(estimate: Estimate, to_user: Matrix, covariance: Covariance) -> list[Withheld]:
    """`to_user` takes θ to the coefficients as reported."""
    if estimate.regulariser.lam and estimate.influence.unregularised is None:
        return [biased(len(to_user))]
    found = []
    if estimate.regulariser.lam or not estimate.regulariser:
        cause = "they are collinear" if estimate.regulariser else "no row with any weight bears on them"
        found.append(Withheld(_unidentified(estimate.gram, to_user), f"{cause}, so their estimates are a guess"))
    found += covariance.withheld
    if estimate.influence.check:
        found.append(estimate.influence.check(to_user))
    return [each for each in found if each.which.any()]


def biased(count: int) -> Withheld:
    return Withheld(np.ones(count, bool), "the penalty biases them by an amount that these few rows cannot tell")


def _unidentified(gram: Gram, to_user: Matrix) -> Array:
    if gram.rank == len(gram):
        return np.zeros(len(to_user), bool)
    to_user = np.asarray(to_user)
    outside = to_user - to_user @ gram.inverse @ gram
    unidentified: Array = np.abs(outside).sum(1) >= 1e-6 * np.abs(to_user).sum(1)
    return unidentified
