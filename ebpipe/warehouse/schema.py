"""The database's own definitions: migrations, views and their comments."""

import hashlib
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection

from ebpipe.core.errors import InputError, require
from ebpipe.warehouse.quoting import identifier, literal, read_parquet

SQL = Path(__file__).parents[1] / "sql"


def is_current(connection: Connection, root: Path) -> bool:
    return _state(connection) == (len(_scripts("migrations")), str(root), _definitions_hash())


def bring_up_to_date(connection: Connection, root: Path) -> None:
    """Apply the missing migrations, and make the views again if they are old or the folder has moved."""
    is_new = not connection.execute("from duckdb_tables() where database_name = 'ebpipe'").fetchone()
    version, *place = (0, None, None) if is_new else _state(connection)
    for migration in _scripts("migrations")[version:]:
        connection.execute(migration.read_text())
    if place != [str(root), _definitions_hash()]:
        for script in _scripts("views"):
            select = script.read_text()
            _define(connection, "main", script.stem.partition("_")[2], select, _glossary())
        for script in _scripts("macros"):
            connection.execute(script.read_text())
        point_views(connection, root)
    state = [len(_scripts("migrations")), str(root), _definitions_hash()]
    connection.execute("update history.warehouse set format = ?, root = ?, definitions_hash = ?", state)


def point_views(
    connection: Connection,
    root: Path,
    datasets: Iterable[str] | None = None,
    analyses: Iterable[str] | None = None,
) -> None:
    """Point the views of these data sets and analyses, or of all, at their files.

    Paths are absolute, as DuckDB would resolve others against the reader's own folder.
    """
    for dataset, paths in current_datasets(connection).items():
        if datasets is None or dataset in datasets:
            define_raw(connection, dataset, [root / path for path in paths])
    published = dict(connection.execute("select analysis, run_id from main.analyses").fetchall())
    if analyses is None:
        analyses = [
            name for (name,) in connection.execute("select distinct analysis from history.files").fetchall()
        ]
    for analysis in analyses:
        _point_analysis(connection, root, analysis, published.get(analysis))


def current_datasets(connection: Connection) -> dict[str, list[str]]:
    return dict(
        connection.execute(
            "select dataset, arg_max(paths, run_id) from history.datasets group by all"
        ).fetchall()
    )


def define_raw(connection: Connection, dataset: str, paths: list[Path]) -> None:
    _define(connection, "raw", dataset, f"select * from {read_parquet(paths)}")


def _point_analysis(connection: Connection, root: Path, analysis: str, published: int | None) -> None:
    files = connection.execute(
        "select kind, layout, run_id, path from history.files where analysis = ? order by run_id", [analysis]
    ).fetchall()
    for kind in ("results", "curves", "frequencies"):
        layouts: dict[str, list[Path]] = {}
        connection.execute(f"drop view if exists history.{identifier(f'{kind}_{analysis}')}")
        if kind != "frequencies":
            connection.execute(f"drop view if exists {kind}.{identifier(analysis)}")
        for _, layout, run_id, path in (file for file in files if file[0] == kind):
            layouts.setdefault(layout, []).append(root / path)
            if run_id == published and kind != "frequencies":
                comments = _glossary()["results"] if kind == "results" else None
                _define(connection, kind, analysis, f"select * from {read_parquet([root / path])}", comments)
        if layouts:
            # Files of one layout are read as one list, of which DuckDB opens only the first to plan a query.
            # A file's name begins with its run's id.
            selects = [
                "select split_part(parse_filename(__file), '-', 1)::bigint as run_id, * exclude (__file) "
                f"from {read_parquet(paths, 'filename = ' + literal('__file'))}"
                for paths in layouts.values()
            ]
            _define(connection, "history", f"{kind}_{analysis}", " union all by name ".join(selects))


def _define(
    connection: Connection, schema: str, name: str, select: str, comments: dict[str, Any] | None = None
) -> None:
    view = f"{schema}.{identifier(name)}"
    connection.execute(f"create or replace view {view} as {select}")
    if select.startswith("-- "):
        connection.execute(f"comment on view {view} is {literal(select.splitlines()[0][3:])}")
    for column in connection.sql(f"from {view}").columns if comments else []:
        if comments and (comment := comments.get(f"{name}.{column}", comments.get(column))):
            connection.execute(f"comment on column {view}.{identifier(column)} is {literal(comment)}")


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
def _glossary() -> dict[str, Any]:
    return tomllib.loads((SQL / "columns.toml").read_text())


@cache
def _definitions_hash() -> str:
    sources = [*_scripts("views"), *_scripts("macros"), SQL / "columns.toml"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
