"""A table in a grid of text cells, from a file or a sheet: its rows, without the lines that are not rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
import polars as pl

from ebpipe.core.errors import InputError
from ebpipe.files.headers import HEAD, NUMBER, Header, Line, check_titles, column_names, is_number
from ebpipe.files.numbers import MISSING
from ebpipe.files.request import Request, key

# A footnote starts with a mark or a lead-in, or is a sentence.
MARKED = re.compile(
    r"([*†‡©¹²³(\[]|\d[.)] ).*[^\W\d].*|```|[^\W\d].*[^\d][:：](\s.*)?|.*：.*",
    re.DOTALL,
)
PROSE = re.compile(rf"{MARKED.pattern}|(?=.*[^\W\d])(\S+\s+){{2,}}\S+", re.DOTALL)
FIRST_ROWS = 20
THOUSANDS = re.compile(r"(^|,)[^,\w]*[1-9]\d{0,2},\d{3}(\.\d+)?(,|$)")
UNIT = re.compile(r"[(\[]\D*[)\]]")


@dataclass(frozen=True)
class Block:
    cells: pl.DataFrame  # stripped text, with null for an empty cell; or plain integers
    lines: Sequence[int]
    ragged: dict[int, list[str]]  # by line, the cells of those that were cut or padded to fit
    is_last: bool

    def line(self, i: int) -> Line:
        number = int(self.lines[i])
        cells = self.ragged.get(number) or ["" if c is None else str(c) for c in self.cells.row(i)]
        return Line(number, cells)

    def without(self, lines: Collection[int]) -> "Block":
        if not len(lines):
            return self
        numbers = _array(self.lines)
        keep = ~np.isin(numbers, list(lines))
        ragged = {line: self.ragged[line] for line in self.ragged.keys() - set(lines)}
        return replace(self, cells=self.cells.filter(keep), lines=numbers[keep], ragged=ragged)

    def where(self, mask: pl.Series) -> list[Line]:
        return [self.line(i) for i in mask.arg_true()]


# Given the positions of the columns that have held plain integers so far, which are faster to parse as such.
Blocks = Callable[[Callable[[], Collection[int]]], Iterator[Block]]


@dataclass(frozen=True)
class Grid:
    header: Header
    separator: str | None  # a sheet has none
    blocks: Blocks  # of the lines below the header, as wide as it is

    @property
    def names(self) -> list[str]:
        """Without the columns that separators at the ends of lines would add."""
        lines = [self.header.cells, *(row.cells for row in self.header.rows)]
        width = len(self.header.cells)
        while self.separator and width > 1 and not any(any(cells[width - 1 : width]) for cells in lines):
            width -= 1
        return column_names(self.header.cells[:width])

    @cached_property
    def _numeric(self) -> list[int]:
        """The columns whose first cells are mostly numbers."""
        columns = zip_longest(*(row.cells[: len(self.header.cells)] for row in self.header.rows[:FIRST_ROWS]))
        filled = ([cell for cell in column if cell and cell not in MISSING] for column in columns)
        shares = (np.mean([bool(NUMBER.fullmatch(cell)) for cell in cells or [""]]) for cells in filled)
        return [i for i, share in enumerate(shares) if share > 1 / 3]

    @cached_property
    def _spacing(self) -> int:
        """2 where an empty line follows every row, as Python's csv module may write them on Windows."""
        return min((b.number - b.breaks - a.number for a, b in pairwise(self.header.rows)), default=1)

    def _is_apart(self, block: Block, i: int) -> bool:
        """Whether more empty lines stand above this one than between rows."""
        return i > 0 and block.lines[i] - block.lines[i - 1] - block.line(i - 1).breaks > self._spacing

    def rows(
        self, request: Request, integers: Callable[[], Collection[int]], totals: Collection[int] = ()
    ) -> Iterator[Block]:
        """Blocks of rows. Every other line is empty, or is noted, or is refused."""
        check_titles(self.header, request)
        if not any(self.header.cells):
            request.note(
                "Found no header, so the columns are column_1, column_2, ... `header` overrules this."
            )
        left_out = defaultdict(list, {"titles or comments": [line.number for line in self.header.titles]})
        finders: dict[str, Callable[[Block], list[Line]]] = {
            "titles or comments": _comments,
            "units": self._units,
            "footnotes": self._footnotes,
            "the header again": partial(self._repeated_headers, request.options.missing),
        }
        names = self.names
        for block in self.blocks(integers):
            block = block.without(_empty_lines(block))
            for what, find in finders.items():
                lines = [line.number for line in find(block)]
                left_out[what] += lines
                block = block.without(lines)
            if len(names) == 1:  # a footnote may have had empty lines above it
                block = block.without(_empty_lines(block))
            _refuse_ragged(block, len(names))
            block = block.without(totals)
            if block.cells.height:
                cells = block.cells[:, : len(names)]
                cells.columns = names
                yield replace(block, cells=cells)
        for what, lines in left_out.items():
            request.note_lines(lines, what)

    def _units(self, block: Block) -> list[Line]:
        """A line under the header with words over every column of numbers, and brackets or no label."""
        if len(self.header.rows) < 2:
            return []
        first, below = self.header.rows[:2]
        if first.has_number or first.number not in block.lines[:1]:
            return []
        units = [a for a, b in zip(first.cells, below.cells, strict=False) if NUMBER.fullmatch(b)]
        return [first] if any(map(UNIT.fullmatch, units)) or (any(units) and not first.cells[0]) else []

    def _footnotes(self, block: Block) -> list[Line]:
        """Lines of words at the end. The first reads as prose, unlike the rows, or follows an empty line."""
        height, width = block.cells.shape
        if not block.is_last or (width == 1 and not self._numeric):
            return []
        notes: list[Line] = []
        start = None
        for i in range(height - 1, max(height - HEAD, 0), -1):
            line = block.line(i)
            is_apart = self._is_apart(block, i)
            is_prose = (PROSE if self._numeric else MARKED).fullmatch(line.opening)
            if len(line.cells) != width or line.filled <= 1:
                is_note = is_prose or not any(map(NUMBER.fullmatch, line.cells))
            else:
                is_note = is_apart and self._is_split_note(line)
            if not is_note:
                break
            notes.append(line)
            is_heading = start and line.filled == 1 and line.number in block.ragged  # such as Notes
            if is_apart or is_heading or (is_prose and not self._has_prose_above(line.number)):
                start = len(notes)
        return [line for line in notes[: start or 0] if line.filled]

    def _is_split_note(self, line: Line) -> bool:
        """Whether a line as wide as a row is a footnote all the same, whose commas split it."""
        has_words = not all(is_number(line.cells[i]) or not line.cells[i] for i in self._numeric)
        if has_words and not line.has_number and line.filled == 2:
            return bool(PROSE.fullmatch(line.opening))
        is_marked = MARKED.fullmatch(line.opening) and not self._has_prose_above(line.number, MARKED)
        return bool(is_marked and (has_words or line.filled == 2))

    def _has_prose_above(self, number: int, prose: re.Pattern[str] = PROSE) -> bool:
        above = (line for line in self.header.rows if line.number < number)
        rows = (line for line in above if not self._numeric or (line.filled > 1 and line.has_number))
        return any(prose.fullmatch(line.opening) for line in rows)

    def _repeated_headers(self, missing: Collection[str], block: Block) -> list[Line]:
        """As in files that were joined end to end. Under other names, the columns would be mixed up."""
        header = self.header.cells
        names = [cell for cell in header if cell and not is_number(cell)]
        cells = block.cells.to_series(min([*self._numeric, block.cells.width - 1]))
        if cells.dtype != pl.String or not names or len(header) + len(self._numeric) < 2:
            return []
        if not self._numeric:  # names among words may be values
            return [line for line in block.where(cells.is_in(names)) if line.cells == header]
        at = cells.str.contains(r"^[^-+.\d]").arg_true()
        words = cells.gather(at)
        is_name = words.str.to_lowercase().is_in([name.lower() for name in names])
        repeats = []
        for i in sorted([*at.filter(is_name), *at.filter(~is_name & words.is_unique())[:HEAD]]):
            line = block.line(i)
            if list(map(key, line.cells)) == list(map(key, header)):
                repeats.append(line)
            elif not line.has_number and set(line.cells).isdisjoint(missing) and self._is_header(block, i):
                raise InputError(
                    f"line {line.number} looks like the header of another table. Keep one table in a file, "
                    f"or set `header` to {line.number} to read that one. If it is a row, give its marks in "
                    "`missing`.",
                    excerpt=line.excerpt,
                )
        return repeats

    def _is_header(self, block: Block, i: int) -> bool:
        """A line of words is one if it has the header's names, or if its words are all new to the table."""
        line, names = block.line(i), {key(cell) for cell in self.header.cells if cell}
        if len(names.intersection(map(key, line.cells))) > 1:
            return True
        if len(set(filter(None, line.cells))) < max(len(names), 2):
            return False
        is_new = all(column.eq_missing(column[i]).sum() == 1 for column in block.cells)
        has_id = re.search(r"\d", line.cells[0])
        return self._is_apart(block, i) or (len(self._numeric) > 1 and is_new and not has_id)


