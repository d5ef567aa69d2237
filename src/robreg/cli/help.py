"""How --help lists a command's arguments and options."""

from typing import Any

from typer.core import TyperArgument

MOST_NEEDED = ("target", "features", "formula", "method", "link", "by", "cluster", "output", "as_json", "report")
OTHERS = "Also useful"
OF_THE_PAPERS = ("alpha", "bounds", "sigma", "input_law")
PAPERS = "The papers' own"


class PlainHelp:
    """Without Python's type names, and with the options of a fit in the order of need."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        command: Any = self
        for parameter in command.get_params(ctx):
            if isinstance(parameter, TyperArgument) or parameter.is_flag:
                vars(parameter)["display_type_rich"] = lambda ctx: None
        if command.name == "fit":
            command.params = _in_order_of_need(command.params)
        super().format_help(ctx, formatter)  # type: ignore[misc]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces: list[str] = super().collect_usage_pieces(ctx)  # type: ignore[misc]
        return [piece.removeprefix("{").partition("}")[0] for piece in pieces]


def _in_order_of_need(parameters: list[Any]) -> list[Any]:
    named = {parameter.name: parameter for parameter in parameters}
    first, last = ([named.pop(name) for name in names] for names in (MOST_NEEDED, OF_THE_PAPERS))
    for parameter in named.values():
        if not isinstance(parameter, TyperArgument):
            parameter.rich_help_panel = parameter.rich_help_panel or OTHERS
    for some, panel in ((first, None), (last, PAPERS)):
        for parameter in some:
            parameter.rich_help_panel = panel
    return [*first, *named.values(), *last]
