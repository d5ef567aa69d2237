"""The table is found among comments, units and notes, and no row of it is lost."""

import numpy as np
import pytest
from helpers import column, fit, named

import robreg
from robreg.tables import Purpose, Reading
from robreg.tables.formats import pieces_of

VALUES = np.random.default_rng(0).uniform(1, 200, (40, 3)).round(2)
BODY = "".join(f"{a},{b},{y}\n" for a, b, y in VALUES)
TABLE = "a,b,y\n" + BODY
NAMED = '"a","b","y"\n' + "".join(f'"{k}",{line}\n' for k, line in enumerate(BODY.split(), 1))

FORMS = {
    "spaces": (TABLE.replace(",", " "), "--separator"),
    "aligned": ("".join("{:>8}{:>8}{:>8}  \r\n".format(*row.split(",")) for row in TABLE.split()), "--separator"),
    "numpy": ("# made today\n# " + TABLE.replace(",", " "), "--skip-rows"),
    "comments": ("# Mast 7, north, hourly\n" * 150 + TABLE, "--skip-rows"),
    "comments among rows": (TABLE.replace("\n", "\n# gauge reset\n", 9), "comments"),
    "title and rule": ("Run 5 of the mill\n\na  b  y\n--- --- ---\n" + BODY.replace(",", "  "), "--header-rows"),
    "units": ("a,b,y\nkN,%,\n" + BODY, "--header-rows"),
    "logger": ("TOA5,hill,CR1000,1234,v2\na,b,y\nV,°C,m/s\n,Avg,Avg\n" + BODY, "--header-rows"),
    "R with tabs": (NAMED.replace(",", "\t"), "row names"),
    "R with spaces": (NAMED.replace(",", " "), "row names"),
    "R with commas": (NAMED, "row names"),
    "source": (TABLE + "Source: the office, 2024, table 3", "line 42"),
    "padded notes": (TABLE + ",,\nFigures are provisional,,\n1) See above,,\n", "--footer-rows"),
    "totals and source": (TABLE + "Total,1,2\n\nSource: us\n", "totals"),
}


def chunks(path, block_bytes=2**20, **options):
    return list(pieces_of(path)[0].chunks(Reading(**options), Purpose(block_bytes=block_bytes)))


@pytest.mark.parametrize("form", FORMS)
def test_each_layout_gives_the_clean_fit_and_a_note(write, form):
    content, note = FORMS[form]
    result = fit(write(content), method="ols")
    assert list(named(result)) == ["intercept", "a", "b"]
    assert np.allclose(column(result), np.linalg.lstsq(np.c_[np.ones(40), VALUES[:, :2]], VALUES[:, 2])[0])
    assert note in " ".join(result["notes"])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("".join(f"ash,{line}\n" for line in BODY.split()), {}, "--no-header"),
        ("".join(f"tree{k},{line}\n" for k, line in enumerate(BODY.split())), {}, "--no-header"),
        (FORMS["units"][0], {"header_rows": 1}, "line 2"),
        (FORMS["source"][0], {"footer_rows": 0}, "line 42"),
        (TABLE + "12.5", {}, "line 42: 1 cell"),
        (TABLE + "Source: us\n" + BODY, {}, "line 42: 1 cell"),
        (TABLE.replace(",", "  ") + "1  2 \n", {}, "line 42: 2 cells"),
    ],
    ids=range(7),
)
def test_what_is_in_doubt_is_refused(write, content, options, message):
    with pytest.raises(robreg.DataError, match=message):
        fit(write(content), method="ols", **options)


@pytest.mark.parametrize(
    "content",
    [
        "land,2019,2020\nA,1500,2500\nB,2100,1900\n",
        "#,y\n1,2\n2,5\n",
        "# of rooms,y\n1,2\n2,5\n",
        "net price\n1 234\n2 345\n",
        "day\n31 Jan 2024\n12 Feb 2024\n",
        "g,x,y\nb,NA,NA\na,1,2\n",
        'x,text\n1,a\n2,"b\nNote: c"\n',
    ],
)
def test_clean_files_that_look_odd_are_read_as_they_are(write, content):
    (chunk,) = chunks(write(content))
    assert (chunk.header, chunk.frame.height, chunk.notes) == (content.split("\n")[0].split(","), 2, [])


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("#year wind\n#yr m/s\n2020 1.5\n2021 2.5\n", ["#year", "wind"]),
        ("# by us, in May, checked\nland,2019,2020\nA,1.5,2\nB,2.5,3\n", ["land", "2019", "2020"]),
        ("# by us, today\ng,h\na,b\nc,d\n", ["g", "h"]),
        ("Run of the mill\n\nx y\n1 2\n2 5\n", ["x", "y"]),
    ],
)
def test_names_are_told_from_comments(write, content, names):
    (chunk,) = chunks(write(content))
    assert (chunk.header, chunk.frame.height) == (names, 2)


def test_stray_quotes_in_tsv_are_text(write):
    names = ["a", '"big', "b", 'pipe 5"', "c"]
    (chunk,) = chunks(write("x\tname\n" + "".join(f"{k}\t{name}\n" for k, name in enumerate(names))))
    assert chunk.frame["name"].to_list() == names


@pytest.mark.parametrize("options", [{}, {"footer_rows": 20, "header_rows": 2}])
def test_a_footer_that_spans_blocks(write, options):
    path = write("a,b,y\nm,s,kg\n" + BODY * 90 + "Notes:\n" + "These figures are provisional\n" * 19)
    assert sum(chunk.frame.height for chunk in chunks(path, 200, **options)) == 3600
