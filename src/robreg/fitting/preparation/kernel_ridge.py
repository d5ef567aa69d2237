"""The preparation of kernel ridge: its bandwidth, its landmarks, and their similarities as features.

With the similarities whitened, the norm of θ is the norm in the kernel's Hilbert space, so the fit itself is plain
ridge. It is exact when every row is a landmark, and Nyström's approximation otherwise.
"""

from dataclasses import replace
from typing import cast

import numpy as np
from msgspec import structs

from robreg.design.block import Block
from robreg.design.sampling import draws
from robreg.errors import DataError
from robreg.features.featuremap import FeatureMap, Kernel, KernelName
from robreg.fitting.preparation import Prepared, Training
from robreg.fitting.preparation.linear import check_width
from robreg.model.encoder import Reporting
from robreg.model.summary import KernelSummary
from robreg.numerics.linalg import squared_row_norms
from robreg.options import Options
from robreg.types import Array

EXACT_ROWS = 2000
LANDMARKS = 400
TRIAL_ROWS = 600  # the bandwidth is chosen on these
STORED_ROWS = 20_000  # of more, the similarities are computed anew on each pass
BANDWIDTH_FACTORS = (2.0, 1.0, 0.5, 0.25, 0.125, 0.06)  # of the inputs' overall spread


def prepare(training: Training, options: Options) -> Prepared:
    inputs = FeatureMap.learn(training.formula, training.profile, centre_powers=False)
    training.check_size(least_rows=2, p=len(inputs.names))
    check_width(training, len(inputs.names))
    if not inputs.terms:
        raise DataError("kernel-ridge needs at least one feature.")
    exact = training.data.rows <= EXACT_ROWS
    kernel = _learnt_kernel(training, inputs, options, exact)

    first = int(inputs.intercept)
    white = kernel.whitener()
    width = first + len(white)
    rotation = np.eye(width, first + white.shape[1])
    rotation[first:, first:] = white
    encoder = training.encoder(structs.replace(inputs, kernel=kernel), np.zeros(width), training.y_centre)
    similarities = training.problem(encoder, np.ones(width), options, stored=False)
    blocks = similarities.blocks.view(lambda block: block.transformed(rotation))
    if training.data.rows <= STORED_ROWS:
        blocks = blocks.derive(lambda block: [block])
    coordinates = replace(similarities.coordinates, rotation=rotation)
    penalty = replace(similarities.penalty, units=np.ones(coordinates.p))
    return Prepared(
        replace(similarities, blocks=blocks, coordinates=coordinates, penalty=penalty),
        encoder,
        Reporting([*range(first)]),  # the landmarks' coefficients would mean nothing
        details={"kernel": KernelSummary(kernel.name, kernel.bandwidth, len(kernel.landmarks), exact)},
        notes=[f"A saved kernel-ridge model holds the features of {len(kernel.landmarks):,} training rows."],
    )


def _learnt_kernel(training: Training, inputs: FeatureMap, options: Options, exact: bool) -> Kernel:
    name = cast(KernelName, options.kernel or "rbf")
    centre, spread = _means_and_deviations(training, inputs)
    if not options.standardize:
        centre = np.zeros(len(centre)) if name == "polynomial" else centre
        spread = np.ones(len(spread))
    sample = training.profile.sample
    sample = sample.take(np.argsort(draws(sample.row, options.seed, 2)))
    z = (inputs.matrix(sample)[:, inputs.intercept :] - centre) / spread
    kernel = Kernel(name, options.bandwidth or 1.0, options.degree or 3, centre, spread, z[:TRIAL_ROWS])
    if options.bandwidth is None:
        y = training.roles.target.values(sample)[:TRIAL_ROWS]
        overall = float(np.sqrt(z.var(0).sum())) or 1.0
        factors = (1.0,) if name == "polynomial" else BANDWIDTH_FACTORS
        trials = (structs.replace(kernel, bandwidth=overall * factor) for factor in factors)
        kernel = min(trials, key=lambda trial: _leave_one_out_risk(trial.between(trial.landmarks), y))
    return structs.replace(kernel, landmarks=np.unique(z if exact else _spread_out(z, LANDMARKS), axis=0))


def _means_and_deviations(training: Training, inputs: FeatureMap) -> tuple[Array, Array]:
    encoder, _ = training.scaled(inputs, y_centre=0.0)
    first = int(inputs.intercept)

    def sums(block: Block) -> tuple[Array, Array]:
        x = block.x.dense()[:, first:]
        return block.counts @ x, block.counts @ np.square(x)

    totals = training.problem(encoder, np.ones(len(encoder.centre)), Options(), stored=False).reduce(sums)
    mean, square = (total / training.data.n for total in totals)
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    return encoder.centre[first:] + mean, np.where(deviation > 0, deviation, 1)


def _leave_one_out_risk(similarities: Array, y: Array) -> float:
    """The least one of exact kernel ridge, over a grid of λ."""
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
