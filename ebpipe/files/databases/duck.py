"""DuckDB files, through DuckDB's own client."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection

from ebpipe.core.errors import InputError, require
from ebpipe.files.databases.request import ONLY_READS, Request, Table, listed, quoted, with_numbered_columns
from ebpipe.files.databases.streaming import UNSIZED, Batches, named, whole
from ebpipe.files.portable import FOR_POLARS, stand_in

BATCH_CELLS = 2**19

TABLES = """
    select table_schema, table_name, table_schema = 'main' from information_schema.tables
    where table_catalog = current_database() order by 3 desc, 1, 2
"""
STAND_INS = FOR_POLARS | {"enum": "varchar"}
DATES = {"date", "timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns", "timestamp with time zone"}
LONG_INTEGERS = {"hugeint", "uhugeint", "bignum"}  # the first is what a sum of integers gives


def tables_in(path: Path) -> list[Table]:
    with _opened(path) as connection:
        return _tables(connection)


def batches(request: Request) -> Batches:
    with _opened(Path(request.address), request.scratch) as connection:
        request.stoppers.append(connection.interrupt)
        if request.table:  # or DuckDB would keep every block that it has read
            connection.execute("set memory_limit = '512MB'")
        if request.timezone:
            connection.execute("set timezone = ?", [request.timezone])
        catalog = connection.execute("select current_database()").fetchall()[0][0]
        select = request.select(lambda: _tables(connection), catalog)
        kinds = [statement.type for statement in connection.extract_statements(select)]
        require(kinds == [duckdb.StatementType.SELECT], ONLY_READS)
        found = connection.sql(select)
        expressions = [_expression(f"c{i}", kind) for i, kind in enumerate(found.types)]
        rows = connection.sql(f"{with_numbered_columns(select, len(expressions))} {listed(expressions)}")
        reader = rows.to_arrow_reader(max(BATCH_CELLS // len(expressions), 2048))
        yield from whole(reader, named(found.columns, list(map(_field, reader.schema, found.types))))


def _tables(connection: Connection) -> list[Table]:
    return [Table(*row) for row in connection.execute(TABLES).fetchall()]


def _expression(name: str, kind: duckdb.sqltypes.DuckDBPyType) -> str:
    if kind.id in DATES:
        return f"case when isfinite({name}) then {name} end"
    stored = "varchar" if kind.id in LONG_INTEGERS else str(stand_in(kind, STAND_INS))
    return name if stored == str(kind) else f"{name}::{stored}"


def _field(field: pa.Field, kind: duckdb.sqltypes.DuckDBPyType) -> pa.Field:
    if kind.id in LONG_INTEGERS:
        return field.with_metadata(UNSIZED)
    if kind.id == "timestamp with time zone":
        return field.with_type(pa.timestamp("us", "UTC"))
    return field


@contextmanager
def _opened(path: Path, scratch: Path | None = None) -> Iterator[Connection]:
    with tempfile.TemporaryDirectory(prefix="ebpipe-", dir=scratch) as spill:
        settings: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": spill,
            "threads": 1,  # the same order and rounding each time, so an unchanged answer keeps its hash
        }
        try:
            with duckdb.connect(config=settings) as connection:
                connection.execute("set enable_progress_bar = false")
                # Attached under its usual name, which its views may use.
                name = "memory_db" if path.stem.lower() == "memory" else ""
                literal = "'" + str(path).replace("'", "''") + "'"
                connection.execute(f"attach {literal} {name and f'as {name}'} (type duckdb, read_only)")
                attached = "select database_name from duckdb_databases() where path is not null"
                connection.execute(f"use {quoted(connection.execute(attached).fetchall()[0][0])}")
                yield connection
        except (duckdb.Error, OSError) as error:  # Arrow's reader raises OSError
            raise _explained(error, path) from None


def _explained(error: Exception, path: Path) -> Exception:
    said = str(error).replace(f"{path.parent}/", "").splitlines()[0].rstrip(".")
    if "Could not set lock" in said:
        return ConnectionError("another program has it open for writing.")
    if "Out of Memory" in said:
        return InputError("DuckDB ran out of memory. A `table` may use 512 MB, and a `query` all there is.")
    if "read-only" in said:
        return InputError(ONLY_READS)
    if isinstance(error, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException):
        return InputError(f"{said}.")
    if isinstance(error, duckdb.IOException | duckdb.SerializationException):
        return InputError("it is damaged or cut short, or a file that it reads is missing.", said)
    return InputError("the query failed on the data.", said)
