from typing import Annotated, Any

import robreg
from robreg.cli.options import Data, Json, ModelFile, Quiet, option, reading_options, resource_options
from robreg.cli.output import emit, progress_bar


@reading_options
@resource_options
def score(
    model: ModelFile,
    data: Data,
    by: Annotated[
        list[str] | None, option("--by", help="Also score each value of these columns.", metavar="COLS")
    ] = None,
    as_json: Json = False,
    quiet: Quiet = False,
    **shared: Any,
) -> None:
    """Measure a model on labelled rows: risk, MAE, R², and predicted over actual total.

    \b
    robreg score model.json holdout.csv --by region
    robreg score model.json today.csv --json | jq .total_ratio
    """
    from robreg.reports.scores import of_score

    with progress_bar(quiet):
        found = robreg.score(robreg.load(model), data, by, **shared)
    emit(lambda: found, lambda: of_score(found), as_json, quiet, warnings=found["warnings"])
