"""`robreg.aggregate`: a regression of held-out responses on the predictions of other models."""

from dataclasses import replace
from typing import Any

import numpy as np

from robreg.errors import DataError, UsageError
from robreg.evaluation import inputs_of, labelled_rows, opened_for, roles_in
from robreg.features import Variable
from robreg.features.formula import Call, Formula
from robreg.fitting.result import fit_rows
from robreg.fitting.selection import Selection
from robreg.model.fitted import Fitted
from robreg.model.model import Model, Models, by_name
from robreg.model.predictor import add_predictions, member_name
from robreg.options import AGGREGATING_METHODS, DEFAULT_METHOD, Options
from robreg.stores import Store
from robreg.tables import Conventions
from robreg.tables.rows import Rows
from robreg.types import Array
from robreg.wording import listing

KINDS = ("select", "convex", "linear")


def aggregate(
    models: Models,
    data: Any,
    kind: str = "convex",
    method: str = DEFAULT_METHOD,
    keep_all: bool = False,
    seed: int = 0,
    **reading: Any,
) -> Model:
    """The best single model, convex combination or linear combination of `models`, on rows that none was fitted on.

    A mapping's keys name the models.
    """
    options = Options(method=method, keep_all=keep_all, seed=seed)
    named = by_name(models, member_name)
    members = list(named.values())
    if kind not in KINDS or options.method not in AGGREGATING_METHODS:
        raise UsageError(
            f"aggregate takes models, a --kind among {listing(KINDS)} and a -m among {listing(AGGREGATING_METHODS)}."
        )
    targets = list(dict.fromkeys(model.roles.target for model in members))
    if len(targets) > 1:
        raise DataError(f"The models predict different targets: {listing(target.name for target in targets)}.")
    names = [member_name(k) for k in range(len(members))]
    inputs = inputs_of(members)
    formula = Formula(targets[0], [(Call("", (Variable(name),)),) for name in names], intercept=False)

    with opened_for(members, data, reading) as table:
        roles = roles_in(table, members[0].roles)
        store = labelled_rows(table, inputs, roles).derive(lambda rows: [add_predictions(rows, members)])

        def fitted(*constraints: str) -> Fitted:
            plan = replace(options, constraint=constraints)
            return fit_rows(store, table.height, Selection(formula, roles, [], inputs, []), plan)

        fit = fitted("simplex") if kind == "convex" else fitted()
        if kind == "select":
            fit = fitted("simplex", f"{names[_nearest(store, fit, names)]}>=1")
    estimates = {coefficient.term: coefficient.estimate for coefficient in fit.summary.coefficients}
    fit.summary.weights = [estimates.get(name, 0.0) for name in names]
    fit.summary.active_constraints = []
    renamed = dict(zip(names, named, strict=True))
    for coefficient in fit.summary.coefficients:
        coefficient.term = renamed[coefficient.term]
    return Model(
        options=options.given(),
        roles=roles,
        inputs=inputs,
        conventions=Conventions.shared([member.conventions for member in members]),
        by=[],
        fits=[fit],
        failures=[],
        members=[*members],
        notes=[],
    )


def _nearest(store: Store[Rows], linear: Fitted, names: list[str]) -> int:
    """A model's risk is that of the best linear combination, plus its squared distance from it."""

    def distances(rows: Rows) -> Array:
        total = np.zeros(len(names))
        for at, block in linear.blocks(rows):
            predictions = np.array([rows.numbers[name][at] for name in names])
            gaps = block.scaled(predictions - block.x.times(linear.slopes))
            total += np.square(gaps) @ (block.counts * linear.rule.keeps(block))
        return total

    return int(store.reduce(distances).argmin())
