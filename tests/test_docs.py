"""Runs the examples of the README and the docs. A `console` block's output must be what the command prints."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, SAMPLES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples(page, tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "sample_data")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "80",
    }
    for language, code in BLOCK.findall(page.read_text()):
        if "| jq" in code and not shutil.which("jq"):
            continue
        script, _, printed = code.removeprefix("$ ").partition("\n") if language == "console" else (code, "", "")
        command = [sys.executable, "-c", script] if language == "python" else ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stderr}"
        assert done.stdout == printed or language != "console"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_is_documented():
    import typer

    from robreg.cli.app import app

    manual = "".join(page.read_text() for page in PAGES)
    options = {p.opts[-1] for command in typer.main.get_command(app).commands.values() for p in command.params}
    assert [name for name in options if name.startswith("--") and name not in manual] == []
