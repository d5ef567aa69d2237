"""A model as one SELECT that adds its predictions to a table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import msgspec

from robreg.errors import UsageError
from robreg.features import Recoding, Variable
from robreg.features.bases import Levels
from robreg.features.featuremap import Factor, FeatureMap
from robreg.inference.prediction import INVERTIBLE, Logarithm
from robreg.model.encoder import Encoder
from robreg.model.fitted import NO_EVENTS, Fitted
from robreg.model.predictor import Predictor, Request, member_name
from robreg.reports.sql.inputs import Inputs
from robreg.reports.sql.syntax import ALIAS, double, first_of, guarded, identifier, number, total
from robreg.reports.sql.terms import EXP, term, variable
from robreg.tables import match_name
from robreg.tables.rows import Column
from robreg.types import Array

LARGEST_EXPONENT = 700  # of a double, about

# The fields that the query accounts for. A model that uses any other is refused.
TRANSLATED: dict[type, set[str]] = {
    Predictor: {"options", "roles", "inputs", "conventions", "by", "fits", "failures", "members", "notes"},
    Column: {"name", "kind", "optional", "missing_marks", "first_year"},
    Encoder: {"roles", "features", "centre", "y_centre", "mean_weight", "recoding", "noise"},
    FeatureMap: {"intercept", "terms", "absorbed"},
    Levels: {"x", "levels", "counts"},
    Recoding: {"numbers", "texts", "pooled"},
    Variable: {"source", "functions"},
}


def query(model: Predictor, table: str, request: Request, name: str = "prediction") -> str:
    """A dot in `table` parts a schema from its table. If that has a column `name`, the query fails."""
    parts = table.split(".")
    if not all(parts):
        raise UsageError(f"--table takes a name such as people or sales.people, not {table!r}.")
    if not name or match_name(name, [model.roles.target.column, *(column.name for column in model.inputs)]):
        raise UsageError(f"The new column cannot be named {name!r}. Choose another name with --name.")
    request.check(model.fits, aggregate=bool(model.members))
    if request.unseen == "average" and not all(each.roles.family.is_linear for each in (model, *model.members)):
        raise UsageError("Under a log link, SQL takes no --unseen average. Score it with `robreg predict`.")
    source = ".".join(map(identifier, parts))
    new = identifier(name)
    return (
        f"SELECT {ALIAS}.*, {double(_prediction(model, request))} AS {new}\n"
        f"FROM {source} AS {ALIAS}\n"
        "-- The name below is ambiguous if the table has the new column already. Then choose another with --name.\n"
        f"WHERE NOT EXISTS (SELECT {new} FROM {source} AS taken, (SELECT 1 AS {new}) AS added WHERE 1 = 0);\n"
    )


def _prediction(model: Predictor, request: Request) -> str:
    _refuse_untranslated(model)
    inputs = Inputs(model, averages_unseen=request.unseen == "average")
    of_members = Request(unseen=request.unseen)
    columns = {member_name(k): _prediction(member, of_members) for k, member in enumerate(model.members)}
    conditions: list[str] = []
    for column in model.inputs:
        if column.kind != "text":
            columns[column.name], own = inputs.quantity(column)
            conditions += own

    def of_fit(fit: Fitted) -> str:
        return _function(fit, columns, inputs, is_original=request.scale == "original")

    def of_groups(by: Sequence[str], fits: Sequence[Fitted]) -> str:
        """`fits` agree in any columns of their groups before `by`."""
        if not by:
            return of_fit(fits[0])
        by_label = defaultdict(list)
        for fit in fits:
            by_label[fit.group[-len(by)]].append(fit)
        return inputs.by_level(by[0], {level: of_groups(by[1:], some) for level, some in by_label.items()})

    return guarded(conditions, of_groups(model.by, model.fits))


def _refuse_untranslated(model: Predictor) -> None:
    parts: list[msgspec.Struct] = [model, *model.inputs]
    for fit in model.fits:
        features = fit.encoder.features
        if features.kernel:
            raise UsageError(
                "A kernel model cannot be written as SQL. Score it with `robreg predict`, "
                "or fit its curves with bs() or rff() in a formula."
            )
        parts += [fit.encoder, fit.encoder.recoding, features, *features.bases(), *features.variables()]
    for part in parts:
        for kind, translated in TRANSLATED.items():
            others = set(part.__struct_fields__) - translated if isinstance(part, kind) else ()
            for name in others:
                if getattr(part, name) not in (None, [], {}, ()):
                    raise UsageError(f"This model's '{name}' cannot be written as SQL. Score it with `robreg predict`.")


def _function(fit: Fitted, columns: Mapping[str, str], inputs: Inputs, is_original: bool) -> str:
    encoder = fit.encoder
    medians = {name: number(fill.median) for name, fill in encoder.recoding.numbers.items()}
    filled = {**columns, **{name: inputs.unless_gap(name, columns[name], median) for name, median in medians.items()}}
    quantities = {x: variable(x, filled) for x in encoder.features.variables()}
    values = {x: quantity.sql for x, quantity in quantities.items()}
    conditions = [condition for quantity in quantities.values() for condition in quantity.conditions]
    of_known_levels = partial(_linear, encoder, offset=0, values=values, inputs=replace(inputs, averages_unseen=False))
    is_zero = "FALSE" if fit.zero_slopes is None else f"{of_known_levels(fit.zero_slopes)} < {number(NO_EVENTS)}"
    if fit.null_slopes is not None:  # a new level makes this NULL, and is judged elsewhere
        conditions.append(f"COALESCE(ABS({of_known_levels(fit.null_slopes)}), 0) <= 1 OR {is_zero}")
    fitted = _linear(encoder, fit.slopes, encoder.y_centre, values, inputs)
    if fit.family.is_linear:
        return guarded(conditions, _untransformed(fit, fitted) if is_original else fitted)
    mean = guarded([f"{fitted} < {number(LARGEST_EXPONENT)}"], EXP.format(fitted))
    if fit.zero_slopes is not None:
        mean = first_of([(f"{is_zero} AND {fitted} IS NOT NULL", number(0))], mean)
    if encoder.roles.exposure:
        conditions.append(f"{columns[encoder.roles.exposure]} > 0")
        mean = f"{columns[encoder.roles.exposure]} * {mean}"
    return guarded(conditions, mean)


def _linear(encoder: Encoder, slopes: Array, offset: float, values: Mapping[Variable, str], inputs: Inputs) -> str:
    """offset + (φ − centre)·slopes, with any absorbed effects."""
    features = encoder.features
    start = int(features.intercept)
    parts = [number(offset + slopes[:start].sum() - encoder.centre @ slopes[: len(encoder.centre)])]
    absorbed = [[Factor(category, skip=0)] for category in features.absorbed]
    widths = [*map(len, features.term_names), *(len(category.levels) for category in features.absorbed)]
    for factors, width in zip([*features.terms, *absorbed], widths, strict=True):
        parts.append(term(factors, values, encoder.recoding, inputs, slopes[start : start + width]))
        start += width
    return total(parts, "\n  + ")


def _untransformed(fit: Fitted, fitted: str) -> str:
    """As `Request.answer` on the original scale."""
    if fit.smearing is None:
        return fitted
    transform = INVERTIBLE[fit.encoder.roles.target.transforms]
    is_quantile = fit.summary.tau is not msgspec.UNSET
    if isinstance(transform, Logarithm):
        exponent = f"({number(transform.unit)} * {fitted})"
        value = f"{number(1 if is_quantile else fit.smearing)} * {EXP.format(exponent)} - {number(transform.shift)}"
        return guarded([f"{exponent} < {number(LARGEST_EXPONENT)}"], value)
    return _positive_part(f"(POWER({_positive_part(fitted)}, 2) + {number(0 if is_quantile else fit.smearing)})")


def _positive_part(value: str) -> str:
    return f"(({value} + ABS({value})) / 2)"
