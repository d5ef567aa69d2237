"""The limits that keep the source quick to run and easy to change."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import robreg

SOURCE = Path(robreg.__file__).parent
MOST_CALLS = 4000


@pytest.mark.parametrize("package", sorted(SOURCE.rglob("__init__.py")), ids=lambda path: path.parent.name)
def test_no_name_of_a_package_is_that_of_a_file_in_it(package):
    """Importing the file would replace it."""
    files = {path.stem for path in package.parent.iterdir()}
    for node in ast.parse(package.read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[-1] != package.parent.name:
            assert files.isdisjoint(each.asname or each.name for each in node.names)
        assert getattr(node, "name", None) not in files


def test_a_small_fit_makes_few_calls():
    table = pl.DataFrame(np.random.default_rng(0).standard_normal((1000, 11))).rename({"column_0": "y"})
    robreg.fit(table, method="ols")  # which imports
    events = []
    sys.setprofile(lambda _, event, __: events.append(event))
    try:
        robreg.fit(table, method="ols")
    finally:
        sys.setprofile(None)
    assert 0 < events.count("call") + events.count("c_call") <= MOST_CALLS


def test_an_ordinary_fit_loads_none_of_the_rarer_methods():
    script = (
        "import sys, robreg; robreg.fit({'x': [1, 2, 3, 4, 5, 6], 'y': [2, 1, 4, 3, 7, 5]}); "
        "print(*(name.rpartition('.')[2] for name in sys.modules if name.startswith('robreg')))"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    rarer = {"theory", "kernel_ridge", "projection", "aggregate"}
    assert "truncated" in loaded
    assert rarer <= {path.stem for path in SOURCE.rglob("*.py")} - loaded
