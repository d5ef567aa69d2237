"""Ways in which rows go wrong. Each changes some rows of an `Accident` in place."""

from dataclasses import dataclass

import numpy as np
from problems import log_uniform

LEAST_MEASURED_VALUES = 6


@dataclass
class Accident:
    rng: np.random.Generator
    x: np.ndarray
    y: np.ndarray
    rows: np.ndarray
    noise: float  # the standard deviation of the genuine residuals
    predictor: np.ndarray  # one column of x that is a measurement; or y, if none is
    slope: float  # its true coefficient
    slopes: np.ndarray  # those of all the columns

    def sign(self):
        return self.rng.choice([-1, 1])

    def scales(self, low, high):
        return self.noise * log_uniform(self.rng, low, high)

    def gaussian(self):
        return self.rng.standard_normal(len(self.rows))


def spoilt(rng, problem, x, y, kind, share, noise=None):
    """Copies of x and y with about that share of errors, and a mask of the rows that changed."""
    new_x, new_y = x.copy(), y.copy()
    measured = [j for j, column in enumerate(x.T) if len(np.unique(column)) >= LEAST_MEASURED_VALUES]
    j = rng.choice(measured) if measured else None
    predictor, slope = (new_y, 0) if j is None else (new_x[:, j], problem.best[1 + j])
    rows = rng.permutation(len(y))[: max(1, round(share * len(y)))]
    kind(Accident(rng, new_x, new_y, rows, noise or problem.residuals.std(), predictor, slope, problem.best[1:]))
    new_x, new_y = problem.readable(new_x, new_y)
    return new_x, new_y, (new_y != y) | (new_x != x).any(1)


def _code(accident, column):
    digits = np.ceil(np.log10(np.abs(column).max() or 1) + accident.rng.uniform(0.8, 2))
    column[accident.rows] = accident.sign() * (10**digits - 1)


def response_in_other_units(a):
    a.y[a.rows] *= a.rng.choice([100, 1000, 1000, 10_000])


def predictor_in_other_units(a):
    a.predictor[a.rows] *= a.rng.choice([100, 1000, 1000, 10_000])


def code_in_response(a):
    _code(a, a.y)


def code_in_predictor(a):
    _code(a, a.predictor)


def garbage(a):
    a.y[a.rows] = a.y.mean() + np.ptp(a.y) * log_uniform(a.rng, 8, 60) * a.rng.uniform(-1, 1, len(a.rows))


def decimal_point_in_response(a):
    a.y[a.rows] *= 10


def decimal_point_in_predictor(a):
    a.predictor[a.rows] *= 10


def offset(a):
    a.y[a.rows] += a.sign() * a.scales(5.5, 15)


def far_offset(a):
    a.y[a.rows] += a.sign() * a.scales(10, 60)


def _moved_out(a, deviations, width):
    return a.predictor.mean() + a.predictor.std() * (a.sign() * deviations + width * a.gaussian())


def from_elsewhere(a):
    distance = a.rng.uniform(2, 4) * a.y.std() + a.rng.uniform(5, 8) * a.noise
    response = a.y.mean() + a.sign() * distance + a.scales(0.3, 1) * a.gaussian()
    a.predictor[a.rows] = _moved_out(a, a.rng.uniform(2.5, 7), a.rng.uniform(0.1, 0.6))
    a.y[a.rows] = response


def bad_leverage(a):
    moved = _moved_out(a, log_uniform(a.rng, 2.5, 12), a.rng.uniform(0.1, 1))
    response = a.y[a.rows] + a.slope * (moved - a.predictor[a.rows]) + a.sign() * a.scales(8, 40)
    a.predictor[a.rows] = moved
    a.y[a.rows] = response


def displaced(a):
    """Bad leverage in several predictors at once."""
    measured = [column for column in a.x.T if len(np.unique(column)) >= LEAST_MEASURED_VALUES]
    deviations = log_uniform(a.rng, 3, 15)
    fit = a.x @ a.slopes
    for column in measured[: a.rng.integers(2, 6)]:
        column[a.rows] += a.sign() * deviations * a.rng.uniform(0.5, 1) * column.std()
    a.y[a.rows] += (a.x @ a.slopes - fit)[a.rows] + a.sign() * a.scales(10, 50)


def wide_noise(a):
    a.y[a.rows] += a.scales(8, 30) * a.gaussian()


def typos_of_every_size(a):
    signs = np.sign(a.gaussian()) if a.rng.random() < 0.5 else a.sign()
    a.y[a.rows] += a.noise * signs * np.exp(a.rng.uniform(0, a.rng.uniform(5, 12), len(a.rows)))


def stuck(a):
    a.y[a.rows] = a.y.mean() + a.sign() * log_uniform(a.rng, 2.5, 6) * a.y.std()


def mirrored(a):
    a.y[a.rows] = 2 * (a.y.mean() + a.sign() * log_uniform(a.rng, 2, 5) * a.y.std()) - a.y[a.rows]


def _neighbours(a):
    """In a predictor, often at one end of it."""
    spare = len(a.y) - len(a.rows)
    start = 0 if a.rng.random() < 0.6 else a.rng.integers(spare + 1)
    return np.argsort(a.sign() * a.predictor)[start : start + len(a.rows)]


def run(a):
    a.y[_neighbours(a)] += a.sign() * a.scales(8, 40)


def run_in_other_units(a):
    a.y[_neighbours(a)] *= log_uniform(a.rng, 5, 60)


def second_line(a):
    position = (a.predictor[a.rows] - a.predictor.mean()) / (a.predictor.std() or 1)
    a.y[a.rows] += a.scales(5, 40) * (position + a.rng.uniform(-2, 2))


CODES = [code_in_response, code_in_predictor]
GROSS = [*CODES, response_in_other_units, response_in_other_units, predictor_in_other_units, garbage]
SLIPS = [decimal_point_in_predictor, decimal_point_in_response, offset, from_elsewhere]
OFFSETS = [offset, far_offset]
TEXTBOOK = [*SLIPS, *OFFSETS, bad_leverage, bad_leverage, bad_leverage, displaced, displaced]
TEXTBOOK += [wide_noise, typos_of_every_size, stuck, mirrored, run, run_in_other_units, second_line]
TYPOS = [*OFFSETS, wide_noise, typos_of_every_size, decimal_point_in_response]
