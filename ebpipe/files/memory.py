"""Tables in memory: polars, pandas, Arrow, or a dict of columns."""

import re
from collections.abc import Mapping
from datetime import date
from numbers import Integral
from typing import Any

import polars as pl

from ebpipe.core.errors import InputError, require
from ebpipe.files.cells import EXACT
from ebpipe.files.headers import column_names


def from_memory(table: Any) -> pl.DataFrame:
    if isinstance(table, pl.LazyFrame | pl.DataFrame):
        return table.lazy().collect()
    if type(table).__module__.startswith("pandas"):
        columns = list(table.items()) if table.ndim == 2 else [(table.name, table)]
        index = table.index
        if any(index.names) or index.dtype.kind not in "iu":  # labels, not row numbers
            columns = [(name, index.get_level_values(i)) for i, name in enumerate(index.names)] + columns
    elif isinstance(table, Mapping):
        columns = list(table.items())
    elif hasattr(table, "column_names"):
        columns = list(zip(table.column_names, map(_held_by_polars, table.columns), strict=True))
    elif hasattr(table, "__arrow_c_stream__"):
        import pyarrow as pa

        return from_memory(pa.table(table))
    else:
        raise InputError(
            f"it is a {type(table).__name__}. Give a path, a data frame, an Arrow table or a dict of columns."
        )
    names = column_names(name for name, _ in columns)
    series = [_series(name, values) for name, (_, values) in zip(names, columns, strict=True)]
    lengths = {column.name: len(column) for column in series}
    require(len(set(lengths.values())) <= 1, f"its columns differ in length: {lengths}.")
    return pl.DataFrame(series)


def polars_type(kind: Any) -> Any:
    """The nearest Arrow type that polars has: UTC for a zone such as +05:30, text for long decimals."""
    import pyarrow as pa

    if pa.types.is_timestamp(kind) and re.match(r"[-+]\d", kind.tz or ""):
        return pa.timestamp(kind.unit, "UTC")
    if pa.types.is_decimal256(kind):
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else pa.string()
    fields = [kind.field(i) for i in range(kind.num_fields)]
    held = [field.with_type(polars_type(field.type)) for field in fields]
    if held == fields:
        return kind
    if pa.types.is_map(kind):
        return pa.map_(*held[0].type)
    return pa.struct(held) if pa.types.is_struct(kind) else pa.large_list(held[0])


def _held_by_polars(column: Any) -> Any:
    return column.cast(polars_type(column.type)) if hasattr(column, "type") else column


def _series(name: str, values: Any) -> pl.Series:
    require(
        hasattr(values, "__len__") and not isinstance(values, str), f"'{name}' is not a column of values."
    )
    if getattr(getattr(values, "dtype", None), "tz", None):  # pandas, perhaps in a zone such as +05:30
        import pyarrow as pa

        values = _held_by_polars(pa.array(values))
    try:
        series = pl.Series(name, values)
        if str(getattr(values, "dtype", "")) == "category" and series.dtype.is_numeric():
            return series.cast(pl.String).cast(pl.Categorical)
        if not isinstance(series.dtype, pl.Object | pl.BaseExtension):  # such as the intervals of pandas.cut
            return series
    except (TypeError, ValueError, OverflowError):
        pass  # values of several types
    cells = [None if str(cell) in ("None", "nan", "<NA>", "NaT") else cell for cell in values]
    if all(
        isinstance(cell, float | None) or (isinstance(cell, Integral) and abs(int(cell)) <= EXACT)
        for cell in cells
    ):
        return pl.Series(name, [None if cell is None else float(cell) for cell in cells], pl.Float64)
    if all(isinstance(cell, date | None) for cell in cells):
        return pl.Series(name, cells)
    return pl.Series(name, [None if cell is None else str(cell) for cell in cells], pl.String)
