from typing import Annotated, Any

import robreg
from robreg.cli.options import Data, Json, Quiet, fit_options, option, reading_options, resource_options
from robreg.cli.output import emit, progress_bar
from robreg.methods import METHODS
from robreg.options import COMPARE_OPTIONS
from robreg.wording import joined

ONLY_ON_REQUEST = [name for name, method in METHODS.items() if not method.in_compare]


@fit_options(*COMPARE_OPTIONS)
@reading_options
@resource_options
def compare(
    data: Data,
    methods: Annotated[
        list[str] | None,
        option(
            "-m",
            "--methods",
            "--method",
            help=f"Comma-separated. Default: all but {joined(ONLY_ON_REQUEST)}.",
            metavar="NAMES",
        ),
    ] = None,
    folds: Annotated[int, option("--folds", help="Default: 5.", metavar="N")] = 5,
    *,
    as_json: Json = False,
    quiet: Quiet = False,
    **shared: Any,
) -> None:
    """Cross-validate several methods on the same folds, and recommend one. With --time, later rows are held out.

    \b
    robreg compare costs.csv -y cost
    robreg compare costs.csv -m truncated,ols,kernel-ridge --folds 10
    robreg compare sales.csv -y sales --time month
    """
    from robreg.reports.scores import of_comparison

    with progress_bar(quiet):
        found = robreg.compare(data, methods, folds, **shared)
    failures = [f"{row['method']} failed. {row['reason']}" for row in found["methods"] if row["status"] == "failed"]
    emit(lambda: found, lambda: of_comparison(found), as_json, quiet, found["notes"], failures)
