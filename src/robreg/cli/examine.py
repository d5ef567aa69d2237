"""The commands that examine a saved model: score, outliers, show, test and effects."""

import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import robreg
from robreg.cli.options import (
    Data,
    Json,
    ModelFile,
    NewColumn,
    Quiet,
    Scale,
    Unseen,
    option,
    reading_options,
    resource_options,
)
from robreg.cli.output import emit, emit_model, emit_models, progress_bar
from robreg.errors import UsageError
from robreg.wording import printable
lazy from robreg.reports.analyses import of_effects, of_outliers, of_score, of_tests
lazy from robreg.reports.sketch import sketch_curve


@reading_options
@resource_options
def score(
    model: ModelFile,
    data: Data,
    by: Annotated[
        list[str] | None, option("--by", help="Also score each value of these columns.", metavar="COLS")
    ] = None,
    scale: Scale = "fitted",
    as_json: Json = False,
    quiet: Quiet = False,
    **shared: Any,
) -> None:
    """Measure a model on labelled rows: risk, MAE, R², and predicted over actual total.

    \b
    robreg score model.json holdout.csv --by region
    robreg score model.json today.csv --json | jq .total_ratio
    """
    with progress_bar(quiet):
        found = robreg.score(robreg.load(model), data, by, scale=scale, **shared)
    emit(lambda: found, lambda: of_score(found), as_json, quiet, warnings=found["warnings"])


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
    with progress_bar(quiet):
        found = robreg.outliers(robreg.load(model), data, top, **shared)
    emit(lambda: found, lambda: of_outliers(found), as_json, quiet)


ModelFiles = Annotated[list[Path], typer.Argument(metavar="MODEL...", help="Models that -o saved.")]
Format = Annotated[
    str | None,
    option("--format", help="markdown, latex or csv for a table; sql for a query that predicts.", metavar="NAME"),
]
Table = Annotated[str | None, option("--table", help="The table that --format sql scores.", metavar="NAME")]


def show(
    models: ModelFiles,
    table_format: Format = None,
    table: Table = None,
    name: NewColumn = "prediction",
    scale: Scale = "fitted",
    unseen: Unseen = "empty",
    as_json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Print a saved model as fit did, or several side by side.

    \b
    robreg show model.json
    robreg show short.json long.json --format latex
    robreg show model.json --format sql --table people
    """
    if as_json and table_format is not None:
        raise UsageError("Pass --json or --format, not both.")
    if table_format == "sql" or (table, name, scale, unseen) != (None, "prediction", "fitted", "empty"):
        loaded = [robreg.load(path) for path in models]
        query = robreg.table(loaded, table_format or "markdown", table, name=name, scale=scale, unseen=unseen)
        if sys.stdout.isatty():
            query = "\n".join(map(printable, query.split("\n")))
        print(query, end="", flush=True)
        return
    if len(models) == 1 and table_format is None:
        emit_model(robreg.load(models[0]), as_json, quiet)
        return
    stems_differ = len({path.stem for path in models}) == len(set(models))
    named = {path.stem if stems_differ else str(path): robreg.load(path) for path in models}
    emit_models(named, table_format, as_json, quiet)


Hypotheses = Annotated[
    list[str], typer.Argument(help="A variable, a term or a linear equation. Commas join several into one test.")
]


def test(model: ModelFile, hypotheses: Hypotheses, as_json: Json = False, quiet: Quiet = False) -> None:
    """Test whether a variable or term matters, or an equation in the coefficients holds.

    \b
    robreg test model.json region age:region
    robreg test model.json '2*age - hours = 0.1' 'region=west = region=south'
    """
    found = robreg.test(robreg.load(model), *hypotheses)
    emit(lambda: found, lambda: of_tests(found), as_json, quiet, found["notes"], found["warnings"])


@reading_options
@resource_options
def effects(
    model: ModelFile,
    data: Data,
    plot: Annotated[bool, option("--plot", help="Draw each number's curve and its band in the terminal.")] = False,
    as_json: Json = False,
    quiet: Quiet = False,
    **shared: Any,
) -> None:
    """Give each variable's average effect on the prediction, with its interval.

    \b
    robreg effects model.json wages.csv
    robreg effects model.json wages.csv --plot
    """
    with progress_bar(quiet):
        found = robreg.effects(robreg.load(model), data, curves=plot, **shared)
    emit(lambda: found, lambda: of_effects(found), as_json, quiet, notes=found["notes"])
    if plot:
        for curve in found["curves"]:
            picture = sketch_curve(curve, found["target"], shutil.get_terminal_size().columns)
            print(f"\n{picture}", file=sys.stderr if as_json else sys.stdout)
