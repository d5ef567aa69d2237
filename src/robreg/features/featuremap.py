"""φ: from rows to the columns of a design."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise, product
from math import prod

import numpy as np

from robreg import limits
from robreg.arrays import Array
from robreg.errors import DataError, UsageError
from robreg.features.bases import Basis, Levels, Plain, Powers
from robreg.features.catalogue import Call
from robreg.features.formula import Formula, Term
from robreg.features.kernels import Kernel
from robreg.features.variable import Profile, Variable
from robreg.record import Record
from robreg.tables.rows import Rows

INTERCEPT = "intercept"

# Caps that keep the product of the widths of a term's factors finite.
WIDEST_FACTOR = 1e12
MOST_FACTORS = 20


class Factor(Record, frozen=True):
    """One of the bases whose product is a term."""

    basis: Basis
    skip: int  # 1 if its first column is the reference, and left out

    def names(self) -> list[str]:
        return self.basis.names()[self.skip :]

    def columns(self, rows: Rows) -> Array:
        return self.basis.columns(rows)[self.skip :]


class FeatureMap(Record, frozen=True, dict=True):
    """The intercept, then each term: all the products of its factors' columns."""

    intercept: bool
    terms: list[list[Factor]]
    kernel: Kernel | None = None  # if any, the terms are only its input

    @classmethod
    def learn(cls, formula: Formula, profile: Profile, centre_powers: bool) -> "FeatureMap":
        """`centre_powers` is for fits that a change of basis leaves as they are: those with no penalty."""
        spanned = {frozenset(term) for term in formula.terms}
        if formula.intercept:
            spanned.add(frozenset())
        terms = []
        width = 0
        for term in formula.terms:
            centre = centre_powers and formula.intercept and len(term) == 1
            factors = _learn_factors(term, profile, spanned, centre)
            width += prod(len(factor.names()) for factor in factors)
            if width > limits.DESIGN_COLUMNS:
                raise DataError(_too_wide(term, width))
            terms.append(factors)
        return cls(formula.intercept, terms)

    @cached_property
    def term_names(self) -> list[list[str]]:
        """The names of each term's columns."""
        return [[_joined(names) for names in product(*(factor.names() for factor in term))] for term in self.terms]

    @cached_property
    def names(self) -> list[str]:
        """Of φ's columns."""
        if self.kernel:
            names = [f"landmark {k + 1}" for k in range(len(self.kernel.landmarks))]
        else:
            names = [name for names in self.term_names for name in names]
        return [INTERCEPT, *names] if self.intercept else names

    @cached_property
    def _input_columns(self) -> list[range]:
        """Where each term lies in `inputs`."""
        edges = accumulate(map(len, self.term_names), initial=int(self.intercept))
        return [range(start, stop) for start, stop in pairwise(edges)]

    @property
    def _landmark_columns(self) -> range:
        return range(int(self.intercept), len(self.names))

    @cached_property
    def term_columns(self) -> dict[str, range]:
        """φ's columns by term, such as `age:region`, without the intercept. A kernel is one term, `kernel`.

        Terms that would share a label, such as two splines of x, are `bs(x)` and `bs(x) #2`.
        """
        if self.kernel:
            return {"kernel": self._landmark_columns}
        by_label = {}
        uses = Counter[str]()
        for term, columns in zip(self.terms, self._input_columns, strict=True):
            label = _joined([factor.basis.label for factor in term])
            uses[label] += 1
            by_label[label if uses[label] == 1 else f"{label} #{uses[label]}"] = columns
        return by_label

    def columns_of(self, column_name: str) -> list[int]:
        """The columns of φ that read this column of the table."""
        found: list[int] = []
        for term, columns in zip(self.terms, self._input_columns, strict=True):
            if any(x.column == column_name for factor in term for x in factor.basis.variables):
                found += columns
        return list(self._landmark_columns) if self.kernel and found else found

    @property
    def indicator_columns(self) -> list[int]:
        """The columns of φ that are products of categories' indicators only."""
        if self.kernel:
            return []
        found: list[int] = []
        for term, columns in zip(self.terms, self._input_columns, strict=True):
            if all(isinstance(factor.basis, Levels) for factor in term):
                found += columns
        return found

    @property
    def variable_columns(self) -> dict[int, Variable]:
        """The columns of φ that are a numeric variable itself, up to its centre and unit."""
        alone = (
            (place.start, term[0].basis)
            for term, place in zip(self.terms, self._input_columns, strict=True)
            if len(term) == 1
        )
        return {} if self.kernel else {column: basis.x for column, basis in alone if isinstance(basis, Plain | Powers)}

    def variable_value(self, column: int, value: float) -> float:
        """The variable's own value, from that of one of `variable_columns`."""
        (basis,) = (
            term[0].basis for term, place in zip(self.terms, self._input_columns, strict=True) if column in place
        )
        return basis.centre + basis.unit * value if isinstance(basis, Powers) else value

    def bases(self) -> Iterator[Basis]:
        return (factor.basis for term in self.terms for factor in term)

    def variables(self) -> list[Variable]:
        """The numeric ones."""
        numeric = (basis for basis in self.bases() if not isinstance(basis, Levels))
        return list(dict.fromkeys(x for basis in numeric for x in basis.variables))

    def inputs(self, rows: Rows) -> Array:
        """The intercept and the terms (n, columns), with contiguous columns. A row that has none holds NaN."""
        phi = np.empty((self.intercept + sum(map(len, self.term_names)), len(rows)))
        phi[: self.intercept] = 1
        for term, place in zip(self.terms, self._input_columns, strict=True):
            columns, *others = (factor.columns(rows) for factor in term)
            for other in others:
                columns = (columns[:, None] * other).reshape(len(columns) * len(other), len(rows))
            phi[place.start : place.stop] = columns
        return phi.T

    def matrix(self, rows: Rows) -> Array:
        """φ (n, len(names))."""
        phi = self.inputs(rows)
        if self.kernel is None:
            return phi
        return np.vstack([phi.T[: self.intercept], self.kernel.similarities(phi[:, self.intercept :])]).T

    def reported(self, coefficients: Array) -> Array:
        """Coefficients of φ's columns (len(names), ...) as those of the named terms: poly() reports raw powers."""
        reported = coefficients.copy()
        if self.kernel:
            return reported
        for term, place in zip(self.terms, self._input_columns, strict=True):
            basis = term[0].basis
            if isinstance(basis, Powers) and (basis.centre, basis.unit) != (0, 1):
                raw = basis.to_raw_powers() @ coefficients[place.start : place.stop]
                reported[0] += raw[0]
                reported[place.start : place.stop] = raw[1:]
        return reported


