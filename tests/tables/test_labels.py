"""Labels are the same whether they come as numbers or as text."""

import pickle
from collections import Counter
from functools import reduce
from operator import add

import numpy as np
import polars as pl
import pytest

from robreg.tables.rows import Labels, Lookup, Tally


def read(values, missing=()):
    return Labels.read(pl.Series(values), missing)


def test_numbers_and_their_text_have_the_same_keys():
    numbers = [7, -3, 0, None, 2**63 - 1, -99]
    text = [" 7", "-3.0", "0", " ", str(2**63 - 1), "-99"]
    keys = read(numbers, ["-99", "07"]).keys()
    assert keys.tolist() == read(text, ["-99", "07"]).keys().tolist()
    assert (keys < 0).tolist() == [False, False, False, True, False, True]
    assert len(set(read(["7", "07", "+7", "0", "-0", "a"]).keys())) == 6


@pytest.mark.parametrize("step", [1, 10**15])
@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_positions_agree_with_a_dict(step, dtype):
    values = [*(step * np.random.default_rng(0).integers(-60, 60, 500)).tolist(), None, -(2**63), 2**63 - 1]
    levels = ["a", "01", *(str(step * k) for k in range(40, -40, -3))]
    known = {level: k for k, level in enumerate(levels)}
    labels = pickle.loads(pickle.dumps(Labels(pl.Series(values).cast(dtype))))
    assert Lookup(levels).positions(labels).tolist() == [known.get(str(value), -1) for value in values]


def test_tallies_merge_across_numbers_and_text():
    parts = np.random.default_rng(0).integers(0, 300, (20, 30))
    tallies = [Tally.of(Labels(pl.Series(part.astype(str) if k % 7 == 3 else part))) for k, part in enumerate(parts)]
    assert dict(reduce(add, tallies).counts.rows()) == Counter(map(str, parts.ravel()))
