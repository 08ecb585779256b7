"""The views over Parquet files: each data set's rows, and each analysis's results, history and changes."""

import json
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection as Connection

from ebpipe.warehouse.quoting import identifier, literal, read_parquet

SQL = Path(__file__).parents[1] / "sql"
GRAINS = {
    "results": "One row per input row, with its results",
    "curves": "One row per point of a fitted curve",
    "frequencies": "One row per distinct observation",
}
DECISIONS = ("action", "discovery")


class File(NamedTuple):
    run_id: int
    kind: str
    layout: str
    path: str
    is_good: bool  # of a fit that was published, now or earlier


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
        if (datasets is None or dataset in datasets) and all((root / path).exists() for path in paths):
            define_raw(connection, dataset, [root / path for path in paths])
    if analyses is None:
        analyses = [
            a for (a,) in connection.execute("select distinct analysis from history.files").fetchall()
        ]
    for analysis in analyses:
        _point_analysis(connection, root, analysis)


def current_datasets(connection: Connection, column: str = "paths") -> dict[str, list[str]]:
    query = f"select dataset, arg_max({column}, run_id) from history.datasets group by all"
    return dict(connection.execute(query).fetchall())


def define_raw(connection: Connection, dataset: str, paths: list[Path]) -> None:
    define(connection, "raw", dataset, f"-- One row per input row.\nselect * from {read_parquet(paths)}")


def define(
    connection: Connection, schema: str, name: str, select: str, comments: Mapping[str, Any] | None = None
) -> None:
    """Make a view. The select's first line, a comment that states its grain, becomes the view's."""
    view = f"{schema}.{identifier(name)}"
    connection.execute(f"create or replace view {view} as {select}")
    connection.execute(f"comment on view {view} is {literal(select.partition(chr(10))[0].lstrip('- '))}")
    if comments:
        comment_columns(connection, schema, name, comments)


def comment_columns(connection: Connection, schema: str, name: str, comments: Mapping[str, Any]) -> None:
    relation = f"{schema}.{identifier(name)}"
    columns = connection.sql(f"from {relation}").columns
    if results := _results_among(columns):
        columns = [*({"run_id"} & comments.keys() & {columns[0]}), *results]
    for column in columns:
        keys = (f"{name}.{column}", column, f"{column.partition('_')[0]}_*")
        if isinstance(comment := next(filter(None, map(comments.get, keys)), None), str):
            connection.execute(f"comment on column {relation}.{identifier(column)} is {literal(comment)}")


@cache
def glossary() -> dict[str, Any]:
    return tomllib.loads((SQL / "columns.toml").read_text(encoding="utf-8"))


def _point_analysis(connection: Connection, root: Path, analysis: str) -> None:
    rows = connection.execute(
        "select run_id, kind, layout, path, outcome = 'published' "
        "from history.files join history.analyses using (analysis, run_id) "
        f"where analysis = {literal(analysis)} order by run_id"
    ).fetchall()
    # As text: there may be thousands, and a Path for each would be most of a small run.
    listed = (
        File(run_id, kind, layout, f"{root}/{path}", is_good) for run_id, kind, layout, path, is_good in rows
    )
    files = [file for file in listed if os.access(file.path, os.F_OK)]
    good = [file for file in files if file.is_good and file.kind == "results"]
    if not connection.execute(f"from main.analyses where analysis = {literal(analysis)}").fetchone():
        good = []  # it has been dropped
    for schema in ("results", "curves", "changes"):
        connection.execute(f"drop view if exists {schema}.{identifier(analysis)}")
    for kind, grain in GRAINS.items():
        own = [file for file in files if file.kind == kind]
        comments = glossary().get(kind, {})
        _define_history(connection, f"{kind}_{analysis}", own, grain, comments)
        for file in own:
            if good and file.run_id == good[-1].run_id and kind != "frequencies":
                select = f"-- {grain}.\nselect * from {read_parquet([file.path])}"
                define(connection, kind, analysis, select, comments)
    if good:
        _define_changes(connection, analysis, good[-2:][0], good[-1])


def _define_history(
    connection: Connection, name: str, files: Sequence[File], grain: str, comments: dict[str, str]
) -> None:
    if not files:
        connection.execute(f"drop view if exists history.{identifier(name)}")
        return
    # Files of one layout are read as one list, of which DuckDB opens only the first to plan a query.
    layouts: dict[str, list[str]] = {}
    for file in files:
        layouts.setdefault(file.layout, []).append(file.path)
    selects = [
        "select split_part(parse_filename(__file), '-', 1)::bigint as run_id, * exclude (__file) "
        f"from {read_parquet(paths, 'filename = ' + literal('__file'))}"  # a name begins with its run's id
        for paths in layouts.values()
    ]
    select = f"-- {grain}, for every fit.\n" + " union all by name ".join(selects)
    define(connection, "history", name, select, comments | {"run_id": glossary()["run_id"]})


def _define_changes(connection: Connection, analysis: str, before: File, after: File) -> None:
    """`changes.<analysis>`, if both fits have the id columns and a decision."""
    query = f"select arguments from main.analyses where analysis = {literal(analysis)}"
    ids = json.loads(connection.execute(query).fetchall()[0][0]).get("id")
    if not ids:
        return
    sources = [read_parquet([file.path]) for file in (before, after)]
    old, new = (
        dict(zip(r.columns, r.types, strict=True)) for r in (connection.sql(f"from {s}") for s in sources)
    )
    shared = {name.strip().casefold(): name for name in new if name in old}
    keys = [shared.get(name.strip().casefold(), "") for name in ids]
    decisions = [name for name in DECISIONS if name in _results_among(old) and name in _results_among(new)]
    if not (all(keys) and decisions):
        return

    def column(name: str) -> str:  # as text if its type changed, as when A7 joins the ids 1 to 6
        return identifier(name) + ("" if old[name] == new[name] else "::varchar")

    def listed(pattern: str, names: Iterable[str], between: str = ", ") -> str:
        return between.join(pattern.format(identifier(name), name) for name in names)

    # A row that comes or goes without being a discovery is no news.
    differs = {
        "action": "new.action is distinct from old.action",
        "discovery": "coalesce(new.discovery, false) <> coalesce(old.discovery, false)",
    }
    select = (
        (SQL / "templates" / "changes.sql")
        .read_text()
        .format(
            old_rows=sources[0],
            new_rows=sources[1],
            old_run_id=before.run_id,
            new_run_id=after.run_id,
            columns=", ".join(f"{column(name)} as {identifier(name)}" for name in (*keys, *decisions)),
            keys=listed("{0}", keys),
            matched=listed("new.{0} is not distinct from old.{0}", keys, " and "),
            ids=listed("coalesce(new.{0}, old.{0}) as {0}", keys),
            decisions=listed("new.{1}, old.{1} as previous_{1}", decisions),
            differs=" or ".join(differs[name] for name in decisions),
        )
    )
    define(connection, "changes", analysis, select, glossary()["changes"])


def _results_among(columns: Iterable[str]) -> list[str]:
    """The columns that a fit added. Those before `row_status` are the user's own."""
    return list(dropwhile("row_status".__ne__, columns))
