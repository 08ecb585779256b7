"""Readers for workbooks, JSON Lines, R data and tables in memory. Each imports its library on first use."""

import json
import warnings
from collections.abc import Iterator, Mapping
from datetime import date
from numbers import Integral
from pathlib import Path
from typing import Any

import polars as pl

from ebpipe.core.errors import InputError, require
from ebpipe.files.cells import EXACT, Survey, typed
from ebpipe.files.headers import column_names, find_header
from ebpipe.files.text import encoding_of, open_bytes, text_blocks


def read_workbook(path: Path) -> pl.DataFrame:
    """The first visible sheet whose table has a column of numbers or, failing that, the largest."""
    import fastexcel

    with open_bytes(path) as file:
        book = fastexcel.read_excel(file.read())
    tables = []
    for name in book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, dtypes="string")
        if sheet.visible == "visible" and sheet.height > 1:
            numbers = book.load_sheet(name, header_row=None, dtypes="float").to_polars()
            tables.append(_sheet_table(pl.DataFrame(list(map(_exact_text, sheet.to_polars(), numbers)))))
            if any(dtype.is_numeric() for dtype in tables[-1].dtypes):
                return tables[-1]
    require(any(table.height for table in tables), "no sheet has a header with rows under it.")
    return max(tables, key=len)


def _sheet_table(cells: pl.DataFrame) -> pl.DataFrame:
    cells = cells.slice(find_header(cells.head(100).fill_null("").rows()))
    cells = cells[[column.name for column in cells if column.count()]]
    cells.columns = column_names(cells.row(0))
    cells = cells.slice(1)
    if cells.width > 1:
        cells = cells.filter(pl.any_horizontal(pl.all().is_not_null()))
    survey = Survey(cells.columns, None)
    survey.add(cells)
    survey.refuse_doubt(lambda _: "a number is stored as text")
    return typed(cells, survey.readings())


def _exact_text(text: pl.Series, number: pl.Series) -> pl.Series:
    # fastexcel rounds a number that it turns to text, and 1e-20 would become 0.
    is_rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    exact = number.cast(pl.String).zip_with(is_rounded, text).str.strip_chars()
    return exact.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").replace("", None)


def json_blocks(path: Path) -> Iterator[pl.LazyFrame]:
    lines = 0
    for text in text_blocks(path, encoding_of(path)):
        if not text.isspace():
            try:
                block = pl.read_ndjson(text.encode(), infer_schema_length=None)
                # polars orders the keys by chance, and Int128 ids are too long for the warehouse.
                keys = [*json.loads(text.lstrip().partition("\n")[0]), *sorted(block.columns)]
                yield block[list(dict.fromkeys(keys))].lazy().cast({pl.Int128: pl.String})
            except (pl.exceptions.PolarsError, ValueError):
                records = [
                    _record(line, n) for n, line in enumerate(text.split("\n"), lines + 1) if line.strip()
                ]
                names = dict.fromkeys(name for record in records for name in record)
                yield from_memory({name: [record.get(name) for record in records] for name in names}).lazy()
        lines += text.count("\n")


def _record(line: str, number: int) -> dict[str, Any]:
    """A line that may hold what strict JSON does not, such as the NaN that Python writes."""
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    require(isinstance(record, dict), f"line {number} is not one whole JSON object: {line[:80]!r}.")
    return record


def read_r(path: Path) -> pl.DataFrame:
    """An rds file's object; of an rda file's, the only table or the one named as the file is."""
    import pandas as pd
    import rdata

    classes = dict(rdata.conversion.DEFAULT_CLASS_MAP) | {
        "Date": lambda days, _: pd.array(pd.to_datetime(days, unit="D").date, "date32[pyarrow]"),
        "POSIXct": lambda seconds, _: pd.to_datetime(seconds, unit="s", utc=True).array,
        "integer64": lambda bits, _: pd.arrays.IntegerArray(bits.view("i8"), bits.view("i8") == -(2**63)),
    }
    is_single = path.suffix.lower() == ".rds"
    with warnings.catch_warnings(action="ignore"):  # of other classes, which come as their bare values
        found = (rdata.read_rds if is_single else rdata.read_rda)(path, constructor_dict=classes)
    if not is_single:
        tables = {name: value for name, value in found.items() if isinstance(value, pd.DataFrame)} or found
        require(
            len(tables) == 1 or path.stem in tables,
            f"it holds {', '.join(tables) or 'nothing'}. Save the one table that you want with saveRDS().",
        )
        found = tables.get(path.stem, next(iter(tables.values())))
    if hasattr(found, "to_pandas"):  # a vector or matrix with names
        found = found.to_pandas()
    if getattr(found, "ndim", None) == 1:
        found = pd.DataFrame({"value": found})
    try:
        table = pd.DataFrame(found)
    except ValueError:
        raise InputError("it holds no data frame, matrix or vector.") from None
    return from_memory(
        table.rename_axis(None).rename(columns=lambda n: f"V{n + 1}" if isinstance(n, int) else n)
    )


def from_memory(table: Any) -> pl.DataFrame:
    """A polars, pandas or Arrow table, or a mapping from names to columns."""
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
        columns = list(zip(table.column_names, table.columns, strict=True))
    elif hasattr(table, "__arrow_c_stream__"):
        return pl.DataFrame(table)
    else:
        raise InputError(
            f"it is a {type(table).__name__}. Give a path, a data frame, an Arrow table or a dict of columns."
        )
    names = column_names(name for name, _ in columns)
    series = [_series(name, values) for name, (_, values) in zip(names, columns, strict=True)]
    lengths = {column.name: len(column) for column in series}
    require(len(set(lengths.values())) <= 1, f"its columns differ in length: {lengths}.")
    return pl.DataFrame(series)


def _series(name: str, values: Any) -> pl.Series:
    require(
        hasattr(values, "__len__") and not isinstance(values, str), f"'{name}' is not a column of values."
    )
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
