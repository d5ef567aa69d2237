"""Tables for documents and spreadsheets, in which users' text stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence

from robreg.reports import Grid
from robreg.wording import printable

MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]{}<>|&~^$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)  # the last two start links
# pdflatex reads accented Latin letters, but these only as mathematics.
LIKE_LATIN = dict(zip("ΑΒΕΖΗΙΚΜΝΟοΡΤΧ", "ABEZHIKMNOoPTX", strict=True))
GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
MATHEMATICS = (
    {letter: f"\\{name}" for letter, name in GREEK.items()}
    | {letter.upper(): f"\\{name.title()}" for letter, name in GREEK.items()}
    | LIKE_LATIN
    | {sign: f"^{{{digit}}}" for digit, sign in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {sign: f"_{{{digit}}}" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {"≥": r"\geq", "≤": r"\leq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty", "√": r"\surd", "∆": r"\Delta"}
    | {"ς": r"\varsigma", "−": "-", "⁻": "^{-}", "′": "'"}
)
LIGATURE = re.compile(r"([-',])(?=\1)")  # such as --, which would come out as a dash
LATEX_ESCAPES = str.maketrans(
    {sign: f"${math}$" for sign, math in MATHEMATICS.items()}
    | {sign: f"\\{sign}" for sign in "&%$#_{}"}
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
        '"': r"\texttt{\char34}",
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


def latex(header: Sequence[str], *sections: Sequence[Sequence[str]], foot: str = "") -> str:
    """A tabular that needs no package, with a rule after each section."""
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline"]
    for rows in filter(None, [[header], *sections]):
        lines += [" & ".join(map(_latex_cell, cells)) + r" \\" for cells in rows]
        lines.append(r"\hline")
    if foot:
        lines.append(rf"\multicolumn{{{len(header)}}}{{l}}{{{_latex_cell(foot)}}} \\")
    return "\n".join([*lines, r"\end{tabular}", ""])


def _latex_cell(text: str) -> str:
    return LIGATURE.sub(r"\1{}", MINUS.sub("$-$", printable(text).translate(LATEX_ESCAPES)))


def comma_separated(rows: Iterable[Sequence[str | float | None]]) -> str:
    """Numbers have all their digits. Text is quoted, so that no other separator splits it."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_never_a_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return buffer.getvalue()


def _never_a_formula(text: str) -> str:
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(FORMULA_SIGNS) else text
