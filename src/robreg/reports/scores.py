"""What `score`, `outliers` and `compare` say."""

from collections.abc import Mapping, Sequence
from typing import Any

from robreg.reports.parts import Facts, Grid, Heading, Part
from robreg.wording import counted, number, percent

LABEL_WIDTH = 24  # characters


def of_score(score: Mapping[str, Any]) -> list[Part]:
    totals = f"{number(score['predicted_total'], 6)} predicted, {number(score['actual_total'], 6)} actual"
    rows = [
        ("Risk", f"{number(score['risk'])} (mean squared error; its root is {number(score['rmse'])})"),
        ("MAE", number(score["mae"])),
        ("R²", number(score["r2"], 3)),
        ("Total", f"{totals}: {percent(score['total_ratio'])}"),
    ]
    weighted = f", weighted by {score['weights']}" if score["weights"] else ""
    parts: list[Part] = [Heading(f"{score['target']} on {counted(score['n'], 'row')}{weighted}"), Facts(rows)]
    return [*parts, _segments(score)] if "segments" in score else parts


def _segments(score: Mapping[str, Any]) -> Grid:
    def line(segment: Mapping[str, Any]) -> list[str]:
        return [
            ", ".join(label or "(missing)" for label in segment["segment"].values()),
            f"{segment['n']:,}",
            number(segment["predicted_total"]),
            number(segment["actual_total"]),
            percent(segment["total_ratio"]),
        ]

    header = [", ".join(score["by"]), "rows", "predicted", "actual", "predicted/actual"]
    return Grid(header, [line(segment) for segment in score["segments"]])


def of_outliers(found: Mapping[str, Any]) -> list[Part]:
    outliers = counted(found["count"], "outlier")
    parts: list[Part] = [
        Heading(f"{outliers} among {counted(found['n'], 'row')} of {found['target']}; the worst first"),
        worst_rows(found["rows"]),
    ]
    notable = [row for row in found["rows"] if row["outlier"] or row["unusual"]] or found["rows"][:1]
    return [*parts, Facts([(_row_name(row), _values(row)) for row in notable])]


def _row_name(row: Mapping[str, Any]) -> str:
    label = row.get("label") or ""
    shown = label if len(label) <= LABEL_WIDTH else label[: LABEL_WIDTH - 1] + "…"
    return f"{row['row']} {shown}".strip()


def _values(row: Mapping[str, Any]) -> str:
    def phrase(name: str, value: float | str) -> str:
        shown = value if isinstance(value, str) else f"{value:.7g}"
        remark = f" ({row['unusual'][name]})" if name in row["unusual"] else ""
        return f"{name} = {shown}{remark}"

    return ", ".join(phrase(name, value) for name, value in row["values"].items())


VERDICTS = {"set_aside": "set aside", "doubtful": "in doubt (used)", "outlier": "outlier (used)"}


def worst_rows(rows: Sequence[Mapping[str, Any]]) -> Grid:
    def line(row: Mapping[str, Any]) -> list[str]:
        verdict = next((words for flag, words in VERDICTS.items() if row[flag]), "")
        sizes = (number(row[name]) for name in ("actual", "prediction", "residual"))
        return [
            _row_name(row),
            *row.get("group", {}).values(),
            *sizes,
            f"{row['weight']:.2f}",
            number(row["leverage"], 2),
            verdict,
        ]

    return Grid(
        ["row", *rows[0].get("group", ()), "actual", "prediction", "residual", "weight", "leverage", ""],
        [line(row) for row in rows],
    )


def of_comparison(found: Mapping[str, Any]) -> list[Part]:
    def line(scores: Mapping[str, Any]) -> list[str]:
        if scores["status"] == "failed":
            return [scores["method"], "failed"]
        return [
            scores["method"],
            number(scores["risk"]),
            number(scores["difference"], 3),
            number(scores["std_error"], 2),
            number(scores["mae"]),
            percent(scores["total_ratio"]),
        ]

    rows = [line(scores) for scores in found["methods"]]
    heading = f"{found['folds']}-fold cross-validation of {found['target']} on {counted(found['n'], 'row')}"
    order = f", each predicted from those earlier in {found['time']}" if found["time"] else ""
    return [
        Heading(heading + order),
        Grid(["method", "risk", "above best", "std error", "MAE", "of total"], rows),
        found["recommendation"],
    ]
