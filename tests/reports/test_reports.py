import shutil

import numpy as np
import polars as pl
import pytest
from helpers import ROOT, cli, problem, table_of

import robreg
from robreg.reports import content, show
from robreg.reports.content import remarks

HOSTILE = "<img src=x onerror=document.title='run'>$\\x$"


@pytest.mark.parametrize(("p", "title"), [(1, "y against x0, and the fit"), (3, "Residuals against fitted values")])
def test_the_terminal_plot_marks_the_rows_set_aside(tmp_path, p, title):
    pl.DataFrame(table_of(*problem(100, p, errors=0.03))).write_csv(tmp_path / "data.csv")
    picture = cli("fit", tmp_path / "data.csv", "--plot").stdout.split(title + "\n")[1].splitlines()
    assert "".join(picture[:3]).count("x") == 3 and "x set aside" in picture[-1] and max(map(len, picture)) <= 80


def facts_of(model):
    return dict(content.facts(model).rows)


def coded():
    x, y = problem(400)
    y[:12] = 9999
    return x, y


def test_rows_set_aside_come_with_their_reason_their_share_and_the_way_out():
    x, y = coded()
    y[12:] += 20
    model = robreg.fit(table_of(x, y))
    facts = facts_of(model)
    assert facts["Rows"].startswith("388 used; 12 set aside (rows ") and "Outliers" not in facts
    assert "because 12 rows have y = 9999, and " in facts["Rows"]
    assert f". They hold {100 * y[:12].sum() / y.sum():.3g}% of the total" in facts["Rows"]
    assert facts["Rows"].endswith("--keep-all") and facts["Std errors"].startswith("robust")
    squares = np.square(y - model.predict(table_of(x, y)))
    used, every = f"{squares[12:].mean():.4g}", f"{squares.mean():,.0f}"
    assert facts["Risk"] == f"mean squared miss {used}, or {every} with the rows set aside"


def test_rows_set_aside_need_neither_a_reason_nor_a_share():
    model = robreg.fit(table_of(*problem(errors=0.005)))
    model.fits[0].summary.truncation.reasons = []
    model.fits[0].summary.truncation.set_aside_share = None
    assert facts_of(model)["Rows"] == "199 used; 1 set aside (row 1). If every row is genuine, pass --keep-all"


def test_the_default_calls_its_outliers_used_and_other_methods_list_theirs():
    table = table_of(*problem(errors=0.005))
    model = robreg.fit(table, keep_all=True)
    model.fits[0].summary.outliers.count = 10
    assert facts_of(model)["Rows"].startswith("all 200 used (10 of them far") and "Outliers" not in facts_of(model)
    huber = facts_of(robreg.fit(table, method="huber"))
    assert huber["Outliers"] == "1 row (1)" and "Rows" not in huber and "least squares" not in huber["Std errors"]


def test_a_model_of_version_2_still_says_whose_intervals_it_has():
    model = robreg.load(ROOT / "tests/model/saved/version-2/truncated.json")
    assert facts_of(model)["Std errors"].endswith("least squares on the rows used")
    assert "least squares" in robreg.test(model, "x")["notes"][0]


def test_least_squares_stands_beside_a_fit_that_differs_within_one_screen(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    x, y = coded()
    name = "a_name_of_22_character"
    show(content.of_model(robreg.fit({name: x[:, 0], "y": y})))
    lines = capsys.readouterr().out.splitlines()
    assert "estimate least squares" in " ".join(lines[2].split()) and max(map(len, lines)) <= 80 and len(lines) <= 24
    term, _, plain, *_ = lines[5].split()
    assert term == name and float(plain) == pytest.approx(np.polyfit(x[:, 0], y, 1)[0], rel=1e-3)
    show(content.of_model(robreg.fit(table_of(*problem()))))
    assert "least squares" not in capsys.readouterr().out.splitlines()[2]


def test_warnings_are_picked_by_their_codes():
    table = table_of(*problem())
    single = robreg.fit(table)
    grouped = robreg.fit(table | {"site": ["a"] * 200}, by="site")
    for model in (single, grouped):
        model.fits[0].summary.warnings = ["One.", "Two.", "Set aside in words only."]
        model.fits[0].summary.warning_codes = ["set_aside", "missed_total_set_aside", "other"]
    assert remarks(single)[1] == ["One.", "Two.", "Set aside in words only."]
    assert remarks(single, beside_facts=True)[1] == ["Two.", "Set aside in words only."]
    assert remarks(grouped)[1] == ["Group a: Set aside in words only."]


def test_the_page_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    x, y = problem(50_000, 1, errors=0.01)
    pl.DataFrame({HOSTILE: x[:, 0], "y": y}).write_parquet(tmp_path / "data.parquet")
    cli("fit", tmp_path / "data.parquet", "--lambda", "auto", "--report", report := tmp_path / "report.html")
    assert report.stat().st_size < 600_000
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=browser).new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert page.title() == "truncated fit of y on 50,000 rows: the mean, resisting bad rows"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
        text = page.inner_text("body")
        assert all(
            words in text for words in (HOSTILE, "least squares", "500 set aside", "Theorem 1", "Assumes", "path of λ")
        )
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
