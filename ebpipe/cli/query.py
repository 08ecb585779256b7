"""`ebpipe sql`"""

import json
import math
import sys
import tempfile
from argparse import Namespace
from decimal import Decimal
from typing import Any

import duckdb
from duckdb import DuckDBPyRelation as Relation

from ebpipe.cli.console import aligned, say
from ebpipe.core.errors import InputError, require
from ebpipe.files.portable import portable
from ebpipe.warehouse.database import Warehouse, reading
from ebpipe.warehouse.quoting import identifier, literal

TABLE_ROWS = 1_000
# polars writes the CSV, and has no infinite date, no 128-bit integer and no map with other keys than text.
CSV_TYPES = dict.fromkeys(("date", "hugeint", "uhugeint"), "varchar") | {"map": "json"}
CSV_TIMES = {
    "timestamp_s": "%g",
    "timestamp_ms": "%g",
    "timestamp": "%f",
    "timestamp_ns": "%n",
    "timestamp with time zone": "%f",
}


def sql(arguments: Namespace) -> None:
    require(arguments.query.strip(), "The query is empty. Try: select * from fits")
    # Rows that do not fit in memory go to a folder that only this user can enter.
    with (
        tempfile.TemporaryDirectory(prefix="ebpipe-") as spill,
        reading(Warehouse(arguments.warehouse)) as connection,
    ):
        connection.execute(f"set temp_directory = {literal(spill)}")
        if connection.execute(
            "from duckdb_databases() where database_name = 'ebpipe' and not readonly"
        ).fetchall():
            connection.execute("begin transaction read only")  # a copy in memory, where a write would be lost
        try:
            _print(connection.sql(arguments.query), arguments.format)
        except duckdb.Error as error:
            raise InputError(str(error)) from None


def _print(answer: Relation | None, form: str) -> None:
    if answer is None:  # a statement such as `set`
        sys.stdout.write("[]\n" * (form == "json"))
    elif form == "table":
        _table(portable(answer))
    else:
        has_repeats = len(set(answer.columns)) < len(answer.columns)
        numbered = answer.query("answer", "select * from answer") if has_repeats else None  # a, a_1
        {"csv": _csv, "json": _json}[form](portable(answer if numbered is None else numbered))


def _table(answer: Relation) -> None:
    names, rows = answer.columns, answer.limit(TABLE_ROWS + 1).fetchall()
    print(aligned(names, rows[:TABLE_ROWS]))
    if len(rows) > TABLE_ROWS:
        say(f"These are the first {TABLE_ROWS:,} rows. For all of them, add --format csv.")


def _csv(answer: Relation) -> None:
    import polars as pl

    from ebpipe.files.write import csv_text

    rows = pl.scan_arrow_c_stream(_for_csv(answer))
    header = csv_text(pl.DataFrame(schema=rows.collect_schema()))
    sys.stdout.write(header)
    for batch in rows.collect_batches():
        sys.stdout.write(csv_text(batch).removeprefix(header))


def _for_csv(answer: Relation) -> Relation:
    def column(place: int, kind: str) -> str:
        if kind not in CSV_TIMES:
            return f"#{place}"
        iso = f"strftime(#{place}, '%Y-%m-%dT%H:%M:%S.{CSV_TIMES[kind]}')"
        if "zone" in kind:  # as +0530 or +0000
            iso += f" || rpad(replace(strftime(#{place}, '%z'), ':', ''), 5, '0')"
        return f"coalesce(case when isfinite(#{place}) then try({iso}) end, #{place}::varchar)"

    columns = enumerate(zip(answer.columns, answer.types, strict=True), 1)
    timed = answer.project(
        ", ".join(f"{column(i, kind.id)} as {identifier(name)}" for i, (name, kind) in columns)
    )
    return portable(timed, CSV_TYPES | dict.fromkeys(CSV_TIMES, "varchar"))


def _json(answer: Relation) -> None:
    names, separator = answer.columns, ""
    sys.stdout.write("[")
    for row in answer.iter_rows():
        sys.stdout.write(separator + json.dumps(dict(zip(names, map(_plain, row), strict=True)), default=str))
        separator = ",\n"
    print("]")


def _plain(value: Any) -> Any:
    """JSON has no infinity, which a boundary fit has for its shape."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):  # a map's keys may be dates
        return {key if isinstance(key, str | int) else str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return float(value) if isinstance(value, Decimal) else value
