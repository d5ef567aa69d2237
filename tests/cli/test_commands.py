import csv
import json
import os
import pty
import resource
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from helpers import COMMAND, SAMPLES, cli

import robreg
from robreg.methods import METHODS
from robreg.options import Options

VISITS = SAMPLES / "doctor_visits.csv"


@pytest.fixture
def model(tmp_path):
    """Predicts 2·x, plus 10 for plan b."""
    x, plan = np.arange(40.0), np.tile(["a", "b"], 20)
    robreg.fit({"x": x, "plan": plan, "y": 2 * x + 10 * (plan == "b")}, method="ols").save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.csv")), ids=lambda path: path.stem)
def test_samples_fit_in_80_columns_and_show_repeats_the_fit(path, tmp_path):
    printed = cli("fit", path, "-o", tmp_path / "model.json").stdout
    assert max(map(len, printed.splitlines())) <= 80 and "95% sure" in printed and "\x1b" not in printed
    assert cli("show", tmp_path / "model.json").stdout == printed


def test_stdin_and_json_match_the_python_api():
    assert json.loads(cli("fit", "-", "--json", input=VISITS.read_text()).stdout) == robreg.fit(VISITS).to_dict()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["fit", "absent.csv"], 3, "no such file"),
        (["fit", VISITS, "-y", "visist"], 2, "Did you mean 'visits'"),
        (["fit", VISITS, "--tau", "many"], 2, "--tau"),
        (["fit", VISITS, "-y", "health"], 3, "must hold numbers"),
        (["predict", VISITS, VISITS], 3, "not a robreg model"),
    ],
)
def test_bad_input_gets_its_exit_code_and_keeps_the_previous_output(write, arguments, code, message):
    previous = '{"format":"robreg-model"}' if arguments[0] == "fit" else "x,prediction\n1,2\n"
    output = write(previous, "out.csv")
    done = cli(*arguments, "-o", output, code=code)
    assert message in done.stderr and not done.stdout and output.read_text() == previous


def test_debug_shows_the_traceback():
    assert (
        "Traceback" in subprocess.run([*COMMAND, "fit", "absent.csv", "--debug"], capture_output=True, text=True).stderr
    )


def test_help_leads_with_examples_and_imports_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "fit", "--help"], capture_output=True, text=True
    )
    assert "robreg fit costs.csv" in done.stdout[:900] and "numpy" not in done.stderr and "polars" not in done.stderr
    assert cli("--version").stdout == f"robreg {robreg.__version__}\n"


def test_shell_completion_offers_methods():
    asking = {"_ROBREG_COMPLETE": "complete_bash", "COMP_WORDS": "robreg fit a.csv -m l", "COMP_CWORD": "4"}
    assert cli(env=os.environ | asking).stdout.split() == ["lasso", "lts"]


def test_predict_keeps_every_row_and_cell(model, write):
    data = write('code,PLAN,x\n007,a,1.50\n"a,b",b,2\n3,gold,2\n4,a,\n5,a,oops\n6,a,1,extra\n7,a\n,,\n9,a,900\n')
    done = cli("predict", model, data)
    header, *rows = csv.reader(done.stdout.splitlines())
    assert header == ["code", "PLAN", "x", "prediction"]
    assert [row[:3] for row in rows[:2]] == [["007", "a", "1.50"], ["a,b", "b", "2"]]
    assert [row[:3] for row in rows[5:7]] == [["6", "a", "1,extra"], ["7", "a", ""]]
    assert [round(float(row[3])) if row[3] else None for row in rows] == [3, 14, *[None] * 6, 1800]
    assert all(words in done.stderr for words in ("6 of 9 rows", "'gold'", "'oops'", "line 7", "far outside"))
    assert "line 4" in cli("predict", model, data, "--strict", code=3).stderr


def test_predict_never_overwrites_a_column_or_an_input(model, write):
    data = write("x,plan,prediction\n1,a,old\n")
    assert "--name" in cli("predict", model, data, code=2).stderr
    assert cli("predict", model, data, "--name", "new").stdout.startswith("x,plan,prediction,new\n1,a,old,")
    link = data.with_name("link.csv")
    link.symlink_to(data)
    for output in (link, model):
        assert "one of the inputs" in cli("predict", model, data, "-o", output, code=2).stderr


@pytest.mark.parametrize(
    ("name", "read"), [("o.parquet", pl.read_parquet), ("o.jsonl", pl.read_ndjson), ("o.csv.gz", pl.read_csv)]
)
def test_predict_streams_in_order_to_each_format(model, write, name, read):
    data = write("x,plan\n" + "".join(f"{k % 40},a\n" for k in range(30_000)))
    cli("predict", model, data, "--memory-limit", "1MB", "--interval", 0.8, "-o", data.with_name(name))
    found = read(data.with_name(name))
    assert found.columns == ["x", "plan", "prediction", "lower", "upper"]
    assert np.allclose(found["prediction"], 2 * (np.arange(30_000) % 40))


