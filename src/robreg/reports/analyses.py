"""What the commands that examine a model say."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from robreg.evaluation.effects import Entry
from robreg.reports import Facts, Grid, Heading, Part
from robreg.wording import counted, number, p_value, percent
lazy from robreg.evaluation.influence import MOST_SHARE

# What `score`, `outliers` and `compare` say.

LABEL_WIDTH = 24  # characters


def of_score(score: Mapping[str, Any]) -> list[Part]:
    weighted = f", weighted by {score['weights']}" if score["weights"] else ""
    n = score.get("models", [score])[0]["n"]
    heading = Heading(f"{score['target']} on {counted(n, 'row')}{weighted}")
    if "models" in score:
        return [heading, _models(score)]
    totals = f"{number(score['predicted_total'], 6)} predicted, {number(score['actual_total'], 6)} actual"
    rows = [
        ("Risk", f"{number(score['risk'])} (mean squared error; its root is {number(score['rmse'])})"),
        ("MAE", number(score["mae"])),
        *([("Deviance", f"{number(score['deviance'])} (Poisson's, for each row)")] if "deviance" in score else []),
        ("R²", number(score["r2"], 3)),
        ("Total", f"{totals}: {percent(score['total_ratio'])}"),
    ]
    parts: list[Part] = [heading, Facts(rows)]
    return [*parts, _segments(score)] if "segments" in score else parts


def _models(score: Mapping[str, Any]) -> Grid:
    def lines(part: Mapping[str, Any], suffix: str = "") -> Iterator[list[str]]:
        for k, own in enumerate(part["models"]):
            gap = [number(own["difference"], 3), number(own["std_error"], 2)] if k else ["", ""]
            others = number(own["mae"]), number(own["r2"], 3), percent(own["total_ratio"])
            yield [own["model"] + suffix, number(own["risk"]), *gap, *others]

    by_segment = (line for part in score.get("segments", ()) for line in lines(part, f", {_segment_name(part)}"))
    return Grid(["model", "risk", "less first", "std error", "MAE", "R²", "of total"], [*lines(score), *by_segment])


def _segments(score: Mapping[str, Any]) -> Grid:
    def line(segment: Mapping[str, Any]) -> list[str]:
        return [
            _segment_name(segment),
            f"{segment['n']:,}",
            number(segment["predicted_total"]),
            number(segment["actual_total"]),
            percent(segment["total_ratio"]),
        ]

    header = [", ".join(score["by"]), "rows", "predicted", "actual", "predicted/actual"]
    return Grid(header, [line(segment) for segment in score["segments"]])


def of_total(found: Mapping[str, Any]) -> list[Part]:
    def line(name: str, own: Mapping[str, Any]) -> list[str]:
        def between(low: str, high: str) -> str:
            return "-" if own[low] is None else f"{number(own[low])} to {number(own[high])}"

        return [
            name,
            f"{own['n']:,}",
            number(own["total"]),
            between("mean_lower", "mean_upper"),
            between("lower", "upper"),
        ]

    level = f"{100 * found['confidence']:g}%"
    unscored = f" ({found['unscored']:,} more could not be scored)" if found["unscored"] else ""
    header = [", ".join(found.get("by", ())), "rows", "total", f"expected, {level}", f"to be seen, {level}"]
    lines = [line(_segment_name(segment), segment) for segment in found.get("segments", ())]
    return [
        Heading(f"Predicted total of {found['target']} over {counted(found['n'], 'row')}{unscored}"),
        Grid(header, [*lines, line("all", found)]),
    ]


def _segment_name(segment: Mapping[str, Any]) -> str:
    return ", ".join(label or "(missing)" for label in segment["segment"].values())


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


# What `test` says.


def of_tests(found: Mapping[str, Any]) -> list[Part]:
    def line(test: Mapping[str, Any]) -> list[str]:
        return [
            test["hypothesis"],
            *test.get("group", {}).values(),
            number(test["estimate"]),
            number(test["std_error"]),
            number(test["statistic"]),
            f"{test['df']}, {test['df_residual']:.0f}",
            p_value(test["p_value"]),
        ]

    tests = found["tests"]
    header = ["hypothesis", *tests[0].get("group", ()), "estimate", "std error", "F", "df", "p"]
    return [
        Heading(f"Wald tests for {found['target']}"),
        Grid(header, [line(test) for test in tests]),
        "A small p is evidence against the hypothesis. A name alone says that all its coefficients are zero.",
    ]


# What a report says about effects.

EFFECTS_IN_WORDS = 3
MEANING = "For a number, the mean slope for each unit (a day, for a date), without jumps; for a level, the difference."


def of_effects(found: dict[str, Any]) -> list[Part]:
    title = f"Average effects on {found['target']} over {counted(found['n'], 'row')}"
    return [Heading(title), effects_grid(found["effects"], found["confidence"]), MEANING]


def effects_grid(effects: Sequence[Entry], confidence: float) -> Grid:
    level = f"{100 * confidence:g}%"
    header = ["variable", "effect", "std error", f"{level} low", f"{level} high", "p"]
    return Grid(header, [_line(effect) for effect in effects])


def label(entry: Entry) -> str:
    """Of an effect or a curve."""
    name = entry["variable"]
    if entry.get("level") is not None:
        name = f"{name}={entry['level']} vs {entry['reference']}"
    return f"{', '.join(entry['group'].values())}: {name}" if "group" in entry else str(name)


def _line(effect: Entry) -> list[str]:
    return [
        label(effect),
        *(number(effect[key]) for key in ("estimate", "std_error", "ci_low", "ci_high")),
        p_value(effect["p_value"]),
    ]


def clearest_first(effects: Sequence[Entry]) -> list[Entry]:
    return sorted(effects, key=lambda effect: -abs(effect["estimate"] or 0) / (effect["std_error"] or float("inf")))


def in_words(target: str, effects: Sequence[Entry]) -> Iterator[str]:
    """The clearest effects."""
    judged = [effect for effect in effects if effect["std_error"]]
    clear = clearest_first([effect for effect in judged if effect["ci_low"] * effect["ci_high"] > 0])
    if clear:
        clauses = (_clause(target, effect) for effect in clear[:EFFECTS_IN_WORDS])
        yield f"On average, with the other variables fixed, {'; '.join(clauses)}."
    if judged:
        yield f"Clearly different from zero: {len(clear):,} of {counted(len(judged), 'average effect')}."


def _clause(target: str, effect: Entry) -> str:
    change = f"{target} is {number(abs(effect['estimate']), 3)} {'higher' if effect['estimate'] > 0 else 'lower'}"
    if effect["level"] is None:
        return f"{change} for each unit of {effect['variable']}"
    return f"{change} where {effect['variable']} is {effect['level']} than where it is {effect['reference']}"


# What `influence` says.


def of_influence(found: Entry) -> Iterator[Part]:
    yield Heading(f"What the fit of {found['target']} on {counted(found['n'], 'row')} rests on")
    for term in found["terms"]:
        yield _verdict(term)
        lines = [[left_out(each), number(each["estimate"]), number(shift(term, each), 2)] for each in term["most"]]
        yield Grid([f"without {found['by'] or 'row'}", term["term"], "change, in std errors"], lines)


def left_out(entry: Entry) -> str:
    return str(entry["level"]) if "level" in entry else _row_name(entry)


def shift(term: Entry, entry: Entry) -> float | None:
    return None if entry["estimate"] is None else (entry["estimate"] - term["estimate"]) / term["std_error"]


def _verdict(term: Entry) -> str:
    def rows(found: Entry) -> str:
        return f"{counted(found['count'], 'row')} ({percent(found['share'])})"

    lost, flipped = term["to_lose_significance"], term["to_change_sign"]
    none = f"no set under {MOST_SHARE:.0%} of the rows was found that"
    sign = f"leaving out {rows(flipped)} changes its sign" if flipped else f"{none} changes its sign"
    start = f"{term['term']} is {number(term['estimate'])}"
    if term["most"][0]["estimate"] is None:
        start += f" (with no estimate at all without {'row ' * ('row' in term['most'][0])}{left_out(term['most'][0])})"
    if not term["significant"]:
        return f"{start}, which is not significant; {sign}."
    if lost:
        return f"{start}: leaving out {rows(lost)} ends its significance, and {sign}."
    return f"{start}: {none} ends its significance{f', but {sign}' if flipped else ' or changes its sign'}."
