"""--like: a saved model's options, for a fit of other rows; and how the coefficients changed."""

from collections.abc import Mapping
from math import hypot
from typing import Any

from robreg.errors import DataError, UsageError
from robreg.model.model import Model
from robreg.model.summary import Change, Coefficient
from robreg.numerics.scales import gaussian_quantile
from robreg.options import DEFAULT_METHOD, methods_taking

# The saved options that a new value of one replaces too.
REPLACED = {"formula": ("target", "features", "exclude"), "se": ("cluster", "lags"), "cluster": ("se", "lags")}


def options_like(model: Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those `given` have the last word. Columns that the model took by default are named, so that no other joins."""
    if not isinstance(model, Model):
        raise UsageError("like takes a model, from robreg.fit or robreg.load.")
    if model.members:
        raise UsageError("An aggregate cannot be fitted again. Refit its models, and aggregate those.")
    if model.options is None:
        raise DataError("This model was saved by robreg 0.1, which kept no options. Fit it again.")
    given = {name: value for name, value in given.items() if value is not None}
    saved = dict(model.options)
    if "formula" in saved and "formula" not in given and (named := given.keys() & REPLACED["formula"]):
        if not named >= {"target", "features"}:
            raise UsageError(
                f"The model of --like has the formula '{saved['formula']}'. Replace it with -f, or -y and -x."
            )
        del saved["formula"]
    if "formula" not in saved:
        saved = {"target": model.roles.target.column, "features": _features(model)} | saved
    method = given.get("method", saved.get("method", DEFAULT_METHOD))

    replaced = {other for name in given for other in REPLACED.get(name, ())}
    if given.get("link") == "identity":
        replaced.add("exposure")

    def still_applies(name: str) -> bool:
        return method in (methods_taking(name) or [method]) and name not in replaced

    return {name: value for name, value in saved.items() if still_applies(name)} | given


def _features(model: Model) -> list[str]:
    absorbed = [category.x.column for category in model.fits[0].encoder.features.absorbed]
    others = {*model.by, *absorbed, model.roles.exposure}
    return [column.name for column in model.inputs if column.name not in others]


def record_changes(model: Model, earlier: Model) -> None:
    """None if the coefficients are of different things: another target, link or reference level."""
    if (model.roles.target, model.roles.link) != (earlier.roles.target, earlier.roles.link):
        return
    for fit in model.fits:
        if not (old := earlier.by_group.get(fit.group)):
            continue
        summary, references = fit.summary, old.summary.reference_levels
        if changed := [
            name for name, level in summary.reference_levels.items() if references.get(name, level) != level
        ]:
            summary.notes.append(
                f"The reference level of {changed[0]} was {references[changed[0]]}, and is now "
                f"{summary.reference_levels[changed[0]]}, so the coefficients are not compared."
            )
            continue
        before = {each.term: each for each in old.summary.coefficients}
        z = gaussian_quantile((1 + summary.bounds.confidence) / 2)
        summary.changes = [_change(before[each.term], each, z) for each in summary.coefficients if each.term in before]


def _change(old: Coefficient, new: Coefficient, z: float) -> Change:
    error = hypot(old.std_error, new.std_error) if old.std_error and new.std_error else None
    moved = None if error is None else bool(abs(new.estimate - old.estimate) > z * error)
    return Change(new.term, old.estimate, new.estimate, error, moved)
