"""CSV and its relatives: the layout of a file, then its cells as text, a block at a time."""

import csv
import io
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from ebpipe.core.errors import InputError, require
from ebpipe.files.headers import NUMBER, column_names, find_header, has_number, is_comment
from ebpipe.files.text import MAX_LINE, encoding_of, text_blocks

SEPARATORS = "\t;,| "  # of two that fit equally well the earlier wins: 1,5;2,5 is two numbers
MAX_COLUMNS = 20_000

csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))


@dataclass(frozen=True)
class Delimited:
    path: Path
    encoding: str
    separator: str
    names: list[str]
    header_lines: int

    @classmethod
    def of(cls, path: Path) -> "Delimited":
        encoding = encoding_of(path)
        head = "".join(islice(text_blocks(path, encoding, 2**18), 4))
        require(head and not head.isspace(), "the file is empty.")
        if head.startswith("sep=") and head[5:6] == "\n":  # Excel's hint, a comment to us
            separator, head = head[4], "# " + head
        else:
            separator = _separator(head, {".csv", ".tsv"}.isdisjoint(map(str.lower, path.suffixes)))
        header_lines, header, below = _sample(head, separator)
        longer = [row for row in below if len(row) == len(header) + 1]
        has_row_names = len({row[0] for row in longer}) == len(longer) > max(len(below) / 2, 1)
        if has_row_names and any(row[-1] for row in longer):
            header = ["", *header]  # as R's write.table leaves it
        while len(header) > 1 and not header[-1] and not any(any(row[len(header) - 1 :]) for row in below):
            header = header[:-1]  # separators at the ends of lines
        require(len(header) <= MAX_COLUMNS, f"it has more than {MAX_COLUMNS:,} columns.")
        return cls(path, encoding, separator, column_names(header), header_lines)

    def blocks(self, integers: Callable[[], Collection[str]]) -> Iterator[pl.DataFrame]:
        """The rows under the header, as stripped text. An empty cell is null.

        `integers` names the columns that have held plain integers so far. They come as Int64 where that
        loses nothing, which is much faster.
        """
        lines = 0
        held = pl.DataFrame(schema=dict.fromkeys(self.names, pl.String))
        for text in text_blocks(self.path, self.encoding):
            if lines < self.header_lines:
                *above, text = text.split("\n", self.header_lines - lines)
                lines += len(above)
            regular = text.rstrip("\n") + "\n" if len(self.names) > 1 and text.endswith("\n\n") else text
            block = self._parse(regular, integers())
            if block is None:
                block = self._read(self._tidy(text, lines), ",")
                lines += text.count("\n")
            else:
                lines += block.height + len(text) - len(regular)
            if any(space in text for space in ' "\u00a0\t' if space != self.separator):
                block = block.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
            if block.width == 1:
                # Here an empty line is a missing value, unless only empty lines follow it.
                block = pl.concat([held.cast(block.dtypes[0]), block])
                end = block.select(pl.first().is_not_null().arg_true().last() + 1).item() or 0
                block, held = block.head(end), block.slice(end)
            elif all(block.null_count().row(0)):
                block = block.filter(pl.any_horizontal(pl.all().is_not_null()))
            yield block

    def locate(self, cell: str) -> str:
        lines = (line for text in text_blocks(self.path, self.encoding) for line in text.split("\n")[:-1])
        found = (n for n, line in enumerate(lines, 1) if n > self.header_lines and cell in line)
        return f"line {next(found)}"

    def _read(self, text: str, separator: str, integers: Collection[str] = ()) -> pl.DataFrame:
        # A header line of our own fixes the width, whatever the first row holds.
        schema = {str(i): pl.Int64 if name in integers else pl.String for i, name in enumerate(self.names)}
        block = pl.read_csv(f"{separator.join(schema)}\n{text}".encode(), separator=separator, schema=schema)
        block.columns = self.names
        return block

    def _parse(self, text: str, integers: Collection[str]) -> pl.DataFrame | None:
        """The block's cells if it is regular, with one full row on each line."""
        separator, is_quoted = self.separator, '"' in text
        if separator == " " and not is_quoted:
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        elif separator == " " and _contains(text, r"  |\t|^ | $"):
            return None
        if ("#" in text and _contains(text, "^#")) or (is_quoted and f'{separator} "' in text):
            return None
        if integers and _has_padded_number(text, separator):
            integers = ()
        try:
            block = self._read(text, separator, integers)
        except pl.exceptions.PolarsError:
            return self._parse(text, ()) if integers else None
        if is_quoted and block.height != text.count("\n"):
            return None
        if block[:, -1].has_nulls():  # polars pads a short row silently, so count the separators
            texts = block.select(pl.col(pl.String)).get_columns() if is_quoted else []
            within = sum(int(cells.str.count_matches(separator, literal=True).sum()) for cells in texts)
            if text.count(separator) - within != block.height * (block.width - 1):
                return None
        return block

    def _tidy(self, text: str, lines_above: int) -> str:
        """An irregular block as regular CSV, without its comments. A ragged row is refused."""
        if text.count('"') % 2:
            _refuse_open_quote(text, self.separator, lines_above)
        width, tidy = len(self.names), io.StringIO()
        writer = csv.writer(tidy, lineterminator="\n")
        for line, row in _records(text, self.separator, lines_above):
            fits = len(row) >= width and not any(row[width:])
            # A full row whose id starts with # is data.
            if is_comment(row) and not (fits and (has_number(row) or row[0][:2] not in ("# ", "##"))):
                continue
            if any(row) and not fits:
                raise InputError(
                    f"line {line} has {len(row)} field{'s' * (len(row) != 1)} where the header has {width}: "
                    f"{self.separator.join(row)[:80]!r}. Mend or remove the line, or get the file again "
                    "if it was cut short."
                )
            writer.writerow(row[:width])
        return tidy.getvalue()


