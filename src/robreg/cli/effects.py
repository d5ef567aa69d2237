import shutil
import sys
from typing import Annotated, Any

import robreg
from robreg.cli.options import Data, Json, ModelFile, Quiet, option, reading_options, resource_options
from robreg.cli.output import emit, progress_bar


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
    from robreg.reports.effects import of_effects

    with progress_bar(quiet):
        found = robreg.effects(robreg.load(model), data, curves=plot, **shared)
    emit(lambda: found, lambda: of_effects(found), as_json, quiet, notes=found["notes"])
    if plot:
        from robreg.reports.sketch import sketch_curve

        for curve in found["curves"]:
            picture = sketch_curve(curve, found["target"], shutil.get_terminal_size().columns)
            print(f"\n{picture}", file=sys.stderr if as_json else sys.stdout)
