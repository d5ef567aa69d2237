"""Categories stored as codes give the answers of their indicators."""

import numpy as np
import pytest
from helpers import LINEAR_METHODS, column, fit, heavy, problem, table_of

import robreg
from robreg.design.matrix import CodedMatrix, Codes, FeatureMatrix


def test_every_product_is_that_of_the_dense_matrix():
    rng = np.random.default_rng(0)
    terms = tuple(
        Codes(rng.integers(len(span), size=50), rng.normal(size=50), span) for span in (range(1, 6), range(7, 10))
    )
    coded = CodedMatrix(FeatureMatrix(rng.normal(size=(50, 3))), np.array([0, 6, 10]), terms)
    w, matrix, labels = rng.normal(size=50), rng.normal(size=(11, 4)), rng.integers(4, size=50)
    for product in (
        lambda x: x.times(matrix.T),
        lambda x: x.total(np.array([w, w * w])),
        lambda x: (x.gram(w) + x.gram(w * w)).matrix,
        lambda x: x.quadratic_forms(matrix @ matrix.T),
        lambda x: x.squared_lengths(),
        lambda x: x.totals_by(labels, w).sums,
        lambda x: x.scaled(w).take(np.array([3, 1])).joined([x]).dense(),
        lambda x: x.selected([0, 2, 5, 6]).dense(),
        lambda x: x.transformed(matrix).dense(),
        lambda x: [x.column(j) for j in range(11)],
    ):
        assert np.allclose(product(coded), product(FeatureMatrix(coded.dense())))


@pytest.mark.parametrize("method", LINEAR_METHODS)
@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ x0 + cat(g) + x1"},
        {"formula": "y ~ x0:cat(g) + cat(g) + cat(half)", "weights": "w", "cluster": "c"},
    ],
)
def test_a_fit_is_the_same_with_codes_and_without(monkeypatch, tmp_path, method, options):
    x, y = problem(1200, 2, errors=0.02, noise=heavy)
    rng = np.random.default_rng(1)
    g = rng.integers(32, size=1200)
    table = table_of(x, y + np.cos(g), g=g, half=g % 2, w=rng.uniform(1, 2, 1200), c=rng.integers(60, size=1200))
    robreg.fit(table, method=method, **options).save(tmp_path / "model.json")
    coded = robreg.load(tmp_path / "model.json")
    assert coded.fits[0].encoder.features.coded_terms
    predictions = coded.predict(table)
    monkeypatch.setattr("robreg.features.featuremap.MANY_LEVELS", 1000)
    dense = robreg.fit(table, method=method, **options)
    tolerance = 0.25 if method in ("truncated", "lts") else 1e-3  # their starts differ
    assert np.abs(predictions - dense.predict(table)).mean() < tolerance
    if method != "lts":
        errors = (column(model.to_dict(), "std_error") for model in (coded, dense))
        least = 0.95 if method == "truncated" else 1  # a start may decide whether a level keeps one row of its tail
        assert np.isclose(*errors, rtol=tolerance, equal_nan=True).mean() >= least


def test_the_bound_of_many_levels_is_a_little_above_the_one_from_eigenvalues(monkeypatch):
    x, y = problem(6000, 1)
    table, options = table_of(x, y, g=np.arange(6000) % 300), {"formula": "y ~ x0 + cat(g)", "method": "ols"}
    quick = fit(table, **options)["bounds"]["excess_risk"]
    monkeypatch.setattr("robreg.inference.bounds.LARGE", 1000)
    assert 1 < quick / fit(table, **options)["bounds"]["excess_risk"] < 1.4
