import robreg
from robreg.cli.options import Json, ModelFile, Quiet
from robreg.cli.output import emit_model


def show(model: ModelFile, as_json: Json = False, quiet: Quiet = False) -> None:
    """Print a saved model as fit did.

    \b
    robreg show model.json
    """
    emit_model(robreg.load(model), as_json, quiet)
