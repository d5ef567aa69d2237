"""The command predict, and the summary that it leaves for a scheduler."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from robreg.cli.options import Data, ModelFile, NewColumn, Quiet, Scale, Unseen, option, reading_options
from robreg.cli.output import check_outputs, has_predictions, is_stdout, is_summary, progress_bar, remark, spare_others
from robreg.errors import UsageError
lazy from robreg.model.model import load
lazy from robreg.model.predictor import Request
lazy from robreg.model.scoring import BLOCK_BYTES, Batch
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
        request = Request(interval, mean_interval, scale, unseen=unseen)
        batch = record.batch = Batch(load(model), how, request, strict, block_bytes)
        on_screen = is_stdout(output) and sys.stdout.isatty()
        with progress_bar(quiet or on_screen), replacing(output) as file:
            write_table(batch.frames(data, name, kind), file, kind, compression)
            batch.check_unscored(most_unscored)
    remark(quiet, notes=(), warnings=batch.warnings())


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
