"""The commands, and the rules that hold for the options of all."""

from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from robreg import __version__
from robreg.cli import examine, fit, predict
from robreg.cli.help import PlainHelp
from robreg.errors import UsageError


class _Commands(PlainHelp, TyperGroup):
    pass


class _Command(PlainHelp, TyperCommand):
    """Refuses a second value for an option that takes one, where typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            takes_one = isinstance(option, TyperOption) and not option.multiple and not option.is_flag
            if takes_one and count > 1 and not ctx.resilient_parsing:
                raise UsageError(f"{' or '.join(option.opts)} takes one value, but was given {count} times.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
EXAMINING = (examine.score, examine.outliers, examine.show, examine.test, examine.effects, examine.influence)
for command in (fit.fit, predict.predict, predict.total, *EXAMINING, fit.compare, fit.aggregate):
    app.command(cls=_Command, no_args_is_help=True)(command)


@app.callback(invoke_without_command=True)
def _robreg(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Linear regression that survives bad rows and keeps the mean of skewed data.

    \b
    robreg fit costs.csv -y cost -o model.json
    robreg predict model.json new.csv --interval 0.9 > scored.csv
    """
    if version:
        print(f"robreg {__version__}")
