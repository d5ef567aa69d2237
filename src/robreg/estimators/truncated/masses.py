"""Point masses of the response: no claim, no rain. One would draw a robust fit to itself, with a scale of zero."""

from dataclasses import dataclass

import numpy as np

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.design import Design
from robreg.estimators.truncated.state import Screen
from robreg.numerics.linalg import solve
from robreg.numerics.scales import mad_scale, quantile

MASS = 0.2  # a value with this share of the rows is one


@dataclass(frozen=True)
class Masses:
    muted: Block  # the sample, with little weight on the masses
    genuine: tuple[float, ...]  # those that lie among the other values, unlike a code such as −999
    majority: float | None
    step: float  # the usual gap between neighbouring values: 1 for counts, next to nothing for measurements
    least_scale: float

    def majority_screen(self, design: Design) -> Screen | None:
        """A majority is itself the start, and the other rows' distance from it the scale."""
        if (mass := self.majority) is None:
            return None
        sample, screen = design.sample(), Screen(np.zeros(design.p), 1.0, masses=(mass,))
        others = design.view(lambda block: block.weighted(~screen.is_mass(block)))
        rest = others.with_blocks(
            others.blocks, max(int(others.reduce(lambda b: np.count_nonzero(b.counts))), 1)
        ).sample()
        flat = sample._replace(y=mass * sample.sqrt_weight)
        theta = mass * np.eye(design.p)[0] if design.intercept else solve(*flat.cross_products()[:2])
        scale = mad_scale(rest.residuals(theta), rest.counts) if len(rest.y) else 0.0
        return Screen(theta, max(scale, design.zero_tolerance), masses=(mass,))


def masses_in(sample: Block) -> Masses:
    y: Array = sample.y / sample.sqrt_weight
    values, index = np.unique(y, return_inverse=True)
    counts, gaps = np.bincount(index, sample.counts), np.sort(np.diff(values))
    shares, step = counts / counts.sum(), float(gaps[len(gaps) // 4]) if len(gaps) else 0.0
    if not (common := (shares >= MASS) & (counts > 2.5)).any():
        return Masses(sample, (), None, step, 0.0)
    muted = sample.weighted(np.where(common, MASS / 4 / shares, 1)[index])
    centre = quantile(y, muted.counts)
    near = np.abs(values - centre) <= 10 * mad_scale(y - centre, muted.counts)
    majority = float(values[shares.argmax()]) if shares[common].max() >= 0.5 else None
    return Masses(muted, tuple(values[common & near].tolist()), majority, step, step)
