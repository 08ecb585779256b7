"""A sheet of a workbook as a grid of cells, read by calamine."""

from contextlib import suppress
from datetime import datetime, time
from pathlib import Path
from typing import Any

import polars as pl
import python_calamine as calamine

from ebpipe.core.errors import InputError, require
from ebpipe.files.grid import Block, Grid
from ebpipe.files.headers import HEAD, Header, Line, find_header
from ebpipe.files.request import Request
from ebpipe.files.sheet_xml import Merged, check_ods, check_xlsx


def sheet_grid(path: Path, request: Request) -> Grid:
    merged = check_ods(path)
    with path.open("rb") as file:
        book = calamine.CalamineWorkbook.from_filelike(file)

    def rows_of(name: str, limit: int | None = None) -> list[list[str]]:
        check_xlsx(path, name)
        return _rows(book, name, merged.get(name, []), limit, request.options.decimal or ".")

    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    likely = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    depth = HEAD + int(request.options.header or 0)
    if request.options.sheet is None and likely[1:]:
        merits = {name: _merit(rows_of(name, depth), request) for name in likely}
        likely = [name for name in likely if merits[name] == max(merits.values())]
    rows = rows_of(request.choose("sheet", [sheet.name for sheet in sheets], likely))
    require(any(map(any, rows)), "the sheet is empty.")
    header = _header(rows[:depth], request)
    cells = pl.DataFrame(rows[header.end :], {str(i): pl.String for i in range(len(rows[0]))}, orient="row")
    cells = cells.select(pl.all().replace("", None))
    used = [i for i, column in enumerate(cells) if header.cells[i] or column.count()]  # not the margins
    lines = [Line(line.number, [line.cells[i] for i in used]) for line in header.rows]
    header = Header([header.cells[i] for i in used], header.end, header.titles, lines)
    block = Block(cells[:, used], range(header.end + 1, len(rows) + 1), {}, is_last=True)
    return Grid(header, None, lambda _: iter([block]))


def _header(rows: list[list[str]], request: Request) -> Header:
    used = [i for i, column in enumerate(zip(*rows, strict=True)) if any(column)]
    require(used, f"the sheet's first {HEAD} rows are empty. Give the header's row as `header`.")
    start, end = used[0], used[-1] + 1
    header = find_header([Line(n, row[start:end]) for n, row in enumerate(rows, 1)], request)
    cells = [""] * start + header.cells + [""] * (len(rows[0]) - end)
    below = [Line(line.number, rows[line.number - 1]) for line in header.rows]
    return Header(cells, header.end, header.titles, below)


def _merit(rows: list[list[str]], request: Request) -> tuple[int, bool, bool]:
    """How likely a sheet is to be the one: by the columns that have roles, or else by a column of numbers."""
    found = max(map(request.found_in, rows), default=0)
    below: list[Line] = []
    with suppress(InputError):  # what is wrong with the sheet is told if it is chosen
        below = _header(rows, request).rows
    has_numbers = sum(line.has_number for line in below) > len(below) / 2
    if request.numbers and not any(line.has_number for line in below) and below:
        found = 0  # a sheet that only explains the columns
    return found, bool(found or has_numbers), bool(found or below)


def _rows(
    book: calamine.CalamineWorkbook, name: str, merged: Merged, limit: int | None, decimal: str
) -> list[list[str]]:
    """From A1, as text. A merged cell's value holds for all its rows."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges or []
    except calamine.MergedCellsNotSupported:  # ods
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    values = sheet.to_python(skip_empty_area=False, nrows=limit)
    rows = [
        [cell.strip() if isinstance(cell, str) else _text(cell, decimal) for cell in row] for row in values
    ]
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else repr(cell).replace(".", decimal)
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
