"""From the rows of one fit to its design: learns the feature map and the coordinates, and applies them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from robreg import limits
from robreg.arrays import Array
from robreg.design.block import Block, draws
from robreg.design.coordinates import Coordinates, conditioned, preconditioner, triangle
from robreg.design.design import Design
from robreg.errors import DataError
from robreg.estimators import kernel_ridge
from robreg.features.featuremap import FeatureMap
from robreg.features.kernels import Kernel
from robreg.features.variable import Profile
from robreg.fitting.profiling import DataSummary, counted_rows, gaps_of, look_alikes, profile_of, take_census
from robreg.fitting.selection import Selection
from robreg.methods import METHODS
from robreg.model.fitted import Encoder
from robreg.numerics.linalg import SAFE_CONDITION, condition, transformed
from robreg.options import Options
from robreg.stores.store import Store
from robreg.tables.rows import Rows
from robreg.wording import counted, listing


@dataclass(frozen=True)
class Prepared:
    design: Design
    encoder: Encoder
    census: DataSummary
    profile: Profile
    warnings: list[str]
    collinear: dict[int, Array] = field(default_factory=dict)  # each column left out, as a combination of those kept

    @property
    def terms(self) -> list[str]:
        """The names of the coefficients. A kernel fit's would mean nothing, so it has only its intercept."""
        features = self.encoder.features
        kept = range(features.intercept) if features.kernel else self.encoder.coordinates.kept
        return [features.names[j] for j in kept]

    @cached_property
    def to_user(self) -> tuple[Array, Array]:
        """The matrix and the offset that turn θ into the coefficients of `terms`."""
        features, coordinates = self.encoder.features, self.encoder.coordinates
        kept, offset = coordinates.kept[: len(self.terms)], np.zeros(len(self.terms))
        offset[: features.intercept] = coordinates.level

        def reported(slopes: Array) -> Array:
            slopes[: features.intercept] -= coordinates.centre @ slopes
            return features.reported(slopes)

        matrix, left_out = reported(coordinates.slopes(np.eye(self.design.p))), list(self.collinear)
        if matrix[left_out].any():
            # A power of x − centre holds lower powers of x, one of which is left out. Its part goes to its makers.
            null = np.eye(len(matrix))[:, left_out]
            null[kept] = -np.column_stack(list(self.collinear.values()))
            null = reported(null / coordinates.spread[:, None])
            matrix -= null @ np.linalg.solve(null[left_out], matrix[left_out])
        return matrix[kept], offset


def prepare(store: Store[Rows], height: int, selection: Selection, options: Options) -> Prepared:
    roles, formula, penalised = selection.roles, selection.formula, options.fixed_lambda != 0
    census = take_census(store, height, formula, roles, options.seed)
    profile = profile_of(census, roles, options.seed)
    features = FeatureMap.learn(formula, profile, centre_powers=not penalised)
    _check_size(census, len(features.names), penalised or options.method == "projection", roles.target.name)
    store = store.view(lambda rows: counted_rows(rows, roles))
    some = profile.spaced(roles.target, 256)
    coordinates = Coordinates.learn(features.matrix(some), roles.target.values(some), features.intercept)
    if options.method == "projection":  # its answer depends on where zero is
        coordinates = structs.replace(coordinates, level=0.0)
    encoder = Encoder(roles, features, coordinates, census.weight / census.n)

    # Rounding errors grow with the response's spread, and with its distance from zero.
    y = roles.target.values(some)
    deviations = np.abs(y - np.median(y))
    spread = np.median(deviations[deviations > 0]) if deviations.any() else abs(y[0]) or 1.0
    tiny = float(1e-11 * max(spread, 1 / limits.MAGNITUDE) + 1e-15 * abs(np.median(y)))

    def design_of(encoder: Encoder, keep: bool) -> Design:
        size, p = encoder.block_rows, encoder.coordinates.width
        if keep:
            blocks = store.derive(lambda rows: map(encoder.block, rows.slices(size)))
        else:
            blocks = store.derive(lambda rows: rows.slices(size)).view(encoder.block)
        return Design(blocks, census.rows, p, features.intercept, tiny, options.seed, census.n)

    warnings = look_alikes(profile)
    if options.method == "kernel-ridge":
        encoder = _with_kernel(encoder, design_of(encoder, keep=False), profile, options)
        return Prepared(design_of(encoder, keep=census.rows <= 20_000), encoder, census, profile, warnings)
    design = design_of(encoder, keep=True)
    if penalised:
        return Prepared(design, encoder, census, profile, warnings)

    coordinates, collinear = conditioned(design, coordinates)
    if len(coordinates.kept) <= features.intercept and formula.terms:
        raise DataError(f"No feature varies: {listing(features.names[features.intercept :])}.")
    if collinear and options.constraint:  # leaving a column out would change Θ
        return Prepared(design, encoder, census, profile, warnings)
    if coordinates is not encoder.coordinates:
        design = design_of(encoder := structs.replace(encoder, coordinates=coordinates), keep=True)
    if not METHODS[options.method].withstands_wild_predictors and condition(design.gram) > SAFE_CONDITION:
        # Wild rows make the problem itself ill-conditioned. Turning it by its own QR factor cures that.
        rotation = preconditioner(triangle(design), design.n, design.intercept)
        encoder = structs.replace(encoder, coordinates=coordinates.rotated(rotation))
        design = replace(design.view(lambda b: b._replace(x=transformed(b.x, rotation))), count=census.n)
    makers = {
        j: [coordinates.kept[k] for k in np.flatnonzero(np.abs(c) > 1e-6 * np.abs(c).max())]
        for j, c in collinear.items()
    }
    return Prepared(design, encoder, census, profile, warnings + _left_out(makers, features.names), collinear)


