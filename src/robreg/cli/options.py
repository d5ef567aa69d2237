"""The arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

F = TypeVar("F", bound=Callable[..., None])


def option(*names: str, help: str, metavar: str = " ", panel: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False, **more)


Data = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA...", help="CSV, TSV, Parquet, Arrow, JSON Lines or xlsx files, folders, or - for stdin."
    ),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model that -o saved.")]
Json = Annotated[bool, option("--json", help="Print one JSON document.")]
Quiet = Annotated[bool, option("-q", "--quiet", help="No notes, warnings or progress on stderr.")]
SaveModel = Annotated[Path | None, option("-o", "--output", help="Save the model here; - is stdout.", metavar="FILE")]
Seed = Annotated[int, option("--seed", help="Of samples, folds and random starts. Default: 0.", metavar="N")]
KeepAll = Annotated[bool, option("--keep-all", help="truncated: every row is genuine, so set none aside.")]


def _columns(
    target: Annotated[
        str | None,
        option("-y", "--target", help="The response. Default: y, target, or the last numeric column.", metavar="COL"),
    ] = None,
    features: Annotated[
        list[str] | None,
        option("-x", "--features", help="Comma-separated. Default: all the other columns.", metavar="COLS"),
    ] = None,
    exclude: Annotated[list[str] | None, option("--exclude", help="Columns to leave out.", metavar="COLS")] = None,
    formula: Annotated[
        str | None,
        option("-f", "--formula", help="Such as 'y ~ a + log(b) + poly(c, 3) + cat(zip) + a:b'.", metavar="TEXT"),
    ] = None,
    no_intercept: Annotated[bool, option("--no-intercept", help="Fit through the origin.")] = False,
    weights: Annotated[str | None, option("--weights", help="A column of inverse variances.", metavar="COL")] = None,
    counts: Annotated[str | None, option("--counts", help="A column of repeat counts.", metavar="COL")] = None,
    cluster: Annotated[
        str | None, option("--cluster", help="Rows that share this column are not independent.", metavar="COL")
    ] = None,
) -> None:
    """Columns"""


def _reading(
    separator: Annotated[
        str | None, option("--separator", "--sep", help="One character, or tab. Default: detected.", metavar="CHAR")
    ] = None,
    decimal: Annotated[
        str | None, option("--decimal", help="The decimal mark, . or , Default: detected.", metavar="CHAR")
    ] = None,
    encoding: Annotated[
        str | None, option("--encoding", help="Such as cp1252 or utf-16. Default: UTF-8.", metavar="NAME")
    ] = None,
    skip_rows: Annotated[
        int | None, option("--skip-rows", help="Lines above the header. Default: detected.", metavar="N")
    ] = None,
    no_header: Annotated[bool, option("--no-header", help="Name the columns column1, column2, ...")] = False,
    sheet: Annotated[str | None, option("--sheet", help="Of a workbook. Default: the first.", metavar="NAME")] = None,
    na: Annotated[
        list[str] | None, option("--na", help="One more value that means missing. Repeatable.", metavar="VALUE")
    ] = None,
    dash_zero: Annotated[bool, option("--dash-zero", help="A lone - means zero, as in accounts.")] = False,
    date_order: Annotated[
        str | None, option("--date-order", help="For dates like 01/02/2024.", metavar="dmy|mdy")
    ] = None,
) -> None:
    """Reading"""


def _resources(
    memory_limit: Annotated[
        str | None, option("--memory-limit", help="Such as 500MB. Default: 60% of the free memory.", metavar="SIZE")
    ] = None,
    scheduler: Annotated[
        str | None, option("--scheduler", help="A Dask scheduler, or local.", metavar="ADDRESS")
    ] = None,
) -> None:
    """Large tables"""


def _taking(group: Callable[..., None]) -> Callable[[F], F]:
    """Gives a command the options of `group`, in a help panel named by its docstring. They arrive as keywords."""
    added = [p.replace(kind=p.KEYWORD_ONLY) for p in inspect.signature(group).parameters.values()]
    for parameter in added:
        parameter.annotation.__metadata__[0].rich_help_panel = group.__doc__

    def decorate(command: F) -> F:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ |= group.__annotations__
        return command

    return decorate


column_options = _taking(_columns)
reading_options = _taking(_reading)
resource_options = _taking(_resources)
