"""Numbers from a column of any type."""

import sys

import numpy as np
import polars as pl

from ebpipe.core.arrays import Array
from ebpipe.core.errors import require

MISSING = ["", ".", "NA", "na", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan"]
MISSING += ["NULL", "null", "None", r"\N"]


def read_number(column: pl.Series) -> tuple[Array, Array]:
    """The column's values, NaN where there is none, and where that is because it holds something else."""
    kind = column.dtype
    require(
        not (kind.is_nested() or kind.is_temporal()), f"Column '{column.name}' holds {kind}, not numbers."
    )
    if _is_number(kind):
        return column.cast(pl.Float64).to_numpy(), np.zeros(len(column), bool)
    read = column.to_frame("x").select(as_number(pl.col("x"), kind), bad=is_unreadable(pl.col("x"), kind))
    return read.to_series(0).to_numpy(), read["bad"].fill_null(False).to_numpy()


def as_number(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The column as Float64: null where it is missing or unreadable.

    Text too small for a double, such as the p-value 1e-400, gives the smallest double rather than zero.
    """
    if _is_number(dtype):
        return column.cast(pl.Float64).fill_nan(None)
    if not is_text(dtype):
        return pl.when(False).then(column.is_null().cast(pl.Float64))
    text = _text(column)
    value = text.cast(pl.Float64, strict=False).fill_nan(None)
    smallest = pl.when(text.str.starts_with("-")).then(-sys.float_info.min).otherwise(sys.float_info.min)
    return pl.when(~is_out_of_range(text, value)).then(value).when(value == 0).then(smallest).name.keep()


def is_unreadable(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Where the column holds something that is neither a number nor a mark for a missing one."""
    if _is_number(dtype):
        return column.is_null() & False
    if not is_text(dtype):
        return column.is_not_null()
    return column.is_not_null() & ~_text(column).is_in(MISSING) & as_number(column, dtype).is_null()


def is_out_of_range(text: pl.Expr, value: pl.Expr) -> pl.Expr:
    """Where `text` has digits other than 0, but was parsed to a `value` of zero or infinity."""
    return ((value == 0) | value.is_infinite()) & text.str.contains(r"^[^eE]*[1-9]")


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def is_text(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def _text(column: pl.Expr) -> pl.Expr:
    return column.cast(pl.String).str.strip_chars()
