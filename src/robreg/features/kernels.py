"""Kernels, as features: the similarity of a row to each of some landmark rows."""

from typing import Literal

import numpy as np
from msgspec import Struct

from robreg.arrays import Array
from robreg.numerics.linalg import squared_row_norms

KernelName = Literal["rbf", "matern", "polynomial"]


class Kernel(Struct, frozen=True):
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
        z, marks = z / self.bandwidth, self.landmarks / self.bandwidth
        if self.name == "polynomial":
            power: Array = (1 + marks @ z.T) ** self.degree
            return power
        # One product gives −d²/2, since the norms ride along as two more columns.
        left = np.c_[marks, -squared_row_norms(marks) / 2, np.ones(len(marks))]
        exponent: Array = left @ np.c_[z, np.ones(len(z)), -squared_row_norms(z) / 2].T
        if self.name == "rbf":
            np.maximum(exponent, -200, out=exponent)  # subnormal numbers are slow
            np.exp(exponent, out=exponent)
            return exponent
        d = np.minimum(np.sqrt(np.maximum(-6 * exponent, 0)), 200)
        matern: Array = (1 + d) * np.exp(-d)
        return matern

    def whitener(self) -> Array:
        """W such that the features similarities·W have the kernel as their inner product, on the landmarks' span."""
        values, vectors = np.linalg.eigh(self.between(self.landmarks))
        kept = values > 1e-13 * len(values) ** 0.5 * values[-1]
        white: Array = vectors[:, kept] / np.sqrt(values[kept])
        return white
