"""--constraint: from the user's words, about coefficients in the user's units, to a region of θ."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from robreg.design.block import Block
from robreg.design.problem import Problem
from robreg.errors import FitError, UsageError
from robreg.estimators import Estimate
from robreg.fitting.preparation import Prepared
from robreg.numerics.region import Constraint, Region
from robreg.numerics.summaries import Top
from robreg.tables import match_name
from robreg.tables.numbers import plain_number
from robreg.types import Array
from robreg.wording import suggestion

COMPARISON = re.compile(r"(.+?)\s*(<=|>=)\s*([^<>=]+)", re.DOTALL)
FORMS = "nonneg, simplex, l2<=R, l1<=R, sup<=H, TERM>=a or TERM<=b (in quotes, for the shell)"
FIRST_SUP_ROWS = 200
MOST_SUP_ROUNDS = 100


class _Wish(NamedTuple):
    """One constraint, as it was asked for."""

    label: str
    kind: Literal["at least", "at most", "sum to", "l1", "l2", "sup"]
    terms: slice  # of the coefficients
    value: float


@dataclass(frozen=True)
class Constraints:
    fixed: tuple[Constraint, ...]
    low: Array  # of each coefficient
    high: Array
    sup: _Wish | None  # the bound on the size of every fitted value

    @classmethod
    def parse(cls, texts: Sequence[str], prepared: Prepared) -> Constraints:
        if not texts:
            return NO_CONSTRAINTS
        terms = prepared.terms
        wishes = [wish for text in texts for wish in _wishes(text.strip(), terms, prepared.problem.intercept)]
        if not prepared.problem.family.is_linear and any(wish.kind == "sup" for wish in wishes):
            raise UsageError("--link log takes no sup<=H. Constrain the coefficients.")
        low = np.full(len(terms), -np.inf)
        high = np.full(len(terms), np.inf)
        for wish in wishes:
            if wish.kind == "at least":
                low[wish.terms] = low[wish.terms].clip(min=wish.value)
            elif wish.kind == "at most":
                high[wish.terms] = high[wish.terms].clip(max=wish.value)
        fixed = tuple(_on_theta(wish, prepared) for wish in wishes if wish.kind != "sup")
        sup = min((wish for wish in wishes if wish.kind == "sup"), key=lambda wish: wish.value, default=None)
        return cls(fixed, low, high, sup)

    def snapped(self, coefficients: Array, rounding: Array) -> Array:
        """With those that lie within `rounding` of a bound exactly on it."""
        for bound in (self.low, self.high):
            coefficients = np.where(np.abs(coefficients - bound) <= rounding, bound, coefficients)
        return np.clip(coefficients, self.low, self.high)

    def fit(self, estimator: Callable[[Problem], Estimate], problem: Problem, y_centre: float) -> Estimate:
        """`sup` is two constraints for each row. Start with the outermost rows, and add those that a fit violates."""

        def within(*constraints: Constraint) -> Estimate:
            region = Region(constraints)
            return estimator(problem.under(replace(problem.penalty, region=region)) if region else problem)

        if self.sup is None:
            return within(*self.fixed)
        height = self.sup.value
        sample = problem.sample()
        x = sample.take(np.argsort(-sample.leverages(problem.gram))[:FIRST_SUP_ROWS]).x.dense()
        for _ in range(MOST_SUP_ROUNDS):
            offset = np.repeat([y_centre - height, -y_centre - height], len(x))
            estimate = within(*self.fixed, Constraint(self.sup.label, "below", np.vstack([x, -x]), offset))
            worst = problem.reduce(partial(_violations, theta=estimate.theta, y_centre=y_centre, height=height))
            if not len(worst.keys):
                return estimate
            x = np.vstack([x, worst.records.T])
        raise FitError(f"The fit under {self.sup.label} did not converge.")


NO_CONSTRAINTS = Constraints((), np.array(-np.inf), np.array(np.inf), None)


def _wishes(text: str, terms: list[str], intercept: bool) -> Iterator[_Wish]:
    slopes = slice(int(intercept), None)
    if text.lower() in ("nonneg", "simplex"):
        yield _Wish(text, "at least", slopes, 0.0)
        if text.lower() == "simplex":
            yield _Wish(text, "sum to", slopes, 1.0)
        return
    comparison = COMPARISON.fullmatch(text)
    value = plain_number(comparison[3]) if comparison else None
    if comparison is None or value is None or abs(value) >= 1e100:
        raise UsageError(f"--constraint cannot be '{text}'. Write {FORMS}.")
    name = comparison[1] if comparison[1] in terms else comparison[1].strip("`")
    at_most = comparison[2] == "<="
    norm = comparison[1].lower()
    if norm in ("l1", "l2", "sup") and (at_most or name not in terms):
        if not at_most or value <= 0:
            raise UsageError(f"'{text}' is empty, a single point or not convex. Write {name}<=R with R above 0.")
        yield _Wish(text, "sup" if norm == "sup" else "l1" if norm == "l1" else "l2", slopes, value)
    elif (term := match_name(name, terms)) is not None:
        j = terms.index(term)
        yield _Wish(text, "at most" if at_most else "at least", slice(j, j + 1), value)
    else:
        raise UsageError(f"--constraint names '{name}', which is no term. {suggestion(name, terms)}")


def _on_theta(wish: _Wish, prepared: Prepared) -> Constraint:
    matrix = np.asarray(prepared.to_user)[wish.terms]
    offset = prepared.offset[wish.terms]
    if wish.kind == "l1" or wish.kind == "l2":
        return Constraint(wish.label, wish.kind, matrix / wish.value, offset)
    if wish.kind == "sum to":
        return Constraint(wish.label, "equal", matrix.sum(0)[None], np.array([-wish.value]))
    sign = 1 if wish.kind == "at most" else -1
    return Constraint(wish.label, "below", sign * matrix, sign * (offset - wish.value))


def _violations(block: Block, theta: Array, y_centre: float, height: float) -> Top:
    size = np.abs(block.x.times(theta) + y_centre)
    beyond = size > height * (1 + 1e-9)
    return Top.of(20 + 5 * len(theta), size[beyond], *block.take(beyond).x.dense().T)
