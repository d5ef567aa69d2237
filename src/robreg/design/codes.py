"""A term that has at most one column other than zero in each row, as a category does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array


class Codes(NamedTuple):
    """Row i holds values[i] in the column span[codes[i]]."""

    codes: Array
    values: Array
    span: range

    @classmethod
    def join(cls, parts: Sequence[Codes]) -> Codes:
        codes, values, spans = zip(*parts, strict=True)
        return cls(np.concatenate(codes), np.concatenate(values), spans[0])

    @property
    def columns(self) -> slice:
        return slice(self.span.start, self.span.stop)

    @property
    def positions(self) -> Array:
        return np.arange(self.span.start, self.span.stop)

    def take(self, positions: Array) -> Codes:
        return Codes(self.codes.take(positions), self.values.take(positions), self.span)

    def times(self, theta: Array) -> Array:
        product: Array = theta[..., self.columns].take(self.codes, axis=-1) * self.values
        return product

    def totals(self, w: Array) -> Array:
        """Σ w·value for each column, for weights (n,) or (k, n)."""
        if w.ndim == 1:
            return np.bincount(self.codes, w * self.values, len(self.span))
        return np.array([self.totals(each) for each in w]).reshape(len(w), len(self.span))

    def crossed(self, other: Codes, w: Array) -> Array:
        """Σ w·value·other's value for each pair of columns."""
        shape = len(self.span), len(other.span)
        cells = np.bincount(self.codes * shape[1] + other.codes, w * self.values * other.values, shape[0] * shape[1])
        return cells.reshape(shape)

    def selected(self, kept: Array) -> Codes:
        """Among the columns `kept`, which are in order."""
        start, stop = np.searchsorted(kept, [self.span.start, self.span.stop])
        new_codes = np.full(len(self.span), -1)
        new_codes[kept[start:stop] - self.span.start] = np.arange(stop - start)
        codes = new_codes[self.codes]
        return Codes(np.maximum(codes, 0), self.values * (codes >= 0), range(start, stop))
