from typing import Annotated, Any

import robreg
from robreg.cli.options import (
    Data,
    Json,
    KeepAll,
    Quiet,
    Seed,
    column_options,
    option,
    reading_options,
    resource_options,
)
from robreg.cli.output import emit, progress_bar


@resource_options
@reading_options
@column_options
def compare(
    data: Data,
    methods: Annotated[
        list[str] | None,
        option(
            "-m",
            "--methods",
            "--method",
            help="Comma-separated. Default: all but projection and kernel-ridge.",
            metavar="NAMES",
        ),
    ] = None,
    folds: Annotated[int, option("--folds", help="Default: 5.", metavar="N")] = 5,
    keep_all: KeepAll = False,
    seed: Seed = 0,
    as_json: Json = False,
    quiet: Quiet = False,
    **shared: Any,
) -> None:
    """Cross-validate several methods on the same folds, and recommend one.

    \b
    robreg compare costs.csv -y cost
    robreg compare costs.csv -m truncated,ols,kernel-ridge --folds 10
    """
    from robreg.reports.content import of_comparison

    with progress_bar(quiet):
        found = robreg.compare(data, methods, folds, keep_all=keep_all, seed=seed, **shared)
    failures = [f"{row['method']} failed. {row['reason']}" for row in found["methods"] if row["status"] == "failed"]
    emit(lambda: found, lambda: of_comparison(found), as_json, quiet, found["notes"], failures)
