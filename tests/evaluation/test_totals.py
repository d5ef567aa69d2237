"""`total`, against closed forms and simulated portfolios."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import totals
from helpers import RATES, cli, policies, problem, table_of
from scipy import stats

import robreg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_under_gaussian_noise_the_intervals_are_the_textbook_ones():
    training, new = table_of(*problem(3000)), table_of(*problem(500, seed=1))
    peer = smf.ols("y ~ x0 + x1 + x2", pd.DataFrame(training)).fit()
    gradient = np.array([500, *(new[f"x{j}"].sum() for j in range(3))])
    variance = gradient @ peer.cov_params() @ gradient
    found = robreg.total(robreg.fit(training, method="ols", se="classical"), new, confidence=0.9)
    assert found["total"] == pytest.approx(gradient @ peer.params)
    half_widths = [(found[f"{kind}upper"] - found[f"{kind}lower"]) / 2 for kind in ("mean_", "")]
    assert half_widths == pytest.approx(
        stats.norm.ppf(0.95) * np.sqrt([variance, variance + 500 * peer.scale]), rel=0.02
    )


@pytest.mark.parametrize("scenario", [totals.Scenario(600, 60), totals.Scenario(1000, 500, broker=0.8)])
def test_the_intervals_hold_on_skewed_costs(scenario):
    assert np.mean([totals.trial(scenario, seed) for seed in range(40)], axis=0).min() >= 0.8


def test_a_few_skewed_rows_get_a_skewed_interval():
    found = robreg.total(robreg.fit(policies(5000), **RATES), policies(12, seed=1))
    assert found["upper"] - found["total"] > 1.5 * (found["total"] - found["lower"]) and found["lower"] >= 0


def test_a_shared_cluster_widens_the_interval():
    rng = np.random.default_rng(0)
    x, y = problem(2000, 1)
    shop = np.arange(2000) // 10
    model = robreg.fit(table_of(x, y + rng.standard_normal(200)[shop], shop=shop), cluster="shop")
    new = {"x0": x[:100, 0]}

    def width(rows):
        found = robreg.total(model, rows)
        return (found["upper"] - found["lower"]) / 2 / 1.96

    assert width(new | {"shop": np.zeros(100)}) == pytest.approx(np.sqrt(100**2 + 100), rel=0.2)
    assert width(new | {"shop": np.arange(100)}) == pytest.approx(np.sqrt(200 + 55), rel=0.2)
    assert width(new) == pytest.approx(width(new | {"shop": np.arange(100) // 10}), rel=0.01)


@pytest.mark.parametrize("options", [{}, {"by": "k"}, {"cluster": "broker"}, {"counts": "k"}, {"weights": "k"}])
def test_segments_and_files_add_up(options, tmp_path):
    table = policies(900)
    model = robreg.fit(table, **RATES, **options)
    table.loc[3, "zone"] = "new"
    whole = robreg.total(model, table, by="month")
    alone = robreg.total(model, table[table.month == 2])
    assert whole["unscored"] == 1 and "never saw" in whole["warnings"][0]
    assert whole["total"] == pytest.approx(np.nansum(model.predict(table) * (table.k if "counts" in options else 1)))
    keys = "n", "total", "mean_lower", "upper"
    assert [whole["segments"][2][key] for key in keys] == pytest.approx([alone[key] for key in keys])
    table[:400].to_csv(tmp_path / "1.csv", index=False)
    table[400:].to_parquet(tmp_path / "2.parquet", index=False)
    assert [robreg.total(model, tmp_path)[key] for key in keys] == pytest.approx([whole[key] for key in keys])


@pytest.mark.parametrize(
    ("options", "words"), [(RATES | {"absorb": "broker"}, "absorbed"), ({"formula": "sqrt(cost) ~ age"}, "--link log")]
)
def test_where_no_interval_would_hold_there_is_a_total_and_a_reason(options, words):
    table = policies()
    found = robreg.total(robreg.fit(table, **options), table)
    assert (
        found["total"] == pytest.approx(table.cost.sum(), rel=0.1)
        and found["upper"] is None
        and words in found["notes"][0]
    )


def test_it_says_what_the_fit_left_out(tmp_path):
    table = policies()
    assert "typical row" in robreg.total(robreg.fit(table, "cost", "huber", features="age"), table)["warnings"][0]
    table.loc[:9, "cost"] = 1e7
    robreg.fit(table, **RATES).save(tmp_path / "model.json")
    table.to_csv(tmp_path / "rows.csv", index=False)
    done = cli("total", tmp_path / "model.json", tmp_path / "rows.csv", "--by", "zone")
    assert f"10 rows, which held {100 * 1e8 / table.cost.sum():.3g}%" in done.stderr and "to be seen" in done.stdout
    with pytest.raises(robreg.UsageError, match="no column 'zones'"):
        robreg.total(robreg.load(tmp_path / "model.json"), table, by="zones")
