from pathlib import Path
from typing import Annotated, Any

import typer

import robreg
from robreg.cli.options import Json, Quiet, SaveModel, fit_options, option, reading_options, resource_options
from robreg.cli.output import emit_model, progress_bar
from robreg.options import AGGREGATING_METHODS, DEFAULT_METHOD
from robreg.wording import joined

METHOD_HELP = f"{joined(AGGREGATING_METHODS, 'or')}. Default: {DEFAULT_METHOD}."


@fit_options("keep_all", "seed")
@reading_options
@resource_options
def aggregate(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help="Saved models of one target.")],
    data: Annotated[
        list[str], option("--data", help="Labelled rows that no model was fitted on. Repeatable.", metavar="HOLDOUT")
    ],
    kind: Annotated[str, option("--kind", help="select, convex (default) or linear.", metavar="KIND")] = "convex",
    method: Annotated[str, option("-m", "--method", help=METHOD_HELP, metavar="NAME")] = DEFAULT_METHOD,
    *,
    output: SaveModel = None,
    as_json: Json = False,
    quiet: Quiet = False,
    **shared: Any,
) -> None:
    """Pick the best of several models, or their best combination, on held-out rows.

    \b
    robreg aggregate line.json spline.json --data holdout.csv -o both.json
    """
    from robreg.cli.destinations import check_outputs, is_model, is_stdout, spare_models, spare_others

    check_outputs([output], [*models, *data], as_json)
    spare_others(output, is_model)
    spare_models(output, models)
    with progress_bar(quiet):
        model = robreg.aggregate([robreg.load(path) for path in models], data, kind, method, **shared)
    if output:
        model.save(output)
    emit_model(model, as_json, quiet, is_stdout(output))
