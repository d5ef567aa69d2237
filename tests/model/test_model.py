import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from helpers import ROOT, problem, table_of

import robreg
from robreg.model.summary import schema
from robreg.reports import content

SAVED = Path(__file__).with_name("saved")
ROWS, FILES = SAVED / "rows.csv", sorted(SAVED.glob("version-*/*.json"))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_saved_models_open_whole(path):
    rows = SAVED / json.loads(path.with_name("expected").read_text())[path.stem]["rows"]
    model, expected = robreg.load(path), json.loads(path.with_name("expected").read_text())[path.stem]["predictions"]
    assert np.allclose(np.nan_to_num(model.predict(rows, interval=0.5)[::4]), expected, rtol=1e-9)

    saved, shown = json.loads(path.read_text())["fits"][0]["summary"], model.to_dict()
    assert saved | {"warning_codes": []} in shown.get("groups", [shown])
    jsonschema.validate(shown, schema())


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
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mangled_models_give_a_result_or_a_clean_error(write, name):
    rng, text, outcomes = np.random.default_rng(0), (SAVED / f"version-1/{name}.json").read_text(), set()
    for _ in range(150):
        document = node = json.loads(text)
        while True:
            key = list(node)[rng.integers(len(node))] if isinstance(node, dict) else rng.integers(len(node))
            key = "fits" if node is document and rng.random() < 0.7 else key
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
