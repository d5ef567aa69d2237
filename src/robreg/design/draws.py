"""Seeded draws that depend on nothing but a row's number, so that how a table is partitioned does not matter."""

import numpy as np

from robreg.arrays import Array

FOLDS = -1  # the `purpose` of the draws that make folds


def draws(row: Array, seed: int, purpose: int) -> Array:
    """A uniform number in [0, 1) for each row, by the SplitMix64 hash of its number. Purposes draw independently."""
    z = row.astype(np.uint64)
    z += np.uint64((seed * 0x632BE59BD9B4E019 + purpose * 0xD1342543DE82EF95) % 2**64)
    z *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    return (z >> np.uint64(11)).view(np.int64) * 2.0**-53


def folds(row: Array, seed: int, count: int) -> Array:
    """Each row's fold, from 0 to count − 1."""
    return (draws(row, seed, FOLDS) * count).astype(np.int8)


def counts_by_fold(row: Array, counts: Array, seed: int, count: int) -> Array:
    """(folds, rows): a row's copies are dealt out in turn from its own fold on, as separate rows would fall."""
    turn = (np.arange(count)[:, None] - folds(row, seed, count)) % count
    dealt: Array = counts // count + np.clip(counts % count - turn, 0, 1)
    return dealt
