"""The array type of the whole package, and how many columns make one matrix."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

STACK_CELLS = 2**16  # so many cells of short columns are worked on as one matrix; a long column is never copied


def stack_width(rows: int) -> int:
    return max(STACK_CELLS // max(rows, 1), 1)
