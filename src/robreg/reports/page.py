"""--report: one web page that needs no network and runs no script."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

from msgspec import UNSET, structs

from robreg.errors import RobregError
from robreg.evaluation.effects import averages_in
from robreg.evaluation.influence import strongest_pulls
from robreg.evaluation.residuals import Residuals, listed
from robreg.model.model import Model
from robreg.model.summary import Coefficient
from robreg.reports import Facts, Grid, Heading, Part, content
from robreg.reports.analyses import MEANING, clearest_first, effects_grid, in_words, worst_rows
from robreg.reports.content import of_bounds, of_groups, remarks
from robreg.reports.figures import (
    DRAWN_CURVES,
    Drawing,
    curve_figure,
    drawn_rows,
    fit_figure,
    influence_figure,
    residual_figures,
)
from robreg.stores.loading import Table
from robreg.wording import counted, number, printable

LISTED_GROUPS = 2000
LISTED_ROWS = 15
LISTED_EFFECTS = 40
EQUATION_TERMS = 12
THEORY_FACTS = {"Game"}
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
OPENING = (  # by which an earlier report is known
    '<!doctype html><html lang="en"><meta charset="utf-8">\n'
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
    f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
)
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 68rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin-top: 2.2rem }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #e3e3e3; white-space: nowrap }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .3rem 1.2rem } dt { font-weight: 600 } dd { margin: 0 }
.warning { background: #fff6e0; border-left: 3px solid #d98200; padding: .5rem .8rem }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr)); gap: 1.5rem }
figure { margin: 0 } img { width: 100%; max-width: 32rem } figcaption { font-size: .85rem; color: #555 }
"""


def page(model: Model, table: Table, least_squares: Model | None, with_bounds: Model | None) -> str:
    """About a model that was just fitted to `table`.

    The coefficients of `least_squares` stand beside its own. `with_bounds` is the same fit under --bounds.
    """
    found = drawn_rows(model, table)
    summary = model.fits[0].summary
    notes, warnings = remarks(model, beside_facts=True)
    picture = _figures([fit_figure(model, table, found), *_influence(model, table)])
    if model.by:
        heading, *groups = of_groups(model, LISTED_GROUPS)
        lead: list[Part] = []
        body = [picture, *map(_html, groups)]
    else:
        heading = Heading(content.title(summary))
        words, effects = _effects(model, table)
        lead = [*words, *_equation(model)]
        body = [picture, *effects, *map(_html, _single(model, least_squares))]
    assert isinstance(heading, Heading)
    return "\n".join(
        [
            OPENING,
            f"<title>{_text(heading.text)}</title><style>{STYLE}</style><h1>{_text(heading.text)}</h1>",
            *map(_html, lead),
            *(f'<p class="warning">{_text(text)}</p>' for text in warnings),
            *body,
            *map(_html, notes),
            _html(Heading("Residuals")),
            _figures(residual_figures(found, summary)),
            *map(_html, _ending(model, found)),
            *map(_html, _theory(with_bounds) if with_bounds else []),
            "</html>\n",
        ]
    )


def _effects(model: Model, table: Table) -> tuple[list[str], list[str]]:
    """The clearest in plain words, and the HTML of their section."""
    summary = model.fits[0].summary
    if summary.kernel:  # its effects have no intervals, and each takes three passes over its landmarks
        return [], []
    (averages,) = averages_in(model, table)
    effects = list(averages.effects())
    if not effects:
        return [], []
    ranked = clearest_first(effects)
    numbers = [effect["variable"] for effect in ranked if effect["level"] is None]
    curves = [curve_figure(averages.curve(name), summary.target) for name in numbers[:DRAWN_CURVES]]
    shown = effects if len(effects) <= LISTED_EFFECTS else ranked[:LISTED_EFFECTS]
    parts: list[Part] = [Heading("Average effects"), effects_grid(shown, summary.bounds.confidence), MEANING]
    if len(shown) < len(effects) or len(curves) < len(numbers):
        parts.append("These are the clearest. `robreg effects --plot` gives them all.")
    return list(in_words(summary.target, effects)), [*map(_html, [*parts, *averages.notes()]), _figures(curves)]


