"""Files as offices, loggers and survey tools publish them."""

import numpy as np
import pandas as pd
import pytest
from helpers import column, fit, named

import robreg

A, B, Y = np.random.default_rng(1).uniform(1, 200, (3, 40)).round(2)
WANT = column(fit({"a": A, "b": B, "y": Y}, method="ols"))


def lines(pattern):
    rows = enumerate(zip(A, B, Y, strict=True))
    return "".join(pattern.format(k=k, a=a, b=b, y=y, tea="Tea" * (k % 2)) + "\n" for k, (a, b, y) in rows)


def saved(tmp_path, text):
    (path := tmp_path / "table.txt").write_text(text)
    return path


FORMS = {
    "repeated names": "a,note,b,note,y\n" + lines("{a},ok,{b},ok,{y}"),
    "survey": "who,a,b,y,Drinks?,\n,Answer,Answer,Answer,Tea,Milk\n" + lines("{k},{a},{b},{y},{tea},Milk"),
    "row names": "a,b,y\n" + lines("plot {k},{a},{b},{y}"),
    "formats": "site\ta\tb\ty\n5s\t8n\t8n\t10n\n" + lines("X\t{a}\t{b}\t{y}"),
    "tabs and spaces": "  a   b\ty\n" + lines("{a:8}\t{b:8}   {y:8}"),
    "header in a comment": "# trial 4\n# a,b,y\n" + lines("{a},{b},{y}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_fit_and_predictions(form, tmp_path):
    path = saved(tmp_path, FORMS[form])
    model = robreg.fit(path, formula="y ~ a + b", method="ols")
    assert np.allclose(column(model.to_dict()), WANT) and model.to_dict()["n"] == 40
    assert robreg.score(model, path)["n"] == 40


@pytest.mark.parametrize("options", [{}, {"target": "y"}, {"formula": "y ~ note"}])
def test_a_repeated_name_is_never_used(options, tmp_path):
    with pytest.raises(robreg.DataError, match="2 columns named 'note'"):
        fit(saved(tmp_path, FORMS["repeated names"]), **options)


def test_a_name_on_a_later_line_comes_with_the_option_that_reads_it(tmp_path):
    path = saved(tmp_path, '"Unit","gate 3","v2"\n"a","b","y"\n"m","m","g"\n' + lines("{a},{b},{y}"))
    with pytest.raises(robreg.DataError, match=r"line 2 has.*--skip-rows 1"):
        fit(path, formula="y ~ a + b")
    assert np.allclose(column(fit(path, formula="y ~ a + b", method="ols", skip_rows=1)), WANT)
    with pytest.raises(robreg.UsageError, match="no column 'gate'"):
        fit(path, formula="gate ~ Unit")


@pytest.mark.parametrize("cover", [["About"], ["About", "Compiled yearly", "By the office"]])
def test_a_cover_sheet_points_to_the_data(cover, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame(cover).to_excel(book, sheet_name="Cover", header=False, index=False)
        pd.DataFrame({"a": A, "b": B, "y": Y}).to_excel(book, sheet_name="Rates", index=False)
    with pytest.raises(robreg.DataError, match=r"--sheet.*Rates"):
        fit(path)


@pytest.mark.parametrize("mark", ".,")
def test_abbreviated_numbers_are_read_so_in_every_batch(mark, tmp_path):
    suffixes = np.resize(["K", "M", "B", ""], 40)
    text = pd.DataFrame({"n": [f"{a}{s}".replace(".", mark) for a, s in zip(A, suffixes, strict=True)], "y": Y})
    text.to_csv(tmp_path / "t.csv", sep=";", decimal=mark, index=False)
    robreg.fit(tmp_path / "t.csv", method="ols").save(tmp_path / "m.json")
    plain = robreg.fit({"n": A * np.resize([1e3, 1e6, 1e9, 1], 40), "y": Y}, method="ols")
    batch = robreg.load(tmp_path / "m.json").predict({"n": ["90B", f"2{mark}5B"]})
    assert np.allclose(batch, plain.predict({"n": [9e10, 2.5e9]}))
    with pytest.raises(robreg.UsageError, match="plain numbers"):
        robreg.table(robreg.load(tmp_path / "m.json"), "sql", "t")


def test_a_source_line_is_no_header(tmp_path):
    with pytest.raises(robreg.DataError, match="--no-header"):
        fit(saved(tmp_path, "# Source: the office, 2020, table 3\n" + lines("{a},{b},{y}")))


def test_one_suffix_may_be_a_unit_and_a_few_may_be_labels():
    with pytest.raises(robreg.DataError, match="not a number"):
        fit({"heat": [f"{a}K" for a in A], "y": Y})
    assert "seat=2K" in named(fit({"seat": ["1B", "2K"] * 20, "y": Y}))


def test_durations_are_seconds_if_they_are_asked_for():
    seconds = (A * 100).astype(int)
    table = {"lap": [f"{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}" for s in seconds], "b": B, "y": Y}
    found = fit(table, features="lap", method="ols")
    assert np.allclose(column(found), column(fit({"lap": seconds, "y": Y}, method="ols")))
    assert [*named(fit(table))] == ["intercept", "b"]


@pytest.mark.parametrize(
    ("name", "values", "is_feature"),
    [
        ("Id", np.repeat([4017, 5920, 8873, 9001], 10), False),
        ("firm_id", np.arange(40) // 5, False),
        ("my_index", np.arange(40), False),
        ("price_index", np.arange(40) ** 2 + 100, True),
        ("NO", np.arange(40) * 7 % 41 + 3, True),
        ("shift_no", np.arange(40) % 3, True),
    ],
)
def test_identifiers(name, values, is_feature):
    assert (name in named(fit({name: values, "a": A, "y": Y}))) == is_feature
