"""Several tables as one."""

from collections.abc import Sequence

import polars as pl

from ebpipe.files.cells import EXACT
from ebpipe.files.numbers import MISSING, is_text


def combine(frames: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """Stack tables by column name, in any case. Each column gets a type that holds all its values."""
    if len(frames) == 1:
        return frames[0]
    spelling: dict[str, str] = {}
    frames = [
        frame.rename({name: spelling.setdefault(name.casefold(), name) for name in frame.collect_schema()})
        for frame in frames
    ]
    schemas = [frame.collect_schema() for frame in frames]
    for name in spelling.values():
        dtypes = {i: schema[name] for i, schema in enumerate(schemas) if name in schema}
        if len(set(dtypes.values())) > 1:
            dtype = _widest([frames[i].select(name) for i in dtypes])
            for i in dtypes:
                frames[i] = frames[i].with_columns(_cast(pl.col(name), dtypes[i], dtype))
    return pl.concat(frames, how="diagonal")


def _cast(column: pl.Expr, old: pl.DataType, new: pl.DataType) -> pl.Expr:
    # Text goes to another type only when it is all missing.
    return (column.replace(MISSING, None) if old == pl.String != new else column).cast(new)


def _widest(parts: list[pl.LazyFrame]) -> pl.DataType:
    """The type for one column that differs between tables. Text that is all missing has no say."""
    columns = [(part, part.collect_schema().dtypes()[0]) for part in parts]
    numeric = [(part, dtype) for part, dtype in columns if dtype.is_numeric() or dtype == pl.Boolean]
    has_value = ~pl.first().is_in(MISSING) if numeric else pl.first().is_not_null()
    kept = [
        dtype
        for part, dtype in columns
        if dtype != pl.Null and (dtype != pl.String or part.select(has_value.any()).collect().item())
    ]
    if not kept or any(map(is_text, kept)) or 0 < len(numeric) < len(kept):
        return pl.String()
    empties = [pl.DataFrame(schema={"column": dtype}) for dtype in kept]
    widest = pl.concat(empties, how="vertical_relaxed").dtypes[0]
    if not widest.is_float() and widest != pl.Int128:
        return widest
    is_long = pl.first().cast(pl.Float64).abs().max() >= EXACT
    if any(part.select(is_long).collect().item() for part, dtype in numeric if dtype.is_integer()):
        return pl.String()
    return pl.Float64() if widest.is_float() else pl.Int64()
