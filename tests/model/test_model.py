import json
from pathlib import Path

import jsonschema
import msgspec
import numpy as np
import pytest
import statsmodels.api as sm
from helpers import ROOT, problem, table_of, with_ones

import robreg
from robreg.model.summary import schema
from robreg.reports import content

SAVED = Path(__file__).with_name("saved")
ROWS, FILES = SAVED / "rows.csv", sorted(SAVED.glob("version-*/*.json"))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_saved_models_open_whole(path, tmp_path):
    """`expected` holds what the release that wrote the file made of it."""
    expected, document = json.loads(path.with_name("expected").read_text())[path.stem], json.loads(path.read_text())
    robreg.load(path).save(tmp_path / "again.json")
    for model in map(robreg.load, (path, tmp_path / "again.json")):
        predictions = model.predict(SAVED / expected["rows"], interval=0.5)[::4]
        assert np.allclose(np.nan_to_num(predictions), expected["predictions"], rtol=1e-9)
        rows = sorted(robreg.outliers(model, SAVED / expected["rows"], 999)["rows"], key=lambda row: row["row"])
        assert [row["row"] for row in rows if row["set_aside"]] == expected["set_aside"]
        assert np.allclose([row["weight"] for row in rows], expected["weights"], atol=2e-6)
        for saved, fit in zip(document.get("model", document)["fits"], model.fits, strict=True):
            shown = msgspec.json.decode(msgspec.json.encode(fit.summary))
            assert {key: shown[key] for key in saved["summary"]} == saved["summary"]
        jsonschema.validate(model.to_dict(), schema())


@pytest.mark.parametrize("columns", [3, 250])
def test_a_model_keeps_its_covariance_and_options(tmp_path, columns):
    x, y = problem(1000, columns)
    robreg.fit(table_of(x, y), method="ols", se="classical").save(tmp_path / "model.json")
    model = robreg.load(tmp_path / "model.json")
    law, peer = model.fits[0].known_covariance(), sm.OLS(y, with_ones(x)).fit()
    assert np.allclose(law.matrix[1:, 1:], peer.cov_params()[1:, 1:], rtol=1e-6, atol=0)
    assert law.df == pytest.approx(peer.df_resid) and model.options == {"method": "ols", "se": "classical"}
    assert (tmp_path / "model.json").stat().st_size < 9000 + 520 * columns + 6 * columns**2


def test_what_version_1_lacks_asks_for_a_new_fit():
    with pytest.raises(robreg.DataError, match="Fit it again"):
        robreg.load(SAVED / "version-1/ols.json").fits[0].known_covariance()


def test_an_unknown_or_absent_field_is_refused_at_any_depth(write):
    document = json.loads((SAVED / "version-3/truncated.json").read_text())
    fit = document["model"]["fits"][0]
    for node in (document, fit, fit["rule"], fit["rule"]["windows"][0], fit["summary"], fit["encoder"]["roles"]):
        node["surplus"] = 1
        with pytest.raises(robreg.DataError, match="unknown field"):
            robreg.load(write(json.dumps(document)))
        del node["surplus"]
    del fit["rule"]["windows"]
    with pytest.raises(robreg.DataError, match="missing required field"):
        robreg.load(write(json.dumps(document)))


def test_the_published_schema_is_current():
    assert json.loads((ROOT / "docs/schema.json").read_text()) == schema()


def test_a_model_holds_no_training_rows(tmp_path):
    x, y = problem(3000)
    robreg.fit(table_of(x, y)).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert len(text) < 15_000 and not any(all(repr(v) in text for v in row) for row in np.c_[x, y].tolist())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"format_version":1', '"format_version":99'), "newer"),
        (lambda text: text.replace('"theta":[', '"theta":[1,'), "damaged"),
        (lambda text: text.replace('"theta":[', '"theta":[null,'), "damaged"),
        (lambda text: '{"a":' + "[" * 100_000, "damaged"),
        (lambda text: "x,y\n1,2\n", "not a robreg model"),
        (lambda text: "{}", "not a robreg model"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_clear_error(write, change, message):
    with pytest.raises(robreg.DataError, match=message):
        robreg.load(write(change((SAVED / "version-1/truncated.json").read_text())))


@pytest.mark.parametrize("name", ["truncated", "bases", "kernel-ridge", "groups", "aggregate"])
@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mangled_models_give_a_result_or_a_clean_error(write, name, version):
    rng, text, outcomes = np.random.default_rng(0), (SAVED / f"version-{version}/{name}.json").read_text(), set()
    for _ in range(80):
        document = node = json.loads(text)
        while True:
            key = list(node)[rng.integers(len(node))] if isinstance(node, dict) else rng.integers(len(node))
            key = next(
                (k for k in ("model", "fits") if isinstance(node, dict) and k in node and rng.random() < 0.8), key
            )
            if not isinstance(node[key], dict | list) or not node[key] or rng.random() < 0.1:
                break
            node = node[key]
        node[key] = [None, 0, -1, 10**9, 1e300, "x", [], [[1]], {}, True, [0.5]][rng.integers(11)]
        try:
            model = robreg.load(write(json.dumps(document), "model.json"))
            content.of_model(model), model.predict(ROWS, interval=0.8), robreg.outliers(model, ROWS)
            outcomes.add("result")
        except robreg.DataError:
            outcomes.add("error")
    assert outcomes == {"result", "error"}


@pytest.mark.parametrize("method", ["truncated", "ols", "huber"])
def test_a_model_holds_no_extreme_value(tmp_path, method):
    x, y = problem(200)
    y[5] = 1_036_576
    robreg.fit(table_of(x, y), method=method).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert [value for value in (y.max(), y.min(), *x.max(0), *x.min(0)) if f"{value:.10f}"[:7] in text] == []
