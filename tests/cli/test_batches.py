"""What a nightly job relies on: failures, the summary, and output in the input's own form."""

import json

import numpy as np
import polars as pl
import pytest
from helpers import cli

import robreg
from robreg.cli.predict import _share
from robreg.errors import DataError, UsageError
from robreg.model.predictor import Request
from robreg.model.scoring import Batch
from robreg.tables import Reading
from robreg.tables.writing import write_table


@pytest.fixture(scope="module")
def table():
    x = np.arange(40.0)
    return {"x": x, "plan": ["basic", "gold"] * 20, "y": 0.25 + 2 * x + 10 * (x % 2)}


@pytest.fixture(scope="module")
def model(table):
    return robreg.fit(table, method="ols")


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model.json")
    return tmp_path / "model.json"


def scored(model, data, output, kind="csv", **options):
    batch = Batch(model, Reading(), **options)
    with output.open("wb") as file:
        write_table(batch.frames(data, "prediction", kind), file, kind)
    return batch


def test_a_batch_with_no_prediction_fails_and_keeps_the_old_output(saved, write, tmp_path):
    output, summary = tmp_path / "out.csv", tmp_path / "summary.json"
    outputs = ("-o", output, "--summary", summary)
    cli("predict", saved, write("x;plan\n1,5;gold\n"), *outputs)
    assert json.loads(summary.read_text())["status"] == "ok"
    before = output.read_bytes()
    done = cli("predict", saved, write("x;plan\n1;GOLD\n2;tin\n"), *outputs, "-q", code=3)
    assert "only by case" in done.stderr and output.read_bytes() == before
    found = json.loads(summary.read_text())
    assert [found[key] for key in ("status", "rows", "scored", "unscored")] == ["failed", 2, 0, 2]
    assert [(c["column"], c["rows"], c["other_case"]) for c in found["causes"]] == [("plan", 2, {"GOLD": "gold"})]
    cli("predict", tmp_path / "absent.json", write("x\n1\n"), *outputs, code=3)
    unread = json.loads(summary.read_text())
    assert unread.keys() == found.keys() and "absent.json" in unread["error"]


def test_the_summary_replaces_no_table(saved, write):
    first, second = write("x,plan\n1,gold\n", "a.csv"), write("x,plan\n2,gold\n", "b.csv")
    cli("predict", saved, "--summary", first, second, code=2)
    assert first.read_text() == "x,plan\n1,gold\n"


def test_the_share_is_of_the_whole_batch_and_inclusive(model, write, tmp_path):
    data = write("x,plan\n" + ",gold\n" * 700 + "1,gold\n" * 9300)
    batch = scored(model, data, tmp_path / "out.csv", block_bytes=2048)
    for allowed in (None, _share("7%"), _share("0.07"), _share("100%")):
        batch.check_unscored(allowed)
    with pytest.raises(DataError, match="700 of 10,000"):
        batch.check_unscored(_share("6.9%"))


def test_a_header_alone_is_no_failure(model, write, tmp_path):
    scored(model, write("x;plan\n"), tmp_path / "out.csv").check_unscored(None)
    assert (tmp_path / "out.csv").read_text() == "x;plan;prediction\n"


@pytest.mark.parametrize("text", ["5", "1", "101%", "-1%", "nan", ""])
def test_a_doubtful_share_is_refused(text):
    with pytest.raises(UsageError):
        _share(text)


def test_a_group_in_another_case_is_named(table):
    with pytest.warns(UserWarning, match="'Gold' differs from the known level 'gold' only by case"):
        robreg.fit(table, method="ols", by="plan").predict({"x": [1.0], "plan": ["Gold"]})


@pytest.mark.parametrize(
    ("text", "separator", "decimal"),
    [
        ("x;plan\n1,5;gold\n", ";", ","),
        ("x;plan\n1.5;gold\n", ";", "."),
        ("x;plan;fee\n1;gold;2,5\n", ";", ","),
        ("x;plan;day\n1,5;gold;1.2.2024\n", ";", ","),
        ("x|plan\n1|gold\n", "|", "."),
        ("x\tplan\n1,5\tgold\n", "\t", ","),
        ('x,plan\n"1,5",gold\n', ",", ","),
    ],
)
def test_csv_follows_the_input(model, write, tmp_path, text, separator, decimal):
    data, output = write(text), tmp_path / "out.csv"
    scored(model, data, output)
    assert output.read_text().splitlines()[1].startswith(text.splitlines()[1] + separator)
    found = pl.read_csv(output, separator=separator, decimal_comma=decimal == ",")
    assert found["prediction"][0] == pytest.approx(10.25 + 2 * found["x"][0])


def test_several_files_get_the_first_ones_marks(model, write, tmp_path):
    files = [write("x;plan\n1,5;gold\n", "a.csv"), write("x,plan\n2.5,gold\n3,gold\noops,gold\n", "b.csv")]
    scored(model, files, tmp_path / "out.csv")
    found = pl.read_csv(tmp_path / "out.csv", separator=";", infer_schema=False)
    assert found["x"].to_list() == ["1,5", "2,5", "3", "oops"]


@pytest.mark.parametrize(("kind", "read"), [("parquet", pl.read_parquet), ("jsonl", pl.read_ndjson)])
def test_only_the_models_numbers_become_numbers(model, write, tmp_path, kind, read):
    first = write("id;X;plan\n" + "007;1,5;gold\n" * 500 + "008;NA;gold\n", "a.csv")
    pl.DataFrame({"id": ["009"], "X": [2], "plan": ["gold"]}).write_parquet(tmp_path / "b.parquet")
    scored(model, [first, tmp_path / "b.parquet"], tmp_path / "out", kind, request=Request(0.9), block_bytes=2048)
    assert read(tmp_path / "out").select("id", "X").rows()[-3:] == [("007", 1.5), ("008", None), ("009", 2.0)]