def _contains(text: str, pattern: str) -> bool:
    return pl.Series([text]).str.contains(f"(?m){pattern}").item()  # far faster than `re` on a large block


def _has_padded_number(text: str, separator: str) -> bool:
    """Whether a cell starts as 007, -07 or +7 do, which an integer would not keep."""
    # Three short patterns run on vector instructions; one that joins them is ten times slower.
    before = "".join(start for start in f'\n{separator} "' if start in text)
    starts = (start for sign, start in (("0", "0[0-9]"), ("-", "-0[0-9]"), ("+", "[+]")) if sign in text)
    return any(_contains("\n" + text, f"[{before}]{start}") for start in starts)


def _records(text: str, separator: str, lines_above: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Each record's last line, and its stripped cells."""
    lines = (line.replace("\t", " ").strip() + "\n" for line in io.StringIO(text))
    reader = csv.reader(
        lines if separator == " " else io.StringIO(text), delimiter=separator, skipinitialspace=True
    )
    return ((lines_above + reader.line_num, list(map(str.strip, row))) for row in reader)


def _refuse_open_quote(text: str, separator: str, lines_above: int) -> None:
    # A line put after the end is swallowed by a cell that is still open.
    *ends, (_, last) = [(lines_above, [""]), *_records(text + "end\n", separator, lines_above)]
    require(
        last == ["end"],
        f"line {ends[-1][0] + 1} opens a quote that never closes. Close it, or get the file again if it was "
        "cut short.",
    )


def _sample(head: str, separator: str) -> tuple[int, list[str], list[list[str]]]:
    """The header's line, the header, and the first rows of data."""
    records = list(islice(_records(head, separator), 100 + head.count("\n#")))
    line, header = records.pop(top := find_header([row for _, row in records]))
    return line, header, [row for _, row in records[top:] if any(row) and not is_comment(row)]


def _separator(head: str, may_be_aligned: bool) -> str:
    """The one that best splits the top of the file into a header and rows of its width."""
    fit = {}
    for separator in (separator for separator in SEPARATORS if separator in head):
        line, header, below = _sample(head, separator)
        even = sum(len(row) - len(header) in (0, 1) for row in below) / max(len(below), 1)
        has_numbers = any(map(has_number, below))
        if len(header) == 1:  # row names and one column, unless these are decimal commas
            is_possible = all(len(row) == 2 and has_number(row[1:]) for row in below)
            is_possible &= not all(NUMBER.fullmatch(separator.join(row)) for row in below)
        else:  # spaces also stand between the words of a single column
            is_possible = separator != " " or (
                even >= 0.5 and (has_numbers or (may_be_aligned and line == 1))
            )
        if is_possible:
            fit[separator] = (even >= 0.5, len(header) > 1, has_numbers, even, separator != " ", -line)
    # With one column, only quotes around a number such as "1,234" show that commas would separate.
    return max(fit, key=fit.__getitem__, default="," if _contains(head, '^"[0-9]+,') else "\t")
