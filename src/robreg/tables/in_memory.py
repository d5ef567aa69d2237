"""Tables that Python holds: those of polars, pandas and Arrow, and dicts of arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from robreg.errors import DataError, UsageError

POLARS_TIME_UNITS = ("ms", "us", "ns")


def as_frame(data: Any) -> tuple[pl.DataFrame, list[str]]:
    """The table, and those of its columns that were once a pandas index."""
    try:
        if isinstance(data, pl.DataFrame | pl.LazyFrame):
            frame = data.collect() if isinstance(data, pl.LazyFrame) else data
            if not any(isinstance(dtype, pl.BaseExtension) for dtype in frame.dtypes):
                return frame, []
            return _from_arrow(frame)
        if isinstance(data, Mapping) or hasattr(data, "iloc"):  # pandas gives its columns as a dict does
            return pl.DataFrame([_as_series(str(name), values) for name, values in data.items()]), []
        if hasattr(data, "__arrow_c_stream__"):
            return _from_arrow(data)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise DataError(f"Cannot read the table: {str(error).splitlines()[0]}") from error
    raise UsageError("The data must be a path, a polars, pyarrow or pandas table, or a dict of arrays.")


def _from_arrow(data: Any) -> tuple[pl.DataFrame, list[str]]:
    """`data` is whatever pyarrow makes a table of."""
    import pyarrow as pa

    from robreg.tables.arrow_types import converter, stored_index

    table = pa.table(data)
    return converter(table.schema)(table), stored_index(table.schema)


def _as_series(name: str, values: Any) -> pl.Series:
    if getattr(values, "ndim", 1) != 1 or np.isscalar(values):
        raise ValueError(f"'{name}' is not a column of values")
    dtype = getattr(values, "dtype", None)
    if hasattr(dtype, "categories") and "mixed" in values.dtype.categories.inferred_type:  # Arrow takes one type
        values = getattr(values, "cat", values).rename_categories(str)
    if not isinstance(dtype, np.dtype):
        if hasattr(dtype, "na_value"):  # one of pandas' own types
            return _from_arrow({name: values})[0].to_series()
    elif dtype.kind == "O":
        values = [None if str(v) in ("None", "nan", "<NA>", "NaT") and not isinstance(v, str) else v for v in values]
    elif dtype.kind in "mM" and dtype != "datetime64[D]" and np.datetime_data(dtype)[0] not in POLARS_TIME_UNITS:
        values = np.asarray(values).astype(f"{dtype.kind}8[us]")
    return pl.Series(name, values, strict=False)
