"""Each form of a Gram matrix, against NumPy on the dense matrix."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import robreg
from robreg.design.matrix import CodedMatrix, Codes, FeatureMatrix
from robreg.numerics.gram import DualGram, EliminatedGram
from robreg.numerics.linalg import LowRank, QRFactor, dependent_columns, independent_columns, product_diagonal

LEVELS, SHOPS, ROWS = 240, 30, 3000


def levelled(seed, nested=False):
    """An intercept, a number, many levels less the first, and a smaller factor that may be nested in them."""
    rng = np.random.default_rng(seed)
    level = rng.permutation(ROWS) % LEVELS
    shop = level % SHOPS if nested else rng.integers(SHOPS, size=ROWS)
    spans = range(2, 1 + SHOPS), range(1 + SHOPS, SHOPS + LEVELS)
    terms = tuple(
        Codes(np.maximum(codes - 1, 0), (codes > 0) * 1.0, span)
        for codes, span in zip((shop, level), spans, strict=True)
    )
    narrow = FeatureMatrix(np.c_[np.ones(ROWS), rng.normal(size=ROWS)])
    return CodedMatrix(narrow, np.arange(2), terms), rng.uniform(0.2, 3, ROWS), rng


@pytest.mark.parametrize("seed", range(3))
def test_eliminating_the_levels_changes_no_result(seed):
    x, w, rng = levelled(seed)
    gram, dense = x.gram(w), x.dense().T * w @ x.dense()
    inverse = np.linalg.inv(dense)
    b, rows, ridge = rng.normal(size=x.width), rng.normal(size=(2, x.width)), rng.random(x.width)
    meat = x.gram(w * w)
    some = np.flatnonzero(rng.random(x.width) < 0.9)
    assert isinstance(gram, EliminatedGram)
    assert isinstance(gram.sandwich(meat.operator), LowRank)
    for found, right in (
        (gram.matrix, dense),
        (gram.solve(b), inverse @ b),
        (gram.inverse_diagonal(), inverse.diagonal()),
        (x.leverages(gram), (x.dense() @ inverse * x.dense()).sum(1)),
        (gram.whitener @ gram.whitener.T, inverse),
        (gram.sandwich(meat.operator), inverse @ meat.matrix @ inverse),
        (product_diagonal(gram.inverse, meat.operator), (inverse @ meat.matrix).diagonal()),
        (gram.plus_diagonal(ridge).solve(b), np.linalg.solve(dense + np.diag(ridge), b)),
        (gram.plus_rows(rows).solve(b), np.linalg.solve(dense + rows.T @ rows, b)),
        ((gram - meat / 9).selected(some).matrix, (dense - meat.matrix / 9)[some][:, some]),
    ):
        assert_allclose(np.asarray(found), right, atol=1e-9)
    assert gram.is_positive()
    assert not (gram - meat).is_positive()


def test_nested_and_empty_levels_are_left_out_as_a_qr_factorisation_would():
    x, w, _ = levelled(0, nested=True)
    w = w * (x.column(100) == 0)
    gram = x.gram(w)
    kept, collinear = dependent_columns(gram.null_space(), np.sqrt(gram.diagonal()))
    right_kept, right = independent_columns(QRFactor.of(x.dense() * np.sqrt(w)[:, None]).r)
    assert kept == right_kept
    assert gram.rank == len(kept) == LEVELS
    assert_allclose([*collinear.values()], [*right.values()], atol=1e-8)


def test_the_dual_form_knows_the_leverages_of_wide_rows():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20, 300))
    rows[1] = 2 * rows[0]
    gram = (DualGram(rows[:8]) + DualGram(rows[8:])) * 4
    assert gram.rank == 19
    assert_allclose(FeatureMatrix(rows).leverages(gram), np.diag(rows @ np.linalg.pinv(rows)) / 4, atol=1e-9)
    assert_allclose(gram @ rows[0], 4 * rows.T @ rows @ rows[0])
    assert "matrix" not in vars(gram)


@pytest.mark.parametrize(("spread", "weight"), [(1, 1), (0.001, 1), (1, 1e4), (1, 1e8)])
def test_mean_intervals_beside_many_levels_keep_their_digits_in_a_saved_model(tmp_path, spread, weight):
    """Also when the levels all but explain x, and when one of them has nearly all the weight."""
    rng = np.random.default_rng(0)
    level = np.arange(1400) % 230
    within, noise = rng.standard_normal((2, 1400))
    w = np.where(level == 5, weight, 1)
    table = {"level": level, "x": level * (spread < 1) + spread * within, "y": within + noise, "w": w}
    robreg.fit(table, method="ols", formula="y ~ x + cat(level)", weights="w", se="hc1").save(tmp_path / "model.json")
    centre, _, upper = robreg.load(tmp_path / "model.json").predict(table, mean_interval=0.9).T
    phi = np.c_[within, np.eye(230)[level]]
    peer = sm.WLS(table["y"], phi, w).fit(cov_type="HC1")
    assert_allclose(upper - centre, stats.t.ppf(0.95, peer.df_resid) * peer.get_prediction(phi).se_mean, rtol=1e-3)


@pytest.mark.parametrize("cluster", ["level", "level,year"])
def test_a_row_has_no_mean_interval_if_its_level_has_no_standard_error(cluster):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 600))
    table = {"level": np.arange(600) % 20, "year": np.arange(600) // 20, "x": x, "y": y}
    model = robreg.fit(table, method="ols", formula="y ~ x + cat(level)", cluster=cluster)
    with pytest.warns(UserWarning, match="No interval for 600 rows"):
        assert np.isnan(model.predict(table, mean_interval=0.9)[:, 1:]).all()
