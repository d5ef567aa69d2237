from datetime import date

import numpy as np
import pytest
import xlsxwriter

import robreg
from robreg.errors import DataError
from robreg.tables import Purpose, Reading
from robreg.tables.formats import pieces_of, workbooks


@pytest.fixture
def book(tmp_path):
    return xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "yyyy-mm-dd"})


def add(book, rows, name=None, top=0, left=0):
    sheet = book.add_worksheet(name)
    for i, row in enumerate(rows, top):
        for j, cell in enumerate(row, left):
            if str(cell).startswith("#"):
                sheet.write_formula(i, j, "=f()", None, cell)
            else:
                sheet.write(i, j, cell)
    return sheet


def read(book, **options):
    if not book.fileclosed:
        book.close()
    return next(pieces_of(book.filename)[0].chunks(Reading(**options), Purpose()))


@pytest.mark.parametrize("mark", ["?", "..", "NA", "#NAME?", "#DIV/0!", "#N/A"])
def test_a_mark_costs_its_column_no_digits(book, mark):
    x = np.random.default_rng(0).normal(size=20) * 1e-10
    add(book, [["x", "y"], *zip(x, 1 + 2e10 * x, strict=True), [mark, 5]], top=1, left=2)
    book.close()
    fit = robreg.fit(book.filename, method="ols").to_dict()
    assert (fit["n"], fit["rows_dropped"]) == (20, 1)
    assert fit["coefficients"][1]["estimate"] == pytest.approx(2e10, rel=1e-12)


def test_error_cells_are_empty_and_leave_other_cells_alone(book):
    day = date(2024, 1, 2)
    add(book, [["day", "code", "y"], [day, "007", 1], [day, "#NAME?", 2], [day, 1e-12, 3]], left=1)
    frame = read(book).frame
    assert frame["code"].to_list() == ["007", None, "1e-12"]
    assert frame["day"].dtype.is_temporal()
    assert frame["y"].to_list() == [1, 2, 3]


def test_the_default_sheet_is_the_first_visible_one_with_cells(book, capfd):
    chart = book.add_chart({"type": "line"})
    chart.add_series({"values": "=data!$A$2:$A$3"})
    book.add_chartsheet().set_chart(chart)
    add(book, [["old"], [1]], "hidden").hide()
    add(book, [])
    add(book, [["new"], [2]], "data")
    assert read(book).frame.columns == ["new"]
    assert "'data'" in read(book).notes[0]
    assert read(book, sheet="hidden").frame.columns == ["old"]
    assert capfd.readouterr() == ("", "")


def test_a_hidden_sheet_is_never_read_unasked(book):
    add(book, [])
    add(book, [["old"], [1]], "archive").hide()
    with pytest.raises(DataError, match=r"archive.*--sheet"):
        read(book)


@pytest.mark.parametrize(("top", "left"), [(0, 0), (3, 27)])
def test_a_merged_label_holds_for_the_rows_that_it_spans_and_no_others(book, monkeypatch, top, left):
    monkeypatch.setattr(workbooks, "BLOCK_BYTES", 7)
    sheet = add(book, [["site", "x", "y"], *([None, k, k * k] for k in range(6))], top=top, left=left)
    sheet.merge_range(top + 1, left, top + 3, left, "north")
    sheet.merge_range(top + 5, left, top + 8, left, "south")
    for chunk in (read(book), read(book, skip_rows=top)):
        assert chunk.frame["site"].to_list() == ["north", "north", "north", None, "south", "south"]
        assert "merged" in chunk.notes[0]


def test_a_merged_name_reaches_the_lower_row_of_a_header(book):
    sheet = add(book, [[], [None, "width", "height"], ["a", 1, 2, 3], ["b", 4, 5, 7]])
    sheet.merge_range("A1:A2", "site")
    sheet.merge_range("B1:C1", "size")
    sheet.merge_range("D1:D2", "y")
    frame = read(book).frame
    assert frame.columns == ["site", "width", "height", "y"]
    assert frame.height == 2