def _influence(model: Model, table: Table) -> list[Drawing]:
    """Of a single fit that has standard errors."""
    try:
        return [influence_figure(strongest_pulls(model, table))]
    except RobregError:
        return []


def _equation(model: Model) -> Iterator[str]:
    summary = model.fits[0].summary
    terms = []
    for coefficient in summary.coefficients[:EQUATION_TERMS]:
        name = f"[{coefficient.term}]" if "=" in coefficient.term else coefficient.term
        factor = "" if name == "intercept" else f" × {name}"
        terms.append(f"{'−' if coefficient.estimate < 0 else '+'} {number(abs(coefficient.estimate))}{factor}")
    if more := len(summary.coefficients) - len(terms):
        terms.append(f"+ {counted(more, 'more term')}")
    terms += [f"+ the effect of {category.x.name}" for category in model.fits[0].encoder.features.absorbed]
    if summary.coefficients:
        predictor = " ".join(terms).removeprefix("+ ")
        exposure = f"{summary.exposure} × " if summary.exposure else ""
        yield f"{summary.target} ≈ {f'{exposure}exp({predictor})' if summary.link else predictor}"


def _theory(model: Model) -> Iterator[Part]:
    yield from of_bounds(model.fits[0].summary.bounds)
    if game := [fact for fact in content.facts(model).rows if fact[0] in THEORY_FACTS]:
        yield Facts(game)


def _figures(drawings: Iterable[Drawing]) -> str:
    return (
        f'<div class="figures">{"".join(_figure(drawing.caption, drawing.saved("svg")) for drawing in drawings)}</div>'
    )


def _figure(caption: str, svg: bytes) -> str:
    image = f'<img alt="{escape(caption)}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'
    return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"


def _ending(model: Model, found: Residuals) -> Iterator[Part]:
    shown = len(found.sample["row"])
    if shown < found.rows:
        yield f"The figures show {shown:,} rows drawn at random, and the worst outliers."
    yield Heading("The rows that fit worst")
    yield worst_rows(listed(model, found.worst, LISTED_ROWS))


def _single(model: Model, least_squares: Model | None) -> Iterator[Part]:
    summary = model.fits[0].summary
    yield Heading("The fit")
    yield Facts([fact for fact in content.facts(model).rows if fact[0] not in THEORY_FACTS])
    yield Heading("Coefficients")
    grid = content.coefficients(structs.replace(summary, least_squares=UNSET))
    if least_squares:
        plain = {each.term: _with_interval(each) for each in least_squares.fits[0].summary.coefficients}
        rows = [[*row, *plain.get(row[0], ["-", "-"])] for row in grid.rows]
        grid = Grid([*grid.header, "ols ratio" if summary.link else "least squares", "its interval"], rows)
    yield grid


def _with_interval(own: Coefficient) -> list[str]:
    ratios: list[Any] = [own.ratio, own.ratio_low, own.ratio_high]
    value, low, high = map(number, [own.estimate, own.ci_low, own.ci_high] if own.ratio is UNSET else ratios)
    return [value, f"{low} to {high}"]


def _text(text: str) -> str:
    return escape(printable(text))


def _html(part: Part) -> str:
    if isinstance(part, Heading):
        return f"<h2>{_text(part.text)}</h2>"
    if isinstance(part, Facts):
        return f"<dl>{''.join(f'<dt>{_text(name)}</dt><dd>{_text(text)}</dd>' for name, text in part.rows)}</dl>"
    if isinstance(part, Grid):
        lines = [("th", part.header), *(("td", row) for row in part.rows)]
        rows = ("".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) for tag, cells in lines)
        return f'<div class="scroll"><table>{"".join(f"<tr>{row}</tr>" for row in rows)}</table></div>'
    return f"<p>{_text(part)}</p>"
