"""The options of a fit, each declared once. The command line reads this, so it imports nothing slow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from inspect import get_annotations
from math import inf
from numbers import Integral, Real
from typing import Annotated, Any

from robreg.errors import UsageError
from robreg.methods import METHODS
from robreg.wording import joined, keywords, listing, suggestion
lazy from robreg.stores.loading import Resources
lazy from robreg.tables import Reading, folded

Names = str | Sequence[str] | None

DEFAULT_METHOD = "truncated"
MAX_LAMBDA = 1e60
MAX_DEGREE = 10
POSITIVE = (0, inf)
FRACTION = (0, 1)

# The panels of --help.
COLUMNS = "Columns"
TUNING = "Tuning"
INFERENCE = "Standard errors and bounds"


@dataclass(frozen=True)
class Option:
    """How the command line offers an option, and which values it takes."""

    flags: str  # separated by spaces, with the one that messages name last
    metavar: str = " "
    help: str = ""
    panel: str | None = None
    choices: tuple[str, ...] = ()
    between: tuple[float, float] | None = None  # the ends are excluded
    parsed_as: Any = None  # its type on the command line, where Python takes more

    @property
    def flag(self) -> str:
        return self.flags.split()[-1]

    def checked(self, value: Any) -> Any:
        """A choice comes back in its usual spelling."""
        if self.metavar in ("COL", "COLS") and isinstance(value, Real):  # a frame's columns may be numbered
            return str(value)
        if self.choices:
            value = str(value).lower().replace("_", "-")
            if value not in self.choices:
                raise UsageError(f"{self.flag} cannot be '{value}'. {suggestion(value, self.choices)}")
        if self.between:
            low, high = self.between
            if not (isinstance(value, Real) and low < float(value) < high):
                allowed = "positive" if self.between == POSITIVE else f"between {low} and {high}"
                raise UsageError(f"{self.flag} must be {allowed}, not {value}.")
        return value


def methods_taking(option: str) -> list[str]:
    """Empty for an option that applies to every method."""
    return [name for name, method in METHODS.items() if option in method.options]


PENALISED_METHODS = [name for name, method in METHODS.items() if method.penalty]
# An aggregate's weights are constrained, and not shrunk.
AGGREGATING_METHODS = [name for name in methods_taking("constraint") if name not in PENALISED_METHODS]


@dataclass
class Options:
    """Each field is a keyword of `robreg.fit` and an option of `robreg fit`. docs/commands.md explains them."""

    method: Annotated[str, Option("-m --method", "NAME", f"{', '.join(METHODS)}.", choices=tuple(METHODS))] = (
        DEFAULT_METHOD
    )
    by: Annotated[Names, Option("--by", "COLS", "One fit for each value of these columns.")] = None
    absorb: Annotated[
        Names, Option("--absorb", "COLS", "Up to three categories whose effects are fitted, but not listed.")
    ] = None
    keep_all: Annotated[bool, Option("--keep-all", help="truncated: every row is genuine, so set none aside.")] = False
    drop_doubtful: Annotated[bool, Option("--drop-doubtful", help="truncated: set the doubtful rows aside too.")] = (
        False
    )
    seed: Annotated[int, Option("--seed", "N", "Of samples, folds and random starts.")] = 0

    target: Annotated[
        str | None,
        Option("-y --target", "COL", "The response. Default: y, target, or else a guess.", COLUMNS),
    ] = None
    features: Annotated[
        Names, Option("-x --features", "COLS", "Comma-separated. Default: all the other columns.", COLUMNS)
    ] = None
    exclude: Annotated[Names, Option("--exclude", "COLS", "Columns to leave out.", COLUMNS)] = None
    formula: Annotated[
        str | None, Option("-f --formula", "TEXT", "Such as 'y ~ a + log(b) + poly(c, 3) + cat(zip) + a:b'.", COLUMNS)
    ] = None
    intercept: Annotated[bool, Option("--no-intercept", help="Fit through the origin.", panel=COLUMNS)] = True
    link: Annotated[
        str,
        Option(
            "--link",
            "identity|log",
            "log: effects multiply, as for costs and counts.",
            COLUMNS,
            choices=("identity", "log"),
        ),
    ] = "identity"
    exposure: Annotated[
        str | None, Option("--exposure", "COL", "Under --link log, the mean is proportional to this column.", COLUMNS)
    ] = None
    weights: Annotated[
        str | None,
        Option(
            "--weights",
            "COL",
            "Inverse variances: a column, an expression such as 1/x^2, or auto to fit them to the level.",
            COLUMNS,
        ),
    ] = None
    counts: Annotated[str | None, Option("--counts", "COL", "A column of repeat counts.", COLUMNS)] = None
    cluster: Annotated[
        Names,
        Option("--cluster", "COLS", "One or two columns: rows that share either are not independent.", COLUMNS),
    ] = None
    time: Annotated[
        str | None, Option("--time", "COL", "Dates or numbers that put the rows in order of time.", COLUMNS)
    ] = None
    missing: Annotated[
        str,
        Option(
            "--missing",
            "drop|impute",
            "impute: a missing number takes the median and an indicator, and missing text is a level.",
            COLUMNS,
            choices=("drop", "impute"),
        ),
    ] = "drop"
    min_level: Annotated[int, Option("--min-level", "N", "Pool the levels that have fewer rows.", COLUMNS)] = 1

    lam: Annotated[
        float | str | None,
        Option(
            "--lambda",
            "X|auto",
            f"The penalty. Default: auto for {joined(PENALISED_METHODS)}, else 0.",
            TUNING,
            parsed_as=str | None,
        ),
    ] = None
    penalty: Annotated[
        str | None,
        Option(
            "--penalty", "l2|l1", f"For {joined(methods_taking('penalty'))}. Default: l2.", TUNING, choices=("l2", "l1")
        ),
    ] = None
    standardize: Annotated[bool, Option("--no-standardize", help="Penalise the raw coefficients.", panel=TUNING)] = True
    constraint: Annotated[
        Names,
        Option(
            "--constraint",
            "TEXT",
            "nonneg, simplex, 'l2<=R', 'l1<=R', 'sup<=H', 'TERM>=a' or 'TERM<=b'. Repeatable.",
            TUNING,
        ),
    ] = None
    alpha: Annotated[
        float | None,
        Option("--alpha", "X", "truncated: play the paper's plain game at this α.", TUNING, between=POSITIVE),
    ] = None
    tau: Annotated[
        float | None, Option("--tau", "X", "quantile: which quantile. Default: 0.5.", TUNING, between=FRACTION)
    ] = None
    kernel: Annotated[
        str | None,
        Option(
            "--kernel",
            "NAME",
            "kernel-ridge: rbf (default), matern or polynomial.",
            TUNING,
            choices=("rbf", "matern", "polynomial"),
        ),
    ] = None
    bandwidth: Annotated[
        float | None, Option("--bandwidth", "X", "kernel-ridge. Default: cross-validated.", TUNING, between=POSITIVE)
    ] = None
    degree: Annotated[int | None, Option("--degree", "N", "Of the polynomial kernel. Default: 3.", TUNING)] = None
    input_law: Annotated[
        Any,
        Option(
            "--input-law",
            "FILE",
            "projection: unlabelled rows from the law of the inputs.",
            TUNING,
            parsed_as=str | None,
        ),
    ] = None

    se: Annotated[
        str | None,
        Option(
            "--se",
            "KIND",
            "robust (default), classical, hc1, hc3, or hac (Newey and West's, the default with --time).",
            INFERENCE,
            choices=("robust", "classical", "hc1", "hc3", "hac"),
        ),
    ] = None
    lags: Annotated[int | None, Option("--lags", "N", "Of hac. Default: from the autocorrelation.", INFERENCE)] = None
    confidence: Annotated[
        float, Option("--confidence", "X", "Of intervals and bounds.", INFERENCE, between=FRACTION)
    ] = 0.95
    bounds: Annotated[bool, Option("--bounds", help="Add every bound and constant of the papers.", panel=INFERENCE)] = (
        False
    )
    sigma: Annotated[
        float | None,
        Option("--sigma", "X", "A known bound on the noise's standard deviation.", INFERENCE, between=POSITIVE),
    ] = None

    def __post_init__(self) -> None:
        for name, value in self._changed().items():
            setattr(self, name, None if value is None else DECLARED[name].checked(value))
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise UsageError("--seed must be a whole number, 0 or more.")
        self.seed = int(self.seed)
        if not isinstance(self.min_level, Integral) or self.min_level < 1:
            raise UsageError("--min-level must be a whole number, 1 or more.")
        self.constraint = [self.constraint] if isinstance(self.constraint, str) else self.constraint or None
        self._check_method()
        self._check_combinations()

    @property
    def fixed_lambda(self) -> float | None:
        """None if it is to be chosen."""
        if self.lam is None or str(self.lam).lower() == "auto":
            return None if self.lam or METHODS[self.method].penalty else 0.0
        try:
            if 0 <= (lam := float(self.lam)) <= MAX_LAMBDA:
                return lam
        except ValueError:
            pass
        raise UsageError(f"--lambda takes 'auto' or a number, 0 or more; not '{self.lam}'.")

    @property
    def errors(self) -> str:
        """The kind of standard errors."""
        return "cluster" if self.cluster else self.se or ("hac" if self.time else "robust")

    @property
    def chooses_errors(self) -> bool:
        """Whether the residuals are left to show if the rows follow each other in time."""
        return not (self.cluster or self.se or self.time)

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON values. The law of the inputs is data, not a choice."""
        plain = {name: _plain(value) for name, value in self._changed().items() if name != "input_law"}
        return {name: value for name, value in plain.items() if value != DEFAULTS[name]}

    def _changed(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not DEFAULTS[name]}

    def _check_method(self) -> None:
        for name, value in self._changed().items():
            given = DEFAULTS[name] is None or value != DEFAULTS[name]
            if given and (takers := methods_taking(name)) and self.method not in takers:
                raise UsageError(f"{DECLARED[name].flag} does not apply to {self.method}. It is for {listing(takers)}.")

    def _check_combinations(self) -> None:
        unpenalised = self.fixed_lambda == 0
        has_kernel = self.method in methods_taking("kernel")
        needs_input_law = self.method in methods_taking("input_law")
        conflicts = {
            "--formula names the target and the features, so it takes no -y, -x or --exclude.": (
                self.formula is not None and (self.target or self.features or self.exclude)
            ),
            "--keep-all and --alpha set no row aside, so they take no --drop-doubtful.": (
                self.drop_doubtful and (self.keep_all or self.alpha)
            ),
            "--exposure needs --link log.": self.exposure and self.link != "log",
            "--link log takes no --alpha, --bounds or --sigma: the papers' results are for squared errors.": (
                self.link == "log" and (self.alpha or self.bounds or self.sigma)
            ),
            "--penalty needs --lambda: a number, or auto.": self.penalty and self.lam is None,
            "--no-standardize changes only a penalty, so it needs --lambda.": (
                not self.standardize and unpenalised and self.lam is None
            ),
            "--cluster gives standard errors of its own, so it takes no --se.": (
                self.cluster and self.se not in (None, "robust")
            ),
            "--se hac needs --time COL, the column that orders the rows.": self.se == "hac" and not self.time,
            "--lags is for --se hac with --time COL, and is a whole number, 0 or more.": (
                self.lags is not None
                and not (self.errors == "hac" and isinstance(self.lags, Integral) and self.lags >= 0)
            ),
            "--absorb takes no --constraint, --alpha, --bounds or --no-intercept.": (
                self.absorb and (self.constraint or self.alpha or self.bounds or not self.intercept)
            ),
            f"{self.method} needs a --lambda above 0.": has_kernel and unpenalised,
            f"--degree is for --kernel polynomial, and runs from 1 to {MAX_DEGREE}.": (
                self.degree is not None
                and not (self.kernel == "polynomial" and self.degree in range(1, MAX_DEGREE + 1))
            ),
            f"{self.method} needs the law of the inputs: pass unlabelled rows with --input-law FILE.": (
                needs_input_law and self.input_law is None
            ),
            f"{self.method} takes no --weights or --by: both would change the law of the inputs.": (
                needs_input_law and (self.weights or self.by)
            ),
        }
        for message, found in conflicts.items():
            if found:
                raise UsageError(message)


