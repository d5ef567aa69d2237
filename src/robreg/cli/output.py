"""What every command does with its streams and output files."""

import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
lazy import json

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from robreg import progress
from robreg.errors import DataError, UsageError
from robreg.wording import joined, printable
lazy from robreg.model.model import Model, load
lazy from robreg.model.schema import FORMAT
lazy from robreg.reports import Part, show
lazy from robreg.reports.comparison import side_by_side, table
lazy from robreg.reports.content import of_model, remarks
lazy from robreg.reports.figures import MAKER, Drawing
lazy from robreg.reports.page import OPENING
lazy from robreg.tables import Chunk, Purpose, Reading, match_name
lazy from robreg.tables.formats import Piece, format_of
lazy from robreg.tables.formats.folders import walk
lazy from robreg.tables.writing import STDOUT, descriptor_of, replacing

PATIENCE = 0.7  # seconds before a progress bar appears
STEPS_AHEAD = 10  # shown as still to come, where the total is unknown
NEVER_FINISHED = 0.01  # added to the total, since a full bar stops its clock


def say(kind: str, text: str) -> None:
    print(f"{kind}: {printable(text)}", file=sys.stderr)


def emit(
    document: Callable[[], Any],
    parts: Callable[[], Iterable[Part]],
    as_json: bool,
    quiet: bool,
    notes: Iterable[str] = (),
    warnings: Iterable[str] = (),
) -> None:
    """The result on stdout, then the remarks on stderr."""
    if as_json:
        print(json.dumps(document(), indent=2, allow_nan=False))
    else:
        show(parts())
    sys.stdout.flush()
    remark(quiet, notes, warnings)


def remark(quiet: bool, notes: Iterable[str], warnings: Iterable[str]) -> None:
    if quiet:
        return
    for note in notes:
        say("note", note)
    for warning in warnings:
        say("warning", warning)


def emit_model(model: Model, as_json: bool, quiet: bool, stdout_taken: bool = False) -> None:
    """If a file went to stdout, only the remarks follow it."""
    notes, warnings = remarks(model, beside_facts=not (as_json or stdout_taken))
    if stdout_taken:
        remark(quiet, notes, warnings)
    else:
        emit(model.to_dict, lambda: of_model(model), as_json, quiet, notes, warnings)


def named_models(paths: Sequence[Path]) -> dict[str, Model]:
    """By their files' stems, if those differ."""
    stems_differ = len({path.stem for path in paths}) == len(set(paths))
    return {path.stem if stems_differ else str(path): load(path) for path in paths}


def emit_models(models: Mapping[str, Model], table_format: str | None, stars: bool, as_json: bool, quiet: bool) -> None:
    """Side by side. Each warning names its model."""

    def document() -> dict[str, Any]:
        return {"models": {name: model.to_dict() for name, model in models.items()}}

    if table_format is None:
        emit(document, lambda: side_by_side(models, stars), as_json, quiet)
    else:
        print(table(models, table_format, stars=stars), end="", flush=True)
    for name, model in models.items():
        _, warnings = remarks(model)
        remark(quiet, (), [f"{name}: {warning}" for warning in warnings])


@contextmanager
def progress_bar(quiet: bool) -> Iterator[None]:
    """On stderr, if that is a terminal and the work takes a while."""
    if quiet or not sys.stderr.isatty():
        yield
        return
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None)
    start = time.monotonic()
    passes = 0

    def report(activity: str, done: int, total: int | None) -> None:
        nonlocal passes
        if activity == "pass" and done == 1:
            passes += 1
        text = f"pass {passes} over the data" if activity == "pass" else activity
        steps = total or done + STEPS_AHEAD
        bar.update(task, description=text, completed=done, total=steps + NEVER_FINISHED)
        if time.monotonic() - start > PATIENCE:
            bar.start()

    token = progress.listener.set(report)
    try:
        yield
    finally:
        progress.listener.reset(token)
        if bar.live.is_started:
            bar.stop()


# Before any work: each output can be written, and writing it loses no data.

STDIN = 0
HEAD_BYTES = 2**16
FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


def is_stdout(path: Path | None) -> bool:
    return path is not None and descriptor_of(path) == STDOUT


