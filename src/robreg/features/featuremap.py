"""φ: from rows to the columns of a design."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise, product
from math import prod
from typing import Literal

import numpy as np
from msgspec import field

from robreg import limits
from robreg.errors import DataError, UsageError
from robreg.features import Profile, Variable, columns_of
from robreg.features.bases import Basis, Gap, Levels, Plain, Powers
from robreg.features.formula import Call, Formula, Term
from robreg.numerics.linalg import squared_row_norms
from robreg.tables.rows import Rows
from robreg.types import Array, Record
from robreg.wording import suggestion

INTERCEPT = "intercept"
MANY_LEVELS = 30  # from here on, a column of codes is quicker than as many indicators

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
    absorbed: list[Levels] = field(default_factory=list)  # their levels have effects, but are no columns

    @classmethod
    def learn(cls, formula: Formula, profile: Profile, centre_powers: bool) -> FeatureMap:
        """`centre_powers` is for fits that a change of basis leaves as they are: those with no penalty."""
        spanned = {frozenset(term) for term in formula.terms}
        if formula.intercept:
            spanned.add(frozenset())
        ordered = _references_first(profile, formula.references)
        terms = []
        width = 0
        for term in formula.terms:
            centre = centre_powers and formula.intercept and len(term) == 1
            factors = _learn_factors(term, ordered, spanned, centre)
            width += prod([1 if type(factor.basis) is Plain else len(factor.names()) for factor in factors])
            if width > limits.DESIGN_COLUMNS:
                raise DataError(_too_wide(term, width))
            terms.append(factors)
        terms += [[Factor(Gap(Variable(name)), skip=0)] for name in profile.flagged]
        terms += [[Factor(Plain(Variable(formula.exposure)), skip=0)]] if formula.exposure else []
        absorbed = [Levels.learn(profile, Variable(name)) for name in formula.absorbed]
        return cls(formula.intercept, terms, absorbed=absorbed)

    @cached_property
    def term_names(self) -> list[list[str]]:
        """The names of each term's columns."""
        plain = self.plain_terms
        return [
            [_joined([plain[k].name])] if k in plain else [*map(_joined, product(*map(Factor.names, term)))]
            for k, term in enumerate(self.terms)
        ]

    @cached_property
    def interactions(self) -> dict[str, tuple[str, ...]]:
        """The factors in the name of each product, a term or a column. In any order they make the same product."""
        products = [term for term in self.terms if len(term) > 1]
        labels = [tuple(factor.basis.label for factor in term) for term in products]
        columns = [names for term in products for names in product(*map(Factor.names, term))]
        return {_joined(names): names for names in labels + columns}

    @cached_property
    def plain_terms(self) -> dict[int, Variable]:
        """By position, those that are a numeric variable and no more. They are worked on as one matrix."""
        return {
            k: first.basis.x for k, (first, *more) in enumerate(self.terms) if type(first.basis) is Plain and not more
        }

    @cached_property
    def _other_terms(self) -> dict[int, tuple[list[Factor], range]]:
        """By position, with their columns."""
        return {k: (term, self._input_columns[k]) for k, term in enumerate(self.terms) if k not in self.plain_terms}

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

    @cached_property
    def _terms_by_column(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for k, term in enumerate(self.terms):
            for name in {name for factor in term for x in factor.basis.variables for name in x.columns}:
                found.setdefault(name, []).append(k)
        return found

    def columns_of(self, column_name: str) -> list[int]:
        """The columns of φ that read this column of the table."""
        found = [j for k in self._terms_by_column.get(column_name, ()) for j in self._input_columns[k]]
        return list(self._landmark_columns) if self.kernel and found else found

    def part_reading(self, column_name: str) -> tuple[FeatureMap, list[int]]:
        """Just the terms and absorbed categories that read this column, and the positions of their slopes."""
        if self.kernel:
            return self, list(range(len(self.names)))
        terms = [self.terms[k] for k in self._terms_by_column.get(column_name, ())]
        absorbed = [category for category in self.absorbed if category.x.column == column_name]
        positions = [*self.columns_of(column_name), *self.effect_positions.get(column_name, ())]
        return FeatureMap(False, terms, absorbed=absorbed), positions

    @cached_property
    def effect_positions(self) -> dict[str, range]:
        """Where each absorbed column's effects lie among the slopes."""
        edges = accumulate((len(category.levels) for category in self.absorbed), initial=len(self.names))
        return {each.x.column: range(*ends) for each, ends in zip(self.absorbed, pairwise(edges), strict=True)}

    @property
    def table_columns(self) -> set[str]:
        """Those that it reads."""
        variables = (x for basis in self.bases() for x in ([basis.x] if isinstance(basis, Gap) else basis.variables))
        return {name for x in variables for name in x.columns}

    @cached_property
    def watched(self) -> dict[str, None]:
        """In order, the columns of the table that its terms move with."""
        variables = [x for term in self.terms for factor in term for x in factor.basis.variables]
        return dict.fromkeys([name for x in variables for name in x.columns])

    @property
    def level_columns(self) -> list[int]:
        """The columns of φ in whose term is a category that has several levels."""
        return [j for term, columns in self._other_terms.values() if any(map(_has_levels, term)) for j in columns]

    @property
    def indicator_columns(self) -> list[int]:
        """The columns of φ that are products of indicators only."""
        if self.kernel:
            return []
        found: list[int] = []
        for term, columns in self._other_terms.values():
            if all(isinstance(factor.basis, Levels | Gap) for factor in term):
                found += columns
        return found

    @cached_property
    def variable_columns(self) -> dict[int, Variable]:
        """The columns of φ that are a numeric variable itself, up to its centre and unit."""
        alone = zip(self.terms, self._input_columns, strict=True)
        bases = {place.start: first.basis for (first, *more), place in alone if not (more or self.kernel)}
        return {column: basis.x for column, basis in bases.items() if isinstance(basis, (Plain, Powers))}

    def variable_value(self, column: int, value: float) -> float:
        """The variable's own value, from that of one of `variable_columns`."""
        (basis,) = (
            term[0].basis for term, place in zip(self.terms, self._input_columns, strict=True) if column in place
        )
        return basis.centre + basis.unit * value if isinstance(basis, Powers) else value

    def bases(self) -> Iterator[Basis]:
        yield from (factor.basis for term in self.terms for factor in term)
        yield from self.absorbed

    def variables(self) -> list[Variable]:
        """The numeric ones."""
        numeric = [factor.basis for term in self.terms for factor in term if type(factor.basis) is not Levels]
        return list(dict.fromkeys([x for basis in numeric for x in basis.variables]))

    @property
    def effect_count(self) -> int:
        return sum(len(category.levels) for category in self.absorbed)

    @cached_property
    def coded_terms(self) -> dict[int, range]:
        """By position, the columns of each term that has many, but only one other than zero in any row."""
        return {
            k: place
            for k, (term, place) in self._other_terms.items()
            if len(place) >= MANY_LEVELS and not self.kernel
            if all(isinstance(factor.basis, Levels | Plain) for factor in term)
        }

    def codes(self, term: int, rows: Rows) -> tuple[Array, Array | None]:
        """For one of `coded_terms`, each row's column within it and its value there, as `Codes` has them."""
        codes = np.zeros(len(rows), np.intp)
        is_reference = np.zeros(len(rows), bool)
        values = []
        for factor in self.terms[term]:
            if isinstance(factor.basis, Levels):
                positions = factor.basis.positions(rows)
                codes = codes * (len(factor.basis.levels) - factor.skip) + positions - factor.skip
                is_reference |= positions < factor.skip
                values += [np.where(positions < 0, np.nan, 1)] if positions.min(initial=0) < 0 else []
            else:
                values.append(factor.columns(rows)[0])
        codes[is_reference] = len(self.coded_terms[term])
        return codes, np.prod(values, axis=0) if values else None

    def inputs(self, rows: Rows, without: Collection[int] = ()) -> Array:
        """The intercept and the terms (n, columns), less those at some positions. A row that has none holds NaN."""
        widths = [0 if k in without else place.stop - place.start for k, place in enumerate(self._input_columns)]
        starts = [*accumulate(widths, initial=int(self.intercept))]
        phi = np.empty((starts[-1], len(rows)))
        phi[: self.intercept] = 1
        for k, values in zip(self.plain_terms, columns_of(self.plain_terms.values(), rows), strict=True):
            phi[starts[k]] = values
        for k in self._other_terms.keys() - without:
            columns, *others = (factor.columns(rows) for factor in self.terms[k])
            for other in others:
                columns = (columns[:, None] * other).reshape(len(columns) * len(other), len(rows))
            phi[starts[k] : starts[k + 1]] = columns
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
        for term, place in self._other_terms.values():
            basis = term[0].basis
            if isinstance(basis, Powers) and (basis.centre, basis.unit) != (0, 1):
                raw = basis.to_raw_powers() @ coefficients[place.start : place.stop]
                reported[0] += raw[0]
                reported[place.start : place.stop] = raw[1:]
        return reported


def _has_levels(factor: Factor) -> bool:
    return isinstance(factor.basis, Levels) and len(factor.basis.levels) > 1


def _references_first(profile: Profile, references: dict[str, str]) -> Profile:
    reordered = {}
    for column, levels in profile.levels.items():
        reference = references.get(column)
        if reference is None:
            continue
        if reference not in levels:
            raise DataError(f"{column} has no level {reference!r} to be the reference. {suggestion(reference, levels)}")
        reordered[column] = [reference, *(level for level in levels if level != reference)]
    return replace(profile, levels=profile.levels | reordered)


def _learn_factors(term: Term, profile: Profile, spanned: set[frozenset[Call]], centre_powers: bool) -> list[Factor]:
    """A basis that sums to one spans the term without it, its margin, which is then added to `spanned`.

    If the margin is there already, the basis loses its first column.
    """
    factors = []
    for call in term:
        basis = call.learn(profile)
        if centre_powers and isinstance(basis, Powers):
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


# Kernels, as features: the similarity of a row to each of some landmark rows.

KernelName = Literal["rbf", "matern", "polynomial"]

LARGEST_DECAY = 200  # exp(−200) stands for anything smaller, since subnormal numbers are slow
LEAST_EIGENVALUE = 1e-13  # of the largest eigenvalue, times √landmarks


class Kernel(Record, frozen=True):
    """With z = (x − centre)/spread, d = ‖z − z′‖/bandwidth, and landmarks given as z:

    rbf: exp(−d²/2).   matern: (1 + √3·d)·exp(−√3·d).   polynomial: (1 + z·z′/bandwidth²)^degree.
    """

    name: KernelName
    bandwidth: float
    degree: int
    centre: Array
    spread: Array
    landmarks: Array

    def similarities(self, x: Array) -> Array:
        """(landmarks, rows) for rows x (n, d)."""
        return self.between((x - self.centre) / self.spread)

    def between(self, z: Array) -> Array:
        z = z / self.bandwidth
        landmarks = self.landmarks / self.bandwidth
        if self.name == "polynomial":
            power: Array = (1 + landmarks @ z.T) ** self.degree
            return power
        # One product gives −d²/2, since the norms ride along as two more columns.
        left = np.c_[landmarks, -squared_row_norms(landmarks) / 2, np.ones(len(landmarks))]
        exponent: Array = left @ np.c_[z, np.ones(len(z)), -squared_row_norms(z) / 2].T
        if self.name == "rbf":
            np.maximum(exponent, -LARGEST_DECAY, out=exponent)
            np.exp(exponent, out=exponent)
            return exponent
        squares = np.clip(-6 * exponent, 0, LARGEST_DECAY**2)
        d = np.sqrt(squares)  # √3·d
        matern: Array = (1 + d) * np.exp(-d)
        return matern

    def whitener(self) -> Array:
        """W such that the features similarities·W have the kernel as their inner product, on the landmarks' span."""
        values, vectors = np.linalg.eigh(self.between(self.landmarks))
        kept = values > LEAST_EIGENVALUE * len(values) ** 0.5 * values[-1]
        white: Array = vectors[:, kept] / np.sqrt(values[kept])
        return white
