"""The array type of the whole package, and the base of the state that a model file keeps."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from numpy.typing import NDArray

Array = NDArray[Any]

STACK_CELLS = 2**16  # so many cells are worked on as one matrix
LONG_COLUMN = 2**12  # rows; a shorter column is worth copying into such a matrix


def stack_width(rows: int) -> int:
    return max(STACK_CELLS // max(rows, 1), 1)


def stacked_slices(columns: int, rows: int) -> Iterator[slice]:
    """So many columns, a few at a time. Each stack stays in the cache."""
    width = stack_width(rows)
    return (slice(start, min(start + width, columns)) for start in range(0, columns, width))


class Record(Struct, frozen=True, forbid_unknown_fields=True):
    """A field that is renamed here and not in model/schema.py is an error, and never silently takes its default."""
