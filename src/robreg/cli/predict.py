import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from robreg.cli.options import Data, ModelFile, Quiet, option, reading_options
from robreg.cli.output import progress_bar, remark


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
    scale: Annotated[
        str, option("--scale", help="original: undo the target's log or sqrt, and keep its mean.", metavar="NAME")
    ] = "fitted",
    name: Annotated[
        str, option("--name", help="Of the new column. Default: prediction.", metavar="COL")
    ] = "prediction",
    strict: Annotated[bool, option("--strict", help="A row with no prediction is an error.")] = False,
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
    from robreg.cli.destinations import check_outputs, has_predictions, is_stdout, spare_tables
    from robreg.model.batch import BLOCK_BYTES, Batch
    from robreg.model.model import load
    from robreg.model.request import Request
    from robreg.stores.loading import Resources
    from robreg.tables.chunk import Reading
    from robreg.tables.writing import output_format, replacing, write_table

    output = output or Path("-")
    check_outputs([output], [model, *data])
    kind, compression = output_format(output, kind)
    spare_tables(output, data, partial(has_predictions, kind=kind, name=name))
    block_bytes = Resources(memory_limit).block_bytes([], BLOCK_BYTES)
    batch = Batch(load(model), Reading.of(reading), Request(interval, mean_interval, scale), strict, block_bytes)
    on_screen = is_stdout(output) and sys.stdout.isatty()
    with progress_bar(quiet or on_screen), replacing(output) as file:
        write_table(batch.frames(data, name, kind), file, kind, compression)
    remark(quiet, notes=(), warnings=batch.warnings())
