import shutil

import polars as pl
import pytest
from helpers import cli, problem, table_of

import robreg
from robreg.reports.remarks import remarks

HOSTILE = "<img src=x onerror=document.title='run'>$\\x$"


@pytest.mark.parametrize(("p", "title"), [(1, "y against x0, and the fit"), (3, "Residuals against fitted values")])
def test_the_terminal_plot_marks_the_rows_set_aside(tmp_path, p, title):
    pl.DataFrame(table_of(*problem(100, p, errors=0.03))).write_csv(tmp_path / "data.csv")
    picture = cli("fit", tmp_path / "data.csv", "--plot").stdout.split(title + "\n")[1].splitlines()
    assert "".join(picture[:3]).count("x") == 3 and "x set aside" in picture[-1] and max(map(len, picture)) <= 80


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
        assert page.title() == "truncated fit of y on 50,000 rows"
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        text = page.inner_text("body")
        assert all(
            words in text for words in (HOSTILE, "least squares", "500 rows", "Theorem 1", "Assumes", "path of λ")
        )
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
