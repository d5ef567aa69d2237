"""What `score`, `outliers` and `compare` say."""

from collections.abc import Mapping, Sequence
from typing import Any

from robreg.reports.parts import Facts, Grid, Heading, Part
from robreg.wording import counted, number, percent


def of_score(score: Mapping[str, Any]) -> list[Part]:
    totals = f"{number(score['predicted_total'], 6)} predicted, {number(score['actual_total'], 6)} actual"
    rows = [
        ("Risk", f"{number(score['risk'])} (mean squared error; its root is {number(score['rmse'])})"),
        ("MAE", number(score["mae"])),
        ("R²", number(score["r2"], 3)),
        ("Total", f"{totals}: {percent(score['total_ratio'])}"),
    ]
    return [Heading(f"{score['target']} on {counted(score['n'], 'row')}"), Facts(rows)]


def of_outliers(found: Mapping[str, Any]) -> list[Part]:
    return [
        Heading(f"{counted(found['count'], 'outlier')} among {counted(found['n'], 'row')}; the worst first"),
        worst_rows(found["rows"]),
    ]


def worst_rows(rows: Sequence[Mapping[str, Any]]) -> Grid:
    def line(row: Mapping[str, Any]) -> list[str]:
        verdict = "set aside" if row["set_aside"] else "outlier (used)" if row["outlier"] else ""
        sizes = (number(row[name]) for name in ("actual", "prediction", "residual"))
        return [
            str(row["row"]),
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
    return [
        Heading(f"{found['folds']}-fold cross-validation of {found['target']} on {counted(found['n'], 'row')}"),
        Grid(["method", "risk", "above best", "std error", "MAE", "of total"], rows),
        found["recommendation"],
    ]
