"""Which of a table's time columns orders its rows, when the user names none."""

import numpy as np

from robreg.stores.loading import Table
from robreg.tables.clock import possible_clocks
from robreg.tables.rows import MOMENT, Column, Rows

LEAST_PERIODS = 12  # with fewer, no correlation between them can be clear
MOST_COUNTED = 2000  # periods


def likeliest_clock(table: Table, target: str) -> list[Column]:
    """Dates go before numbers, unless they are too few. Otherwise it is the one that tells the most periods apart."""
    others = {name: evidence for name, evidence in table.evidence.items() if name != target}
    clocks = [[*map(table.quantity, names)] for names in possible_clocks(others)]
    if len(clocks) < 2:
        return clocks[0] if clocks else []

    def merit(clock: list[Column]) -> tuple[bool, int]:
        periods = min(len(set(table.rows([], clock).reduce(_earliest))), MOST_COUNTED)
        return clock[0].kind == "time" and periods >= LEAST_PERIODS, periods

    return max(clocks, key=merit)


def _earliest(rows: Rows) -> list[int]:
    return [*np.unique(rows.keys[MOMENT])[:MOST_COUNTED].tolist()]
