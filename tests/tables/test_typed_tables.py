import datetime as dt
import decimal
import io
import json
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import robreg
from robreg.tables import Purpose, Reading
from robreg.tables.formats import pieces_of
from robreg.tables.writing import write_table

N = 60
HOLDERS = ("pandas", "table", "parquet", "arrow")


def line():
    random = np.random.default_rng(0)
    x = random.normal(size=N)
    return pd.DataFrame({"x": x, "cost": 2 * x + 0.01 * random.normal(size=N)})


def held(frame, holder, folder):
    if holder == "pandas":
        return frame
    table = frame if isinstance(frame, pa.Table) else pa.Table.from_pandas(frame)
    if holder == "table":
        return table
    path = folder / f"t.{holder}"
    if holder == "parquet":
        pq.write_table(table, path, row_group_size=25)
    else:
        feather.write_feather(table, path, chunksize=25)
    return path


def read(data, verbatim=False):
    return pl.concat(chunk.frame for chunk in pieces_of(data)[0].chunks(Reading(), Purpose(verbatim=verbatim)))


def terms(data, **options):
    return [row["term"] for row in robreg.fit(data, method="ols", **options).to_dict()["coefficients"][1:]]


@pytest.mark.parametrize("holder", HOLDERS)
def test_categories_of_integers_are_levels(holder, tmp_path):
    frame = line().assign(shop=pd.Categorical(np.resize([10, 2, 7], N)))
    assert terms(held(frame, holder, tmp_path)) == ["x", "shop=7", "shop=10"]


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "min", "s"])
def test_periods_are_read_as_their_starts(frequency, tmp_path):
    periods = pd.period_range("1969-11-03", periods=9, freq=frequency).insert(2, pd.NaT)
    found = read(held(pd.DataFrame({"p": periods}), "parquet", tmp_path))["p"].cast(pl.Datetime("us"))
    assert found.to_list() == [None if period is pd.NaT else period.start_time for period in periods]


KEY = uuid.UUID(int=2**127 + 5)
LONG = "1234567890123456789012345678901234567890.25"
ODD_COLUMNS = {
    "uuid": (pa.array([KEY.bytes] * N, pa.uuid()), str(KEY)),
    "interval": (pa.array(pd.arrays.IntervalArray.from_breaks(range(N + 1))), "(0, 1]"),
    "zone": (pa.array(range(N), pa.timestamp("s", "+05:30")), "1970-01-01T00:00:00"),
    "nested zone": (pa.array([[0]] * N, pa.list_(pa.timestamp("ms", "-03:30"))), "1970-01-01"),
    "long decimal": (pa.array([decimal.Decimal(LONG)] * N, pa.decimal256(50, 2)), LONG),
    "id": (pa.array([2**63 + 1] * N, pa.uint64()), str(2**63 + 1)),
    "bytes": (pa.array([b"\xff\x01"] * N, pa.binary(2)), "ff01"),
    "nested bytes": (pa.array([{"a": [b"\xff\x01"]}] * N), "ff01"),
    "map of bytes": (pa.array([[("a", b"\xff\x01")]] * N, pa.map_(pa.string(), pa.binary())), "ff01"),
    "json": (pa.array(["[17]"] * N, pa.json_()), "[17]"),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.full((N, 2), 17)), "17"),
}


@pytest.mark.parametrize("holder", ["parquet", "arrow"])
@pytest.mark.parametrize("name", ODD_COLUMNS)
def test_an_odd_column_stops_nothing_and_is_written_out(name, holder, tmp_path):
    values, text = ODD_COLUMNS[name]
    path = held(pa.Table.from_pandas(line()).append_column("odd", values), holder, tmp_path)
    assert terms(path, target="cost", exclude="odd") == ["x"]
    for kind in ("csv", "jsonl"):
        written = io.BytesIO()
        write_table([read(path, verbatim=True)], written, kind)
        assert text in written.getvalue().decode()
    assert json.loads(written.getvalue().splitlines()[0])["x"] == line().x[0]


@pytest.mark.parametrize("digits", [20, 60])
def test_wide_decimals_are_numbers(digits):
    values = pa.array([decimal.Decimal("1.25"), None], pa.decimal256(digits, 2))
    assert read(pa.table({"a": values}))["a"].cast(pl.Float64).to_list() == [1.25, None]


def test_int96_timestamps_do_not_overflow(tmp_path):
    times = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)]
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"t": times}), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(path)["t"].to_list() == times


@pytest.mark.parametrize("unit", ["M", "D", "h", "s", "ns"])
def test_numpy_times_of_any_unit(unit):
    times = np.array(["2024-03-01", "NaT"], f"datetime64[{unit}]")
    for data in ({"t": times}, pd.DataFrame({"t": times})):
        assert read(data)["t"].cast(pl.Date).to_list() == [dt.date(2024, 3, 1), None]


def test_odd_columns_in_a_pandas_frame_stop_nothing():
    frame = line().assign(
        band=lambda t: pd.cut(t.x, 3),
        at=pd.date_range("2024-01-01", periods=N, tz="+05:30"),
        key=[uuid.UUID(int=k) for k in range(N)],
        big=pd.Series([2**64 - k for k in range(N)], dtype=object),
        mixed=pd.Categorical([1, "a"] * (N // 2)),
    )
    assert terms(frame, target="cost", features="x") == ["x"]


def test_numbered_columns_are_named_by_number():
    frame = pd.DataFrame(line().to_numpy())
    assert terms(frame, target=1) == ["0"]
    assert terms(frame, target=0, features=1) == ["1"]


def graded():
    grades = pd.Categorical(np.resize(["mid", "high", "low"], N), ["unused", "low", "mid", "high"], ordered=True)
    return line().assign(grade=grades)


@pytest.mark.parametrize("holder", HOLDERS)
def test_ordered_categories_keep_their_order(holder, tmp_path):
    assert terms(held(graded(), holder, tmp_path)) == ["x", "grade=mid", "grade=high"]


def test_the_order_outlasts_imputing_streaming_and_other_files(tmp_path):
    frame = graded()
    frame.loc[:5, "grade"] = None
    line().assign(grade="extra").to_csv(tmp_path / "a.csv", index=False)
    paths = [tmp_path / "a.csv", held(frame, "parquet", tmp_path)]
    found = terms(paths, missing="impute", memory_limit="1MB")
    assert found == ["x", "grade=mid", "grade=high", "grade=extra", "grade=(missing)"]


def test_each_group_keeps_the_order():
    model = robreg.fit(graded().assign(shop=np.repeat(["a", "b"], N // 2)), method="ols", by="shop")
    written = json.dumps(model.to_dict())
    assert "grade=high" in written
    assert "grade=low" not in written


def test_the_bins_of_pandas_are_levels_in_order():
    frame = line().assign(age=pd.cut(np.resize([50, 7, 15], N), [5, 10, 20, 100]))
    assert terms(frame) == ["x", "age=(10, 20]", "age=(20, 100]"]


@pytest.mark.parametrize("holder", HOLDERS[1:])
def test_a_stored_index_is_used_only_when_named(holder, tmp_path):
    data = held(line().set_index(pd.Index(np.sqrt(np.arange(N)), name="depth")), holder, tmp_path)
    assert robreg.fit(data, method="ols").to_dict()["target"] == "cost"
    assert terms(data) == ["x"]
    assert terms(data, features="x,depth") == ["x", "depth"]
