"""What calamine does not tell of a sheet, from its XML: how far it reaches, and an ods file's merged cells.

calamine spends 32 bytes on each cell between the corners of a sheet, so one stray cell could cost gigabytes.
"""

import re
import zipfile
from pathlib import Path, PurePath
from xml.etree import ElementTree

from ebpipe.core.errors import InputError

MAX_EMPTY = 10**7  # cells
FILLED_CELL = re.compile(rb'[<:]c (?:[^>]* )?r="([A-Z]+)(\d+)"[^>/]*>(?!</)')
ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Merged = list[tuple[tuple[int, int], tuple[int, int]]]  # the first and last row and column of each, from 0


def check_xlsx(path: Path, name: str) -> None:
    """Refuse a sheet with a stray cell."""
    if not _holds(path, "xl/workbook.xml"):
        return
    with zipfile.ZipFile(path) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        link = next(
            value for s in sheets if s.get("name") == name for k, value in s.items() if k.endswith("}id")
        )
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(element.attrib["Target"] for element in links if element.get("Id") == link)
        count = height = width = 0
        with archive.open(str(PurePath("/xl", target))[1:]) as file:
            while chunk := file.read(2**24):
                if filled := FILLED_CELL.findall(chunk):
                    count, height = count + len(filled), int(filled[-1][1])
                    width = max(width, *map(_column_number, {letters for letters, _ in filled}))
    _refuse_stray_cell(name, count, height, width, " Or choose another `sheet`.")


def check_ods(path: Path) -> dict[str, Merged]:
    """Refuse a stray cell in any sheet, as calamine loads them all. Gives each sheet's merged cells."""
    if not _holds(path, "content.xml"):
        return {}
    sheets: dict[str, Merged] = {}
    merged: Merged = []
    row = column = count = height = width = 0
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as file:
        for _, element in ElementTree.iterparse(file):
            kind = element.tag.removeprefix(ODS)
            if kind in ("table-cell", "covered-table-cell"):
                if span := _number(element, "rows-spanned") - 1:
                    merged.append(((row, column), (row + span, column)))
                column += _number(element, "columns-repeated")
                if len(element):
                    count, height, width = count + 1, row + 1, max(width, column)
            elif kind == "table-row":
                row, column = row + _number(element, "rows-repeated"), 0
                element.clear()
            elif kind == "table":
                name = element.get(f"{ODS}name", "")
                _refuse_stray_cell(name, count, height, width)
                sheets[name], merged = merged, []
                row = count = height = width = 0
    return sheets


def _holds(path: Path, part: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return part in archive.namelist()


def _number(element: ElementTree.Element, of: str) -> int:
    return int(element.get(f"{ODS}number-{of}", 1))


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**i for i, letter in enumerate(reversed(letters)))


def _refuse_stray_cell(name: str, count: int, height: int, width: int, advice: str = "") -> None:
    if height * width > MAX_EMPTY + 10 * count:
        from xlsxwriter.utility import xl_col_to_name

        column = xl_col_to_name(width - 1)
        raise InputError(
            f"the sheet '{name}' has {count:,} cells, but reaches to {column}{height}. Delete the stray "
            f"cells in row {height} or column {column}.{advice}"
        )
