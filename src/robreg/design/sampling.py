"""Samples that keep rare levels: a row that has a direction almost to itself is likelier drawn, and counts for less."""

from collections.abc import Callable

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.draws import draws
from robreg.numerics.gram import Gram
from robreg.stores.store import Store

SAMPLE_ROWS = 10_000
ROWS_PER_COLUMN = 30  # in a sample, at the least
ROWS_PER_RARE_LEVEL = 10
HIGH_LEVERAGE = 0.25  # in a sample: such a row has a direction almost to itself
NEARLY_ALL = 1 / 1.2  # a sample of this share of the rows might as well be all of them


def sample_size(wanted: int, p: int) -> int:
    return max(wanted, min(ROWS_PER_COLUMN, wanted // 100) * p)


def large_sample(blocks: Store[Block], rate: float, mean_count: float, seed: int, gram: Callable[[], Gram]) -> Block:
    """A plain one, unless that leaves a direction with hardly a row. Only then is `gram`, Σ x xᵀ, called for."""

    def drawn(block: Block, leverage: Array | float) -> list[Block]:
        chance = _chances(block.counts / mean_count, leverage, rate)
        chosen = (draws(block.row, seed, SAMPLE_ROWS) < chance) & (block.counts > 0)
        return [block.weighted(rate / chance).take(chosen)]

    plain = Block.join(blocks.reduce(lambda block: drawn(block, 0.0)))
    own = plain.gram()
    if own.rank == len(own) and leverages(plain, own).max(initial=0) < HIGH_LEVERAGE:
        return plain
    whole = gram()
    return Block.join(blocks.reduce(lambda block: drawn(block, leverages(block, whole))))


def subsample(rows: Block, leverage: Array, rate: float, seed: int, purpose: int) -> Block:
    """Drawn by position, so of sorted and distinct rows it depends on neither their order nor their copies."""
    chance = _chances(rows.counts / rows.counts.mean(), leverage, rate)
    return rows.weighted(rate / chance).take(draws(np.arange(len(chance)), seed, purpose) < chance)


def leverages(block: Block, gram: Gram) -> Array:
    return block.counts * block.leverages(gram)


def _chances(relative_count: Array, leverage: Array | float, rate: float) -> Array:
    """Of being drawn: `rate`, or more for a row that counts for many or would have a direction almost to itself."""
    needed = np.where(leverage > HIGH_LEVERAGE * rate, ROWS_PER_RARE_LEVEL * leverage, 0)
    chance: Array = np.clip(np.maximum(rate * relative_count, needed), rate, 1)
    return chance
