import numpy as np
import pytest

import robreg
from robreg.errors import DataError

X, SALES, OTHER = np.random.default_rng(0).standard_normal((3, 24))
COUNTER = np.arange(1, 25)


def fitted(columns, **options):
    return robreg.fit({"x": X, "sales": SALES} | columns, method="ols", **options).to_dict()


@pytest.mark.parametrize("name", ["year", "Day", "birth_month", "FiscalYear", "store_id", "ZIP", "Subject"])
def test_a_date_part_or_label_is_not_guessed(name):
    assert fitted({name: OTHER.round()})["target"] == "sales"


@pytest.mark.parametrize("columns", [{"n": COUNTER}, {"visit": COUNTER % 6}, {"time": 1990 + COUNTER / 12}])
def test_a_counter_is_not_guessed(columns):
    assert fitted(columns)["target"] == "sales"


@pytest.mark.parametrize("name", ["days", "time", "miles_per_year", "paid", "holiday_pay"])
def test_an_amount_is_guessed_and_a_note_says_so(name):
    assert f"The target {name} is a guess" in " ".join(fitted({name: OTHER})["notes"])


def test_a_named_target_is_no_guess():
    assert fitted({"y": OTHER})["notes"] == fitted({"year": OTHER}, target="year")["notes"] == []


def test_with_no_amount_the_target_must_be_named():
    with pytest.raises(DataError, match="name one with -y"):
        robreg.fit({"year": COUNTER + 1990, "month": COUNTER % 12})
