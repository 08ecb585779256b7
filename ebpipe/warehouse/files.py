"""The Parquet files: moving them into place, and deleting them by the record of what ebpipe wrote.

The ledger is that record. A file that is about to enter or leave the ledger is first put on the list of
loose files, so that at no moment is it on neither.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from ebpipe.warehouse.database import opened, still_read
from ebpipe.warehouse.folder import DATABASE, WORK, Warehouse, sync
from ebpipe.warehouse.schema import ledger_tables

# Where the ledger names files under data/.
FILE_COLUMNS = (
    ("loads", "path"),
    ("files", "path"),
    ("datasets", "paths"),
    ("datasets", "loaded_paths"),
    ("analyses", "input_paths"),
)


def named_files(connection: Connection) -> set[str]:
    selects = (
        f"select {f'unnest({column})' if column.endswith('paths') else column} from history.{table}"
        for table, column in FILE_COLUMNS
    )
    return {path for (path,) in connection.execute(" union ".join(selects)).fetchall() if path}


def move_into_place(warehouse: Warehouse, paths: Iterable[str]) -> None:
    """Those that are still in the scratch folder, where they have their final names."""
    drafts = {path: draft for path in paths if (draft := warehouse.scratch / Path(path).name).exists()}
    list_as_loose(warehouse, drafts)
    for path, draft in drafts.items():
        (warehouse.root / path).parent.mkdir(parents=True, exist_ok=True)
        sync(draft)
        draft.replace(warehouse.root / path)
    for folder in {folder for path in drafts for folder in (warehouse.root / path).parents[:2]}:
        sync(folder)


def list_as_loose(warehouse: Warehouse, paths: Collection[str]) -> None:
    if paths:
        with _loose_list(warehouse).open("a") as file:
            file.write("".join(f"\n{path}" for path in paths))
            file.flush()
            os.fsync(file.fileno())


def strike_off(warehouse: Warehouse, paths: Collection[str]) -> None:
    """Take files off the list of loose ones, as the ledger names them or they are gone."""
    if rest := _loose(warehouse).difference(paths):
        (draft := warehouse.work / "loose.next").write_text("\n".join(rest))
        sync(draft)
        draft.replace(_loose_list(warehouse))
    else:
        _loose_list(warehouse).unlink(missing_ok=True)


def delete_loose(warehouse: Warehouse) -> tuple[int, int]:
    """Delete the loose files that no ledger names, and give the bytes freed and those spared. Hold the lock.

    A file is spared while a reader has an earlier database open that names it.
    """
    if not (loose := _loose(warehouse)):
        return 0, 0
    unnamed = {path for path in loose - _named_in(warehouse.database) if (warehouse.root / path).is_file()}
    spared = unnamed & set().union(*map(_named_in, still_read(warehouse)))
    sizes = {path: (warehouse.root / path).lstat().st_size for path in unnamed}
    for path in unnamed - spared:
        (warehouse.root / path).unlink()
    strike_off(warehouse, loose - spared)
    return sum(sizes[path] for path in unnamed - spared), sum(sizes[path] for path in spared)


def is_part_of_a_warehouse(path: Path) -> bool:
    """Of any warehouse: its ledger, its working folder, or a file that its ledger names."""
    given = path.expanduser().absolute()
    for place in {given, given.resolve()}:  # a link may lead into a warehouse, or out of one
        if WORK in place.parts:
            return True
        if place.name.casefold() in (DATABASE, f"{DATABASE}.wal") and _is_warehouse(place.parent):
            return True
        root = place.parent.parent.parent
        is_stored = place.suffix.casefold() == ".parquet" and place.exists() and _is_warehouse(root)
        if is_stored and place.relative_to(root).as_posix().casefold() in _named_in(root / DATABASE):
            return True
    return False


def _is_warehouse(root: Path) -> bool:
    if (root / WORK).is_dir() or not (root / DATABASE).is_file():
        return (root / WORK).is_dir()
    with opened(root / DATABASE) as connection:  # of format 1, or an export that was given this name
        return "warehouse" in ledger_tables(connection)


def _named_in(database: Path) -> set[str]:
    if not database.exists():
        return set()
    with opened(database) as connection:
        return named_files(connection)


def _loose_list(warehouse: Warehouse) -> Path:
    return warehouse.work / "loose"


def _loose(warehouse: Warehouse) -> set[str]:
    return set(_loose_list(warehouse).read_text().split()) if _loose_list(warehouse).exists() else set()
