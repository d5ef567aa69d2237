"""--report: one web page that needs no network and runs no script."""

from base64 import b64encode
from collections.abc import Iterator
from html import escape

from robreg.errors import RobregError
from robreg.evaluation.residuals import listed, residuals
from robreg.fitting.fit import fit_table
from robreg.model.model import Model
from robreg.model.summary import Summary
from robreg.options import Options
from robreg.reports import content
from robreg.reports.content import Facts, Grid, Heading, Part
from robreg.reports.figures import figures
from robreg.stores.loading import Table
from robreg.wording import number, printable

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


def page(model: Model, table: Table, options: Options) -> str:
    """About a model that was just fitted to `table` with `options`."""
    found = residuals(model, table, worst=300, sample=4000)
    summary, (notes, warnings) = model.fits[0].summary, content.remarks(model)
    heading, *body = (
        content.of_model(model, most_groups=2000) if model.by else _single(summary, _least_squares(table, options))
    )
    assert isinstance(heading, Heading)
    drawn = "".join(
        f'<figure><img alt="{escape(caption)}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
        for caption, svg in figures(found, summary)
    )
    shown = len(found.sample["row"])
    ending: list[Part] = [f"The figures show {shown:,} rows drawn at random, and the worst outliers."] * (
        shown < found.rows
    )
    ending += [Heading("The rows that fit worst"), content.worst_rows(listed(model, found.worst, 15))]
    ending += [] if model.by else content.theory(summary.bounds)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
            f"<title>{_text(heading.text)}</title><style>{STYLE}</style><h1>{_text(heading.text)}</h1>",
            *(f'<p class="warning">{_text(text)}</p>' for text in content.beyond_the_facts(warnings)),
            *map(_html, [*body, *notes, Heading("Residuals")]),
            f'<div class="figures">{drawn}</div>',
            *map(_html, ending),
            "</html>\n",
        ]
    )


def _least_squares(table: Table, options: Options) -> Model | None:
    """The same formula under ols, if that is another fit and can be made."""
    same = ("target", "features", "exclude", "formula", "intercept", "weights", "counts", "cluster", "confidence")
    try:
        return (
            fit_table(table, Options("ols", **{k: getattr(options, k) for k in same}))
            if options.method != "ols"
            else None
        )
    except RobregError:
        return None


def _single(summary: Summary, least_squares: Model | None) -> Iterator[Part]:
    yield Heading(content.title(summary))
    yield from _in_words(summary)
    yield Facts(list(content.facts(summary)))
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
    effects = [
        f"{summary.target} is {number(abs(c.estimate), 3)} {'higher' if c.estimate > 0 else 'lower'} "
        + (f"for {c.term} than for the reference level" if "=" in c.term else f"for each unit of {c.term}")
        for c in sorted(clear, key=lambda c: -abs(c.estimate) / (c.std_error or 1))[:3]
        if not set(c.term) & set("^[:")
    ]
    if effects:
        yield f"With the other features fixed, {'; '.join(effects)}."
    if slopes:
        yield f"{len(clear):,} of the {len(slopes):,} slopes differ clearly from zero."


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
