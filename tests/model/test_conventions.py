"""A batch is read as the training table was."""

import numpy as np
import polars as pl
import pytest
from helpers import fit, named
from hypothesis import given, settings
from hypothesis import strategies as st

import robreg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS = 120
FORMULA = "price ~ area + share + day + answer + store + cat(rate)"
WRITERS = {
    "csv": lambda rows, path: rows.write_csv(path),
    "tsv": lambda rows, path: rows.write_csv(path, separator="\t"),
    "txt": lambda rows, path: rows.write_csv(path, separator=";"),
    "jsonl": lambda rows, path: rows.write_ndjson(path),
    "parquet": lambda rows, path: rows.write_parquet(path),
    "arrow": lambda rows, path: rows.write_ipc(path),
}


def german(value, digits=0):
    return f"{value:,.{digits}f}".translate(str.maketrans(",.", ".,"))


def written(is_german):
    """The cells as text, and the values that they stand for."""
    rng = np.random.default_rng(0)
    area = rng.integers(500, 4000, ROWS)
    share = rng.integers(1, 99, ROWS)
    day = pl.Series(19358 + rng.integers(0, 365, ROWS)).cast(pl.Date)
    answer = rng.choice([1, 2, 3, 9], ROWS)
    store = rng.choice(["001", "010", "250"], ROWS)
    rate = rng.choice([0.5, 1.25, 2], ROWS)
    price = (2 * area + share + 9 * answer + 50 * rate + 90 * (store == "010") + rng.normal(size=ROWS)).round(2)
    spelt = german if is_german else lambda value, digits=0: f"{value:,.{digits}f}"
    cells = {
        "area": [spelt(each) for each in area],
        "share": [f"{each}%" for each in share],
        "day": day.dt.to_string("%d.%m.%Y" if is_german else "%m/%d/%Y"),
        "answer": answer.astype(str),
        "store": store,
        "rate": [spelt(each, 2) for each in rate],
        "price": [f"{spelt(each, 2)} €" for each in price],
    }
    values = {"area": area, "share": share / 100, "day": day, "answer": np.where(answer == 9, np.nan, answer)}
    return pl.DataFrame(cells), pl.DataFrame(values | {"store": store, "rate": rate, "price": price})


@pytest.fixture(scope="module", params=[True, False], ids=["german", "american"])
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("conventions")
    cells, values = written(request.param)
    cells.write_csv(folder / "train.tsv", separator="\t")
    robreg.fit(folder / "train.tsv", formula=FORMULA, method="ols", na="9").save(folder / "model.json")
    clean = robreg.fit(values, formula=FORMULA, method="ols")
    return robreg.load(folder / "model.json"), clean, cells, values, folder


@given(st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=6), st.sampled_from(sorted(WRITERS)), st.booleans())
@settings(derandomize=True, deadline=None, max_examples=40)
def test_any_subset_in_any_format_predicts_as_in_the_whole(trained, chosen, kind, is_typed):
    model, clean, cells, values, folder = trained
    is_typed = is_typed and kind in ("parquet", "arrow")
    WRITERS[kind]((values if is_typed else cells)[chosen], folder / f"batch.{kind}")
    np.testing.assert_allclose(model.predict(folder / f"batch.{kind}"), clean.predict(values)[chosen])


def test_every_command_reads_by_the_model(trained):
    model, clean, cells, values, folder = trained
    telling_nothing = (values["area"] > 1000) & (values["day"].dt.day() <= 12)
    cells.filter(telling_nothing).write_csv(folder / "some.csv")
    some = values.filter(telling_nothing)
    assert robreg.score(model, folder / "some.csv")["risk"] == pytest.approx(robreg.score(clean, some)["risk"])
    assert robreg.outliers(model, folder / "some.csv")["n"] == some["answer"].is_not_nan().sum()
    combined = robreg.aggregate([model, model], folder / "some.csv", kind="select")
    np.testing.assert_allclose(combined.predict(folder / "some.csv"), clean.predict(some), rtol=1e-6)


def line_of(write, cells, **options):
    """A model in which y is the row's number from 0."""
    text = "x;y\n" + "".join(f"{cell};{k}\n" for k, cell in enumerate(cells))
    return robreg.fit(write(text, "train.csv"), method="ols", **options)


def predicted(model, write, *cells, **options):
    return model.predict(write("x;other\n" + "".join(f"{cell};a\n" for cell in cells)), **options).round(6).tolist()


