"""The bases that a formula can call, and their arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from robreg import limits
from robreg.errors import UsageError
from robreg.features.bases import Basis, Haar, Harmonics, Levels, Pieces, Plain, Powers, RandomFourier, Spline
from robreg.features.variable import Profile, Variable


class Entry(NamedTuple):
    learn: Callable[..., Basis]
    usage: str
    defaults: dict[str, float | None]  # None: required
    width: Callable[..., float]  # the number of columns, at least


BASES = {
    "cat": Entry(Levels.learn, "cat(x)", {}, lambda: 1),
    "poly": Entry(Powers.learn, "poly(x, degree)", {"degree": None}, lambda degree: degree),
    "bs": Entry(Spline.learn, "bs(x, df=6, degree=3)", {"df": 6, "degree": 3}, lambda df, degree: df),
    "piecewise": Entry(
        Pieces.learn,
        "piecewise(x, pieces, degree=1)",
        {"pieces": None, "degree": 1},
        lambda pieces, degree: pieces * (degree + 1) - 1,
    ),
    "haar": Entry(Haar.learn, "haar(x, levels)", {"levels": None}, lambda levels: 2 ** min(levels, 60) - 1),
    "trig": Entry(
        Harmonics.learn, "trig(x, order, period)", {"order": None, "period": None}, lambda order, period: 2 * order
    ),
    "rff": Entry(
        RandomFourier.learn,
        "rff(x, ..., features=100, bandwidth=0)",
        {"features": 100, "bandwidth": 0},
        lambda features, bandwidth: features,
    ),
}


@dataclass(frozen=True)
class Call:
    """A basis before it has seen data. With no `basis`, a variable as it is: a number, or the levels of a text."""

    basis: str
    variables: tuple[Variable, ...]
    arguments: tuple[tuple[str, float], ...] = ()

    @classmethod
    def checked(
        cls, basis: str, variables: Sequence[Variable], numbers: Sequence[float], named: dict[str, float]
    ) -> "Call":
        entry = BASES[basis]
        given = entry.defaults | dict(zip(entry.defaults, numbers, strict=False)) | named
        values = {key: value for key, value in given.items() if value is not None}
        if set(values) != set(entry.defaults) or len(numbers) > len(values) or (len(variables) > 1 and basis != "rff"):
            raise UsageError(f"In a formula, {basis} is written {entry.usage}.")
        if basis == "cat" and variables[0].transforms:
            raise UsageError("In a formula, cat() takes a column as it is.")
        call = cls(basis, tuple(variables), tuple(values.items()))
        for key, value in values.items():
            least = 0 if key == "bandwidth" or (key == "degree" and basis != "poly") else 1
            if key in ("period", "bandwidth"):
                if not 1e-12 <= value <= 1e30 and value != least:
                    raise UsageError(f"In {call.label}, {key} must be positive.")
            elif value != int(value) or value < max(least, values["degree"] if key == "df" else 0):
                floor = "its degree and 1" if key == "df" else least
                raise UsageError(f"In {call.label}, {key} must be a whole number, at least {floor}.")
        if values.get("degree", 0) > limits.POLYNOMIAL_DEGREE:
            raise UsageError(f"{call.label} passes the limit of degree {limits.POLYNOMIAL_DEGREE}. Try bs().")
        return call

    @property
    def label(self) -> str:
        inside = ", ".join([*(x.name for x in self.variables), *(f"{value:g}" for _, value in self.arguments)])
        return f"{self.basis}({inside})" if self.basis else inside

    @property
    def least_width(self) -> float:
        return max(BASES[self.basis].width(**dict(self.arguments)), 1) if self.basis else 1

    def learn(self, profile: Profile) -> Basis:
        if self.basis:
            return BASES[self.basis].learn(profile, *self.variables, **dict(self.arguments))
        (x,) = self.variables
        return Plain(x) if x.column in profile.sample.numbers else Levels.learn(profile, x)
