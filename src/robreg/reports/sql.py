"""A model as one SELECT that adds its predictions to a table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from robreg.errors import UsageError
from robreg.features.bases import Levels
from robreg.features.featuremap import Factor, FeatureMap
from robreg.features.recoding import Recoding
from robreg.features.variable import Variable
from robreg.model.encoder import Encoder
from robreg.model.fitted import Fitted
from robreg.model.predictor import Predictor, member_name
from robreg.reports.sql_syntax import ALIAS, by_level, guarded, identifier, label, number, total
from robreg.reports.sql_terms import Marks, term
from robreg.reports.sql_variables import days, numeric, unless_gap, variable
from robreg.tables.rows import Column

# The fields that the query accounts for. A model that uses any other is refused.
TRANSLATED: dict[type, set[str]] = {
    Predictor: {"options", "roles", "inputs", "conventions", "by", "fits", "failures", "members", "notes"},
    Column: {"name", "kind", "optional", "missing_marks", "first_year"},
    Encoder: {"roles", "features", "centre", "y_centre", "mean_weight", "recoding"},
    FeatureMap: {"intercept", "terms", "absorbed"},
    Levels: {"x", "levels", "counts"},
    Recoding: {"numbers", "texts", "pooled"},
    Variable: {"source", "functions"},
}


def query(model: Predictor, table: str) -> str:
    """A dot in `table` parts a schema from its table."""
    parts = table.split(".")
    if not all(parts):
        raise UsageError(f"--table takes a name such as people or sales.people, not {table!r}.")
    source = ".".join(map(identifier, parts))
    return f"SELECT {ALIAS}.*, {_prediction(model)} AS prediction\nFROM {source} AS {ALIAS};\n"


def _prediction(model: Predictor) -> str:
    _refuse_untranslated(model)
    columns = {member_name(k): _prediction(member) for k, member in enumerate(model.members)}
    conditions: list[str] = []
    for column in model.inputs:
        if column.kind in ("number", "time"):
            quantity = numeric(column.name) if column.kind == "number" else days(column.name)
            columns[column.name] = quantity.sql
            conditions += [
                unless_gap(column.name, condition, at_gap="TRUE") if column.optional else condition
                for condition in quantity.conditions
            ]
        elif not column.optional:
            conditions.append(f"{label(column.name)} <> ''")
    marks = {column.name: column.missing_marks for column in model.inputs}
    return guarded(conditions, _by_group(model.by, model.fits, columns, marks))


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


def _by_group(by: Sequence[str], fits: Sequence[Fitted], columns: Mapping[str, str], marks: Marks) -> str:
    """`fits` agree in any columns of their groups before `by`."""
    if not by:
        return _function(fits[0], columns, marks)
    by_label = defaultdict(list)
    for fit in fits:
        by_label[fit.group[-len(by)]].append(fit)
    return by_level(by[0], {level: _by_group(by[1:], some, columns, marks) for level, some in by_label.items()})


def _function(fit: Fitted, columns: Mapping[str, str], marks: Marks) -> str:
    encoder = fit.encoder
    features = encoder.features
    medians = {name: number(fill.median) for name, fill in encoder.recoding.numbers.items()}
    filled = {name: unless_gap(name, sql, medians[name]) if name in medians else sql for name, sql in columns.items()}
    quantities = {x: variable(x, filled) for x in features.variables()}
    values = {x: quantity.sql for x, quantity in quantities.items()}
    start = int(features.intercept)
    constant = encoder.y_centre + fit.slopes[:start].sum() - encoder.centre @ fit.slopes[: len(encoder.centre)]
    parts = [number(constant)]
    absorbed = [[Factor(category, skip=0)] for category in features.absorbed]
    widths = [*map(len, features.term_names), *(len(category.levels) for category in features.absorbed)]
    for factors, width in zip([*features.terms, *absorbed], widths, strict=True):
        parts.append(term(factors, values, encoder.recoding, marks, fit.slopes[start : start + width]))
        start += width
    conditions = (condition for quantity in quantities.values() for condition in quantity.conditions)
    return guarded(conditions, total(parts, "\n  + "))
