"""Any table that a user has, as a polars frame or a Parquet file. Each format loads its library when used."""

import errno
import logging
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from ebpipe.core.errors import InputError, require
from ebpipe.files import formats
from ebpipe.files.cells import Survey
from ebpipe.files.grid import Grid
from ebpipe.files.headers import column_names
from ebpipe.files.memory import from_memory
from ebpipe.files.numbers import is_text
from ebpipe.files.options import ReadOptions
from ebpipe.files.request import Request
from ebpipe.files.sources import find_files as find_files
from ebpipe.files.sources import parts_of as parts_of
from ebpipe.files.sources import spooled as spooled
from ebpipe.files.stack import combine as combine
from ebpipe.files.streaming import Store, store_grid
from ebpipe.files.text import Content, encoding_of, text_blocks
from ebpipe.files.totals import find_totals
from ebpipe.files.wide import stacked

log = logging.getLogger("ebpipe")

MAX_WHOLE_FILE = 2**29  # bytes, for the formats that cannot be streamed
STREAMED = ("text", "parquet", "database")

# Each format, by how its content starts, and by the names that it goes by.
FORMATS = {
    "parquet": (rb"PAR1", ".parquet .pq"),
    "workbook": (rb"PK\x03\x04|\xd0\xcf\x11\xe0", ""),
    "feather": (rb"ARROW1\0|FEA1", ".feather"),
    "database": (rb"SQLite format 3\0|.{8}DUCK.{3}\0", ""),
    "rda": (rb"RD[XAB][23]\n", ".rda .rdata"),
    "rds": (rb"X\n\0\0\0", ".rds"),
    "dta": (rb"<stata_dta>", ".dta"),
    "sav": (rb"\$FL[23]@", ".sav .zsav"),
    "sas7bdat": (rb"\0{12}\xc2\xea\x81\x60", ".sas7bdat"),
    "por": (rb".{40}ASCII SPSS PORT FILE", ".por"),
    "xport": (rb"HEADER RECORD\*{7}LIB", ".xpt"),
    "json": (rb'(\xef\xbb\xbf)?\s*((\[\s*)?\{\s*"[^"]*"\s*:|\[\s*\[\s*")', ".json .jsonl .ndjson"),
}


def read(
    source: Any,
    *,
    sheet: str | int | None = None,
    header: int | bool | None = None,
    missing: str | Sequence[str] | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    wide: bool | str | Sequence[str] = False,
    totals: bool | None = None,
) -> pl.DataFrame:
    """A table as `ebpipe.fit` would read it, with any of its guesses overruled.

    What was left out or assumed is logged, as warnings of the logger "ebpipe".

    Parameters
    ----------
    source
        A path, a glob, a folder of Parquet partitions, "-" for standard input, or a table in memory.
    sheet
        A sheet's name, or its number from 1. It also picks a table of a database, or a file in a zip.
    header
        The header's line, from 1; 0 if there is none.
    missing
        More marks that stand for a missing number, such as "s" or "<5".
    encoding, separator, decimal
        Such as "windows-1250", ";" and ",".
    wide
        Stack the columns into `species` and `count`. It may name the label columns, which stay.
    totals
        False keeps rows that are sums of others. True leaves out the doubtful ones too.

    Raises
    ------
    InputError
        A `ValueError`, for a table that cannot be read with certainty.
    """
    options = {"sheet": sheet, "header": header, "missing": missing, "encoding": encoding}
    options |= {"separator": separator, "decimal": decimal, "wide": wide, "totals": totals}
    return read_table(source, ReadOptions.parse(options))


def read_table(
    source: Any,
    options: ReadOptions = ReadOptions(),
    *,
    numbers: Collection[str] = (),
    labels: Collection[str] = (),
) -> pl.DataFrame:
    """`read`, for a table whose roles are known.

    The columns in `numbers`, best a mapping to their roles, are read as people type numbers. Those in
    `labels` keep their spelling.
    """
    if not isinstance(source, str | Path):
        request = Request.of(options, numbers, labels)
        with _blaming("the table"):  # its rows were chosen by its owner, so totals go only on request
            table = _stored(from_memory(source).lazy(), request, _in_memory, bool(options.totals)).collect()
        for note in request.notes:
            log.warning("%s", note)
        return table
    tables = []
    with spooled(source) as pattern:
        for path in find_files(pattern):
            request = Request.of(options, numbers, labels)
            tables.append(_load(path, request, _in_memory))
            for note in request.notes:
                log.warning("%s: %s", path.name, note)
    with _blaming("the files as one table"):
        return combine(tables).collect()


def copy_to_parquet(
    path: Path,
    target: Path,
    options: ReadOptions = ReadOptions(),
    *,
    numbers: Collection[str] = (),
    labels: Collection[str] = (),
) -> list[str]:
    """Write what `read_table` gives for one file, streaming. Returns the notes, which are safe to store."""

    def store(frame: pl.LazyFrame) -> pl.LazyFrame:
        frame.sink_parquet(target, compression="snappy")
        return pl.scan_parquet(target, glob=False, hive_partitioning=False)

    request = Request.of(options, numbers, labels)
    try:
        _load(path, request, store)
    except BaseException:
        target.unlink(missing_ok=True)
        raise
    return request.notes


