"""CSV and its relatives as a grid of cells. clevercsv finds the separator, and Arrow parses."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv

from ebpipe.core.errors import InputError
from ebpipe.files.grid import Block, Grid
from ebpipe.files.headers import HEAD, NUMBER, Header, Line, find_header, is_number
from ebpipe.files.request import Request
from ebpipe.files.text import BLOCK, Content, encoding_of, text_blocks

SEPARATORS = "\t;,|"
NO_SEPARATOR = "\x1f"  # for a file of one column


def delimited_grid(content: Content, request: Request) -> Grid:
    encoding = encoding_of(content, request)
    head = _head(text_blocks(content, encoding, 2**16), int(request.options.header or 0))
    given = request.options.separator
    if head.startswith("sep=") and head[5:6] == "\n":  # Excel's hint, a comment to us
        given, head = given or head[4], "# " + head
    separator, header = _layout(head, given, content.name.suffix.lower() in (".csv", ".tsv"), request)

    def blocks(integers: Callable[[], Collection[int]]) -> Iterator[Block]:
        above = 0
        for text, is_last in _marking_last(text_blocks(content, encoding)):
            if above < header.end:
                *skipped, text = text.split("\n", header.end - above)
                above += len(skipped)
            block, count = _block(text, separator, len(header.cells), above, integers())
            above += count
            yield replace(block, is_last=is_last)

    if (
        separator == NO_SEPARATOR
    ):  # only quotes around a number such as "1,234" show that commas would separate
        return Grid(header, "," if re.search('(?m)^"[0-9]+,', head) else "\t", blocks)
    return Grid(header, separator, blocks)


def _head(blocks: Iterator[str], header_line: int) -> str:
    lines, count, size = [], -header_line, 0
    for line in (line for block in blocks for line in block[:-1].split("\n")):
        lines.append(line + "\n")
        count += len(lines) <= header_line or not line.startswith("#")
        size += len(line) * (count > 0)
        if count > HEAD or (size > BLOCK // 8 and count > 10):
            break
    return "".join(lines)


def _layout(head: str, given: str | None, is_csv: bool, request: Request) -> tuple[str, Header]:
    """The separator and the header. What does not split both names and rows is only part of a cell."""

    def header_by(separator: str) -> Header:
        return _fitted(find_header(_lines(head, separator), request), separator, request)

    if given:
        return given, header_by(given)
    tables = []
    for separator in [*_dialect(head), " "]:
        header = header_by(separator)
        if _is_split(header, separator, is_csv):
            tables.append((separator, header))
            if any(header.cells) or not header.titles:  # else the title may be a header that was not split
                return tables[-1]
    return tables[0] if tables else (NO_SEPARATOR, header_by(NO_SEPARATOR))


def _is_split(header: Header, separator: str, is_csv: bool) -> bool:
    width, rows = len(header.cells), header.rows
    if width == 1:
        return False
    if separator == " ":  # spaces also stand between the words of a single column
        is_even = sum(len(row.cells) == width for row in rows) >= len(rows) / 2
        return is_even and (any(row.has_number for row in rows) or not (is_csv or header.titles))
    split = sum(len(row.cells) > 1 for row in rows)
    return (split > 0 and split + 1 >= len(rows) - split) or not (header.titles or rows[1:])


def _dialect(head: str) -> list[str]:
    """The separator, if any of the usual ones is on many lines."""
    lines = [line for line in head.split("\n") if line[:2] not in ("", "#", "# ", "##")]
    reach = {mark: sum(mark in line for line in lines) for mark in SEPARATORS}
    candidates = [mark for mark, count in reach.items() if count > max(reach.values()) / 2]
    if len(candidates) < 2:
        return candidates
    import clevercsv  # which takes 0.2 s

    sample = "\n".join(islice((line[:2000] for line in lines if any(map(line.count, candidates))), 30))
    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return sorted(candidates, key=lambda mark: not (dialect and mark == dialect.delimiter))


def _fitted(header: Header, separator: str, request: Request) -> Header:
    """The header, widened to the rows where they have row names or a separator at their ends."""
    cells, rows = header.cells, header.rows
    width, count = Counter(len(row.cells) for row in rows).most_common(1)[0] if rows else (0, 0)
    if count <= len(rows) / 2 or width == len(cells):
        return header
    usual = [row.cells for row in rows if len(row.cells) == width]
    if not any(any(line[min(width, len(cells)) :]) for line in [cells, *usual]):
        return replace(header, cells=(cells + [""] * width)[:width])
    has_row_names = width == len(cells) + 1 and len({row[0] for row in usual}) == count > 1
    if width == 2:  # or one column, of words with spaces or of numbers with commas
        has_row_names &= all(is_number(row[1]) for row in usual)
        has_row_names &= not all(NUMBER.fullmatch(separator.join(row)) for row in usual)
    if has_row_names:
        request.note("The header is one name short, as R writes it, so the first column is column_1.")
    return replace(header, cells=["", *cells]) if has_row_names else header


def _marking_last(blocks: Iterator[str]) -> Iterator[tuple[str, bool]]:
    """The last block is never short, so that it holds all of the footnotes."""
    text, following = next(blocks, ""), next(blocks, "")
    for block in blocks:
        yield text, False
        text, following = following, block
    yield text + following, True


def _lines(text: str, separator: str) -> list[Line]:
    """A few lines of any widths. A record that spans lines has the number of its last."""
    table, ragged = _parse(_regular(text, separator), separator, 1)
    singles, lines, number = iter(table.column(0).to_pylist()), [], 0
    for i in range(len(table) + len(ragged)):
        cells = ragged.get(i) or [next(singles) or ""]
        number += 1 + "".join(cells).count("\n")
        lines.append(Line(number, [cell.strip() for cell in cells]))
    return lines


def _block(text: str, separator: str, width: int, above: int, integers: Collection[int]) -> tuple[Block, int]:
    """The cells of some text that has `above` lines above it, and the number of its lines."""
    text = _regular(text, separator)
    try:
        integers = () if integers and _has_padded_number(text, separator) else integers
        table, ragged = _parse(text + "\n", separator, width, integers)  # an open quote swallows this line
    except pa.ArrowInvalid:
        if not integers:
            raise
        return _block(text, separator, width, above, ())
    if ragged and integers:
        return _block(text, separator, width, above, ())
    cells = pl.DataFrame(table)
    if ragged:
        fitted = [[cell or None for cell in (row + [""] * width)[:width]] for row in ragged.values()]
        order = np.concatenate([np.delete(np.arange(len(cells) + len(ragged)), list(ragged)), list(ragged)])
        cells = pl.concat([cells, pl.DataFrame(fitted, cells.schema, orient="row")])[np.argsort(order)]
    count = text.count("\n") if '"' in text else len(cells) - 1
    lines: Any = range(above + 1, above + len(cells) + 1)
    if count != len(cells) - 1:
        lines = _spanning(cells, ragged, separator, above, count)
    cells = cells.head(-1)
    if any(space in text for space in ' "\u00a0\t' if space != separator):
        cells = cells.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
    by_line = {int(lines[i]): [cell.strip() for cell in row] for i, row in ragged.items()}
    return Block(cells, lines[:-1], by_line, is_last=False), count


def _parse(
    text: str, separator: str, width: int, integers: Collection[int] = ()
) -> tuple[pa.Table, dict[int, list[str]]]:
    """The records of this width and, by position, the cells of the others."""
    others: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: Any) -> str:
        others[row.actual_columns][row.number - 1] = row.text
        return "skip"

    data = (text or "\n").encode()
    types = {str(i): pa.int64() if i in integers else pa.string() for i in range(width)}
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=set_aside),
        csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False),
    )
    ragged: dict[int, list[str]] = {}
    for other_width, records in others.items():
        columns = _parse("\n".join(records.values()) + "\n", separator, other_width)[0].to_pydict().values()
        ragged |= {i: [cell or "" for cell in row] for i, *row in zip(records, *columns, strict=True)}
    return table, ragged


def _spanning(
    cells: pl.DataFrame, ragged: dict[int, list[str]], separator: str, above: int, count: int
) -> Any:
    """Each record's first line, where cells hold line breaks. A quote that has swallowed rows is refused."""
    breaks = pl.sum_horizontal(pl.col(pl.String).str.count_matches("\n", literal=True), pl.lit(0))
    spans = 1 + cells.with_columns(breaks=breaks)["breaks"].to_numpy().astype(int)
    for i, row in ragged.items():
        spans[i] = 1 + "".join(row).count("\n")
    lines = above + 1 + np.cumsum(spans) - spans
    for i in np.flatnonzero(spans > 1).tolist():
        row = ragged.get(i) or ["" if cell is None else str(cell) for cell in cells.row(i)]
        is_open = i == len(cells) - 1 and lines[i] <= above + count
        if is_open or _holds_rows(row, separator, cells.width):
            fault = "never closes" if is_open else f"takes in the rows down to line {lines[i] + spans[i] - 1}"
            raise InputError(
                f"line {lines[i]} opens a quote that {fault}. Close or remove it, write out any ditto marks, "
                "or get the file again if it was cut short.",
                excerpt=Line(lines[i], row).excerpt.partition("\n")[0],
            )
    return lines