def _array(lines: Sequence[int]) -> Any:
    return np.arange(lines.start, lines.stop) if isinstance(lines, range) else lines


def _empty_lines(block: Block) -> list[int]:
    """In a table of one column, only those at the end: elsewhere they are missing values."""
    cells = block.cells
    if not all(cells.null_count().row(0)):
        return []
    is_empty = cells.select(pl.all_horizontal(pl.all().is_null())).to_series()
    if cells.width == 1:
        is_empty = is_empty.cum_min(reverse=True) & block.is_last
    lines = _array(block.lines)[is_empty.to_numpy()].tolist()
    return [line for line in lines if not any(block.ragged.get(line, ()))]


def _comments(block: Block) -> list[Line]:
    first = block.cells.to_series(0)
    lines = block.where(first.str.starts_with("#")) if first.dtype == pl.String else []
    return [  # but a full row whose id starts with # is data
        line
        for line in lines
        if line.is_comment
        and (line.number in block.ragged or (line.cells[0][:2] in ("# ", "##") and not line.has_number))
    ]


def _refuse_ragged(block: Block, named: int) -> None:
    """Spare separators at a line's end do no harm, unless an empty last cell may have been pushed there."""
    width = block.cells.width
    may_be_pushed = block.cells.to_series(width - 1).has_nulls()
    faults = [
        Line(number, cells)
        for number, cells in block.ragged.items()
        if len(cells) < named
        or any(cells[width:])
        or (len(cells) > width and (may_be_pushed or THOUSANDS.search(",".join(cells))))
    ]
    faults += [line for spare in block.cells[:, named:] for line in block.where(spare.is_not_null())]
    if faults:
        line = min(faults, key=lambda line: line.number)
        count = len(line.cells)
        raise InputError(
            f"line {line.number} has {count} field{'s' * (count != 1)} where the header has {named}. Mend or "
            "remove the line, or get the file again if it was cut short. If the table was misjudged, give "
            "its `separator` or its `header`.",
            excerpt=line.excerpt,
        )
