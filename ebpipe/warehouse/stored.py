"""A published analysis, read back."""

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from ebpipe.core.errors import require, unknown
from ebpipe.warehouse.database import Warehouse
from ebpipe.warehouse.quoting import literal


def published_names(connection: Connection) -> list[str]:
    return [name for (name,) in connection.execute("select analysis from analyses order by all").fetchall()]


def find_analysis(connection: Connection, name: str | None) -> str:
    """The stored spelling of a name. With none given, the warehouse's only analysis."""
    names = published_names(connection)
    if name is None:
        require(len(names) == 1, f"Name the analysis. This warehouse has: {', '.join(names) or 'none'}.")
        return names[0]
    return stored_spelling(name, names)


def stored_spelling(name: str, names: list[str]) -> str:
    for stored in names:
        if stored.casefold() == name.casefold():
            return stored
    raise unknown("analysis", name, names)


def stored_view(connection: Connection, view: str, analysis: str) -> pl.DataFrame:
    """An analysis's rows of `fits`, `parameters` or another view of the ledger."""
    return pl.DataFrame(connection.sql(f"select * from {view} where analysis = {literal(analysis)}"))


def stored_rows(
    connection: Connection, warehouse: Warehouse, analysis: str, kind: str = "results"
) -> pl.LazyFrame:
    """Its `results`, `curves` or `frequencies`; an empty frame if it has none."""
    found = connection.execute(
        "select path from history.files semi join analyses using (analysis, run_id) "
        f"where analysis = {literal(analysis)} and kind = {literal(kind)}"
    ).fetchall()
    return (
        pl.scan_parquet(warehouse.root / found[0][0], glob=False, hive_partitioning=False)
        if found
        else pl.LazyFrame()
    )
