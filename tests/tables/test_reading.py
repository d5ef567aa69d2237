"""A file as people save it gives the answer of the clean one, or a message that names the cause."""

import datetime as dt
import gzip
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import column, fit, named

import robreg

RNG = np.random.default_rng(0)
N = 60
CLEAN = pl.DataFrame(
    {
        "day": [dt.date(2024, 1, 1) + dt.timedelta(int(k)) for k in RNG.integers(300, size=N)],
        "region": RNG.choice(["EU", "NA", "Café"], N),
        "income": RNG.uniform(500, 30_000, N).round(2),
        "y": RNG.normal(0, 50, N).round(1),
    }
)
HEADER = ",".join(CLEAN.columns)


def text(separator=",", number=str, date=str, label=str, quote="{}"):
    def cells(row):
        found = (date(row[0]), label(row[1]), number(row[2]), number(row[3]))
        return [f'"{cell}"' if separator in cell else quote.format(cell) for cell in found]

    return "\n".join([separator.join(CLEAN.columns), *(separator.join(cells(row)) for row in CLEAN.rows()), ""])


def continental(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def inserted(line, at=20):
    lines = text().splitlines()
    return "\n".join([*lines[:at], line, *lines[at:], ""])


SAME = {
    "semicolons": text(";"),
    "tabs": text("\t"),
    "bars": text("|"),
    "crlf": text().replace("\n", "\r\n"),
    "cr": text().replace("\n", "\r"),
    "bom": "\ufeff" + text(),
    "no final newline": text().rstrip(),
    "blank lines": inserted("") + "\n\n",
    "spaces only": inserted("   "),
    "separators only": inserted(",,,") + ",,,\n",
    "padding": text(quote=" {} "),
    "quoted": text(quote='"{}"'),
    "space before quotes": text(quote=' "{}"'),
    "trailing separator": text().replace("\n", ",\n"),
    "trailing separator in rows only": HEADER + text().removeprefix(HEADER).replace("\n", ",\n")[1:],
    "title": "Sales report\n\n" + text(),
    "padded title": "Sales report 2024,,,\n,,,\n" + text(),
    "export details": "Exported,2024-05-01\nRows,60\n\n" + text(),
    "group names": "When,,Money,\n" + text(),
    "sep line": "sep=;\n" + text(";"),
    "totals": text() + "Total,,123456,789\n",
    "decimal comma": text(";", lambda v: str(v).replace(".", ",")),
    "decimal comma in quotes": text(",", lambda v: str(v).replace(".", ",")),
    "thousands points": text(";", continental),
    "thousands commas": text(",", lambda v: f"{v:,.2f}"),
    "thousands spaces": text(";", lambda v: continental(v).replace(".", "\u202f")),
    "thousands apostrophes": text(";", lambda v: f"{v:,.2f}".replace(",", "'")),
    "dollars": text(",", lambda v: f"-${-v:,.2f}" if v < 0 else f"${v:,.2f}"),
    "euros": text(";", lambda v: continental(v) + "\xa0€"),
    "brackets": text(",", lambda v: f"({-v})" if v < 0 else str(v)),
    "trailing minus": text(",", lambda v: f"{-v}-" if v < 0 else str(v)),
    "minus sign": text(",", lambda v: str(v).replace("-", "−")),
    "exponents": text(",", lambda v: f"{v:.10E}"),
    "percent": text(",", lambda v: f"{100 * v:.0f}%"),
    "day first": text(date=lambda d: f"{d:%d/%m/%Y}"),
    "month first": text(date=lambda d: f"{d.month}/{d.day}/{d:%y}"),
    "dotted dates": text(date=lambda d: f"{d:%d.%m.%Y}"),
    "month names": text(date=lambda d: f"{d:%d-%b-%Y}"),
    "long month names": text(date=lambda d: f"{d:%B %d, %Y}"),
    "time zone": text(date=lambda d: f"{d}T02:00:00+02:00"),
    "twelve hours": text(date=lambda d: f"{d} 12:00 AM"),
    "decomposed accents": text(label=lambda s: unicodedata.normalize("NFD", s)),
    "row names": "\n".join(f"{k or ''},{line}" for k, line in enumerate(text().splitlines())),
}


def assert_as_clean(data, **options):
    got, want = (fit(source, method="ols", **more) for source, more in ((data, options), (CLEAN, {})))
    assert (got["n"], got["rows_dropped"], list(named(got))) == (N, 0, list(named(want)))
    assert np.allclose(column(got), column(want), rtol=1e-8)


def test_the_clean_table_matches_numpy():
    x = np.c_[np.ones(N), CLEAN["day"].to_physical(), CLEAN["region"] == "EU", CLEAN["region"] == "NA", CLEAN["income"]]
    result = fit(CLEAN, method="ols")
    assert list(named(result)) == ["intercept", "day", "region=EU", "region=NA", "income"]
    assert np.allclose(column(result), np.linalg.lstsq(x, CLEAN["y"])[0])


@pytest.mark.parametrize("form", SAME)
def test_saved_forms_give_the_clean_fit_and_predictions(write, form):
    assert_as_clean(path := write(SAME[form]))
    if form not in ("separators only", "totals"):  # predict keeps those rows
        model = robreg.fit(CLEAN, method="ols")
        assert np.allclose(model.predict(path), model.predict(CLEAN))


def test_every_format(tmp_path, write):
    CLEAN.write_parquet(tmp_path / "a.parquet")
    CLEAN.write_ipc(tmp_path / "a.arrow")
    CLEAN.write_ndjson(tmp_path / "a.jsonl")
    CLEAN.write_excel(tmp_path / "a.xlsx")
    CLEAN.write_excel(tmp_path / "offset.xlsx", position="B3")
    write(gzip.compress(text().encode()), "a.csv.gz")
    write(pa.compress(text("\t").encode(), "zstd", asbytes=True), "a.tsv.zst")
    write(text(), "A.CSV")
    write((tmp_path / "a.parquet").read_bytes(), "unnamed")
    for path in tmp_path.iterdir():
        assert_as_clean(path)


def test_tables_in_memory():
    for data in (CLEAN.lazy(), CLEAN.to_arrow(), CLEAN.to_pandas(), CLEAN.to_dict(as_series=False)):
        assert_as_clean(data)
    assert_as_clean(CLEAN.to_pandas().astype({"region": "category", "income": "Float64"}))
    assert_as_clean({name: series.to_numpy() for name, series in CLEAN.to_dict().items()})


def test_pandas_missing_values():
    frame = pd.DataFrame({"g": ["a", None, "b", "a", "b", "a", "b"], "x": [1, 2, np.nan, 4, 5, 6, 9], "y": range(7)})
    for table in (frame, frame.astype({"g": object})):
        assert fit(table, method="ols")["rows_dropped"] == 2


def test_a_folder_whose_files_differ_in_habits(tmp_path, write):
    lines = SAME["thousands points"].splitlines()
    write("\n".join(lines[:21]), "parts/1.csv")
    CLEAN[20:40].select(reversed(CLEAN.columns)).rename(str.upper).write_csv(tmp_path / "parts/2.csv")
    CLEAN[40:].write_parquet(tmp_path / "parts/3.parquet")
    write("notes", "parts/README.txt")
    assert_as_clean(tmp_path / "parts")
    assert_as_clean(sorted((tmp_path / "parts").glob("[123]*")))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(write, encoding):
    path = write(text().encode(encoding))
    assert_as_clean(path, encoding=encoding)
    with pytest.raises(robreg.DataError, match=r"line \d+.*--encoding"):
        fit(path)


def test_brackets_in_a_file_name_are_no_pattern(write):
    write("x,y\n1,1\n2,2\n3,4\n", "d1.csv")
    assert_as_clean(write(text(), "d[1].csv"))


REFUSED = {
    "long row": (inserted("2024-01-01,EU,5,6,7"), "line 21: 5 cells where the header has 4"),
    "short row": (inserted("2024-01-01,EU,5"), "line 21: 3 cells"),
    "stray text": (inserted("2024-01-01,EU,see note,6"), "line 21, column 'income': 'see note' is not a number"),
    "after a quoted newline": (inserted('2024-01-01,"E\nU",5,6\n2024-01-01,EU,x,6'), "line 23, column 'income'"),
    "infinity": (inserted("2024-01-01,EU,inf,6"), "line 21, column 'income'.*infinite"),
    "dash": (inserted("2024-01-01,EU,-,6"), "line 21.*--dash-zero.*--na -"),
    "no such day": (inserted("2024-02-30,EU,5,6"), "line 21, column 'day'.*not a date"),
    "open quote": (inserted('2024-01-01,"EU,5,6'), "line 21: a quoted cell"),
    "mixed currencies": ("x,y\n$1,2\n€2,3\n$4,4\n", "line 3, column 'x': '€2' is in another unit"),
    "unquoted decimal commas": ("id,y\n1,12,5\n2,40,7\n", "line 2: 3 cells"),
    "a JSON array": ('[{"x": 1, "y": 2}]', "JSON array"),
    "1.234": ("x;y\n1.234;2,5\n987;3,5\n2.500;4,25\n", r"line 2, column 'x': '1.234'.*--decimal"),
    "01/02": ("d,y\n01/02/2024,1\n03/04/2024,2\n05/06/2024,4\n", "line 2, column 'd'.*--date-order"),
    "numbers with units": ("x,y\n" + "".join(f"{k % 15}.5 kg,{k}\n" for k in range(90)), "not a number"),
    "mostly stray text": ("x,y\n" + "".join(f"{k if k % 3 == 0 else 'none'},{k}\n" for k in range(30)), "'none'"),
    "no header": ("1.5,2\n2.5,3\n4,5\n", "--no-header"),
    "twin names": ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
    "empty": ("", "is empty"),
    "header only": ("x,y\n", "no rows"),
}


@pytest.mark.parametrize("form", REFUSED)
@pytest.mark.parametrize("options", [{}, {"target": "y", "features": "income,day"}], ids=["all", "some columns"])
def test_what_cannot_be_read_is_named(write, form, options):
    content, message = REFUSED[form]
    with pytest.raises(robreg.DataError, match=message):
        fit(
            write(content, "data" if form == "a JSON array" else "data.csv"),
            method="ols",
            **options if content.startswith(HEADER) else {},
        )


def test_options_settle_what_is_ambiguous(write):
    def slope(content, **options):
        return column(fit(write(content), method="ols", **options))[1]

    assert slope("x;y\n1.000;2,5\n2.000;3,5\n3.000;4,5\n", decimal=",") == pytest.approx(0.001)
    assert slope("d,y\n01/02/2024,1\n02/02/2024,2\n03/02/2024,3\n", date_order="dmy") == pytest.approx(1)
    assert slope("x,y\n-,3\n1,1\n2,2\n3,3\n", na="-") == pytest.approx(1)
    assert slope("x,y\n-,3\n1,1\n2,2\n3,3\n", dash_zero=True) == pytest.approx(0.1)
    assert slope("x,y\n-999,3\n1,1\n2,2\n3,3\n", na="-999") == pytest.approx(1)
    assert slope("1,2\n2,4\n3,6\n", header=False) == pytest.approx(2)


def test_missing_marks_are_counted(write):
    marks = ["", "NA", "N/A", "NaN", "null", "#N/A", ".", "?", " n/a "]
    result = fit(write(text() + "".join(f"2024-01-01,EU,{mark},1\n" for mark in marks)), method="ols")
    assert (result["n"], result["rows_dropped"]) == (N, len(marks))
    assert any("income (9)" in note for note in result["notes"])


def test_identifiers_and_reserved_columns_are_no_features():
    table = CLEAN.with_columns(order_id=np.arange(N), name=np.arange(N).astype(str) + "x", w=np.arange(1, N + 1))
    result = fit(table.rename({"y": "cost"}), method="ols", weights="W")
    assert result["target"] == "cost"
    assert list(named(result)) == ["intercept", "day", "region=EU", "region=NA", "income"]
    assert "order_id, name" in " ".join(result["notes"])


def test_inch_marks_and_quoted_newlines_survive_small_blocks(write):
    rows = "".join(f'{k},"line\none",{k % 7}" pipe,{2 * k}\n' for k in range(6000))
    path = write("x,note,size,y\n" + rows.replace('" pipe', " in"))
    assert fit(path, method="ols", exclude="note", memory_limit="1kB")["n"] == 6000
    result = fit(write("x,note,size,y\n" + rows), method="ols", exclude="note")
    assert result["n"] == 6000 and 'size=3" pipe' in named(result)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(4))
def test_mangled_files_give_a_result_or_a_clean_error(write, seed):
    rng, model, outcomes = np.random.default_rng(seed), robreg.fit(CLEAN, method="ols"), set()
    scraps = [b"", b",", b";", b'"', b"\n", b"\r", b"\0", b"\xff", b"-", b"1e999", b"NA", b" ", b"%", b"9" * 30, b"{"]
    for _ in range(60):
        data = bytearray(rng.choice(list(SAME.values()))[: rng.choice([40, 200, 5000])].encode())
        for at in rng.integers(len(data), size=rng.integers(4)):
            data[at : at + rng.integers(4)] = scraps[rng.integers(len(scraps))]
        for use in (robreg.fit, model.predict):
            try:
                outcomes.add(type(use(write(bytes(data)))))
            except robreg.RobregError as error:
                outcomes.add(type(error))
    assert {robreg.Model, np.ndarray, robreg.DataError} <= outcomes