def _holds_rows(row: list[str], separator: str, width: int) -> bool:
    """Whether, with its quotes ignored, a record is several rows."""
    whole = separator.join(cell if "\n" in cell else "" for cell in row)
    widths = [line.count(separator) + 1 for line in whole.split("\n") if line]
    cell = next(cell for cell in row if "\n" in cell)
    is_ditto = cell[0] in (separator, "\n")
    has_number = any(map(NUMBER.fullmatch, re.split(f"[\n{re.escape(separator)}]", cell)))
    return widths.count(width) > max(len(widths) * 2 / 3, 1) and (is_ditto or has_number or len(widths) > 2)


def _regular(text: str, separator: str) -> str:
    """Without the spaces that align columns, or that would hide an opening quote."""
    quoted = '"(?:[^"]|"")*"'
    if separator == " ":
        gaps = (f"({quoted})?[ \t]+", "$1 ") if '"' in text else ("[ \t]{2,}|\t", " ")
        text = _replaced(text.replace("\n", " \n"), *gaps)
        return text.replace(" \n", "\n").replace("\n ", "\n").lstrip(" ")
    if '"' in text and ' "' in text:
        return _replaced(text, rf"(?m)(^|\x{ord(separator):02x}) *({quoted})", "$1$2")
    return text


def _replaced(text: str, pattern: str, replacement: str) -> str:
    return pl.Series([text]).str.replace_all(pattern, replacement).item()  # far faster than `re`


def _has_padded_number(text: str, separator: str) -> bool:
    """Whether a cell starts as 007, 0x1F, -07 or +7 do, which an integer would not keep."""
    codes = np.frombuffer(f"\n{text}\n\n".encode(), np.uint8)
    is_gap = (codes <= ord('"')) | (codes == ord(separator))
    first, second = codes[1:-2], codes[2:-1]
    is_padded = (first == ord("0")) & (second >= ord("0")) & ~is_gap[2:-1]
    if "-" in text or "+" in text:
        is_padded |= (first == ord("+")) | (
            (first == ord("-")) & (second == ord("0")) & (codes[3:] != ord("."))
        )
    return bool((is_padded & is_gap[:-3]).any())
