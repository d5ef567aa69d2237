"""Effects, leverage and risk count every part of a model."""

import numpy as np
import polars as pl
import pytest
from helpers import cli

import robreg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def trial(n=240):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {
            "x": rng.normal(5, 1, n),
            "dose": rng.choice([1, 2, 4], n),
            "region": rng.choice(["east", "west"], n),
            "firm": rng.integers(0, 25, n),
            "w": rng.uniform(0.2, 5, n),
        }
    )
    is_west = pl.col("region") == "west"
    return table.with_columns(y=pl.col("dose") * pl.col("x") + is_west * (12 + pl.col("x")) + rng.normal(size=n))


@pytest.mark.parametrize(
    ("name", "levels", "options"),
    [
        ("dose", (1, 4), {"formula": "y ~ cat(dose) + x + dose:x"}),
        ("dose", (1, 2), {"formula": "y ~ cat(dose) + I(x / dose)"}),
        ("region", ("east", "west"), {"formula": "y ~ x*region", "absorb": "region,firm"}),
    ],
)
def test_an_effect_is_the_mean_change_in_the_prediction(name, levels, options):
    table = trial()
    model = robreg.fit(table, method="ols", **options)
    before, after = (model.predict(table.with_columns(pl.lit(level).alias(name))).mean() for level in levels)
    found = {
        each["level"]: each["estimate"] for each in robreg.effects(model, table)["effects"] if each["variable"] == name
    }
    assert None not in found
    assert found[str(levels[1])] == pytest.approx(after - before)


@pytest.mark.parametrize("absorbed", [["firm"], ["region", "firm"], ["firm", "dose", "region"]])
@pytest.mark.parametrize("limit", [None, "100kB"])
def test_leverage_is_that_of_the_absorbed_levels_as_columns(tmp_path, absorbed, limit):
    table = trial().with_columns(size=pl.col("firm") ** 2)
    table.write_csv(tmp_path / "t.csv")
    model = robreg.fit(table, formula="y ~ x + size", method="ols", absorb=absorbed, weights="w")
    rows = sorted(
        robreg.outliers(model, tmp_path / "t.csv", 999, memory_limit=limit)["rows"], key=lambda row: row["row"]
    )
    x = np.c_[table["x"], table[absorbed].to_dummies()] * np.sqrt(table["w"].to_numpy())[:, None]
    assert [row["leverage"] for row in rows] == pytest.approx(np.diag(x @ np.linalg.pinv(x, 1e-10)))


def test_the_risk_of_a_weighted_fit_is_weighted_everywhere():
    model = robreg.fit(trial(), formula="y ~ x", method="ols", weights="w")
    found = model.to_dict()
    assert found["empirical_risk"] == pytest.approx(robreg.score(model, trial())["risk"]) == found["kept_risk"]


def test_a_target_chosen_for_its_name_gets_a_note_if_numbers_follow_it():
    def notes(*names):
        return robreg.fit(dict(zip(names, trial()["x", "y", "w"], strict=True))).to_dict()["notes"]

    assert any("The target is Y" in note for note in notes("X", "Y", "price"))
    assert not notes("a", "b", "y")


@pytest.mark.parametrize("text", ["1" * 99_000 + "q", "1" * 99_000, "1e308", "1e999"])
def test_huge_numbers_are_refused_cleanly(tmp_path, text):
    model = robreg.fit(trial(), formula="y ~ x", method="ols")
    model.save(tmp_path / "model.json")
    cli("test", tmp_path / "model.json", f"x={text}", "--json", code=2)
    for options in (
        {"formula": f"y ~ I(x + {text})"},
        {"formula": f"y ~ poly(x, {text})"},
        {"constraint": f"x>={text}q"},
    ):
        with pytest.raises(robreg.RobregError):
            robreg.fit(trial(), **options)
