"""The features of some rows, behind the few products that a fit needs. Nothing else knows how they are stored."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from robreg.numerics.gram import EliminatedGram, Gram, StackedGram
from robreg.numerics.linalg import LARGE, Matrix, squared_row_norms, submatrix, weighted_square
from robreg.numerics.summaries import Totals, coded
from robreg.types import Array


class Codes(NamedTuple):
    """A term with at most one column other than zero in each row, as a category has.

    Row i holds values[i] in the column span[codes[i]]. The code len(span) marks a row that holds nothing.
    """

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
        return self.at_values(np.asarray(self.codes < len(self.span), float))

    def at_values(self, w: Array) -> Array:
        return w if self.values is None else w * self.values

    def take(self, positions: Array) -> Codes:
        return Codes(
            self.codes.take(positions), None if self.values is None else self.values.take(positions), self.span
        )

    def scaled(self, factor: Array) -> Codes:
        return self._replace(values=self.at_values(factor))

    def times(self, theta: Array) -> Array:
        """The coefficient of each row's column, times its value."""
        padded = np.concatenate([theta[..., self.columns], np.zeros((*theta.shape[:-1], 1))], axis=-1)
        return self.at_values(padded.take(self.codes, axis=-1, mode="clip"))

    def totals(self, w: Array) -> Array:
        """Σ w·value for each column, for weights (n,) or (k, n)."""
        width = len(self.span)
        if w.ndim == 1:
            return np.bincount(self.codes, self.at_values(w), width + 1)[:width]
        return np.reshape([self.totals(each) for each in w], (len(w), width))

    def cells(self, other: Codes) -> Array:
        """Each row's place in the flat table of both codes."""
        return np.asarray(self.codes * (len(other.span) + 1) + other.codes)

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


STACKED_CELLS = 2**21  # so many products of a weight and a cell may be held at once


class FeatureMatrix:
    """X, of n rows and p columns, stored as an array.

    It may carry `absorbed` categories. They are no columns of X, but a θ longer than p goes on with their effects.
    """

    __slots__ = ("_values", "absorbed")

    def __init__(self, values: Array, absorbed: tuple[Codes, ...] = ()) -> None:
        self._values = np.asfortranarray(values)
        self.absorbed = absorbed  # their spans count from 0

    def joined(self, others: Sequence[FeatureMatrix]) -> FeatureMatrix:
        """With their rows below its own."""
        parts = (self, *others)
        absorbed = tuple(map(Codes.join, zip(*(part.absorbed for part in parts), strict=True)))
        return FeatureMatrix(np.concatenate([part._values.T for part in parts], axis=1).T, absorbed)

    @property
    def width(self) -> int:
        return len(self._values.T)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes + sum(category.nbytes for category in self.absorbed)

    @property
    def narrow_columns(self) -> Array:
        """All but those of categories with many levels: few enough to be looked at one by one."""
        return np.arange(self.width)

    def used_columns(self) -> Array:
        """All but the levels that no row has."""
        return self.narrow_columns

    def narrow(self) -> Array:
        """Those columns, as an array that must not be changed."""
        return self._values

    def level_codes(self) -> list[Array]:
        """For each category with many levels, a number for each row's level."""
        return []

    def times(self, theta: Array) -> Array:
        """Xθ, for one θ (p,) or for each row of (k, p)."""
        if self.absorbed and theta.shape[-1] > self.width:
            return self._times(theta[..., : self.width]) + self.effects(theta[..., self.width :])
        return self._times(theta)

    def effects(self, effects: Array) -> Array:
        """The sum of the absorbed effects of each row, for one vector of them or for each row of several."""
        first, *others = self.absorbed
        total = first.times(effects)
        for category in others:
            total += category.times(effects)
        return total

    def total(self, w: Array) -> Array:
        """Xᵀw = Σ w·x, for weights (n,) or (k, n)."""
        return np.asarray(np.dot(w, self._values))  # which lets the other threads run, unlike @

    def totals_by(self, labels: Array, w: Array) -> Totals:
        """Σ w·x over the rows of each label."""
        return Totals.of(labels, (column * w for column in self._values.T))

    def gram(self, w: Array) -> Gram:
        """XᵀWX = Σ w·x xᵀ."""
        return Gram(weighted_square(self._values, w))

    def solve_each(self, weights: Array, scores: Array) -> Array:
        """(XᵀWX)⁻¹·score, for each row of weights (k, n) and of scores (k, p)."""
        if weights.size * self.width >= STACKED_CELLS:
            return np.array([self.gram(w).solve(score) for w, score in zip(weights, scores, strict=True)])
        x = self.dense()
        return StackedGram((x.T * weights[:, None, :]) @ x).solve(scores)

    def squared_lengths(self, factors: Array | None = None) -> Array:
        """Each row's Σ x², with any `factors` for its columns."""
        if factors is None:
            return squared_row_norms(self._values)
        return np.asarray(np.square(self._values) @ factors)

    def quadratic_forms(self, matrix: Matrix) -> Array:
        """Each row's xᵀMx, for a symmetric M."""
        return np.asarray(np.einsum("ij,ij->j", matrix @ self._values.T, self._values.T))

    def leverages(self, gram: Gram) -> Array:
        """Each row's xᵀG⁻¹x."""
        return squared_row_norms((gram.whitener.T @ self._values.T).T)

    def marks(self) -> FeatureMatrix:
        """For columns that take two values: 1 at the greater, and else 0."""
        return FeatureMatrix((self._values > self._values.mean(0)).astype(float))

    def take(self, positions: Array) -> FeatureMatrix:
        absorbed = tuple(category.take(positions) for category in self.absorbed) if self.absorbed else ()
        return FeatureMatrix(self._values.T.take(positions, axis=1).T, absorbed)

    def scaled(self, factor: Array) -> FeatureMatrix:
        """With each row multiplied by its factor."""
        return FeatureMatrix(self._values * factor[:, None])

    def selected(self, columns: Sequence[int] | Array) -> FeatureMatrix:
        """`columns` must be in order. The leading ones need no copy."""
        if len(columns) and columns[-1] == len(columns) - 1:
            return FeatureMatrix(self._values[:, : len(columns)], self.absorbed)
        return FeatureMatrix(self._values.T[np.asarray(columns, int)].T, self.absorbed)

    def transformed(self, matrix: Array) -> FeatureMatrix:
        """X·matrix."""
        return FeatureMatrix(self._times(matrix.T).T, self.absorbed)

    def column(self, j: int) -> Array:
        return self._values[:, j]

    def reaches(self) -> Array:
        """The greatest |x| in each of the narrow columns."""
        reaches: Array = np.maximum(self._values.max(0, initial=0), -self._values.min(0, initial=0))
        return reaches

    def repeats(self, positions: Array) -> Array:
        """Those of these rows that equal the row before."""
        for column in (*self._values.T, *self.level_codes(), *(category.codes for category in self.absorbed)):
            positions = _repeated(column, positions)
            if not len(positions):
                break
        return positions

    def dense(self) -> Array:
        """As an array (n, p), which must not be changed. It is for samples and other small sets of rows."""
        return self._values

    def _times(self, theta: Array) -> Array:
        product: Array = theta @ self._values.T
        return product


