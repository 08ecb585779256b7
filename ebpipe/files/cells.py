"""Text cells to typed columns: a survey of how each column spells its numbers, then a reading of each."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ebpipe.core.errors import InputError
from ebpipe.files import numbers
from ebpipe.files.numbers import (
    MISSING,
    WITH_COMMA,
    WITH_POINT,
    as_typed,
    is_marked,
    only,
    respelled,
    undressed,
)
from ebpipe.files.request import Request

EXACT = 2**53  # past this a double drops digits of a whole number
SAMPLE = 1000  # cells
WHOLE, GROUP = "(0|[1-9][0-9]*)", "[-+]?[1-9][0-9]{0,2}"

# Each kind of cell is named by an example. The first pattern that a cell matches gives its kind.
KINDS = {
    "12": "0|-?[1-9][0-9]{0,14}",
    "1.230": rf"{GROUP}\.[0-9]{{2}}0",
    "1.234": rf"{GROUP}\.[0-9]{{3}}",
    "0.25": rf"[-+]?{WHOLE}?\.[0-9]+[1-9]|[-+]{WHOLE}?\.[0-9]+",
    "0.5": rf"{WHOLE}?\.[0-9]",
    "0.50": rf"{WHOLE}?\.[0-9]+",
    "1,230": f"{GROUP},[0-9]{{2}}0",
    "1,234": f"{GROUP},[0-9]{{3}}",
    "0,25": f"[-+]?{WHOLE}?,[0-9]+[1-9]|[-+]{WHOLE}?,[0-9]+",
    "0,5": f"{WHOLE}?,[0-9]",
    "0,50": f"{WHOLE}?,[0-9]+",
    "NA": "|".join(map(re.escape, MISSING)),
    "long": "-?([1-9][0-9]{15,17}|[1-8][0-9]{18})",
    "1e-400": r"[-+]?[0-9.,]+[eE](-32[4-9]|\+?3(09|[12][0-9])|[-+]?(3[3-9]|[4-9][0-9]|[1-9][0-9]{2,})[0-9])",
    "1e-5": rf"[-+]?{WHOLE}(\.[0-9]+[eE][-+]?|[eE][-+])[0-9]+|-{WHOLE}[eE][0-9]+|(?i:[-+]?inf(inity)?)",
    "1E3": rf"\+?{WHOLE}[eE][0-9]+|\+[0-9]{{1,15}}|-0",  # or +44: codes, unless they stand among fractions
    "007": r"[-+]?[0-9]+\.?[0-9]*([eE][-+]?[0-9]+)?|([0-9]{3}\.){3}[0-9]{3}",  # or an IP address
    "1 234": f"{GROUP}({numbers.GAP}[0-9]{{3}})+",
    "1,234,567": f"{GROUP}(,[0-9]{{2,3}})*,[0-9]{{3}}",
    "1.234.567": rf"{GROUP}(\.[0-9]{{3}})+",
    "1,234.5": WITH_POINT,
    "1.234,5": WITH_COMMA,
}
MEASURED = rf"-?{WHOLE}\.[0-9]+"
PROVES = {
    ".": {"0.25", "0.5", "0.50", "1,234.5", "1,234,567"},
    ",": {"0,25", "0,5", "0,50", "1.234,5", "1.234.567"},
}
DOUBTFUL = {",": {"1,230", "1,234"}, ".": {"1.230", "1.234"}}
WHOLE_NUMBERS = {"12", "long", "1 234", "1,234,567", "1.234.567", "1E3", "007"}
PLAIN = {"12", "long", "0.25", "0.5", "0.50", "1e-400", "1e-5", "1E3", "007"}  # as programs write them


@dataclass(frozen=True)
class Reading:
    """How to read a column: its type, and its decimal mark if its numbers need respelling."""

    dtype: type[pl.DataType]
    mark: str | None = None
    is_dressed: bool = False
    role: str | None = None
    missing: tuple[str, ...] = ()

    @property
    def is_verbatim(self) -> bool:
        return self == Reading(pl.String)

    def of(self, cells: pl.Series) -> pl.Series:
        if self.missing:
            cells = only(cells, ~is_marked(cells, self.missing))
        if self.mark:
            plain = as_typed(cells, self.mark, self.role) if self.is_dressed else respelled(cells, self.mark)
            cells = plain.fill_null(cells)
            cells = only(cells, ~is_marked(cells, self.missing)) if self.missing else cells
        values = cells.cast(self.dtype, strict=False)
        return values.fill_nan(None) if self.dtype is pl.Float64 else values


@dataclass
class Column:
    """What the cells of one column have shown so far."""

    name: str
    role: str | None
    is_label: bool
    kinds: Counter[str] = field(default_factory=Counter)
    examples: dict[str, tuple[int, str]] = field(default_factory=dict)  # each kind's first line and cell
    dress: Counter[str] = field(default_factory=Counter)
    sample: pl.Series | None = None

    @property
    def is_text(self) -> bool:
        """Whatever else it holds. A stray word or two leave a column of use as numbers."""
        if self.is_label:
            return bool(self.kinds.keys() - {"12", "long", "NA"})
        return self.role is None and self.kinds["word"] > max(self.kinds.total() / 10, 1)

    @property
    def is_measured(self) -> bool:
        """So plainly that more numbers with a point can tell nothing new."""
        return self.kinds["0.25"] + self.kinds["0.5"] >= SAMPLE and "0.25" in self.kinds

    @property
    def marks(self) -> set[str]:
        return {mark for mark, kinds in PROVES.items() if kinds & self.kinds.keys() and not self.is_text}

    @property
    def doubt(self) -> str | None:
        """A kind of cell, if there is one, whose value depends on the decimal mark."""
        return (
            None if self.is_text else min(self.kinds.keys() & (DOUBTFUL[","] | DOUBTFUL["."]), default=None)
        )

    def has_codes(self, mark: str) -> bool:
        """Whether a last 0 means something: in 1.10 beside 1.1 or 1.9, or in the month 2024.10."""
        if self.sample is None or self.kinds.keys().isdisjoint([f"0{mark}50", f"1{mark}230"]):
            return False
        examples = [cell for _, cell in self.examples.values()]
        if any(cell[0] == "-" for cell in examples):
            return False
        cells = {cell.replace(mark, ".") for cell in [*self.sample, *examples] if cell and mark in cell}
        if all(re.fullmatch(r"(19|20)\d\d\.(0[1-9]|1[0-2])", cell) for cell in cells):
            return True
        fractions = [cell.rstrip("0") for cell in cells if "e" not in cell]
        # Measurements have a fixed count of decimals or of digits, or no zeros at the end.
        is_outline = (
            f"0{mark}5" in self.kinds
            and all(re.fullmatch(rf"\d+\.{WHOLE}", cell) for cell in cells)
            and len({len(cell.replace(".", "").lstrip("0")) for cell in cells}) > 1
        )
        return is_outline or len(set(fractions)) < len(fractions)


class Survey:
    """The types of a table's columns, learnt a block of cells at a time. A sheet has no separator."""

    def __init__(self, names: Sequence[str], separator: str | None, request: Request) -> None:
        self.columns = [Column(name, request.role(name), request.is_label(name)) for name in names]
        self.separator, self.request = separator, request

    def add(self, block: pl.DataFrame, lines: Sequence[int]) -> None:
        by_role = defaultdict(list)
        for column, cells in zip(self.columns, block, strict=True):
            if cells.dtype == pl.Int64:
                column.kinds["12"] += cells.count()
                if max(map(abs, np.array([cells.min() or 0, cells.max() or 0], float))) >= EXACT:
                    column.kinds["long"] += 1
            elif not (column.is_text and column.kinds.total() >= SAMPLE):
                column.sample = cells.head(SAMPLE) if column.sample is None else column.sample
                by_role[column.role, column.is_label, column.is_measured].append((column, cells))
        for alike in by_role.values():  # end to end, so that thousands of columns cost no more than one
            self._add([column for column, _ in alike], pl.concat(cells for _, cells in alike), lines)

    def _add(self, columns: list[Column], cells: pl.Series, lines: Sequence[int]) -> None:
        def record(kind: str, text: pl.Series, at: NDArray[np.intp]) -> None:
            bounds = np.searchsorted(at, np.arange(len(columns) + 1) * len(lines)).tolist()
            for i in np.flatnonzero(np.diff(bounds)).tolist():
                columns[i].kinds[kind] += bounds[i + 1] - bounds[i]
                if kind not in columns[i].examples:
                    columns[i].examples[kind] = int(lines[at[bounds[i]] % len(lines)]), text[bounds[i]]

        def sift(text: pl.Series, at: NDArray[np.intp]) -> tuple[pl.Series, NDArray[np.intp]]:
            """Record the cells that are numbers, and give the rest."""
            for kind, pattern in [("0.25", MEASURED)] * columns[0].is_measured + list(KINDS.items()):
                if len(text) and (hit := text.str.contains(f"^(?:{pattern})$")).any():
                    is_hit = hit.to_numpy()
                    record(kind, text.filter(hit), at[is_hit])
                    text, at = text.filter(~hit), at[~is_hit]
            return text, at

        role, missing = columns[0].role, () if columns[0].is_label else self.request.options.missing
        is_filled = cells.is_not_null() & ~is_marked(cells, missing) if missing else cells.is_not_null()
        others, at = sift(cells.filter(is_filled), np.flatnonzero(is_filled.to_numpy()))
        words_at = at
        if len(others) and not columns[0].is_label:
            bare = undressed(others, role)
            is_dressed = bare.str.contains(f"{WITH_POINT}|{WITH_COMMA}")
            dressed_at, words_at = at[is_dressed.to_numpy()], at[~is_dressed.to_numpy()]
            sift(bare.filter(is_dressed), dressed_at)
            for dress, pattern in {"any": "", "percent": "[%％]", "bound": "[<>≤≥＜＞]"}.items():
                wearers = dressed_at[others.filter(is_dressed).str.contains(pattern).to_numpy()] // len(lines)
                for i, count in zip(*np.unique(wearers, return_counts=True), strict=True):
                    columns[i].dress[dress] += int(count)
        record("word", cells.gather(words_at), words_at)

    def readings(self) -> list[Reading]:
        in_file = self._file_mark()
        return [self._reading(column, self._mark(column, in_file) or ".", in_file) for column in self.columns]

    def conclude(self, unit: str = "line") -> None:
        """Refuse numbers that could be read in two ways, and note what was assumed of the others."""
        in_file = self._file_mark()
        for column in self.columns:
            if (kind := column.doubt) and not self._mark(column, in_file):
                line, cell = column.examples[kind]
                raise InputError(
                    f"{unit} {line} has a number like 1{kind[1]}234 in column '{column.name}', which could "
                    "be 1234 or 1.234. Set `decimal` to '.' or ','.",
                    excerpt=cell,
                )
            if bounds := column.dress["bound"]:
                self.request.note(
                    f"Used the bound, as 0.001 for <0.001, in {bounds:,} of the cells in '{column.name}'."
                )
            if percents := column.dress["percent"]:
                bare = column.kinds.total() - column.kinds["word"] - column.kinds["NA"] - percents
                rest = f" Its {bare:,} numbers with no % are as written." * bool(bare)
                self.request.note(f"Read the percentages in column '{column.name}' as hundredths.{rest}")

    def _reading(self, column: Column, mark: str, in_file: str | None) -> Reading:
        kinds = column.kinds.keys() - {"NA"}
        has_fractions = kinds - WHOLE_NUMBERS - DOUBTFUL["," if mark == "." else "."] - {"word"}
        if column.role is None:
            # Unless this is a file of decimal commas, 1,2 may be a list.
            is_list = "," in column.marks and (in_file or ("," if self.separator == ";" else ".")) != ","
            is_code = kinds & {"007", "long" if has_fractions else "1E3"} or column.has_codes(mark)
            if column.is_text or is_list or is_code or kinds <= {"word"}:
                return Reading(pl.String)
        is_float = has_fractions or column.dress["percent"] or kinds & {"007", "1E3"}
        dtype = pl.String if kinds & {"word", "1e-400"} else pl.Float64 if is_float else pl.Int64
        is_dressed = bool(column.dress)
        is_plain = not is_dressed and kinds <= PLAIN | {"word"} | (DOUBTFUL["."] if mark == "." else set())
        missing = () if column.is_label else self.request.options.missing
        return Reading(
            dtype, None if is_plain else mark, is_dressed, column.role if is_dressed else None, missing
        )

    def _file_mark(self) -> str | None:
        """The decimal mark that was given, or that the role columns show, or else that all columns do."""
        in_roles = set().union(*(column.marks for column in self.columns if column.role is not None))
        in_all = set().union(*(column.marks for column in self.columns)) if self.separator != "," else set()
        marks = in_roles or in_all
        return self.request.options.decimal or (marks.pop() if len(marks) == 1 else None)

    def _mark(self, column: Column, in_file: str | None) -> str | None:
        """A column's decimal mark: by its own numbers, else by the file's, else by the separator."""
        if self.request.options.decimal:
            return self.request.options.decimal
        if not self.separator and "1.234" in column.kinds:  # perhaps a true number, among some typed as text
            return None if "," in column.marks else "."
        if column.marks or not (doubt := column.doubt):
            return next(iter(column.marks)) if len(column.marks) == 1 else None
        if self.separator in (",", None):
            if doubt[1] == "," and not in_file:
                in_file = "".join(set().union(*(other.marks for other in self.columns)))
            return None if in_file == "," else "."
        # Beside 239, 7,840 is no decimal: one format would write 239,000 and the other 7,84.
        has_whole = "12" in column.kinds
        if in_file or self.separator != ";":
            return in_file or ("." if doubt[1] == "." or (doubt == "1,230" and has_whole) else None)
        return "," if (doubt[1] == "," and not has_whole) or (doubt == "1.230" and has_whole) else None


def typed(block: pl.DataFrame, readings: Sequence[Reading]) -> pl.DataFrame:
    columns, alike = block.get_columns(), defaultdict(list)
    for i, reading in enumerate(readings):
        alike[reading, columns[i].dtype].append(i)
    for (reading, dtype), positions in alike.items():
        cells = pl.concat(columns[i] for i in positions)
        values = reading.of(cells) if dtype == pl.String else cells.cast(reading.dtype)
        for k, i in enumerate(positions):
            columns[i] = values.slice(k * block.height, block.height).alias(columns[i].name)
    return pl.DataFrame(columns)
