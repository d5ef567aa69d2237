"""Missing marks, flags and stray text in cells."""

import numpy as np
import polars as pl
import pytest
from helpers import named

import robreg
from robreg.errors import DataError
from robreg.tables import Chunk, Reading
from robreg.tables.evidence import examine, missing_labels
from robreg.tables.rows import Labels

N = 40
RNG = np.random.default_rng(0)
X = RNG.uniform(1, 99, N).round(2)
Y = (2 * X + RNG.normal(size=N)).round(2)


def saved(tmp_path, cells, separator=","):
    path = tmp_path / "data.csv"
    pl.DataFrame({"x": cells, "y": Y}).write_csv(path, separator=separator, decimal_comma=separator == ";")
    return path


def slope(model):
    return named(model.to_dict())["x"]


@pytest.mark.parametrize("mark", ["..", ":", ": "])
def test_marks_of_statistics_offices_are_missing(tmp_path, mark):
    path = saved(tmp_path, [mark, *map(str, X[1:])])
    assert slope(robreg.fit(path, method="ols")) == pytest.approx(np.polyfit(X[1:], Y[1:], 1)[0])


@pytest.mark.parametrize("flag", [" b", " bep", " (p)", "*"])
@pytest.mark.parametrize(("every", "separator", "decimal"), [(1, ",", "."), (7, ";", ",")])
def test_flags_need_their_option(tmp_path, flag, every, separator, decimal):
    cells = [str(x).replace(".", decimal) + (flag if k % every == 0 else "") for k, x in enumerate(X)]
    path = saved(tmp_path, [*cells[:-1], ": c"], separator)
    with pytest.raises(DataError, match=r"line 2, column 'x'.*--strip-flags"):
        robreg.fit(path, method="ols")
    model = robreg.fit(path, method="ols", strip_flags=True)
    line = np.polyfit(X[:-1], Y[:-1], 1)
    assert slope(model) == pytest.approx(line[0])
    with pytest.warns(UserWarning, match="No prediction for 1 of"):
        predictions = model.predict(path, strip_flags=True)
    assert predictions[:-1] == pytest.approx(np.polyval(line, X[:-1]))


def test_an_open_ended_count_points_to_cat(tmp_path):
    path = saved(tmp_path, ["0", "1", "2", "3+"] * (N // 4))
    with pytest.raises(DataError, match=r"'3\+' is not a number.*cat\(\)"):
        robreg.fit(path, method="ols")
    model = robreg.fit(path, method="ols", formula="y ~ cat(x)")
    assert named(model.to_dict())["x=3+"] == pytest.approx(Y[3::4].mean() - Y[::4].mean())


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize(
    ("others", "na"),
    [("male female", None), ("M F", None), ("YES NO", None), ("1 2", None), ("EU APAC", "NA"), ("DE FR Other", "NA")],
)
def test_na_is_a_level_only_among_codes(others, na, dtype):
    series = pl.Series("g", ["NA", " N/A", "#N/A", *others.split()]).str.strip_chars().cast(dtype)
    (evidence,) = examine(Chunk.of(series.to_frame(), "table"), Reading()).values()
    assert evidence.rows["NA"] == 1
    assert Labels.read(series, marks=missing_labels(evidence)).text.to_list() == [na, None, None, *others.split()]


@pytest.mark.filterwarnings("ignore:No prediction")
@pytest.mark.parametrize(("others", "is_level"), [(["male", "female", "other"], False), (["EU", "APAC", "SA"], True)])
def test_a_saved_model_reads_na_as_its_fit_did(tmp_path, others, is_level):
    model = robreg.fit(saved(tmp_path, ["NA", *others] * (N // 4)), method="ols")
    assert model.to_dict()["n"] == (N if is_level else N - N // 4)
    assert f"NA is read as {'a level' if is_level else 'missing'} in x" in str(model.to_dict())
    model.save(tmp_path / "model.json")
    predicted = robreg.load(tmp_path / "model.json").predict(pl.DataFrame({"x": ["NA", others[0]]}))
    assert predicted == pytest.approx([Y[::4].mean() if is_level else np.nan, Y[1::4].mean()], nan_ok=True)