class CodedMatrix(FeatureMatrix):
    """X, with its categories of many levels stored as codes, so that a product costs rows × variables."""

    __slots__ = ("_coded", "_positions")

    def __init__(self, narrow: FeatureMatrix, positions: Array, terms: tuple[Codes, ...]) -> None:
        super().__init__(narrow._values, narrow.absorbed)
        self._positions = positions  # of the narrow columns
        self._coded = terms

    def joined(self, others: Sequence[FeatureMatrix]) -> FeatureMatrix:
        terms = zip(self._coded, *(cast(CodedMatrix, other)._coded for other in others), strict=True)
        return CodedMatrix(super().joined(others), self._positions, tuple(map(Codes.join, terms)))

    @property
    def width(self) -> int:
        return len(self._positions) + sum(len(term.span) for term in self._coded)

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(term.nbytes for term in self._coded)

    @property
    def narrow_columns(self) -> Array:
        return self._positions

    def used_columns(self) -> Array:
        levels = (term.span.start + term.codes[term.codes < len(term.span)] for term in self._coded)
        return np.unique(np.concatenate([self._positions, *levels]))

    def level_codes(self) -> list[Array]:
        return [np.where(term.filled != 0, term.codes, -1) for term in self._coded]

    def total(self, w: Array) -> Array:
        total = np.empty((*w.shape[:-1], self.width))
        total[..., self._positions] = super().total(w)
        for term in self._coded:
            total[..., term.columns] = term.totals(w)
        return total

    def totals_by(self, labels: Array, w: Array) -> Totals:
        distinct, codes = coded(labels)
        by_label = Codes(codes, w, range(len(distinct)))
        totals = np.empty((len(distinct), self.width))
        totals[:, self._positions] = by_label.totals(self._values.T).T
        for term in self._coded:
            totals[:, term.columns] = by_label.crossed(term, np.ones(len(w)))
        return Totals(((distinct, totals),))

    def gram(self, w: Array) -> Gram:
        *smaller, largest = sorted(self._coded, key=lambda term: len(term.span))
        weighted = self._values.T * w if np.count_nonzero(w != 1) else self._values.T

        def with_earlier(term: Codes, earlier: list[Codes]) -> Array:
            return np.hstack([term.totals(weighted).T, *(term.crossed(other, w) for other in earlier)])

        corner = np.dot(weighted, self._values)
        corner = (corner + corner.T) / 2
        for k, term in enumerate(smaller):
            cross = with_earlier(term, smaller[:k])
            corner = np.block([[corner, cross.T], [cross, np.diag(term.totals(term.at_values(w)))]])
        others = np.concatenate([self._positions, *(term.positions for term in smaller)])
        order = others.argsort()
        cross = with_earlier(largest, smaller)[:, order]
        d = largest.totals(largest.at_values(w))
        gram = EliminatedGram(largest.positions, others[order], d, cross, corner[order[:, None], order])
        return gram if self.width >= LARGE else Gram(gram.matrix)

    def squared_lengths(self, factors: Array | None = None) -> Array:
        lengths = super().squared_lengths(None if factors is None else factors[self._positions])
        for term in self._coded:
            lengths += term.at_values(term.times(np.ones(self.width) if factors is None else factors))
        return lengths

    def quadratic_forms(self, matrix: Matrix) -> Array:
        x = self._values.T
        with_narrow = submatrix(matrix, self._positions, np.arange(self.width))
        halves = with_narrow[:, self._positions] / 2 @ x
        for term in self._coded:
            halves += term.times(with_narrow)
        forms: Array = 2 * np.einsum("ij,ij->j", x, halves)
        diagonal = matrix.diagonal()
        for term in self._coded:
            forms += term.at_values(term.times(diagonal))
        for first, second in combinations(self._coded, 2):
            between = np.pad(2 * submatrix(matrix, first.positions, second.positions), (0, 1))
            forms += first.at_values(second.at_values(between.take(first.cells(second))))
        return forms

    def leverages(self, gram: Gram) -> Array:
        return self.quadratic_forms(gram.inverse).clip(min=0)

    def marks(self) -> FeatureMatrix:
        return self._changed(super().marks(), lambda term: term._replace(values=np.sign(term.filled)))

    def take(self, positions: Array) -> FeatureMatrix:
        return self._changed(super().take(positions), lambda term: term.take(positions))

    def scaled(self, factor: Array) -> FeatureMatrix:
        return self._changed(super().scaled(factor), lambda term: term.scaled(factor))

    def selected(self, columns: Sequence[int] | Array) -> FeatureMatrix:
        kept = np.asarray(columns, int)
        narrow = super().selected(np.flatnonzero(np.isin(self._positions, kept)))
        terms = tuple(term for term in (term.selected(kept) for term in self._coded) if len(term.span))
        return CodedMatrix(narrow, np.flatnonzero(np.isin(kept, self._positions)), terms) if terms else narrow

    def column(self, j: int) -> Array:
        for term in self._coded:
            if int(j) in term.span:
                return np.where(term.codes == j - term.span.start, term.filled, 0)
        return super().column(int(np.searchsorted(self._positions, j)))

    def repeats(self, positions: Array) -> Array:
        positions = super().repeats(positions)
        for term in self._coded:
            positions = _repeated(term.filled, positions)
        return positions

    def dense(self) -> Array:
        values = np.zeros((len(self._values), self.width), order="F")
        values[:, self._positions] = self._values
        for term in self._coded:
            values[np.arange(len(values)), term.span.start + term.codes % len(term.span)] = term.filled
        return values

    def _times(self, theta: Array) -> Array:
        product = super()._times(theta[..., self._positions])
        for term in self._coded:
            product += term.times(theta)
        return product

    def _changed(self, narrow: FeatureMatrix, change: Callable[[Codes], Codes]) -> FeatureMatrix:
        return CodedMatrix(narrow, self._positions, tuple(map(change, self._coded)))


class StackedMatrix(FeatureMatrix):
    """X (groups, n, p), of groups that have equally many rows. Each product has that leading axis too."""

    __slots__ = ()

    def __init__(self, values: Array) -> None:
        self._values = values
        self.absorbed = ()

    @property
    def width(self) -> int:
        return int(self._values.shape[-1])

    def member(self, k: int) -> FeatureMatrix:
        return FeatureMatrix(self._values[k])

    def total(self, w: Array) -> Array:
        return np.asarray(np.vecmat(w, self._values))

    def gram(self, w: Array) -> Gram:
        return StackedGram(self._values.mT * w[..., None, :] @ self._values)

    def leverages(self, gram: Gram) -> Array:
        return np.asarray(np.square(gram.whitener.mT @ self._values.mT).sum(-2))

    def selected(self, columns: Sequence[int] | Array) -> FeatureMatrix:
        return StackedMatrix(self._values[..., columns])

    def _times(self, theta: Array) -> Array:
        return np.asarray(np.matvec(self._values, theta))


def _repeated(column: Array, positions: Array) -> Array:
    """Those of the positions whose value equals the one before."""
    return positions.compress(column.take(positions) == column.take(positions - 1))
