"""An analysis's query, run over the project's data sets and the results of other analyses."""

import os
import re
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path

import duckdb

from ebpipe.core.errors import InputError, require
from ebpipe.files.portable import portable
from ebpipe.pipeline.parsing import names_in, texts_in
from ebpipe.pipeline.tables import Table, draft_in, name_by_content, newest
from ebpipe.warehouse.database import Warehouse, connect
from ebpipe.warehouse.modes import restrict
from ebpipe.warehouse.quoting import identifier, literal, read_parquet

Views = Mapping[str, Mapping[str, Table]]  # by schema, then by name; those of "" need no schema

# These are about the query's own text. Any other error may quote a cell, or a line of a file.
ABOUT_THE_TEXT = (
    duckdb.ParserException,
    duckdb.SyntaxException,
    duckdb.BinderException,
    duckdb.CatalogException,
)
ABOUT_THE_DATA = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError)
WHOLE_SELECT = 'A query is a whole select. To add a column, write "select *, a / b as name from data".'


def run_query(warehouse: Warehouse, query: str, views: Views, folder: Path, timezone: str) -> Table:
    """A select, as a table. It runs every time, as it may depend on the date."""
    draft = draft_in(warehouse)
    # DuckDB's file_search_path would split at a comma, and give way to a file in the current folder.
    with connect(warehouse.scratch) as connection, chdir(folder):
        # One thread gives the same order and rounding each time, so an unchanged answer keeps its hash.
        connection.execute(f"set threads = 1; set timezone = {literal(timezone)}")
        for schema, tables in views.items():
            connection.execute(f"create schema if not exists {schema or 'main'}")
            for name, table in tables.items():
                rows = read_parquet(table.files(warehouse))
                connection.execute(f"create view {schema or 'main'}.{identifier(name)} as from {rows}")
        try:
            kinds = [statement.type for statement in connection.extract_statements(query)]
            require(kinds == [duckdb.StatementType.SELECT], "query must be one select statement.")
            portable(connection.sql(query)).write_parquet(str(draft))
        except ABOUT_THE_TEXT as error:
            hint = "" if re.search(r"(?i)\b(select|from)\b", query) else f"\n{WHOLE_SELECT}"
            raise InputError(f"The query failed: {error}{hint}") from None
        except ABOUT_THE_DATA as error:
            kind = str(error).partition(":")[0]
            raise InputError(f"The query failed on its data ({kind}).", str(error)) from None
        except duckdb.IOException as error:
            raise OSError(f"The query failed: {str(error).replace(f'{folder}{os.sep}', '')}") from None
    load = name_by_content(warehouse, draft)
    table = Table([load["path"]], load["sha256"])
    read = [tables[name] for schema, tables in views.items() for name in names_in(query, schema, tables)]
    files = [folder / text for text in texts_in(query) if os.path.isfile(folder / text)]  # noqa: PTH113
    restrict(table.files(warehouse)[0], [*files, *(file for part in read for file in part.files(warehouse))])
    times = [*(part.modified_at for part in read), *(file.stat().st_mtime for file in files)]
    return Table(table.paths, table.input_hash, modified_at=newest(times))
