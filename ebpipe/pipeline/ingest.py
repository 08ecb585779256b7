"""Ingest: each source becomes a Parquet file named after its content, so nothing is loaded twice."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from ebpipe.core.errors import InputError, require
from ebpipe.files.read import combine, copy_to_parquet, find_files
from ebpipe.pipeline.project import Dataset
from ebpipe.pipeline.provenance import code_hash, file_hash, hash_of, now
from ebpipe.validation.datasets import r_table
from ebpipe.warehouse.database import Warehouse, connect
from ebpipe.warehouse.ledger import Records, State, locate
from ebpipe.warehouse.quoting import literal
from ebpipe.warehouse.views import define_raw

SETTLED_SECONDS = 2  # some file systems tell no shorter times apart


class SourceChanged(OSError):
    """A file changed while it was being read. Worth another try."""


@dataclass(frozen=True)
class Table:
    """Rows in the warehouse: Parquet files of one layout, by their paths within it."""

    paths: list[str]
    input_hash: str
    records: Records = field(default_factory=dict)

    def files(self, warehouse: Warehouse) -> list[Path]:
        return [locate(warehouse, path) for path in self.paths]

    def scan(self, warehouse: Warehouse) -> pl.LazyFrame:
        return _scan(*self.files(warehouse))


def ingest(warehouse: Warehouse, state: State, name: str, dataset: Dataset, folder: Path) -> Table:
    if dataset.r:
        draft = _draft(warehouse)
        r_table(dataset.r, folder).write_parquet(draft)
        loads = [_name_by_content(warehouse, draft) | {"source": dataset.r}]
    else:
        sources = find_files(folder / Path(str(dataset.path)).expanduser())
        loads = [_load(warehouse, source, state.stamps) for source in sources]
    loaded_paths = [load["path"] for load in loads]
    is_same = loaded_paths == state.loaded_paths.get(name)
    is_same = is_same and all((warehouse.root / path).exists() for path in state.datasets[name])
    paths = state.datasets[name] if is_same else _one_layout(warehouse, loaded_paths)
    input_hash = loads[0]["sha256"] if len(loads) == 1 else hash_of(*(load["sha256"] for load in loads))

    records = {}
    if new := [load for load in loads if (name, load["path"]) not in state.loaded]:
        rows = [_scan(locate(warehouse, load["path"])).select(pl.len()).collect().item() for load in new]
        records["loads"] = (
            pl.DataFrame(new)
            .drop("stamp", strict=False)
            .with_columns(dataset=pl.lit(name), n_rows=pl.Series(rows), loaded_at=now())
        )
    if fresh := [load for load in loads if load.get("stamp") and load["stamp"] not in state.stamps]:
        records["stamps"] = pl.DataFrame(fresh).select("source", "stamp", "sha256")
    if not is_same:
        row = {"dataset": name, "input_hash": input_hash, "paths": paths, "loaded_paths": loaded_paths}
        records["datasets"] = pl.DataFrame([row])
    return Table(paths, input_hash, records)


def run_query(warehouse: Warehouse, query: str, datasets: Mapping[str, list[str]], folder: Path) -> Table:
    """A select over `raw`, as a table. It runs every time, as it may depend on the date."""
    draft = _draft(warehouse)
    with connect(warehouse.scratch) as connection:
        # One thread gives the same order and rounding each time, so an unchanged answer keeps its hash.
        connection.execute(f"set threads = 1; set file_search_path = {literal(folder)}; create schema raw")
        for name, paths in datasets.items():
            define_raw(connection, name, [locate(warehouse, path) for path in paths])
        try:
            kinds = [statement.type for statement in connection.extract_statements(query)]
            require(kinds == [duckdb.StatementType.SELECT], "query must be one select statement.")
            connection.sql(query).write_parquet(str(draft))
        except (duckdb.ProgrammingError, duckdb.DataError) as error:
            raise InputError(f"The query failed: {error}") from None
    load = _name_by_content(warehouse, draft)
    return Table([load["path"]], load["sha256"])


def _load(warehouse: Warehouse, source: Path, known: Mapping[str, str]) -> dict[str, Any]:
    stamp, stat = _stamp(source), source.stat()
    is_settled = time.time() - max(stat.st_mtime, stat.st_ctime) > SETTLED_SECONDS
    content = known.get(stamp) or file_hash(source)
    path = f"data/raw/{hash_of(content, source.suffixes[-2:], code_hash('files'))[:32]}.parquet"
    draft = _draft(warehouse)
    try:
        if not locate(warehouse, path).exists():
            copy_to_parquet(source, draft)
    finally:  # also in place of a complaint about a file that was caught half written
        if _stamp(source) != stamp:
            raise SourceChanged(f"'{source}' changed while it was being read.")
    if draft.exists():
        draft.replace(locate(warehouse, path))
    load = {"source": str(source), "sha256": content, "n_bytes": stat.st_size, "path": path}
    return load | {"stamp": stamp if is_settled else ""}


def _one_layout(warehouse: Warehouse, paths: list[str]) -> list[str]:
    """The same files or, where their columns differ, one file that holds them all."""
    parts = [_scan(locate(warehouse, path)) for path in paths]
    if all(part.collect_schema() == parts[0].collect_schema() for part in parts[1:]):
        return paths
    path = f"data/raw/{hash_of(*paths)[:32]}.parquet"
    if not locate(warehouse, path).exists():
        combine(parts).sink_parquet(draft := _draft(warehouse))
        draft.replace(locate(warehouse, path))
    return [path]


def _name_by_content(warehouse: Warehouse, draft: Path) -> dict[str, Any]:
    content, size = file_hash(draft), draft.stat().st_size
    path = f"data/raw/{content[:32]}.parquet"
    if not locate(warehouse, path).exists():
        draft.replace(locate(warehouse, path))
    return {"sha256": content, "n_bytes": size, "path": path}


def _stamp(path: Path) -> str:
    """What any write changes, even one that puts the size and the modification time back."""
    stat = path.stat()
    return hash_of(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)[:32]


def _draft(warehouse: Warehouse) -> Path:
    return warehouse.scratch / f"{os.urandom(8).hex()}.draft"


def _scan(*files: Path) -> pl.LazyFrame:
    return pl.scan_parquet(list(files), glob=False, hive_partitioning=False)
