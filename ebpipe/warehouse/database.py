"""Opening the warehouse, and replacing its database in one step.

Any open connection locks a DuckDB writer out, so the published file is never written in place: the next one
is built beside it and renamed over it. A reader keeps the file that it opened.
"""

import fcntl
import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection as Connection
from filelock import BaseFileLock, FileLock, Timeout

from ebpipe.core.errors import InputError, require
from ebpipe.core.machine import thread_count
from ebpipe.warehouse import schema, starts
from ebpipe.warehouse.folder import Warehouse as Warehouse
from ebpipe.warehouse.folder import private_folder, sync
from ebpipe.warehouse.modes import restrict, restrict_format_1
from ebpipe.warehouse.quoting import literal

SMALL_BLOCKS = "block_size 16384"  # each run copies the file, and most of its tables are small
PLAIN_BYTES = 2**24  # a smaller file is quicker to copy than its text is to compress again

log = logging.getLogger("ebpipe")


def connect(scratch: Path | None = None) -> Connection:
    """An empty database in memory, which fetches no extensions and spills to no surprising place."""
    spill = scratch if scratch and scratch.is_dir() else Path(tempfile.gettempdir())
    settings: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
        "storage_compatibility_version": "v1.4.0",  # so that R's duckdb can read what it writes
        "threads": thread_count(),
        "temp_directory": str(spill / f"ebpipe-{os.urandom(6).hex()}"),
    }
    connection = duckdb.connect(config=settings)
    connection.execute("set enable_progress_bar = false")
    return connection


def check_usable(warehouse: Warehouse) -> None:
    """Refuse now what a run would refuse later: a newer format, or something that is no warehouse."""
    require_folder(warehouse)
    if warehouse.database.exists():
        with opened(warehouse.database) as connection:
            schema.is_current(connection, warehouse.root)


@contextmanager
def locked(warehouse: Warehouse) -> Iterator[None]:
    """Be the one writer. The system frees the lock if its holder is killed."""
    require_folder(warehouse)
    warehouse.work.mkdir(parents=True, exist_ok=True)
    lock = _lock(warehouse)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.warning("Waiting for another run on this warehouse to finish...")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def reading(warehouse: Warehouse) -> Iterator[Connection]:
    """The published database, read-only. It never waits for a run.

    If it is old, has moved or lacks a dead run, it is brought up to date: on disk, or failing that in memory.
    """
    is_behind = bool(starts.abandoned(warehouse))
    require(
        warehouse.database.exists() or is_behind,
        f"There is no warehouse in '{warehouse.root}'. Make one with `ebpipe demo`, `fit` or `run`, "
        "or name another with --warehouse.",
    )
    if not is_behind:
        with opened(warehouse.database) as connection:
            if schema.is_current(connection, warehouse.root):
                yield connection
                return
    # The holder of the lock, even if that is this process, has taken the next run's id.
    is_caught_up = not _lock(warehouse).is_locked and try_to_catch_up(warehouse)
    with opened(warehouse.database) if is_caught_up else _caught_up_in_memory(warehouse) as connection:
        yield connection


def try_to_catch_up(warehouse: Warehouse) -> bool:
    """False if the folder is read-only, its disk is full, or another process is writing to it."""
    check_usable(warehouse)
    if warehouse.database.exists() and not os.access(warehouse.database, os.W_OK):
        return False
    try:
        warehouse.work.mkdir(exist_ok=True)
        with _lock(warehouse).acquire(blocking=False), writing(warehouse):
            return True
    except OSError:
        return False


@contextmanager
def opened(database: Path) -> Iterator[Connection]:
    """A database as it stands, read-only."""
    require(os.access(database, os.R_OK), f"You have no permission to read '{database}'.")
    with ExitStack() as stack:
        connection = stack.enter_context(connect())
        try:
            _attach(connection, database, "read_only")
        except duckdb.Error:  # someone has it open for writing, as duckdb.connect() does by default
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), database.name)
            stack.callback(connection.close)
            _attach_copy(connection, database, copy)
            connection.execute("use memory; detach ebpipe")
            _attach(connection, copy, "read_only")
        yield connection


