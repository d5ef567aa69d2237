"""The bases that terms are made of. Each learns its state from a `Profile`, and gives named columns.

A basis whose columns sum to one is a `PARTITION`: beside an intercept, its first column is left out.
"""

from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from robreg.errors import DataError
from robreg.features import Profile, Variable, gaps_in
from robreg.tables.rows import Lookup, Rows
from robreg.types import Array, Record

CENTRE_STEPS = 8  # the centre of a polynomial is a multiple of its unit over this
ONE_SIGMA = [0.16, 0.5, 0.84]  # the probabilities of a Gaussian's μ − σ, μ and μ + σ
WAVE_ROUNDING = 1e-9  # sin(π) must be a zero, not noise to fit


class _Basis(Record, frozen=True):
    PARTITION: ClassVar[bool] = False


class _Univariate(_Basis, frozen=True):
    x: Variable

    @property
    def variables(self) -> list[Variable]:
        return [self.x]

    @property
    def label(self) -> str:
        """As a formula writes it."""
        return self.x.name


class Plain(_Univariate, frozen=True, tag="plain"):
    def names(self) -> list[str]:
        return [self.x.name]

    def columns(self, rows: Rows) -> Array:
        """(columns, rows), here and in every basis."""
        return self.x.values(rows)[None]


class Gap(_Basis, frozen=True, tag="missing"):
    """1 where a number was missing. It does not move with the number's value, so it has no variables."""

    x: Variable

    @property
    def variables(self) -> list[Variable]:
        return []

    @property
    def label(self) -> str:
        return f"missing({self.x.name})"

    def names(self) -> list[str]:
        return [self.label]

    def columns(self, rows: Rows) -> Array:
        return gaps_in(rows, self.x.column)[None]


class Levels(_Univariate, frozen=True, tag="cat", dict=True):
    """An indicator for each level; NaN for a missing or unseen one."""

    PARTITION = True
    levels: list[str]
    counts: list[int] | None = None  # of their training rows; None: not recorded

    def __post_init__(self) -> None:
        if self.counts is not None and len(self.counts) != len(self.levels):
            raise ValueError("a level has no count")

    @classmethod
    def learn(cls, profile: Profile, x: Variable) -> Self:
        levels = profile.levels[x.column]
        rows = profile.level_rows[x.column]
        return cls(x, levels, [rows[level] for level in levels])

    @property
    def shares(self) -> Array:
        """Of the training rows."""
        if self.counts is None:
            raise DataError("This model was saved by robreg 0.1, which lacks --unseen average. Fit it again.")
        return np.asarray(np.divide(self.counts, sum(self.counts)))

    def names(self) -> list[str]:
        return [f"{self.x.name}={level}" for level in self.levels]

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.levels)

    def positions(self, rows: Rows) -> Array:
        """Each row's level, or −1."""
        return self._lookup.positions(rows.labels[self.x.column])

    def columns(self, rows: Rows) -> Array:
        positions = self.positions(rows)
        indicators: Array = positions == np.arange(len(self.levels))[:, None]
        return indicators if positions.min(initial=0) >= 0 else np.where(positions < 0, np.nan, indicators)


class Powers(_Univariate, frozen=True, tag="poly"):
    """The powers of (x − centre)/unit, which keep their digits where those of x would not."""

    degree: int
    centre: float = 0.0
    unit: float = 1.0

    @classmethod
    def learn(cls, profile: Profile, x: Variable, degree: float) -> Self:
        return cls(x, int(degree))

    def centred(self, profile: Profile) -> Powers:
        """With round binary numbers, so that whole numbers stay exact."""
        low, middle, high = profile.quantiles(self.x, [0.1, 0.5, 0.9])
        unit = float(2 ** np.round(np.log2((high - low) / 2 or 1)))
        return Powers(self.x, self.degree, float(np.round(CENTRE_STEPS * middle / unit) * unit / CENTRE_STEPS), unit)

    @property
    def label(self) -> str:
        return f"poly({self.x.name}, {self.degree})"

    def names(self) -> list[str]:
        return [self.x.name + (f"^{k}" if k > 1 else "") for k in range(1, self.degree + 1)]

    def columns(self, rows: Rows) -> Array:
        u = (self.x.values(rows) - self.centre) / self.unit
        return np.cumprod(np.broadcast_to(u, (self.degree, len(u))), axis=0)

    def to_raw_powers(self) -> Array:
        """(degree + 1, degree): the coefficients of 1, x, x², ... in each column."""
        raw = np.zeros((self.degree + 1, self.degree))
        power = np.ones(1)
        for k in range(self.degree):
            power = np.convolve(power, [-self.centre / self.unit, 1 / self.unit])
            raw[: k + 2, k] = power
        return raw


class _Local(_Univariate, frozen=True):
    """A basis on the training range. Outside it, each column keeps its value at the nearer end."""

    low: float
    high: float

    def position(self, rows: Rows) -> Array:
        """From 0 to 1 across the range."""
        position: Array = np.clip((self.x.values(rows) - self.low) / (self.high - self.low or 1), 0, 1)
        return position

    def cells(self, rows: Rows, count: int) -> tuple[Array, Array]:
        """Indicators (count, rows) of a regular partition, and each row's position in its cell."""
        scaled = self.position(rows) * count
        cell = np.minimum(np.floor(scaled), count - 1)
        return np.where(np.isnan(cell), np.nan, cell == np.arange(count)[:, None]), scaled - cell


