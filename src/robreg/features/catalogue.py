"""The bases that a formula can call, and their arguments."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from robreg import limits
from robreg.errors import UsageError
from robreg.features.bases import Basis, Haar, Harmonics, Levels, Pieces, Plain, Powers, RandomFourier, Spline
from robreg.features.variable import Profile, Variable
from robreg.record import Record

POSITIVE_RANGE = (1e-12, 1e30)  # of a period or a bandwidth
DEEPEST_HAAR = 60  # keeps the count of columns finite


class Entry(NamedTuple):
    learn: Callable[..., Basis]
    usage: str
    defaults: dict[str, float | None]  # None: required
    width: Callable[..., float]  # the number of columns, at least


BASES = {
    "cat": Entry(learn=Levels.learn, usage='cat(x) or cat(x, ref="level")', defaults={}, width=lambda: 1),
    "poly": Entry(
        learn=Powers.learn,
        usage="poly(x, degree)",
        defaults={"degree": None},
        width=lambda degree: degree,
    ),
    "bs": Entry(
        learn=Spline.learn,
        usage="bs(x, df=6, degree=3)",
        defaults={"df": 6, "degree": 3},
        width=lambda df, degree: df,
    ),
    "piecewise": Entry(
        learn=Pieces.learn,
        usage="piecewise(x, pieces, degree=1)",
        defaults={"pieces": None, "degree": 1},
        width=lambda pieces, degree: pieces * (degree + 1) - 1,
    ),
    "haar": Entry(
        learn=Haar.learn,
        usage="haar(x, levels)",
        defaults={"levels": None},
        width=lambda levels: 2 ** min(levels, DEEPEST_HAAR) - 1,
    ),
    "trig": Entry(
        learn=Harmonics.learn,
        usage="trig(x, order, period)",
        defaults={"order": None, "period": None},
        width=lambda order, period: 2 * order,
    ),
    "rff": Entry(
        learn=RandomFourier.learn,
        usage="rff(x, ..., features=100, bandwidth=0)",
        defaults={"features": 100, "bandwidth": 0},
        width=lambda features, bandwidth: features,
    ),
}


class Call(Record, frozen=True):
    """A basis before it has seen data. With no `basis`, a variable as it is: a number, or the levels of a text."""

    basis: str
    operands: tuple[Variable, ...]
    arguments: tuple[tuple[str, float], ...] = ()

    @classmethod
    def checked(
        cls, basis: str, variables: Sequence[Variable], numbers: Sequence[float], named: dict[str, float]
    ) -> Call:
        entry = BASES[basis]
        given = entry.defaults | dict(zip(entry.defaults, numbers, strict=False)) | named
        values = {key: value for key, value in given.items() if value is not None}
        if set(values) != set(entry.defaults) or len(numbers) > len(values) or (len(variables) > 1 and basis != "rff"):
            raise UsageError(f"In a formula, {basis} is written {entry.usage}.")
        if basis == "cat" and variables[0].transforms:
            raise UsageError("In a formula, cat() takes a column as it is.")
        call = cls(basis, tuple(variables), tuple(values.items()))
        call._check_arguments()
        return call

    def _check_arguments(self) -> None:
        values = dict(self.arguments)
        for key, value in values.items():
            if key in ("period", "bandwidth"):
                is_automatic = key == "bandwidth" and value == 0
                if not (is_automatic or POSITIVE_RANGE[0] <= value <= POSITIVE_RANGE[1]):
                    raise UsageError(f"In {self.label}, {key} must be positive.")
                continue
            least = 0 if key == "degree" and self.basis != "poly" else 1
            if value != int(value) or value < least or (key == "df" and value < values["degree"]):
                floor = "its degree and 1" if key == "df" else least
                raise UsageError(f"In {self.label}, {key} must be a whole number, at least {floor}.")
        if values.get("degree", 0) > limits.POLYNOMIAL_DEGREE:
            raise UsageError(f"{self.label} passes the limit of degree {limits.POLYNOMIAL_DEGREE}. Try bs().")

    @property
    def variables(self) -> list[Variable]:
        """All that the table must give: the operands, and the columns inside any I()."""
        inside = [Variable(column) for x in self.operands if x.expression for column in x.columns]
        return [*self.operands, *inside]

    @property
    def is_bare(self) -> bool:
        """Whether it is a column's name alone, which leaves open if that is a number or a category."""
        return not self.basis and not self.operands[0].transforms

    @property
    def label(self) -> str:
        inside = ", ".join([*(x.name for x in self.operands), *(f"{value:g}" for _, value in self.arguments)])
        return f"{self.basis}({inside})" if self.basis else inside

    @property
    def least_width(self) -> float:
        return max(BASES[self.basis].width(**dict(self.arguments)), 1) if self.basis else 1

    def learn(self, profile: Profile) -> Basis:
        if self.basis:
            return BASES[self.basis].learn(profile, *self.operands, **dict(self.arguments))
        (x,) = self.operands
        return Plain(x) if x.column in profile.sample.numbers else Levels.learn(profile, x)