@contextmanager
def writing(
    warehouse: Warehouse, *, compact: bool = False, sources: Collection[Path] = ()
) -> Iterator[Connection]:
    """The next database, published when the block ends without an error. Hold the lock.

    It keeps the mode of the last. But neither it nor the report is left more readable than `sources`,
    to which the block may add.
    """
    with private_folder(warehouse.work / "next") as folder:
        draft, copies = folder / warehouse.database.name, set[Path]()
        with writes_to(warehouse.root), connect(folder) as connection:
            if warehouse.database.exists():
                _attach_copy(connection, warehouse.database, draft)
            else:
                _attach(connection, draft, SMALL_BLOCKS)
            if schema.bring_up_to_date(connection, warehouse.root) == 1:
                copies = restrict_format_1(connection, warehouse.root)
            connection.begin()
            yield connection
            connection.commit()
            entered = _enter_dead_runs(connection, warehouse)
            if not compact and draft.stat().st_size < PLAIN_BYTES:
                connection.execute("set disabled_compression_methods = 'fsst,dict_fsst,zstd'")
            connection.execute("checkpoint")  # closing would do it too, but would hide a failure
            if compact:  # a DuckDB file does not shrink in place
                draft = draft.with_stem("compact")
                connection.execute(f"attach {literal(draft)} as compact ({SMALL_BLOCKS})")
                connection.execute("copy from database ebpipe to compact; checkpoint compact")
        if warehouse.database.exists():
            last = warehouse.database.stat()
            with suppress(PermissionError):  # only a member may give a file to a group, and root to a user
                os.chown(draft, -1, last.st_gid)
                os.chown(draft, last.st_uid, -1)
            shutil.copymode(warehouse.database, draft)
        for file in (draft, warehouse.database, warehouse.report, *warehouse.sections.glob("*")):
            restrict(file, [*sources, *copies])
        sync(draft)
        _retire(warehouse)
        log_of(warehouse.database).unlink(missing_ok=True)  # it would not match the new file
        draft.replace(warehouse.database)
        sync(warehouse.root)
    for note in entered:
        note.unlink(missing_ok=True)


@contextmanager
def writes_to(place: Path) -> Iterator[None]:
    """DuckDB's failures to write, as the OSError that they are."""
    try:
        yield
    except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
        raise OSError(f"Cannot write to '{place}', which was left as it was: {error}") from error


def still_read(warehouse: Warehouse) -> list[Path]:
    """The replaced databases that a reader has open, as DuckDB's lock on them shows. The rest are let go."""
    held = []
    for database in warehouse.retired.glob("*.duckdb"):
        try:
            # A link to the published file, left by a killed run: locking it would turn a new reader away.
            if not (warehouse.database.exists() and database.samefile(warehouse.database)):
                with database.open("r+b") as file:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            held.append(database)
        else:
            database.unlink()
    return held


def log_of(database: Path) -> Path:
    return database.with_name(f"{database.name}.wal")


def _lock(warehouse: Warehouse) -> BaseFileLock:
    return FileLock(warehouse.work / ".lock", is_singleton=True)


@contextmanager
def _caught_up_in_memory(warehouse: Warehouse) -> Iterator[Connection]:
    with opened(warehouse.database) if warehouse.database.exists() else connect() as connection:
        connection.execute("attach ':memory:' as draft; use draft")
        if warehouse.database.exists():
            connection.execute("copy from database ebpipe to draft; detach ebpipe")
        connection.execute(
            "attach ':memory:' as ebpipe; copy from database draft to ebpipe; use ebpipe; detach draft"
        )
        schema.bring_up_to_date(connection, warehouse.root)
        _enter_dead_runs(connection, warehouse)
        yield connection


def _enter_dead_runs(connection: Connection, warehouse: Warehouse) -> list[Path]:
    notes = starts.abandoned(warehouse)
    for note in notes:
        starts.enter(connection, note)
    return notes


def require_folder(warehouse: Warehouse) -> None:
    require(not warehouse.root.is_file(), f"'{warehouse.root}' is a file. A warehouse is a folder.")
    require("?" not in str(warehouse.root), f"DuckDB cannot write in '{warehouse.root}': its path has a '?'.")


def _retire(warehouse: Warehouse) -> None:
    """Keep a second name for the database that is about to be replaced, by which to find its readers."""
    still_read(warehouse)
    warehouse.retired.mkdir(exist_ok=True)
    with suppress(OSError):  # there is none yet, or this file system has no hard links
        (warehouse.retired / f"{os.urandom(6).hex()}.duckdb").hardlink_to(warehouse.database)


def _attach(connection: Connection, path: Path, options: str = "read_write") -> None:
    connection.execute(f"attach {literal(path)} as ebpipe ({options}); use ebpipe")


def _attach_copy(connection: Connection, source: Path, copy: Path) -> None:
    """Open a copy, with whatever a user has written and DuckDB has not yet moved out of its log."""
    shutil.copyfile(source, copy)
    if log_of(source).exists():
        shutil.copyfile(log_of(source), log_of(copy))
        try:
            return _attach(connection, copy)
        except duckdb.Error:  # the log of a file that has since been replaced
            log_of(copy).unlink(missing_ok=True)
            shutil.copyfile(source, copy)
    try:
        return _attach(connection, copy)
    except duckdb.Error as error:
        raise InputError(f"'{source}' cannot be opened, and was left as it is: {error}") from None
