"""Which default features have so many gaps that they would cost most of the rows."""

import numpy as np

from robreg.arrays import Array
from robreg.stores.loading import Table
from robreg.tables.evidence import missing_labels
from robreg.tables.rows import Column, Rows

LEAST_COMPLETE = 0.5  # the share of the labelled rows that the default features must leave


def sparse_columns(table: Table, target: str, names: list[str]) -> list[str]:
    """The emptiest are given up first, until enough rows are complete. At least one feature stays."""
    present = {name: table.evidence[name].present for name in names}
    gappy = sorted((name for name in names if present[name] < table.height), key=lambda name: -present[name])
    if sum(table.height - present[name] for name in gappy) <= (1 - LEAST_COMPLETE) * table.height:
        return []
    columns = [Column(target, "number"), *(_column(table, name) for name in gappy)]

    def complete_rows(rows: Rows) -> Array:
        """With the target alone, and then with each further column."""
        has_value = [rows.keys[c.name] != -1 if c.kind == "key" else ~np.isnan(rows.numbers[c.name]) for c in columns]
        return np.asarray(np.logical_and.accumulate(has_value).sum(1))

    labelled, *complete = table.rows(columns).reduce(complete_rows)
    affordable = sum(count >= LEAST_COMPLETE * labelled for count in complete)
    return gappy[max(affordable, len(gappy) == len(names)) :]


def _column(table: Table, name: str) -> Column:
    kind = table.evidence[name].kind
    if kind == "number" or kind == "time":
        return table.quantity(name)
    return Column(name, "key", missing_marks=missing_labels(table.evidence[name]))
