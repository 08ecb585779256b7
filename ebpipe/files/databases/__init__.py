"""A table or a query in PostgreSQL, SQLite or DuckDB, read without writing there, and streamed to Parquet."""

import importlib
import re
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote

from ebpipe.core.errors import InputError, require
from ebpipe.files.databases.request import Request

DEFAULT_TIMEOUT = 300.0

SERVER = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)  # SQLAlchemy adds its driver's name
SECRET = re.compile(r"(password|passwd|pwd|secret|token|_key)\s*=", re.IGNORECASE)


def check_database(database: str | Path) -> None:
    """Refuse an address that holds a password, or that is of another kind. No message repeats it."""
    text = str(database)
    is_address, rest = "://" in text, text.split("://", 1)[-1]
    # A password may hold / ? or # unescaped, so any colon before an @ counts, but for the @ of ?user=me@site.
    login = re.sub(r"[?&]user=[^&]*", "", rest).rpartition("@")[0]
    require(
        ":" not in login and not SECRET.search(unquote(text)),
        "The database's address holds a password. Take it out, and give it in PGPASSWORD or ~/.pgpass.",
    )
    require(
        SERVER.match(text) if is_address else not re.search(r"(^|\s)(host|dbname|service)\s*=", text),
        "database must be postgresql://user@host:port/name, or the path of a SQLite or DuckDB file.",
    )


def shown(database: str | Path) -> str:
    """A name that is safe to store: a server's address without its user and options, or a file's name."""
    check_database(database)
    if not SERVER.match(str(database)):
        return Path(database).name
    place = re.split(r"[?#]", str(database).partition("://")[2])[0]
    return f"postgresql://{place.rpartition('@')[2]}"


def tables_in(path: Path) -> list[str]:
    """The tables and views of a SQLite or DuckDB file, as `table` names them."""
    return [table.label for table in _engine(path).tables_in(path.resolve())]


def copy_from_database(
    database: str | Path,
    target: Path,
    *,
    table: str | None = None,
    query: str | None = None,
    folder: Path = Path(),
    timezone: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> int:
    """Write a table, or a query's answer, to the Parquet file `target`. Gives the number of rows.

    A file's path is relative to `folder`. The query runs in `timezone`, if one is given. A server that is
    down, is lost, or sends nothing for `timeout` seconds raises OSError, and no `target` is left.
    """
    from ebpipe.files.databases.streaming import write_stream

    check_database(database)
    require(bool(table) != bool(query), "A database needs either a table or a query.")
    require(0 < timeout <= 1e9, "timeout must be a number of seconds, above 0 and at most 1e9.")
    if is_server := SERVER.match(str(database)):
        from ebpipe.files.databases import postgres

        engine, address = postgres, SERVER.sub("postgresql://", str(database), count=1)
    else:
        path = folder / Path(database).expanduser()
        engine, address = _engine(path), str(path.resolve())
    request = Request(address, table, query, timezone, timeout, target.parent)
    try:
        return write_stream(engine.batches(request), target, request.stoppers, timeout if is_server else None)
    except InputError as error:
        raise InputError(f"Cannot read {shown(database)}: {error}", error.excerpt) from None
    except (ConnectionError, TimeoutError) as error:
        raise type(error)(f"Cannot read {shown(database)}: {error}") from None


def _engine(path: Path) -> ModuleType:
    require(path.is_file(), f"There is no database file '{path.name}'.")
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except PermissionError:
        raise InputError(f"There is no permission to read '{path.name}'.") from None
    is_sqlite = start == b"SQLite format 3\0"
    require(is_sqlite or start[8:12] == b"DUCK", f"'{path.name}' is not a SQLite or DuckDB file.")
    return importlib.import_module(f"{__name__}.{'sqlite' if is_sqlite else 'duck'}")
