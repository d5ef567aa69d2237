"""One fit, from its prepared rows to results in the user's terms."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np
from msgspec import structs

from robreg.design.problem import Coordinates
from robreg.errors import DataError, FitError
from robreg.estimators import Estimate
from robreg.estimators.log_link import log_linear
from robreg.estimators.outlier_rule import OutlierRule, Verdict
from robreg.fitting import freezing, summarising
from robreg.fitting.constraints import Constraints
from robreg.fitting.freezing import null_slopes
from robreg.fitting.preparation import Prepared, Training, absorbing
from robreg.fitting.selection import Selection
from robreg.inference.bounds import ExcessRisk, excess_risk
from robreg.inference.covariance import Errors
from robreg.inference.fit import Fit
from robreg.methods import METHODS
from robreg.model.fitted import Fitted, Function
from robreg.options import Options
from robreg.stores import Store
from robreg.tables.rows import Rows
from robreg.types import Array

LEAST_CHANGE = 1.0  # of the predictions, squared: in units of the excess risk to be expected


@dataclass(frozen=True)
class Result:
    """A fit in the user's terms. A fold or a refit asks for little of it, and pays for no more."""

    training: Training
    options: Options
    prepared: Prepared  # as the estimator got it
    constraints: Constraints
    estimate: Estimate

    @classmethod
    def of(cls, training: Training, options: Options, prepared: Prepared | None = None) -> Result:
        prepared = prepared or _preparation(options)(training, options)
        constraints = Constraints.parse(options.constraint or (), prepared)
        estimator = log_linear if options.link == "log" else METHODS[options.method].load_estimator()
        estimate = constraints.fit(
            partial(estimator, **prepared.arguments), prepared.problem, prepared.encoder.y_centre
        )
        if not np.isfinite(estimate.theta).all():
            raise FitError("The fit overflowed. Rescale the largest columns.")
        return cls(training, options, prepared, constraints, estimate)

    @property
    def coordinates(self) -> Coordinates:
        """Those of θ, which in a wide problem are its subspace's."""
        return self.estimate.rows.coordinates

    @cached_property
    def slopes(self) -> Array:
        """Those of φ, and then any absorbed effects."""
        slopes = self.coordinates.slopes(self.estimate.theta)
        if absorption := self.prepared.absorption:
            return np.concatenate([slopes, absorption.effects(slopes * self.coordinates.spread)])
        return slopes

    @cached_property
    def function(self) -> Function:
        prepared = self.prepared
        zero_slopes = None if prepared.separation is None else self.coordinates.unscaled(prepared.separation)
        function = Function(prepared.encoder, self.slopes, None, zero_slopes)
        return structs.replace(function, null_slopes=null_slopes(self.training, prepared, function))

    @cached_property
    def fit(self) -> Fit:
        options, prepared, subspace = self.options, self.prepared, self.estimate.subspace
        is_within = options.absorb and options.errors == "robust"  # HC3 would double the variance of short panels
        problem = prepared.problem
        if subspace:
            problem = subspace.problem(problem) if self.estimate.verdict.errors else self.estimate.rows
            problem = replace(problem, family=prepared.problem.family)
        fit = Fit(
            problem,
            self.estimate,
            errors="hc1" if is_within else cast(Errors, options.errors),
            to_user=None if subspace else prepared.to_user,  # a wide fit reports no errors, and its terms are too many
            y_centre=prepared.encoder.y_centre,
            aims_at_mean=METHODS[options.method].aims_at == "the mean",
            lags=options.lags,
            may_be_serial=bool(self.training.clock) and options.chooses_errors,
        ).settled()
        if options.cluster and fit.sandwich.meat.clusters == 1:
            among = " among the rows not set aside. --keep-all keeps them" if fit.sums.set_aside.size else ""
            names = " or ".join(self.training.roles.clusters)
            raise DataError(f"--cluster needs at least two clusters, and {names} has one{among}.")
        return fit

    @cached_property
    def estimates(self) -> Array:
        """Of the coefficients that are reported."""
        prepared = self.prepared
        slopes = self.slopes[: len(prepared.encoder.centre)]
        return np.asarray(prepared.reporting.coefficients(prepared.encoder, slopes) + prepared.offset)

    @cached_property
    def excess_risk(self) -> ExcessRisk:
        is_kernel = self.prepared.encoder.features.kernel is not None
        return excess_risk(self.fit, self.options.confidence, self.options.sigma, is_kernel)

    @cached_property
    def rule(self) -> OutlierRule:
        """For rows as the model encodes them."""
        rule = self.estimate.rule or self.fit.rule
        if not (verdict := self.prepared.verdict):
            return rule.mapped(self.coordinates.slopes)
        rule = structs.replace(rule, windows=verdict.windows, doubts=rule.doubts and verdict.doubtful_windows)
        return rule.mapped(self.coordinates.unscaled)

    @cached_property
    def has_error(self) -> Array:
        """For each coefficient."""
        fit = self.fit
        is_uncertain = not (fit.estimate.exact or fit.estimate.subspace or self.prepared.encoder.features.kernel)
        has_error = np.full(len(self.prepared.terms), is_uncertain)
        for withheld in fit.withheld if is_uncertain else ():
            has_error &= ~withheld.which
        return has_error

    coefficients = cached_property(summarising.coefficients)
    shape_warnings = cached_property(summarising.shape_warnings)
    covariance = cached_property(freezing.slopes_covariance)
    calibration = cached_property(freezing.calibration)
    dispersion = cached_property(freezing.dispersion)
    spread_ratio = cached_property(summarising.sampled_spread_ratio)
    ranges = cached_property(freezing.rough_ranges)
    histograms = cached_property(freezing.histograms)


