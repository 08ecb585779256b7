"""A sheet of a workbook as a grid of cells, read by calamine."""

import re
import zipfile
from contextlib import suppress
from datetime import datetime, time
from pathlib import Path, PurePath
from typing import Any
from xml.etree import ElementTree

import polars as pl
import python_calamine as calamine

from ebpipe.core.errors import InputError, require
from ebpipe.files.grid import Block, Grid
from ebpipe.files.headers import HEAD, Header, Line, find_header
from ebpipe.files.request import Request

MAX_EMPTY = 10**7  # cells: calamine spends 32 bytes on each one between the corners of a sheet


def sheet_grid(path: Path, request: Request) -> Grid:
    with path.open("rb") as file:
        book = calamine.CalamineWorkbook.from_filelike(file)

    def rows_of(name: str, limit: int | None = None) -> list[list[str]]:
        _refuse_stray_cell(path, name)
        return _rows(book, name, limit, request.options.decimal or ".")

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


def _rows(book: calamine.CalamineWorkbook, name: str, limit: int | None, decimal: str) -> list[list[str]]:
    """From A1, as text. A merged cell's value holds for all its rows."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # ods
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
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


def _refuse_stray_cell(path: Path, name: str) -> None:
    """One cell far from the table would cost gigabytes, so an xlsx sheet is measured before it is read."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        link = next(
            value for s in sheets if s.get("name") == name for k, value in s.items() if k.endswith("}id")
        )
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(element.attrib["Target"] for element in links if element.get("Id") == link)
        count, rows, columns = 0, 0, ""
        with archive.open(str(PurePath("/xl", target))[1:]) as file:
            while chunk := file.read(2**24):
                if filled := re.findall(rb'[<:]c r="([A-Z]+)(\d+)"[^>/]*>', chunk):
                    count, rows = count + len(filled), int(filled[-1][1])
                    letters = {columns, *(column.decode() for column in {cell[0] for cell in filled})}
                    columns = max(letters, key=lambda column: (len(column), column))
    width = sum((ord(letter) - 64) * 26**i for i, letter in enumerate(reversed(columns)))
    require(
        rows * width <= MAX_EMPTY + 10 * count,
        f"the sheet '{name}' has {count:,} cells, but reaches to {columns}{rows}. Delete the stray cells "
        f"in row {rows} or column {columns}, or choose another `sheet`.",
    )
