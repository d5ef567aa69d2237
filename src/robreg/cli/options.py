"""The arguments and options that several commands share."""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, get_annotations, signature
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from robreg.options import Names, Option, Options


def option(*names: str, help: str, metavar: str = " ", panel: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False, **more)


def is_typed(context: typer.Context, name: str) -> bool:
    """Whether the user gave this option, even if with its default value."""
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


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
FigureFile = Annotated[Path | None, option("--figure", help="Save the main figure: png, svg or pdf.", metavar="FILE")]
NewColumn = Annotated[str, option("--name", help="Of the new column. Default: prediction.", metavar="COL")]
Scale = Annotated[
    str, option("--scale", help="original: undo the target's log or sqrt, and keep its mean.", metavar="NAME")
]
Unseen = Annotated[
    str, option("--unseen", help="average: a new level gets the training rows' average effect.", metavar="NAME")
]


class _Reading:
    """As in `tables.chunk.Reading`, which checks them and has the defaults, but is slow to import."""

    separator: Annotated[
        str | None, Option("--separator --sep", "CHAR", "One character, or tab. Default: detected.")
    ] = None
    decimal: Annotated[str | None, Option("--decimal", "CHAR", "The decimal mark, . or , Default: detected.")] = None
    encoding: Annotated[str | None, Option("--encoding", "NAME", "Such as cp1252 or utf-16. Default: UTF-8.")] = None
    skip_rows: Annotated[int | None, Option("--skip-rows", "N", "Lines above the header. Default: detected.")] = None
    header: Annotated[bool, Option("--no-header", help="Name the columns column1, column2, ...")] = True
    header_rows: Annotated[
        int | None, Option("--header-rows", "N", "Of a text file: the names, and units under them. Default: detected.")
    ] = None
    footer_rows: Annotated[
        int | None, Option("--footer-rows", "N", "Last lines that are notes or totals. Default: detected.")
    ] = None
    sheet: Annotated[str | None, Option("--sheet", "NAME", "Of a workbook. Default: the first visible one.")] = None
    na: Annotated[Names, Option("--na", "VALUE", "One more value that means missing. Repeatable.")] = None
    dash_zero: Annotated[bool, Option("--dash-zero", help="A lone - means zero, as in accounts.")] = False
    strip_flags: Annotated[bool, Option("--strip-flags", help="Read 125 b as 125, and : c as missing.")] = False
    date_order: Annotated[str | None, Option("--date-order", "dmy|mdy", "For dates like 01/02/2024.")] = None
    first_year: Annotated[int | None, Option("--first-year", "YEAR", "The earliest that two digits stand for.")] = None


class _Resources:
    """Likewise for `stores.loading.Resources`."""

    memory_limit: Annotated[
        str | None, Option("--memory-limit", "SIZE", "Such as 500MB. Default: 60% of the free memory.")
    ] = None
    scheduler: Annotated[str | None, Option("--scheduler", "ADDRESS", "A Dask scheduler, or local.")] = None


def _parameter(group: type, name: str, panel: str | None) -> Parameter:
    """What typer needs to offer the option that `group` declares under this name."""
    kind, declared = get_args(get_annotations(group)[name])
    default = getattr(group, name)
    if kind == Names:
        kind = list[str] | None
    if default is True:  # its flag turns it off
        name = f"no_{name}"
        default = False

    def complete(incomplete: str) -> list[str]:
        return [choice for choice in declared.choices if choice.startswith(incomplete)]

    offered = option(
        *declared.flags.split(),
        help=declared.help if default is None or kind is bool else f"{declared.help} Default: {default}.",
        metavar=declared.metavar,
        panel=declared.panel or panel,
        autocompletion=complete if declared.choices else None,
    )
    annotation = Annotated[declared.parsed_as or kind, offered]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _taking[F: Callable[..., None]](
    group: type, names: Sequence[str] = (), panel: str | None = None
) -> Callable[[F], F]:
    """Gives a command the options that `group` declares, or the named ones. They arrive in its ** keywords."""
    added = [_parameter(group, name, panel) for name in names or get_annotations(group)]

    def decorate(command: F) -> F:
        own = signature(command).parameters.values()
        # --help lists the added options where the command has a *.
        before = [parameter for parameter in own if parameter.kind == Parameter.POSITIONAL_OR_KEYWORD]
        after = [parameter for parameter in own if parameter.kind == Parameter.KEYWORD_ONLY]
        command.__signature__ = Signature([*before, *added, *after])  # type: ignore[attr-defined]
        command.__annotations__ |= {parameter.name: parameter.annotation for parameter in added}
        return command

    return decorate


def fit_options[F: Callable[..., None]](*names: str) -> Callable[[F], F]:
    """All of them, unless some are named."""
    return _taking(Options, names)


reading_options = _taking(_Reading, panel="Reading")
resource_options = _taking(_Resources, panel="Large tables")
