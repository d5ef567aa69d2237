"""Folders as data lakes write them, and packed tables."""

import bz2
import gzip
import io
import json
import lzma
import os
import sys
import tarfile
import zipfile

import polars as pl
import pytest

import robreg
from robreg.errors import DataError
from robreg.model.scoring import Batch
from robreg.tables import Purpose, Reading
from robreg.tables.formats import pieces_of
from robreg.tables.formats.typed import parse_values
from robreg.tables.writing import write_table

TABLE = pl.DataFrame({"x": range(20), "y": [2 * k + k % 3 for k in range(20)]})
CSV = TABLE.write_csv().encode()
WRITERS = {"csv": "write_csv", "parquet": "write_parquet", "arrow": "write_ipc", "json": "write_ndjson"}
YEARS = [2023] * 20 + [2024] * 20


def lake(root, suffix="parquet", folders=("year=2023", "year=2024")):
    for folder in folders:
        (root / folder).mkdir(parents=True)
        getattr(TABLE, WRITERS[suffix])(root / folder / f"part-0.{suffix}")
    return root


def read(data, **purpose):
    return pl.concat(chunk.frame for piece in pieces_of(data) for chunk in piece.chunks(Reading(), Purpose(**purpose)))


@pytest.mark.parametrize("suffix", WRITERS)
def test_partition_columns_are_read_and_predicted_from(tmp_path, suffix):
    data = lake(tmp_path / "lake", suffix)
    assert read(data, block_bytes=64)["year"].to_list() == YEARS
    assert read(data, columns=frozenset({"year"}))["year"].to_list() == YEARS
    model = robreg.fit({"year": [2020, 2021, 2022, 2023], "y": [0, 1, 2, 3]}, method="ols")
    for kind, reader in {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}.items():
        with (tmp_path / "scored").open("wb") as file:
            write_table(Batch(model, Reading()).frames(data, "prediction", kind), file, kind)
        scored = reader(tmp_path / "scored")
        assert scored["year"].to_list() == YEARS
        assert scored["prediction"].to_list() == pytest.approx([3] * 20 + [4] * 20)


def test_partition_values_are_unescaped_and_may_be_missing(tmp_path):
    lake(tmp_path, folders=["city=New%20York/code=007", "city=__HIVE_DEFAULT_PARTITION__/code=12"])
    assert read(tmp_path).select("city", "code").unique(maintain_order=True).rows() == [
        ("New York", "007"),
        (None, "12"),
    ]


def test_named_folders_count_only_where_they_differ(tmp_path):
    data = lake(tmp_path / "run=1")
    assert read(sorted(data.glob("*/*"))).columns == ["year", "x", "y"]
    assert read(data / "year=2023").columns == ["x", "y"]


def test_a_column_in_the_file_is_kept(tmp_path):
    assert read(lake(tmp_path, folders=["X=7"])).equals(TABLE)


@pytest.mark.parametrize(("kind", "log"), [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json")])
def test_tables_with_a_log_are_refused(tmp_path, kind, log):
    data = lake(tmp_path / "table" / "data")
    (data.parent / log).parent.mkdir()
    (data.parent / log).write_text("{}")
    for named in (tmp_path, data.parent, data / "year=2023", sorted(data.glob("*/*"))):
        with pytest.raises(DataError, match=f"in {kind} format"):
            pieces_of(named)


def zipped(content, names=("a.csv", "__MACOSX/._a.csv")):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zipped])
@pytest.mark.parametrize("writer", WRITERS.values())
def test_packed_tables_are_known_by_their_first_bytes(tmp_path, monkeypatch, pack, writer):
    getattr(TABLE, writer)(plain := io.BytesIO())
    (tmp_path / "packed").write_bytes(pack(plain.getvalue()))
    assert read(tmp_path / "packed").cast(pl.Int64).equals(TABLE)
    out, into = os.pipe()
    os.write(into, pack(plain.getvalue()))
    os.close(into)
    with open(out) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert read("-").cast(pl.Int64).equals(TABLE)


def test_other_archives_are_named_for_what_they_are(tmp_path):
    (tmp_path / "two.zip").write_bytes(zipped(CSV, ["a.csv", "b.csv"]))
    with pytest.raises(DataError, match="zip archive of 2 files"):
        read(tmp_path / "two.zip")
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "two.zip")
    with pytest.raises(DataError, match="tar archive"):
        read(tmp_path / "all.tar.gz")


def test_nan_in_json_is_missing_among_numbers_and_text(tmp_path):
    rows = [{"x": 1.5, "kind": float("nan"), "id": 2**63}, {"x": float("nan"), "kind": "NaN", "id": 2**63 + 1}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert parse_values((tmp_path / "a.jsonl").read_bytes().splitlines())[0].rows() == [
        (1.5, None, 2**63),
        (None, "NaN", 2**63 + 1),
    ]