def _preparation(options: Options) -> Callable[..., Prepared]:
    return absorbing.prepare if options.absorb else METHODS[options.method].load_preparation()


def with_and_without_doubts(training: Training, options: Options) -> tuple[Result, Result | None]:
    """The fit to report. And if it keeps rows in doubt that change the answer, the fit without them."""
    result = Result.of(training, options)
    estimate, prepared = result.estimate, result.prepared
    if not (estimate.rule and estimate.verdict.doubts):
        return result, None
    if prepared.verdict:  # the preparation is that of the rows kept
        dropping = _preparation(options)(training, options, prepared.verdict.dropping_doubts())
    else:
        dropping = replace(prepared, arguments=prepared.arguments | {"verdict": estimate.verdict.dropping_doubts()})
    without = Result.of(training, options, dropping)
    if _differ(result, without):
        return (without, None) if options.drop_doubtful else (result, without)
    rule = structs.replace(estimate.rule, doubts=())
    return replace(result, estimate=replace(estimate, rule=rule, verdict=Verdict(estimate.verdict.errors))), None


def _differ(result: Result, without: Result) -> bool:
    """Whether the predictions change by more than the excess risk to be expected without the doubtful rows."""
    rows = without.prepared.encoder.block(result.training.profile.sample)
    rows = without.function.family.linearised(rows.weighted(without.rule.keeps(rows)), without.slopes)
    change = rows.counts @ np.square(rows.moves(result.slopes - without.slopes)) / rows.n
    fit = without.fit
    if fit.estimate.regulariser.lam or not fit.has_bound:
        by_chance = fit.sums.kept_squares / fit.estimate.rows.n * fit.dimension / fit.problem.n
    else:
        by_chance = without.excess_risk.expected
    return bool(change > LEAST_CHANGE * by_chance)


@contextmanager
def breakdowns_reported() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise FitError(f"The fit broke down ({error}). Try fewer features, or a penalty.") from error


@breakdowns_reported()
def fit_rows(
    store: Store[Rows], height: int, selection: Selection, options: Options, unlabelled: Store[Rows] | None = None
) -> Fitted:
    """`height` is about the number of rows. `unlabelled` holds the rows of --input-law."""
    result, without_doubtful = with_and_without_doubts(
        Training.of(store, height, selection, options, unlabelled), options
    )
    return freezing.frozen(result, summarising.summarise(result, without_doubtful))
