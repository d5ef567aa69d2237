"""From the text of a hypothesis to linear restrictions on the reported coefficients. It is parsed, never run."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from robreg.arrays import Array
from robreg.errors import UsageError
from robreg.model.fitted import Fitted
from robreg.wording import suggestion

NUMBER = r"(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d+)?"
ENDS_A_WORD = r"(?=\s*(?:[-+*/=,]|$))"
FORM = "Give a variable, a term, or a linear equation in the coefficients, such as '2*a - b = 0.1'."


class Restrictions(NamedTuple):
    """Rβ = r."""

    weights: Array  # R (restrictions, coefficients)
    values: Array  # r


class Token(NamedTuple):
    kind: str  # "name", "number", or the operator itself
    text: str


def parse(hypothesis: str, fit: Fitted) -> Restrictions:
    """Names and equations, separated by commas, that all hold at once."""
    coefficients = fit.reporting.names(fit.encoder)
    members = _members(fit)
    rows = []  # each has a weight for each coefficient and then a constant, and says that their sum is zero
    for clause in _split(list(_tokens(hypothesis, list(members))), ","):
        if len(clause) == 1 and clause[0].kind == "name":
            if not members[clause[0].text]:
                raise UsageError(f"'{clause[0].text}' has no coefficient: the fit left it out or absorbed it.")
            rows += [np.eye(1, len(coefficients) + 1, j)[0] for j in members[clause[0].text]]
        else:
            rows.append(_equation(clause, coefficients))
    table = np.unique(rows, axis=0)
    weights = table[:, :-1]
    if not np.isfinite(table).all() or not weights.any(1).all():
        raise UsageError(FORM)
    used = weights[:, weights.any(0)]
    if np.linalg.matrix_rank(used / np.abs(used).max(1, keepdims=True)) < len(used):
        raise UsageError("One of its parts follows from the others, or contradicts them.")
    return Restrictions(weights, -table[:, -1])


def _members(fit: Fitted) -> dict[str, list[int]]:
    """The positions of the coefficients that each name stands for. A variable goes before a term of its name."""
    features = fit.encoder.features
    variables = {name for basis in features.bases() for x in basis.variables for name in x.columns}
    columns: dict[str, Sequence[int]] = {name: features.columns_of(name) for name in sorted(variables)}
    for label, term in features.term_columns.items():
        columns.setdefault(label, term)
    for j, name in enumerate(features.names):
        columns.setdefault(name, [j])
    position = {column: k for k, column in enumerate(fit.reporting.columns)}
    return {name: [position[j] for j in found if j in position] for name, found in columns.items()}


def _tokens(text: str, names: list[str]) -> Iterator[Token]:
    """Names may hold operators, as `region=west` does, so the longest that fits is taken. Backticks may mark one."""
    longest_first = sorted(names, key=len, reverse=True)
    rest = text.strip()
    while rest:
        for name in longest_first:
            spelling = re.escape(name).replace(r"\ ", " ?" if "(" in name else " ")  # I(a/b) is I(a / b)
            if match := re.match(f"(?:{spelling}|`{spelling}`){ENDS_A_WORD}", rest):
                yield Token("name", name)
                break
        else:
            if match := re.match(NUMBER + ENDS_A_WORD, rest):
                yield Token("number", match[0])
            elif match := re.match(r"==?|[-+*/,]", rest):
                yield Token(match[0][0], match[0])
            else:
                word = re.split(r"\s[-+=]\s|[*/]", rest)[0]
                raise UsageError(f"The model has nothing named '{word}'. {suggestion(word, names)}")
        rest = rest[match.end() :].lstrip()


def _split(tokens: list[Token], separator: str) -> list[list[Token]]:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.kind == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _equation(tokens: list[Token], coefficients: list[str]) -> Array:
    """The left side less the right, which is zero if there is none."""
    left, *right = (_sum(side, coefficients) for side in _split(tokens, "="))
    if len(right) > 1:
        raise UsageError("Separate equations with commas, as in 'a = b, b = c'.")
    return left - right[0] if right else left


def _sum(tokens: list[Token], coefficients: list[str]) -> Array:
    """The weight of each coefficient, and then the constant."""
    shape = "".join({"name": "x", "number": "1"}.get(token.kind, token.kind) for token in tokens)
    summand = r"(?:(?:1\*)?x|1)(?:[*/]1)*"
    if not re.fullmatch(f"[-+]?{summand}(?:[-+]{summand})*", shape):
        raise UsageError(FORM)
    total = np.zeros(len(coefficients) + 1)
    for match in re.finditer(f"[-+]?{summand}", shape):
        position = len(coefficients)
        weight = 1.0
        operator = "*"
        for kind, text in tokens[match.start() : match.end()]:
            if kind == "name":
                if text not in coefficients:
                    raise UsageError(f"'{text}' is not one of the coefficients. {suggestion(text, coefficients)}")
                position = coefficients.index(text)
            elif kind == "number":
                if operator == "/" and not float(text):
                    raise UsageError("It divides by zero.")
                weight = weight / float(text) if operator == "/" else weight * float(text)
            else:
                operator = kind
        total[position] += -weight if match[0][0] == "-" else weight
    return total
