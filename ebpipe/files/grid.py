"""A table in a grid of text cells, from a file or a sheet: its rows, without the lines that are not rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from ebpipe.core.errors import InputError
from ebpipe.files.headers import HEAD, NUMBER, Header, Line, check_titles, column_names, is_number
from ebpipe.files.request import Request

# A footnote starts with a mark or a lead-in, or is a sentence.
PROSE = re.compile(
    r"[*†‡©¹²³(\[].*[^\W\d].*|```|[^\W\d].*[^\d][:：](\s.*)?|.*：.*|(\S+\s+){2,}\S+", re.DOTALL
)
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
        if not block.is_last or (width == 1 and not any(line.has_number for line in self.header.rows)):
            return []
        notes: list[Line] = []
        start = None
        for i in range(height - 1, max(height - HEAD, 0), -1):
            line = block.line(i)
            is_apart = line.number > block.lines[i - 1] + 1
            is_prose = PROSE.fullmatch(next(filter(None, line.cells), ""))
            is_short = len(line.cells) != width or line.filled <= 1
            has_values = any(map(NUMBER.fullmatch, line.cells))
            if not (is_prose and (is_short or (is_apart and line.filled == 2))) and (
                has_values or not is_short
            ):
                break
            notes.append(line)
            is_heading = start and line.filled == 1 and line.number in block.ragged  # such as Notes
            if is_apart or is_heading or (is_prose and not self._has_prose_above(line.number)):
                start = len(notes)
        return [line for line in notes[: start or 0] if line.filled]

    def _has_prose_above(self, number: int) -> bool:
        full = (line for line in self.header.rows if line.number < number and line.has_number)
        return any(line.filled > 1 and PROSE.fullmatch(line.cells[0]) for line in full)

    def _repeated_headers(self, missing: Collection[str], block: Block) -> list[Line]:
        """As in files that were joined end to end. Under other names, the columns would be mixed up."""
        header = self.header.cells
        names = [cell for cell in header if cell and not is_number(cell)]
        # Names among numbers stand out, but among words they may be values.
        numeric = [i for row in self.header.rows[:1] for i, c in enumerate(row.cells) if NUMBER.fullmatch(c)]
        cells = block.cells.to_series(min([*numeric, block.cells.width - 1]))
        if cells.dtype != pl.String or not names or len(header) + len(numeric) < 2:
            return []
        named = block.where(cells.is_in(names))
        others = [line for line in named if len(set(line.cells) & set(names)) > 1]
        if len(gaps := np.flatnonzero(np.diff(_array(block.lines)) > 1)) < min(len(cells) / 3, HEAD):
            apart = (
                [i for i in (gaps + 1).tolist() if (cells.eq_missing(cells[i])).sum() == 1]
                if len(names) > 1
                else []
            )
            others += [line for line in map(block.line, apart) if line.filled >= len(names)]  # marks recur
        for line in others:
            if (
                numeric
                and line.cells != header
                and not line.has_number
                and set(line.cells).isdisjoint(missing)
            ):
                raise InputError(
                    f"line {line.number} looks like the header of another table. Keep one table in a file, "
                    f"or set `header` to {line.number} to read that one.",
                    excerpt=line.excerpt,
                )
        return [line for line in named if line.cells == header]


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
        if len(cells) < named or any(cells[width:]) or (len(cells) > width and may_be_pushed)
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
