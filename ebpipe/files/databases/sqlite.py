"""SQLite files, through ADBC."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from adbc_driver_sqlite import StatementOptions, dbapi

from ebpipe.core.errors import InputError
from ebpipe.files.databases.request import ONLY_READS, TOKEN, Request, Table, listed, with_numbered_columns
from ebpipe.files.databases.streaming import EXACT, Batches, named, whole

BATCH_CELLS = 2**19
BUSY_MILLISECONDS = 10_000

TABLES = r"""
    select name from sqlite_schema
    where type in ('table', 'view') and name not like 'sqlite\_%' escape '\' order by name
"""


def tables_in(path: Path) -> list[Table]:
    with _opened(path) as cursor:
        return _tables(cursor)


def batches(request: Request) -> Batches:
    with _opened(Path(request.address)) as cursor:
        select = request.select(lambda: _tables(cursor))
        words = "".join(token["word"] or " " for token in TOKEN.finditer(select))
        if not re.match(r"\s*(select|with|values)\b", words, re.IGNORECASE):
            raise InputError(ONLY_READS)
        names = cursor.execute(f"select * from (\n{select}\n) limit 0").fetch_arrow_table().column_names
        clause, columns = with_numbered_columns(select, len(names)), [f"c{i}" for i in range(len(names))]
        # Any cell may be of any type, so a first pass finds the types that each column holds.
        held = cursor.execute(f"{clause} {listed(map(_types_held, columns))}").fetch_arrow_table()
        kinds = [set((column[0].as_py() or "").split(",")) - {"null", ""} for column in held.columns]
        expressions, examples, types = zip(*map(_column, columns, kinds), strict=True)
        # The driver takes its types from the first rows, so a row of examples goes before them.
        rows = max(BATCH_CELLS // len(names), 1024)
        cursor.adbc_statement.set_options(**{StatementOptions.BATCH_ROWS.value: str(rows)})
        cursor.execute(f"{clause} select {', '.join(examples)} union all {listed(expressions)}")
        fetched = whole(cursor.fetch_record_batch(), named(names, [pa.field("", kind) for kind in types]))
        yield next(fetched)
        for i, batch in enumerate(fetched):
            batch.validate(full=True)  # SQLite lets any bytes pass for text
            yield batch if i else batch.slice(1)


def _tables(cursor: dbapi.Cursor) -> list[Table]:
    return [Table("main", name, True) for (name,) in cursor.execute(TABLES).fetchall()]


def _types_held(name: str) -> str:
    is_long = f"typeof({name}) = 'integer' and {name} not between -{EXACT} and {EXACT}"
    return f"group_concat(distinct case when {is_long} then 'long' else typeof({name}) end)"


def _column(name: str, kinds: set[str]) -> tuple[str, str, pa.DataType]:
    """How to select a column, an example of its type, and that type: the first that loses no cell."""
    if kinds <= {"integer", "long"}:
        return name, "0", pa.int64()
    if kinds <= {"integer", "real"}:
        return name, "0.5", pa.float64()
    if kinds == {"blob"}:
        return name, "x'00'", pa.binary()
    return f"iif(typeof({name}) = 'blob', hex({name}), cast({name} as text))", "''", pa.string()


@contextmanager
def _opened(path: Path) -> Iterator[dbapi.Cursor]:
    """Read-only, in one transaction, and with nothing made beside the file."""
    with path.open("rb") as file:
        uses_log = file.read(20)[18:] == b"\2\2"
    has_log, has_index = (Path(f"{path}-{suffix}").exists() for suffix in ("wal", "shm"))
    # Even a reader makes a write-ahead log and its index, if they are not there. Then nobody has the file
    # open, so it is read without locks, and a writer that comes meanwhile is noticed afterwards.
    is_unlocked = uses_log and not (has_log and has_index)
    how = ("&vfs=unix-none" if has_log else "&immutable=1") if is_unlocked else ""
    written = path.stat().st_mtime_ns
    try:
        with dbapi.connect(f"{path.as_uri()}?mode=ro{how}") as connection, connection.cursor() as cursor:
            if is_unlocked:  # which keeps the index in memory
                cursor.execute("pragma locking_mode = exclusive").fetchall()
            cursor.execute(f"pragma busy_timeout = {BUSY_MILLISECONDS}").fetchall()
            yield cursor
    except (dbapi.Error, OSError, pa.ArrowInvalid) as error:
        raise _explained(error) from None
    finally:
        if is_unlocked and path.stat().st_mtime_ns != written:
            raise ConnectionError("it changed while it was being read.")


def _explained(error: Exception) -> Exception:
    said = re.sub(r"^(\w+: )?(\[SQLite\] )?(Failed to [\w ]+: )?", "", str(error)).splitlines()[0].rstrip(".")
    if "database is locked" in said:
        return ConnectionError("another program is writing to it.")
    if "UTF8" in said:
        return InputError("it holds text that is not UTF-8.")
    if "Failed to prepare" in str(error) or "disk image" in said:
        return InputError(f"{said}.")
    return InputError("the query failed on the data.", said)