def check_outputs(outputs: Sequence[Path | None], inputs: Iterable[str | Path | None], as_json: bool = False) -> None:
    """Each has a place of its own, and is no input, by any name."""
    named = [path for path in outputs if path]
    if len({descriptor_of(path) or os.path.realpath(path) for path in named}) < len(named):
        raise UsageError("Two outputs have the same name.")
    if as_json and any(map(is_stdout, named)):
        raise UsageError("--json needs stdout for itself. Name a file for the other output.")
    given = [Path(name) for name in inputs if name]
    for path in named:
        if path.is_dir():
            raise DataError(f"Cannot write {path}: it is a folder.")
        if descriptor_of(path) is None and not Path(os.path.realpath(path)).parent.is_dir():
            raise DataError(f"Cannot write {path}: its folder does not exist.")
        if any(_is_read(path, source) for source in given):
            name = "stdout" if is_stdout(path) else path
            raise UsageError(f"{name} is one of the inputs, so it cannot be an output. Choose another name or folder.")


def _is_read(path: Path, source: Path) -> bool:
    if not source.is_dir():
        return _same_file(_status(path, STDOUT), _status(source, STDIN))
    contents = walk(source)
    written = _status(path, STDOUT)
    if any(_same_file(written, file.stat()) for file in contents.files if format_of(file)[0]):
        return True
    # A table written there would be read by the next run, if not by this one.
    target = Path(os.path.realpath(path))
    return format_of(path)[0] is not None and any(map(target.is_relative_to, contents.folders))


def _status(path: Path, dash: int) -> os.stat_result | None:
    """`dash` is the descriptor that - stands for."""
    with suppress(OSError):
        return os.stat(dash if str(path) == "-" else path)
    return None


def _same_file(one: os.stat_result | None, other: os.stat_result | None) -> bool:
    """A terminal, a pipe or an empty file has nothing to lose."""
    return (
        one is not None
        and other is not None
        and stat.S_ISREG(one.st_mode)
        and one.st_size > 0
        and os.path.samestat(one, other)
    )


def spare_others(path: Path | None, is_earlier_output: Callable[[Path], bool]) -> None:
    """`-o data/*.csv`, with the output's name forgotten, makes the first table the output."""
    if path and _holds_something(path) and not is_earlier_output(path):
        raise _refusal(path, "holds something that is no earlier output of this command")


def spare_models(path: Path | None, members: Sequence[Path]) -> None:
    """Likewise, `aggregate -o models/*.json` makes the first member the output."""
    beside_members = path is not None and any(path.parent == member.parent for member in members)
    if path and beside_members and _holds_something(path) and is_model(path) and not load(path).members:
        raise _refusal(path, "holds a model that is no aggregate")


def _refusal(path: Path, reason: str) -> UsageError:
    return UsageError(f"{path} {reason}. Is the output's name missing? To replace the file, delete it first.")


def _holds_something(path: Path) -> bool:
    return descriptor_of(path) is None and path.is_file() and path.stat().st_size > 0


def is_model(path: Path) -> bool:
    head = _head(path)
    return bool(re.match(rb'\{\s*"format"\s*:\s*"' + FORMAT.encode() + b'"', head))


def is_page(path: Path) -> bool:
    return _head(path).startswith(OPENING.encode())


def check_figure(path: Path | None) -> None:
    if path and path.suffix.lower() not in FIGURE_SUFFIXES:
        raise UsageError(f"--figure takes a name that ends in {joined(FIGURE_SUFFIXES, 'or')}.")
    spare_others(path, lambda file: MAKER.encode() in file.read_bytes())


def save_figure(drawing: Drawing, path: Path) -> None:
    with replacing(path) as file:
        file.write(drawing.saved(path.suffix[1:].lower()))


def is_summary(path: Path) -> bool:
    head = _head(path)
    return head.startswith(b"{") and b'"schema_version"' in head and b'"unscored"' in head


def has_predictions(path: Path, kind: str, name: str, separator: str | None = None) -> bool:
    """Whether `predict` could have written it, in the format `kind` and with a column of this name."""
    piece = Piece(str(path), path, kind="csv" if kind == "tsv" else kind)
    separators = ["\t"] if kind == "tsv" else dict.fromkeys([separator or ",", *",;\t|"])  # as earlier inputs had
    chunks = (_first_chunk(piece, Reading(separator=mark, skip_rows=0)) for mark in separators)
    return any(chunk is not None and match_name(name, chunk.header) is not None for chunk in chunks)


def _first_chunk(piece: Piece, reading: Reading) -> Chunk | None:
    with suppress(DataError):
        return next(piece.chunks(reading, Purpose(verbatim=True, block_bytes=HEAD_BYTES)))
    return None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