DECLARED: dict[str, Option] = {name: hint.__metadata__[0] for name, hint in get_annotations(Options).items()}
DEFAULTS = {name: getattr(Options, name) for name in DECLARED}
COLUMN_OPTIONS = tuple(name for name, option in DECLARED.items() if option.panel == COLUMNS)
COMPARE_OPTIONS = (*COLUMN_OPTIONS, "keep_all", "seed")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Real):
        return float(value)
    return [str(item) for item in value] if isinstance(value, Iterable) else str(value)


def sorted_out(given: Mapping[str, Any], allowed: Sequence[str] | None = None) -> tuple[Options, Reading, Resources]:
    """Keywords as users give them, by whom they are for. `allowed` narrows those of the fit."""
    of_fit = list(DECLARED if allowed is None else allowed)
    of_reading = [field.name for field in fields(Reading)]
    of_resources = [field.name for field in fields(Resources)]
    found = keywords(given, of_fit + of_reading + of_resources)

    def among(names: list[str]) -> dict[str, Any]:
        return {name: found[name] for name in names if name in found}

    return Options(**among(of_fit)), Reading(**among(of_reading)), Resources(**among(of_resources))


def split_names(names: Names, header: Sequence[str] = ()) -> list[str]:
    """From a list, or from text with commas, unless the whole of it names a column."""
    if names is None:
        return []
    listed = [names] if isinstance(names, str) else [str(name) for name in names]
    columns = set(map(folded, header))
    parts = (part for name in listed for part in ([name] if folded(name) in columns else name.split(",")))
    return [part.strip() for part in parts if part.strip()]
