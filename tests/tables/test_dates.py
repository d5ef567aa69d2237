"""Dates as people write them, against Python's calendar."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import robreg
from robreg.tables.dates import full_years, likeliest_first_year, to_days

WRITTEN = {
    "2022-10-01": ["20221001", "20221001.0", "202210", "01OCT2022", "20221001T000000", "20221001T0530+0530"],
    "2022-10-01T13:45": ["202210011345", "20221001134500", "20221001T134500Z", "20221001 13:45", "20221001_134500"],
    "2010-09-01": ["Sep 2010", "Sept. 2010", "September-2010", "2010 SEP", "2010M09", "2010m9", "09/2010"],
    "2010-07-01": ["2010-Q3", "2010q3", "Q3 2010", "3Q2010", "2010-H2", "2010-S2"],
    "2019-12-30": ["2020-W01", "2020W1"],
    "2024-01-01T04:30": [
        "2024-01-01T10:00:00+05:30",
        "2024-01-01 10:00 GMT+5:30",
        "2024-01-01 10:00:00 +0530 IST",
        "2024-01-01T10:00+05:30[Asia/Kolkata]",
        "20240101T010000-0330",
    ],
}


def days(iso):
    return (dt.datetime.fromisoformat(iso) - dt.datetime(1970, 1, 1)) / dt.timedelta(1)


@pytest.mark.parametrize("iso", WRITTEN)
def test_each_form_is_the_same_moment(iso):
    texts = [iso, *WRITTEN[iso]]
    assert to_days(pl.Series(texts), "dmy").to_list() == pytest.approx([days(iso)] * len(texts), abs=1e-7)


def test_lookalikes_are_no_dates():
    texts = pl.Series(
        ["Room 2010", "2010-Q5", "20221301", "20230229", "2010-W60", "Jan-10", "12345678", "1701010800", None]
    )
    assert to_days(texts, "dmy").null_count() == len(texts)


@pytest.mark.parametrize(
    ("first", "last"),
    [(1951, 2010), (1951, 1968), (1925, 2005), (1995, 2024), (2020, 2045), (1926, 2025), (1999, 1999)],
)
def test_two_digit_years_stay_together(first, last):
    years = list(range(first, last + 1))
    short = [year % 100 for year in years]
    first_year = likeliest_first_year(short)
    assert full_years(short, first_year) == years
    found = to_days(pl.Series([f"12/31/{year:02}" for year in short]), "mdy", first_year)
    assert found.to_list() == [days(f"{year}-12-31") for year in years]


def test_an_older_model_keeps_its_century():
    found = to_days(pl.Series(["31-Dec-68", "1.1.69 12:00"]), "dmy")
    assert found.to_list() == [days("2068-12-31"), days("1969-01-01T12:00")]


DAYS = [dt.date(2022, 9, 20) + dt.timedelta(3 * k) for k in range(30)]
MONTHS = [dt.date(2010 + k // 12, k % 12 + 1, 1) for k in range(30)]


def trend(dates, cells, name="date"):
    return pl.DataFrame({name: cells, "y": [2 * days(str(date)) + (-1) ** k for k, date in enumerate(dates)]})


def predicted(model, table):
    return np.asarray(model.predict(table))


@pytest.mark.parametrize(
    ("dates", "form", "name", "dtype"),
    [
        (DAYS, "%Y%m%d", "date", pl.Int64),
        (DAYS, "%Y%m%d", "sold", pl.Float64),
        (DAYS, "%Y%m%d", "date_id", pl.String),
        (DAYS, "%Y%m%d000000", "timestamp", pl.Float64),
        (DAYS, "%Y%m%dT000000", "signed", pl.String),
        (MONTHS, "%Y%m", "month", pl.Int32),
        (MONTHS, "%b %Y", "when", pl.String),
        (MONTHS, "%Y %b", "when", pl.String),
    ],
)
def test_a_fit_and_a_lone_new_row_read_as_true_dates(tmp_path, dates, form, name, dtype):
    clean = trend(dates, dates, name)
    expected = predicted(robreg.fit(clean, method="ols"), clean)
    table = trend(dates, pl.Series([date.strftime(form) for date in dates]).cast(dtype), name)
    table.write_csv(tmp_path / "t.csv")
    assert predicted(robreg.fit(table, method="ols"), clean) == pytest.approx(expected)
    model = robreg.fit([tmp_path / "t.csv"] * 2, method="ols", memory_limit="1MB", strip_flags=True)
    assert predicted(model, table.tail(1)) == pytest.approx(expected[-1:])


def test_amounts_stay_numbers_whatever_later_rows_look_like():
    amounts = [20221001 + 7 * k for k in range(30)]
    model = robreg.fit(pl.DataFrame({"people": amounts, "y": [0.5 * x for x in amounts]}), method="ols")
    later = np.arange(20221101, 20221121)
    assert predicted(model, pl.DataFrame({"people": later})) == pytest.approx(0.5 * later, abs=1e-3)


def test_a_stray_number_among_dates_is_named():
    table = trend(DAYS, [99999999, *(int(f"{day:%Y%m%d}") for day in DAYS[1:])])
    with pytest.raises(robreg.DataError, match=r"99999999.*not a date"):
        robreg.fit(table, method="ols")
    expected = predicted(robreg.fit(trend(DAYS, DAYS)[1:], method="ols"), table[1:])
    assert predicted(robreg.fit(table, method="ols", na="99999999"), table[1:]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("start", "options"), [(1951, {}), (1951, {"missing": "impute", "time": "date"}), (1851, {"first_year": 1850})]
)
def test_a_saved_model_keeps_the_century_of_its_fit(tmp_path, start, options):
    dates = [dt.date(year, 12, 31) for year in range(start, start + 60)]
    clean = trend(dates, dates)
    table = trend(dates, [f"{date:%m/%d/%y}" for date in dates])
    robreg.fit(table, method="ols", **options).save(tmp_path / "m.json")
    expected = predicted(robreg.fit(clean, method="ols"), clean)
    model = robreg.load(tmp_path / "m.json")
    assert predicted(model, table.head(1)) == pytest.approx(expected[:1])
    assert predicted(model, clean) == pytest.approx(expected)
