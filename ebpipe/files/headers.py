"""Where a table's header is, and the names that its columns get."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ebpipe.core.errors import InputError, require
from ebpipe.files.numbers import MISSING
from ebpipe.files.request import Request, key, listed

HEAD = 100  # lines, not counting comments, in which the header is looked for
MAX_TITLES = 20  # lines of several cells
MAX_COLUMNS = 20_000
NUMBER = re.compile(r"[-+−–<>($€£ ]{0,3}[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+−]?\d+)?[%)€*]{0,3}")
YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True)
class Line:
    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def opening(self) -> str:
        return next(filter(None, self.cells), "")

    @property
    def breaks(self) -> int:
        """Inside quoted cells."""
        return "".join(self.cells).count("\n")

    @property
    def has_number(self) -> bool:
        return any(map(is_number, self.cells))

    @property
    def is_comment(self) -> bool:
        """It starts with #, and does not look like a row with an id such as #12, or like #N/A."""
        first = self.cells[0]
        return first[:1] == "#" and (first[1:2] in "# " or not (self.has_number or first[1:].isdigit()))

    @property
    def excerpt(self) -> str:
        return f"line {self.number}: {' | '.join(self.cells)[:200]}"


@dataclass(frozen=True)
class Header:
    cells: list[str]  # all empty if the table has no header
    end: int  # the last line above the rows
    titles: list[Line]
    rows: list[Line]  # the first few


def is_number(cell: str) -> bool:
    """Roughly: enough to tell a row from a header."""
    return bool(cell and (NUMBER.fullmatch(cell) or cell in MISSING))


def find_header(head: Sequence[Line], request: Request) -> Header:
    """Among a table's first lines, below any titles and comments."""
    lines = [line for line in head if line.filled]
    require(lines, "the file is empty.")
    given = request.options.header
    if given is None or given is True:
        top = _top(lines, request)
        has_header = given or not _is_row(lines[top], lines[top + 1 :], request)
    elif given:
        top = next((i for i, line in enumerate(lines) if line.number == given), -1)
        require(top >= 0, f"`header` is {given}, but that line is empty or past the end.")
        has_header = True
    else:
        top, has_header = _top(lines, request, is_named=False), False
    first = lines[top]
    require(len(first.cells) <= MAX_COLUMNS, f"it has more than {MAX_COLUMNS:,} columns.")
    rows = [line for line in lines[top + has_header :] if not line.is_comment]
    if has_header:
        return Header(first.cells, first.number, lines[:top], rows)
    return Header([""] * len(first.cells), first.number - 1, lines[:top], rows)


def check_titles(header: Header, request: Request) -> None:
    """Refuse to skip, unasked, lines that look like a table of their own."""
    titles = [line for line in header.titles if line.filled > 1 and not line.is_comment]
    numeric = [[i for i, cell in enumerate(line.cells) if i and is_number(cell)] for line in titles]
    names = {key(cell) for cell in header.cells if cell}
    is_table = (
        any(a and a == b == c for a, b, c in zip(numeric, numeric[1:], numeric[2:], strict=False))
        or sum(len(columns) > 1 for columns in numeric) > 1
        or any(len(names.intersection(map(key, line.cells))) > 1 for line in titles[:-1])
        or len(titles) > MAX_TITLES
    )
    if is_table and type(request.options.header) is not int:
        raise InputError(
            f"{listed([line.number for line in titles])} look like a table, but line {header.end} looks like "
            "the header of another. Keep one table in a file, or give the header's line as `header`.",
            excerpt=titles[-1].excerpt,
        )


def _top(lines: list[Line], request: Request, is_named: bool = True) -> int:
    """The index of the table's first line."""
    kept = [i for i, line in enumerate(lines) if not line.is_comment] or [0]
    rows = [lines[i] for i in kept]
    # A header may leave its first cell empty, over the row names.
    filled = [row.filled + (not row.cells[0] and all(row.cells[1:])) for row in rows]
    numeric = [row.has_number for row in rows]
    top = next((k for k, count in enumerate(filled) if count > 1), 0)  # a lone cell is a title
    if not is_named:
        return kept[top]
    above = lines[max(kept[0] - 1, 0)]
    if kept[0] and numeric[0] and all(above.cells) and len(above.cells) == len(rows[0].cells):
        return kept[0] - 1  # no comment, but a header such as #CHROM or '# of claims'
    if top and max(filled) == 2 and numeric[top] and rows[top].number == rows[top - 1].number + 1:
        top -= 1  # one name, over row names and a column
    # Names over numbers, below emptier lines, or below titles that an empty line or a year gives away.
    full = [k for k, count in enumerate(filled) if count == max(filled)]
    names = next((k for k in full if numeric[k : k + 2] == [False, True]), None)
    if names and (
        all(numeric[k] for k in full if k < names) or rows[names].number > rows[names - 1].number + 1
    ):
        top = names
    elif filled[top] <= max(filled) / 2 and not _is_row(rows[full[0]], rows[full[0] + 1 :], request):
        top = full[0]
    found = [request.found_in(row.cells) for row in rows]
    return kept[top if found[top] or not any(found) else found.index(max(found))]


def _is_row(first: Line, below: Sequence[Line], request: Request) -> bool:
    """Whether a table's first line is data, so that it has no header."""
    numbers = [cell for cell in first.cells if NUMBER.fullmatch(cell)]
    if not numbers or request.found_in(first.cells):
        return False
    if request.found_in(column_names([""] * len(first.cells))[1:]) or all(map(is_number, first.cells)):
        return True
    like = next((line.cells for line in below if line.filled > 1), [])
    is_alike = len(like) == len(first.cells) and all(
        is_number(a) == is_number(b) for a, b in zip(first.cells, like, strict=True) if a and b
    )
    if not is_alike or not first.cells[0] or request.options.wide or all(map(YEAR.fullmatch, numbers)):
        return False
    # A word and then numbers, as in the rows below. Columns are named by rising numbers, such as doses.
    values = [float(number) for number in numbers if re.fullmatch(r"\d+(\.\d+)?", number)]
    is_rising = len(values) == len(numbers) > 1 and all(a < b for a, b in pairwise(values))
    if not is_rising or key(first.cells[0]).strip("0123456789") == key(like[0]).strip("0123456789"):
        return True
    if len(values) < 3 or values[-1] - values[0] != len(values) - 1:
        raise InputError(
            f"line {first.number} could be the header or a row. Set `header` to {first.number} if it is the "
            "header, or to 0 if there is none.",
            excerpt=first.excerpt,
        )
    return False


def column_names(header: Iterable[object]) -> list[str]:
    """Stripped, never empty, and distinct even to DuckDB, which ignores case."""
    given = ["" if cell is None else unicodedata.normalize("NFC", str(cell).strip()) for cell in header]
    given = [re.sub(r"\s*\n\s*", " ", name) for name in given]
    # polars takes * and ^...$ for patterns, not names.
    given = [f"{name}_" if re.fullmatch(r"\*|\^.*\$", name) else name for name in given]
    reserved = {name.casefold() for name in given}
    names: dict[str, str] = {}
    for position, cell in enumerate(given, 1):
        name = stem = cell or f"column_{position}"
        copy = 1
        while name.casefold() in names or (name != cell and name.casefold() in reserved):
            copy += 1
            name = f"{stem}_{copy}"
        names[name.casefold()] = name
    return list(names.values())
