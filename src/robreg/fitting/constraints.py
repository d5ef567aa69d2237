"""--constraint: from the user's words, about coefficients in the user's units, to a region of θ."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.errors import FitError, UsageError
from robreg.estimators.estimate import Estimate
from robreg.numerics.linalg import squared_row_norms, whitener
from robreg.numerics.region import Constraint, Region
from robreg.numerics.summaries import Top
from robreg.tables.chunk import match_name
from robreg.wording import suggestion

COMPARISON = re.compile(r"(.+?)\s*(<=|>=)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)", re.DOTALL)
FORMS = "nonneg, simplex, l2<=R, l1<=R, sup<=H, TERM>=a or TERM<=b (in quotes, for the shell)"


@dataclass(frozen=True)
class Constraints:
    fixed: tuple[Constraint, ...]
    low: Array  # of each coefficient
    high: Array
    sup: tuple[str, float] | None  # a label, and the bound on the size of every fitted value

    @classmethod
    def parse(
        cls, texts: Sequence[str], terms: list[str], intercept: bool, matrix: Array, offset: Array
    ) -> "Constraints":
        """The coefficients of `terms` are matrix·θ + offset."""
        slopes, found, sup = slice(int(intercept), None), [], None
        low, high = np.full(len(terms), -np.inf), np.full(len(terms), np.inf)
        for text in map(str.strip, texts):
            comparison = COMPARISON.fullmatch(text)
            if text.lower() in ("nonneg", "simplex"):
                low[slopes] = np.maximum(low[slopes], 0)
                found.append(Constraint(text, "below", -matrix[slopes], -offset[slopes]))
                if text.lower() == "simplex":
                    found.append(Constraint(text, "equal", matrix[slopes].sum(0)[None], np.array([-1.0])))
                continue
            if not comparison:
                raise UsageError(f"--constraint cannot be '{text}'. Write {FORMS}.")
            name, sign, value = comparison[1].strip("`"), 1 if comparison[2] == "<=" else -1, float(comparison[3])
            if comparison[1].lower() in ("l1", "l2", "sup") and (sign > 0 or name not in terms):
                if sign < 0 or value <= 0:
                    raise UsageError(
                        f"'{text}' is empty, a single point or not convex. Write {name}<=R with R above 0."
                    )
                if name.lower() == "sup":
                    sup = (text, value) if sup is None or value < sup[1] else sup
                else:
                    found.append(
                        Constraint(text, "l1" if "1" in name else "l2", matrix[slopes] / value, offset[slopes])
                    )
            elif (term := match_name(name, terms)) is None:
                raise UsageError(f"--constraint names '{name}', which is no term. {suggestion(name, terms)}")
            else:
                j = terms.index(term)
                found.append(Constraint(text, "below", sign * matrix[[j]], sign * (offset[[j]] - value)))
                low[j], high[j] = (low[j], min(high[j], value)) if sign > 0 else (max(low[j], value), high[j])
        return cls(tuple(found), low, high, sup)

    def snapped(self, coefficients: Array, rounding: Array) -> Array:
        """With those that lie within `rounding` of a bound exactly on it."""
        for bound in (self.low, self.high):
            coefficients = np.where(np.abs(coefficients - bound) <= rounding, bound, coefficients)
        return np.clip(coefficients, self.low, self.high)

    def fit(self, estimator: Callable[[Region], Estimate], design: Design, level: float) -> Estimate:
        """`sup` is two constraints for each row. Start with the outermost rows, and add those that a fit violates."""
        if self.sup is None:
            return estimator(Region(self.fixed))
        (label, height), sample = self.sup, design.sample()
        x = (sample.x / sample.sqrt_weight[:, None])[
            np.argsort(-squared_row_norms(sample.x @ whitener(design.gram)))[:200]
        ]
        for _ in range(100):
            offset = np.repeat([level - height, -level - height], len(x))
            estimate = estimator(Region((*self.fixed, Constraint(label, "below", np.vstack([x, -x]), offset))))
            worst = design.reduce(_violations(estimate.theta, level, height, 20 + 5 * design.p))
            if not len(worst.keys):
                return estimate
            x = np.vstack([x, worst.records[1:].T])
        raise FitError(f"The fit under {label} did not converge.")


def _violations(theta: Array, level: float, height: float, most: int) -> Callable[[Block], Top]:
    def worst(block: Block) -> Top:
        size = np.abs(block.x @ theta / block.sqrt_weight + level)
        over = block.take(beyond := size > height * (1 + 1e-9))
        return Top.of(most, size[beyond], over.row, *(over.x.T / over.sqrt_weight))

    return worst
