"""Models side by side, as in a paper: a column for each model, or for each group of one."""

from collections.abc import Iterator, Mapping, Sequence
from math import floor, log10
from typing import NamedTuple

from robreg.errors import UsageError
from robreg.features.featuremap import INTERCEPT
from robreg.model.fitted import Fitted
from robreg.model.model import Model, Models, by_name
from robreg.model.predictor import Request
from robreg.model.summary import Coefficient
from robreg.reports import Grid, Part
from robreg.reports.content import label
from robreg.reports.documents import comma_separated, latex, markdown
from robreg.reports.sql import query
from robreg.wording import number, suggestion

Value = str | float | None

STATISTICS = ("estimate", "std_error", "ci_low", "ci_high", "p_value")
MODELS_ACROSS = 4  # in a terminal; the others follow below
STARS = (0.1, 0.05, 0.01)  # one for each that p is below
LEGEND = "* p < 0.1, ** p < 0.05, *** p < 0.01"
ERROR_DIGITS = 2  # at least; and one more of an estimate that has no error
MOST_DECIMALS = 9
LONGEST_FIXED = 1e12


class Column(NamedTuple):
    name: str
    coefficients: dict[tuple[str, ...], Coefficient]  # by their factors, in order
    facts: dict[str, Value]
    number_format: str
    stars: bool


def table(
    models: Models,
    format: str = "markdown",
    table: str | None = None,
    *,
    name: str = "prediction",
    scale: str = "fitted",
    unseen: str = "empty",
    stars: bool = False,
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
    if stars and format in ("csv", "sql"):
        raise UsageError("--stars is for the terminal, markdown and latex.")
    models = by_name(models)
    if table is None:
        return writers[format](_columns(models, stars))
    model, *others = models.values()
    if others:
        raise UsageError("--format sql takes one model.")
    return query(model, table, request, name)


def side_by_side(models: Mapping[str, Model], stars: bool) -> Iterator[Part]:
    """For a terminal."""
    columns = _columns(models, stars)
    for start in range(0, len(columns), MODELS_ACROSS):
        some = columns[start : start + MODELS_ACROSS]
        yield Grid(_header(some), [*_estimate_rows(some), [""], *_fact_rows(some)])
    if stars:
        yield LEGEND


def _markdown(columns: Sequence[Column]) -> str:
    legend = f"\n{LEGEND.replace('*', r'\*')}\n" if columns[0].stars else ""
    return markdown(Grid(_header(columns), [*_estimate_rows(columns), *_fact_rows(columns)])) + legend


def _latex(columns: Sequence[Column]) -> str:
    return latex(_header(columns), [*_estimate_rows(columns)], [*_fact_rows(columns)], foot=LEGEND * columns[0].stars)


def _csv(columns: Sequence[Column]) -> str:
    rows: list[list[Value]] = [["term", "statistic", *(column.name for column in columns)]]
    for term, found in _by_term(columns):
        rows += [[term, name, *(getattr(each, name) if each else None for each in found)] for name in STATISTICS]
    rows += [[None, name, *values] for name, values in _by_fact(columns)]
    return comma_separated(rows)


def _columns(models: Mapping[str, Model], stars: bool) -> list[Column]:
    return [
        Column(
            name=f"{name}: {label(fit.summary)}" if model.by else name,
            coefficients={_factors(fit, each.term): each for each in fit.summary.coefficients},
            facts=_facts(fit),
            number_format=_number_format(fit.summary.coefficients),
            stars=stars,
        )
        for name, model in models.items()
        for fit in model.fits
    ]


def _factors(fit: Fitted, term: str) -> tuple[str, ...]:
    return tuple(sorted(fit.encoder.features.interactions.get(term, [term])))


def _number_format(coefficients: Sequence[Coefficient]) -> str:
    """The decimals that the most precise needs. If those are too many, all have an exponent."""
    sizes = [each.std_error or abs(each.estimate) / 10 for each in coefficients]
    decimals = ERROR_DIGITS - 1 - floor(log10(min(filter(None, sizes), default=1)))
    is_long = decimals > MOST_DECIMALS or any(abs(each.estimate) >= LONGEST_FIXED for each in coefficients)
    return "z.3e" if is_long else f"z,.{max(decimals, 0)}f"


def _facts(fit: Fitted) -> dict[str, Value]:
    """Every fit has the same keys, in the same order. What does not apply is None."""
    summary = fit.summary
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
        "absorbed": ", ".join(category.x.name for category in fit.encoder.features.absorbed) or None,
        "(standard errors)": summary.standard_errors if has_errors else None,
        "clustered by": ", ".join(fit.encoder.roles.clusters) or None,
        "errors are those of": "ols on rows used" if has_errors and fit.has_intervals_of_least_squares else None,
        "rows": summary.n,
        "rows set aside": summary.truncation.set_aside_count if summary.truncation else None,
        "R², all rows": summary.r2 if isinstance(summary.r2, float) else None,
        "R², rows used": summary.r2_kept if isinstance(summary.r2_kept, float) else None,
        "R², within": summary.r2_within if isinstance(summary.r2_within, float) else None,
    }


def _by_term(columns: Sequence[Column]) -> Iterator[tuple[str, list[Coefficient | None]]]:
    terms = dict.fromkeys(factors for column in columns for factors in column.coefficients)
    for factors in sorted(terms, key=lambda factors: factors != (INTERCEPT,)):
        found = [column.coefficients.get(factors) for column in columns]
        yield next(each.term for each in found if each), found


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
        estimates, errors = zip(*map(_cells, found, columns, strict=True), strict=True)
        yield [term, *estimates]
        if any(errors):
            yield ["", *errors]


def _cells(coefficient: Coefficient | None, column: Column) -> tuple[str, str]:
    if coefficient is None:
        return "", ""
    error, p = coefficient.std_error, coefficient.p_value
    stars = sum(p < level for level in STARS) if column.stars and p is not None else 0
    estimate = format(coefficient.estimate, column.number_format) + "*" * stars
    return estimate, "" if error is None else f"({error:{column.number_format}})"


def _fact_rows(columns: Sequence[Column]) -> Iterator[list[str]]:
    for name, values in _by_fact(columns):
        yield [
            name,
            *(f"{value:.3f}" if value is not None and name.startswith("R²") else _written(value) for value in values),
        ]


def _written(value: Value) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return number(value) if isinstance(value, float) else value or ""
