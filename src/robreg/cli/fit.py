import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

from robreg.cli.options import (
    Data,
    Json,
    KeepAll,
    Quiet,
    SaveModel,
    Seed,
    column_options,
    option,
    reading_options,
    resource_options,
)
from robreg.cli.output import emit_model, progress_bar

METHODS = ("truncated", "ols", "ridge", "lasso", "huber", "mm", "lts", "quantile", "projection", "kernel-ridge")
TUNING, INFERENCE = "Tuning", "Standard errors and bounds"


def _methods(incomplete: str) -> list[str]:
    return [method for method in METHODS if method.startswith(incomplete)]


@resource_options
@reading_options
@column_options
def fit(
    data: Data,
    method: Annotated[
        str,
        option(
            "-m", "--method", help=f"{', '.join(METHODS)}. Default: truncated.", metavar="NAME", autocompletion=_methods
        ),
    ] = "truncated",
    output: SaveModel = None,
    by: Annotated[
        list[str] | None, option("--by", help="One fit for each value of these columns.", metavar="COLS")
    ] = None,
    keep_all: KeepAll = False,
    as_json: Json = False,
    plot: Annotated[bool, option("--plot", help="Draw the fit in the terminal.")] = False,
    report: Annotated[
        Path | None, option("--report", help="Write a web page about the fit.", metavar="FILE.html")
    ] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
    lam: Annotated[
        str | None,
        option(
            "--lambda",
            help="The penalty. Default: auto for ridge, lasso and kernel-ridge, else 0.",
            metavar="X|auto",
            panel=TUNING,
        ),
    ] = None,
    penalty: Annotated[
        str | None,
        option("--penalty", help="For truncated, huber and quantile. Default: l2.", metavar="l2|l1", panel=TUNING),
    ] = None,
    no_standardize: Annotated[
        bool, option("--no-standardize", help="Penalise the raw coefficients.", panel=TUNING)
    ] = False,
    constraint: Annotated[
        list[str] | None,
        option(
            "--constraint",
            help="nonneg, simplex, 'l2<=R', 'l1<=R', 'sup<=H', 'TERM>=a' or 'TERM<=b'. Repeatable.",
            metavar="TEXT",
            panel=TUNING,
        ),
    ] = None,
    alpha: Annotated[
        float | None,
        option("--alpha", help="truncated: play the paper's plain game at this α.", metavar="X", panel=TUNING),
    ] = None,
    tau: Annotated[
        float | None, option("--tau", help="quantile: the level. Default: 0.5.", metavar="X", panel=TUNING)
    ] = None,
    kernel: Annotated[
        str | None,
        option("--kernel", help="kernel-ridge: rbf (default), matern or polynomial.", metavar="NAME", panel=TUNING),
    ] = None,
    bandwidth: Annotated[
        float | None, option("--bandwidth", help="kernel-ridge. Default: cross-validated.", metavar="X", panel=TUNING)
    ] = None,
    degree: Annotated[
        int | None, option("--degree", help="Of the polynomial kernel. Default: 3.", metavar="N", panel=TUNING)
    ] = None,
    input_law: Annotated[
        str | None,
        option(
            "--input-law", help="projection: unlabelled rows from the law of the inputs.", metavar="FILE", panel=TUNING
        ),
    ] = None,
    se: Annotated[
        str | None, option("--se", help="robust (default), classical, hc1 or hc3.", metavar="KIND", panel=INFERENCE)
    ] = None,
    confidence: Annotated[
        float, option("--confidence", help="Of intervals and bounds. Default: 0.95.", metavar="X", panel=INFERENCE)
    ] = 0.95,
    bounds: Annotated[
        bool, option("--bounds", help="Add every bound and constant of the papers.", panel=INFERENCE)
    ] = False,
    sigma: Annotated[
        float | None,
        option("--sigma", help="A known bound on the noise's standard deviation.", metavar="X", panel=INFERENCE),
    ] = None,
    **shared: Any,
) -> None:
    """Fit a model and print it.

    \b
    robreg fit costs.csv
    robreg fit costs.csv -y cost -x age,region -o model.json
    robreg fit costs.csv -f 'cost ~ poly(age, 2) + region' --report fit.html
    robreg fit readings.parquet --by sensor --json
    """
    given = dict(locals())
    from robreg.cli.destinations import check_outputs, is_model, is_page, is_stdout, spare_tables
    from robreg.fitting.fit import fitting

    check_outputs([output, report], [*data, input_law], as_json)
    spare_tables(output, data, is_model)
    spare_tables(report, data, is_page)
    stdout_taken = is_stdout(output) or is_stdout(report)
    options = {
        name: given[name]
        for name in given.keys() - {"data", "output", "as_json", "plot", "report", "quiet", "bounds", "shared"}
    }
    with (
        progress_bar(quiet),
        fitting(data, **options, **shared, bounds=bounds or bool(report and not by)) as (model, table, settled),
    ):
        picture = html = None
        if plot:
            from robreg.reports.sketch import sketch

            picture = sketch(model, table, shutil.get_terminal_size().columns)
        if report:
            from robreg.reports.page import page

            html = page(model, table, settled)
    if report and html:
        from robreg.tables.writing import replacing

        with replacing(report) as file:
            file.write(html.encode())
    if output:
        model.save(output)
    emit_model(model, as_json, quiet, stdout_taken)
    if picture:
        print(f"\n{picture}", file=sys.stderr if as_json or stdout_taken else sys.stdout)
