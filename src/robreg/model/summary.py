"""What a fit reports. These are the fields of the JSON output, and docs/schema.json is made from them."""

from math import isfinite
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field, json

from robreg.estimators.cross_validation import LambdaPath
from robreg.inference.bounds import Bounds

SCHEMA_VERSION = 1


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and isfinite(value) else None


class Coefficient(Struct, forbid_unknown_fields=True, gc=False):
    term: str
    estimate: float
    std_error: float | None
    ci_low: float | None
    ci_high: float | None
    p_value: float | None
    ratio: float | UnsetType | None = UNSET  # under a log link: exp(estimate), and its interval
    ratio_low: float | UnsetType | None = UNSET
    ratio_high: float | UnsetType | None = UNSET


class Outliers(Struct, forbid_unknown_fields=True):
    count: int
    rows: list[int]


class Suspects(Struct, forbid_unknown_fields=True):
    """A set of rows that the screen has judged. Its log odds of being errors are the sum of the `evidence`."""

    verdict: Literal["set_aside", "doubtful"]
    count: int
    reason: str
    probability: float
    evidence: dict[str, float]


def reasons_of(suspects: list[Suspects], verdict: str) -> list[str]:
    return [each.reason for each in suspects if each.verdict == verdict]


class Truncation(Struct, omit_defaults=True, forbid_unknown_fields=True):
    alpha: float | None  # under a log link, no game is played
    game_value: float | None
    set_aside: list[int]
    set_aside_count: int
    set_aside_share: float | None
    reasons: list[str] = []
    doubtful: list[int] | UnsetType = UNSET
    doubtful_count: int | UnsetType = UNSET
    suspects: list[Suspects] = []


class NoiseSummary(Struct, forbid_unknown_fields=True):
    """Under --weights auto, the noise's standard deviation is √(floor² + (factor·|prediction − origin|^power)²)."""

    floor: float
    factor: float
    power: float
    origin: float


class Change(Struct, forbid_unknown_fields=True):
    """Since the model of --like. The `std_error` of the difference takes the two tables as independent."""

    term: str
    before: float
    estimate: float
    std_error: float | None
    moved: bool | None  # whether the difference is significant


class KernelSummary(Struct, forbid_unknown_fields=True):
    name: str
    bandwidth: float
    landmarks: int
    exact: bool


class Summary(Struct, forbid_unknown_fields=True, kw_only=True):
    """One fit."""

    group: dict[str, str] | UnsetType = UNSET
    schema_version: int = SCHEMA_VERSION
    method: str
    target: str
    link: Literal["log"] | UnsetType = UNSET
    exposure: str | UnsetType | None = UNSET
    status: Literal["converged", "exact_fit"]
    n: int
    rows_dropped: int
    lam: float = field(name="lambda")
    penalty: Literal["l1", "l2"] | None
    tau: float | UnsetType = UNSET
    weights: list[float] | UnsetType = UNSET  # of an aggregate's models
    coefficients: list[Coefficient]
    reference_levels: dict[str, str]
    standard_errors: str
    empirical_risk: float  # over all n rows, at their weights
    kept_risk: float  # over the rows not set aside
    deviance: float | UnsetType = UNSET  # under a log link: Poisson's, a mean over those rows
    r2: float | UnsetType | None = UNSET  # over all n rows, at their weights
    r2_kept: float | UnsetType | None = UNSET  # over the rows not set aside, if any are
    r2_within: float | UnsetType = UNSET  # over those rows, of what absorbed effects leave
    scale: float
    effective_dimension: float
    objective: float | None
    outliers: Outliers
    bounds: Bounds
    truncation: Truncation | UnsetType = UNSET
    least_squares: list[float] | UnsetType = UNSET  # on all rows, if setting some aside made a clear difference
    without_doubtful: list[float | None] | UnsetType = UNSET  # for each term, if rows are in doubt
    noise_curve: NoiseSummary | UnsetType = UNSET
    kernel: KernelSummary | UnsetType = UNSET
    lambda_path: LambdaPath | UnsetType = UNSET
    active_constraints: list[str] | UnsetType = UNSET
    changes: list[Change] | UnsetType = UNSET  # under --like, for each term that both fits have
    warnings: list[str]
    warning_codes: list[str]  # one for each warning, for programs to go by
    notes: list[str]


class Failure(Struct, forbid_unknown_fields=True, kw_only=True):
    """A group that could not be fitted."""

    group: dict[str, str]
    status: Literal["failed"] = "failed"
    n: int
    reason: str


class Groups(Struct, forbid_unknown_fields=True, kw_only=True):
    """One fit for each group."""

    schema_version: int = SCHEMA_VERSION
    method: str
    target: str
    by: list[str]
    groups: list[Any]  # each a Summary or a Failure
    notes: list[str]


def schema() -> dict[str, Any]:
    """The JSON Schema of `robreg fit --json`."""
    (one, failure, groups), parts = json.schema_components([Summary, Failure, Groups])
    parts["Groups"]["properties"]["groups"]["items"] = {"anyOf": [one, failure]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "anyOf": [one, groups], "$defs": parts}
