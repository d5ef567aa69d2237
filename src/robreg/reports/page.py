"""--report: one web page that needs no network and runs no script."""

from base64 import b64encode
from collections.abc import Iterator
from html import escape

from robreg.evaluation.residuals import Residuals, listed, residuals
from robreg.model.model import Model
from robreg.model.summary import Coefficient, Summary
from robreg.reports import content
from robreg.reports.bounds import of_bounds
from robreg.reports.figures import figures
from robreg.reports.groups import of_groups
from robreg.reports.parts import Facts, Grid, Heading, Part
from robreg.reports.remarks import remarks
from robreg.reports.scores import worst_rows
from robreg.stores.loading import Table
from robreg.wording import number, printable

DRAWN_OUTLIERS = 300
DRAWN_ROWS = 4000
LISTED_GROUPS = 2000
LISTED_ROWS = 15
EFFECTS_IN_WORDS = 3
COMPOUND_TERM_MARKS = set("^[:")  # powers, bases and interactions have no effect "for each unit"
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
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


def page(model: Model, table: Table, least_squares: Model | None) -> str:
    """About a model that was just fitted to `table`. The coefficients of `least_squares` stand beside its own."""
    found = residuals(model, table, worst=DRAWN_OUTLIERS, sample=DRAWN_ROWS)
    summary = model.fits[0].summary
    notes, warnings = remarks(model, beside_facts=True)
    heading, *body = of_groups(model, LISTED_GROUPS) if model.by else _single(model, least_squares)
    assert isinstance(heading, Heading)
    drawn = "".join(_figure(caption, svg) for caption, svg in figures(found, summary))
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
            f"<title>{_text(heading.text)}</title><style>{STYLE}</style><h1>{_text(heading.text)}</h1>",
            *(f'<p class="warning">{_text(text)}</p>' for text in warnings),
            *map(_html, [*body, *notes, Heading("Residuals")]),
            f'<div class="figures">{drawn}</div>',
            *map(_html, _ending(model, found)),
            "</html>\n",
        ]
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
    if not model.by:
        yield from of_bounds(model.fits[0].summary.bounds)


def _single(model: Model, least_squares: Model | None) -> Iterator[Part]:
    summary = model.fits[0].summary
    yield Heading(content.title(summary))
    yield from _in_words(summary)
    yield content.facts(model)
    yield Heading("Coefficients")
    grid = content.coefficients(summary)
    if least_squares:
        plain = {
            c.term: [number(c.estimate), f"{number(c.ci_low)} to {number(c.ci_high)}"]
            for c in least_squares.fits[0].summary.coefficients
        }
        rows = [[*row, *plain.get(row[0], ["-", "-"])] for row in grid.rows]
        grid = Grid([*grid.header, "least squares", "its interval"], rows)
    yield grid


def _in_words(summary: Summary) -> Iterator[str]:
    """The clearest effects."""
    slopes = [c for c in summary.coefficients if c.term != "intercept" and c.std_error]
    clear = [c for c in slopes if (c.ci_low or 0) * (c.ci_high or 0) > 0]
    clear.sort(key=lambda c: abs(c.estimate) / (c.std_error or 1), reverse=True)
    effects = [_effect(summary.target, c) for c in clear[:EFFECTS_IN_WORDS] if COMPOUND_TERM_MARKS.isdisjoint(c.term)]
    if effects:
        yield f"With the other features fixed, {'; '.join(effects)}."
    if slopes:
        yield f"{len(clear):,} of the {len(slopes):,} slopes differ clearly from zero."


def _effect(target: str, slope: Coefficient) -> str:
    change = f"{target} is {number(abs(slope.estimate), 3)} {'higher' if slope.estimate > 0 else 'lower'}"
    if "=" in slope.term:
        return f"{change} for {slope.term} than for the reference level"
    return f"{change} for each unit of {slope.term}"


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
