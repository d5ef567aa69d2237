import numpy as np
import polars as pl
import pytest

import robreg

rng = np.random.default_rng(0)
X = rng.lognormal(5, 1, 200).round()
TABLE = pl.DataFrame({"x": X, "y": X / 50 + rng.normal(size=200)}).sort("y")


def terms(data):
    return [c["term"] for c in robreg.fit(data, method="ols").to_dict()["coefficients"]]


@pytest.mark.parametrize("name", ["Obs", "Order", "Case Number"])
def test_a_row_counter_is_no_default_feature_even_in_several_files(name, tmp_path):
    assert terms(TABLE.with_row_index(name, 1)) == ["intercept", "x"]
    for k, part in enumerate(TABLE.iter_slices(80)):
        part.with_row_index(name, 1).write_csv(tmp_path / f"{k}.csv")
    assert terms(tmp_path) == ["intercept", "x"]


def test_a_measurement_that_counts_and_an_order_that_does_not_are_features():
    assert "dose" in terms(TABLE.with_row_index("dose", 1))
    assert "week_number" in terms(TABLE.with_row_index("week_number", 1))
    assert "order" in terms(TABLE.with_columns(order=np.arange(200) % 4 + 1))


@pytest.mark.parametrize("code", [-200, -9, 99999])
def test_a_repeated_code_is_named_with_its_option(code):
    coded = TABLE.with_columns(pl.when(pl.int_range(200) % 7 == 0).then(code).otherwise("x").alias("x"))
    assert any(f"--na {code}" in text for text in robreg.fit(coded).to_dict()["warnings"])
    assert "missing_code" not in robreg.fit(coded, na=str(code)).to_dict()["warning_codes"]


def test_a_top_coded_column_holds_no_code():
    assert "missing_code" not in robreg.fit(TABLE.with_columns(pl.col("x").clip(20, 500))).to_dict()["warning_codes"]
