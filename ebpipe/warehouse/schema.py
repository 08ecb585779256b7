"""The database's own definitions: migrations, views and their comments."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection

from ebpipe.core.errors import InputError, require
from ebpipe.warehouse.quoting import identifier, literal
from ebpipe.warehouse.views import SQL, comment_columns, define, glossary, point_views


def is_current(connection: Connection, root: Path) -> bool:
    return _state(connection) == (len(_scripts("migrations")), str(root), _definitions_hash())


def bring_up_to_date(connection: Connection, root: Path) -> int:
    """Apply the missing migrations, and make the views again if they are old or the folder has moved.

    Gives the format that it found.
    """
    is_new = not connection.execute("from duckdb_tables() where database_name = 'ebpipe'").fetchall()
    version, *place = (0, None, None) if is_new else _state(connection)
    connection.begin()
    for migration in _scripts("migrations")[version:]:
        connection.execute(migration.read_text())
    if place != [str(root), _definitions_hash()]:
        # In the order of their numbers, as each may use earlier ones of either kind.
        for script in sorted([*_scripts("views"), *_scripts("macros")], key=lambda path: path.name):
            if script.parent.name == "macros":
                connection.execute(script.read_text())
            else:
                define(connection, "main", script.stem.partition("_")[2], script.read_text(), glossary())
        for table in ledger_tables(connection):
            columns = connection.sql(f"from history.{identifier(table)}").columns
            comment_columns(connection, "history", table, columns, glossary())
        point_views(connection, root)
        connection.execute(
            f"update history.warehouse set format = {len(_scripts('migrations'))}, "
            f"root = {literal(root)}, definitions_hash = {literal(_definitions_hash())}"
        )
    connection.commit()
    return int(version)


def ledger_tables(connection: Connection) -> list[str]:
    query = (
        "select table_name from duckdb_tables() where database_name = 'ebpipe' and schema_name = 'history'"
    )
    return [name for (name,) in connection.execute(query).fetchall()]


def _state(connection: Connection) -> tuple[Any, ...]:
    try:
        (state,) = connection.execute(
            "select format, root, definitions_hash from history.warehouse"
        ).fetchall()
    except duckdb.Error:
        raise InputError("This ebpipe.duckdb is not an ebpipe warehouse. It was left as it is.") from None
    known = len(_scripts("migrations"))
    require(
        state[0] <= known,
        f"This warehouse has format {state[0]}, and this ebpipe knows formats up to {known}. "
        "It was left as it is: upgrade ebpipe to use it.",
    )
    return state


def _scripts(folder: str) -> list[Path]:
    return sorted((SQL / folder).glob("*.sql"))


@cache
def _definitions_hash() -> str:
    folders = ("migrations", "views", "templates", "macros")
    sources = [*(script for folder in folders for script in _scripts(folder)), SQL / "columns.toml"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
