from typing import Annotated, Any

import robreg
from robreg.cli.options import Data, Json, ModelFile, Quiet, option, reading_options, resource_options
from robreg.cli.output import emit, progress_bar


@reading_options
@resource_options
def outliers(
    model: ModelFile,
    data: Data,
    top: Annotated[
        int | None, option("--top", help="How many rows. Default: the outliers, from 20 to 1,000.", metavar="N")
    ] = None,
    as_json: Json = False,
    quiet: Quiet = False,
    **shared: Any,
) -> None:
    """List the rows that fit worst, with their labels and unusual values.

    \b
    robreg outliers model.json costs.csv --top 10
    """
    from robreg.reports.scores import of_outliers

    with progress_bar(quiet):
        found = robreg.outliers(robreg.load(model), data, top, **shared)
    emit(lambda: found, lambda: of_outliers(found), as_json, quiet)
