import numpy as np
import pytest
from helpers import fit, named
from msgspec.structs import replace

from robreg.features import Profile
from robreg.features.featuremap import FeatureMap, Kernel
from robreg.features.formula import parse
from robreg.tables.rows import Rows

X = np.linspace(1, 9, 50)


def feature_map(formula):
    rows = Rows(np.arange(50), {"x": X, "z": X**2}, {}, np.ones(50, bool))
    levels = {"g": ["u", "v", "w"], "h": ["a", "b"]}
    level_rows = {name: dict.fromkeys(listed, 10) for name, listed in levels.items()}
    profile = Profile(rows, np.ones(50), {"x": (1, 9)}, levels, seed=0, level_rows=level_rows)
    return FeatureMap.learn(parse(formula, str, None), profile, centre_powers=True)


def test_columns_by_term_and_by_variable():
    phi = feature_map("y ~ poly(x, 2) + g*h + log(z):g + rff(x, z, features=2)")
    assert {label: [phi.names[j] for j in columns] for label, columns in phi.term_columns.items()} == {
        "poly(x, 2)": ["x", "x^2"],
        "g": ["g=v", "g=w"],
        "h": ["h=b"],
        "g:h": ["g=v:h=b", "g=w:h=b"],
        "log(z):g": ["log(z):g=u", "log(z):g=v", "log(z):g=w"],
        "rff(x, z)": ["rff(x, z)[1]", "rff(x, z)[2]"],
    }
    assert phi.columns_of("z") == [8, 9, 10, 11, 12]
    assert phi.columns_of("h") == [5, 6, 7]
    assert phi.columns_of("y") == []
    assert phi.indicator_columns == [3, 4, 5, 6, 7]


def test_terms_with_one_label_are_both_listed():
    assert feature_map("y ~ bs(x, 4) + bs(x, 5)").term_columns == {"bs(x)": range(1, 5), "bs(x) #2": range(5, 10)}


def test_every_landmark_reads_every_input():
    phi = replace(feature_map("y ~ x + h"), kernel=Kernel("rbf", 1.0, 2, np.zeros(2), np.ones(2), np.eye(3, 2)))
    assert phi.term_columns == {"kernel": range(1, 4)}
    assert (phi.columns_of("h"), phi.columns_of("z"), phi.indicator_columns) == ([1, 2, 3], [], [])


def test_a_column_named_intercept_is_not_the_constant():
    result = fit({"intercept": X, "y": 2 + 3 * X}, method="ols")
    assert named(result) == pytest.approx({"intercept": 2, "`intercept`": 3})
