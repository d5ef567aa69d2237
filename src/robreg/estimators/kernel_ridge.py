"""Ridge regression in a reproducing kernel Hilbert space: the choice of its landmarks and bandwidth.

With the landmarks' similarities whitened, the norm of θ is the norm in that space, so the fit itself is plain ridge.
It is exact when every row is a landmark, and Nyström's approximation otherwise.
"""

import numpy as np
from msgspec.structs import replace

from robreg.arrays import Array
from robreg.features.kernels import Kernel, KernelName
from robreg.numerics.linalg import squared_row_norms

EXACT_ROWS = 2000
LANDMARKS = 400
TRIAL_ROWS = 600


def choose_kernel(kernel: Kernel, x: Array, y: Array, exact: bool, tune: bool) -> Kernel:
    """Gives `kernel` its landmarks, and with `tune` its bandwidth, from a shuffled sample of its inputs x."""
    z = (x - kernel.centre) / kernel.spread
    if tune:
        typical, trial = float(np.sqrt(z.var(0).sum())) or 1.0, z[:TRIAL_ROWS]
        options = [replace(kernel, bandwidth=typical * f, landmarks=trial) for f in _factors(kernel.name)]
        kernel = min(options, key=lambda option: _leave_one_out(option.between(trial), y[:TRIAL_ROWS]))
    return replace(kernel, landmarks=np.unique(z if exact else _spread_out(z, LANDMARKS), axis=0))


def _factors(name: KernelName) -> list[float]:
    return [1.0] if name == "polynomial" else [2.0, 1.0, 0.5, 0.25, 0.125, 0.06]


def _leave_one_out(similarities: Array, y: Array) -> float:
    """The least leave-one-out risk of exact kernel ridge over a grid of λ."""
    values, vectors = np.linalg.eigh(similarities)
    penalties = values.mean() * np.geomspace(1e-6, 1e3, 19)
    inverse = 1 / (np.maximum(values, 0) + penalties[:, None])
    residuals = (inverse * ((y - y.mean()) @ vectors)) @ vectors.T / (inverse @ np.square(vectors).T)
    return float(np.square(residuals).mean(1).min())


def _spread_out(z: Array, count: int) -> Array:
    """Half at random, where the rows are; half each as far as can be from those before, to reach the edges."""
    chosen = list(range(min(count // 2, len(z))))
    distance = (squared_row_norms(z)[:, None] - 2 * z @ z[chosen].T + squared_row_norms(z[chosen])).min(1)
    while len(chosen) < count and distance.max() > 1e-12:
        chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, squared_row_norms(z - z[chosen[-1]]))
    return z[chosen]