def test_a_value_in_another_unit_gets_no_prediction(write):
    dollars = line_of(write, [f"${k}" for k in range(9)])
    np.testing.assert_equal(predicted(dollars, write, "¥5", "¥5", "5%", "$5", "5"), [np.nan] * 3 + [5, 5])
    percent = line_of(write, [f"{k}%" for k in range(9)])
    np.testing.assert_equal(predicted(percent, write, "5", "5", "5%"), [np.nan, np.nan, 5])
    np.testing.assert_equal(predicted(percent, write, "5"), [np.nan])
    np.testing.assert_equal(predicted(line_of(write, range(9)), write, "5%"), [np.nan])


def test_one_row_cannot_flip_the_order_of_dates(write):
    model = line_of(write, [f"03/{day:02}/2023" for day in range(1, 20)])
    np.testing.assert_equal(
        predicted(model, write, "03/04/2023", "03/15/2023", "03/16/2023", "13/03/2023"), [3, 14, 15, np.nan]
    )
    with pytest.warns(UserWarning, match="--date-order"):
        np.testing.assert_equal(predicted(model, write, "04/03/2023", "13/03/2023", "03/03/2023"), [np.nan, np.nan, 2])
    assert predicted(model, write, "04/03/2023", "13/03/2023", date_order="dmy") == [3, 12]


def test_one_row_cannot_flip_the_decimal_mark_but_a_whole_file_can(write):
    model = line_of(write, [german(1000 * k, k % 2) for k in range(9)])
    assert predicted(model, write, "2.000") == [2]
    with pytest.warns(UserWarning, match="--decimal"):
        np.testing.assert_equal(predicted(model, write, "2.000", "1000.0"), [np.nan, 1])
    assert predicted(model, write, "2.000", *["1000.0"] * 10)[0] == 0.002
    assert predicted(model, write, "2.000", decimal=".") == [0.002]


def test_dashes_and_flags_are_read_as_in_training(write):
    model = line_of(write, ["-", "1 b", *range(2, 9)], dash_zero=True, strip_flags=True)
    assert predicted(model, write, "-", "3 p") == [0, 3]
    np.testing.assert_equal(predicted(model, write, "-", na="-"), [np.nan])


def test_parts_are_read_as_the_whole(write):
    telling = write('x,y\n"1,5",3\n"2,5",5\n"3,25",6.5\n', "1.csv")
    assert named(fit([telling, write('x,y\n"1,500",3\n"4,000",8\n', "2.csv")], method="ols"))["x"] == pytest.approx(2)
    with pytest.raises(robreg.DataError, match="--decimal"):
        fit([telling, write('x,y\n"1,500",3000.5\n"4,000",8000.5\n', "2.csv")])


@pytest.mark.parametrize(("first", "second"), [("${}", "¥{}"), ("{}%", "{}"), ("{}", "{}%")])
def test_files_in_different_units_are_refused(write, first, second):
    texts = ("x,y\n" + "".join(f"{form.format(k)},{k}\n" for k in range(1, 9)) for form in (first, second))
    with pytest.raises(robreg.DataError, match="another unit"):
        fit([write(text, f"{k}.csv") for k, text in enumerate(texts)])


def test_a_thousands_mark_that_comes_late_is_no_decimal_point(write):
    text = "x;y\n" + "".join(f"{german(x)};{x}\n" for x in range(800, 1100))
    with pytest.raises(robreg.DataError, match="--decimal"):
        fit(write(text))


def test_a_key_that_a_file_lacks_altogether_is_not_imputed(write):
    model = line_of(write, range(9), missing="impute")
    with pytest.raises(robreg.DataError, match=r"lacks columns.*x"):
        model.predict(write('{"x_cm": 1}\n{"x_cm": 2}\n', "batch.jsonl"))
    assert model.predict(write('{"z": 1}\n{"x": 2}\n', "batch.jsonl")) == pytest.approx([4, 2])


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ cat(x)"])
def test_a_missing_code_among_dates_is_a_date_and_no_count_of_days(write, formula):
    """1997-05-18 is day 9999."""
    model = line_of(write, ["18/05/1997", "19/05/1997", "31/12/9999"] * 3, na=["31/12/9999", "9999"], formula=formula)
    assert model.to_dict()["n"] == 6
    np.testing.assert_equal(predicted(model, write, "18/05/1997", "31/12/9999"), [3, np.nan])