def _learn_factors(term: Term, profile: Profile, spanned: set[frozenset[Call]], centre_powers: bool) -> list[Factor]:
    """A basis that sums to one spans the term without it, its margin, which is then added to `spanned`.

    If the margin is there already, the basis loses its first column.
    """
    factors = []
    for call in term:
        basis = call.learn(profile)
        if isinstance(basis, Powers) and centre_powers:
            basis = basis.centred(profile)
        margin = frozenset(term) - {call}
        factors.append(Factor(basis, skip=int(basis.PARTITION and margin in spanned)))
        if basis.PARTITION:
            spanned.add(margin)
    return factors


def _joined(names: Sequence[str]) -> str:
    """a:b. A user's column named intercept gets backticks, so that it is never taken for the constant."""
    name = ":".join(names)
    return f"`{name}`" if name == INTERCEPT else name


def refuse_if_too_wide(formula: Formula) -> None:
    """Before any row is looked at."""
    width = 0.0
    for term in formula.terms:
        width += prod(min(call.least_width, WIDEST_FACTOR) for call in term[:MOST_FACTORS])
        if width > limits.DESIGN_COLUMNS:
            raise UsageError(_too_wide(term, width))


def _too_wide(term: Term, width: float) -> str:
    label = ":".join(call.label for call in term)
    return f"The term {label} takes the features to {width:,.0f} columns; the limit is {limits.DESIGN_COLUMNS:,}."
