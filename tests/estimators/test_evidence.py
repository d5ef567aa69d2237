"""The screen's parts, one by one. Each piece of evidence decides some table, and each measure is what it says."""

from dataclasses import replace

import accidents
import numpy as np
import problems
import pytest
import screen_weights
from helpers import fit, problem, table_of, with_ones
from scipy import stats

from robreg.design.block import Block
from robreg.design.problem import Columns, in_memory
from robreg.estimators.noise import fitted_spread
from robreg.estimators.outlier_rule import Finding, Verdict
from robreg.estimators.screen import log_weights, weights
from robreg.estimators.screen.candidates import candidates
from robreg.estimators.screen.evidence import with_tail
from robreg.estimators.screen.sample import Pilot, PilotedSample
from robreg.estimators.screen.score import REASONS, scored

# For each piece: the law of a table, the accident that befell it if any, its rows, and a seed.
DECIDED = {
    "gap": ("lognormal", "response_in_other_units", 400, 109),
    "valley": ("panel", None, 400, 33),
    "taper": ("delays", None, 150, 55),
    "count": ("costs", None, 60, 311),
    "share": ("delays", None, 60, 26),
    "miss": ("lognormal", "displaced", 60, 169),
    "surprise": ("lognormal", "code_in_predictor", 60, 419),
    "extrapolation": ("costs", "predictor_in_other_units", 400, 13),
    "scatter": ("noisy_levels", None, 60, 159),
    "heap": ("hurdle", None, 400, 56),
    "sway": ("good_leverage", None, 150, 335),
    "unclean": ("panel", None, 400, 33),
    "skew": ("delays", None, 400, 395),
    "signal": ("delays", None, 60, 207),
    "leaning": ("good_leverage", None, 400, 242),
    "gradient": ("bend", None, 150, 0),
    "grouping": ("noisy_levels", None, 60, 16),
}


def is_judged_rightly(law, accident, n, seed):
    rng = np.random.default_rng(seed)
    population = problems.simulated(rng, getattr(problems, law))
    x, y, wrong = population.x[:n], population.y[:n], np.zeros(n, bool)
    if accident:
        x, y, wrong = accidents.spoilt(rng, population, x, y, getattr(accidents, accident), 0.08)
    aside = np.isin(np.arange(n) + 1, fit(table_of(x, y))["truncation"]["set_aside"])
    return np.count_nonzero(aside != wrong) <= wrong.sum() / 4


@pytest.mark.parametrize("piece", weights.CURVES)
def test_each_piece_decides_some_table(piece, monkeypatch):
    assert is_judged_rightly(*DECIDED[piece])
    monkeypatch.setitem(weights.CURVES, piece, ((0,), (0,)))
    assert not is_judged_rightly(*DECIDED[piece])


@pytest.mark.parametrize(
    ("curves", "shapes"), [(weights.CURVES, screen_weights.SHAPES), (log_weights.CURVES, screen_weights.LOG_SHAPES)]
)
def test_the_weights_have_the_shapes_that_the_benchmark_fits_and_a_reason_each(curves, shapes):
    assert list(curves) == list(shapes) and set(REASONS) >= set(curves)
    for name, (knots, direction) in shapes.items():
        assert curves[name][0] == knots and (np.diff(curves[name][1]) * direction >= 0).all()


def sample_of(x, y, theta=None):
    """With the pilot at θ, or at zero."""
    phi = with_ones(np.reshape(x, (len(y), -1)))
    design = replace(in_memory(Block.of(phi, y)), columns=Columns(measurements=tuple(range(1, phi.shape[1]))))
    return PilotedSample.of(design, Pilot(np.zeros(phi.shape[1]) if theta is None else np.array(theta), 1.0))


def gaussian(n):
    """Its very quantiles, shuffled."""
    return np.random.default_rng(n).permutation(stats.norm.ppf((np.arange(n) + 0.5) / n))


def sizes_of_candidates(y, side=1):
    sample = sample_of(np.linspace(-1, 1, len(y)), y)
    found = candidates(sample, 0.42 * len(y))
    return sorted(int(c.suspects.sum()) for c in found if sample.gauges[c.gauge].kind == "residual" and c.side == side)


def evidence_on(rows, x, y, theta=None):
    sample = sample_of(x, y, theta)
    found = (each for each in scored(sample, len(y) / 2) if each.candidate.side)
    return next(
        each.evidence
        for each in found
        if sample.gauges[each.candidate.gauge].kind == "residual"
        and set(sample.rows.row[each.candidate.suspects] - 1) == set(rows)
    )


