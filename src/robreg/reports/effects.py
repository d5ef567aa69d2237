"""What a report says about effects."""

from collections.abc import Iterator, Sequence
from typing import Any

from robreg.evaluation.effects import Entry
from robreg.reports.parts import Grid, Heading, Part
from robreg.wording import counted, number, p_value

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
