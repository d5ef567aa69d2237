"""--report: one web page that needs no network and runs no script."""

import io
import warnings
from base64 import b64encode
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

import numpy as np
from msgspec import UNSET, structs
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.style import context
lazy from scipy.special import ndtri

from robreg.evaluation.effects import Entry, averages_in
from robreg.evaluation.residuals import Points, Residuals, listed, residuals
from robreg.model.model import Model
from robreg.model.summary import Coefficient, Summary
from robreg.reports import Facts, Grid, Heading, Part, content
from robreg.reports.analyses import MEANING, clearest_first, effects_grid, in_words, worst_rows
from robreg.reports.content import of_bounds, of_groups, remarks
from robreg.reports.sketch import curve_points, shown_points, window
from robreg.stores.loading import Table
from robreg.types import Array
from robreg.wording import counted, number, printable

DRAWN_OUTLIERS = 300
DRAWN_ROWS = 4000
LISTED_GROUPS = 2000
LISTED_ROWS = 15
LISTED_EFFECTS = 40
DRAWN_CURVES = 6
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
    found = residuals(model, table, worst=DRAWN_OUTLIERS, sample=DRAWN_ROWS)
    summary = model.fits[0].summary
    notes, warnings = remarks(model, beside_facts=True)
    picture = _figures([fit_figure(found, summary.target)])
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
    return f'<div class="figures">{"".join(_figure(*drawing) for drawing in drawings)}</div>'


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
    values: list[Any] = [own.estimate, own.ci_low, own.ci_high]
    value, low, high = map(number, values if own.ratio is UNSET else [own.ratio, own.ratio_low, own.ratio_high])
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


BLUE = "#3b6ea5"
ORANGE = "#d98200"
RED = "#c0392b"
INK = "#222222"
GAUSSIAN_IQR = 1.349  # in standard deviations
CROWDED = 300  # from so many points on, they are fainter
BEHIND_POINTS = 0.5  # matplotlib draws points at 1, and lines at 2
EDGE = " Rows beyond the frame are drawn on its edge."
FIGURE_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "svg.hashsalt": "robreg",  # the same input gives the same page
    "svg.fonttype": "none",
    "text.parse_math": False,
}


Drawing = tuple[str, bytes]  # a caption and an SVG


def fit_figure(found: Residuals, target: str) -> Drawing:
    """With one predictor and one fit, the data and the fit; otherwise actual against fitted values."""
    points = shown_points(found)
    alone = found.predictor if np.ptp(points["fit"]) == 0 else None
    x = points["x"] if alone else points["prediction"]
    caption = "The data and the fit." if alone else "Actual against fitted values. On the line, they are equal."
    with context(["default", FIGURE_STYLE]):
        axes = _scatter(points, x, points["actual"], alone or "fitted value", target)
        order = np.argsort(x)
        axes.plot(x[order], points["prediction"][order], color=INK, linewidth=0.9, zorder=BEHIND_POINTS)
        return caption + EDGE, _svg(axes)


def curve_figure(curve: Entry, target: str) -> Drawing:
    points = curve_points(curve)
    with context(["default", FIGURE_STYLE]):
        axes = _axes(curve["variable"], target)
        axes.fill_between(points["value"], points["ci_low"], points["ci_high"], color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(points["value"], points["estimate"], color=BLUE)
        band = ", and its confidence band" if np.isfinite(points["ci_low"]).any() else ""
        return printable(f"The mean prediction at each value of {curve['variable']}{band}."), _svg(axes)


def residual_figures(found: Residuals, summary: Summary) -> Iterator[Drawing]:
    points = shown_points(found)
    with context(["default", FIGURE_STYLE]):
        axes = _scatter(points, points["prediction"], points["residual"], "fitted value", "residual")
        axes.axhline(0, color=INK, linewidth=0.8, zorder=BEHIND_POINTS)
        yield "Residuals against fitted values. A bend means a missing term; a fan, unequal noise." + EDGE, _svg(axes)
        yield "The tails. Gaussian noise would follow the line; one heavy side is skew.", _svg(_tails(found.sample))
        axes = _scatter(points, points["leverage"], points["residual"], "leverage", "residual")
        yield "Residuals against leverage. Rows far to the right have unusual predictors." + EDGE, _svg(axes)
        if path := summary.lambda_path:
            axes = _axes("log10 λ", "held-out loss")
            axes.plot(np.log10(path.lambdas), path.losses, color=BLUE)
            axes.axvline(np.log10(summary.lam), color=INK, linewidth=0.8)
            yield "The path of λ. The line marks the one chosen.", _svg(axes)


def _axes(across: str, up: str) -> Axes:
    axes = Figure(figsize=(4.6, 3.2), layout="constrained").subplots()
    axes.set(xlabel=printable(across)[:60], ylabel=printable(up)[:40])
    return axes


def _scatter(points: Points, x: Array, y: Array, across: str, up: str) -> Axes:
    axes = _axes(across, up)
    outlier = points["outlier"] > 0
    set_aside = points["set_aside"] > 0
    x_limits = window(x, ~outlier)
    y_limits = window(y, ~outlier)
    x = np.clip(x, *x_limits)
    y = np.clip(y, *y_limits)
    opacity = 0.7 if len(x) < CROWDED else 0.3
    axes.scatter(x[~outlier], y[~outlier], s=9, color=BLUE, alpha=opacity, linewidths=0, rasterized=True)

    def mark(rows: Array, label: str, marker: str, colour: str) -> None:
        if rows.any():
            axes.scatter(
                x[rows], y[rows], s=22, color=colour, marker=marker, label=label, rasterized=True, clip_on=False
            )

    doubtful = points["doubtful"] > 0
    mark(outlier & ~set_aside & ~doubtful, "outlier (used)", "+", ORANGE)
    mark(doubtful, "in doubt (used)", "d", ORANGE)
    mark(set_aside, "set aside", "x", RED)
    if outlier.any():
        axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0.2)
    axes.set(xlim=x_limits, ylim=y_limits)
    return axes


def _tails(sample: Points) -> Axes:
    r = np.sort(sample["residual"][sample["set_aside"] == 0])
    z = ndtri((np.arange(len(r)) + 0.5) / max(len(r), 1))
    axes = _axes("Gaussian quantile", "residual (rows used)")
    if len(r):
        low, middle, high = np.quantile(r, [0.25, 0.5, 0.75])
        axes.plot(
            z[[0, -1]],
            middle + z[[0, -1]] * (high - low) / GAUSSIAN_IQR,
            color=INK,
            linewidth=0.8,
            zorder=BEHIND_POINTS,
        )
    axes.scatter(z, r, s=9, color=BLUE, linewidths=0, rasterized=True)
    return axes


def _svg(axes: Axes) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        axes.figure.savefig(file, format="svg", dpi=130, metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return file.getvalue()
