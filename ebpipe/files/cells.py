"""Text cells to typed columns. A column becomes numbers only if all of it is, and nothing is lost."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import cast

import polars as pl

from ebpipe.core.errors import InputError
from ebpipe.files.numbers import MISSING, is_out_of_range

EXACT = 2**53  # past this a double drops digits of a whole number
MAX_LABELS = 1000  # a column with more distinct numbers holds measurements
SEED_ROWS = 100
GAP = "[ '’\u00a0\u202f\u2009]"  # between thousands, with either decimal mark


def _number(grouped: str, decimal: str) -> str:
    whole = rf"(0|[1-9][0-9]*|[1-9][0-9]{{0,2}}({GAP}[0-9]{{3}})+|{grouped})"
    return rf"^[-+−]?({whole}({decimal}[0-9]+)?|{decimal}[0-9]+)([eE][-+]?[0-9]+)?$"


WITH_POINT = _number(r"[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}", r"\.")
WITH_COMMA = _number(r"[1-9][0-9]{0,2}(\.[0-9]{3})+", ",")
CELL = pl.col("cell")

# Each kind of cell is named by an example. The first pattern that a number matches gives its kind.
KINDS = {
    "1,230": r"^[-+−]?[1-9][0-9]{0,2},[0-9]{2}0$",
    "1.230": r"^[-+−]?[1-9][0-9]{0,2}\.[0-9]{2}0$",
    "1,234": r"^[-+−]?[1-9][0-9]{0,2},[0-9]{3}$",
    "1.234": r"^[-+−]?[1-9][0-9]{0,2}\.[0-9]{3}$",
    "1,234,567": r",.*,",
    "1.234.567": r"\..*\.[0-9]*$",
    "0,5": r",[^.]*$",
    "1,234.5": rf"(,|−|{GAP}).*[.eE]",
    "1 234": rf"−|{GAP}",
    "0.5": r"\.",
    "1e-5": r"[eE][-+]|^-.*[eE]",
    "1E3": r"[eE+]",  # or +44: codes, unless they stand among fractions
}
PROVES = {".": {"0.5", "1,234.5", "1,234,567"}, ",": {"0,5", "1.234.567"}}
DOUBTFUL = {",": {"1,230", "1,234"}, ".": {"1.230", "1.234"}}
RESPELLED = {"1,230", "1,234", "1,234,567", "1.234.567", "0,5", "1,234.5", "1 234"}
FRACTIONS = {"0.5", "0,5", "1,234.5", "1e-5"}


@cache
def _kind() -> pl.Expr:
    plain = _respell(CELL, ".")
    is_word = (
        ~(CELL.str.contains(WITH_POINT) | CELL.str.contains(WITH_COMMA))
        | CELL.str.contains(r"^([0-9]{3}\.){3}[0-9]{3}$")  # an IP address
    )
    kind = (
        pl.when(CELL.is_in(MISSING))
        .then(pl.lit("NA"))
        .when(CELL.str.contains(r"^(?i)[-+]?inf(inity)?$"))
        .then(pl.lit("1e-5"))
        .when(is_word)
        .then(pl.lit("word"))
        .when(is_out_of_range(plain, plain.cast(pl.Float64, strict=False)))
        .then(pl.lit("1e-400"))
        .when(CELL.str.contains(r"^-?[0-9]+$") & CELL.cast(pl.Int64, strict=False).is_null())
        .then(pl.lit("word"))
        .when(~CELL.cast(pl.Int64, strict=False).is_between(-EXACT, EXACT))
        .then(pl.lit("long"))
    )
    for name, pattern in KINDS.items():
        kind = kind.when(CELL.str.contains(pattern)).then(pl.lit(name))
    return kind.otherwise(pl.lit("12")).alias("kind")


def _respell(text: pl.Expr, mark: str) -> pl.Expr:
    """Numbers as programs write them, and other cells as they are. `mark` decides 1,234 and 1.234."""
    point, comma = text.str.contains(WITH_POINT), text.str.contains(WITH_COMMA)
    bare = text.str.replace_all(GAP, "").str.replace("−", "-", literal=True)
    return (
        pl.when(comma if mark == "," else comma & ~point)
        .then(bare.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True))
        .when(point)
        .then(bare.str.replace_all(",", "", literal=True))
        .otherwise(text)
    )


@dataclass(frozen=True)
class Reading:
    """How to read a column: its type, and its decimal mark if its numbers need respelling."""

    dtype: type[pl.DataType]
    mark: str | None = None

    def of(self, text: pl.Expr) -> pl.Expr:
        value = (_respell(text, self.mark) if self.mark else text).cast(self.dtype, strict=False)
        return value.fill_nan(None) if self.dtype is pl.Float64 else value


@dataclass
class Column:
    """What the cells of one column have shown so far."""

    kinds: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    spellings: set[str] = field(default_factory=set)

    @property
    def is_words(self) -> bool:
        return self.kinds["word"] > self.kinds.total() - self.kinds["word"] - self.kinds["NA"]

    @property
    def is_mixed(self) -> bool:
        """With more than a stray word or two, no method can use the column, and "1,2" may be a list."""
        return self.kinds["word"] > max(self.kinds.total() / 10, 1)

    @property
    def marks(self) -> set[str]:
        return {mark for mark, kinds in PROVES.items() if kinds & self.kinds.keys() and not self.is_words}

    def unusual(self, cells: pl.Series) -> pl.Series:
        """The cells that may be of a new kind. Patterns are slow, so plain numbers are only counted."""
        if self.is_words and self.kinds.total() >= MAX_LABELS:
            return cells.clear()
        if cells.dtype == pl.Int64:
            if cells.count() and max(abs(cast(int, cells.min())), cast(int, cells.max())) < EXACT:
                self.kinds["12"] += cells.count()
                return cells.clear()
            cells = cells.cast(pl.String)
        kind = next((kind for kind in ("0.5", "0,5") if kind in self.kinds), "12")
        text = CELL.str.replace_many([",", "."], [".", "_"]) if kind == "0,5" else CELL
        size = text.cast(pl.Int64 if kind == "12" else pl.Float64, strict=False).abs()
        usual = size.is_between(0, EXACT, closed="none") & ~CELL.str.contains(r"^(-?0[0-9]|\+)") | (
            CELL == "0"
        )
        others = cells.to_frame("cell").drop_nulls().filter(~usual.fill_null(False)).to_series()
        self.kinds += Counter({kind: cells.count() - len(others)})
        return others

    def note_spellings(self, cells: pl.Series) -> None:
        if self.kinds.keys() & {"0.5", *DOUBTFUL["."]} and not self.is_words:
            for part in (cells.head(2 * MAX_LABELS), cells.slice(2 * MAX_LABELS)):
                if len(part) and len(self.spellings) <= MAX_LABELS:
                    self.spellings.update(part.unique().drop_nulls().cast(pl.String).head(MAX_LABELS + 1))

    @property
    def is_labels(self) -> bool:
        """Whether cells such as 1.1 and 1.10 would fall together as numbers."""
        if len(self.spellings) > MAX_LABELS:
            return False
        decimals = [
            cell for cell in self.spellings if "." in cell.rstrip("0")[:-1] and "e" not in cell.lower()
        ]
        return len({cell.rstrip("0") for cell in decimals}) < len(decimals)

    @property
    def doubt(self) -> str | None:
        """A kind of cell, if there is one, whose value depends on the decimal mark."""
        doubtful = self.kinds.keys() & (DOUBTFUL[","] | DOUBTFUL["."])
        return None if self.is_words else min(doubtful, default=None)

    def reading(self, mark: str) -> Reading:
        kinds = self.kinds.keys() - {"NA"}
        if self.is_words or self.is_mixed or not kinds:
            return Reading(pl.String)
        has_fractions = kinds & (FRACTIONS | DOUBTFUL[mark])
        is_respelled = kinds & RESPELLED or (mark == "," and kinds & DOUBTFUL["."])
        is_lossy = kinds & {"word", "1e-400", "long" if has_fractions else "1E3"} or (
            mark == "." and self.is_labels
        )
        dtype = pl.String if is_lossy else pl.Float64 if has_fractions else pl.Int64
        return Reading(dtype, mark if is_respelled else None)


class Survey:
    """The types of a table's columns, learnt a block of cells at a time. A sheet has no separator."""

    def __init__(self, names: list[str], separator: str | None) -> None:
        self.columns = {name: Column() for name in names}
        self.separator = separator
        self.rows = 0

    def add(self, block: pl.DataFrame) -> None:
        seed = block.head(0 if self.rows else SEED_ROWS)
        self._count(seed.get_columns())
        if block.height > seed.height:
            self._count([self.columns[cells.name].unusual(cells) for cells in block.slice(seed.height)])
        for cells in block:
            self.columns[cells.name].note_spellings(cells)
        self.rows += block.height

    def readings(self) -> dict[str, Reading]:
        return {name: self.columns[name].reading(mark or ".") for name, mark in self._marks().items()}

    def refuse_doubt(self, locate: Callable[[str], str]) -> None:
        for name, mark in self._marks().items():
            if (kind := self.columns[name].doubt) and not mark:
                cell = self.columns[name].examples[kind]
                whole, fraction = cell.replace(kind[1], ""), cell.replace(",", ".")
                raise InputError(
                    f"{locate(cell)}: '{cell}' in column '{name}' could be {whole} or {fraction}. Save the "
                    "file with commas between columns, a decimal point and no thousands separators."
                )

    def _count(self, columns: list[pl.Series]) -> None:
        parts = [
            cells.to_frame("cell").with_columns(column=i) for i, cells in enumerate(columns) if cells.count()
        ]
        if parts:
            distinct = (
                pl.concat(parts).lazy().drop_nulls().group_by("column", "cell", maintain_order=True).len()
            )
            kinds = distinct.group_by("column", _kind()).agg(CELL.first(), pl.col("len").sum())
            surveyed = list(self.columns.values())
            for i, kind, example, count in kinds.collect(engine="in-memory").iter_rows():
                surveyed[i].kinds[kind] += count
                surveyed[i].examples.setdefault(kind, example)

    def _marks(self) -> dict[str, str | None]:
        """Each column's decimal mark: by its own numbers, else by the file's, else by the separator."""
        in_file = set().union(*(column.marks for column in self.columns.values()))
        return {name: self._mark(column, in_file) for name, column in self.columns.items()}

    def _mark(self, column: Column, in_file: set[str]) -> str | None:
        if not self.separator and "1.234" in column.kinds:  # perhaps a true number, among some typed as text
            return None if "," in column.marks else "."
        if column.marks or not (doubt := column.doubt):
            return next(iter(column.marks)) if len(column.marks) == 1 else None
        if self.separator in (",", None):
            return None if in_file == {","} else "."
        if len(in_file) == 1:
            return next(iter(in_file))
        has_whole = "12" in column.kinds
        # Beside 239, 7,840 is no decimal: one format would write 239,000 and the other 7,84.
        if self.separator == ";":
            return "," if (doubt[1] == "," and not has_whole) or (doubt == "1.230" and has_whole) else None
        return "." if doubt[1] == "." or (doubt == "1,230" and has_whole) else None


def typed(block: pl.DataFrame, readings: dict[str, Reading]) -> pl.DataFrame:
    return block.select(
        reading.of(pl.nth(i)).alias(name) for i, (name, reading) in enumerate(readings.items())
    )
