"""What earlier runs left, and the publication of a new one."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from ebpipe.warehouse.database import Warehouse, reading, sync, writing
from ebpipe.warehouse.schema import current_datasets, point_views

Records = Mapping[str, pl.DataFrame]  # new rows, by ledger table

# Where the ledger names files under data/.
FILE_COLUMNS = (("loads", "path"), ("files", "path"), ("datasets", "paths"), ("analyses", "input_paths"))


@dataclass(frozen=True)
class State:
    run_id: int = 1  # of the next run
    datasets: Mapping[str, list[str]] = field(default_factory=dict)  # each one's files
    loaded: frozenset[tuple[str, str]] = frozenset()  # data set and file
    fingerprints: Mapping[str, str | None] = field(default_factory=dict)  # of each analysis's published fit
    names: Sequence[str] = ()


def read_state(warehouse: Warehouse) -> State:
    if not warehouse.database.exists():
        return State()
    with reading(warehouse) as connection:

        def rows(query: str) -> list[Any]:
            return connection.execute(query).fetchall()

        names = rows("select analysis from history.analyses union select dataset from history.datasets")
        return State(
            rows("select coalesce(max(run_id), 0) + 1 from history.runs")[0][0],
            current_datasets(connection),
            frozenset(rows("select distinct dataset, path from history.loads")),
            dict(rows("select analysis, fingerprint from main.analyses")),
            [name for (name,) in names],
        )


def publish(warehouse: Warehouse, run_id: int, records: Sequence[Records]) -> None:
    """Add a run to the ledger. Readers see all of it or none."""
    tables = {
        table: pl.concat([part[table] for part in records if table in part], how="diagonal_relaxed")
        for table in dict.fromkeys(table for part in records for table in part)
    }
    paths = {
        path for table, column in FILE_COLUMNS if table in tables for path in _listed(tables[table][column])
    }
    for path in paths:
        keep(warehouse, path)
    for folder in {folder for path in paths for folder in (warehouse.root / path).parents[:2]}:
        sync(folder)
    with writing(warehouse) as connection:
        for table, frame in tables.items():
            insert(connection, table, frame.with_columns(run_id=pl.lit(run_id)) if len(frame) else frame)
        datasets = set(tables["datasets"]["dataset"]) if "datasets" in tables else ()
        analyses = set(tables["files"]["analysis"]) if "files" in tables else ()
        point_views(connection, warehouse.root, datasets, analyses)


def insert(connection: Connection, table: str, frame: pl.DataFrame) -> None:
    if len(frame):
        connection.register("new_rows", ArrowStream(frame.drop(pl.selectors.by_dtype(pl.Null))))
        connection.execute(f"insert into history.{table} by name from new_rows")
        connection.unregister("new_rows")


@dataclass(frozen=True)
class ArrowStream:
    """A frame as DuckDB can read it with no import of pyarrow or pandas, which would double a small run."""

    frame: pl.DataFrame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.frame.__arrow_c_stream__(requested_schema)


def keep(warehouse: Warehouse, path: str) -> None:
    """Move a finished file from the scratch folder, where it has its final name, to its place."""
    target = warehouse.root / path
    if (draft := warehouse.scratch / target.name).exists():
        target.parent.mkdir(exist_ok=True)
        sync(draft)
        draft.replace(target)


def sweep(warehouse: Warehouse) -> None:
    """Delete the work of a run that was killed or failed before it was published. Hold the lock."""
    shutil.rmtree(warehouse.scratch, ignore_errors=True)
    warehouse.scratch.mkdir(parents=True, exist_ok=True)


def locate(warehouse: Warehouse, path: str) -> Path:
    """Where a file is now: in its place, or still in the scratch folder."""
    final = warehouse.root / path
    return final if final.exists() else warehouse.scratch / final.name


def _listed(paths: pl.Series) -> pl.Series:
    return (paths.explode() if paths.dtype.is_nested() else paths).drop_nulls()
