"""Results as CSV, TSV, Parquet or xlsx. A file appears whole or not at all, and text is never a formula."""

import math
import os
from decimal import Decimal
from pathlib import Path

import polars as pl

from ebpipe.core.errors import InputError, require
from ebpipe.files.replace import replacing

SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = [*SEPARATORS, ".parquet", ".xlsx"]
XLSX_ROWS, XLSX_COLUMNS, XLSX_CHARACTERS = 1_048_575, 16_384, 32_767


def check_output(path: Path) -> None:
    """Fail before any work is done if `write_table` could not write here."""
    require(
        path.suffix.lower() in SUFFIXES,
        f"Cannot write '{path}': its name must end in one of {', '.join(SUFFIXES)}.",
    )
    require(path.parent.is_dir(), f"Cannot write '{path}': there is no folder '{path.parent}'.")
    require(not path.is_dir(), f"Cannot write '{path}': it is a folder.")
    require(os.access(path.parent, os.W_OK), f"Cannot write '{path}': its folder is read-only.")


def write_table(frame: pl.LazyFrame, path: Path) -> None:
    check_output(path)
    suffix = path.suffix.lower()
    try:
        with replacing(path) as draft:
            if suffix == ".parquet":
                frame.sink_parquet(draft)
            elif suffix == ".xlsx":
                _write_workbook(frame, draft)
            else:
                _defused(frame).sink_csv(draft, separator=SEPARATORS[suffix])
    except OSError as error:
        raise InputError(f"Cannot write '{path}': {error.strerror or error}.") from error


def csv_text(frame: pl.DataFrame | pl.LazyFrame) -> str:
    return _defused(frame.lazy()).collect().write_csv()


def _flat(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Columns that a spreadsheet has no type for, as text."""

    def flat(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if dtype.is_nested():
            return (
                pl.struct(column.alias("v"))
                .struct.json_encode()
                .str.slice(5)
                .str.head(-1)
                .replace("null", None)
            )
        if dtype == pl.Binary:
            return column.bin.encode("hex")
        if dtype == pl.Duration:
            return column.dt.to_string()
        return column.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else column

    schema = frame.collect_schema()
    return frame.select(flat(pl.nth(i), dtype).alias(name) for i, (name, dtype) in enumerate(schema.items()))


def _defused(frame: pl.LazyFrame) -> pl.LazyFrame:
    """An apostrophe before text that a spreadsheet would run. A number or a lone sign is safe."""

    def defuse(text: pl.Expr) -> pl.Expr:
        is_formula = text.str.contains(r"^\s*[-+=@].|^[\t\r]") & text.cast(pl.Float64, strict=False).is_null()
        return pl.when(is_formula).then("'" + text).otherwise(text).name.keep()

    frame = _flat(frame).with_columns(defuse(pl.col(pl.String)))
    names = frame.collect_schema().names()
    safe = pl.DataFrame({"name": names}, {"name": pl.String}).select(defuse(pl.first())).to_series()
    return frame.rename(dict(zip(names, safe, strict=True)))


def _write_workbook(frame: pl.LazyFrame, path: Path) -> None:
    import xlsxwriter

    table = _flat(frame).head(XLSX_ROWS + 1).collect()
    lengths = table.select(pl.col(pl.String).str.len_chars().max().fill_null(0))
    longest = max((length.item() for length in lengths), default=0)
    for size, limit, unit in (
        (table.height, XLSX_ROWS, "rows"),
        (table.width, XLSX_COLUMNS, "columns"),
        (longest, XLSX_CHARACTERS, "characters in a cell"),
    ):
        require(
            size <= limit, f"An xlsx sheet holds at most {limit:,} {unit}. Write .csv or .parquet instead."
        )
    options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    options |= {"remove_timezone": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, type(sheet).write_string)  # or {=...} would be an array formula
        sheet.freeze_panes(1, 0)
        sheet.write_row(0, 0, table.columns, book.add_format({"bold": True}))
        patterns = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
        styles = [
            book.add_format({"num_format": patterns.get(d.base_type(), "General")}) for d in table.dtypes
        ]
        for i, name in enumerate(table.columns):
            sheet.set_column(i, i, min(max(len(name) + 2, 12), 40))
        for i, row in enumerate(table.iter_rows(), 1):
            for j, cell in enumerate(row):
                if cell is not None:
                    sheet.write(i, j, _held_by_excel(cell), styles[j])


def _held_by_excel(cell: object) -> object:
    """Excel has no infinity, and keeps 15 digits of a number."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    if isinstance(cell, Decimal) and Decimal(f"{cell:.15g}") != cell:
        return f"{cell:f}"
    return str(cell) if isinstance(cell, int | Decimal) and not -(10**15) < cell < 10**15 else cell
