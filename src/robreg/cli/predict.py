"""The commands predict and total, and the summary that predict leaves for a scheduler."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import robreg
from robreg.cli.options import Data, Json, ModelFile, NewColumn, Quiet, Scale, Unseen, option, reading_options
from robreg.cli.output import (
    check_outputs,
    emit,
    has_predictions,
    is_stdout,
    is_summary,
    progress_bar,
    remark,
    spare_others,
)
from robreg.errors import UsageError
lazy from robreg.model.model import load
lazy from robreg.model.predictor import Request
lazy from robreg.model.scoring import BLOCK_BYTES, Batch
lazy from robreg.reports.analyses import of_total
lazy from robreg.stores.loading import Resources
lazy from robreg.tables import Reading
lazy from robreg.tables.writing import output_format, replacing, write_table


@reading_options
def predict(
    model: ModelFile,
    data: Data,
    output: Annotated[Path | None, option("-o", "--output", help="Default: stdout.", metavar="FILE")] = None,
    kind: Annotated[
        str | None,
        option("--format", help="csv, tsv, parquet, jsonl or arrow. Default: as -o implies, or csv.", metavar="NAME"),
    ] = None,
    interval: Annotated[
        float | None, option("--interval", help="Add lower and upper, which hold this share of rows.", metavar="0.9")
    ] = None,
    mean_interval: Annotated[
        float | None,
        option("--mean-interval", help="Add mean_lower and mean_upper, a confidence interval.", metavar="0.9"),
    ] = None,
    scale: Scale = "fitted",
    solve: Annotated[
        str | None, option("--solve", help="Read the model backward: find this column from the target.", metavar="COL")
    ] = None,
    name: NewColumn = "prediction",
    strict: Annotated[bool, option("--strict", help="A row with no prediction is an error.")] = False,
    unseen: Unseen = "empty",
    max_unscored: Annotated[
        str | None,
        option("--max-unscored", help="Fail if more rows get no prediction. Default: if all do.", metavar="5%"),
    ] = None,
    summary: Annotated[
        Path | None,
        option("--summary", help="Write counts, causes and drift as JSON, also on failure.", metavar="FILE"),
    ] = None,
    memory_limit: Annotated[
        str | None, option("--memory-limit", help="Use smaller blocks. Memory stays flat in any case.", metavar="SIZE")
    ] = None,
    quiet: Quiet = False,
    **reading: Any,
) -> None:
    """Write the input rows, in order, with their predictions.

    \b
    robreg predict model.json new.csv > scored.csv
    robreg predict model.json batches/ --interval 0.9 -o scored.parquet
    robreg predict curve.json readings.csv --solve conc --interval 0.9
    """
    output = output or Path("-")
    check_outputs([output, summary], [model, *data])
    spare_others(summary, is_summary)
    with summarising(summary) as record:
        most_unscored = None if max_unscored is None else _share(max_unscored)
        how = Reading.of(reading)
        kind, compression = output_format(output, kind)
        spare_others(output, partial(has_predictions, kind=kind, name=name, separator=how.separator))
        block_bytes = Resources(memory_limit).block_bytes([], BLOCK_BYTES)
        request = Request(interval, mean_interval, scale, unseen, solve)
        batch = record.batch = Batch(load(model), how, request, strict, block_bytes)
        on_screen = is_stdout(output) and sys.stdout.isatty()
        with progress_bar(quiet or on_screen), replacing(output) as file:
            write_table(batch.frames(data, name, kind), file, kind, compression)
            batch.check_unscored(most_unscored)
    remark(quiet, notes=(), warnings=batch.warnings())


@reading_options
def total(
    model: ModelFile,
    data: Data,
    by: Annotated[
        list[str] | None, option("--by", help="Also add up each value of these columns.", metavar="COLS")
    ] = None,
    confidence: Annotated[float, option("--confidence", help="Of the intervals. Default: 0.95.", metavar="X")] = 0.95,
    unseen: Unseen = "empty",
    as_json: Json = False,
    quiet: Quiet = False,
    **reading: Any,
) -> None:
    """Add up the predictions, with intervals for the expected total and for the one that will be seen.

    \b
    robreg total model.json portfolio.csv --by region
    """
    with progress_bar(quiet):
        found = robreg.total(load(model), data, by, confidence=confidence, unseen=unseen, **reading)
    emit(lambda: found, lambda: of_total(found), as_json, quiet, found["notes"], found["warnings"])


def _share(text: str) -> float:
    """5% or 0.05. A bare 1 could mean either 1% or all."""
    if match := re.fullmatch(r"([0-9]+|[0-9]*\.[0-9]+) ?(%?)", text.strip()):
        number, percent = match.groups()
        share = float(f"{number}e-2" if percent else number)
        if share < 1 or (percent and share == 1):
            return share
    raise UsageError(f"--max-unscored takes a share from 0% to 100%, such as 5%, not {text!r}.")


# What `predict --summary` leaves for a scheduler, however the batch ends.

SCHEMA_VERSION = 1
NOTHING_READ: dict[str, Any] = {
    "rows": 0,
    "scored": 0,
    "unscored": 0,
    "causes": [],
    "cautions": [],
    "drift": [],
    "warnings": [],
}


class BatchSummary:
    batch: Batch | None = None  # until the model is loaded

    def write(self, path: Path, error: str | None) -> None:
        outcome = {"schema_version": SCHEMA_VERSION, "status": "failed" if error else "ok", "error": error}
        counts = self.batch.summary() if self.batch else NOTHING_READ
        with replacing(path) as file:
            file.write(json.dumps(outcome | counts, indent=2, allow_nan=False).encode() + b"\n")


@contextmanager
def summarising(path: Path | None) -> Iterator[BatchSummary]:
    summary = BatchSummary()
    error = None
    try:
        yield summary
    except BaseException as failure:
        error = str(failure) or type(failure).__name__
        raise
    finally:
        if path:
            summary.write(path, error)
