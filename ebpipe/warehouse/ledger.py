"""What earlier runs left, and the publication of a new one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from ebpipe.core.errors import InputError
from ebpipe.warehouse import files, starts
from ebpipe.warehouse.database import Warehouse, reading, require_folder, try_to_catch_up, writing
from ebpipe.warehouse.folder import private_folder
from ebpipe.warehouse.modes import restrict_fits
from ebpipe.warehouse.views import current_datasets, point_views

Records = Mapping[str, pl.DataFrame]  # new rows, by ledger table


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
    notes: Mapping[str, list[str]] = field(default_factory=dict)  # the reader's, by the file that it made


@contextmanager
def started(
    warehouse: Warehouse, command: str, analyses: Mapping[str, str], project: str | None = None
) -> Iterator[datetime]:
    """Around a whole run, so that it is in the ledger however it ends. `analyses` gives each one's method.

    The run publishes the time that this gives as its `started_at`. If it raises, or is killed, before that,
    it is entered with a failure for each analysis: at once if that can be done, else by the next command.
    """
    require_folder(warehouse)
    started_at = starts.now()
    note = starts.note_of(warehouse, started_at, command)
    try:
        with starts.noted(warehouse, note, analyses, project):
            yield started_at
    except BaseException:
        with suppress(Exception):  # the note stays, and the first error is the one to show
            try:
                try_to_catch_up(warehouse)
            except InputError:  # it is no warehouse that this ebpipe may write to
                note.unlink()
        raise


def read_state(warehouse: Warehouse) -> State:
    """Hold the lock."""
    if starts.abandoned(warehouse):  # they come before this run
        with writing(warehouse):
            pass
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
            dict(rows("select path, notes from history.loads where notes is not null")),
        )


def publish(warehouse: Warehouse, run_id: int, records: Sequence[Records]) -> None:
    """Add a run to the ledger. Readers see all of it or none."""
    tables = {
        table: pl.concat([part[table] for part in records if table in part], how="diagonal_relaxed")
        for table in dict.fromkeys(table for part in records for table in part)
    }
    paths = {
        path
        for table, column in files.FILE_COLUMNS
        if table in tables
        for path in _listed(tables[table], column)
    }
    files.move_into_place(warehouse, paths)
    sources = {warehouse.root / path for path in paths if path.startswith("data/raw/")}
    with writing(warehouse, sources=sources) as connection:
        for table, frame in tables.items():
            insert(connection, table, frame.with_columns(run_id=pl.lit(run_id)) if len(frame) else frame)
        datasets = set(tables["datasets"]["dataset"]) if "datasets" in tables else ()
        analyses = set(tables["files"]["analysis"]) if "files" in tables else set()
        if "analyses" in tables:
            analyses.update(tables["analyses"].filter(outcome="dropped")["analysis"])
        point_views(connection, warehouse.root, datasets, analyses)
        # With the fits that stay published, as an input may have been made private since.
        sources |= restrict_fits(
            connection,
            warehouse.root,
            f"run_id = {run_id} or (analysis, run_id) in (select analysis, run_id from main.analyses "
            f"where analysis in (select analysis from history.analyses where run_id = {run_id}))",
        )
    with suppress(OSError):  # the run is published, and the next one looks at the list again
        files.strike_off(warehouse, paths)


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


@contextmanager
def clean_scratch(warehouse: Warehouse) -> Iterator[None]:
    """An empty scratch folder, and none of the files that a killed run left. Hold the lock."""
    try:
        with private_folder(warehouse.scratch):
            files.delete_loose(warehouse)
            yield
    except OSError:  # on a full disk, give back the room that the unpublished files took
        with suppress(OSError, InputError):
            files.delete_loose(warehouse)
        raise


def locate(warehouse: Warehouse, path: str) -> Path:
    """Where a file is now: in its place, or still in the scratch folder."""
    final = warehouse.root / path
    return final if final.exists() else warehouse.scratch / final.name


def _listed(rows: pl.DataFrame, column: str) -> pl.Series:
    paths = rows.get_column(column, default=pl.Series())
    return (paths.explode() if paths.dtype.is_nested() else paths).drop_nulls()
