"""The commands that fit: fit, compare and aggregate."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import robreg
from robreg.cli.options import (
    Data,
    FigureFile,
    Json,
    Quiet,
    SaveModel,
    fit_options,
    is_typed,
    option,
    reading_options,
    resource_options,
)
from robreg.cli.output import (
    FIGURE_SUFFIXES,
    check_figure,
    check_outputs,
    emit,
    emit_model,
    is_model,
    is_page,
    is_stdout,
    named_models,
    progress_bar,
    save_figure,
    spare_models,
    spare_others,
)
from robreg.errors import RobregError, UsageError
from robreg.methods import METHODS
from robreg.options import AGGREGATING_METHODS, COLUMN_OPTIONS, COMPARE_OPTIONS, DEFAULT_METHOD, Options, split_names
from robreg.wording import joined
lazy from robreg.fitting import fit_table, model_and_table
lazy from robreg.model.model import Model
lazy from robreg.reports.analyses import of_comparison
lazy from robreg.reports.figures import drawn_rows, fit_figure
lazy from robreg.reports.page import page
lazy from robreg.reports.sketch import sketch
lazy from robreg.stores.loading import Table
lazy from robreg.tables.writing import replacing


@fit_options()
@reading_options
@resource_options
def fit(
    context: typer.Context,
    data: Data,
    *,
    output: SaveModel = None,
    as_json: Json = False,
    plot: Annotated[bool, option("--plot", help="Draw the fit in the terminal.")] = False,
    report: Annotated[
        Path | None, option("--report", help="Write a web page about the fit.", metavar="FILE.html")
    ] = None,
    figure: FigureFile = None,
    like: Annotated[
        Path | None, option("--like", help="Take a saved model's options, and say what moved.", metavar="MODEL")
    ] = None,
    quiet: Quiet = False,
    **given: Any,
) -> None:
    """Fit a model and print it.

    \b
    robreg fit costs.csv
    robreg fit costs.csv -y cost -x age,region -o model.json
    robreg fit costs.csv -f 'cost ~ poly(age, 2) + region' --report fit.html
    robreg fit readings.parquet --by sensor --json
    """
    if report and report.suffix.lower() in FIGURE_SUFFIXES:
        raise UsageError(f"--report writes a web page, such as fit.html. For a picture, pass --figure {report}.")
    check_outputs([output, report, figure], [*data, given["input_law"]], as_json)
    check_figure(figure)
    spare_others(output, is_model)
    spare_others(report, is_page)
    stdout_taken = is_stdout(output) or is_stdout(report)
    typed = {name: value for name, value in given.items() if is_typed(context, name)}
    earlier = robreg.load(like) if like else None
    with progress_bar(quiet), model_and_table(data, earlier, **typed) as (model, table, options):
        picture = html = None
        if figure:
            save_figure(fit_figure(model, table, drawn_rows(model, table)), figure)
        if plot:
            picture = sketch(model, table, shutil.get_terminal_size().columns)
        if report:
            html = page(model, table, _least_squares(table, options), _with_bounds(model, table, options))
    if report and html:
        with replacing(report) as file:
            file.write(html.encode())
    if output:
        model.save(output)
    emit_model(model, as_json, quiet, stdout_taken)
    if picture:
        print(f"\n{picture}", file=sys.stderr if as_json or stdout_taken else sys.stdout)


def _with_bounds(model: Model, table: Table, options: Options) -> Model | None:
    """For the page's last section. A fit of its own, so that --report changes nothing printed or saved."""
    if model.by:
        return None
    try:
        return model if options.bounds else fit_table(table, replace(options, bounds=True))
    except RobregError:
        return None


def _least_squares(table: Table, options: Options) -> Model | None:
    """For the page to compare with: the same formula under ols, if that is another single fit and can be made."""
    if options.method == "ols" or split_names(options.by):
        return None
    same = {name: getattr(options, name) for name in (*COLUMN_OPTIONS, "confidence")}
    try:
        return fit_table(table, Options("ols", **same))
    except RobregError:
        return None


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
    with progress_bar(quiet):
        found = robreg.compare(data, methods, folds, **shared)
    failures = [f"{row['method']} failed. {row['reason']}" for row in found["methods"] if row["status"] == "failed"]
    emit(lambda: found, lambda: of_comparison(found), as_json, quiet, found["notes"], failures)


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
    check_outputs([output], [*models, *data], as_json)
    spare_others(output, is_model)
    spare_models(output, models)
    with progress_bar(quiet):
        model = robreg.aggregate(named_models(models), data, kind, method, **shared)
    if output:
        model.save(output)
    emit_model(model, as_json, quiet, is_stdout(output))
