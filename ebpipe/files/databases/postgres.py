"""PostgreSQL, through ADBC. libpq finds the password, so none passes through here."""

import math
import os
import re

import pyarrow as pa
from adbc_driver_postgresql import StatementOptions, dbapi

from ebpipe.core.errors import InputError, require
from ebpipe.files.databases.request import ONLY_READS, Request, Table, listed, with_numbered_columns
from ebpipe.files.databases.streaming import UNSIZED, Batches, named, whole

CONNECT_SECONDS = 20
BATCH_BYTES = 2**22

SETTINGS = """
    set transaction read only;
    set local intervalstyle = postgres;
    -- A scan that joined another midway would give the same rows in a new order, and so a new hash.
    set local synchronize_seqscans = off
"""
TABLES = """
    select nspname, relname, pg_table_is_visible(c.oid)
    from pg_class c join pg_namespace n on n.oid = relnamespace
    where relkind in ('r', 'v', 'm', 'p', 'f') and nspname !~ '^(pg_|information_schema$)'
    order by 1, 2
"""
# The types that the driver gives as they are. Any that is not named in this file comes as its text.
PLAIN = {"bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar", "bytea", "time"}
DATES = {"date", "timestamp", "timestamptz"}
# Classes of SQLSTATE: the server's trouble; and faults of the statement, whose messages quote no cell.
SERVER_TROUBLE = ("08", "40", "53", "55", "57", "58", "XX")
STATEMENT_FAULTS = ("0A", "3F", "42")


def batches(request: Request) -> Batches:
    try:
        with dbapi.connect(_with_defaults(request)) as connection, connection.cursor() as cursor:
            request.stoppers.append(cursor.adbc_cancel)
            cursor.executescript(SETTINGS)
            if request.timezone:
                cursor.execute("select set_config('timezone', $1, true)", [request.timezone]).fetchall()
            select = request.select(lambda: [Table(*row) for row in cursor.execute(TABLES).fetchall()])
            found = cursor.adbc_execute_schema(select)
            require(found.names, ONLY_READS)
            expressions, fields = zip(
                *(_column(f"c{i}", field) for i, field in enumerate(found)), strict=True
            )
            cursor.adbc_statement.set_options(**{StatementOptions.BATCH_SIZE_HINT_BYTES.value: BATCH_BYTES})
            cursor.execute(f"{with_numbered_columns(select, len(found))} {listed(expressions)}")
            # The public fetch_record_batch drops the SQLSTATE of an error that comes in mid-read.
            yield from whole(cursor._results.reader, named(found.names, fields))
            cursor.execute(
                "select 1"
            ).fetchall()  # only a transaction that is still sound has given every row
    except dbapi.Error as error:
        raise _explained(error) from None


def _with_defaults(request: Request) -> str:
    address = request.address
    options = {"fallback_application_name": "ebpipe", "client_encoding": "UTF8"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        options["connect_timeout"] = str(math.ceil(min(CONNECT_SECONDS, request.timeout)))
    place, _, given = address.partition("?")  # of two values for an option, libpq takes the later
    return f"{place}?{'&'.join(filter(None, [*map('='.join, options.items()), given]))}"


def _column(name: str, field: pa.Field) -> tuple[str, pa.Field]:
    """How to select a column, and the type that it is stored as."""
    about = field.metadata or {}
    kind = about.get(b"POSTGRESQL:type", b"").decode()
    expression, stored = f"{name}::text", pa.string()
    if kind.removeprefix("_") in PLAIN or kind.removeprefix("_") in DATES:
        expression, stored = name, field.type
        if kind in DATES:
            expression = f"case when isfinite({name}) then {name} end"
    elif kind == "numeric":  # the driver gives its text
        precision, scale = divmod(int(about.get(b"POSTGRESQL:typmod", -1)) - 4, 2**16)
        if not 0 <= scale <= precision <= 38:
            return name, pa.field("", pa.string(), metadata=UNSIZED)
        expression = f"nullif({name}, 'NaN')"
        stored = pa.int64() if scale == 0 and precision <= 18 else pa.decimal128(precision, scale)
    elif kind == "money":  # the driver gives cents
        expression, stored = f"{name}::numeric::float8", pa.float64()
    elif kind == "_numeric":
        expression, stored = f"{name}::float8[]", pa.list_(pa.float64())
    elif pa.types.is_list(field.type):
        expression, stored = f"{name}::text[]", pa.list_(pa.string())
    return expression, pa.field("", stored)


def _explained(error: dbapi.Error) -> Exception:
    state = error.sqlstate or ""
    said = re.sub(r"^\w+: (\[libpq\] )?", "", str(error)).partition("Query was:")[0]
    said = " ".join(re.split(r"(?:ERROR|FATAL): +", said)[-1].splitlines()[0].split()).rstrip(".")
    if state == "25006" or (
        state in ("0A000", "42601") and re.search("ebpipe_rows|multiple commands", str(error))
    ):
        return InputError(ONLY_READS)
    if state.startswith(STATEMENT_FAULTS):
        return InputError(f"{said}.")
    if state and not state.startswith(SERVER_TROUBLE):
        return InputError(f"the query failed on the data, with SQLSTATE {state}.", said)
    hint = " Give the password in PGPASSWORD or ~/.pgpass." if "password" in said else ""
    return ConnectionError(f"{said}.{hint}")
