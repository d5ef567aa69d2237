"""The options of a fit, checked before any data is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from typing import Any

from robreg.errors import UsageError
from robreg.keywords import keywords
from robreg.methods import METHODS
from robreg.stores.loading import Resources
from robreg.tables.chunk import Reading, folded
from robreg.wording import listing, suggestion

Names = str | Sequence[str] | None

CHOICES = {
    "method": tuple(METHODS),
    "penalty": ("l2", "l1"),
    "se": ("robust", "classical", "hc1", "hc3"),
    "kernel": ("rbf", "matern", "polynomial"),
}
OPEN_RANGES = {"alpha": (0, inf), "sigma": (0, inf), "bandwidth": (0, inf), "tau": (0, 1), "confidence": (0, 1)}


@dataclass
class Options:
    """docs/commands.md explains each."""

    method: str = "truncated"
    target: str | None = None
    features: Names = None
    exclude: Names = None
    formula: str | None = None
    intercept: bool = True
    lam: float | str | None = None
    penalty: str | None = None
    standardize: bool = True
    alpha: float | None = None
    keep_all: bool = False
    bounds: bool = False
    sigma: float | None = None
    tau: float | None = None
    constraint: Names = None
    weights: str | None = None
    counts: str | None = None
    by: Names = None
    se: str | None = None
    cluster: str | None = None
    confidence: float = 0.95
    seed: int = 0
    kernel: str | None = None
    bandwidth: float | None = None
    degree: int | None = None
    input_law: Any = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) is not None:
                setattr(self, name, value := str(value).lower().replace("_", "-"))
                if value not in choices:
                    raise UsageError(f"{flag(name)} cannot be '{value}'. {suggestion(value, choices)}")
        for name, (low, high) in OPEN_RANGES.items():
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, Real) and low < float(value) < high
            ):
                raise UsageError(
                    f"{flag(name)} must be {'positive' if high == inf else 'between 0 and 1'}, not {value}."
                )
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise UsageError("--seed must be a whole number, 0 or more.")
        self.seed, self.constraint = (
            int(self.seed),
            [self.constraint] if isinstance(self.constraint, str) else self.constraint or None,
        )
        self._check_method()
        self._check_combinations()

    @property
    def fixed_lambda(self) -> float | None:
        """None if it is to be chosen."""
        if self.lam is None or str(self.lam).lower() == "auto":
            return None if self.lam or METHODS[self.method].penalty else 0.0
        try:
            if 0 <= (lam := float(self.lam)) <= 1e60:
                return lam
        except ValueError:
            pass
        raise UsageError(f"--lambda takes 'auto' or a number, 0 or more; not '{self.lam}'.")

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON values. The law of the inputs is data, not a choice."""
        names = [option.name for option in fields(self) if option.name != "input_law"]
        plain = {name: _plain(getattr(self, name)) for name in names}
        return {name: value for name, value in plain.items() if value != getattr(Options, name)}

    def _check_method(self) -> None:
        for option in fields(self):
            takers = [name for name, method in METHODS.items() if option.name in method.options]
            value = getattr(self, option.name)
            given = value is not None if option.default is None else value != option.default
            if takers and given and self.method not in takers:
                raise UsageError(f"{flag(option.name)} does not apply to {self.method}. It is for {listing(takers)}.")

    def _check_combinations(self) -> None:
        unpenalised, polynomial = self.fixed_lambda == 0, self.kernel == "polynomial"
        conflicts = {
            "--formula names the target and the features, so it takes no -y, -x or --exclude.": (
                self.formula is not None and (self.target or self.features or self.exclude)
            ),
            "--penalty needs --lambda: a number, or auto.": self.penalty and self.lam is None,
            "--no-standardize changes only a penalty, so it needs --lambda.": (
                not self.standardize and unpenalised and self.lam is None
            ),
            "--cluster gives standard errors of its own, so it takes no --se.": (
                self.cluster and self.se not in (None, "robust")
            ),
            "kernel-ridge needs a --lambda above 0.": self.method == "kernel-ridge" and unpenalised,
            "--degree is for --kernel polynomial, and runs from 1 to 10.": (
                self.degree is not None and not (polynomial and self.degree in range(1, 11))
            ),
            "projection needs the law of the inputs: pass unlabelled rows with --input-law FILE.": (
                self.method == "projection" and self.input_law is None
            ),
            "projection takes no --weights or --by: both would change the law of the inputs.": (
                self.method == "projection" and (self.weights or self.by)
            ),
        }
        for message, found in conflicts.items():
            if found:
                raise UsageError(message)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Real):
        return float(value)
    return [str(item) for item in value] if isinstance(value, Iterable) else str(value)


def flag(name: str) -> str:
    return {"lam": "--lambda", "standardize": "--no-standardize"}.get(name, "--" + name.replace("_", "-"))


def sorted_out(given: Mapping[str, Any], allowed: Sequence[str] | None = None) -> tuple[Options, Reading, Resources]:
    """Keywords as users give them, by whom they are for. `allowed` narrows those of the fit."""
    names = [[option.name for option in fields(kind)] for kind in (Options, Reading, Resources)]
    names[0] = names[0] if allowed is None else list(allowed)
    found = keywords(given, [name for group in names for name in group])
    fit, reading, resources = ({name: found[name] for name in group if name in found} for group in names)
    return Options(**fit), Reading(**reading), Resources(**resources)


def split_names(names: Names, header: Sequence[str] = ()) -> list[str]:
    """From a list, or from text with commas, unless the whole of it names a column."""
    if names is None:
        return []
    listed = [names] if isinstance(names, str) else [str(name) for name in names]
    columns = set(map(folded, header))
    parts = (part for name in listed for part in ([name] if folded(name) in columns else name.split(",")))
    return [part.strip() for part in parts if part.strip()]
