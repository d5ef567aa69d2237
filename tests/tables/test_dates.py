"""Dates as people write them, against Python's calendar."""

import datetime as dt

import polars as pl
import pytest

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
    texts = pl.Series(["Room 2010", "2010-Q5", "20221301", "20230229", "2010-W60", "Jan-10", "12345678", None])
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