def _check_size(census: DataSummary, p: int, penalised: bool, target: str) -> None:
    if (census.n <= p and not penalised) or census.rows < 2:
        dropped = f" {counted(census.dropped, 'more row')} lack values in: {gaps_of(census)}." * bool(census.dropped)
        advice = " Use fewer features, or a penalty: -m ridge, -m lasso or --lambda auto." * (census.rows > 1)
        raise DataError(f"Too few rows: {census.n:,.0f} for {counted(p, 'coefficient')}.{dropped}{advice}")
    if (extent := census.extents[target]).low == extent.high:
        raise DataError(
            f"The target {target} is constant: it is {extent.low:g} in every row, so there is nothing to fit."
        )


def _left_out(collinear: dict[int, list[int]], names: list[str]) -> list[str]:
    constant = [names[j] for j, makers in collinear.items() if {names[k] for k in makers} <= {"intercept"}]
    warnings = [f"Left out as constant: {listing(constant)}."] if constant else []
    combined = [
        (names[j], [names[k] for k in makers if names[k] != "intercept"])
        for j, makers in collinear.items()
        if names[j] not in constant and names[j] not in {names[k] for k in makers}
    ]
    warnings += [f"{name} is left out: it is collinear with {listing(makers)}." for name, makers in combined[:5]]
    if len(combined) > 5:
        warnings.append(f"Also left out as collinear: {listing(name for name, _ in combined[5:])}.")
    return warnings


def _with_kernel(encoder: Encoder, inputs: Design, profile: Profile, options: Options) -> Encoder:
    """The encoder whose features are the whitened similarities to some landmarks."""
    features, coordinates, first = encoder.features, encoder.coordinates, int(encoder.features.intercept)
    if not features.terms:
        raise DataError("kernel-ridge needs at least one feature.")

    def sums(block: Block) -> tuple[Array, Array]:
        x = block.x[:, first:] / block.sqrt_weight[:, None]
        return block.counts @ x, block.counts @ np.square(x)

    mean, square = (total / inputs.n for total in inputs.reduce(sums))
    centre = coordinates.centre[first:] + mean * coordinates.spread[first:]
    spread = np.sqrt(np.maximum(square - mean**2, 0)) * coordinates.spread[first:]
    if not options.standardize:
        centre, spread = centre * (options.kernel != "polynomial"), np.ones(len(spread))
    name, degree = options.kernel or "rbf", options.degree or 3
    kernel = Kernel(name, options.bandwidth or 1.0, degree, centre, np.where(spread > 0, spread, 1), np.zeros((0, 0)))  # type: ignore[arg-type]
    sample = profile.sample.take(np.argsort(draws(profile.sample.row, options.seed, 2)))
    x, y = features.inputs(sample)[:, first:], encoder.roles.target.values(sample)
    kernel = kernel_ridge.choose_kernel(kernel, x, y, inputs.rows <= kernel_ridge.EXACT_ROWS, options.bandwidth is None)

    white, width = kernel.whitener(), first + len(kernel.landmarks)
    rotation = np.eye(width, first + white.shape[1])
    rotation[first:, first:] = white
    coordinates = Coordinates(np.zeros(width), np.ones(width), coordinates.level, [*range(width)], rotation)
    return structs.replace(encoder, features=structs.replace(features, kernel=kernel), coordinates=coordinates)
