"""One fitted function, and how rows become its blocks."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from robreg.arrays import Array
from robreg.design.block import Block
from robreg.design.coordinates import Coordinates
from robreg.estimators.weighting import Weighting
from robreg.features.featuremap import FeatureMap
from robreg.features.variable import Variable
from robreg.inference.conformal import Calibration
from robreg.model.summary import Summary
from robreg.numerics.linalg import squared_row_norms
from robreg.tables.rows import Rows

BLOCK_CELLS = 2**19  # small enough to stay in the processor's cache


class Roles(Struct, frozen=True):
    """The columns that are no features."""

    target: Variable
    weights: str | None = None
    counts: str | None = None
    cluster: str | None = None


class Encoder(Struct, frozen=True):
    """From rows to blocks."""

    roles: Roles
    features: FeatureMap
    coordinates: Coordinates
    mean_weight: float = 1.0

    @property
    def block_rows(self) -> int:
        return max(1024, min(BLOCK_CELLS // len(self.features.names), 2**15))

    def block(self, rows: Rows) -> Block:
        """Weights, counts and clusters are used if the rows have them."""
        roles, ones = self.roles, np.ones(len(rows))
        x, y = self.coordinates.x(self.features.matrix(rows)), roles.target.values(rows) - self.coordinates.level
        root = ones
        if roles.weights in rows.numbers:
            root = np.sqrt(rows.numbers[roles.weights] / self.mean_weight)
            x, y = np.multiply(x, root[:, None], out=x), y * root
        cluster = rows.keys.get(roles.cluster or "", rows.row)
        return Block(x, y, rows.numbers.get(roles.counts, ones) if roles.counts else ones, rows.row, root, cluster)


class Fitted(Struct, frozen=True):
    encoder: Encoder
    theta: Array
    weighting: Weighting
    calibration: Calibration
    summary: Summary

    @property
    def group(self) -> tuple[str, ...]:
        return tuple((self.summary.group or {}).values())

    def predict(self, rows: Rows, level: float | None = None) -> Array:
        """(1, n) predictions, or with `level` (3, n): those, and the lower and upper ends of their intervals."""
        coordinates, parts = self.encoder.coordinates, []
        slopes = coordinates.slopes(np.column_stack([self.theta, self.calibration.log_spread][: 2 if level else 1])).T
        for part in rows.slices(self.encoder.block_rows):
            with np.errstate(all="ignore"):
                phi = self.encoder.features.matrix(part)
                phi -= coordinates.centre
                parts.append(np.where(np.isfinite(phi.sum(1)), slopes @ phi.T, np.nan))
        fitted, *log_spread = np.hstack(parts)
        offsets = self.calibration.offsets(fitted, log_spread[0], level) if level else ()
        found = np.array([fitted + offset + coordinates.level for offset in (0, *offsets)])
        if level and self.encoder.features.ranges[self.encoder.roles.target.name][0] >= 0:  # a cost is never negative
            found[1:] = np.maximum(found[1:], np.minimum(found[0], 0))
        return found

    def blocks(self, rows: Rows) -> Iterator[tuple[Array, Block]]:
        """The rows that have a response and a prediction: their positions, and their block."""
        size = self.encoder.block_rows
        for number, part in enumerate(rows.slices(size)):
            block = self.encoder.block(part)
            good = np.flatnonzero(
                (squared_row_norms(block.x) + block.y**2 < 1e200) & part.usable & (block.sqrt_weight > 0)
            )
            yield number * size + good, block if len(good) == len(part) else block.take(good)
