import sys
from pathlib import Path
from typing import Annotated

import typer

import robreg
from robreg.cli.options import Json, NewColumn, Quiet, Scale, Unseen, option
from robreg.cli.output import emit_model, emit_models
from robreg.errors import UsageError
from robreg.wording import printable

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
