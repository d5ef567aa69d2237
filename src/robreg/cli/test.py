from typing import Annotated

import typer

import robreg
from robreg.cli.options import Json, ModelFile, Quiet
from robreg.cli.output import emit

Hypotheses = Annotated[
    list[str], typer.Argument(help="A variable, a term or a linear equation. Commas join several into one test.")
]


def test(model: ModelFile, hypotheses: Hypotheses, as_json: Json = False, quiet: Quiet = False) -> None:
    """Test whether a variable or term matters, or an equation in the coefficients holds.

    \b
    robreg test model.json region age:region
    robreg test model.json '2*age - hours = 0.1' 'region=west = region=south'
    """
    from robreg.reports.hypotheses import of_tests

    found = robreg.test(robreg.load(model), *hypotheses)
    emit(lambda: found, lambda: of_tests(found), as_json, quiet, found["notes"], found["warnings"])
