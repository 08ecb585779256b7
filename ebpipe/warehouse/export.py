"""The warehouse as one DuckDB file, which needs no other."""

from contextlib import suppress
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from ebpipe.core.errors import require
from ebpipe.files.replace import clear_abandoned
from ebpipe.warehouse.database import SMALL_BLOCKS, Warehouse, log_of, opened, reading, writes_to
from ebpipe.warehouse.files import is_part_of_a_warehouse, named_files
from ebpipe.warehouse.folder import head, sync
from ebpipe.warehouse.modes import replacing_from
from ebpipe.warehouse.quoting import identifier, literal

Tables = dict[tuple[str, str], str]  # each one's comment, by its schema and name


def export(warehouse: Warehouse, target: Path) -> None:
    """Copy the ledger and the macros, and turn each view into a table."""
    target = target.expanduser().resolve()
    require(target.parent.is_dir(), f"There is no folder '{target.parent}'.")
    require(not target.is_dir(), f"'{target}' is a folder. Name a file, such as export.duckdb.")
    require(not is_part_of_a_warehouse(target), f"'{target}' is part of a warehouse. Give it another name.")
    with reading(warehouse) as connection:
        if target.exists() and not (target.is_file() and target.stat().st_size == 0):
            _require_earlier_export(target, _tables(connection))
        sources = [warehouse.root / path for path in named_files(connection)]
        sources += [] if target.exists() else [warehouse.database]
        with suppress(OSError), _destinations(warehouse).open("ab") as file:  # it may be read-only
            file.write(bytes(target.parent) + b"\0")
        with writes_to(target), replacing_from(target, sources) as draft:
            _copy(connection, draft)
            sync(draft)
            log_of(target).unlink(missing_ok=True)  # it would not match the new file
    sync(target.parent)


def clear_killed_exports(warehouse: Warehouse) -> None:
    """The next file that ebpipe writes to a folder does this too, but there may never be one."""
    with suppress(OSError):
        for folder in set(_destinations(warehouse).read_bytes().split(b"\0")[:-1]):
            clear_abandoned(Path(folder.decode(errors="surrogateescape")))


def _destinations(warehouse: Warehouse) -> Path:
    return warehouse.work / "exported-to"


def _require_earlier_export(path: Path, in_warehouse: Tables) -> None:
    """An export has the ledger's views as tables, and no mark of a warehouse."""
    tables: Tables = {}
    if head(path)[8:12] == b"DUCK":
        with opened(path) as connection:
            tables = _tables(connection)
    is_export = {("history", "runs"), ("history", "analyses"), ("main", "status")} <= tables.keys()
    require(
        is_export and ("history", "warehouse") not in tables,
        f"'{path}' is there, and is not an earlier export. Give the export another name.",
    )
    added = [
        name
        for (schema, name), comment in tables.items()
        if (schema, name) not in in_warehouse and not (schema != "main" and comment.startswith("One row per"))
    ]
    require(
        not added,
        f"'{path}' has tables that were added after it was exported: {', '.join(added)}. "
        "Give the export another name.",
    )


def _tables(connection: Connection) -> Tables:
    """With the views."""
    rows = connection.execute(
        "select table_schema, table_name, table_comment from information_schema.tables "
        "where table_catalog = 'ebpipe'"
    ).fetchall()
    return {(schema, name): comment or "" for schema, name, comment in rows}


def _copy(connection: Connection, draft: Path) -> None:
    connection.execute(f"set temp_directory = {literal(f'{draft}.spill')}")
    connection.execute(f"attach {literal(draft)} as copied ({SMALL_BLOCKS})")
    connection.execute("copy from database ebpipe to copied")
    views = connection.execute(
        "select schema_name, view_name, comment from duckdb_views() "
        "where database_name = 'ebpipe' and not internal"
    ).fetchall()
    for schema, name, comment in views:
        relation = f"{identifier(schema)}.{identifier(name)}"
        connection.execute(
            f"drop view copied.{relation}; create table copied.{relation} as from ebpipe.{relation}"
        )
        connection.execute(f"comment on table copied.{relation} is {literal(comment or '')}")
    comments = connection.execute(
        "select schema_name, table_name, column_name, comment from duckdb_columns() "
        "where database_name = 'ebpipe' and comment is not null"
    ).fetchall()
    for *names, comment in comments:
        connection.execute(
            f"comment on column copied.{'.'.join(map(identifier, names))} is {literal(comment)}"
        )
    connection.execute("drop table copied.history.warehouse")  # so that no run takes it for one
    connection.execute("checkpoint copied; detach copied")
