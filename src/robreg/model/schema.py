"""The model file, field by field. docs/model-file.md explains it.

Nothing here is imported from the rest of robreg, every field but `first_year` and `low_rank` is required, and an
unknown one is refused. So a change to a class elsewhere cannot alter the format unnoticed. A change here needs a new
version, and a migration.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

FORMAT = "robreg-model"
VERSION = 3

Vector = list[float]
Matrix = list[Vector]
Positive = Annotated[float, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Degree = Annotated[int, Meta(ge=0, le=20)]
Count = Annotated[int, Meta(ge=0, le=10_000)]


class Part(Struct, forbid_unknown_fields=True):
    pass


class Variable(Part):
    column: str
    transforms: list[Literal["log", "log10", "log1p", "sqrt", "exp", "abs"]]


class Column(Part):
    name: str
    kind: Literal["number", "time", "text"]
    optional: bool
    missing_marks: list[Literal["NA", "N/A", "n/a", "#N/A"]]
    first_year: Annotated[int, Meta(ge=1000, le=9900)] | UnsetType = UNSET  # only for dates with two-digit years


class Notation(Part):
    decimal: Literal[".", ","] | None
    unit: str | None
    date_order: Literal["dmy", "mdy"] | None
    free_dates: bool
    levels: Literal["text", "numbers", "times"]
    form: Literal["plain", "abbreviated", "clock"] = "plain"


class Conventions(Part):
    na: list[str]
    dash_zero: bool
    strip_flags: bool
    columns: dict[str, Notation]


class Roles(Part):
    target: Variable
    weights: str | None
    counts: str | None
    cluster: str | None
    second_cluster: str | None
    time: str | None
    link: Literal["identity", "log"]
    exposure: str | None


# The feature map φ


class Plain(Part, tag="plain"):
    x: Variable


class Gap(Part, tag="missing"):
    x: Variable


class Levels(Part, tag="cat"):
    x: Variable
    levels: list[str]
    counts: list[Annotated[int, Meta(gt=0)]] | None


class Powers(Part, tag="poly"):
    x: Variable
    degree: Degree
    centre: float
    unit: Positive


class Local(Part):
    x: Variable
    low: float
    high: float


class Spline(Local, tag="bs"):
    degree: Degree
    knots: Vector


class Pieces(Local, tag="piecewise"):
    pieces: Count
    degree: Degree


class Haar(Local, tag="haar"):
    levels: Annotated[int, Meta(ge=0, le=13)]


class Harmonics(Part, tag="trig"):
    x: Variable
    order: Count
    period: Positive


class RandomFourier(Part, tag="rff"):
    xs: list[Variable]
    centre: Vector
    frequencies: Matrix
    phases: Vector


class Factor(Part):
    basis: Plain | Gap | Levels | Powers | Spline | Pieces | Haar | Harmonics | RandomFourier
    skip: Literal[0, 1]


class Kernel(Part):
    name: Literal["rbf", "matern", "polynomial"]
    bandwidth: Positive
    degree: Degree
    centre: Vector
    spread: Vector
    landmarks: Matrix


class Features(Part):
    intercept: bool
    terms: list[Annotated[list[Factor], Meta(min_length=1)]]
    kernel: Kernel | None
    absorbed: list[Levels]


class NumberFill(Part):
    median: float
    gaps: int
    typical: Annotated[Vector, Meta(min_length=1)]


class Recoding(Part):
    numbers: dict[str, NumberFill]
    texts: dict[str, str]
    pooled: dict[str, list[str]]


class NoiseCurve(Part):
    slopes: Vector
    floor: Positive
    knee: Positive
    power: Annotated[float, Meta(gt=0, le=4)]


class Encoder(Part):
    roles: Roles
    features: Features
    centre: Vector
    y_centre: float
    mean_weight: Positive
    recoding: Recoding
    noise: NoiseCurve | None


# The rule for outliers. Here and below, each vector applies to φ − centre.


class Huber(Part, tag="huber"):
    k: Positive
    tilt: float


class Cauchy(Part, tag="cauchy"):
    k: Positive


class Bisquare(Part, tag="bisquare"):
    k: Positive


class Trim(Part, tag="trim"):
    k: Positive


class Spread(Part):
    theta: Vector
    start: float


class Window(Part):
    theta: Vector
    of_residual: bool
    weighted: bool
    low: float | None
    high: float | None
    spread: Spread | None


class Departure(Part):
    theta: Vector
    usual: float
    effect: float


class NoiseFactor(Part):
    theta: Vector
    departures: list[Departure]
    weight_power: float


class OutlierRule(Part):
    scale: Positive
    loss: Huber | Cauchy | Bisquare | Trim | None
    windows: list[Window]
    doubts: list[Window]
    noise: NoiseFactor | None
    exempt: Vector
    clipped_share: float
    clip: Positive | None


# Inference


class Reporting(Part):
    columns: list[Annotated[int, Meta(ge=0)]]
    null_space: Matrix | None


class Covariance(Part):
    deviations: Vector
    float_bytes: Literal[4, 8]
    correlations: str
    low_rank: tuple[Vector, str] | UnsetType = UNSET  # only beside many levels


class SamplingLaw(Part):
    slopes: Vector
    covariance: Covariance
    degrees: Positive
    column_degrees: list[Positive] | None


class Calibration(Part):
    log_spread: Vector
    log_range: tuple[float, float]
    edges: Vector
    tails: Vector
    lower: Matrix
    upper: Matrix
    powers: tuple[float, float] = (0, 0)


class Dispersion(Part):
    variance: Annotated[float, Meta(ge=0)]
    base: float
    slopes: Vector
    skew: float
    training_skewness: float
    df: Positive
    shared: list[tuple[float, float]]
    serial: float


# Drift


class Histogram(Part):
    centre: float
    spread: float
    edges: Annotated[Vector, Meta(min_length=1)]
    below: list[Share]


class Baseline(Part):
    rows: Annotated[int, Meta(gt=0)]
    missing: dict[str, Share]
    numbers: dict[str, Histogram]
    levels: dict[str, dict[str, Share]]


# The whole


class Fit(Part):
    encoder: Encoder
    slopes: Vector
    null_slopes: Vector | None
    zero_slopes: Vector | None
    reporting: Reporting
    law: SamplingLaw | None
    rule: OutlierRule
    calibration: Calibration
    weighted_calibration: Calibration | None
    dispersion: Dispersion | None
    smearing: float | None
    ranges: dict[str, tuple[float, float]]
    nonnegative: bool
    baseline: Baseline | None
    summary: dict[str, Any]  # the JSON of `fit`, which has a published schema: docs/schema.json


class Failure(Part):
    group: dict[str, str]
    status: Literal["failed"]
    n: int
    reason: str


class Model(Part):
    options: dict[str, Any] | None
    roles: Roles
    inputs: list[Column]
    conventions: Conventions
    by: list[str]
    fits: Annotated[list[Fit], Meta(min_length=1)]
    failures: list[Failure]
    members: list[Model]
    notes: list[str]


class File(Part):
    format: Literal["robreg-model"]
    format_version: Literal[3]
    model: Model