def test_a_closed_pipe_ends_quietly(model, write):
    data = write("x,plan\n" + "1,a\n" * 200_000)
    with subprocess.Popen(
        [*COMMAND, "predict", model, data], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b"" and process.wait() == 0


@pytest.mark.parametrize("ending", ["kill", "interrupt", "full disk", "bad row"])
def test_a_batch_that_stops_halfway_leaves_only_the_previous_file(model, write, ending):
    output = write("x,prediction\n", "out/scored.csv")
    command = [*COMMAND, "predict", model, "-", "-o", output, "--strict", "--memory-limit", "1MB"]

    def limit():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if ending == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=limit, bufsize=0
    ) as process:
        if ending in ("kill", "interrupt"):
            for _ in range(100):  # more than a pipe holds, so it is well under way by the end
                process.stdin.write(b"x,plan\n" * (_ == 0) + b"1,a\n" * 1000)
            process.send_signal(signal.SIGKILL if ending == "kill" else signal.SIGINT)
            process.wait(20)
        else:
            process.communicate(b"x,plan\n" + b"1,a\n" * 100_000 + b"oops,a\n" * (ending == "bad row"))
    assert process.returncode == {"kill": -signal.SIGKILL, "interrupt": 130}.get(ending, 3)
    assert output.read_text() == "x,prediction\n" and list(output.parent.iterdir()) == [output]


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm-256color"} | environment
    with subprocess.Popen([*map(str, arguments)], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        seen = b""
        try:
            while piece := os.read(ours, 4096):
                seen += piece
        except OSError:  # the other end closed
            pass
    os.close(ours)
    return seen.decode()


def test_users_text_stays_text_on_a_terminal(write, tmp_path):
    rows = "".join(f"{k},{['a', '[/b]', chr(27) + '[2J'][k % 3]},{k * k % 11}\n" for k in range(30))
    data, saved = write("[red],g,y\n" + rows), tmp_path / "model.json"
    seen = on_a_terminal(*COMMAND, "fit", data, "-o", saved, NO_COLOR="1")
    assert "[red]" in seen and "g=[/b]" in seen and "\x1b[31m" not in seen
    seen += on_a_terminal(*COMMAND, "predict", saved, data) + on_a_terminal(*COMMAND, "fit", data, "-y", "g")
    assert "\x1b[2J" not in seen and seen.count("\\x1b[2J") >= 10


def test_long_work_shows_progress_only_on_a_terminal():
    eager = [
        sys.executable,
        "-c",
        "import robreg.cli.output, robreg.cli as c; c.output.PATIENCE = 0; c.main()",
        "fit",
        VISITS,
        "--target=visits",
        "--memory-limit=2MB",
    ]
    assert "over the data" in on_a_terminal(*eager)
    assert subprocess.run(eager, capture_output=True).stderr == b""


def test_a_folder_of_differing_files_is_scored_whole(model, write, tmp_path):
    write("id,plan,x\n008,a,1.5\n009,a,40%\n010,a,2\n", "in/1.csv")
    write("X;PLAN;note\n2;b;hello\n", "in/2.csv")
    write("", "in/3.csv")
    write('{"plan":"a","x":3,"note":{"k":1}}\n{"plan":"a","x\n{"Plan":"a","x":4}\n', "in/4.jsonl")
    write("plan,x\na,1\n", "in/5.dat")
    pl.DataFrame({"id": [7], "plan": ["a"], "x": [5]}).write_parquet(tmp_path / "in/0.parquet")
    pl.DataFrame({"id": [11.0], "plan": ["a"], "x": [6]}).write_excel(tmp_path / "in/6.xlsx")
    done = cli("predict", model, tmp_path / "in", "-o", tmp_path / "out.parquet")
    found = pl.read_parquet(tmp_path / "out.parquet")
    assert found["prediction"].round().to_list() == [10, 3, None, 4, 14, 6, None, 8, 12]
    assert found["id"].drop_nulls().to_list() == ["7", "008", "009", "010", "11"]
    assert found["note"].drop_nulls().to_list() == ["hello", '{"k":1}']
    assert all(words in done.stderr for words in ("3.csv", "5.dat", "4.jsonl, line 2", "'40%'"))


def test_among_many_groups_the_broken_one_stands_out(tmp_path):
    rng, sensor = np.random.default_rng(0), np.arange(2400) // 40
    x = rng.uniform(0, 100, 2400)
    y = x + rng.normal(0, np.where(sensor == 55, 30, 0.3))
    x[2399] = -999
    pl.DataFrame({"sensor": sensor, "x": x, "y": y}).write_csv(data := tmp_path / "data.csv")
    done = cli("fit", data, "--by", "sensor", "-o", saved := tmp_path / "model.json")
    assert done.stdout.splitlines()[6].startswith("55 ") and "usual group: 55" in done.stderr
    assert robreg.outliers(robreg.load(saved), data, 1)["rows"][0]["group"] == {"sensor": "59"}
    assert "far outside" in cli("predict", saved, data).stderr


def test_help_names_every_method_and_imports_nothing_slow():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "robreg", "fit", "-h"], capture_output=True, text=True
    )
    assert all(name in done.stdout for name in METHODS)
    assert "robreg.options" in done.stderr and "numpy" not in done.stderr and "polars" not in done.stderr


@pytest.mark.parametrize(("words", "want"), [("-m l", ["lasso", "lts"]), ("--se h", ["hc1", "hc3", "hac"])])
def test_the_shell_completes_choices(words, want):
    shell = {"_ROBREG_COMPLETE": "complete_bash", "COMP_WORDS": f"robreg fit {words}", "COMP_CWORD": "3"}
    done = subprocess.run([sys.executable, "-m", "robreg"], env=os.environ | shell, capture_output=True, text=True)
    assert done.stdout.split() == want


def test_the_given_options_are_plain_json():
    options = Options(method="RIDGE", lam=np.float32(2), features=("a", "b"), intercept=False, seed=np.int64(0))
    want = {"method": "ridge", "lam": 2, "features": ["a", "b"], "intercept": False}
    assert json.loads(json.dumps(options.given())) == want
    assert Options(method="projection", input_law={"x": [1]}).given() == {"method": "projection"}
