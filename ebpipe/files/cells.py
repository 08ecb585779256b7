"""Text cells to typed columns. A column becomes numbers only if all of it is, and nothing is lost."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from ebpipe.core.errors import InputError
from ebpipe.files.numbers import MISSING, is_out_of_range

EXACT = 2**53  # past this a double drops digits of a whole number
MAX_LABELS = 1000  # a column with more distinct numbers holds measurements
GAP = "[ '’\u00a0\u202f\u2009]"  # between thousands, with either decimal mark


def _number(grouped: str, decimal: str) -> str:
    whole = rf"(0|[1-9][0-9]*|[1-9][0-9]{{0,2}}({GAP}[0-9]{{3}})+|{grouped})"
    return rf"^[-+−]?({whole}({decimal}[0-9]+)?|{decimal}[0-9]+)([eE][-+]?[0-9]+)?$"


WITH_POINT = _number(r"[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}", r"\.")
WITH_COMMA = _number(r"[1-9][0-9]{0,2}(\.[0-9]{3})+", ",")
CELL = pl.col("cell")

# Each kind of cell is named by an example. The first pattern that a number matches gives its kind.
KINDS = {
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
RESPELLED = {"1,234", "1,234,567", "1.234.567", "0,5", "1,234.5", "1 234"}
FRACTIONS = {"0.5", "0,5", "1,234.5", "1e-5"}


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
    def marks(self) -> set[str]:
        return {mark for mark, kinds in PROVES.items() if kinds & self.kinds.keys() and not self.is_words}

    def survey(self, cells: pl.Series) -> None:
        frame = cells.drop_nulls().to_frame("cell")
        if not self.kinds:
            self._count(frame.head(MAX_LABELS))
            frame = frame.slice(MAX_LABELS)
        if self.is_words and self.kinds.total() >= MAX_LABELS:
            return
        # Patterns are slow, so cells that are plainly more of the same are only counted.
        unpadded = (CELL >= "1") | ~CELL.str.contains(r"^(-?0[0-9]|\+)")
        if "0.5" in self.kinds:
            kind, size = "0.5", CELL.cast(pl.Float64, strict=False).abs()
            usual = (size.is_between(0, EXACT, closed="none") & unpadded) | (CELL == "0")
        else:
            kind = "12"
            usual = CELL.cast(pl.Int64, strict=False).is_between(-EXACT, EXACT) & unpadded
        others = frame.filter(~usual.fill_null(False))
        self.kinds += Counter({kind: frame.height - others.height})
        self._count(others)
        if self.kinds.keys() & {"0.5", "1.234"}:
            for part in (cells.head(10 * MAX_LABELS), cells):
                if len(self.spellings) <= MAX_LABELS:
                    self.spellings.update(part.unique().drop_nulls().head(MAX_LABELS + 1))

    def _count(self, frame: pl.DataFrame) -> None:
        if frame.height:
            distinct = frame.lazy().group_by("cell", maintain_order=True).len()
            kinds = distinct.group_by(_kind()).agg(CELL.first(), pl.col("len").sum())
            for kind, example, count in kinds.collect(engine="in-memory").iter_rows():
                self.kinds[kind] += count
                self.examples.setdefault(kind, example)

    def doubt(self) -> str | None:
        """The kind of cell, if there is one, whose value depends on the decimal mark."""
        return None if self.is_words else next((k for k in ("1,234", "1.234") if k in self.kinds), None)

    def reading(self, mark: str) -> Reading:
        kinds = self.kinds.keys() - {"NA"}
        if self.is_words or not kinds:
            return Reading(pl.String)
        fractions = bool(kinds & (FRACTIONS | {f"1{mark}234"}))
        respelled = kinds & RESPELLED or (mark == "," and "1.234" in kinds)
        decimals = [
            cell for cell in self.spellings if "." in cell.rstrip("0")[:-1] and "e" not in cell.lower()
        ]
        is_labels = len(self.spellings) <= MAX_LABELS and len({d.rstrip("0") for d in decimals}) < len(
            decimals
        )
        lossy = is_labels or kinds & {"word", "1e-400", "long" if fractions else "1E3"}
        return Reading(
            pl.String if lossy else pl.Float64 if fractions else pl.Int64, mark if respelled else None
        )


class Survey:
    """The types of a table's columns, learnt from one block of text cells after another.

    `separator` is the file's; it says what 1,234 and 1.234 mean when no other number does.
    """

    def __init__(self, separator: str) -> None:
        self.usual_marks = {",": {"1,234": ".", "1.234": "."}, ";": {"1,234": ","}}.get(
            separator, {"1.234": "."}
        )
        self.columns: dict[str, Column] = {}

    def add(self, block: pl.DataFrame) -> None:
        for cells in block:
            self.columns.setdefault(cells.name, Column()).survey(cells)

    def readings(self) -> dict[str, Reading]:
        return {name: column.reading(self._mark(column) or ".") for name, column in self.columns.items()}

    def refuse_doubt(self, locate: Callable[[str], str]) -> None:
        for name, column in self.columns.items():
            if (kind := column.doubt()) and not self._mark(column):
                cell = column.examples[kind]
                whole, fraction = cell.replace(kind[1], ""), cell.replace(",", ".")
                raise InputError(
                    f"{locate(cell)}: '{cell}' in column '{name}' could be {whole} or {fraction}. Save the file "
                    "with commas between columns, a decimal point and no thousands separators."
                )

    def _mark(self, column: Column) -> str | None:
        marks = column.marks or set().union(*(other.marks for other in self.columns.values()))
        return next(iter(marks)) if len(marks) == 1 else self.usual_marks.get(column.doubt() or "")


def typed(block: pl.DataFrame, readings: dict[str, Reading]) -> pl.DataFrame:
    return block.select(
        reading.of(pl.nth(i)).alias(name) for i, (name, reading) in enumerate(readings.items())
    )
