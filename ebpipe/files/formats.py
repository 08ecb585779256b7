"""Formats whose columns have types: Parquet, Feather, JSON, databases, and those of Stata, SPSS and SAS."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
from polars.io.plugins import register_io_source

from ebpipe.core.errors import InputError, require
from ebpipe.files.headers import column_names
from ebpipe.files.memory import from_memory, polars_type
from ebpipe.files.request import Request
from ebpipe.files.stack import combine

BATCH = 100_000  # rows
SPACE = re.compile(r"\s*")


def scan_parquet(path: Path) -> pl.LazyFrame:
    """Through Arrow if polars lacks one of its types, or if a name is repeated."""
    from pyarrow import parquet

    schema = parquet.read_schema(path)
    if all(polars_type(kind) == kind for kind in schema.types) and len(set(schema.names)) == len(schema):
        return pl.scan_parquet(path, glob=False, hive_partitioning=False)

    def source(columns: list[str] | None, keep: pl.Expr | None, *_: object) -> Iterator[pl.DataFrame]:
        for batch in parquet.ParquetFile(path).iter_batches(BATCH):
            yield from_memory(batch).filter(True if keep is None else keep).select(columns or pl.all())

    return register_io_source(source, schema=from_memory(schema.empty_table()).schema)


def scan_partitions(folder: Path, parts: list[Path]) -> tuple[pl.LazyFrame, list[str]]:
    """The rows, and the names of the text columns that folders such as year=2024 give."""
    frames = []
    names: dict[str, str] = {}
    for part in parts:
        pairs = (name.partition("=") for name in part.relative_to(folder).parts[:-1] if "=" in name)
        values = {unquote(name): unquote(value) for name, _, value in pairs}
        frame = scan_parquet(part)
        values = {name: value for name, value in values.items() if name not in frame.collect_schema()}
        names |= values
        frames.append(
            frame.with_columns(
                pl.lit(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pl.String).alias(name)
                for name, value in values.items()
            )
        )
    return combine(frames), list(names)


def read_feather(path: Path) -> pl.DataFrame:
    from pyarrow import feather

    return from_memory(feather.read_table(path, memory_map=False))


def scan_database(path: Path, copy: Path, request: Request) -> pl.LazyFrame:
    from ebpipe.files.databases import copy_from_database, tables_in

    copy_from_database(str(path), copy, table=request.choose("table", tables_in(path)))
    return scan_parquet(copy)


def read_statistics(path: Path, kind: str, request: Request) -> pl.DataFrame:
    """Where every value of a column has a label, it holds the labels, unless it plays a numeric role."""
    try:
        import pyreadstat
    except ImportError:
        raise InputError("Stata, SPSS and SAS files need an extra: pip install 'ebpipe[stats]'.") from None
    read = getattr(pyreadstat, f"read_{kind}")
    options = {} if kind == "por" else {"encoding": request.options.encoding}
    table, about = read(str(path), output_format="polars", **options)
    return table.with_columns(
        table[name].replace_strict(labels, default=None, return_dtype=pl.String)
        for name, given in about.variable_value_labels.items()
        if request.role(name) is None and (codes := set(table[name].drop_nulls())) and codes <= given.keys()
        for labels in [{code: given[code] for code in codes}]
        if len(set(labels.values())) == len(labels)
    )


def read_json(text: str, is_lines: bool, request: Request) -> pl.LazyFrame:
    """Objects one after another; an array of rows; or an object that holds such an array, or columns."""
    values = _json_values(text)
    first = list(islice(values, 2))
    require(first, "the file is empty.")
    line, whole = first[0]
    if len(first) == 1 and isinstance(whole, dict) and not is_lines:
        arrays = [name for name, v in whole.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
        if arrays:
            whole = whole[request.choose("array", arrays)]
        elif whole.keys() - {"index"} == {"columns", "data"}:  # pandas' orient="split"
            return _from_arrays([whole["columns"], *whole["data"]])
        elif all(isinstance(column, list) for column in whole.values()):
            return from_memory(whole).lazy()
        elif whole and all(isinstance(column, dict) for column in whole.values()):  # as pandas writes a table
            index = dict.fromkeys(label for column in whole.values() for label in column)
            labels = {} if all(map(str.isdigit, index)) else {"": list(index)}
            return from_memory(labels | {name: list(map(c.get, index)) for name, c in whole.items()}).lazy()
    if len(first) == 1 and isinstance(whole, list):
        if whole and all(isinstance(row, list) for row in whole):
            return _from_arrays(whole)
        if whole and not any(isinstance(item, dict | list) for item in whole):
            return from_memory({"": whole}).lazy()
        first, values = [], ((line, item) for item in whole)
    frames = []
    while batch := [*first, *islice(values, BATCH)]:
        first = []
        for line, record in batch:
            require(isinstance(record, dict), f"line {line} holds a row that is not a JSON object.")
        names = dict.fromkeys(name for _, record in batch for name in record)
        frames.append(from_memory({name: [record.get(name) for _, record in batch] for name in names}).lazy())
    require(frames, "it has no rows.")
    return combine(frames)


def _from_arrays(rows: list[list[Any]]) -> pl.LazyFrame:
    """An array for each row. The first is the header if it is all text."""
    for number, row in enumerate(rows, 1):
        require(len(row) == len(rows[0]), f"row {number} has {len(row)} values, and row 1 {len(rows[0])}.")
    has_header = all(isinstance(cell, str) for cell in rows[0])
    require(rows[has_header:], "it has no rows.")
    names = column_names(rows[0] if has_header else [""] * len(rows[0]))
    return from_memory(dict(zip(names, map(list, zip(*rows[has_header:], strict=True)), strict=True))).lazy()


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Each value's line, and the value. Python's parser also takes the NaN that Python writes."""
    decode, line, start, end = json.JSONDecoder().raw_decode, 1, 0, 0
    while (following := SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, following), following
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            at = min(error.pos, len(text.rstrip()) - 1)
            line += text.count("\n", start, at)
            raise InputError(
                f"line {line} is not valid JSON. Mend it, or get the file again if it was cut short.",
                excerpt=f"{error.msg}: {text[max(at - 60, start) : at + 20]}",
            ) from None
        yield line, value
