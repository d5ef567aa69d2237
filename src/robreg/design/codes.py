"""A term that has at most one column other than zero in each row, as a category does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array


class Codes(NamedTuple):
    """Row i holds values[i] in the column span[codes[i]]. The code len(span) marks a row that holds nothing."""

    codes: Array
    values: Array | None  # None: they are all 1
    span: range

    @classmethod
    def join(cls, parts: Sequence[Codes]) -> Codes:
        are_indicators = all(part.values is None for part in parts)
        values = None if are_indicators else np.concatenate([part.filled for part in parts])
        return cls(np.concatenate([part.codes for part in parts]), values, parts[0].span)

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes * (1 if self.values is None else 2)

    @property
    def columns(self) -> slice:
        return slice(self.span.start, self.span.stop)

    @property
    def positions(self) -> Array:
        return np.arange(self.span.start, self.span.stop)

    @property
    def filled(self) -> Array:
        """Each row's value, or 0."""
        return self.at_values((self.codes < len(self.span)).astype(float))

    def at_values(self, w: Array) -> Array:
        return w if self.values is None else w * self.values

    def take(self, positions: Array) -> Codes:
        return Codes(
            self.codes.take(positions), None if self.values is None else self.values.take(positions), self.span
        )

    def scaled(self, factor: Array) -> Codes:
        return self._replace(values=self.at_values(factor))

    def pick(self, table: Array) -> Array:
        """From (..., columns), the entry of each row's column, times its value."""
        padded = np.concatenate([table, np.zeros((*table.shape[:-1], 1))], axis=-1)
        return self.at_values(padded.take(self.codes, axis=-1, mode="clip"))

    def times(self, theta: Array) -> Array:
        return self.pick(theta[..., self.columns])

    def totals(self, w: Array) -> Array:
        """Σ w·value for each column, for weights (n,) or (k, n)."""
        width = len(self.span)
        if w.ndim == 1:
            return np.bincount(self.codes, self.at_values(w), width + 1)[:width]
        return np.reshape([self.totals(each) for each in w], (len(w), width))

    def cells(self, other: Codes) -> Array:
        """Each row's place in the flat table of both codes."""
        return self.codes * (len(other.span) + 1) + other.codes

    def crossed(self, other: Codes, w: Array) -> Array:
        """Σ w·value·other's value for each pair of columns."""
        shape = len(self.span) + 1, len(other.span) + 1
        sums = np.bincount(self.cells(other), self.at_values(other.at_values(w)), shape[0] * shape[1])
        return sums.reshape(shape)[:-1, :-1]

    def selected(self, kept: Array) -> Codes:
        """Among the columns `kept`, which are in order."""
        start, stop = np.searchsorted(kept, [self.span.start, self.span.stop])
        new_codes = np.full(len(self.span) + 1, stop - start)
        new_codes[kept[start:stop] - self.span.start] = np.arange(stop - start)
        return Codes(new_codes[self.codes], self.values, range(start, stop))
