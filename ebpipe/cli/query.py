"""`ebpipe sql`"""

import json
import math
import sys
from argparse import Namespace
from decimal import Decimal
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection

from ebpipe.cli.console import aligned, say
from ebpipe.core.errors import InputError, require
from ebpipe.warehouse.database import Warehouse, reading

TABLE_ROWS = 1_000
BATCH_ROWS = 100_000


def sql(arguments: Namespace) -> None:
    require(arguments.query.strip(), "The query is empty. Try: select * from fits")
    with reading(Warehouse(arguments.warehouse)) as connection:
        try:
            {"table": _table, "csv": _csv, "json": _json}[arguments.format](connection, arguments.query)
        except duckdb.Error as error:
            raise InputError(str(error)) from None


def _execute(connection: Connection, query: str) -> list[str]:
    return [column[0] for column in connection.execute(query).description or []]


def _table(connection: Connection, query: str) -> None:
    names = _execute(connection, query)
    rows = connection.fetchmany(TABLE_ROWS + 1)
    print(aligned(names, rows[:TABLE_ROWS]))
    if len(rows) > TABLE_ROWS:
        say(f"These are the first {TABLE_ROWS:,} rows. For all of them, add --format csv.")


def _csv(connection: Connection, query: str) -> None:
    import polars as pl

    from ebpipe.files.write import csv_text

    rows = pl.scan_arrow_c_stream(connection.sql(query))
    header = csv_text(pl.DataFrame(schema=rows.collect_schema()))
    sys.stdout.write(header)
    for batch in rows.collect_batches():
        sys.stdout.write(csv_text(batch).removeprefix(header))


def _json(connection: Connection, query: str) -> None:
    names, separator = _execute(connection, query), ""
    sys.stdout.write("[")
    while rows := connection.fetchmany(BATCH_ROWS):
        lines = (json.dumps(dict(zip(names, map(_plain, row), strict=True)), default=str) for row in rows)
        sys.stdout.write(separator + ",\n".join(lines))
        separator = ",\n"
    print("]")


def _plain(value: Any) -> Any:
    """JSON has no infinity, which a boundary fit has for its shape."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return float(value) if isinstance(value, Decimal) else value
