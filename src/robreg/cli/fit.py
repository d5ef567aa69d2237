import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from robreg.cli.options import Data, Json, Quiet, SaveModel, fit_options, option, reading_options, resource_options
from robreg.cli.output import emit_model, progress_bar
from robreg.errors import RobregError
from robreg.options import COLUMN_OPTIONS, Options, split_names

if TYPE_CHECKING:
    from robreg.model.model import Model
    from robreg.stores.loading import Table


@fit_options()
@reading_options
@resource_options
def fit(
    data: Data,
    *,
    output: SaveModel = None,
    as_json: Json = False,
    plot: Annotated[bool, option("--plot", help="Draw the fit in the terminal.")] = False,
    report: Annotated[
        Path | None, option("--report", help="Write a web page about the fit.", metavar="FILE.html")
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
    from robreg.cli.destinations import check_outputs, is_model, is_page, is_stdout, spare_others
    from robreg.fitting.fit import fitting

    check_outputs([output, report], [*data, given["input_law"]], as_json)
    spare_others(output, is_model)
    spare_others(report, is_page)
    stdout_taken = is_stdout(output) or is_stdout(report)
    with progress_bar(quiet), fitting(data, **given) as (model, table, options):
        picture = html = None
        if plot:
            from robreg.reports.sketch import sketch

            picture = sketch(model, table, shutil.get_terminal_size().columns)
        if report:
            from robreg.reports.page import page

            html = page(model, table, _least_squares(table, options), _with_bounds(model, table, options))
    if report and html:
        from robreg.tables.writing import replacing

        with replacing(report) as file:
            file.write(html.encode())
    if output:
        model.save(output)
    emit_model(model, as_json, quiet, stdout_taken)
    if picture:
        print(f"\n{picture}", file=sys.stderr if as_json or stdout_taken else sys.stdout)


def _with_bounds(model: Model, table: Table, options: Options) -> Model | None:
    """For the page's last section. A fit of its own, so that --report changes nothing printed or saved."""
    from robreg.fitting.fit import fit_table

    if model.by:
        return None
    try:
        return model if options.bounds else fit_table(table, replace(options, bounds=True))
    except RobregError:
        return None


def _least_squares(table: Table, options: Options) -> Model | None:
    """For the page to compare with: the same formula under ols, if that is another single fit and can be made."""
    from robreg.fitting.fit import fit_table

    if options.method == "ols" or split_names(options.by):
        return None
    same = {name: getattr(options, name) for name in (*COLUMN_OPTIONS, "confidence")}
    try:
        return fit_table(table, Options("ols", **same))
    except RobregError:
        return None
