"""φ: from rows to the columns of a design."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
from msgspec import Struct

from robreg import limits
from robreg.arrays import Array
from robreg.errors import DataError, UsageError
from robreg.features.bases import Basis, Levels, Powers
from robreg.features.formula import Formula, Term
from robreg.features.kernels import Kernel
from robreg.features.variable import Profile, Variable
from robreg.tables.rows import Rows


class Factor(Struct, frozen=True):
    basis: Basis
    skip: int  # 1 if its first column is the reference, and left out


class FeatureMap(Struct, frozen=True, dict=True):
    """The intercept, then each term: all the products of its factors' columns."""

    intercept: bool
    terms: list[list[Factor]]
    ranges: dict[str, tuple[float, float]]  # of each variable in training
    kernel: Kernel | None = None  # if any, the terms are only its input

    @classmethod
    def learn(cls, formula: Formula, profile: Profile, centre_powers: bool) -> "FeatureMap":
        """`centre_powers` is for fits that a change of basis leaves as they are: those with no penalty."""
        spanned: set[frozenset[object]] = {frozenset(term) for term in formula.terms}
        spanned |= {frozenset()} if formula.intercept else set()
        terms, width = [], 0
        for term in formula.terms:
            factors = []
            for call in term:
                basis, margin = call.learn(profile), frozenset(term) - {call}
                if isinstance(basis, Powers) and centre_powers and formula.intercept and len(term) == 1:
                    basis = basis.centred(profile)
                factors.append(Factor(basis, int(basis.PARTITION and margin in spanned)))
                spanned |= {margin} if basis.PARTITION else set()
            width += prod(len(factor.basis.names()) - factor.skip for factor in factors)
            if width > limits.DESIGN_COLUMNS:
                raise DataError(_too_wide(term, width))
            terms.append(factors)
        return cls(formula.intercept, terms, profile.ranges)

    @cached_property
    def term_names(self) -> list[list[str]]:
        return [[":".join(n) for n in product(*(f.basis.names()[f.skip :] for f in term))] for term in self.terms]

    @cached_property
    def names(self) -> list[str]:
        rest = [name for names in self.term_names for name in names]
        if self.kernel:
            rest = [f"landmark {k + 1}" for k in range(len(self.kernel.landmarks))]
        return ["intercept"] * self.intercept + rest

    def bases(self) -> Iterator[Basis]:
        return (factor.basis for term in self.terms for factor in term)

    def variables(self) -> list[Variable]:
        """The numeric ones."""
        found = (getattr(basis, "xs", None) or [basis.x] for basis in self.bases() if not isinstance(basis, Levels))  # type: ignore[union-attr]
        return list(dict.fromkeys(x for xs in found for x in xs))

    def inputs(self, rows: Rows) -> Array:
        """The intercept and the terms (n, columns), with contiguous columns. A row that has none holds NaN."""
        phi = np.empty((self.intercept + sum(map(len, self.term_names)), len(rows)))
        phi[: self.intercept], at = 1, int(self.intercept)
        for term in self.terms:
            columns, *others = (factor.basis.columns(rows)[factor.skip :] for factor in term)
            for other in others:
                columns = (columns[:, None] * other).reshape(len(columns) * len(other), len(rows))
            phi[at : at + len(columns)], at = columns, at + len(columns)
        return phi.T

    def matrix(self, rows: Rows) -> Array:
        """φ (n, len(names))."""
        phi = self.inputs(rows)
        if self.kernel is None:
            return phi
        return np.vstack([phi.T[: self.intercept], self.kernel.similarities(phi[:, self.intercept :])]).T

    def reported(self, coefficients: Array) -> Array:
        """Coefficients of φ's columns (len(names), ...) as those of the named terms: poly() reports raw powers."""
        reported, at = coefficients.copy(), int(self.intercept)
        for term, names in zip(self.terms, self.term_names, strict=True) if not self.kernel else ():
            if isinstance(basis := term[0].basis, Powers) and (basis.centre, basis.unit) != (0, 1):
                raw = basis.to_raw_powers() @ coefficients[at : at + len(names)]
                reported[0] += raw[0]
                reported[at : at + len(names)] = raw[1:]
            at += len(names)
        return reported


def refuse_if_too_wide(formula: Formula) -> None:
    """Before any row is looked at."""
    width = 0.0
    for term in formula.terms:
        width += prod(min(call.least_width, 1e12) for call in term[:20])
        if width > limits.DESIGN_COLUMNS:
            raise UsageError(_too_wide(term, width))


def _too_wide(term: Term, width: float) -> str:
    label = ":".join(call.label for call in term)
    return f"The term {label} takes the features to {width:,.0f} columns; the limit is {limits.DESIGN_COLUMNS:,}."
