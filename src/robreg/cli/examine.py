"""The commands that examine a saved model: score, outliers, show, test, effects and influence."""

import shutil
import sys
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

import robreg
from robreg.cli.options import (
    Data,
    FigureFile,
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
from robreg.cli.output import (
    check_figure,
    check_outputs,
    emit,
    emit_model,
    emit_models,
    is_model,
    named_models,
    progress_bar,
    save_figure,
)
from robreg.errors import UsageError
from robreg.wording import printable
lazy from robreg.reports.analyses import of_effects, of_influence, of_outliers, of_score, of_tests
lazy from robreg.reports.figures import effects_figure, influence_figure
lazy from robreg.reports.sketch import sketch_curve


@reading_options
@resource_options
def score(
    model: Annotated[Path, typer.Argument(metavar="MODEL...", help="One or more models that -o saved.")],
    data: Data,
    by: Annotated[
        list[str] | None, option("--by", help="Also score each value of these columns.", metavar="COLS")
    ] = None,
    scale: Scale = "fitted",
    as_json: Json = False,
    quiet: Quiet = False,
    **shared: Any,
) -> None:
    """Measure models on labelled rows: risk, MAE, R², and predicted over actual total.

    \b
    robreg score model.json holdout.csv --by region
    robreg score old.json new.json holdout.csv
    robreg score model.json today.csv --json | jq .total_ratio
    """
    others = list(takewhile(lambda path: path.is_file() and is_model(path), map(Path, data)))
    if len(others) == len(data):
        raise UsageError("Name the rows to score, after the models.")
    models = named_models([model, *others]) if others else robreg.load(model)
    with progress_bar(quiet):
        found = robreg.score(models, data[len(others) :], by, scale=scale, **shared)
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
    stars: Annotated[bool, option("--stars", help="Mark estimates whose p is below 0.1, 0.05 and 0.01.")] = False,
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
    if as_json and (table_format is not None or stars):
        raise UsageError(f"Pass --json or {'--stars' if stars else '--format'}, not both.")
    if table_format == "sql" or (table, name, scale, unseen) != (None, "prediction", "fitted", "empty"):
        loaded = [robreg.load(path) for path in models]
        query = robreg.table(
            loaded, table_format or "markdown", table, name=name, scale=scale, unseen=unseen, stars=stars
        )
        if sys.stdout.isatty():
            query = "\n".join(map(printable, query.split("\n")))
        print(query, end="", flush=True)
        return
    if len(models) == 1 and table_format is None and not stars:
        emit_model(robreg.load(models[0]), as_json, quiet)
        return
    emit_models(named_models(models), table_format, stars, as_json, quiet)


Hypotheses = Annotated[
    list[str],
    typer.Argument(
        metavar="HYPOTHESIS...", help="A variable, a term or a linear equation. Commas join several into one test."
    ),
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
    figure: FigureFile = None,
    as_json: Json = False,
    quiet: Quiet = False,
    **shared: Any,
) -> None:
    """Give each variable's average effect on the prediction, with its interval.

    \b
    robreg effects model.json wages.csv
    robreg effects model.json wages.csv --plot
    """
    check_outputs([figure], [model, *data])
    check_figure(figure)
    with progress_bar(quiet):
        found = robreg.effects(robreg.load(model), data, curves=plot or bool(figure), **shared)
    if figure:
        save_figure(effects_figure(found), figure)
    emit(lambda: found, lambda: of_effects(found), as_json, quiet, notes=found["notes"])
    if plot:
        for curve in found["curves"]:
            picture = sketch_curve(curve, found["target"], shutil.get_terminal_size().columns)
            print(f"\n{picture}", file=sys.stderr if as_json else sys.stdout)


@reading_options
@resource_options
def influence(
    model: ModelFile,
    data: Data,
    term: Annotated[
        list[str] | None,
        option("--term", help="A term or variable. Repeatable. Default: the first 12.", metavar="NAME"),
    ] = None,
    by: Annotated[
        str | None, option("--by", help="Leave out whole levels. Default: any clusters of the model.", metavar="COL")
    ] = None,
    rows: Annotated[bool, option("--rows", help="List single rows, even for a clustered model.")] = False,
    figure: FigureFile = None,
    as_json: Json = False,
    quiet: Quiet = False,
    **shared: Any,
) -> None:
    """Show which rows a coefficient rests on, and how few can undo it.

    \b
    robreg influence model.json wages.csv --term education
    robreg influence model.json panel.csv --by state --figure states.png
    """
    check_outputs([figure], [model, *data])
    check_figure(figure)
    with progress_bar(quiet):
        found = robreg.influence(robreg.load(model), data, term, by, rows=rows, **shared)
    if figure:
        save_figure(influence_figure(found["terms"]), figure)
    emit(lambda: found, lambda: of_influence(found), as_json, quiet, found["notes"], found["warnings"])
