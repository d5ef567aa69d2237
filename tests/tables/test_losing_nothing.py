"""Every row is read, and `predict` writes every cell as it was."""

import csv
import io
import json
import os
import random

import polars as pl
import pytest

import robreg
from robreg.model.scoring import Batch
from robreg.tables import Purpose, Reading
from robreg.tables.formats import pieces_of
from robreg.tables.formats.layout import is_well_quoted, records
from robreg.tables.writing import write_table

TABLE = "x,y\n" + "".join(f"{k},{2 * k + k % 3}\n" for k in range(30))


def scored(data, kind):
    model = robreg.fit({"x": [1, 2, 3, 4], "y": [2, 4, 6, 8]}, method="ols")
    output = (data[0] if isinstance(data, list) else data).with_name("scored")
    with output.open("wb") as file:
        write_table(Batch(model, Reading()).frames(data, "prediction", kind), file, kind)
    return output.read_bytes()


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.decode(), newline="")))


def test_records_reads_what_the_csv_module_writes():
    rng = random.Random(0)
    for separator in ",;\t|":
        rows = [["".join(rng.choices('a ",;\t|\r\n', k=rng.randrange(5))) for _ in range(3)] for _ in range(500)]
        if separator == "\t":  # a cell with both a tab and a line end may be rows between two stray quotes
            rows = [row for row in rows if not any("\t" in cell and "\n" in cell for cell in row)]
        csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
        assert [record.cells for record in records(text.getvalue(), separator)] == rows
        assert is_well_quoted(text.getvalue().encode(), separator)


@pytest.mark.parametrize("ending", ['4,"', '4,"4', '4,"4""', '4,"4\n', '"'])
def test_a_file_that_ends_inside_a_quote(write, capfd, ending):
    data = write(TABLE + ending)
    with pytest.raises(robreg.DataError, match="line 32: a quoted cell is not closed"):
        robreg.fit(data)
    assert [bool(row["prediction"]) for row in rows_of(scored(data, "csv"))] == [True] * 30 + [False]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("blank", ["", "\n"])
@pytest.mark.parametrize("cell", ["  lead", "trail ", " ", '5" pipe', '"Al" Smith', '"a"b"c"', 'say "hi"', '"open'])
def test_odd_cells_of_a_csv_pass_through(write, cell, blank):
    rows = rows_of(scored(write(f"x,name\n1,{cell}\n2,b\n{blank}"), "csv"))
    assert [row["name"] for row in rows] == [cell, "b"] and float(rows[1]["prediction"]) == pytest.approx(4)


VALUES = ["9007199254740993", "0.50", "1" * 30, "false", "NaN", '[1,"a"]', '{"k":{}}', '"é\\n\\""', '"\\ud83d"', '""']


def test_odd_values_of_json_pass_through(write):
    lines = [f'{{"x":1,"id":{value}}}' for value in VALUES] + ['{"x":[1],"id":7}', "{ }"]
    data = write("\n".join(lines), "data.jsonl")
    *written, empty = scored(data, "jsonl").decode().splitlines()
    assert [line.partition(',"prediction"')[0] + "}" for line in written] == lines[:-1]
    assert [json.loads(line)["prediction"] for line in written] == [pytest.approx(2)] * len(VALUES) + [None]
    assert json.loads(empty) == {"prediction": None}
    texts = [*VALUES[:-3], 'é\n"', "\\ud83d", "", "7"]
    assert [row["id"] for row in rows_of(scored(data, "csv"))] == [*texts, ""]
    assert pl.read_parquet(scored(data, "parquet"))["id"].to_list() == [*texts, None]


@pytest.mark.parametrize(("whole", "want"), [(7, [7.0, 0.5]), (2**53 + 1, ["9007199254740993", "0.5"])])
def test_types_are_merged_without_rounding(write, tmp_path, whole, want):
    pl.DataFrame({"x": [1], "id": [whole]}).write_parquet(first := tmp_path / "a.parquet")
    both = [first, write('{"x":2,"id":0.5}', "b.jsonl")]
    alone = write(f'{{"x":1,"id":{whole}}}\n{{"x":2,"id":0.5}}', "c.jsonl")
    for data in (both, alone):
        assert pl.read_parquet(scored(data, "parquet"))["id"].to_list() == want


def test_json_with_no_key_at_all_keeps_its_rows(write):
    data = write("{}\noops\n", "data.jsonl")
    assert scored(data, "jsonl") == b'{"prediction":null}\n' * 2
    assert pl.read_parquet(scored(data, "parquet"))["prediction"].to_list() == [None, None]


def test_bytes_go_into_json(tmp_path):
    pl.DataFrame({"x": [1], "hash": [b"\xff"]}).write_parquet(data := tmp_path / "a.parquet")
    assert json.loads(scored(data, "jsonl"))["hash"] == "ff"


def test_links_are_followed_and_each_folder_is_read_once(write, tmp_path):
    root, other = write(TABLE, "all/a.csv").parent, write(TABLE, "elsewhere/b.csv").parent
    write(TABLE, "outside.csv")
    for name, target in {"2024": other, "latest": other, "self": root, "up": tmp_path}.items():
        (root / name).symlink_to(target)
    (other / "back").symlink_to(root)
    found = robreg.fit(root, method="ols").to_dict()
    assert found["n"] == 60 and "latest" in found["notes"][0]


@pytest.mark.parametrize("name", ["b.csv", "2024"])
def test_a_dangling_link_is_an_error(write, tmp_path, name):
    write(TABLE)
    (tmp_path / name).symlink_to(tmp_path / "gone")
    with pytest.raises(robreg.DataError, match=f"{name} is a link that leads nowhere"):
        robreg.fit(tmp_path)


@pytest.mark.parametrize("change", ["shrinks", "is rewritten", "grows"])
def test_a_file_that_changes_while_it_is_read(write, change):
    data = write("x,y\n" + "1,2\n" * 100_000)
    chunks = pieces_of(data)[0].chunks(Reading(), Purpose(block_bytes=2**14))
    height = len(next(chunks).places)
    if change != "grows":
        os.truncate(data, 200_000)
    if change != "shrinks":
        with data.open("a") as file:
            file.write("3,4\n" * 60_000)
    if change == "grows":
        assert height + sum(len(chunk.places) for chunk in chunks) == 160_000
    else:
        with pytest.raises(robreg.DataError, match="while it was read"):
            list(chunks)
