"""What earlier runs left, and the publication of a new one."""

import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from ebpipe.core.errors import InputError
from ebpipe.warehouse.database import Warehouse, opened, reading, still_read, sync, writing
from ebpipe.warehouse.views import current_datasets, point_views

Records = Mapping[str, pl.DataFrame]  # new rows, by ledger table

# Where the ledger names files under data/.
FILE_COLUMNS = (
    ("loads", "path"),
    ("files", "path"),
    ("datasets", "paths"),
    ("datasets", "loaded_paths"),
    ("analyses", "input_paths"),
)


@dataclass(frozen=True)
class State:
    run_id: int = 1  # of the next run
    datasets: Mapping[str, list[str]] = field(default_factory=dict)  # each one's files
    loaded_paths: Mapping[str, list[str]] = field(default_factory=dict)  # the copies of each one's sources
    loaded: frozenset[tuple[str, str]] = frozenset()  # data set and file
    stamps: Mapping[str, str] = field(default_factory=dict)  # the hash of each source's content, by its stamp
    fingerprints: Mapping[str, str | None] = field(default_factory=dict)  # of each analysis's published fit
    analyses: Sequence[str] = ()
    quiet_since: float = math.inf  # when a run last had anything to report


def read_state(warehouse: Warehouse) -> State:
    if not warehouse.database.exists():
        return State()
    with reading(warehouse) as connection:

        def rows(query: str) -> list[Any]:
            return connection.execute(query).fetchall()

        published = rows(
            "select analysis, fingerprint, path from main.analyses "
            "join history.files using (analysis, run_id) where kind = 'results'"
        )
        ((last, status, changed_at),) = rows(
            "select max(run_id), arg_max(status, run_id), epoch(max(finished_at) filter (run_id in "
            "(select run_id from history.analyses where outcome not in ('unchanged', 'skipped')))) "
            "from history.runs"
        )
        return State(
            (last or 0) + 1,
            current_datasets(connection),
            current_datasets(connection, "loaded_paths"),
            frozenset(rows("select distinct dataset, path from history.loads")),
            dict(rows("select stamp, sha256 from history.stamps")),
            {name: fingerprint for name, fingerprint, path in published if (warehouse.root / path).exists()},
            [name for (name,) in rows("select distinct analysis from history.analyses")],
            (changed_at or 0) if status == "ok" else math.inf,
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


@contextmanager
def clean_scratch(warehouse: Warehouse) -> Iterator[None]:
    """An empty scratch folder, whatever a killed run left in it. Hold the lock."""
    shutil.rmtree(warehouse.scratch, ignore_errors=True)
    warehouse.scratch.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except OSError:  # on a full disk, give back the room that the unpublished files took
        with suppress(OSError, InputError):
            delete_unnamed(warehouse)
        raise
    finally:
        shutil.rmtree(warehouse.scratch, ignore_errors=True)


def delete_unnamed(warehouse: Warehouse) -> tuple[int, int]:
    """Delete the files that no ledger names, and give the bytes freed and those spared. Hold the lock.

    A file is spared while a reader has an earlier database open that names it.
    """
    with reading(warehouse) as connection:
        named = _named(connection)
    in_use: set[str] = set()
    for database in still_read(warehouse):
        with opened(database) as connection:
            in_use |= _named(connection)
    freed = spared = 0
    for folder in ("raw", "results", "curves", "frequencies"):
        for file in (warehouse.root / "data" / folder).glob("*.parquet"):
            if (path := f"data/{folder}/{file.name}") in named:
                continue
            if path in in_use:
                spared += file.stat().st_size
            else:
                freed += file.stat().st_size
                file.unlink()
    return freed, spared


def locate(warehouse: Warehouse, path: str) -> Path:
    """Where a file is now: in its place, or still in the scratch folder."""
    final = warehouse.root / path
    return final if final.exists() else warehouse.scratch / final.name


def _listed(paths: pl.Series) -> pl.Series:
    return (paths.explode() if paths.dtype.is_nested() else paths).drop_nulls()


def _named(connection: Connection) -> set[str]:
    selects = (
        f"select {f'unnest({column})' if column.endswith('paths') else column} from history.{table}"
        for table, column in FILE_COLUMNS
    )
    return {path for (path,) in connection.execute(" union ".join(selects)).fetchall()}
