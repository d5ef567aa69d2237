"""--link log, against statsmodels' and scikit-learn's Poisson fits."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from databases import in_duckdb, in_sqlite
from helpers import RATES, cli, column, fit, named, policies
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import PoissonRegressor

import robreg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ORDER = ["Intercept", "age", "zone[T.b]", "zone[T.c]"]


def glm(table, formula=RATES["formula"], **options):
    return smf.glm(formula, table, family=sm.families.Poisson(), exposure=table.years, **options)


@pytest.mark.parametrize("rows", [400, 30_000])
def test_the_plain_fit_is_quasi_poisson(rows):
    table = policies(rows)
    peer = glm(table).fit(scale="X2", tol=1e-12, use_t=True)
    found = fit(table, **RATES, method="ols", se="classical")
    assert np.allclose(column(found), peer.params[ORDER], atol=1e-6)
    assert np.allclose(column(found, "std_error"), peer.bse[ORDER], rtol=1e-3)
    assert np.allclose(column(found, "ratio_low"), np.exp(peer.conf_int().loc[ORDER, 0]), rtol=1e-3)
    assert found["deviance"] == pytest.approx(peer.deviance / rows)
    assert found["empirical_risk"] == pytest.approx(np.mean(peer.resid_response**2))


def test_weights_counts_and_clusters():
    table = policies()
    weighted = glm(table, var_weights=table.k).fit(tol=1e-12, scale="X2")
    found = fit(table, **RATES, method="ols", weights="k", se="classical")
    assert np.allclose(column(found), weighted.params[ORDER]) and np.allclose(
        column(found, "std_error"), weighted.bse[ORDER]
    )
    repeated = fit(table.loc[table.index.repeat(table.k)], **RATES, method="ols", se="hc1")
    found = fit(table, **RATES, method="ols", counts="k", se="hc1")
    assert np.allclose(column(found, "ci_low"), column(repeated, "ci_low"))
    clustered = glm(table).fit(cov_type="cluster", cov_kwds={"groups": table.broker})
    assert np.allclose(
        column(fit(table, **RATES, method="ols", cluster="broker"), "std_error"), clustered.bse[ORDER], rtol=1e-3
    )


@pytest.mark.parametrize("absorbed", [["broker"], ["broker", "month"]])
@pytest.mark.parametrize("method", ["ols", "truncated"])
def test_absorbed_effects_are_those_of_indicators(absorbed, method):
    table = policies()
    table.loc[0, ["broker", "cost"]] = 99, 700.0  # alone in its level
    peer = glm(table, "cost ~ age + zone" + "".join(f" + C({name})" for name in absorbed)).fit(
        cov_type="HC0", tol=1e-12
    )
    model = robreg.fit(table, **RATES, method=method, absorb=absorbed)
    assert np.allclose(column(model.to_dict()), peer.params[ORDER[1:]], atol=1e-6)
    assert np.allclose(column(model.to_dict(), "std_error"), peer.bse[ORDER[1:]], rtol=0.03)
    assert np.allclose(model.predict(table), peer.fittedvalues, rtol=1e-5)


@pytest.mark.parametrize(("rows", "columns"), [(300, 4), (40, 90)])
def test_ridge_is_that_of_scikit_learn_and_the_lasso_is_optimal(rows, columns):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns)) * 3
    y = rng.poisson(np.exp(1 + 0.25 * x[:, 0])).astype(float)
    table = {f"x{j}": each for j, each in enumerate(x.T)} | {"y": y}
    peer = PoissonRegressor(alpha=0.4, solver="newton-cholesky", tol=1e-10).fit(x / x.std(0), y)
    assert np.allclose(column(fit(table, method="ridge", lam=0.4, link="log"))[1:], peer.coef_ / x.std(0), atol=1e-6)
    model = robreg.fit(table, method="lasso", lam=0.4, link="log")
    gradient = 2 * (y - model.predict(table)) @ (x / x.std(0)) / rows
    slopes = column(model.to_dict())[1:]
    assert np.allclose(gradient[slopes != 0], 0.4 * np.sign(slopes[slopes != 0]), atol=1e-4)
    assert np.abs(gradient).max() < 0.4001 and 0 < np.count_nonzero(slopes) < columns
    for options in ({"method": "lasso"}, {"lam": "auto", "penalty": "l1"}):
        assert column(fit(table, link="log", **options))[1] == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize("more", [{}, {"absorb": "broker"}])
def test_a_penalty_leaves_the_intervals_of_the_fit_without_it(more):
    plain, shrunk = (
        fit(policies(), **RATES, **more, **each) for each in ({"method": "ols"}, {"method": "ridge", "lam": 300})
    )
    assert abs(named(shrunk)["age"]) < 0.7 * named(plain)["age"]
    assert np.allclose(column(shrunk, "ci_low")[-3:], column(plain, "ci_low")[-3:], atol=0.01)


def test_a_constraint_holds_and_the_total_is_kept():
    table = policies()
    model = robreg.fit(table, **RATES, constraint="age<=0.1")
    assert named(model.to_dict())["age"] == 0.1 and model.predict(table).sum() == pytest.approx(table.cost.sum())


@pytest.mark.parametrize(
    ("name", "spoilt"),
    [
        ("cost", 9_999_999),
        ("cost", lambda own: 1000 * own + 5e5),
        ("age", 999),
        ("years", lambda own: 365 * own),
        ("years", 999),
    ],
)
@pytest.mark.parametrize("more", [{}, {"absorb": "broker"}, {"lam": 0.01}])
def test_the_default_sets_errors_aside_and_keeps_the_tail(name, spoilt, more):
    table = policies(2000)
    clean = fit(table[30:], **RATES, **more)
    table.loc[:29, name] = spoilt(table[name][:30]) if callable(spoilt) else spoilt
    model = robreg.fit(table, **RATES, **more)
    found = model.to_dict()
    assert not clean["truncation"]["set_aside"] and sorted(found["truncation"]["set_aside"]) == [*range(1, 31)]
    assert np.allclose(column(found), column(clean), atol=1e-4) and name in found["truncation"]["reasons"][0]
    assert {row["row"] for row in robreg.outliers(model, table)["rows"] if row["set_aside"]} == set(range(1, 31))


def test_a_total_that_does_not_follow_the_exposure_is_named():
    table = policies(4000)
    assert not fit(table, **RATES)["warnings"]
    assert "exposure" in fit(table.assign(years=table.years**3), **RATES)["warning_codes"]


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(st.integers(-9, 9), st.integers(-6, 6), st.integers(0, 5))
def test_units_and_row_order_do_not_matter(cost_digits, year_digits, seed):
    table = policies(600, seed)
    table.loc[:5, "cost"] = 1e7
    changed = table.assign(
        cost=table.cost * 10.0**cost_digits, years=table.years * 10.0**year_digits, age=table.age + 1e4
    )
    want, got = (robreg.fit(each, **RATES).predict(each) for each in (table, changed[::-1]))
    assert np.allclose(got[::-1], want * 10.0**cost_digits, rtol=1e-6)


def test_steep_and_exact_curves_converge():
    x = np.linspace(0, 30, 50)
    found = fit({"x": x, "y": 3 * np.exp(0.7 * x)}, link="log", method="ols")
    assert np.allclose(column(found), [np.log(3), 0.7])
    found = fit({"x": x, "y": 3 * np.exp(0.1 * x)}, link="log")
    assert found["status"] == "exact_fit" and np.allclose(column(found), [np.log(3), 0.1])


EMPTY = [
    ({}, "zone == 'b'"),
    ({}, "zone == 'a'"),
    ({"formula": "cost ~ age + zone*cat(k)"}, "zone == 'b' and k == 2"),
    ({"formula": "cost ~ age + I(k > 2)"}, "k > 2"),
    ({"formula": "cost ~ age + cat(broker) + zone"}, "broker == 7 or zone == 'c'"),
    ({"absorb": "broker"}, "broker == 3"),
    ({"absorb": "broker"}, "zone == 'b'"),
]


@pytest.mark.parametrize(("options", "rows"), EMPTY)
@pytest.mark.parametrize("method", ["ols", "truncated"])
def test_rows_with_no_events_are_named_and_predict_zero(options, rows, method, tmp_path):
    table = policies()
    is_empty = table.eval(rows)
    table.loc[is_empty, "cost"] = 0
    robreg.fit(table, **RATES | options, method=method).save(tmp_path / "model.json")
    model = robreg.load(tmp_path / "model.json")
    predictions = model.predict(table, interval=0.8)
    assert not predictions[is_empty].any() and "no_events" in model.to_dict()["warning_codes"]
    assert np.allclose(
        predictions[~is_empty, 0], robreg.fit(table[~is_empty], **RATES | options).predict(table[~is_empty]), rtol=1e-5
    )
    query = robreg.table(model, "sql", "people")
    assert np.allclose([row[-1] for row in in_duckdb(query, pl.from_pandas(table))], predictions[:, 0])
    assert robreg.total(model, table)["total"] == pytest.approx(table.cost.sum())
    assert robreg.outliers(model, table)["n"] == len(table) and robreg.effects(model, table)["effects"][0]["std_error"]


@pytest.mark.parametrize(
    ("change", "options", "error", "words"),
    [
        ({"cost": -1}, {}, robreg.DataError, "Row 5, column 'cost'.*0 or more"),
        ({"years": 0}, {}, robreg.DataError, "Row 5, column 'years'.*positive"),
        ({}, {"method": "huber"}, robreg.UsageError, "does not apply to huber"),
        ({}, {"link": "identity"}, robreg.UsageError, "needs --link log"),
        ({}, {"formula": "cost ~ age + offset(log(years))"}, robreg.UsageError, "--exposure"),
        ({}, {"formula": "sqrt(cost) ~ age"}, robreg.UsageError, "as it is"),
        ({}, {"weights": "auto"}, robreg.UsageError, "grows with the mean"),
        ({}, {"constraint": "sup<=5"}, robreg.UsageError, "sup"),
    ],
)
def test_refusals(change, options, error, words):
    table = policies(100)
    for name, value in change.items():
        table.loc[4, name] = value
    with pytest.raises(error, match=words):
        fit(table, **RATES | options)


def test_an_additive_fit_of_costs_points_to_the_link():
    assert "--link log" in " ".join(fit(policies(), formula="cost ~ age + zone + years")["notes"])
    assert not fit(policies(), **RATES)["notes"]


@pytest.fixture(scope="module")
def fitted():
    table = policies()
    return table, robreg.fit(table, **RATES, method="ols", se="hc1"), glm(table).fit(cov_type="HC0", tol=1e-12)


def test_predictions_and_their_intervals(fitted):
    table, model, peer = fitted
    found = model.predict(table, mean_interval=0.9)
    want = peer.get_prediction(table, exposure=table.years).summary_frame(0.1)
    assert np.allclose(found, want[["mean", "mean_ci_lower", "mean_ci_upper"]], rtol=2e-3)
    new = policies(6000, seed=1)
    _, lower, upper = model.predict(new, interval=0.8).T
    assert 0.87 < np.mean(new.cost <= upper) < 0.93 and lower.min() >= 0 and np.mean(new.cost < lower) < 0.1
    with pytest.warns(UserWarning, match="exposure must be"):
        assert np.isnan(model.predict(new[:2].assign(years=[0, 1]))[0])
    average = model.predict(new[:9].assign(zone="new"), unseen="average", interval=0.8)
    by_zone = [
        model.predict(new[:9].assign(zone=zone)) * share for zone, share in table.zone.value_counts(True).items()
    ]
    assert np.allclose(average[:, 0], sum(by_zone)) and np.isfinite(average).all()


def test_effects_are_on_the_scale_of_the_response(fitted):
    table, model, peer = fitted

    def effects(parameters):
        def mean(rows):
            design = np.c_[np.ones(len(rows)), rows.age, rows.zone == "b", rows.zone == "c"]
            return np.mean(rows.years * np.exp(design @ parameters))

        return np.array(
            [parameters[1] * mean(table), *(mean(table.assign(zone=z)) - mean(table.assign(zone="a")) for z in "bc")]
        )

    parameters = peer.params[ORDER].to_numpy()
    gradient = np.array([(effects(parameters + 1e-6 * step) - effects(parameters)) / 1e-6 for step in np.eye(4)])
    errors = np.sqrt(np.diag(gradient.T @ peer.cov_params().loc[ORDER, ORDER].to_numpy() @ gradient))
    found = robreg.effects(model, table, curves=True)
    assert np.allclose([each["estimate"] for each in found["effects"]], effects(parameters), rtol=1e-5)
    assert np.allclose([each["std_error"] for each in found["effects"]], errors, rtol=5e-3)
    point = found["curves"][0]["points"][-1]
    assert point["estimate"] == pytest.approx(model.predict(table.assign(age=point["value"])).mean())


def test_outliers_score_and_sql(fitted):
    table, model, peer = fitted
    (worst,) = robreg.outliers(model, table, 1)["rows"]
    k = peer.resid_pearson.abs().argmax()
    assert (worst["row"], worst["actual"]) == (k + 1, table.cost[k])
    assert [worst["prediction"], worst["leverage"]] == pytest.approx(
        [peer.fittedvalues[k], peer.get_hat_matrix_diag()[k]], rel=1e-4
    )
    assert robreg.score(model, table)["deviance"] == pytest.approx(peer.deviance / len(table))
    rows = pl.from_pandas(table[:20].assign(years=table.years[:20] * (np.arange(20) > 0)))
    found = np.array([row[-1] for row in in_sqlite(robreg.table(model, "sql", "people"), rows)], float)
    assert np.allclose(found, model.predict(rows), equal_nan=True) and np.isnan(found[0])


def test_compare_takes_the_methods_that_have_a_link():
    found = robreg.compare(policies(400), folds=2, **RATES)
    assert {row["method"] for row in found["methods"] if row["status"] == "converged"} == {
        "truncated",
        "ols",
        "ridge",
        "lasso",
    }
    assert all(0.8 < row["total_ratio"] < 1.2 for row in found["methods"])


def test_the_terminal_and_the_page_show_ratios(tmp_path):
    policies(300).to_csv(tmp_path / "rows.csv", index=False)
    options = "-x", "age", "-y", "cost", "--link", "log", "--exposure", "years", "--plot"
    printed = cli("fit", tmp_path / "rows.csv", *options, "--report", tmp_path / "fit.html").stdout
    assert "ratio" in printed and "excess deviance" in printed
    assert "years × exp(" in (tmp_path / "fit.html").read_text()


def test_a_transformed_target_is_scored_on_its_own_scale():
    table = policies().query("cost > 0")
    model = robreg.fit(table, formula="log(cost) ~ age")
    found = robreg.score(model, table, scale="original")
    assert found["target"] == "cost"
    assert found["risk"] == pytest.approx(np.mean((table.cost - model.predict(table, scale="original")) ** 2))


def with_an_island():
    table = policies()
    return table.assign(zone=table.zone.mask((table.cost == 0) & (table.index < 60), "island"))


def test_a_penalty_beside_no_events_has_no_fit_to_take_intervals_from():
    model = robreg.fit(with_an_island(), **RATES, lam=0.1)
    assert all(each["std_error"] is None for each in model.to_dict()["coefficients"])
    assert robreg.total(model, with_an_island())["mean_lower"] is None


def test_a_penalised_total_has_the_interval_of_the_plain_one():
    table = policies()
    plain, shrunk = (
        robreg.total(robreg.fit(table, **RATES, **how), table[table.zone == "b"])
        for how in ({"method": "ols"}, {"method": "ridge", "lam": 300})
    )
    assert shrunk["total"] != pytest.approx(plain["total"], rel=0.02)
    assert shrunk["mean_upper"] == pytest.approx(plain["mean_upper"], rel=0.02)


def test_no_events_is_no_certainty():
    table = with_an_island()
    model = robreg.fit(table, **RATES)
    found = robreg.total(model, table, by="zone")
    assert [segment["upper"] is None for segment in found["segments"]] == [False, False, False, True]
    assert "predicts 0" in found["warnings"][0]
    first = table.zone.eq("island").idxmax()
    table.loc[first, "cost"] = 50
    worst = robreg.outliers(model, table)["rows"][0]
    assert (worst["row"], worst["actual"]) == (first + 1, 50)
    assert worst["prediction"] == pytest.approx(0, abs=1e-6)


def test_an_empty_cell_of_reference_levels_blames_no_other():
    table = policies().assign(half=lambda own: np.where(own.index % 2, "v", "u"))
    table.loc[(table.zone == "a") & (table.half == "u"), "cost"] = 0
    found = fit(table, **RATES | {"formula": "cost ~ zone*half"})
    warning = found["warnings"][found["warning_codes"].index("no_events")]
    assert "zone=" not in warning and f"row {((table.zone == 'a') & (table.half == 'u')).idxmax() + 1}," in warning


def test_intervals_of_a_small_table_widen_with_the_exposure():
    rng = np.random.default_rng(3)

    def draw(n):
        x, e = rng.standard_normal(n), rng.lognormal(0, 1.2, n)
        return {"x": x, "e": e, "y": 100 * e * np.exp(0.3 * x) * rng.gamma(25, 1 / 25, n)}

    new, model = draw(5000), robreg.fit(draw(300), "y", link="log", exposure="e")
    _, lower, upper = model.predict(new, interval=0.9).T
    inside = (lower <= new["y"]) & (new["y"] <= upper)
    assert all(0.8 < fifth.mean() < 0.97 for fifth in np.split(inside[new["e"].argsort()], 5))
