"""What every command does with its streams and output files."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from robreg import progress
from robreg.wording import printable

if TYPE_CHECKING:
    from robreg.model.model import Model
    from robreg.reports.parts import Part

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
        import json

        print(json.dumps(document(), indent=2, allow_nan=False))
    else:
        from robreg.reports.terminal import show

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
    from robreg.reports.content import of_model
    from robreg.reports.remarks import remarks

    notes, warnings = remarks(model, beside_facts=not (as_json or stdout_taken))
    if stdout_taken:
        remark(quiet, notes, warnings)
    else:
        emit(model.to_dict, lambda: of_model(model), as_json, quiet, notes, warnings)


def emit_models(models: Mapping[str, Model], table_format: str | None, as_json: bool, quiet: bool) -> None:
    """Side by side. Each warning names its model."""
    from robreg.reports.comparison import side_by_side, table
    from robreg.reports.remarks import remarks

    def document() -> dict[str, Any]:
        return {"models": {name: model.to_dict() for name, model in models.items()}}

    if table_format is None:
        emit(document, lambda: side_by_side(models), as_json, quiet)
    else:
        print(table(models, table_format), end="", flush=True)
    for name, model in models.items():
        _, warnings = remarks(model)
        remark(quiet, (), [f"{name}: {warning}" for warning in warnings])


@contextmanager
def progress_bar(quiet: bool) -> Iterator[None]:
    """On stderr, if that is a terminal and the work takes a while."""
    if quiet or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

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