class Spline(_Local, frozen=True, tag="bs"):
    """B-splines with knots at quantiles, given as positions."""

    PARTITION = True
    degree: int
    knots: list[float]

    @classmethod
    def learn(cls, profile: Profile, x: Variable, df: float, degree: float) -> Self:
        low, high = profile.ranges[x.name]
        probabilities = np.linspace(0, 1, int(df - degree) + 2)[1:-1]
        knots = np.unique((profile.quantiles(x, probabilities) - low) / (high - low or 1))
        return cls(x, low, high, int(degree), knots[(knots > 0) & (knots < 1)].tolist())

    @property
    def label(self) -> str:
        return f"bs({self.x.name})"

    def names(self) -> list[str]:
        return [f"{self.label}[{k}]" for k in range(len(self.knots) + self.degree + 1)]

    def columns(self, rows: Rows) -> Array:
        """Cox and de Boor's recursion, on the degree + 1 splines that are not zero at each row."""
        u = self.position(rows)
        degree = self.degree
        knots = np.r_[np.zeros(degree + 1), self.knots, np.ones(degree + 1)]
        span = np.searchsorted(self.knots, u, side="right") + degree
        values = [1 + 0 * u]  # NaN where u is
        for k in range(1, degree + 1):
            carried = 0 * u
            raised = []
            for i, value in enumerate(values):
                left, right = knots[span + i + 1 - k], knots[span + i + 1]
                share = value / (right - left)
                raised.append(carried + (right - u) * share)
                carried = (u - left) * share
            values = [*raised, carried]
        columns = np.zeros((len(knots) - degree - 1, len(u)))
        columns[span - degree + np.arange(degree + 1)[:, None], np.arange(len(u))] = values
        return columns


class Pieces(_Local, frozen=True, tag="piecewise"):
    """On each cell of a regular partition, the powers of the position in it, from −1 to 1."""

    PARTITION = True
    pieces: int
    degree: int

    @classmethod
    def learn(cls, profile: Profile, x: Variable, pieces: float, degree: float) -> Self:
        return cls(x, *profile.ranges[x.name], int(pieces), int(degree))

    @property
    def label(self) -> str:
        return f"piecewise({self.x.name}, {self.pieces})"

    def names(self) -> list[str]:
        powers = ["", *(f"^{k}" for k in range(1, self.degree + 1))]
        return [f"piecewise({self.x.name})[{i + 1}]{power}" for power in powers for i in range(self.pieces)]

    def columns(self, rows: Rows) -> Array:
        cells, within = self.cells(rows, self.pieces)
        return np.vstack([cells * (2 * within - 1) ** k for k in range(self.degree + 1)])


class Haar(_Local, frozen=True, tag="haar"):
    """Haar wavelets: at depth j, ±2^(j/2) on the two halves of each of 2^j cells."""

    levels: int  # the number of depths; formulas and model files call it this

    @classmethod
    def learn(cls, profile: Profile, x: Variable, levels: float) -> Self:
        return cls(x, *profile.ranges[x.name], int(levels))

    @property
    def label(self) -> str:
        return f"haar({self.x.name}, {self.levels})"

    def names(self) -> list[str]:
        return [f"haar({self.x.name})[{j},{k}]" for j in range(self.levels) for k in range(2**j)]

    def columns(self, rows: Rows) -> Array:
        depths = (self.cells(rows, 2**j) for j in range(self.levels))
        return np.vstack([cells * np.where(within < 0.5, 1, -1) * np.sqrt(len(cells)) for cells, within in depths])


class Harmonics(_Univariate, frozen=True, tag="trig"):
    """sin and cos of 2πk·x/period, for k up to `order`."""

    order: int
    period: float

    @classmethod
    def learn(cls, profile: Profile, x: Variable, order: float, period: float) -> Self:
        return cls(x, int(order), period)

    @property
    def label(self) -> str:
        return f"trig({self.x.name}, {self.order}, {self.period:g})"

    def names(self) -> list[str]:
        waves = ((wave, k) for k in range(1, self.order + 1) for wave in ("sin", "cos"))
        return [f"{wave}{k}({self.x.name}, {self.period:g})" for wave, k in waves]

    def columns(self, rows: Rows) -> Array:
        angles = 2 * np.pi * np.arange(1, self.order + 1)[:, None] * (self.x.values(rows) / self.period % 1)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=1).reshape(2 * self.order, -1)
        return np.where(np.abs(waves) < WAVE_ROUNDING, 0, waves)


class RandomFourier(_Basis, frozen=True, tag="rff"):
    """√2·cos(ω·x + b), whose products average to a Gaussian kernel on the standardised variables."""

    xs: list[Variable]
    centre: Array
    frequencies: Array
    phases: Array

    @classmethod
    def learn(cls, profile: Profile, *xs: Variable, features: float, bandwidth: float) -> Self:
        low, middle, high = np.transpose([profile.quantiles(x, ONE_SIGMA) for x in xs])
        spread = np.where(high > low, (high - low) / 2, 1) * (bandwidth or np.sqrt(len(xs)) / 2)
        rng = np.random.default_rng([profile.seed, *"".join(x.name for x in xs).encode()])
        frequencies = rng.standard_normal((int(features), len(xs))) / spread
        return cls(list(xs), middle, frequencies, rng.uniform(0, 2 * np.pi, int(features)))

    @property
    def variables(self) -> list[Variable]:
        return self.xs

    @property
    def label(self) -> str:
        return f"rff({', '.join(x.name for x in self.xs)})"

    def names(self) -> list[str]:
        return [f"{self.label}[{k + 1}]" for k in range(len(self.phases))]

    def columns(self, rows: Rows) -> Array:
        centred = np.array([x.values(rows) for x in self.xs]) - self.centre[:, None]
        waves: Array = np.sqrt(2) * np.cos(self.frequencies @ centred + self.phases[:, None])
        return waves


Basis = Plain | Gap | Levels | Powers | Spline | Pieces | Haar | Harmonics | RandomFourier
LOCAL = (Spline, Pieces, Haar)
