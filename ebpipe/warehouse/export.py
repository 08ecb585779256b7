"""The warehouse as one DuckDB file, which needs no other."""

import tempfile
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from ebpipe.core.errors import require
from ebpipe.warehouse.database import SMALL_BLOCKS, Warehouse, reading, writes_to
from ebpipe.warehouse.quoting import identifier, literal


def export(warehouse: Warehouse, target: Path) -> None:
    """Copy the ledger and the macros, and turn each view into a table."""
    target = target.expanduser().resolve()
    require(target.parent.is_dir(), f"There is no folder '{target.parent}'.")
    require(not target.is_dir(), f"'{target}' is a folder. Name a file, such as export.duckdb.")
    is_ours = target == warehouse.database or warehouse.root / "data" in target.parents
    require(not is_ours, f"'{target}' is part of the warehouse. Give the export another name.")
    require(not target.exists() or _is_database(target), f"'{target}' is there, and is not a DuckDB file.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".ebpipe-") as folder:
        draft = Path(folder, "export.duckdb")
        with writes_to(target), reading(warehouse) as connection:
            connection.execute(f"attach {literal(draft)} as copied ({SMALL_BLOCKS})")
            connection.execute("copy from database ebpipe to copied")
            views = connection.execute(
                "select schema_name, view_name, comment from duckdb_views() "
                "where database_name = 'ebpipe' and not internal"
            ).fetchall()
            for schema, name, comment in views:
                _materialise(connection, schema, name, comment)
            _copy_column_comments(connection)
            connection.execute("drop table copied.history.warehouse")  # so that no run takes it for one
            connection.execute("checkpoint copied")
        draft.replace(target)


def _materialise(connection: Connection, schema: str, name: str, comment: str | None) -> None:
    relation = f"{schema}.{identifier(name)}"
    connection.execute(
        f"drop view copied.{relation}; create table copied.{relation} as from ebpipe.{relation}"
    )
    connection.execute(f"comment on table copied.{relation} is {literal(comment or '')}")


def _copy_column_comments(connection: Connection) -> None:
    comments = connection.execute(
        "select schema_name, table_name, column_name, comment from duckdb_columns() "
        "where database_name = 'ebpipe' and comment is not null"
    ).fetchall()
    for *names, comment in comments:
        connection.execute(
            f"comment on column copied.{'.'.join(map(identifier, names))} is {literal(comment)}"
        )


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(12)[8:] in (b"DUCK", b"")
