"""Least squares on many small groups at once, as arrays with a leading axis.

Each group still gets its own `Result`, which is told what the stack has found. It works out the rest when asked, as any
other does. So a group that may deserve a warning is simply not told that it has none.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import batched, compress, repeat, starmap
from typing import Any, Self, cast

import numpy as np
from msgspec import structs

from robreg import limits
from robreg.design.block import Block
from robreg.design.conditioning import centre_and_spread
from robreg.design.matrix import StackedMatrix
from robreg.design.problem import Columns, Coordinates, Problem
from robreg.design.sampling import SAMPLE_ROWS
from robreg.estimators import Estimate, Influence
from robreg.estimators.least_squares import least_squares
from robreg.estimators.outlier_rule import OutlierRule
from robreg.features import Profile, Variable, and_their_columns, columns_of
from robreg.features.bases import Plain
from robreg.features.featuremap import Factor, FeatureMap
from robreg.fitting.constraints import NO_CONSTRAINTS
from robreg.fitting.freezing import rounded_outward
from robreg.fitting.preparation import NO_RECODING, Prepared, Training, zero_tolerance_of
from robreg.fitting.profiling import DataSummary, Ranges, gap_counts
from robreg.fitting.result import Result
from robreg.fitting.selection import Selection
from robreg.fitting.summarising import listed
from robreg.inference import shape, warnings
from robreg.inference.bounds import excess_risk
from robreg.inference.covariance import Errors, intervals, standard_errors
from robreg.inference.dependence import Succession
from robreg.inference.dispersion import Dispersion
from robreg.inference.fit import Fit
from robreg.inference.prediction import ROWS_PER_BAND, Calibration
from robreg.inference.shape import may_be_remote, spread_ratio
from robreg.model import baseline
from robreg.model.baseline import Histogram
from robreg.model.encoder import Encoder, Reporting
from robreg.model.fitted import Covariance, SymmetricMatrix
from robreg.numerics.gram import Gram, StackedGram
from robreg.numerics.linalg import SAFE_CONDITION
from robreg.numerics.summaries import Extent
from robreg.options import Options
from robreg.stores import LocalStore
from robreg.tables.rows import MOMENT, Rows
from robreg.types import Array

type Group = tuple[str, ...]

OPTIONS = frozenset({"method", "by", "target", "features", "exclude", "formula", "se", "confidence", "seed"})
MOST_ROWS = 2 * ROWS_PER_BAND - 1  # of a group, so that its prediction intervals have one band
LEAST_GROUPS = 3
MOST_CELLS = 2**17  # of a stack


def plain_features(selection: Selection, options: Options) -> FeatureMap | None:
    """If the fit is one that a stack can make: least squares on numeric variables, with an intercept."""
    formula = selection.formula
    calls = [term[0] for term in formula.terms if len(term) == 1 and not term[0].basis]
    is_numeric = all(column.kind != "text" for column in selection.inputs if column.name not in selection.by)
    is_plain = 0 < len(calls) == len(formula.terms) < shape.MOST_COLUMNS and formula.intercept and is_numeric
    if not (is_plain and options.method == "ols" and options.given().keys() <= OPTIONS):
        return None
    features = FeatureMap(True, [[Factor(Plain(call.operands[0]), skip=0)] for call in calls])
    return features if features.watched.keys().isdisjoint(selection.by) else None


def stacked_results(
    rows: Rows, groups: dict[Group, Array], features: FeatureMap, selection: Selection, options: Options
) -> Iterator[tuple[Group, Result]]:
    """`groups` has the positions of their rows. Those that are large, odd in size or ill-conditioned are left out."""
    by_size = defaultdict(list)
    is_complete = rows.usable.all()
    for group, positions in groups.items():
        complete = positions if is_complete else positions[rows.usable[positions]]
        by_size[len(complete)].append((group, positions, complete))
    p = len(features.names)
    for size, members in by_size.items():
        if len(members) >= LEAST_GROUPS and p + 1 < size <= MOST_ROWS:
            for some in batched(members, max(MOST_CELLS // (size * p), LEAST_GROUPS), strict=False):
                labels, every, used = zip(*some, strict=True)
                stack = _Stack(rows, np.array(used), features, selection, options)
                is_safe = stack.is_safe()
                if is_safe.any():
                    stack = stack.only(is_safe)
                    yield from zip(compress(labels, is_safe), stack.results(compress(every, is_safe)), strict=True)


@dataclass(frozen=True)
class _Stack:
    table: Rows
    positions: Array  # (groups, n), of the complete rows
    features: FeatureMap
    selection: Selection
    options: Options

    def only(self, chosen: Array) -> Self:
        return self if chosen.all() else replace(self, positions=self.positions[chosen])

    @cached_property
    def variables(self) -> list[Variable]:
        return [self.selection.roles.target, *self.features.plain_terms.values()]

    @cached_property
    def rows(self) -> Rows:
        return self.table.take(self.positions.ravel())

    def _by_group(self, columns: list[Array]) -> Array:
        """(groups, columns, n)."""
        return np.stack([column.reshape(self.positions.shape) for column in columns], axis=1)

    @cached_property
    def values(self) -> Array:
        """Of the response, then the predictors."""
        return self._by_group(columns_of(self.variables, self.rows))

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        return self.values.min(-1), self.values.max(-1)

    @cached_property
    def scaling(self) -> tuple[Array, Array, Array]:
        """The centres and spreads of φ, and the centres of the response."""
        y, phi = self.values[:, 0], self.values.copy()
        phi[:, 0] = 1
        return *centre_and_spread(phi.mT, intercept=True), np.sort(y)[:, y.shape[1] // 2]

    @cached_property
    def block(self) -> Block:
        centre, spread, y_centre = self.scaling
        x = (self.values - centre[..., None]) / spread[..., None]
        x[:, 0] = 1
        y = self.values[:, 0] - y_centre[:, None]
        time = self.rows.keys[MOMENT].reshape(y.shape) if self.selection.clock else None
        return Block(StackedMatrix(x.mT), y, np.ones(y.shape[1]), self.rows.row.reshape(y.shape), time=time)

    def is_safe(self) -> Array:
        """Whether each has no undefined value, no constant or collinear column, and no row that the fit must meet."""
        lows, highs = self.extremes
        is_safe = np.asarray((highs - lows > 1 / limits.MAGNITUDE).all(1))
        grams = self.block.gram().matrix
        is_safe[is_safe] = StackedGram(grams[is_safe]).condition() < SAFE_CONDITION
        grams[~is_safe] = np.eye(grams.shape[-1])
        return np.asarray(is_safe & (self.block.leverages(StackedGram(grams)).max(1) < warnings.SOLE_LEVERAGE))

    @cached_property
    def fit(self) -> Fit:
        centre, spread, y_centre = self.scaling
        block, n = self.block, self.positions.shape[1]
        zero_tolerance = cast(float, zero_tolerance_of(np.sort(self.values[:, 0])))
        coordinates = Coordinates.scaling(np.ones(block.x.width))
        problem = Problem(
            LocalStore([block]), n, coordinates, zero_tolerance=zero_tolerance, samples={SAMPLE_ROWS: block}
        )
        to_user = np.eye(block.x.width) / spread[:, None]
        to_user[:, 0] -= centre / spread
        return Fit(problem, least_squares(problem), cast(Errors, self.options.errors), to_user, y_centre[:, None])

    def results(self, positions: Iterable[Array]) -> Iterator[Result]:
        """`positions` are those of all the rows of each group."""
        with np.errstate(all="ignore"):  # an exact fit has no errors; it is not told of them
            found = self._known()
        for training, (prepared, fit), known in zip(self._trainings(positions), self._fits(), found, strict=True):
            result = Result(training, self.options, prepared, NO_CONSTRAINTS, fit.estimate)
            yield _told(result, fit=fit, **known) if fit.settled() is fit else result

    def _trainings(self, positions: Iterable[Array]) -> Iterator[Training]:
        selection, n = self.selection, self.positions.shape[1]
        lows, highs = self.extremes
        for rows, low, high, own in zip(self.rows.slices(n), lows, highs, positions, strict=True):
            gaps = gap_counts(self.table.take(own)) if len(own) > n else {}
            data = DataSummary(n, len(own) - n, n, n, Ranges(self.variables, low, high), {}, {}, gaps, [rows])
            profile = Profile(rows, self.block.counts, data.ranges.by_name(), {}, self.options.seed, {})
            store = LocalStore([rows])
            training = Training(
                store, selection.formula, selection.roles, data, profile, None, selection.clock, NO_RECODING, store
            )
            yield _told(training, sample_as_read=rows)

    def _fits(self) -> Iterator[tuple[Prepared, Fit]]:
        fit, options, estimate = self.fit, self.options, self.fit.estimate
        n, p = self.positions.shape[1], fit.problem.p
        kept = fit.problem.coordinates.kept
        reporting = Reporting(kept)
        may_be_serial = bool(self.selection.clock) and options.chooses_errors
        lows, highs = (ends[..., None] for ends in self.extremes)
        have_two_values = ((self.values == lows) | (self.values == highs)).all(-1)[:, 1:].tolist()
        parts = (*self.scaling, fit.problem.zero_tolerance, estimate.theta, estimate.gram, fit.to_user)
        results = (fit.raw_sums, fit.residual_scale, fit.rule.scale)
        for k, (*each, sums, scale, rule_scale) in enumerate(_unstacked((*parts, *results))):
            centre, spread, y_centre, zero_tolerance, theta, gram, to_user = each
            block = self.block.member(k)
            columns = _columns(tuple(have_two_values[k]))
            coordinates = Coordinates(spread, kept)
            problem = Problem(LocalStore([block]), n, coordinates, True, zero_tolerance, options.seed, columns)
            _told(problem, n=float(n), p=p)
            encoder = Encoder(self.selection.roles, self.features, centre, y_centre, mean_weight=1.0)
            prepared = _told(Prepared(problem, encoder, reporting), terms=self.features.names)
            own = Estimate(theta, problem, gram, Influence.of_squares(gram), estimate.regulariser)
            if may_be_serial:
                sums = sums._replace(succession=Succession.of(block, block.residuals(theta), scale))
            own_fit = Fit(problem, own, fit.errors, to_user, y_centre, may_be_serial=may_be_serial)
            known = {"raw_sums": sums, "residual_scale": scale, "own_dimension": fit.own_dimension, "withheld": []}
            yield prepared, _told(own_fit, rule=OutlierRule(rule_scale), **known)

    def _known(self) -> Iterator[dict[str, Any]]:
        """What each `Result` is told."""
        fit, (_, spread, y_centre), block = self.fit, self.scaling, self.block
        theta, covariance, df = fit.estimate.theta, fit.sandwich.of_fit, float(fit.sandwich.df)
        values = np.matvec(fit.to_coefficients, theta)
        values[:, 0] += y_centre
        inferences = intervals(values, standard_errors(fit.to_coefficients, covariance), df, self.options.confidence)
        slopes = theta / spread
        covariances = map(SymmetricMatrix, covariance / spread[:, None] / spread[..., None])
        learnt = Calibration.learn(fit.problem, block, theta, fit.stiffened, weighted=False)
        calibrations = _unstacked((learnt.log_spread / spread, learnt.log_range, learnt.lower, learnt.upper))
        predictors = self.values[:, 1:]
        variables = and_their_columns(self.variables[1:])
        names = [x.name for x in variables]
        ranged = self._by_group(columns_of(variables, self.rows))
        ranges = rounded_outward(ranged.min(-1), ranged.max(-1)).tolist()
        is_bent = shape.Bends.of(block, theta, block.x.dense().mT[:, 1:]).are_large()
        is_uneventful = ~is_bent & ~may_be_remote(predictors, block.counts).any(1)
        known: dict[str, Iterable[Any]] = {
            "slopes": slopes,
            "coefficients": map(listed, repeat(self.features.names), values.tolist(), inferences.tolist()),
            "excess_risk": _unstacked(excess_risk(fit, self.options.confidence, sigma=None, kernel=False)),
            "covariance": map(Covariance, slopes, covariances, repeat(df), repeat(None)),
            "calibration": (
                Calibration(gamma, ends, learnt.edges, learnt.tails, lower, upper)
                for gamma, ends, lower, upper in calibrations
            ),
            "dispersion": self._dispersions(),
            "spread_ratio": spread_ratio(block.y, block.residuals(theta)).tolist(),
            "ranges": (dict(zip(names, map(tuple, each), strict=True)) for each in ranges),
            "histograms": self._histograms(),
        }
        return (
            dict(zip(known, each, strict=True)) | ({"shape_warnings": []} if is_plain else {})
            for is_plain, *each in zip(is_uneventful.tolist(), *known.values(), strict=False)
        )

    def _dispersions(self) -> Iterator[Dispersion]:
        learnt = Dispersion.learn(self.fit, self.block, weighted=False)
        learnt = structs.replace(learnt, slopes=learnt.slopes / self.scaling[1], shared=[[]] * len(self.positions))
        return starmap(Dispersion, _unstacked(structs.astuple(learnt)))

    def _histograms(self) -> Iterator[dict[str, Histogram]]:
        names, n = self.features.watched, self.positions.shape[1]
        if n < baseline.LEAST_ROWS:
            return repeat({})
        ordered = np.sort(self._by_group([self.rows.numbers[name] for name in names])).reshape(-1, n)
        by_group = batched(baseline.sorted_histograms(ordered), len(names), strict=True)
        return (dict(zip(names, each, strict=True)) for each in by_group)


@cache
def _columns(have_two_values: tuple[bool, ...]) -> Columns:
    indicators = [j for j, has_two in enumerate(have_two_values, 1) if has_two]
    return Columns(tuple(indicators), tuple(j for j in range(1, len(have_two_values) + 1) if j not in indicators))


def _told[T](lazy: T, **known: Any) -> T:
    """With these values for its cached properties."""
    vars(lazy).update(known)
    return lazy


def _unstacked(value: Any) -> Iterable[Any]:
    """Each group's part of a result."""
    match value:
        case np.ndarray():
            return value if value.ndim > 1 else list(value.tolist())
        case list():
            return value
        case Gram():
            return map(Gram, value.matrix)
        case Extent():
            return map(Extent, _unstacked(value.low), _unstacked(value.high), strict=True)
        case (_, *_):
            return map(getattr(value, "_make", tuple), zip(*map(_unstacked, value), strict=False))
    return repeat(value)