@pytest.mark.parametrize("n", [30, 1000, 10_000])
def test_gaussian_noise_has_no_candidate(n):
    assert candidates(sample_of(gaussian(n)[::-1], gaussian(n)), n / 2) == []


def test_both_a_wide_gap_and_one_that_many_leap_are_candidates():
    no_gap = np.r_[gaussian(900), np.geomspace(3.5, 50, 150)]
    assert {1, 81} <= set(sizes_of_candidates(np.r_[no_gap, np.linspace(70, 75, 80), 1e4]))


def test_errors_that_leave_no_gap_are_cut_beside_the_bulk_however_many_they_are():
    errors = np.geomspace(3, 200, 400)
    found = sizes_of_candidates(np.r_[gaussian(800), errors])
    for cut in (3.4, 6.7):
        assert any(abs(errors[-min(size, 400)] / cut - 1) < 0.08 for size in found)


def test_a_sample_leaves_most_of_a_gap_to_the_tail_of_the_table():
    sample = sample_of(np.linspace(-1, 1, 30_000), np.r_[gaussian(29_000), np.full(1000, 4000)])
    (candidate, *_) = candidates(sample, 4000)
    assert 1000 < candidate.window(sample).high < 3000


def test_only_candidates_that_cannot_reach_the_least_odds_are_passed_over():
    y = np.r_[stats.t(4).ppf((np.arange(3000) + 0.5) / 3000), 1000 + np.arange(30)]
    sample = sample_of(gaussian(3030), y)
    every, shortlisted = ([each.log_odds for each in scored(sample, 1000, least)] for least in (-np.inf, 0))
    assert {odds for odds in every if odds >= 0} <= set(shortlisted) < set(every) and shortlisted


def test_a_cut_stays_near_the_last_row_inside():
    (candidate, *_) = candidates(sample_of(np.linspace(-1, 1, 101), np.r_[gaussian(100), 1e6]), 40)
    assert candidate.cut == pytest.approx(2 * candidate.edge)


def test_only_the_most_telling_cuts_of_predictors_are_tried():
    x = np.random.default_rng(0).lognormal(0, 1, (400, 30))
    x[0, 17] = 1e6
    sample = sample_of(x, gaussian(400))
    columns = [sample.gauges[each.gauge].column for each in candidates(sample, 160)]
    assert len(columns) == 3 and columns[0] == 18


def test_the_measures_of_distances():
    noise = gaussian(200)
    far = np.linspace(7, 9, 11)
    found = evidence_on(range(200, 211), np.resize([-1.0, 0, 1], 211), np.r_[noise, far])
    assert found["share"] == pytest.approx(11 / 211)
    assert found["count"] == pytest.approx(np.log(11))
    assert found["taper"] == pytest.approx(far.std() / (8 - noise.max()) / np.log(far / noise.max()).mean())
    assert found["valley"] == pytest.approx(np.log((np.count_nonzero(noise > 2) + 0.5) / 11.5))
    heaviness = np.mean(noise**2) / np.mean(np.abs(noise)) ** 2
    assert found["gap"] == pytest.approx(np.log(11 * np.log(7 / noise.max()) / heaviness), abs=0.01)


def test_beside_a_long_tail_the_valley_lies_farther_in():
    tail = np.geomspace(3, 100, 45)
    found = evidence_on(range(345, 355), np.resize([-1.0, 0, 1], 355), np.r_[gaussian(300), tail, 500 + np.arange(10)])
    assert not ((tail > 0.25 * 500) & (tail < 0.6 * 500)).any() and found["valley"] > 0


def test_the_measures_of_a_refit():
    x, y = problem(120, 1)
    x = x[:, 0]
    y[:10] += 15
    found = evidence_on(range(10), x, y, [1, 1])
    others = stats.linregress(x[10:], y[10:])
    r = y - others.intercept - others.slope * x
    variance = r[10:] @ r[10:] / 106
    shift = with_ones(x[10:]) @ (np.polyfit(x, y, 1)[::-1] - [others.intercept, others.slope])
    assert found["sway"] == pytest.approx(np.log(shift @ shift / variance / 2), abs=1e-3)
    assert found["miss"] == pytest.approx(np.log(np.median(r[:10]) / variance**0.5), abs=0.1)
    assert found["signal"] == pytest.approx(np.log(y[10:].std() / variance**0.5))
    assert found["skew"] == pytest.approx(np.arcsinh(stats.skew(r[10:]) * np.sqrt(110 / 6)))
    assert found["scatter"] == pytest.approx(np.log(y[:10].std() / y[10:].std()), abs=0.02)
    assert 0 <= np.expm1(found["unclean"]) - stats.jarque_bera(r[10:]).statistic < 6


