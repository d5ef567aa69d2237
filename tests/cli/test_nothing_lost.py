"""No row, type or file is lost to a guess."""

import io
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import fit, named

import robreg
from robreg.cli.output import has_predictions, is_model, is_page, is_summary, spare_others
from robreg.cli.predict import predict

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLE = pd.DataFrame({"x": np.arange(12.0), "z": np.arange(12.0) % 5, "y": 2 * np.arange(12.0)})


@pytest.fixture
def model(tmp_path):
    robreg.fit(TABLE, method="ols").save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize("odd", ["A1,None,None", "Note: late,,", "Source: a survey", "# a comment", "id,cm,kg"])
@pytest.mark.parametrize("position", range(3))
def test_predict_writes_every_row(model, write, odd, position):
    rows = ["a,1,2", "b,2,2"]
    rows.insert(position, odd)
    found = robreg.load(model).predict(write("\n".join(["id,x,z", *rows]) + "\n"))
    np.testing.assert_allclose(found, np.insert([2.0, 4], position, np.nan))


def test_options_leave_units_and_notes_out_of_a_batch(model, write):
    batch = write("x,z\ncm,kg\n1,2\nSource: a survey\n")
    assert robreg.load(model).predict(batch, header_rows=2, footer_rows=1) == pytest.approx([2])


@pytest.mark.parametrize(
    "content",
    [
        "town,x\nOrléans,1\n".encode("cp1252"),
        b'[{"x": 1}]',
        b"<stata_dta>\x00\xff",
        b"my notes\n",
        b"<!doctype html><title>My page</title>",
        b'{"kind": "robreg-model", "x": 1}\n',
    ],
)
def test_an_output_replaces_nothing_but_its_like(write, content):
    for is_earlier in (is_model, is_page, is_summary, lambda path: has_predictions(path, "csv", "prediction")):
        with pytest.raises(robreg.UsageError, match="no earlier output"):
            spare_others(write(content), is_earlier)
        spare_others(write(""), is_earlier)


def typed(levels=("lo", "mid", "hi")):
    return TABLE.assign(
        key=pd.array([2**60 + 1, None] * 6, "Int64"),
        flag=pd.array([True, None] * 6, "boolean"),
        grade=pd.Categorical([levels[0], levels[-1]] * 6, levels, ordered=True),
        month=pd.period_range("2024-01", periods=12, freq="M"),
    ).set_index(pd.Index(list("abcdefghijkl"), name="name"))


@pytest.mark.parametrize("kind", ["parquet", "feather"])
@pytest.mark.parametrize("copies", [1, 2])
def test_types_pass_through(model, tmp_path, kind, copies):
    files = [str(tmp_path / f"{k}.parquet") for k in range(copies)]
    for name in files:
        typed().to_parquet(name, row_group_size=5)
    predict(model, files, tmp_path / f"out.{kind}", quiet=True)
    found = getattr(pd, f"read_{kind}")(tmp_path / f"out.{kind}")
    pd.testing.assert_frame_equal(found.drop(columns="prediction"), pd.concat([typed()] * copies))


def test_categories_that_differ_between_files_reach_one_arrow_file(model, tmp_path):
    files = [str(tmp_path / f"{k}.parquet") for k in range(2)]
    typed().to_parquet(files[0])
    typed([f"grade {k}" for k in range(300)]).to_parquet(files[1])
    predict(model, files, tmp_path / "out.arrow", quiet=True)
    expected = ["lo", "hi"] * 6 + ["grade 0", "grade 299"] * 6
    assert pa.ipc.open_file(tmp_path / "out.arrow").read_all()["grade"].to_pylist() == expected


def test_a_file_named_twice_is_read_once(tmp_path, write):
    path = write(TABLE.to_csv(index=False), "parts/data.csv")
    (tmp_path / "link.csv").symlink_to(path)
    found = fit([path, path.parent, tmp_path / "link.csv", write(path.read_text(), "copy.csv")], method="ols")
    assert found["n"] == 24
    assert any("only once" in note for note in found["notes"])


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#BLOCKED!"])
def test_a_newer_error_cell_is_missing(write, error):
    book = io.BytesIO()
    pl.from_pandas(TABLE).with_columns(z=pl.Series([np.nan, *range(11)], strict=False)).write_excel(book)
    edited = io.BytesIO()
    with zipfile.ZipFile(book) as old, zipfile.ZipFile(edited, "w") as new:
        assert b"<v>#NUM!</v>" in old.read("xl/worksheets/sheet1.xml")
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v>#NUM!</v>", f"<v>{error}</v>".encode()))
    path = write(edited.getvalue(), "book.xlsx")
    assert named(fit(path, features="x", method="ols"))["x"] == pytest.approx(2)
    assert fit(path, method="ols")["n"] == 11


@pytest.mark.parametrize("order", [1, -1])
def test_a_column_that_one_file_lacks_keeps_its_type(model, tmp_path, order):
    files = [str(tmp_path / f"{k}.parquet") for k in range(2)]
    typed().to_parquet(files[0])
    typed()[["x", "z"]].to_parquet(files[1])
    predict(model, files[::order], tmp_path / "out.parquet", quiet=True)
    found = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(found[typed().columns].dropna(subset="y"), typed())
