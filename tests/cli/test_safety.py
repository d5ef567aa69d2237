"""Slips on the command line, and streams that fail."""

import os
import shlex
import subprocess
import sys

import pytest
from helpers import COMMAND
from typer.main import get_command

import robreg
from robreg.cli.app import app

TABLE = "x,y\n" + "".join(f"{k},{2 * k + k % 3}\n" for k in range(30))


@pytest.fixture(autouse=True)
def here(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(TABLE, "b.csv")
    robreg.fit("b.csv", method="ols").save("model.json")


def run(line):
    app(shlex.split(line), standalone_mode=False)


def test_no_option_drops_a_value():
    for name, command in get_command(app).commands.items():
        for option in command.params:
            if option.param_type_name == "option" and not option.multiple and not option.is_flag:
                with pytest.raises(robreg.UsageError, match=f"{option.opts[-1]}.* takes one value"):
                    run(f"{name} model.json {option.opts[0]} 1 {option.opts[-1]}=2")


def test_lists_add_up_and_a_name_may_hold_a_comma(write):
    rows = "".join(f"{k},{k * k % 7},0{k % 2},{k % 5},{k * k % 11}\n" for k in range(40))
    write('"price, net",z,"shop, no",w,y\n' + rows, "t.csv")
    for columns in ("-x 'Price, net' -x z", "--exclude w", "-x 'price, net' -x z,w --exclude w"):
        run(f"fit t.csv -y y {columns} --by 'shop, no' -m ols -q -q -o model.json")
        first = robreg.load("model.json").to_dict()["groups"][0]
        assert [c["term"] for c in first["coefficients"]] == ["intercept", "price, net", "z"]
        assert first["group"] == {"shop, no": "00"}


@pytest.mark.parametrize(
    "command", ["fit -o", "fit --report", "predict model.json -o", "aggregate model.json --data b.csv -o"]
)
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", TABLE.encode()), ("a.dat", TABLE.encode()), ("a.json", b'{"x":1,"y":2}\n'), ("a.csv", b"\xe9,y\n1,2\n")],
)
def test_a_forgotten_name_replaces_no_table(write, command, name, content):
    first = write(content, name)
    with pytest.raises(robreg.UsageError, match="name missing"):
        run(f"{command} {name} {'--data' if 'aggregate' in command else ''} b.csv")
    assert first.read_bytes() == content


def test_a_forgotten_name_replaces_no_member():
    robreg.fit("b.csv").save("other.json")
    with pytest.raises(robreg.UsageError, match="no aggregate"):
        run("aggregate --data b.csv -o model.json other.json")


@pytest.mark.parametrize(
    "line",
    [
        "fit b.csv -m ols -o out.csv",
        "fit b.csv -m ols --report out.html",
        "aggregate model.json other.json --data b.csv -m ols -o out.json",
        "predict model.json b.csv -o out.tsv.gz --name guess",
        "predict model.json b.csv -o out.parquet",
        "predict model.json b.csv -o out.csv --format jsonl",
    ],
)
def test_a_job_replaces_its_own_output(tmp_path, line):
    robreg.fit("b.csv", method="huber").save("other.json")
    run(line)
    (output,) = tmp_path.glob("out.*")
    before = output.stat().st_ino
    run(line)
    assert output.stat().st_ino != before


def test_an_input_behind_a_link_is_no_output(write, tmp_path):
    old = write("x,prediction\n1,2\n", "old.csv")
    write(TABLE, "elsewhere/c.csv")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/file.csv").symlink_to(old)
    (tmp_path / "in/folder").symlink_to(tmp_path / "elsewhere")
    for output in ("old.csv", "elsewhere/c.csv", "elsewhere/new.csv"):
        with pytest.raises(robreg.UsageError, match="one of the inputs"):
            run(f"predict model.json in -o {output}")


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_stdout_by_any_name_is_appended_to(capfd, tmp_path, name):
    os.write(1, b"earlier\n")
    run(f"fit b.csv -m ols -o {name}")
    assert capfd.readouterr().out == "earlier\n" + (tmp_path / "model.json").read_text()
    assert not (tmp_path / "-").exists()
    with pytest.raises(robreg.UsageError, match="--json"):
        run(f"fit b.csv --json -o {name}")


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("show model.json >&-", 3, "Cannot write"),
        ("predict model.json b.csv -o out.csv <&- >&- 2>&-", 0, ""),
        ("predict model.json b.csv >> b.csv", 2, "one of the inputs"),
        ("fit - <&-", 3, "standard input is empty"),
        ("fit b.csv --unknown 2>/dev/full", 2, ""),
    ],
)
def test_closed_streams_keep_the_exit_code(line, code, message):
    done = subprocess.run(f"{shlex.join(COMMAND)} {line}", shell=True, capture_output=True, text=True)
    assert done.returncode == code and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("library", ["typer", "numpy", "polars"])
def test_ctrl_c_during_an_import_ends_quietly(library):
    script = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == {library!r} and signal.raise_signal(2))
from robreg.cli import main
main()
"""
    done = subprocess.run([sys.executable, "-c", script, "fit", "b.csv"], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")
