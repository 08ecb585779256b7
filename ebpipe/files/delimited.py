"""CSV and its relatives: the layout of a file, then its cells as text, a block at a time."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from ebpipe.core.errors import InputError, require
from ebpipe.files.headers import NUMBER, column_names, find_header, is_comment, usual_width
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
        separator = _separator(head)
        ends, rows = zip(*islice(_records(head, separator), _sample_size(head)), strict=True)
        width, _ = usual_width(rows)
        top = find_header(rows, width)
        header = rows[top]
        below = [row for row in rows[top + 1 :] if any(row) and not is_comment(row)]
        if below and all(len(row) == len(header) + 1 for row in below[:2]) and any(row[-1] for row in below):
            header = ["", *header]  # R's write.table gives the row names no header
        while len(header) > 1 and not header[-1] and not any(any(row[len(header) - 1 :]) for row in below):
            header = header[:-1]  # separators at the ends of lines
        require(len(header) <= MAX_COLUMNS, f"it has more than {MAX_COLUMNS:,} columns.")
        return cls(path, encoding, separator, column_names(header), ends[top])

    def blocks(self) -> Iterator[pl.DataFrame]:
        """The rows under the header, as stripped text. An empty cell is null."""
        lines = 0
        held = pl.DataFrame(schema=dict.fromkeys(self.names, pl.String))
        for text in text_blocks(self.path, self.encoding):
            if lines < self.header_lines:
                *above, text = text.split("\n", self.header_lines - lines)
                lines += len(above)
            block = self._parse(text)
            if block is None:
                block = self._read(self._tidy(text, lines), ",")
                lines += text.count("\n")
            else:
                lines += block.height
            if any(space in text for space in ' "\u00a0') or (self.separator != "\t" and "\t" in text):
                block = block.select(pl.all().str.strip_chars().replace("", None))
            if block.width == 1:
                # Here an empty line is a missing value, unless only empty lines follow it.
                block = pl.concat([held, block])
                end = block.select(pl.first().is_not_null().arg_true().last() + 1).item() or 0
                block, held = block.head(end), block.slice(end)
            elif all(block.null_count().row(0)):
                block = block.filter(pl.any_horizontal(pl.all().is_not_null()))
            yield block

    def locate(self, cell: str) -> str:
        lines = (line for text in text_blocks(self.path, self.encoding) for line in text.split("\n")[:-1])
        found = (n for n, line in enumerate(lines, 1) if n > self.header_lines and cell in line)
        return f"line {next(found)}"

    def _read(self, text: str, separator: str) -> pl.DataFrame:
        # A header line of our own fixes the width, whatever the first row holds.
        header = separator.join(map(str, range(len(self.names))))
        block = pl.read_csv(f"{header}\n{text}".encode(), separator=separator, infer_schema=False)
        block.columns = self.names
        return block

    def _parse(self, text: str) -> pl.DataFrame | None:
        """The block's cells if it is regular, with one full row on each line."""
        separator, is_quoted = self.separator, '"' in text
        if separator == " " or ("#" in text and re.search(r"^#[# ]", text, re.MULTILINE)):
            return None
        if is_quoted and f'{separator} "' in text:
            return None
        try:
            block = self._read(text, separator)
        except pl.exceptions.PolarsError:
            return None
        if is_quoted and block.height != text.count("\n"):
            return None
        if block[:, -1].has_nulls():  # polars pads a short row silently, so count the separators
            within = block.select(pl.all().str.count_matches(separator, literal=True).sum()).row(0)
            if text.count(separator) - sum(within) != block.height * (block.width - 1):
                return None
        return block

    def _tidy(self, text: str, lines_above: int) -> str:
        """An irregular block as regular CSV, without its comments. A ragged row is refused."""
        width, tidy = len(self.names), io.StringIO()
        writer = csv.writer(tidy, lineterminator="\n")
        for line, row in _records(text, self.separator, lines_above):
            fits = len(row) >= width and not any(row[width:])
            if is_comment(row) and not (
                fits and (row[0][1:2] not in "# " or any(map(NUMBER.fullmatch, row)))
            ):
                continue
            if any(row) and not fits:
                raise InputError(
                    f"line {line} has {len(row)} field{'s' * (len(row) != 1)} where the header has {width}: "
                    f"{self.separator.join(row)[:80]!r}. Mend or remove the line, or get the file again if it "
                    "was cut short."
                )
            writer.writerow(row[:width])
        if text.count('"') % 2:
            _refuse_open_quote(text, self.separator, lines_above)
        return tidy.getvalue()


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


def _sample_size(head: str) -> int:
    """Enough records to see past the comments and the titles."""
    return 100 + head.count("\n#")


def _separator(head: str) -> str:
    if declared := re.match(r'"?sep=(.)"?\n', head):  # Excel's hint
        return declared[1]
    fit = {}
    for separator in SEPARATORS:
        if separator in head:
            rows = [row for _, row in islice(_records(head, separator), _sample_size(head))]
            width, votes = usual_width(row for row in rows if len(row) > 1)
            header = rows[find_header(rows, width)]
            is_named = len(header) > 1 or not all(NUMBER.fullmatch(separator.join(row)) for row in rows[1:])
            if 2 * votes >= sum(1 for row in rows if any(map(NUMBER.fullmatch, row))) and votes and is_named:
                fit[separator] = (len(header) > 1, separator != " ", votes)
    return max(fit, key=fit.__getitem__, default="\t")
