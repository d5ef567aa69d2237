"""Which columns a fit uses, and as what."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, cast

from msgspec import structs

from robreg.errors import DataError, UsageError
from robreg.features import Variable
from robreg.features.expression import words_in
from robreg.features.featuremap import refuse_if_too_wide
from robreg.features.formula import Call, Formula, categorical_in, names_in, parse
from robreg.fitting.defaults import guessed_target, is_row_counter, likeliest_clock, named_target, sparse_columns
from robreg.model.encoder import Roles
from robreg.options import Names, Options, methods_taking, split_names
from robreg.stores.loading import Table
from robreg.tables import Purpose, folded, match_name, refuse_repeats
from robreg.tables.cells import may_tell_time
from robreg.tables.evidence import are_all_seasons, code_among, form_of, is_identifier, missing_labels
from robreg.tables.rows import NA_MARKS, Column
from robreg.wording import listing

UNUSABLE = {"empty": "empty", "other": "neither numbers, dates nor text"}
FORMS = {
    "abbreviated": "K, M and B are read as thousands, millions and billions",
    "clock": "a duration such as 01:39:18 is read in seconds",
}
ARITHMETIC = re.compile(r"[-+*/^(]")
MOST_ABSORBED = 3
MOST_CLUSTERINGS = 2


@dataclass(frozen=True)
class Selection:
    formula: Formula
    roles: Roles
    by: list[str]
    inputs: list[Column]  # the features' columns and those of `by`
    notes: list[str]
    time: Column | None = None  # that of --time
    clock: list[Column] = field(default_factory=list)  # those that order the rows in time, used or not
    memory_limit: float | None = None  # the user's, for a fit that cannot stream
    fits_noise: bool = False  # --weights auto

    @property
    def columns(self) -> list[Column]:
        return list(dict.fromkeys([*self.inputs, *role_columns(self.roles), *filter(None, [self.time])]))


def role_columns(roles: Roles) -> list[Column]:
    names = roles.target.column, *roles.weight_columns, roles.counts
    numbers = [Column(name, "number") for name in names if name is not None]
    return numbers + [Column(name, "key") for name in roles.clusters]


def purpose_of(options: Options) -> Purpose:
    """What can be told from the options alone about the columns to read."""
    labels = [
        *_possible_names(options.by),
        *_possible_names(options.absorb),
        *_possible_names(options.cluster),
        *categorical_in(options.formula or ""),
    ]
    used = names_in(options.formula) if options.formula is not None else None
    if options.formula is not None and used is not None:
        refuse_if_too_wide(parse(options.formula, str, lambda _: []))
    if options.features and options.target:
        used = [*_possible_names(options.features), options.target]
    if used is not None:
        used += [*labels, *(name for name in (options.weights, options.counts, options.time, options.exposure) if name)]
        used += words_in(options.weights or "")
    return Purpose(
        columns=None if used is None else frozenset(map(folded, used)),
        beside=may_tell_time if options.chooses_errors else None,
        text=frozenset(map(folded, labels)),
    )


def _possible_names(names: Names) -> list[str]:
    """Until the header is known, a comma may part two names or belong to one."""
    whole = [names] if isinstance(names, str) else [str(name) for name in names or ()]
    return [*whole, *split_names(names)]


def select(table: Table, options: Options) -> Selection:
    def resolved(names: Names) -> list[str]:
        return list(dict.fromkeys(map(table.resolve, split_names(names, table.header))))

    counts, time, exposure = (name and table.resolve(name) for name in (options.counts, options.time, options.exposure))
    fits_noise = _fits_noise(table, options)
    weights = _weights(table, options.weights) if options.weights and not fits_noise else None
    clusters = resolved(options.cluster)
    if len(clusters) > MOST_CLUSTERINGS:
        raise UsageError(f"--cluster takes at most {MOST_CLUSTERINGS} columns.")
    by = resolved(options.by)
    features = resolved(options.features)
    notes = list(table.notes)
    excluded = resolved(options.exclude)
    absorbed = resolved(options.absorb)
    if len(absorbed) > MOST_ABSORBED:
        raise UsageError(f"--absorb takes at most {MOST_ABSORBED} columns.")
    reserved = {weights, counts, exposure, *clusters, *by, *absorbed, *excluded}

    def others(target: str) -> list[str]:
        names = list(_usable(table, [name for name in table.header if name not in reserved and name != target], notes))
        has_numbers = table.evidence[target].kind == "number"
        sparse = sparse_columns(table, target, names) if has_numbers and options.missing != "impute" else []
        if sparse:
            notes.append(
                f"Left out for gaps that would cost most of the rows: {listing(sparse)}. --missing impute keeps them."
            )
        if both := [name for name in Variable(weights or "").columns if name in names and len(names) > 1]:
            notes.append(
                f"The weights use {listing(both)}, which is a feature too. --exclude leaves it to the weights."
            )
        return [name for name in names if name not in sparse]

    if options.formula is not None:
        formula = parse(options.formula, table.resolve, others)
        refuse_if_too_wide(formula)
    else:
        taken = {*reserved, *features}
        candidates = [name for name in table.header if name not in taken]
        named = options.target
        target = table.resolve(named) if named is not None else _default_target(table, candidates, notes)
        features = [name for name in features if name not in excluded] or others(target)
        if not (features or exposure):
            raise DataError(f"There is no column to predict {target} from. {' '.join(notes)}".strip())
        formula = Formula(Variable(target), [(Call("", (Variable(name),)),) for name in features])
    intercept = bool(absorbed) or (formula.intercept and options.intercept)
    formula = replace(formula, intercept=intercept, absorbed=tuple(absorbed), exposure=exposure)
    if options.link == "log" and formula.target.transforms:
        raise UsageError(f"--link log takes the target as it is: write {formula.target.column} before the ~.")
    if not formula.terms and not formula.intercept:
        raise UsageError("The formula has no terms.")

    inputs = list(dict.fromkeys([*_inputs(table, formula), *(Column(name, "text") for name in (*absorbed, *by))]))
    if exposure:
        inputs = list(dict.fromkeys([*inputs, Column(exposure, "number")]))
    if options.missing == "impute":
        inputs = [structs.replace(column, optional=column.name not in (*by, exposure)) for column in inputs]
    inputs = [_with_marks(table, column) if column.kind == "text" else column for column in inputs]
    notes += _notes_on_marks(table, inputs)
    if formula.target.column in {*(column.name for column in inputs), weights, counts}:
        raise UsageError(f"{formula.target.column} is the target, so it cannot also be a feature, a weight or a group.")
    _check_target(table, formula.target.column)
    cluster, second_cluster = [*clusters, None, None][:MOST_CLUSTERINGS]
    roles = Roles(formula.target, weights, counts, cluster, second_cluster, time, cast(Any, options.link), exposure)
    percent = [
        c.name for c in (*inputs, *role_columns(roles)) if c.kind == "number" and "%" in table.evidence[c.name].units
    ]
    notes += table.date_notes(inputs)
    notes += _notes_on_kinds(table, formula, [*inputs, Column(formula.target.column, "number")])
    if percent:
        notes.append(f"Percentages in {listing(percent)} are read as fractions: 5% is 0.05.")
    notes = list(dict.fromkeys(notes))
    named_time = _time(table, time)
    clock = likeliest_clock(table, roles.target.column) if options.chooses_errors else [*filter(None, [named_time])]
    return Selection(formula, roles, by, inputs, notes, named_time, clock, table.memory_limit, fits_noise)


def _fits_noise(table: Table, options: Options) -> bool:
    """A column that is named auto goes first."""
    if folded(options.weights or "") != "auto" or match_name("auto", table.header):
        return False
    if options.link == "log" or options.method in methods_taking("kernel"):
        raise UsageError("--weights auto is for a linear fit. Under --link log, the noise grows with the mean already.")
    return True


def _weights(table: Table, text: str) -> str:
    """A column, or else an expression as `Variable` marks it."""
    if match_name(text, table.header) is None and ARITHMETIC.search(text):
        return Variable.parsed(text, table.resolve).source
    return table.resolve(text)


def _with_marks(table: Table, column: Column) -> Column:
    return structs.replace(column, missing_marks=missing_labels(table.evidence[column.name]))


def _notes_on_marks(table: Table, inputs: list[Column]) -> Iterator[str]:
    for mark in NA_MARKS:
        marked = [column for column in inputs if column.kind == "text" and table.evidence[column.name].rows[mark]]
        if gaps := [column.name for column in marked if mark in column.missing_marks]:
            yield f"{mark} is read as missing in {listing(gaps)}. With --missing impute, such rows have a level."
        if codes := [column.name for column in marked if mark not in column.missing_marks]:
            yield f"{mark} is read as a level in {listing(codes)}, among codes like it. --na {mark} makes it missing."


def _notes_on_kinds(table: Table, formula: Formula, columns: list[Column]) -> Iterator[str]:
    """On columns that are read as something else than they seem."""
    alone = {call.operands[0] for term in formula.terms for call in term if not call.basis}
    for name in [column.name for column in columns if column.kind == "text" and Variable(column.name) in alone]:
        if are_all_seasons(table.evidence[name]):
            yield f"{name} holds seasons, such as {min(table.evidence[name].distinct['season'])}, and is a category."
        elif table.evidence[name].kind == "number" and (code := code_among(table.evidence[name])):
            yield f"{name} holds codes, such as {code}, and is a category. I({name}) in a formula reads it as numbers."
    for name in [column.name for column in columns if column.kind == "number"]:
        if form := FORMS.get(form_of(table.evidence[name])):
            yield f"In {name}, {form}."
    if texts := [c.name for c in columns if c.kind == "number" and "stored as text" in table.evidence[c.name].rows]:
        yield f"Stored as text, and read as numbers: {listing(texts)}. cat() in a formula reads categories."


def _time(table: Table, name: str | None) -> Column | None:
    if name is None:
        return None
    kind = table.evidence[name].kind
    if kind not in ("number", "time"):
        raise DataError(f"--time needs dates or numbers, and {name} holds neither.")
    return table.quantity(name)


def _default_target(table: Table, candidates: list[str], notes: list[str]) -> str:
    if (target := named_target(candidates)) is None:
        refuse_repeats(candidates, table.header)
        target = guessed_target(table, candidates)
        notes.append(f"The target {target} is a guess. -y names the column to predict.")
    elif any(table.evidence[name].kind == "number" for name in candidates[candidates.index(target) + 1 :]):
        notes.append(f"The target is {target}, for its name. -y names another column to predict.")
    return target


def _check_target(table: Table, name: str) -> None:
    evidence = table.evidence[name]
    kind, words = evidence.kind, {word.lower() for word in evidence.distinct.get("text", ())}
    if kind == "empty":
        raise DataError(f"The target {name} has no values.")
    if kind != "number" and not (words and words <= {"true", "false"}):
        held = {"text": f"text, such as '{min(words, default='')[:40]}'", "time": "dates"}.get(kind, "lists or records")
        raise DataError(f"The target {name} must hold numbers, but holds {held}. Choose another with -y.")


def _usable(table: Table, names: list[str], notes: list[str]) -> Iterator[str]:
    """The default features among these, with a note on the others."""
    refuse_repeats(names, table.header)
    reasons: dict[str, list[str]] = {}
    for name in names:
        evidence = table.evidence[name]
        reason = UNUSABLE.get(evidence.kind)
        if reason := reason or (
            "an identifier" if is_identifier(name, evidence) or is_row_counter(table, name) else None
        ):
            if not (reason == "empty" and is_identifier(name, evidence)):  # as a trailing separator makes
                reasons.setdefault(reason, []).append(name or "the unnamed first column")
        else:
            yield name
    notes += [
        f"Left out as {reason}: {listing(left)}. -x names the features to use." for reason, left in reasons.items()
    ]


def _inputs(table: Table, formula: Formula) -> list[Column]:
    return [_input(table, call, x.column) for term in formula.terms for call in term for x in call.variables]


def _input(table: Table, call: Call, name: str) -> Column:
    evidence = table.evidence[name]
    if evidence.kind == "empty":
        raise DataError(f"The column {name} has no values.")
    are_labels = evidence.kind == "text" or (evidence.kind == "number" and evidence.distinct and code_among(evidence))
    if call.basis == "cat" or (are_labels and call.is_bare):
        return Column(name, "text")
    if evidence.kind == "text":
        raise DataError(f"{call.label} needs numbers, but {name} holds text.")
    return table.quantity(name)
