"""A level is its value, however a file stores it."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from helpers import fit, named

import robreg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

Y = np.tile([1.0, 5.0, 2.0], 8) + np.repeat([-0.1, 0.1], 12)
MONTHS = pl.Series([date(2024, month, 13) for month in (1, 2, 3)])
RATES = pl.Series(["0.00", "0.10", "12.00"])
SPELLINGS = {
    "times": (
        ["2024-01-13", "2024-02-13", "2024-03-13"],
        [
            MONTHS,
            *(MONTHS.cast(pl.Datetime(unit)) for unit in ("ms", "ns")),
            MONTHS.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone("Asia/Tokyo"),
            MONTHS.dt.to_string("%d/%m/%Y"),
            MONTHS.dt.to_string("%Y-%m-%dT00:00:00.000"),
        ],
    ),
    "numbers": (
        ["0", "0.1", "12"],
        [
            RATES.cast(pl.Decimal(6, 3)),
            RATES.cast(pl.Float32),
            pl.Series([-0.0, 0.1, 12]),
            RATES,
            pl.Series(["-0", "1e-1", "+12"]),
        ],
    ),
}


def saved(levels, path):
    """Text goes to CSV, which has no types."""
    rows = pl.DataFrame({"level": pl.concat([levels] * 8), "y": Y})
    path = path.with_suffix(".csv" if levels.dtype == pl.String else ".parquet")
    (rows.write_csv if levels.dtype == pl.String else rows.write_parquet)(path)
    return path


@pytest.mark.parametrize("kind", SPELLINGS)
def test_every_storage_gives_one_name(tmp_path, kind):
    names, spellings = SPELLINGS[kind]
    files = [saved(levels, tmp_path / str(k)) for k, levels in enumerate(spellings)]
    expected = {f"level={name}": mean for name, mean in zip(names, (1, 5, 2), strict=True)}
    for data in (files, *files):
        model = robreg.fit(data, formula="y ~ 0 + cat(level)", method="ols")
        assert named(model.to_dict()) == pytest.approx(expected)
        assert model.predict(files) == pytest.approx([1, 5, 2] * 8 * len(files))
    assert "3 clusters" in fit(files, formula="y ~ 1", cluster="level", method="ols")["standard_errors"]
    assert len(fit(files, formula="y ~ 1", by="level", method="ols")["groups"]) == 3


def test_times_of_day_stay_apart():
    times = pl.Series([datetime(2024, 1, 1), datetime(2024, 1, 1, 9, 30), datetime(2024, 1, 1, 9, 30, 0, 5000)])
    terms = named(fit({"at": pl.concat([times] * 8), "y": Y}, formula="y ~ 0 + cat(at)", method="ols"))
    assert list(terms) == ["at=2024-01-01", "at=2024-01-01 09:30:00", "at=2024-01-01 09:30:00.005"]


@pytest.mark.parametrize(
    "codes", [["001", "002", "250"], ["2009-10", "2010-11", "2011-12"], ["2011-12", "2012-13", "2013-14"]]
)
@pytest.mark.parametrize("typed", [True, False])
def test_codes_and_seasons_are_categories_with_a_note(tmp_path, codes, typed):
    found = fit({"level": codes * 8, "y": Y} if typed else saved(pl.Series(codes), tmp_path / "t"), method="ols")
    assert named(found) == pytest.approx({"intercept": 1, f"level={codes[1]}": 4, f"level={codes[2]}": 1})
    assert any(codes[0] in note and "category" in note for note in found["notes"])


def test_a_leading_zero_counts_wherever_it_comes(write):
    path = write("zip,y\n" + "".join(f"{code},{k % 3}\n" for code in ("90210", "60601", "02134") for k in range(300)))
    for limit in (None, "1MB"):
        assert list(named(fit(path, method="ols", memory_limit=limit))) == ["intercept", "zip=60601", "zip=90210"]
    assert list(named(fit(path, formula="y ~ I(zip) + log(zip)", method="ols"))) == ["intercept", "I(zip)", "log(zip)"]


def test_codes_that_are_equal_as_numbers_stay_apart(tmp_path):
    codes = ["1.1", "1.10", "1.2"]
    expected = {"intercept": 1, "level=1.10": 4, "level=1.2": 1}
    assert named(fit({"level": codes * 8, "y": Y}, method="ols")) == pytest.approx(expected)
    in_csv = fit(saved(pl.Series(codes), tmp_path / "t"), formula="y ~ cat(level)", method="ols")
    assert named(in_csv) == pytest.approx(expected)
    model = robreg.fit({"level": ["1.1", "1.3", "1.2"] * 8, "y": Y}, formula="y ~ cat(level)", method="ols")
    assert np.isnan(model.predict({"level": ["1.10"]}))


@pytest.mark.parametrize("form", ["{:.2f}", "{:05.0f}"])
def test_measurements_in_text_are_numbers_with_a_note(form):
    found = fit({"x": [form.format(k) for k in range(20)], "y": 3.0 * np.arange(20)}, method="ols")
    assert named(found)["x"] == pytest.approx(3)
    assert any("Stored as text" in note for note in found["notes"])


def test_months_are_dates_with_a_note():
    found = fit({"when": ["2009-10", "2009-11", "2009-12"] * 8, "y": Y}, method="ols")
    assert list(named(found)) == ["intercept", "when"]
    assert any("read as dates" in note for note in found["notes"])
