"""A fit without some of its rows: made again, or foretold by their pull.

A row's pull is how far a coefficient would fall without it, to first order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robreg import limits
from robreg.design.absorbed import AbsorbedGram, Crossings
from robreg.design.block import Block
from robreg.errors import DataError, FitError, UsageError
from robreg.features.featuremap import INTERCEPT
from robreg.fitting.preparation import Training
from robreg.fitting.preparation.absorbing import effect_leverages
from robreg.fitting.refitting import options_like
from robreg.fitting.result import Result, breakdowns_reported, with_and_without_doubts
from robreg.fitting.selection import Selection, select
from robreg.fitting.summarising import listed, reference_levels
from robreg.model.model import Model
from robreg.model.summary import Coefficient
from robreg.numerics.gram import Gram
from robreg.options import Options, methods_taking
from robreg.stores import Store
from robreg.stores.loading import Table
from robreg.tables.rows import Rows
from robreg.types import Array

SMALL_ROWS = 20_000  # up to here, refits are cheap
FULL_LEVERAGE = 1 - 1e-9
SINGULAR = 1e6  # a condition number


class Pulls(NamedTuple):
    """On one coefficient."""

    row: Array
    pull: Array
    say: Array  # the row's share of the information on it
    is_needed: Array  # without such a row, it has no estimate


@dataclass(frozen=True)
class Refits:
    """A model's fit to a table, which can be made again without some rows."""

    table: Table
    options: Options
    selection: Selection
    rows: Store[Rows]

    @classmethod
    def of(cls, table: Table, model: Model) -> Refits:
        if model.fits[0].summary.method in methods_taking("input_law"):
            raise UsageError("A projection cannot be fitted again: the model does not hold the law of the inputs.")
        options = Options(**options_like(model, {}))
        selection = select(table, options)
        return cls(table, options, selection, table.rows(selection.columns, selection.clock))

    @breakdowns_reported()
    def _fit(self, rows: Store[Rows]) -> Result:
        training = Training.of(rows, self.table.height, self.selection, self.options, None)
        return with_and_without_doubts(training, self.options)[0]

    @cached_property
    def whole(self) -> Result:
        return self._fit(self.rows)

    @property
    def is_small(self) -> bool:
        return self.table.height <= SMALL_ROWS

    def coefficient(self, term: str) -> Coefficient:
        if term not in self.whole.prepared.terms or not self.whole.coefficients[self._position(term)].std_error:
            raise DataError(f"These rows give no standard error for {term}. Pass the table that was fitted.")
        return self.whole.coefficients[self._position(term)]

    def _position(self, term: str) -> int:
        return self.whole.prepared.terms.index(term)

    def without(self, gone: Array, with_errors: bool = False) -> dict[str, Coefficient]:
        """By term, less those that have changed their meaning with a reference level. Empty if the fit fails."""
        try:
            result = self._fit(self.rows.view(lambda rows: rows.take(~np.isin(rows.row, gone))))
            terms = result.prepared.terms
            no_errors = [[None] * 4] * len(terms)
            found = result.coefficients if with_errors else listed(terms, result.estimates.tolist(), no_errors)
        except DataError, FitError:
            return {}
        now, before = (reference_levels(each.prepared.encoder.features) for each in (result, self.whole))
        moved = [f"{name}=" for name in before if now.get(name) != before[name]]
        if moved and any(":" in term for term in terms):
            return {}
        return {each.term: each for each in found if not (moved and each.term.startswith((*moved, INTERCEPT)))}

    @cached_property
    def _of_effects(self) -> Callable[[Block], Array | float] | None:
        """What absorbed effects add to a row's leverage. None if they are too many to tell."""
        fit = self.whole.fit
        if not fit.problem.columns.absorbed:
            return lambda _: 0.0
        family, theta = fit.problem.family, fit.estimate.theta
        gram = AbsorbedGram(fit.estimate.rows.reduce(lambda block: Crossings.of(family.linearised(block, theta))))
        if len(gram.others) > limits.GRAM_COLUMNS:
            return None
        leverages = effect_leverages(gram)
        return lambda block: block.at_weight(leverages(block.x))

    @property
    def pulls_are_exact(self) -> bool:
        options = self.options
        is_plain = options.link == "identity" and not (self.whole.estimate.regulariser or self.selection.fits_noise)
        return options.method == "ols" and is_plain and self._of_effects is not None

    def _direction(self, term: str) -> Array:
        """What takes a total of scores times x to its pull."""
        fit = self.whole.fit
        estimate, to_user = fit.estimate, fit.to_coefficients
        bread = estimate.regulariser.stiffened(estimate.influence.hessian, estimate.theta)
        return np.ravel(np.eye(1, len(to_user), self._position(term)) @ to_user @ bread.inverse) / estimate.rows.n

    def joint_pull(self, term: str, gone: Array) -> float | None:
        """Of these rows, by one step from the Gram matrix less theirs. None if that is singular."""
        fit = self.whole.fit
        estimate, family = fit.estimate, fit.problem.family
        theta, scores = estimate.theta, estimate.influence.scores

        def of_block(block: Block) -> tuple[Gram, Array]:
            block = family.linearised(block.take(np.isin(block.row, gone)), theta)
            return block.gram(), block.total(scores(block, block.residuals(theta)))

        theirs, score = estimate.rows.reduce(of_block)
        left = np.eye(len(theta)) - np.asarray(theirs.matrix @ fit.stiffened.inverse) / estimate.rows.n
        if np.linalg.cond(left) > SINGULAR:
            return None
        return float(self._direction(term) @ np.linalg.solve(left, score))

    def pulls(self, term: str) -> Pulls:
        fit = self.whole.fit
        estimate, family = fit.estimate, fit.problem.family
        theta, n, scores, gram = estimate.theta, estimate.rows.n, estimate.influence.scores, fit.stiffened
        direction = self._direction(term)
        of_effects = self._of_effects or (lambda _: 0.0)

        def of_block(block: Block) -> list[Array]:
            block = family.linearised(block, theta)
            say = block.moves(direction)
            leverage = block.counts * (block.leverages(gram) / n + of_effects(block))
            pull = block.counts * say * scores(block, block.residuals(theta))
            pull /= np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.inf)
            return [np.array([block.row, pull, block.counts * say * say, leverage])[:, block.counts > 0]]

        row, pull, say, leverage = np.hstack(estimate.rows.reduce(of_block))
        say /= say.sum()
        return Pulls(row.astype(int), pull, say, (leverage >= FULL_LEVERAGE) & (say > 1 - FULL_LEVERAGE))
