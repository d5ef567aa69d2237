"""Options together, and from every kind of source, give the answer of the plain path or a clear error."""

import numpy as np
import polars as pl
import pytest
from helpers import LINEAR_METHODS, column, fit, heavy, problem, table_of
from hypothesis import given, settings
from hypothesis import strategies as st

import robreg

ROWS = 600
PENALISED = ("truncated", "ridge", "lasso", "huber", "quantile")
LINKED = ("truncated", "ols", "ridge", "lasso")
CONSTRAINED = ("truncated", "ols", "ridge", "lasso", "huber")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The table, and the same rows in three formats. Each column has a twin, which can take a second role."""
    rng, (x, y) = np.random.default_rng(0), problem(ROWS, 2, errors=0.03, noise=heavy)
    more = {
        "shop": rng.integers(1, 13, ROWS),
        "side": rng.choice(["east", "west"], ROWS),
        "k": rng.integers(1, 4, ROWS),
        "claims": rng.poisson(np.exp(1 + 0.3 * x[:, 0])) + 9999 * (np.arange(ROWS) < 6),
    }
    table = pl.DataFrame(table_of(x, y, **more)).sample(fraction=1, shuffle=True, seed=0)
    folder = tmp_path_factory.mktemp("parts")
    table[:150].write_csv(folder / "1.csv")
    table[150:400].write_parquet(folder / "2.parquet", row_group_size=100)
    table[400:].write_ndjson(folder / "3.jsonl")
    twins = (pl.col(name).alias(f"{name} as {role}") for name in more for role in ("weights", "counts", "cluster"))
    return table.with_columns(twins), folder


@st.composite
def fits(draw):
    def maybe(*values):
        return draw(st.sampled_from([None, *values]))

    method = draw(st.sampled_from(LINEAR_METHODS))
    options = {
        "method": method,
        "formula": "y ~ x0 + " + draw(st.sampled_from(["x1", "shop", "cat(shop)", "x1*side", "k + poly(x1, 2)"])),
        "weights": maybe("k", "shop", "1 / k^2", "auto"),
        "counts": maybe("k"),
        "cluster": maybe("shop", "side", "k"),
        "by": maybe("side", "k"),
        "lam": maybe(0.1, "auto") if method in PENALISED else None,
        "constraint": maybe("x0<=0.8") if method in CONSTRAINED else None,
    }
    if method in CONSTRAINED and not options["constraint"]:
        options["absorb"] = maybe("shop")
    if method in LINKED and options["weights"] != "auto" and draw(st.booleans()):
        options |= {"link": "log", "exposure": maybe("k"), "formula": "claims" + options["formula"][1:]}
    if method == "truncated":
        options["drop_doubtful"] = draw(st.booleans())
    if options["lam"] and method not in ("ridge", "lasso"):
        options["penalty"] = maybe("l1")
    return options


def outcome(data, **options):
    try:
        result = fit(data, **options)
    except (robreg.UsageError, robreg.DataError) as error:
        return str(error)
    return result.get("groups", [result])


@settings(max_examples=70, derandomize=True, deadline=None, database=None)
@given(options=fits(), source=st.sampled_from(["frame", "files", "stream"]))
def test_every_combination_gives_the_plain_answer(sources, options, source):
    table, folder = sources
    roles = {
        role: f"{options[role]} as {role}"
        for role in ("weights", "counts", "cluster")
        if options[role] in table.columns
    }
    want = outcome(table, **options | roles)
    got = outcome(
        table if source == "frame" else folder, **options, memory_limit="60kB" if source == "stream" else None
    )
    if isinstance(want, str):
        assert "two clusters" in want and "two clusters" in got
        return
    for ours, plain in zip(got, want, strict=True):
        assert (ours["status"], ours["n"], ours["outliers"]["count"]) == (
            plain["status"],
            plain["n"],
            plain["outliers"]["count"],
        )
        assert np.allclose(column(ours), column(plain), atol=2e-3)
        assert np.allclose(column(ours, "std_error"), column(plain, "std_error"), rtol=0.02, equal_nan=True)


def test_clusters_span_the_blocks_of_a_large_table():
    x, y = problem(150_000, 1)
    shop, phi = np.arange(len(y)) % 40, np.c_[np.ones(len(y)), x]
    scores = phi * (y - phi @ np.linalg.lstsq(phi, y)[0])[:, None]
    moves = np.array([scores[shop == k].sum(0) for k in range(40)]) @ np.linalg.inv(phi.T @ phi)
    result = fit(table_of(x, y, shop=shop), method="ols", cluster="shop")
    assert np.allclose(column(result, "std_error"), np.sqrt(np.square(moves).sum(0) * 40 / 39), rtol=1e-4)


@pytest.mark.parametrize("method", LINEAR_METHODS)
@pytest.mark.parametrize("errors", [0, 0.02])
def test_fit_and_outliers_name_the_same_rows(method, errors):
    table = table_of(*problem(600, errors=errors, noise=lambda rng, n: rng.standard_t(2.5, n)))
    model = robreg.fit(table, method=method)
    listed = robreg.outliers(model, table)
    assert {row["row"] for row in listed["rows"] if row["outlier"]} == set(model.to_dict()["outliers"]["rows"])


TERMS = [
    "x",
    "z",
    "twice",
    "square",
    "poly(x, 2)",
    "poly(x, 3)",
    "poly(twice, 2)",
    "poly(square, 2)",
    "x:z",
    "poly(x, 2):z",
]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    terms=st.lists(st.sampled_from(TERMS), min_size=1, max_size=4),
    lam=st.sampled_from([0, 0.1]),
    intercept=st.booleans(),
)
def test_the_printed_coefficients_give_the_predictions(terms, lam, intercept):
    x, z, noise = np.random.default_rng(0).uniform(3, 12, (3, 80))
    table = {"x": x, "z": z, "twice": 2 * x + 1, "square": x * x, "y": x * x + z + noise}
    model = robreg.fit(table, method="ridge", lam=lam, intercept=intercept, formula="y ~ " + " + ".join(terms))

    def values(term):
        factors = (factor.partition("^") for factor in term.split(":"))
        return np.prod([(table | {"intercept": 1 + 0 * x})[name] ** int(power or 1) for name, _, power in factors], 0)

    printed = sum(c["estimate"] * values(c["term"]) for c in model.to_dict()["coefficients"])
    assert np.allclose(printed, model.predict(table), rtol=1e-7)


@pytest.mark.parametrize("formula", ["y ~ x0:x0", "y ~ x0 + x0*x0", "y ~ x0:x1:x0", "y ~ x0:(x0 + x1)"])
def test_a_variable_times_itself_points_to_poly(formula):
    with pytest.raises(robreg.UsageError, match=r"poly\(x0, 2\)"):
        fit(table_of(*problem()), formula=formula)
