"""A covariance matrix, and its compact form in a model file."""

from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from robreg.numerics.lowrank import Matrix

SINGLE_PRECISION_FROM = 200  # columns. Such a matrix is nearly all levels, whose correlations need no more digits


class SymmetricMatrix:
    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    def packed(self) -> dict[str, Any]:
        """The roots of its diagonal, and the correlations below it, row by row, as little-endian floats."""
        deviations = np.sqrt(np.maximum(self.matrix.diagonal(), 0))
        unit = np.where(deviations > 0, deviations, 1)
        width = 4 if len(unit) >= SINGLE_PRECISION_FROM else 8
        rows = ((row[:i] / unit[i] / unit[:i]).astype(f"<f{width}") for i, row in enumerate(np.asarray(self.matrix)))
        correlations = b64encode(b"".join(row.tobytes() for row in rows)).decode()
        return {"deviations": deviations.tolist(), "float_bytes": width, "correlations": correlations}

    @classmethod
    def unpacked(cls, deviations: list[float], float_bytes: int, correlations: str) -> SymmetricMatrix:
        below = np.frombuffer(b64decode(correlations), f"<f{float_bytes}")
        size = len(deviations)
        if len(below) != size * (size - 1) // 2 or not np.isfinite(below).all():
            raise ValueError("its covariance is incomplete")
        values = np.eye(size) / 2
        values[np.tri(size, k=-1, dtype=bool)] = below
        return cls((values + values.T) * np.outer(deviations, deviations))