def test_a_heap_is_the_share_of_suspects_with_one_response_that_the_fit_leaves_unexplained():
    x = np.resize([-1.0, 1], 200)
    y = np.r_[np.full(30, -20), -21, -22, gaussian(168) + x[32:]]
    unexplained = np.exp(-2 * (found := evidence_on(range(32), x + np.arange(200) / 1e6, y, [0, 1]))["signal"])
    assert found["heap"] == pytest.approx(30 / 200 * unexplained) and 0.4 < unexplained < 0.6


@pytest.mark.parametrize(("taper", "unclean"), [(0, 1), (0.5, 2), (1, 5)])
def test_a_tail_that_tapers_off_makes_the_line_less_clean(taper, unclean):
    assert with_tail({"taper": taper, "unclean": 1})["unclean"] == unclean


@pytest.mark.parametrize(("at", "spread"), [(19, 1.8), (-20, 0.3)])
def test_a_miss_is_judged_against_the_spread_at_its_level(at, spread):
    x = np.r_[np.linspace(1, 20, 400), at]
    noise = np.r_[np.resize([1, -1], 400) * x[:400] / 10, 200]
    found = evidence_on([400], x, x + noise, [0, 1])
    assert found["miss"] == pytest.approx(np.log(200 / noise[:400].std() / spread), abs=0.1)


def test_an_exact_fit_is_no_sign_of_a_clean_line():
    x = np.linspace(0, 1, 50)
    found = evidence_on(range(5), x, x + (np.arange(50) < 5), [0, 1])
    assert (found["unclean"], found["miss"]) == (3, 1.5)


@pytest.mark.parametrize("growth", [0.02, 0.3, 3, -3])
def test_the_spread_follows_the_level_whatever_the_errors(growth):
    x = np.linspace(0, 100, 900)
    truth = 1 + abs(growth) * (x if growth > 0 else 100 - x)
    y = x + truth * gaussian(900) + 1e5 * (x > 85)
    rows = Block.of(with_ones(x), y)
    ratios = (fitted_spread(rows, np.array([0.0, 1]), 1e-9).of(rows) / truth)[100:760]
    assert ratios.max() < 1.6 * ratios.min()


def test_a_few_far_levels_do_not_move_the_start_of_the_spread():
    x = np.r_[np.linspace(0, 100, 895), np.full(5, -1e4)]
    truth = 1 + 3 * np.maximum(x, 0)
    rows = Block.of(with_ones(x), x + truth * gaussian(900))
    ratios = (fitted_spread(rows, np.array([0.0, 1]), 1e-9).of(rows) / truth)[100:890]
    assert ratios.max() < 1.6 * ratios.min()


def test_even_noise_seldom_has_a_spread():
    tables = (problem(60, 1, seed) for seed in range(100))
    assert sum(bool(fitted_spread(Block.of(with_ones(x), y), np.ones(2), 1e-9)) for x, y in tables) <= 3


@pytest.mark.parametrize(
    ("log_odds", "status"), [(0.2, "set_aside"), (-0.2, "doubtful"), (-3.8, "doubtful"), (-4, None)]
)
def test_the_verdict_follows_the_probability(log_odds, status, monkeypatch):
    monkeypatch.setattr(weights, "CURVES", dict.fromkeys(weights.CURVES, ((0,), (0,))))
    monkeypatch.setattr(weights, "PRIOR", log_odds)
    table = {"x": np.linspace(-1, 1, 100), "y": np.r_[np.resize([1, -0.7, 0.4, -1.2, 0.1], 90), np.full(10, 50)]}
    table["y"] = np.random.default_rng(0).permutation(table["y"])
    assert [each["verdict"] for each in fit(table)["truncation"].get("suspects", [])] == [status] * bool(status)


def test_an_unsure_verdict_widens_the_errors():
    def inflation(log_odds, sway):
        return Verdict((Finding(None, stats.logistic.cdf(log_odds), {"": log_odds}, sway),)).inflation

    assert [inflation(0, 1), inflation(0, 99), inflation(40, 99), inflation(-1, 4)] == pytest.approx([1.5, 1.75, 1, 1])


@pytest.mark.parametrize(("count", "found"), [(200, 200), (230, 0)])
def test_nearly_half_of_a_table_is_never_set_aside(count, found):
    x, y = problem(500)
    y[:count] = 9999
    assert fit(table_of(x, y))["truncation"]["set_aside_count"] == found
