"""Models side by side, as in a paper: a column for each model, or for each group of one."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from robreg.errors import UsageError
from robreg.model.model import Model
from robreg.model.predictor import Request
from robreg.model.summary import Coefficient, Summary
from robreg.reports import Grid, Part
from robreg.reports.content import estimate_and_error, label
from robreg.reports.sql import query
from robreg.wording import number, printable, suggestion

Value = str | float | None

STATISTICS = ("estimate", "std_error", "ci_low", "ci_high", "p_value")
MODELS_ACROSS = 4  # in a terminal; the others follow below


class Column(NamedTuple):
    name: str
    coefficients: dict[str, Coefficient]
    facts: dict[str, Value]


def table(
    models: Model | Sequence[Model] | Mapping[str, Model],
    format: str = "markdown",
    table: str | None = None,
    *,
    name: str = "prediction",
    scale: str = "fitted",
    unseen: str = "empty",
) -> str:
    """What `robreg show --format` prints: markdown, latex, csv or sql. A mapping's keys head the columns.

    With sql, `table` names the database's table that one model is to score, and `name` the new column. `scale`
    and `unseen` are as in `Model.predict`.
    """
    writers = {"markdown": _markdown, "latex": _latex, "csv": _csv}
    formats = [*writers, "sql"]
    if format not in formats:
        raise UsageError(f"There is no table format '{format}'. {suggestion(format, formats)}")
    if (format == "sql") != (table is not None):
        raise UsageError("--format sql and --table NAME go together: NAME is the table to score.")
    request = Request(scale=scale, unseen=unseen)
    if table is None and (name, request) != ("prediction", Request()):
        raise UsageError("--name, --scale and --unseen go with --format sql.")
    if isinstance(models, Model):
        models = [models]
    if not isinstance(models, Mapping):
        models = {f"({position})": model for position, model in enumerate(models, 1)}
    if not models or not all(isinstance(model, Model) for model in models.values()):
        raise UsageError("A table needs one or more models, from robreg.fit or robreg.load.")
    if table is None:
        return writers[format](_columns(models))
    model, *others = models.values()
    if others:
        raise UsageError("--format sql takes one model.")
    return query(model, table, request, name)


def side_by_side(models: Mapping[str, Model]) -> Iterator[Part]:
    """For a terminal."""
    columns = _columns(models)
    for start in range(0, len(columns), MODELS_ACROSS):
        some = columns[start : start + MODELS_ACROSS]
        yield Grid(_header(some), [*_estimate_rows(some), [""], *_fact_rows(some)])


def _markdown(columns: Sequence[Column]) -> str:
    return markdown(Grid(_header(columns), [*_estimate_rows(columns), *_fact_rows(columns)]))


def _latex(columns: Sequence[Column]) -> str:
    return latex(_header(columns), [*_estimate_rows(columns)], [*_fact_rows(columns)])


def _csv(columns: Sequence[Column]) -> str:
    rows: list[list[Value]] = [["term", "statistic", *(column.name for column in columns)]]
    for term, found in _by_term(columns):
        rows += [[term, name, *(getattr(each, name) if each else None for each in found)] for name in STATISTICS]
    rows += [[None, name, *values] for name, values in _by_fact(columns)]
    return comma_separated(rows)


def _columns(models: Mapping[str, Model]) -> list[Column]:
    return [
        Column(
            name=f"{name}: {label(fit.summary)}" if model.by else str(name),
            coefficients={coefficient.term: coefficient for coefficient in fit.summary.coefficients},
            facts=_facts(fit.summary, fit.has_intervals_of_least_squares),
        )
        for name, model in models.items()
        for fit in model.fits
    ]


def _facts(summary: Summary, of_least_squares: bool) -> dict[str, Value]:
    """Every fit has the same keys, in the same order. What does not apply is None."""
    references = ", ".join(f"{name}={level}" for name, level in summary.reference_levels.items())
    has_errors = any(coefficient.std_error is not None for coefficient in summary.coefficients)
    return {
        "target": summary.target,
        "method": summary.method,
        "link": summary.link or None,
        "exposure": summary.exposure or None,
        "quantile": summary.tau if isinstance(summary.tau, float) else None,
        "penalty": summary.penalty if summary.lam else None,
        "lambda": summary.lam or None,
        "reference": references or None,
        "(standard errors)": summary.standard_errors if has_errors else None,
        "errors are those of": "ols on rows used" if has_errors and of_least_squares else None,
        "rows": summary.n,
        "rows set aside": summary.truncation.set_aside_count if summary.truncation else None,
        "R², all rows": summary.r2 if isinstance(summary.r2, float) else None,
        "R², rows used": summary.r2_kept if isinstance(summary.r2_kept, float) else None,
    }


def _by_term(columns: Sequence[Column]) -> Iterator[tuple[str, list[Coefficient | None]]]:
    for term in dict.fromkeys(term for column in columns for term in column.coefficients):
        yield term, [column.coefficients.get(term) for column in columns]


def _by_fact(columns: Sequence[Column]) -> Iterator[tuple[str, list[Value]]]:
    for name in columns[0].facts:
        values = [column.facts[name] for column in columns]
        if any(value is not None for value in values):
            yield name, values


def _header(columns: Sequence[Column]) -> list[str]:
    return ["term", *(column.name for column in columns)]


def _estimate_rows(columns: Sequence[Column]) -> Iterator[list[str]]:
    """Each estimate has its standard error below it, in brackets."""
    for term, found in _by_term(columns):
        estimates, errors = zip(*map(_cells, found), strict=True)
        yield [term, *estimates]
        if any(errors):
            yield ["", *errors]


def _cells(coefficient: Coefficient | None) -> tuple[str, str]:
    if coefficient is None:
        return "", ""
    estimate, error = estimate_and_error(coefficient)
    return estimate, "" if coefficient.std_error is None else f"({error})"


def _fact_rows(columns: Sequence[Column]) -> Iterator[list[str]]:
    for name, values in _by_fact(columns):
        yield [name, *map(_written, values)]


def _written(value: Value) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return number(value) if isinstance(value, float) else value or ""


# Tables for documents and spreadsheets, in which users' text stays text.

MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]{}<>|&~^$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)  # the last two start links
LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # the \\ that ends a line would take these as its options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "²": r"\textsuperscript{2}",
    }
)
MINUS = re.compile(r"^-(?=\d)")
FORMULA_SIGNS = ("=", "+", "-", "@")


def markdown(grid: Grid) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = (MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(cell)) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    alignment = [":--", *("--:" for _ in grid.header[1:])]
    return "".join(map(line, [grid.header, alignment, *grid.rows]))


def latex(header: Sequence[str], *sections: Sequence[Sequence[str]]) -> str:
    """A tabular that needs no package, with a rule after each section."""
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline"]
    for rows in filter(None, [[header], *sections]):
        lines += [" & ".join(map(_latex_cell, cells)) + r" \\" for cells in rows]
        lines.append(r"\hline")
    return "\n".join([*lines, r"\end{tabular}", ""])


def _latex_cell(text: str) -> str:
    return MINUS.sub("$-$", printable(text).translate(LATEX_ESCAPES))


def comma_separated(rows: Iterable[Sequence[str | float | None]]) -> str:
    """Numbers have all their digits. Text is quoted, so that no other separator splits it."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_never_a_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return buffer.getvalue()


def _never_a_formula(text: str) -> str:
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(FORMULA_SIGNS) else text
