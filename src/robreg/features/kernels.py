"""Kernels, as features: the similarity of a row to each of some landmark rows."""

from typing import Literal

import numpy as np

from robreg.arrays import Array
from robreg.numerics.linalg import squared_row_norms
from robreg.record import Record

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
