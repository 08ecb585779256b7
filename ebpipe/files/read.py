"""Any table that a user has, as a polars frame or a Parquet file."""

import glob
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs
from polars.io.plugins import register_io_source

from ebpipe.core.errors import InputError, require
from ebpipe.files import formats
from ebpipe.files.cells import Reading, Survey, typed
from ebpipe.files.delimited import Delimited
from ebpipe.files.headers import column_names
from ebpipe.files.options import ReadOptions
from ebpipe.files.stack import combine as combine
from ebpipe.files.text import open_bytes

MAX_WHOLE_FILE = 2**29  # bytes, for the formats that cannot be streamed

TOTAL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|all", re.IGNORECASE)

Store = Callable[[pl.LazyFrame], pl.LazyFrame]  # runs a stream once, and gives the rows where it put them


def find_files(pattern: str | Path) -> list[Path]:
    """The file of this name or, if there is none, the files that it matches as a glob, sorted."""
    path = Path(pattern).expanduser()
    if path.is_file():
        return [path]
    require(not path.is_dir(), f"'{path}' is a folder. Name a file, or a glob such as '{path / '*.csv'}'.")
    # Folders that exist are taken as written, even with brackets in their names.
    root = next(parent for parent in path.parents if parent.is_dir())
    matches = (root / name for name in glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True))  # noqa: PTH207
    files = sorted(match for match in matches if match.is_file() and not match.name.startswith("~$"))
    require(files, f"No file matches '{pattern}'.")
    return files


@contextmanager
def spooled(source: str | Path) -> Iterator[str | Path]:
    """A private file with what "-" or a pipe gives, as those can be read only once. Any other source as it is."""
    path = Path(source)
    if str(source) not in ("-", "/dev/stdin") and not path.is_fifo():
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="ebpipe-") as folder:
        copy = Path(folder) / ("stdin" if str(source) == "-" else path.name)
        copy.touch(0o600)
        with nullcontext(sys.stdin.buffer) if str(source) == "-" else path.open("rb") as stream:
            with copy.open("wb") as file:
                shutil.copyfileobj(stream, file)
        yield copy


def read_table(
    source: Any,
    options: Any = ReadOptions(),
    *,
    numbers: Collection[str] = (),
    labels: Collection[str] = (),
) -> pl.DataFrame:
    """A path, a glob, a polars, pandas or Arrow table, or a dict of columns.

    In delimited text, the columns in `labels` stay as written even if they look like numbers.
    """
    as_text = labels if isinstance(options, ReadOptions) else options
    if isinstance(source, str | Path):
        return combine(
            [_load(path, lambda frame: frame.collect().lazy(), as_text) for path in find_files(source)]
        ).collect()
    with _blaming("the table"):
        return _named(formats.from_memory(source).lazy()).collect()


def copy_to_parquet(
    path: Path,
    target: Path,
    options: ReadOptions = ReadOptions(),
    *,
    numbers: Collection[str] = (),
    labels: Collection[str] = (),
) -> list[str]:
    """Write what `read_table` gives for one file, streaming. Returns the notes."""

    def store(frame: pl.LazyFrame) -> pl.LazyFrame:
        frame.sink_parquet(target, compression="snappy")
        return pl.scan_parquet(target, glob=False, hive_partitioning=False)

    try:
        _load(path, store)
        return []
    except BaseException:
        target.unlink(missing_ok=True)
        raise


def _load(path: Path, store: Store, as_text: Collection[str] = ()) -> pl.LazyFrame:
    with _blaming(f"'{path}'"):
        with open_bytes(path) as file:
            magic = file.read(4)
        require(magic, "the file is empty.")
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if magic == b"PAR1" or suffix in (".parquet", ".pq"):
            return store(_named(pl.scan_parquet(path, glob=False, hive_partitioning=False)))
        if suffix in (".rds", ".rda", ".rdata"):
            read = formats.read_r
        elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            read = formats.read_workbook
        elif suffix in (".jsonl", ".ndjson", ".json"):
            read = _read_json
        else:
            return _refuse_totals(_stream(Delimited.of(path), store, as_text))
        require(
            path.stat().st_size <= MAX_WHOLE_FILE,
            f"files of this format are limited to {MAX_WHOLE_FILE >> 20} MB. Save it as CSV or Parquet.",
        )
        return store(_refuse_totals(_named(read(path).lazy())))


def _read_json(path: Path) -> pl.DataFrame:
    blocks = [_named(block) for block in formats.json_blocks(path)]
    require(blocks, "the file is empty.")
    return combine(blocks).collect()


def _stream(file: Delimited, store: Store, as_text: Collection[str]) -> pl.LazyFrame:
    """One pass with the first block's types, and a second only if a later block has changed them."""
    survey = Survey(file.names, file.separator)
    readings: dict[str, Reading] = {}
    is_changed = False
    wanted = {name.casefold() for name in as_text}
    verbatim = {name: Reading(pl.String) for name in file.names if name.casefold() in wanted}

    def integers() -> set[str]:
        return {name for name, reading in readings.items() if reading == Reading(pl.Int64)}

    def while_unchanged() -> Iterator[pl.DataFrame]:
        nonlocal readings, is_changed
        for block in _ahead(filter(len, file.blocks(integers))):
            survey.add(block)
            earlier, readings = readings, survey.readings() | verbatim
            is_changed |= bool(earlier) and earlier != readings
            if not is_changed:
                yield typed(block, readings)
        require(survey.rows, "it has a header but no rows.")
        survey.refuse_doubt(file.locate)

    result = _feed(while_unchanged(), store)
    if is_changed:
        return _feed((typed(block, readings) for block in _ahead(file.blocks(integers))), store)
    return result


def _ahead(blocks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Parse the next block while this one is surveyed and stored."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = thread.submit(next, blocks, None)
            yield block


def _feed(blocks: Iterator[pl.DataFrame], store: Store) -> pl.LazyFrame:
    first, failures = next(blocks), []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        yield first
        try:
            yield from blocks
        except Exception as error:  # polars would wrap it in an error of its own
            failures.append(error)

    result = store(register_io_source(source, schema=first.schema))
    if failures:
        raise failures[0]
    return result


def _refuse_totals(frame: pl.LazyFrame) -> pl.LazyFrame:
    """A row of totals would be fitted as one more unit, and the largest by far."""
    last = frame.tail(1).collect()
    labels = [cell for row in last.rows() for cell in row if isinstance(cell, str) and TOTAL.fullmatch(cell)]
    has_no_label = len(last) and last.dtypes[0] == pl.String and last[0, 0] is None
    if labels or has_no_label:
        is_sum = (cs.numeric().cast(pl.Float64).sum() / cs.numeric().last() - 2).abs() < 1e-4
        sums = [column.item() for column in frame.select(is_sum).collect()]
        require(
            not (any(sums) if labels else len(sums) > 1 and all(sums)),
            f"its last row{f', {labels[0]!r},' if labels else ''} is the sum of the others. Remove that row.",
        )
    return frame


def _named(frame: pl.LazyFrame) -> pl.LazyFrame:
    names = frame.collect_schema().names()
    require(names, "it has no columns.")
    return frame.select(pl.nth(i).alias(name) for i, name in enumerate(column_names(names)))


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """Libraries fail on a damaged file in many ways. All become an InputError that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {what}: {error}") from None
    except MemoryError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        if "(os error" in cause:  # polars could not write: a full disk is no fault of the input
            raise OSError(cause) from error
        raise InputError(f"Cannot read {what}, which may be damaged or cut short: {cause}") from error
