import csv
import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import cli, named, problem, table_of, with_ones
from markdown_it import MarkdownIt

import robreg
from robreg.reports import comparison, show
from robreg.reports.comparison import side_by_side, table
from robreg.reports.content import facts, of_model
from robreg.wording import number

X, Y = problem(errors=0.05)
HOSTILE = ["a|b", "<b>x</b>", "[a](http://b.c)", "*a* _b_ `c` ~~d~~", "a\\|b\\", "&amp;", "![x](y)"]


@pytest.fixture(scope="module")
def models():
    data = table_of(X, Y)
    return {"short": robreg.fit({"x1": X[:, 1], "y": Y}, "y", method="ols"), "long": robreg.fit(data, "y")}


def rendered(text):
    page = ElementTree.fromstring(MarkdownIt().enable(["table", "strikethrough"]).render(text))
    return [[cell.text or "" for cell in row] for row in page.iter("tr")]


def test_terms_line_up_with_their_errors_below(models):
    rows = rendered(table(models))
    assert rows[0] == ["term", "short", "long"]
    at = [row[0] for row in rows].index("x0")
    result = models["long"].to_dict()
    assert rows[at][1] == rows[at + 1][1] == ""
    assert float(rows[at][2]) == pytest.approx(named(result)["x0"], rel=1e-3)
    assert float(rows[at + 1][2].strip("()")) == pytest.approx(named(result, "std_error")["x0"], rel=1e-2)
    assert ["rows set aside", "", "10"] in rows
    assert "errors are those of" not in [row[0] for row in rows]


def test_csv_has_every_digit(models):
    rows = csv.DictReader(io.StringIO(table(models, "csv")))
    found = {row["term"]: float(row["long"]) for row in rows if row["statistic"] == "estimate"}
    assert found == named(models["long"].to_dict())


def test_names_stay_text_in_markdown(models):
    assert rendered(table(dict.fromkeys(HOSTILE, models["short"])))[0][1:] == HOSTILE


def test_names_stay_text_in_latex():
    lines = comparison.latex(["a_b & 5%", r"\input{x}"], [["[1]\n", "-2.5"]]).splitlines()
    assert lines[2] == r"a\_b \& 5\% & \textbackslash{}input\{x\} \\"
    assert lines[4] == r"{[}1{]}\textbackslash{}n & $-$2.5 \\"


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1"])
def test_names_are_never_formulas_and_numbers_stay_numbers(name):
    assert comparison.comma_separated([[name, -1.5]]) == f'"\'{name}",-1.5\n'


def test_each_group_is_a_column_and_none_is_lost_in_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    model = robreg.fit(table_of(X, Y, shop=[f"s{k % 6}" for k in range(len(Y))]), "y", method="ols", by="shop")
    assert rendered(table(model))[0][1:] == [f"(1): s{k}" for k in range(6)]
    show(side_by_side({"m": model}, stars=False))
    printed = capsys.readouterr().out
    assert all(f"m: s{k}" in printed for k in range(6))


def test_mistakes_are_named(models):
    with pytest.raises(robreg.UsageError, match="Did you mean 'latex'"):
        table(models, "tex")
    for wrong in ([], ["model.json"]):
        with pytest.raises(robreg.UsageError, match="one or more models"):
            table(wrong)


def test_the_command_prints_the_same(models, tmp_path):
    paths = [tmp_path / f"{name}.json" for name in models]
    for path in paths:
        models[path.stem].save(path)
    assert cli("show", *paths, "--format", "latex").stdout == table(models, "latex")
    assert list(json.loads(cli("show", *paths, "--json").stdout)["models"]) == list(models)


def test_r2_says_which_rows_it_is_over(models):
    residuals = Y - with_ones(X) @ list(named(models["long"].to_dict()).values())
    used, every = (1 - np.mean(residuals[start:] ** 2) / np.var(Y[start:]) for start in (10, 0))
    assert dict(facts(models["long"]).rows)["Fit"].startswith(f"R² {used:.3g} on the rows used,")
    assert f"| R², all rows | {every:.3f} |" in table(models["long"])


def test_thousands_are_grouped_whatever_the_digits():
    assert [number(7752.2), number(2026.4, 3), number(-1234.567, 6)] == ["7,752", "2,026", "-1,234.57"]


def test_a_wide_fit_stays_within_one_screen(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    show(of_model(robreg.fit(table_of(*problem(n=600, p=40, errors=0.02)), "y")))
    assert len(capsys.readouterr().out.splitlines()) <= 45