def _in_memory(frame: pl.LazyFrame) -> pl.LazyFrame:
    return frame.collect().lazy()


def _load(path: Path, request: Request, store: Store) -> pl.LazyFrame:
    with _blaming(f"'{path.name}'"), tempfile.TemporaryDirectory(prefix="ebpipe-") as scratch:
        if path.is_dir():
            frame, names = formats.scan_partitions(path, parts_of(path))
            keys = Request.of(request.options, (), names)
            return _stored(_read_text(frame, names, keys), request, store)
        return _stored(_open(path, request, Path(scratch)), request, store)


def _open(path: Path, request: Request, scratch: Path) -> Grid | pl.LazyFrame:
    content = Content.of(path, request)
    with content.open() as file:
        start = file.read(256)
    require(start, "the file is empty.")
    by_content = (kind for kind, (magic, _) in FORMATS.items() if re.match(magic, start, re.DOTALL))
    by_name = (kind for kind, (_, names) in FORMATS.items() if content.name.suffix.lower() in names.split())
    kind = next(by_content, None) or next(by_name, "text")
    require(
        kind in STREAMED or path.stat().st_size <= MAX_WHOLE_FILE,
        f"files of this format are limited to {MAX_WHOLE_FILE >> 20} MB. Save it as CSV or Parquet.",
    )
    if content.is_packed and kind not in ("text", "json"):
        path = scratch / content.name.name
        with content.open() as packed, path.open("wb") as file:
            shutil.copyfileobj(packed, file)
    match kind:
        case "text":
            from ebpipe.files.delimited import delimited_grid

            return delimited_grid(content, request)
        case "workbook":
            from ebpipe.files.workbooks import sheet_grid

            return sheet_grid(path, request)
        case "rds" | "rda":
            from ebpipe.files.r_data import read_r

            return read_r(path, content.name.stem, kind == "rds", request).lazy()
        case "json":
            text = "".join(text_blocks(content, encoding_of(content, request)))
            return formats.read_json(text, content.name.suffix.lower() in (".jsonl", ".ndjson"), request)
        case "parquet":
            return formats.scan_parquet(path)
        case "feather":
            return formats.read_feather(path).lazy()
        case "database":
            return formats.scan_database(path, scratch / ".copy.parquet", request)
    return formats.read_statistics(path, kind, request).lazy()


def _stored(
    table: Grid | pl.LazyFrame, request: Request, store: Store, has_totals: bool = True
) -> pl.LazyFrame:
    is_wide = request.options.wide
    if isinstance(table, Grid):
        frame = store_grid(table, request, _in_memory if is_wide else store)
        if not is_wide:
            return frame
    else:
        frame = _with_roles(_named(table), request)
        if has_totals and (totals := find_totals(frame, request, lambda: _row_numbers(frame), "row")):
            frame = frame.filter(~pl.int_range(pl.len()).is_in(totals))
    return store(_with_roles(stacked(frame.collect(), request), request) if is_wide else frame)


def _row_numbers(frame: pl.LazyFrame) -> Any:
    return np.arange(frame.select(pl.len()).collect().item()) + 1


def _named(frame: pl.LazyFrame) -> pl.LazyFrame:
    names = frame.collect_schema().names()
    require(names, "it has no columns.")
    frame = frame.select(pl.nth(i).alias(name) for i, name in enumerate(column_names(names)))
    return frame.cast({pl.Int128: pl.String, pl.UInt128: pl.String})  # ids too long for the warehouse


def _with_roles(frame: pl.LazyFrame, request: Request) -> pl.LazyFrame:
    """Columns that have types keep them, but for text that plays a numeric role or has `missing` marks."""
    schema, missing = frame.collect_schema(), request.options.missing
    may_be_numbers = [name for name in schema if not request.is_label(name)]
    if marks := pl.Series(missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_list():
        frame = frame.with_columns(
            pl.when(~pl.col(name).cast(pl.Float64).is_in(marks)).then(pl.col(name))
            for name in may_be_numbers
            if schema[name].is_numeric()
        )
    texts = [n for n in may_be_numbers if is_text(schema[n]) and (missing or request.role(n) is not None)]
    return _read_text(frame, texts, request)


def _read_text(frame: pl.LazyFrame, names: list[str], request: Request) -> pl.LazyFrame:
    if not names:
        return frame
    cells = [pl.col(name).cast(pl.String).str.strip_chars() for name in names]
    survey, above = Survey(names, "\t", request), 0
    for block in frame.select(cells).collect_batches():
        survey.add(block, range(above + 1, above + block.height + 1))
        above += block.height
    survey.conclude("row")
    return frame.with_columns(
        text.map_batches(reading.of, reading.dtype, is_elementwise=True)
        for text, reading in zip(cells, survey.readings(), strict=True)
        if not reading.is_verbatim
    )


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """Libraries fail on a damaged file in many ways, and may quote it. All become one InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {what}: {error}", error.excerpt) from None
    except MemoryError:
        raise
    except PermissionError as error:
        raise InputError(f"Cannot read {what}: {error.strerror}.") from None
    except (Exception, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        # A full disk is no fault of the input.
        if "(os error" in cause or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(cause) from error
        raise InputError(f"Cannot read {what}, which may be damaged or cut short.", excerpt=cause) from None
