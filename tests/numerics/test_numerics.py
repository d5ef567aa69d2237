from functools import reduce

import numpy as np
import pytest
from scipy import integrate, stats

from robreg.numerics.linalg import QRFactor, independent_columns
from robreg.numerics.losses import BREAKDOWN, Bisquare, Cauchy, Huber, truncation, truncation_prime
from robreg.numerics.scales import m_scale, m_scale_sums, order_statistic
from robreg.numerics.summaries import Moments, Top, Totals, merge


def gaussian_mean(function):
    return integrate.quad(lambda u: function(np.array(u)) * stats.norm.pdf(u), -9, 9, limit=200)[0]


@pytest.mark.parametrize("loss", [Huber(), Huber(1, 0.6), Cauchy(), Bisquare()])
def test_weight_and_slope_are_the_derivatives_of_rho(loss):
    u, h = np.linspace(-6, 6, 97) + 0.013, 1e-4
    assert np.allclose((loss.rho(u + h) - loss.rho(u - h)) / (2 * h), u * loss.weight(u), atol=1e-6)
    assert np.allclose((loss.rho(u + h) - 2 * loss.rho(u) + loss.rho(u - h)) / h**2, loss.psi_prime(u), atol=1e-5)


@pytest.mark.parametrize("loss", [Huber(), Cauchy(), Bisquare()])
def test_tuning_constants_give_95_percent_efficiency(loss):
    efficiency = gaussian_mean(loss.psi_prime) ** 2 / gaussian_mean(lambda u: (u * loss.weight(u)) ** 2)
    assert efficiency == pytest.approx(0.95, abs=1e-3)


def test_breakdown_constant_gives_half_the_maximum():
    assert gaussian_mean(BREAKDOWN.rho) / (BREAKDOWN.k**2 / 6) == pytest.approx(0.5, abs=1e-4)


def test_truncation_is_the_papers_psi():
    x = np.linspace(0, 1, 11)
    assert np.allclose(truncation(x), -np.log(1 - x + x**2 / 2))
    assert np.allclose(truncation(np.array([-7.0, 1.5])), [-np.log(2), np.log(2)])
    x = np.linspace(-2, 2, 40)
    assert np.allclose(truncation_prime(x), (truncation(x + 1e-6) - truncation(x - 1e-6)) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("guess", [1e-6, 1, 1e6])
def test_m_scale_solves_its_equation_from_any_guess(guess):
    r, w = np.random.default_rng(0).standard_cauchy(500), np.ones(500)
    scale = m_scale(lambda s: m_scale_sums(r / s, w), np.array(guess), 490, 1e-12, 1e-9)
    assert BREAKDOWN.rho(r / scale).sum() / (BREAKDOWN.k**2 / 6) == pytest.approx(245)


def test_ranks_with_counts_are_those_of_the_repeated_values():
    rng = np.random.default_rng(1)
    values, counts = rng.standard_normal(30), rng.integers(1, 5, 30)
    repeated = np.sort(np.repeat(values, counts))
    assert [order_statistic(values, counts * 1.0, k + 1) for k in range(len(repeated))] == list(repeated)


@pytest.mark.parametrize("pieces", [1, 3, 17])
def test_summaries_do_not_depend_on_the_partition(pieces):
    rng = np.random.default_rng(2)
    x, labels = rng.standard_normal((100, 3)), rng.integers(9, size=100)
    parts = (
        (
            QRFactor.of(x[i]),
            Moments.of(1e9 + x[i, 0], np.ones(len(i))),
            Top.of(4, x[i, 1], i),
            Totals.of(labels[i], x[i].T),
        )
        for i in np.array_split(np.arange(100), pieces)
    )
    triangle, moments, top, totals = reduce(merge, parts)
    assert np.allclose(triangle.r.T @ triangle.r, x.T @ x)
    assert moments.squares == pytest.approx(100 * x[:, 0].var(), rel=1e-5)
    assert list(top.records[0]) == list(np.argsort(-x[:, 1])[:4])
    assert np.allclose(totals.sums, [x[labels == k].sum(0) for k in range(9)])


def test_collinear_columns_are_named_with_their_makers():
    a, b, c = np.random.default_rng(3).standard_normal((3, 20))
    kept, recipes = independent_columns(np.c_[a, b, a - 2 * b, c, 0 * a])
    assert kept == [0, 1, 3] and list(recipes) == [2, 4]
    assert np.allclose(recipes[2], [1, -2, 0]) and not recipes[4].any()
