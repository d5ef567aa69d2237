"""Samples that keep rare levels: a row that has a direction almost to itself is likelier drawn, and counts for less."""

from collections.abc import Callable
from functools import partial

import numpy as np

from robreg.design.block import Block
from robreg.numerics.gram import Gram
from robreg.numerics.linalg import LARGE, reciprocal
from robreg.stores import Store
from robreg.types import Array

SAMPLE_ROWS = 10_000
ROWS_PER_COLUMN = 30  # in a sample, at the least
ROWS_PER_RARE_LEVEL = 10
HIGH_LEVERAGE = 0.25  # in a sample: such a row has a direction almost to itself
MOSTLY_PICKED = 0.2  # of the rows: picking out more would cost more than it saves
NEARLY_ALL = 1 / 1.2  # a sample of this share of the rows might as well be all of them


def sample_size(wanted: int, p: int) -> int:
    return max(wanted, min(ROWS_PER_COLUMN, wanted // 100) * p)


def large_sample(blocks: Store[Block], rate: float, mean_count: float, seed: int, gram: Callable[[], Gram]) -> Block:
    """A plain one, unless that leaves a direction with hardly a row. Only then is `gram`, Σ x xᵀ, called for."""

    def drawn(block: Block, leverage: Array | float) -> list[Block]:
        chance = _chances(block.counts / mean_count, leverage, rate)
        chosen = ((draws(block.row, seed, SAMPLE_ROWS) < chance) & (block.counts > 0)).nonzero()[0]
        return [block.take(chosen).weighted(rate / chance[chosen])]

    plain = Block.join(blocks.reduce(lambda block: drawn(block, 0.0)))
    own = plain.gram()
    if own.rank == len(own) and _leverages(plain, own, HIGH_LEVERAGE).max(initial=0) < HIGH_LEVERAGE:
        return plain
    whole = gram()
    return Block.join(blocks.reduce(lambda block: drawn(block, block.counts * block.leverages(whole))))


def subsample(rows: Block, gram: Gram, rate: float, seed: int, purpose: int) -> Block:
    """Drawn by position, so of sorted and distinct rows it depends on neither their order nor their copies."""
    chance = _chances(rows.counts / rows.counts.mean(), _leverages(rows, gram, HIGH_LEVERAGE * rate), rate)
    return rows.weighted(rate / chance).take(draws(np.arange(len(chance)), seed, purpose) < chance)


def great_leverages(gram: Gram, least: float, default: float = 0.0) -> Callable[[Block], Array]:
    """Leverages, but `default` for the rows that surely have less than `least`. That is a fraction of the work."""
    if len(gram) >= LARGE:
        return partial(Block.leverages, gram=gram)
    size = np.sqrt(gram.diagonal())
    greatest = np.linalg.eigvalsh(gram.inverse * np.outer(size, size)).max(initial=0)
    bound = greatest * reciprocal(size * size)  # a leverage is at most Σ bound·x²

    def leverages(block: Block) -> Array:
        may_be_great = block.at_weight(block.x.squared_lengths(bound)) > least
        if may_be_great.mean() > MOSTLY_PICKED:
            return np.where(may_be_great, block.leverages(gram), default)
        found = np.full(len(block.y), default)
        found[may_be_great] = block.take(may_be_great).leverages(gram)
        return found

    return leverages


def _leverages(rows: Block, gram: Gram, least: float) -> Array:
    """Of all the copies of each row."""
    return np.asarray(rows.counts * great_leverages(gram, least / rows.counts.max(initial=1))(rows))


def _chances(relative_count: Array, leverage: Array | float, rate: float) -> Array:
    """Of being drawn: `rate`, or more for a row that counts for many or would have a direction almost to itself."""
    needed = np.where(leverage > HIGH_LEVERAGE * rate, ROWS_PER_RARE_LEVEL * leverage, 0)
    chance: Array = np.clip(np.maximum(rate * relative_count, needed), rate, 1)
    return chance


# Seeded draws that depend on nothing but a row's number, so that how a table is partitioned does not matter.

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
